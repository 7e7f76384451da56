//! The server stays up, answers what it is asked, and leaves when it is told to.

use std::rc::Rc;

use super::culprit::culprit;
use super::envelope::{is_sound_request, pass_if};
use super::sandbox::excuses_loss;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Excerpt;
use crate::schema::Validity;
use crate::session::{Ending, Legality, Observation, Sent, Session, Silence};
use crate::subject::Subject;
use crate::transcript::ServerExit;
use crate::verdict::{Context, Violation};
use crate::workload::asks_for_long_work;

pub fn watch(seen: &Observation, cx: &mut Context) {
    if let Observation::Unanswered(request, _) = seen {
        doubt_what_it_would_show(request, cx);
    }
    if let Some(request) = seen.lost_request(cx.session).filter(|it| is_sound_request(it)) {
        rows_of_refusal(request).iter().for_each(|row| cx.doubt(*row));
    }
    match seen {
        Observation::Exchange(exchange) if exchange.request.legality().is_permitted() => {
            // It is when something goes wrong that the reply is forgotten.
            pass_if(!exchange.succeeded(), Rule::NoReply, cx);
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

/// Other replies do not speak for one that did not come, whether or not that is a finding.
fn doubt_what_it_would_show(request: &Sent, cx: &mut Context) {
    let is_open_ended = request.cancelled.get() || request.method() == "subscriptions/listen";
    // The client ended the session without waiting for it.
    let is_dropped =
        request.automatic && cx.session.ending.as_ref().is_some_and(Ending::is_in_order);
    if is_open_ended || is_dropped || !is_sound_request(request) {
        return;
    }
    cx.doubt(Rule::NoReply);
    match request.legality() {
        Legality::Legal => {
            row_of_method(request).into_iter().for_each(|row| cx.doubt(row));
            if request.is_ping() {
                cx.doubt(Rule::LegalInputRejected);
            }
        }
        Legality::UnknownMethod => {
            cx.doubt(Rule::UnknownMethodAccepted);
            cx.doubt(Rule::UnknownMethodCode);
        }
        Legality::UnsupportedVersion => cx.doubt(Rule::UnsupportedVersionErrorInvalid),
        Legality::MissingMeta => cx.doubt(Rule::RequestMetaNotEnforced),
        Legality::BadParams => cx.doubt(Row::JsonrpcInvalidParamsCode),
        _ => {}
    }
}

/// The rows on how such a request is turned down, which its handler may have failed to do.
fn rows_of_refusal(request: &Sent) -> &'static [Row] {
    match request.method() {
        "tools/call" if matches!(request.arguments(), Validity::Invalid(_)) => {
            &[Row::ToolsValidateInputs, Row::ContentSupport202012, Row::ContentValidateByDialect]
        }
        "tools/call" => &[Row::ToolsFailuresInResult],
        "tasks/list" => &[Row::TasksInvalidCursorCode],
        _ if request.params().text("taskId").is_some_and(|id| request.is_made_up(id)) => {
            &[Row::TasksUnknownIdCode]
        }
        _ => &[],
    }
}

fn may_be_at_work(request: &Sent, session: &Session) -> bool {
    session.now < request.at_work_until.get() || asks_for_long_work(request)
}

/// After a lost reply the server may be in any state, so a further loss is no defect of its own.
/// A tool, prompt or resource has code of its own, and a new launch can tell.
fn follows_from_earlier_loss(subject: &Subject, cx: &Context) -> bool {
    subject.kind().is_none() && cx.has_failed(Rule::NoReply)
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
    if follows_from_earlier_loss(&subject, cx) || excuses_loss(request, cx) {
        return;
    }
    if may_be_at_work(request, cx.session) {
        return cx.note_gap(format!(
            "{subject} was still at work when the time-out passed, so its result was not seen"
        ));
    }
    let violation = Violation::new(
        subject,
        "no reply came within the time-out, though later requests were answered",
    );
    let violation = with_lost_reply(violation, request);
    cx.fail(Rule::NoReply, violation.showing([request.message.excerpt()]));
}

/// Adds the rows that ask for a reply to this valid request.
fn with_lost_reply(mut violation: Violation, request: &Sent) -> Violation {
    violation.further_rows.push(Row::JsonrpcEveryRequestAnswered);
    violation.further_rows.extend(row_of_method(request));
    violation
}

fn row_of_method(request: &Sent) -> Option<Row> {
    match request.method() {
        "ping" => Some(Row::LifecyclePingAnswered),
        "server/discover" => Some(Row::LifecycleDiscoverImplemented),
        "tools/list" => Some(Row::ToolsListAnswered),
        "prompts/list" => Some(Row::PromptsListAnswered),
        "resources/list" => Some(Row::ResourcesListAnswered),
        _ => None,
    }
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
    let Some(culprit) = culprit(cx.session).filter(|it| !excuses_loss(it, cx)) else { return };
    // Which request a fatal cancellation hits is chance, and it is one defect for all of them.
    let stops_it = |sent: &&Rc<Sent>| {
        sent.serial > culprit.serial
            && sent.method() == "notifications/cancelled"
            && sent.params().field("requestId") == culprit.message.value().field("id")
    };
    let is_raced = on_legal_input == Rule::ServerCrash && !asks_for_long_work(culprit);
    let cancellation = cx.session.history.iter().find(stops_it).filter(|_| is_raced);
    let subject = cancellation.unwrap_or(culprit).subject(cx.session);
    if on_legal_input == Rule::NoReply && follows_from_earlier_loss(&subject, cx) {
        return;
    }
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
    if rule == on_legal_input && cx.session.is_in_flight(culprit.serial) {
        violation = with_lost_reply(violation, culprit);
    }
    if let Some(begun) = &cx.session.unfinished {
        violation = violation
            .showing([begun.clone()])
            .note("Output had begun, but made no whole message within the time-out.");
    }
    cx.fail(rule, violation.showing(Excerpt::stderr_end(&cx.session.stderr, 4)));
}
