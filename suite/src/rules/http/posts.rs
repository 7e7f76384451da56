//! How a POST is answered: its status, its content type, and whether its reply comes at all.

use std::rc::Rc;
use std::time::Duration;

use super::lost::{lost_reply, unfinished};
use super::{Case, turned_away};
use crate::codes::HEADER_MISMATCH;
use crate::http::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, GZIP, JSON, Response};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::rules::stdout::shows_encoding;
use crate::session::{HttpObservation, Legality, Observation, Outcome, Purpose, Sent, Silence};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::workload::asks_for_long_work;

/// How long the response to a notification may be missing while requests are answered.
const UNACKNOWLEDGED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Posts {
    initialized: Option<Rc<Sent>>,
}

impl Posts {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        match seen {
            Observation::Sent(sent) if sent.method() == "notifications/initialized" => {
                self.initialized.get_or_insert_with(|| Rc::clone(sent));
            }
            Observation::Unanswered(request, Silence::TimedOut) => unfinished(request, cx),
            Observation::Ending(_) => self.unacknowledged(cx),
            _ => {}
        }
        let Some((case, what)) = Case::of(seen, cx) else { return };
        match what {
            HttpObservation::Garbage(why, excerpt) if !has_wrong_type(case) => {
                let mut violation = case.server_violation(*why);
                violation.evidence.pop();
                cx.fail(Rule::HttpBodyNotProtocol, violation.showing([excerpt.clone()]));
            }
            HttpObservation::Garbage(..) => cx.doubt(Rule::HttpBodyNotProtocol),
            HttpObservation::Message(message) => {
                cx.pass(Row::HttpSseMessageEvents);
                if !cx.verdicts.has_passed(Row::HttpUtf8Messages) && shows_encoding(message) {
                    cx.pass(Row::HttpUtf8Messages);
                }
            }
            HttpObservation::Outcome(outcome) if case.transfer.deviation.is_none() => {
                turned_away::note(case, outcome, cx);
                match case.transfer.purpose {
                    _ if outcome.session_denied => {}
                    Purpose::Message => post(case, outcome, cx),
                    Purpose::Resume => lost_reply(case, outcome, cx),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn unacknowledged(&self, cx: &mut Context) {
        let session = cx.session;
        let is_overtaken = |sent: &&Rc<Sent>| {
            session.http.as_ref().is_some_and(|http| http.is_pending(sent.serial))
                && session.has_read_past(sent.serial)
        };
        let is_accepted_at_once =
            |sent: &&Rc<Sent>| sent.is_notification() || sent.message.is_reply();
        if session.history.iter().filter(is_accepted_at_once).any(|sent| is_overtaken(&sent)) {
            cx.doubt(Row::HttpAccepted202);
        }
        if let Some(sent) = self.initialized.as_ref().filter(is_overtaken)
            && let Some(case) = Case::new(sent, session)
            && session.now - sent.message.at >= UNACKNOWLEDGED
        {
            let message = "the response to a notification never came to its end";
            cx.fail(
                Row::HttpAccepted202,
                case.violation(Subject::Server, message, "", "HTTP", "expected 202"),
            );
        }
    }
}

fn is_request(sent: &Sent) -> bool {
    let asks =
        |value: &serde_json::Value| value.get("method").is_some() && value.get("id").is_some();
    asks(sent.message.value())
        || sent.message.value().as_array().is_some_and(|batch| batch.iter().any(asks))
}

fn has_wrong_type(case: Case) -> bool {
    let is_readable =
        |response: &Response| response.is_stream() || response.headers.is_of_type(JSON);
    !case.transfer.response.get().is_some_and(is_readable)
}

fn post(case: Case, outcome: &Outcome, cx: &mut Context) {
    let sent = case.sent;
    let is_greeting = sent.legality() == Legality::Premature || !case.session.is_open();
    if !is_greeting && !sent.legality().is_permitted() && !sent.cancelled.get() {
        invalid_message(case, outcome, cx);
    }
    match sent.legality() {
        _ if sent.cancelled.get() || turned_away::reason(case).is_some() => {}
        Legality::NotJson | Legality::BadEnvelope => malformed(case, outcome, cx),
        // Whether a greeting is refused only tells which revisions the server has.
        _ if is_greeting && !(case.transfer.is_served() && sent.method() == "initialize") => {}
        legality if legality.is_permitted() && is_request(sent) => request(case, outcome, cx),
        legality if legality.is_permitted() => notification(case, outcome, cx),
        Legality::Extreme => {}
        // The refusal may be waiting on the rest of the stream, which we do not fetch.
        _ if outcome.is_resumable => {}
        _ if outcome.unanswered.is_some()
            && is_request(sent)
            && !(400..500).contains(&case.status()) =>
        {
            let message =
                "an invalid request got neither an error nor a status that blames the client";
            cx.fail(
                Rule::NoReplyToInvalidRequest,
                case.violation(sent.subject(case.session), message, "", "HTTP", ""),
            );
        }
        _ => {}
    }
}

/// What a client must not send has findings of its own, but its response has the same form as any.
fn invalid_message(case: Case, outcome: &Outcome, cx: &mut Context) {
    let Case { sent, transfer, session } = case;
    if !transfer.is_served() || sent.message.value().field("jsonrpc") != "2.0" {
        return;
    }
    let is_reply = sent.message.is_reply() && !session.revision.is_stateless();
    if is_request(sent) {
        if outcome.messages > 0 && has_wrong_type(case) {
            cx.doubt(Rule::ResponseContentTypeInvalid);
        }
        let is_owed = sent.legality() != Legality::BadEnvelope && outcome.unanswered.is_some();
        if is_owed && case.has_stream() && !outcome.is_resumable {
            cx.doubt([Row::HttpStreamHasReply, Row::HttpNoEarlyClose]);
        }
    } else if is_reply || sent.is_notification() && sent.legality() != Legality::BadEnvelope {
        if outcome.code.is_some() {
            cx.doubt(Row::HttpRefusedErrorStatus);
        } else if case.status() != 202 || !transfer.body().is_empty() {
            cx.doubt(Row::HttpAccepted202);
        }
    }
}

fn malformed(case: Case, outcome: &Outcome, cx: &mut Context) {
    let what = if case.sent.legality() == Legality::NotJson {
        "a body that is not JSON"
    } else {
        "a malformed message"
    };
    // A stray reply, or a notification with an odd part, may just be dropped.
    let may_be_dropped = case.sent.legality() == Legality::BadEnvelope
        && !is_request(case.sent)
        && case.transfer.is_served();
    // A server that gave a result has made sense of it, which other rules weigh.
    let was_answered = case.transfer.is_served() && outcome.messages > 0;
    if may_be_dropped || (was_answered && outcome.code.is_none()) || !case.is_streamable() {
        return;
    }
    cx.check(Rule::InvalidBodyStatus, was_answered || (400..500).contains(&case.status()), || {
        match outcome.broken {
            Some(why) => case.server_violation(format!("{what} got no complete response: {why}")),
            None => case.wrong_status(Subject::Server, what, "", "400"),
        }
    });
}

fn notification(case: Case, outcome: &Outcome, cx: &mut Context) {
    let what = if case.sent.method().is_empty() {
        "a reply to the server's request"
    } else {
        "a notification"
    };
    let status = case.status();
    let is_needed = case.sent.method() == "notifications/initialized";
    if status >= 400 && is_needed {
        let (subject, what) = (Subject::method(case.sent.method()), "the handshake's last step");
        return fail_refusal(case, case.wrong_status(subject, what, "", "202"), cx);
    }
    if status >= 400 || outcome.code.is_some() {
        cx.check(Row::HttpRefusedErrorStatus, status >= 400, || {
            case.wrong_status(Subject::Server, &format!("{what} that was refused"), "", "400")
        });
        return;
    }
    let is_empty = case.transfer.body().is_empty();
    cx.check(Row::HttpAccepted202, status == 202 && is_empty, || match (status, outcome.broken) {
        (0, Some(why)) => case.server_violation(format!("{what} got no response: {why}")),
        (202, _) => case.violation(
            Subject::Server,
            format!("{what} got HTTP 202 with a body"),
            "",
            "HTTP",
            "expected no body",
        ),
        _ => case.wrong_status(Subject::Server, what, "", "202"),
    });
}

fn fail_refusal(case: Case, violation: Violation, cx: &mut Context) {
    if case.is_streamable() {
        cx.fail(refusal_row(case), violation)
    } else {
        cx.fail(Rule::NoReply, violation)
    }
}

/// What refusing a valid request breaks. Only the latest revision has a row on the case of names.
pub fn refusal_row(case: Case) -> Row {
    let is_respelled = case.transfer.request.lower_case && case.session.revision.is_stateless();
    if is_respelled { Row::HttpHeaderNamesAnyCase } else { Row::HttpEndpointTakesPost }
}

fn request(case: Case, outcome: &Outcome, cx: &mut Context) {
    let Case { sent, transfer, session } = case;
    if !transfer.is_served() && case.status() != 0 {
        if outcome.messages > 0 && outcome.code.is_none() && !sent.message.value().is_array() {
            let message = format!("a result came with HTTP {}, so hosts discard it", case.status());
            let violation =
                case.violation(sent.subject(session), message, "", "HTTP", "expected 200");
            cx.fail(
                Row::HttpEndpointTakesPost,
                violation.fix("Send each result with status 200, also one with `isError`."),
            );
        }
        let is_error_reply = outcome.messages > 0 && outcome.code.is_some();
        if is_error_reply && has_wrong_type(case) && case.is_streamable() {
            let message = "an error reply is labelled as neither JSON nor an event stream";
            let violation = case.violation(Subject::Server, message, "", CONTENT_TYPE, "");
            // Hosts go by the status here, and few look at the type.
            cx.fail(Rule::ResponseContentTypeInvalid, violation.breaking_no_row());
        } else if case.status() >= 500 && has_wrong_type(case) {
            cx.doubt(Rule::ResponseContentTypeInvalid);
        }
        if outcome.unanswered.is_some()
            && !(outcome.code == Some(HEADER_MISMATCH) && session.revision.is_stateless())
        {
            refused(case, outcome, cx);
        }
        return;
    }
    if case.status() != 0 && case.is_streamable() {
        if case.has_result(outcome) && !session.was_opened_by(sent) {
            cx.pass(refusal_row(case));
        }
        unasked_encoding(case, cx);
        let is_readable = cx.check(
            Rule::ResponseContentTypeInvalid,
            !has_wrong_type(case) && (case.status() != 202 || outcome.messages > 0),
            || match transfer.response_header(CONTENT_TYPE) {
                Some(kind) if case.status() != 202 => case.violation(
                    Subject::Server,
                    format!("a request was answered as `{kind}`"),
                    "",
                    CONTENT_TYPE,
                    "expected JSON or an event stream",
                ),
                _ if outcome.body.is_empty() => {
                    case.wrong_status(Subject::Server, "a request", "", "its reply in the body")
                }
                _ => case.violation(
                    Subject::Server,
                    "a request was answered without a Content-Type",
                    "",
                    "HTTP",
                    "",
                ),
            },
        );
        if !is_readable {
            return;
        }
    }
    if outcome.unanswered.is_none() && sent.answer.get().is_some() && case.has_stream() {
        cx.pass([Row::HttpStreamHasReply, Row::HttpNoEarlyClose]);
    }
    if sent.method() != "subscriptions/listen" {
        lost_reply(case, outcome, cx);
    }
}

/// HTTP only discourages it, and most hosts unpack the body all the same.
fn unasked_encoding(case: Case, cx: &mut Context) {
    let Some(encoding) = case.transfer.response.get().and_then(Response::encoding) else { return };
    if !case.transfer.request.headers.get(ACCEPT_ENCODING).unwrap_or(GZIP).contains(&encoding) {
        let message =
            format!("a response is encoded as `{encoding}`, which the request does not accept");
        let violation =
            case.violation(Subject::Server, message, ACCEPT_ENCODING, CONTENT_ENCODING, "");
        cx.fail(Rule::HttpBodyNotProtocol, violation.breaking_no_row());
    }
}

fn refused(case: Case, outcome: &Outcome, cx: &mut Context) {
    let Case { sent, transfer, session } = case;
    let subject = sent.subject(session);
    let violation = |what| case.wrong_status(subject.clone(), what, "", "a reply");
    if sent.message.value().is_array() {
        return cx.fail(Rule::BatchUnsupported, violation("a batch"));
    }
    if case.status() == 500
        && session.http.as_ref().is_some_and(|http| http.ended_other.is_some())
        && !cx.failed_subjects(Rule::ValidPostRefused).any(|failed| *failed == subject)
    {
        let what = "after another client had ended its session, a valid request";
        return cx.fail(Rule::SessionLost, case.wrong_status(Subject::Server, what, "", "a reply"));
    }
    if matches!(case.status(), 408 | 504) {
        let violation = violation("a request that took its time").fix(
            "Raise the proxy's time-out, such as proxy_read_timeout in nginx, or send \
         progress meanwhile.",
        );
        return if !asks_for_long_work(sent) {
            cx.fail(Rule::StreamBuffered, Violation { subject: Subject::Server, ..violation })
        };
    }
    if let Some(name) = transfer.overrides.headers.keys().next() {
        let violation = case.wrong_status(
            Subject::header(name),
            "a request with another legal form of this header",
            name,
            "a reply",
        );
        // No host sends a body in chunks, though HTTP lets it.
        let worst = if name == "Transfer-Encoding" { Severity::Warning } else { Severity::Error };
        return fail_refusal(case, violation.at_most(worst), cx);
    }
    let violation = match (case.status(), outcome.code) {
        (500.., _) => violation("a valid request").fix(
            "Catch the failure, which the server's log should show, and answer with a \
         JSON-RPC error that has the request's id.",
        ),
        (_, Some(_)) => violation("a valid request")
            .note("The error in the body does not have the request's id, so it is no reply to it."),
        _ => violation("a valid request"),
    };
    // A transport that validates messages may turn away a method that it has never heard of.
    let is_unknown = sent.legality() == Legality::UnknownMethod && case.status() < 500;
    fail_refusal(case, if is_unknown { violation.breaking_no_row() } else { violation }, cx);
}
