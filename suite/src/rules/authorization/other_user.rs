//! What a second user can see of the first one's tasks, and do to them.

use serde_json::Value;

use super::Case;
use crate::codes::INVALID_PARAMS;
use crate::http::{AUTHORIZATION, SESSION_ID};
use crate::json::JsonExt;
use crate::ledger::Row;
use crate::session::{Deviation, Outcome, Sent};
use crate::subject::Subject;
use crate::verdict::Context;

const READING: Row = Row::TasksBoundToCaller;
const CHANGING: Row = Row::TasksChangesBoundToCaller;

#[derive(Default)]
pub struct OtherUser {
    is_state_hidden: bool,
    is_result_hidden: bool,
    /// The task that the second user could not cancel, which may only have been over by then.
    uncancelled: Option<Value>,
}

impl OtherUser {
    pub fn watch(&mut self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let task = || case.sent.params().field("taskId");
        match case.transfer.deviation {
            Some(Deviation::OtherUser) => self.judge(case, outcome, cx),
            None if case.sent.method() == "tasks/cancel"
                && self.uncancelled.as_ref() == Some(task())
                && case.has_result(outcome) =>
            {
                cx.pass(CHANGING)
            }
            _ => {}
        }
    }

    fn judge(&mut self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let Case { sent, transfer, session } = case;
        if case.status() == 401 {
            return cx.note_gap(
                "The server refused the token of --other-token-env, so it was not used.",
            );
        }
        let is_ours = |task: &Value| session.tasks.creation(task.field("taskId")).is_some();
        let fail = |row: Row, what: &str, cx: &mut Context| {
            let message = format!("`{}` {what}", sent.method());
            let violation = case.violation(Subject::Server, message, AUTHORIZATION, "", "");
            cx.fail(row, violation.note("That header stands for the token of --other-token-env."));
        };
        let shown = "showed one user's task to another";
        // In the first user's session it may be the session that is refused, and not the task.
        let own = session.http.as_ref().and_then(|http| http.session_id.as_deref());
        let is_apart = own.is_none() || transfer.request.headers.get(SESSION_ID) != own;
        // Any other refusal may be one of the user, whatever the task.
        let is_refused = is_apart && outcome.code == Some(INVALID_PARAMS);
        let is_hidden = is_refused && case.ordinary().is_some_and(Sent::has_succeeded);
        let (is_granted, is_extension) =
            (case.has_result(outcome), session.revision.is_stateless());
        match sent.method() {
            "tasks/list" => {
                let page = sent.reply();
                if page.field("result").list("tasks").iter().any(is_ours) {
                    fail(READING, shown, cx);
                } else if page.field("result").text("nextCursor").is_some() {
                    cx.doubt(READING);
                }
            }
            _ if !is_ours(sent.params()) => {}
            "tasks/get" | "tasks/result" if is_granted => fail(READING, shown, cx),
            "tasks/get" => self.is_state_hidden |= is_hidden,
            "tasks/result" => self.is_result_hidden |= is_hidden,
            // The extension only acknowledges these, whatever comes of them.
            "tasks/cancel" | "tasks/update" if is_granted && is_extension => cx.doubt(CHANGING),
            "tasks/cancel" if is_granted => {
                fail(CHANGING, "let one user cancel another's task", cx)
            }
            "tasks/cancel" if is_refused => {
                self.uncancelled = Some(sent.params().field("taskId").clone())
            }
            _ => {}
        }
        if self.is_state_hidden && (self.is_result_hidden || is_extension) {
            cx.pass(READING);
        }
    }
}
