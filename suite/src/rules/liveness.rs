//! The server stays up, answers what it is asked, and leaves when it is told to.

use std::rc::Rc;

use serde_json::Value;

use crate::client::ping_method;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::names::words;
use crate::report::Excerpt;
use crate::session::{Ending, Legality, Observation, Sent, Session, Silence};
use crate::subject::Subject;
use crate::transcript::ServerExit;
use crate::verdict::{Context, Violation};

/// A server may die a little after the input that kills it. This many messages stay under suspicion.
const SUSPECTS: usize = 6;

pub fn watch(seen: &Observation, cx: &mut Context) {
    match seen {
        Observation::Exchange(exchange) if exchange.request.legality().is_permitted() => {
            cx.pass(Rule::NoReply);
            cx.pass(Rule::ServerCrash);
        }
        Observation::Exchange(exchange) => survived(&exchange.request, true, cx),
        Observation::Unanswered(request, Silence::TimedOut) => lost(request, cx),
        Observation::Unanswered(request, Silence::Ignored)
            if !request.legality().is_permitted() =>
        {
            survived(request, false, cx);
        }
        Observation::Ending(ending) => ended(ending, cx),
        _ => {}
    }
}

/// Whether a call's arguments may have told the tool to take long, so that silence is no fault.
pub fn asks_for_long_work(call: &Sent) -> bool {
    const WAITS: &[&str] =
        &["seconds", "minutes", "duration", "delay", "sleep", "wait", "timeout", "time"];
    const PLACES: &[&str] = &["path", "dir", "directory", "folder", "root"];
    fn asks(name: &str, value: &Value) -> bool {
        let named = |list: &[&str]| words(name).iter().any(|word| list.contains(&word.as_str()));
        match value {
            Value::Number(number) => {
                number.as_f64().is_some_and(|size| size > 1000.0 || (size > 1.0 && named(WAITS)))
            }
            Value::String(text) => text.len() <= 2 && named(PLACES),
            Value::Array(items) => items.iter().any(|item| asks(name, item)),
            Value::Object(members) => members.iter().any(|(name, value)| asks(name, value)),
            _ => false,
        }
    }
    let mut arguments = call.params().entries("arguments");
    let tool = call.tool.as_ref().map_or("", |tool| &tool.name);
    call.tool.is_some() && arguments.any(|(name, value)| asks(&format!("{tool} {name}"), value))
}

fn may_be_at_work(request: &Sent, session: &Session) -> bool {
    session.now < request.at_work_until.get() || asks_for_long_work(request)
}

/// The server lived through input that a client must not send.
fn survived(input: &Sent, answered: bool, cx: &mut Context) {
    let subject = || input.subject(cx.session);
    let violation =
        |message: &str| Violation::new(subject(), message).showing([input.message.excerpt()]);
    let (rule, violation) = match input.legality() {
        Legality::Premature | Legality::Batched | Legality::SharesId => return,
        Legality::Extreme => (
            Rule::ExtremeInputMishandled,
            violation("the request got neither a result nor a refusal"),
        ),
        _ => (
            Rule::NoReplyToInvalidRequest,
            violation("an invalid request got no error, so its sender would wait for ever"),
        ),
    };
    let is_request =
        input.message.value().member("method").is_some() && input.message.id().is_some();
    if is_request && !input.cancelled.get() && !input.message.batched {
        cx.check(rule, answered, || violation);
    }
    cx.pass(Rule::CrashOnInvalidInput);
    cx.pass(Rule::UnresponsiveAfterInvalidInput);
}

fn lost(request: &Sent, cx: &mut Context) {
    let subject = request.subject(cx.session);
    if may_be_at_work(request, cx.session) {
        return cx.note_gap(format!(
            "{subject} was still at work when the time-out passed, so its result was not seen"
        ));
    }
    let violation = Violation::new(
        subject,
        "no reply came within the time-out, though later requests were answered",
    );
    cx.fail(Rule::NoReply, violation.showing([request.message.excerpt()]));
}

