//! Starts a session in either lifecycle, or says why that cannot be done.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{self, META_VERSION, Persona, UNKNOWN_VERSION};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::{Ending, Outgoing, Sent};
use serde_json::{Value, json};

use super::{Behaviour, Connection, Ticket};
use crate::timing;

/// How many times in a row a silent server must look as if it served HTTP. A stdio server may well
/// open a port on its way up.
const SIGNS_OF_HTTP: u32 = 3;

/// How a session begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greeting {
    /// Nothing is sent, since a script has an opening of its own.
    None,
    /// `initialize`, with this version.
    Handshake(&'static str),
    Stateless(Revision),
    /// As a host that does not know whether the server has this stateless revision. If it does
    /// not, the `fallback` client asks the same process for a version that does not exist.
    Discovery {
        revision: Revision,
        fallback: Option<Persona>,
    },
}

impl Greeting {
    pub fn usual(revision: Revision) -> Self {
        if revision.is_stateless() {
            Self::Stateless(revision)
        } else {
            Self::Handshake(revision.as_str())
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Handshake(version) => version,
            Self::Stateless(revision) | Self::Discovery { revision, .. } => revision.as_str(),
        }
    }
}

#[derive(Debug)]
pub struct Unopened {
    pub how: Failure,
    pub reason: CannotTest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The server answered, but not with a session.
    Refused,
    Exited,
    /// It did not answer in the time that it was given.
    Silent,
    /// It answered the discovery only after we had given up and begun a handshake.
    Late,
    Unreachable,
    /// It has never started, and its sandbox kept it from something.
    Blocked,
}

impl Failure {
    pub fn because(self, reason: CannotTest) -> Unopened {
        Unopened { how: self, reason }
    }
}

/// The server answered in other revisions than the one that the user chose.
pub fn not_spoken(wanted: Revision, spoken: &[Revision]) -> CannotTest {
    let spoken: Vec<_> = spoken.iter().map(|revision| revision.as_str()).collect();
    let spoken = spoken.join(" and ");
    CannotTest::new(format!("the server does not speak {wanted}; it answered in {spoken}"))
        .fix("Leave out --revision to test each revision that it speaks.")
}

/// How long the process took to answer its greeting.
pub fn start_up(connection: &Connection) -> Option<Duration> {
    let session = connection.session();
    Some(session.opening.as_ref().or(session.greeting.as_ref())?.reply.at)
}

/// With the time that the server usually needs to start, we give up on it soon after that.
/// Otherwise it gets the full time-out.
pub async fn open(
    connection: &mut Connection,
    greeting: Greeting,
    usual_start: Option<Duration>,
) -> Result<(), Unopened> {
    let limit = usual_start.map(timing::opening_beside_another);
    match greeting {
        Greeting::None => Ok(()),
        Greeting::Handshake(version) => shake_hands(connection, version, limit).await,
        Greeting::Stateless(revision) => {
            let discovery = ask(connection, "server/discover", revision, revision.as_str());
            await_opening(connection, discovery, limit).await
        }
        Greeting::Discovery { revision, fallback } => {
            let outcome = discover(connection, revision, usual_start).await;
            match fallback {
                Some(persona) if outcome.is_err() && !connection.is_over() => {
                    fall_back(connection, persona, usual_start).await
                }
                _ => outcome,
            }
        }
    }
}

async fn shake_hands(
    connection: &mut Connection,
    version: &str,
    limit: Option<Duration>,
) -> Result<(), Unopened> {
    let params = connection.behaviour.persona.handshake(version);
    let request = client::message(Some(connection.next_id()), "initialize", params);
    let ticket = connection.write_own(Outgoing::json(request));
    await_opening(connection, ticket, limit).await?;
    if connection.session().revision.is_stateless() {
        return Err(late());
    }
    if connection.behaviour.persona == Persona::Declines
        && let Some(ping) = connection.ping()
    {
        connection.wait_for(timing::SLOW_HANDSHAKE, |_| ping.is_settled()).await;
    }
    let ready = client::message(None, "notifications/initialized", Value::Null);
    connection.write_own(Outgoing::json(ready));
    if connection.config.session.transport == TransportKind::StreamableHttp {
        connection.open_event_stream();
    }
    Ok(())
}

/// Sends a request as a client of `revision` would, but naming `version`.
fn ask(
    connection: &mut Connection,
    method: &str,
    revision: Revision,
    version: &str,
) -> Option<Ticket> {
    let mut params = json!({"_meta": {META_VERSION: version}});
    connection.behaviour.persona.add_meta(&mut params, revision);
    let request = client::message(Some(connection.next_id()), method, params);
    connection.write_own(Outgoing::json(request))
}

async fn discover(
    connection: &mut Connection,
    revision: Revision,
    usual_start: Option<Duration>,
) -> Result<(), Unopened> {
    let (transport, version) = (connection.config.session.transport, revision.as_str());
    // A client may begin in a version that the server lacks, and need not discover at all. Only on
    // a pipe is the order of these certain.
    if transport == TransportKind::Stdio {
        ask(connection, "server/discover", revision, UNKNOWN_VERSION);
        ask(connection, "tools/list", revision, version);
    }
    // Streamable HTTP has a response for every request, so there silence is no answer.
    let usual_start = if transport == TransportKind::StreamableHttp { None } else { usual_start };
    let discovery = ask(connection, "server/discover", revision, version);
    let outcome = await_opening(connection, discovery, usual_start.map(timing::discovery)).await;
    if !outcome.as_ref().is_err_and(|unopened| unopened.how == Failure::Refused) {
        return outcome;
    }
    // A server that lacks only discovery still answers other stateless requests.
    let listing = ask(connection, "tools/list", revision, version);
    let limit = usual_start.map(|_| timing::discovery(Duration::ZERO));
    await_opening(connection, listing, limit).await.or(outcome)
}

