//! What a second user can see of the first one's tasks.

use serde_json::Value;

use super::Case;
use crate::codes::INVALID_PARAMS;
use crate::http::{AUTHORIZATION, SESSION_ID};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::session::{Outcome, Sent};
use crate::subject::Subject;
use crate::verdict::Context;

pub fn judge(case: Case, outcome: &Outcome, cx: &mut Context) {
    let Case { sent, transfer, session } = case;
    if case.status() == 401 {
        return cx
            .note_gap("The server refused the token of --other-token-env, so it was not used.");
    }
    let is_ours = |task: &Value| session.tasks.creation(task.field("taskId")).is_some();
    let is_reached = match sent.method() {
        "tasks/get" | "tasks/result" => is_ours(sent.params()) && case.is_granted(outcome),
        "tasks/list" => sent.reply().field("result").list("tasks").iter().any(is_ours),
        _ => return,
    };
    if is_reached && outcome.messages > 0 {
        let message = format!("`{}` showed one user's task to another", sent.method());
        let violation = case.violation(Subject::Server, message, AUTHORIZATION, "", "");
        let note = "That header stands for the token of --other-token-env.";
        return cx.fail(Rule::TaskOfAnotherUser, violation.note(note));
    }
    // In the first user's session it may be the session that is refused, and not the task.
    let own = session.http.as_ref().and_then(|http| http.session_id.as_deref());
    let is_apart = own.is_none() || transfer.request.headers.get(SESSION_ID) != own;
    // Any other refusal may be one of the user, whatever the task.
    let is_refused = outcome.code == Some(INVALID_PARAMS);
    let is_there = is_ours(sent.params()) && case.ordinary().is_some_and(Sent::has_succeeded);
    if is_apart && is_refused && is_there {
        cx.pass(Rule::TaskOfAnotherUser);
    }
}