fn ended(ending: &Ending, cx: &mut Context) {
    let session = cx.session;
    match ending {
        Ending::Overflowed(what, evidence) => {
            return cx
                .fail(Rule::OutputLimit, Violation::of_server(what).showing(evidence.clone()));
        }
        // A server that never answered is not judged, but explained.
        _ if !session.is_open() => return,
        Ending::Orderly(exit) => {
            cx.pass(Rule::NoExitOnEndOfInput);
            let survivors = matches!(exit, ServerExit::Exited { survivors: true, .. });
            cx.check(Rule::ProcessLeftBehind, !survivors, || {
                Violation::new(
                    Subject::Shutdown,
                    "the server exited, and a process that it had started kept running",
                )
            });
        }
        Ending::Lingered => {
            let violation = Violation::new(
                Subject::Shutdown,
                "the server kept running after its stdin was closed",
            );
            cx.fail(Rule::NoExitOnEndOfInput, violation);
        }
        Ending::Crashed(exit) => {
            failed(&format!("the server {exit}"), Rule::ServerCrash, Rule::CrashOnInvalidInput, cx);
        }
        Ending::Hung => {
            failed(
                "the server stopped answering",
                Rule::NoReply,
                Rule::UnresponsiveAfterInvalidInput,
                cx,
            );
        }
        Ending::Abandoned => return,
    }
    cx.pass(Rule::OutputLimit);
}

fn failed(what: &str, on_legal_input: Rule, on_invalid_input: Rule, cx: &mut Context) {
    let Some(culprit) = culprit(cx.session) else { return };
    // Which request a fatal cancellation hits is chance, and it is one defect for all of them.
    let stops_it = |sent: &&Rc<Sent>| {
        sent.serial > culprit.serial
            && sent.method() == "notifications/cancelled"
            && sent.params().field("requestId") == culprit.message.value().field("id")
    };
    let is_raced = on_legal_input == Rule::ServerCrash && !asks_for_long_work(culprit);
    let cancellation = cx.session.history.iter().find(stops_it).filter(|_| is_raced);
    let subject = cancellation.unwrap_or(culprit).subject(cx.session);
    if on_legal_input == Rule::NoReply && may_be_at_work(culprit, cx.session) {
        return cx.note_gap(format!(
            "{subject} kept the server busy past the time-out, so its result was not seen"
        ));
    }
    let (rule, when) = match culprit.legality() {
        _ if culprit.is_legal() && culprit.message.value().is_array() => {
            (Rule::BatchUnsupported, "after a batch")
        }
        legality if legality.is_permitted() => (on_legal_input, "after a valid message"),
        Legality::Extreme => (Rule::ExtremeInputMishandled, "after a message beyond its limits"),
        _ => (on_invalid_input, "after invalid input"),
    };
    let suspects = [culprit].into_iter().chain(cancellation).map(|sent| sent.message.excerpt());
    let mut violation = Violation::new(subject, format!("{what} {when}")).showing(suspects);
    if let Some(begun) = &cx.session.unfinished {
        violation = violation
            .showing([begun.clone()])
            .note("Output had begun, but made no whole message within the time-out.");
    }
    cx.fail(rule, violation.showing(Excerpt::stderr_end(&cx.session.stderr, 4)));
}

fn is_unusually_written(sent: &Sent) -> bool {
    let message = &sent.message;
    !sent.split.is_empty()
        || message.bytes.len() > 1024
        || message.bytes != message.value().to_string().as_bytes()
}

/// The message that most likely brought the server down. Invalid input is suspected first, since
/// that gives the milder verdict.
fn culprit(session: &Session) -> Option<&Rc<Sent>> {
    let unread =
        session.history.iter().rev().take_while(|sent| !session.has_read_past(sent.serial)).count();
    let recent = || session.history.iter().rev().take(unread + SUSPECTS);
    let is_invalid = |sent: &&Rc<Sent>| {
        !sent.legality().is_permitted() && sent.legality() != Legality::Premature
    };
    let is_suspect = |sent: &&Rc<Sent>| {
        let unanswered = session.is_in_flight(sent.serial)
            || sent.is_notification()
            || sent.message.value().is_array();
        unanswered
            && (sent.method() != ping_method(session.revision) || is_unusually_written(sent))
            && sent.method() != "notifications/initialized"
    };
    let unread = || session.history.iter().skip(session.history.len() - unread);
    let unread_suspect = unread().find(is_suspect);
    unread()
        .find(is_invalid)
        .filter(is_suspect)
        .or_else(|| unread().rfind(is_invalid))
        .or_else(|| {
            recent()
                .find(is_invalid)
                .filter(|_| unread_suspect.is_none_or(|sent| sent.tool.is_none()))
        })
        .or(unread_suspect)
        .or_else(|| recent().find(|sent| sent.method() != ping_method(session.revision)))
        .or(session.history.back())
}
