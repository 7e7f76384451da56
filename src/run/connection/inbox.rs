//! Hands each reply to whoever waits for it, and keeps what the server sent unasked.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use mcp_conform_suite::recent::Recent;
use mcp_conform_suite::session::{
    Exchange, HttpObservation, Message, Observation, Sent, Session, Silence,
};
use tokio::time::Instant;

const MESSAGES_KEPT: usize = 256;
const LARGEST_MESSAGE_KEPT: usize = 64 << 10;

/// A claim on the reply to something that was sent.
#[derive(Clone)]
pub struct Ticket(Rc<Claim>);

struct Claim {
    sent: Rc<Sent>,
    time: Instant,
    reply: OnceCell<Option<Rc<Exchange>>>,
}

impl Ticket {
    pub fn sent(&self) -> &Rc<Sent> {
        &self.0.sent
    }

    pub fn sent_at(&self) -> Instant {
        self.0.time
    }

    /// Whether the reply has come, or is no longer expected.
    pub fn is_settled(&self) -> bool {
        self.0.reply.get().is_some()
    }

    pub fn reply(&self) -> Option<Rc<Exchange>> {
        self.0.reply.get()?.clone()
    }
}

/// How a reply was lost. After that the session may be in any state.
#[derive(Clone, Copy)]
pub enum Loss {
    /// A request other than a ping has timed out.
    TimedOut,
    /// An HTTP response broke off.
    Broken,
}

#[derive(Default)]
pub struct Inbox {
    claims: BTreeMap<u64, Weak<Claim>>,
    /// The server's requests that we have yet to answer.
    pub unanswered: Vec<Rc<Message>>,
    /// The server's latest requests and notifications, oldest first.
    pub server_initiated: VecDeque<Rc<Message>>,
    pub loss: Option<Loss>,
    first_ping: Option<u64>,
    has_answered_ping: bool,
}

impl Inbox {
    /// The ticket for the message that the session has just sent.
    pub fn ticket(&mut self, session: &Session) -> Option<Ticket> {
        let sent = session.history.back()?.clone();
        if sent.is_ping() && sent.is_legal() {
            self.first_ping.get_or_insert(sent.serial);
        }
        let claim = Rc::new(Claim { sent, time: Instant::now(), reply: OnceCell::new() });
        if session.is_in_flight(claim.sent.serial) {
            self.claims.insert(claim.sent.serial, Rc::downgrade(&claim));
        } else {
            claim.reply.get_or_init(|| None);
        }
        Some(Ticket(claim))
    }

    /// Whether this is where the ticket's reply will come.
    pub fn expects(&self, ticket: &Ticket) -> bool {
        let claim = self.claims.get(&ticket.sent().serial);
        claim.is_some_and(|claim| claim.as_ptr() == Rc::as_ptr(&ticket.0))
    }

    /// Whether the server has answered no ping, though it has answered what came after one.
    pub fn ignores_pings(&self, session: &Session) -> bool {
        !self.has_answered_ping && self.first_ping.is_some_and(|ping| session.has_read_past(ping))
    }

    pub fn watch(&mut self, seen: &Observation) {
        match *seen {
            Observation::Exchange(exchange) | Observation::Misaddressed(exchange) => {
                self.has_answered_ping |= exchange.request.is_ping();
                self.settle(&exchange.request, Some(exchange.clone()));
            }
            Observation::Unanswered(request, silence) => {
                if silence == Silence::TimedOut && !request.is_ping() {
                    self.loss = Some(Loss::TimedOut);
                }
                self.settle(request, None);
            }
            Observation::Http(_, HttpObservation::Outcome(outcome))
                if outcome.broken.is_some()
                    && outcome.unanswered.is_some_and(|it| it.is_awaited()) =>
            {
                self.loss.get_or_insert(Loss::Broken);
            }
            Observation::ServerInitiated(message) => {
                self.unanswered.extend(message.id().map(|_| message.clone()));
                if message.bytes.len() < LARGEST_MESSAGE_KEPT {
                    self.server_initiated.remember(message.clone(), MESSAGES_KEPT);
                }
            }
            _ => {}
        }
    }

    fn settle(&mut self, request: &Sent, reply: Option<Rc<Exchange>>) {
        if let Some(claim) = self.claims.remove(&request.serial).and_then(|claim| claim.upgrade()) {
            claim.reply.get_or_init(|| reply);
        }
    }
}
