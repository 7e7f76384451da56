//! A running request whose stream the client has closed. With sessions it goes on, and without
//! them it is cancelled.

use std::rc::Rc;

use serde_json::Value;

use super::{Case, showing};
use crate::json::JsonExt;
use crate::ledger::Row;
use crate::session::{HttpObservation, Message, Observation, Sent};
use crate::verdict::Context;

#[derive(Default)]
pub struct Disconnects {
    /// The latest such request.
    dropped: Option<Rc<Sent>>,
}

impl Disconnects {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        if let Observation::Unanswered(sent, _) = seen
            && let Some(transfer) = &sent.http
            // Without sessions, a client cancels by closing the stream.
            && (transfer.closed_early.get()
                || sent.cancelled.get() && cx.session.revision.is_stateless())
        {
            // A call that was as good as done shows nothing.
            let is_running = usual_end(sent).is_some_and(|end| cx.session.now < end);
            self.dropped = is_running.then(|| Rc::clone(sent));
        }
        let (Some(dropped), Some((case, what))) = (&self.dropped, Case::of(seen, cx)) else {
            return;
        };
        let is_over = match what {
            HttpObservation::Replay { event, own: true }
                if case.transfer.span.contains(&dropped.serial) =>
            {
                resumed(case, event, cx)
            }
            HttpObservation::Message(message) if case.session.revision.is_stateless() => {
                elsewhere(case, dropped, message, cx)
            }
            _ => false,
        };
        self.dropped.take_if(|_| is_over);
    }
}

fn usual_end(call: &Sent) -> Option<std::time::Duration> {
    Some(call.message.at + call.tool.as_ref()?.observed.quickest.get()?)
}

/// Returns whether the event is the reply.
fn resumed(case: Case, event: &[u8], cx: &mut Context) -> bool {
    let reply: Value = serde_json::from_slice(event).unwrap_or_default();
    let complaint = reply.field("error").text("message").unwrap_or_default().to_lowercase();
    if complaint.contains("cancel") {
        let message = "a call was cancelled because the client lost its stream";
        cx.fail(Row::HttpDisconnectIsNotCancellation, showing(case, message, event));
    } else if let Some(result) = reply.member("result")
        && result.field("isError") != true
        && !result.to_string().to_lowercase().contains("cancel")
    {
        cx.pass(Row::HttpDisconnectIsNotCancellation);
    }
    reply.member("method").is_none()
}

/// Judges a message on another stream. Returns whether there is no more to learn.
fn elsewhere(case: Case, dropped: &Sent, message: &Message, cx: &mut Context) -> bool {
    let token = dropped.message.meta("progressToken");
    let is_reused = || case.sent.message.meta("progressToken") == token;
    if message.params().member("progressToken") == Some(token) && !is_reused() {
        let what = "a request still reported progress after the client had closed its stream";
        cx.fail(Row::HttpNothingAfterDisconnect, showing(case, what, &message.bytes));
        return true;
    }
    let has_ended = usual_end(dropped).is_some_and(|end| end < message.at);
    // It had something to say, and a stream to say it on.
    let reports = dropped.tool.as_ref().is_some_and(|tool| tool.observed.reports_progress.get());
    if has_ended && reports && !token.is_null() && case.has_stream() {
        cx.pass_no_row(Row::HttpNothingAfterDisconnect);
    }
    has_ended
}