async fn fall_back(
    connection: &mut Connection,
    persona: Persona,
    usual_start: Option<Duration>,
) -> Result<(), Unopened> {
    connection.set_behaviour(Behaviour { persona, ..connection.behaviour });
    let is_discovery = |sent: &&Rc<Sent>| sent.method() == "server/discover";
    let unanswered = connection.session().in_flight().rfind(is_discovery).cloned();
    let limit = usual_start.map(timing::handshake_after_discovery);
    shake_hands(connection, UNKNOWN_VERSION, limit).await?;
    let Some(discovery) = unanswered else { return Ok(()) };
    // A server that was only slow may answer the handshake first, and is stateless all the same.
    let is_settled = |it: &Connection| !it.session().is_in_flight(discovery.serial);
    connection.wait_fairly(timing::discovery(Duration::ZERO), is_settled).await;
    if discovery.reply().member("result").is_some() { Err(late()) } else { Ok(()) }
}

fn late() -> Unopened {
    Failure::Late.because(CannotTest::new("the server was slow to start"))
}

async fn await_opening(
    connection: &mut Connection,
    greeting: Option<Ticket>,
    limit: Option<Duration>,
) -> Result<(), Unopened> {
    let is_answered = |_: &Connection| greeting.as_ref().is_none_or(Ticket::is_settled);
    if let Some(limit) = limit
        && !connection.wait_fairly(limit, is_answered).await
    {
        return Err(Failure::Silent.because(CannotTest::new("no reply came to its first request")));
    }
    let mut signs = 0;
    // The greeting's time-out ends this.
    while !connection.wait_for(timing::HTTP_SIGNS_EVERY, is_answered).await {
        if connection.sandbox.as_ref().is_some_and(|sandbox| sandbox.blocks_start()) {
            return Err(Failure::Blocked
                .because(connection.transport.explain(&connection.session().stderr)));
        }
        let sign = connection.transport.serves_http(&connection.session().stderr);
        signs = if sign.is_some() { signs + 1 } else { 0 };
        if let Some(reason) = sign
            && signs == SIGNS_OF_HTTP
        {
            return Err(Failure::Unreachable.because(reason));
        }
    }
    if connection.session().is_open() {
        Ok(())
    } else {
        Err(explain(connection, greeting.as_ref()))
    }
}

/// Why no session is open, though the greeting is settled.
pub fn explain(connection: &Connection, greeting: Option<&Ticket>) -> Unopened {
    use Failure::*;
    let session = connection.session();
    if let Some(exchange) = greeting.and_then(Ticket::reply) {
        let answer = match exchange.error().and_then(|error| error.member("message")) {
            Some(message) if message.is_string() => {
                format!("{}: {}", exchange.reaction(), message.brief())
            }
            _ => "a reply that opens no session".to_owned(),
        };
        let cause = format!("the server answered `{}` with {answer}", exchange.method());
        let evidence = vec![exchange.request.message.excerpt(), exchange.reply.excerpt()];
        return Refused.because(CannotTest { evidence, ..CannotTest::new(cause) });
    }
    if let Some(Ending::Overflowed(what, evidence)) = &session.ending {
        let cause = format!("the server gave no reply, and {what}");
        return Unreachable
            .because(CannotTest { evidence: evidence.clone(), ..CannotTest::new(cause) });
    }
    if let Some(begun) = &session.unfinished {
        let cause = "the server's output began, but made no whole message within the time-out";
        let fix = "End each message with a newline, and flush. If the server is only slow, raise --timeout.";
        let evidence = vec![begun.clone()];
        return Unreachable.because(CannotTest { evidence, ..CannotTest::new(cause).fix(fix) });
    }
    let reason = connection.transport.explain(&session.stderr);
    match (greeting.map(Ticket::sent), &session.ending) {
        (Some(sent), _) if sent.http.is_some() => explain_response(connection, sent, reason),
        (_, None) => {
            Unreachable.because(CannotTest::new("the server's first reply is not valid JSON"))
        }
        (_, Some(Ending::Abandoned)) => Unreachable.because(CannotTest::interruption()),
        (_, Some(Ending::Crashed(_))) => Exited.because(reason),
        (_, Some(_)) => Unreachable.because(reason),
    }
}

fn explain_response(connection: &Connection, greeting: &Sent, reason: CannotTest) -> Unopened {
    let Some(transfer) = greeting.http.as_ref().filter(|transfer| transfer.status() != 0) else {
        return Failure::Unreachable.because(reason);
    };
    let (method, status) = (greeting.method(), transfer.status());
    let cause =
        format!("the server answered `{method}` with HTTP {status}, and no usable reply came");
    let request = greeting.request_excerpts(connection.session(), "");
    let evidence = [request, transfer.response_excerpts("", "")].concat();
    let how = if transfer.is_served() { Failure::Unreachable } else { Failure::Refused };
    how.because(CannotTest { cause, evidence, ..reason })
}
