//! Hands each reply to whoever waits for it, and keeps what the server sent unasked.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use mcp_conform_suite::recent::Recent;
use mcp_conform_suite::session::{Exchange, Message, Observation, Sent, Session, Silence};

const CALLS_KEPT: usize = 256;
const LARGEST_CALL_KEPT: usize = 64 << 10;

/// A claim on the reply to something that was sent.
#[derive(Clone)]
pub struct Ticket(Rc<Claim>);

struct Claim {
    sent: Rc<Sent>,
    reply: OnceCell<Option<Rc<Exchange>>>,
}

impl Ticket {
    pub fn sent(&self) -> &Rc<Sent> {
        &self.0.sent
    }

    /// Whether the reply has come, or is no longer expected.
    pub fn is_settled(&self) -> bool {
        self.0.reply.get().is_some()
    }

    pub fn reply(&self) -> Option<Rc<Exchange>> {
        self.0.reply.get()?.clone()
    }
}

#[derive(Default)]
pub struct Inbox {
    claims: BTreeMap<u64, Weak<Claim>>,
    pub unanswered: Vec<Rc<Message>>,
    pub calls: VecDeque<Rc<Message>>,
    /// Pings that have timed out since the last was answered.
    pub lost_pings: u32,
    /// The same for tool calls.
    pub lost_calls: u32,
}

impl Inbox {
    /// The ticket for the message that the session has just sent.
    pub fn ticket(&mut self, session: &Session) -> Option<Ticket> {
        let claim =
            Rc::new(Claim { sent: session.history.back()?.clone(), reply: OnceCell::new() });
        if session.is_in_flight(claim.sent.serial) {
            self.claims.insert(claim.sent.serial, Rc::downgrade(&claim));
        } else {
            claim.reply.get_or_init(|| None);
        }
        Some(Ticket(claim))
    }

    pub fn take(&mut self, seen: &Observation) {
        let (serial, reply) = match *seen {
            Observation::Exchange(exchange) | Observation::Misaddressed(exchange) => {
                self.lost_pings *= u32::from(!exchange.request.is_ping());
                self.lost_calls *= u32::from(exchange.request.tool.is_none());
                (exchange.request.serial, Some(exchange.clone()))
            }
            Observation::Unanswered(request, silence) => {
                let is_lost = silence == Silence::TimedOut;
                self.lost_pings += u32::from(is_lost && request.is_ping());
                self.lost_calls += u32::from(is_lost && request.tool.is_some());
                (request.serial, None)
            }
            Observation::ServerInitiated(call) => {
                self.unanswered.extend(call.id().map(|_| call.clone()));
                if call.bytes.len() < LARGEST_CALL_KEPT {
                    self.calls.remember(call.clone(), CALLS_KEPT);
                }
                return;
            }
            _ => return,
        };
        if let Some(claim) = self.claims.remove(&serial).and_then(|claim| claim.upgrade()) {
            claim.reply.get_or_init(|| reply);
        }
    }
}
