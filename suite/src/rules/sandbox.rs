//! What the sandbox refuses is never the server's fault. Here is what counts as that.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Watcher;
use super::calls::has_worked;
use super::tool_status::is_turned_away;
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND};
use crate::names::word_in;
use crate::schema::Validity;
use crate::session::{Ending, Exchange, Kind, Observation, Sent, Session, Silence};
use crate::subject::Subject;
use crate::touch::Touch;
use crate::verdict::Context;

/// How much of a reply, and of the end of stderr, is searched for the cause of a failure.
const SEARCHED: usize = 4096;
/// A server may die some messages after the one that met a refusal.
const RECENT_MESSAGES: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    /// The network, or a socket. A live launch would have it.
    Outside,
    /// What an overlay cannot do, or the limit on files or processes.
    Limit,
}

/// Shows these rules a request that the sandbox made fail as one whose answer is not known.
pub fn hidden_from(mut watchers: Vec<Watcher>) -> Watcher {
    Box::new(move |observation, cx| {
        let unknown;
        let mut observation = observation;
        match observation {
            _ if cx.session.sandbox.is_none() => {}
            Observation::Exchange(exchange) => {
                if let Some(obstacle) = obstacle_to(exchange, cx) {
                    note(obstacle, &exchange.request, cx);
                    unknown = Observation::Unanswered(&exchange.request, Silence::Unknown);
                    observation = &unknown;
                } else if exchange.request.touches().iter().any(Touch::is_refusal) {
                    note(Obstacle::Outside, &exchange.request, cx);
                }
            }
            Observation::Unanswered(request, _) if request.was_refused.get() => {
                note(Obstacle::Outside, request, cx);
            }
            // It may get its tools from elsewhere.
            Observation::Listed(list) if list.kind == Kind::Tools && list.keys().is_empty() => {
                let has_refused = cx.session.sandbox.as_ref().is_some_and(|it| it.has_refused);
                cx.verdicts
                    .needs_outside
                    .extend(has_refused.then(|| Subject::method(list.kind.method())));
            }
            _ => {}
        }
        watchers.iter_mut().for_each(|watch| watch(observation, cx));
    })
}

/// Whether a failure may be the sandbox's doing. Many SDKs tell its cause on stderr alone.
pub fn may_explain(exchange: &Exchange, cx: &Context) -> bool {
    obstacle_to(exchange, cx).or_else(|| obstacle_on_stderr(cx.session)).is_some()
}

/// Whether the sandbox explains that the server went down with a request, or never answered it.
pub fn excuses_loss(request: &Sent, cx: &mut Context) -> bool {
    let session = cx.session;
    if session.sandbox.is_none() {
        return false;
    }
    let has_died = matches!(session.ending, Some(Ending::Crashed(_)));
    let recent = session.history.iter().rev().take(if has_died { RECENT_MESSAGES } else { 0 });
    let refused =
        [request].into_iter().chain(recent.map(|it| &**it)).find(|it| it.was_refused.get());
    let refused = refused.or((has_died && session.is_silent_since_refusal()).then_some(request));
    let on_stderr = || Some((obstacle_on_stderr(session).filter(|_| has_died)?, request));
    let obstacle = refused.map(|sent| (Obstacle::Outside, sent)).or_else(on_stderr);
    obstacle.inspect(|(obstacle, sent)| note(*obstacle, sent, cx)).is_some()
        || is_meant_to_end(request, session)
}

/// A live launch would never call such a tool unasked.
fn is_meant_to_end(request: &Sent, session: &Session) -> bool {
    const VERBS: [&str; 7] = ["shutdown", "exit", "quit", "stop", "restart", "kill", "terminate"];
    let Some(Ending::Crashed(exit)) = &session.ending else { return false };
    exit.is_deliberate()
        && request.tool.as_ref().is_some_and(|tool| word_in(&tool.name, &VERBS).is_some())
}

fn note(obstacle: Obstacle, request: &Sent, cx: &mut Context) {
    let subject = request.subject(cx.session);
    cx.verdicts.was_hindered = true;
    match obstacle {
        Obstacle::Outside => _ = cx.verdicts.needs_outside.insert(subject),
        Obstacle::Limit => cx.note_gap(format!(
            "Some failures of {subject} were not judged, since they came of the sandbox's limits."
        )),
    }
}

fn obstacle_to(exchange: &Exchange, cx: &Context) -> Option<Obstacle> {
    let (sandbox, request) = (cx.session.sandbox.as_ref()?, &exchange.request);
    let has_failed =
        !exchange.succeeded() || sandbox.has_refused && exchange.suspected_failure().is_some();
    if !has_failed || !request.is_legal() {
        return None;
    }
    if request.was_refused.get() {
        return Some(Obstacle::Outside);
    }
    let lacks_setup = || {
        sandbox.has_refused_setup
            && !matches!(
                exchange.code(),
                Some(INVALID_PARAMS | METHOD_NOT_FOUND | RESOURCE_NOT_FOUND)
            )
            && !matches!(request.arguments(), Validity::Invalid(_))
            && (request.tool.as_ref())
                .map_or(exchange.method() != "tools/call", |tool| !has_worked(tool, cx))
            && exchange.suspected_failure().is_some_and(|text| is_turned_away(exchange, &text))
    };
    let reply = &exchange.reply.bytes;
    named_in(&reply[..reply.len().min(SEARCHED)], cx.session)
        .or_else(|| lacks_setup().then_some(Obstacle::Outside))
}

fn obstacle_on_stderr(session: &Session) -> Option<Obstacle> {
    named_in(&session.stderr[session.stderr.len().saturating_sub(SEARCHED)..], session)
}

/// The system's errors, by their names and as the C library and SQLite word them.
fn named_in(text: &[u8], session: &Session) -> Option<Obstacle> {
    static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = "(?i-u)EXDEV|cross-device link|EOVERFLOW|value too large for (defined )?data\
            |EROFS|read-only file system|readonly database|ENOSPC|no space left|disk is full\
            |spawn\\S* .{0,80}EAGAIN|resource temporarily unavailable|can't start new thread";
        Regex::new(pattern).expect("a valid pattern")
    });
    static OUTSIDE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = "(?i-u)connect|ECONN|ENETUNREACH|unreachable|EAI_AGAIN|ENOTFOUND|getaddrinfo\
            |name resolution|fetch failed|dial tcp|circuit";
        Regex::new(pattern).expect("a valid pattern")
    });
    if session.sandbox.as_ref()?.has_refused && OUTSIDE.is_match(text) {
        return Some(Obstacle::Outside);
    }
    LIMIT.is_match(text).then_some(Obstacle::Limit)
}
