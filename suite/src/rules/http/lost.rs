//! A response that begins, and never gives its reply.

use super::Case;
use crate::ledger::{Row, Rule};
use crate::session::{Legality, Outcome, Purpose, Sent};
use crate::subject::Subject;
use crate::verdict::Context;

const PROXY_HOLDS: &str =
    "If a proxy stands in between, it may hold events back: in nginx, set proxy_buffering off.";
const PROXY_CUTS: &str = "If a proxy stands in between, it may cut streams that are quiet: in \
                          nginx, raise proxy_read_timeout.";

/// Adds to a lost reply that its response had begun.
pub fn unfinished(request: &Sent, cx: &mut Context) {
    let Some(case) =
        Case::new(request, cx.session).filter(|case| case.is_streamable() && case.status() != 0)
    else {
        return;
    };
    if case.has_stream() {
        cx.doubt(Row::HttpStreamHasReply);
    }
    let subject = request.subject(case.session);
    cx.revise(Rule::NoReply, |violation| {
        if violation.subject == subject && violation.evidence.len() == 1 {
            violation.message =
                "the response began, and had neither ended nor given its reply when the \
             time-out passed"
                    .into();
            violation.evidence.extend(case.transfer.response_excerpts("", ""));
            violation.notes.extend(case.has_stream().then(|| PROXY_HOLDS.to_owned()));
        }
    });
}

pub fn lost_reply(case: Case, outcome: &Outcome, cx: &mut Context) {
    let rows = [Row::HttpStreamHasReply, Row::HttpNoEarlyClose];
    // Whichever rule has the finding, this stream has ended without its reply.
    if case.has_stream() && outcome.unanswered.is_some_and(|request| request.is_awaited()) {
        cx.doubt(rows);
    }
    let Outcome { unanswered: Some(request), garbled: false, .. } = *outcome else { return };
    if request.legality() == Legality::Batched {
        let message = "the response to a batch ended before all its replies";
        let rule =
            if outcome.messages > 0 { Rule::BatchReplyInvalid } else { Rule::BatchUnsupported };
        if outcome.code.is_none() {
            cx.fail(rule, case.violation(Subject::Batch, message, "", "", ""));
        }
        return;
    }
    // A reply that went astray has its own finding.
    if !request.is_awaited() || (outcome.messages > 0 && cx.has_failed(Rule::MessageOnWrongStream))
    {
        return;
    }
    let subject = request.subject(case.session);
    let is_stream = case.has_stream();
    let violation = |message: &str| {
        let violation = case.violation(subject, message, "", "", "");
        if is_stream { violation.note(PROXY_CUTS) } else { violation }
    };
    match outcome.broken {
        _ if case.transfer.purpose == Purpose::Resume => cx
            .fail(rows, violation("a stream ended early, and resuming it did not bring the reply")),
        Some(why) => cx.fail(
            Rule::NoReply,
            violation(&format!("the connection failed before the reply: {why}")),
        ),
        None if is_stream && !case.session.revision.is_stateless() && case.session.is_open() => {
            cx.fail(rows, violation("the event stream ended before the reply"))
        }
        None => cx.fail(Rule::NoReply, violation("the response ended without the reply")),
    }
}
