//! Starts a session in either lifecycle, or says why that cannot be done.

use std::time::Duration;

use mcp_conform_suite::client::{self, META_VERSION, Persona};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::{Ending, Outgoing};
use serde_json::{Value, json};

use super::connection::{Connection, Ticket};
use super::monitor::interruption;

/// How often a silent server is examined for signs that it serves HTTP, and how many times in a
/// row it must show them. A stdio server may well open a port on its way up.
const EXAMINE_EVERY: Duration = Duration::from_millis(1250);
const SIGNS_NEEDED: u32 = 2;

const HESITATION: Duration = Duration::from_millis(250);

/// Why a session did not open.
#[derive(Debug)]
pub enum Unopened {
    /// The server answered, but not with a session.
    Refused(CannotTest),
    /// It exited, perhaps only because another instance was running.
    Exited(CannotTest),
    Unreachable(CannotTest),
}

impl From<Unopened> for CannotTest {
    fn from(unopened: Unopened) -> Self {
        let (Unopened::Refused(reason) | Unopened::Exited(reason) | Unopened::Unreachable(reason)) =
            unopened;
        reason
    }
}

/// The server answered in other revisions than the one that the user chose.
pub fn not_spoken(wanted: Revision, spoken: &[Revision]) -> CannotTest {
    let spoken: Vec<_> = spoken.iter().map(|revision| revision.as_str()).collect();
    let spoken = spoken.join(" and ");
    CannotTest::new(format!("the server does not speak {wanted}; it answered in {spoken}"))
        .fix("Leave out --revision to test each revision that it speaks.")
}

impl Connection<'_> {
    /// Sends the first request of a session that is to run in `version`.
    pub fn greet(&mut self, version: &str) -> Option<Ticket> {
        match version.parse::<Revision>() {
            Ok(revision) if revision.is_stateless() => {
                self.ask_statelessly("server/discover", version)
            }
            _ => {
                let id = self.next_id();
                let request =
                    client::message(Some(id), "initialize", self.persona.handshake(version));
                self.write(Outgoing::json(request))
            }
        }
    }

    pub fn ask_statelessly(&mut self, method: &str, version: &str) -> Option<Ticket> {
        let mut params = json!({"_meta": {META_VERSION: version}});
        self.persona.add_meta(&mut params, Revision::NEWEST);
        let request = client::message(Some(self.next_id()), method, params);
        self.write(Outgoing::json(request))
    }

    /// Waits for the reply to a greeting, and completes the handshake if there is one.
    pub async fn open(&mut self, greeting: Option<Ticket>) -> Result<(), Unopened> {
        let mut signs = 0;
        let answered = |_: &Self| greeting.as_ref().is_none_or(Ticket::is_settled);
        while !self.run_until(Some(EXAMINE_EVERY), answered).await {
            match self.transport.serves_http(&self.session().stderr) {
                Some(reason) if signs == SIGNS_NEEDED => {
                    return Err(Unopened::Unreachable(reason));
                }
                Some(_) => signs += 1,
                None => signs = 0,
            }
        }
        let session = self.session();
        if session.is_open() {
            if !session.revision.is_stateless() && !session.initialized {
                // One kind of client is slow to say that it is ready, to see whether the server waits.
                if self.persona == Persona::Declines
                    && let Some(ping) = self.ping()
                {
                    self.run_until(Some(HESITATION), |_| ping.is_settled()).await;
                }
                self.write(Outgoing::json(client::message(
                    None,
                    "notifications/initialized",
                    Value::Null,
                )));
                if self.session().config.transport == TransportKind::StreamableHttp {
                    self.listen();
                }
            }
            return Ok(());
        }
        let unanswered = greeting.as_ref().filter(|ticket| ticket.reply().is_none());
        if !matches!(session.ending, Some(Ending::Overflowed(..)))
            && session.unfinished.is_none()
            && let Some(unopened) =
                unanswered.and_then(|ticket| self.unopened_over_http(ticket.sent()))
        {
            return Err(unopened);
        }
        Err(match (greeting.and_then(|ticket| ticket.reply()), &session.ending) {
            (Some(exchange), _) => {
                let answer = match exchange.error().and_then(|error| error.text("message")) {
                    Some(_) => format!(
                        "{}: {}",
                        exchange.reaction(),
                        exchange.reply.value()["error"]["message"].brief()
                    ),
                    None => "a reply that opens no session".to_owned(),
                };
                let cause = format!("the server answered `{}` with {answer}", exchange.method());
                let evidence = vec![exchange.request.message.excerpt(), exchange.reply.excerpt()];
                Unopened::Refused(CannotTest { evidence, ..CannotTest::new(cause) })
            }
            (None, None) => {
                Unopened::Unreachable(CannotTest::new("the server's first reply is not valid JSON"))
            }
            (None, Some(Ending::Abandoned)) => {
                Unopened::Unreachable(interruption())
            }
            (None, Some(Ending::Overflowed(what, evidence))) => Unopened::Unreachable(CannotTest {
                evidence: evidence.clone(),
                ..CannotTest::new(format!("the server gave no reply, and {what}"))
            }),
            (None, Some(_)) if let Some(begun) = &session.unfinished => Unopened::Unreachable(CannotTest {
                evidence: vec![begun.clone()],
                ..CannotTest::new("the server's output began, but made no whole message within the time-out")
                    .fix("End each message with a newline, and flush. If the server is only slow, raise --timeout.")
            }),
            (None, Some(Ending::Crashed(_))) => {
                Unopened::Exited(self.transport.explain(&session.stderr))
            }
            (None, Some(_)) => Unopened::Unreachable(self.transport.explain(&session.stderr)),
        })
    }
}
