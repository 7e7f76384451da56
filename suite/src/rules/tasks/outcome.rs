//! What a task comes to: not too early, in line with its status, and the same as without a task.

use std::rc::Rc;

use serde_json::Value;

use super::life::Task;
use crate::client::{META_SERVER, META_TASK};
use crate::codes::{INVALID_REQUEST, METHOD_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::rules::{calls, rate_limit, tool_status};
use crate::session::{Exchange, Sent, is_final_status};
use crate::shape;
use crate::verdict::{Context, Violation};

const UNDERLYING: [Row; 2] = [Row::TasksResultIsUnderlying, Row::TasksFailureIsUnderlying];

#[derive(Default)]
pub struct Outcome {
    /// The reply that the same call got without a task.
    plain: Option<Rc<Exchange>>,
    pub is_delivered: bool,
    pub is_success: bool,
    /// A poll showed the task at work while an earlier `tasks/result` was still open.
    has_waited: bool,
    /// The first reply to `tasks/result`, and the first serial number after that came.
    unconfirmed: Option<(Rc<Exchange>, u64)>,
    /// That reply, once a poll has agreed with it.
    confirmed: Option<Rc<Exchange>>,
}

impl Outcome {
    pub fn like(plain: Option<Rc<Exchange>>) -> Self {
        let has_run = |plain: &Rc<Exchange>| {
            !matches!(plain.code(), Some(INVALID_REQUEST | METHOD_NOT_FOUND))
                && !rate_limit::is_hit(plain)
        };
        Self { plain: plain.filter(has_run), ..Self::default() }
    }
}

impl Task {
    /// A poll of the extension, which holds the outcome.
    pub fn judge_inlined(&mut self, get: &Exchange, cx: &mut Context) {
        let (state, revision) = (get.result(), cx.session.revision);
        let violation = |message: String, pointer: &str, label: &str| {
            Violation::of_method("tasks/get", message).in_reply(get, pointer, label)
        };
        match (state.text("status"), state.member("result"), state.member("error")) {
            (Some("completed"), Some(result), _) => {
                let mismatches = shape::result("tools/call", revision, result);
                // The extension's own examples leave `resultType` out here.
                if let Some(mismatch) = mismatches.iter().find(|it| it.pointer != "/resultType") {
                    let message =
                        format!("in the result of a completed task, {}", mismatch.message);
                    let pointer = format!("/result/result{}", mismatch.pointer);
                    cx.fail(
                        Row::TasksOutcomeInlined,
                        violation(message, &pointer, "not a tool's result"),
                    );
                }
                if result.field("isError") == true {
                    cx.pass(Row::TasksFailedOnlyForProtocolErrors);
                }
                self.compare(
                    Ok(result),
                    get,
                    [Row::TasksOutcomeInlined, Row::TasksErrorInlined],
                    cx,
                );
                self.judge_tool_result(result, get, "/result/result", cx);
            }
            (Some("failed"), result, Some(error)) => {
                let violation = || {
                    let message = "a task failed with something other than a JSON-RPC error";
                    violation(
                        message.into(),
                        "/result/status",
                        "a tool's own error is \"completed\"",
                    )
                };
                if [Some(error), result].into_iter().flatten().any(|it| it.field("isError") == true)
                {
                    cx.fail(Row::TasksFailedOnlyForProtocolErrors, violation());
                } else if error.field("code").integer().is_none() || error.text("message").is_none()
                {
                    cx.fail(Row::TasksErrorInlined, violation());
                } else {
                    let rows = [Row::TasksErrorInlined, Row::TasksFailedOnlyForProtocolErrors];
                    self.compare(Err(error), get, rows, cx);
                }
            }
            _ => {}
        }
    }

    /// The reply to `tasks/result`.
    pub fn delivered(&mut self, reply: &Rc<Exchange>, cx: &mut Context) {
        if self.cancelled || reply.request.cancelled.get() {
            return;
        }
        self.outcome.is_delivered = true;
        if let Some(first) = &self.outcome.confirmed {
            // The task may have ended between a reply that did not wait and the poll after it.
            if first.result() != reply.result() || first.error() != reply.error() {
                cx.doubt(UNDERLYING);
                cx.doubt(Row::TasksResultWaits);
                cx.doubt(Row::TasksParameterOverMeta);
            } else if self.outcome.has_waited {
                cx.pass(Row::TasksResultWaits);
            }
            return;
        }
        self.outcome.unconfirmed = Some((reply.clone(), cx.session.next_serial));
        if reply.error().is_none() {
            let related = reply.result().field("_meta").field(META_TASK).field("taskId");
            cx.check(Rule::RelatedTaskMissing, related == self.id(), || {
                let violation =
                    Violation::of_method("tasks/result", "the result does not name its task");
                violation.in_reply(reply, "/result/_meta", "needs related-task")
            });
            self.judge_tool_result(reply.result(), reply, "/result", cx);
        }
    }

    /// A poll in 2025-11-25, while `tasks/result` is open or after it was answered.
    pub fn judge_status_beside_result(&mut self, get: &Exchange, cx: &mut Context) {
        let (serial, status) = (get.request.serial, get.result().field("status"));
        let asks_for_result = |sent: &Rc<Sent>| {
            sent.method() == "tasks/result"
                && sent.serial < serial
                && sent.params().field("taskId") == self.id()
        };
        if !is_final_status(status) && cx.session.in_flight().any(asks_for_result) {
            self.outcome.has_waited = true;
        }
        if let Some((reply, _)) = self.outcome.unconfirmed.take_if(|(_, since)| *since <= serial)
            && judge_agreement(&reply, get, cx)
        {
            let row = UNDERLYING[usize::from(status == "failed")];
            let outcome = reply.error().map_or(Ok(reply.result()), Err);
            self.compare(outcome, &reply, [row, Row::TasksFailureIsUnderlying], cx);
            self.outcome.confirmed = Some(reply);
        }
    }

    /// Holds the task's result or error against that of the plain call. The same outcome passes the
    /// first row, and another kind of failure breaks the second.
    fn compare(
        &self,
        outcome: Result<&Value, &Value>,
        carrier: &Exchange,
        [kept, broken]: [Row; 2],
        cx: &mut Context,
    ) {
        let Some(plain) = &self.outcome.plain else { return };
        let has_same = |one: &Value, other: &Value, keys: &[&str]| {
            keys.iter().all(|key| one.field(key) == other.field(key))
        };
        let is_failure = outcome.ok().is_none_or(|result| result.field("isError") == true);
        let is_same = match (outcome, plain.error()) {
            (Ok(result), None) => {
                let mut meta = plain.result().entries("_meta");
                is_failure != plain.succeeded()
                    && meta.all(|(key, _)| {
                        key == META_SERVER || result.field("_meta").member(key).is_some()
                    })
                    && has_same(result, plain.result(), &["content", "structuredContent"])
            }
            (Err(error), Some(other)) => has_same(error, other, &["code", "message", "data"]),
            _ => false,
        };
        let request = &self.creation.request;
        let has_asked = request.asked.get() || !self.questions.is_empty();
        if is_same {
            cx.pass(kept);
        } else if request.changes_state() || has_asked || plain.depends_on_client() {
            // The two calls need not have come to the same.
            cx.pass_no_row(kept);
        } else if is_failure && !plain.succeeded() && outcome.is_err() != plain.error().is_some() {
            let own = if outcome.is_err() { "an error" } else { "a result with isError" };
            let message =
                format!("a call that gets {} without a task gets {own} as one", plain.reaction());
            let violation = Violation::of_method(carrier.method(), message)
                .showing([plain.reply.excerpt(), carrier.reply.excerpt()]);
            cx.fail(broken, violation.at_most(Severity::Warning));
        } else {
            cx.pass_no_row(kept);
            cx.doubt(kept);
        }
    }

    fn judge_tool_result(
        &mut self,
        result: &Value,
        carrier: &Exchange,
        at: &str,
        cx: &mut Context,
    ) {
        let Some(tool) = &self.creation.request.tool else { return };
        tool_status::note_result(&self.creation.request, result, cx);
        self.outcome.is_success = result.field("isError") != true;
        if self.outcome.is_success {
            calls::output(tool, carrier, at, cx);
        }
    }
}

/// Returns whether the status that a task has after `tasks/result` agrees with what that gave.
fn judge_agreement(reply: &Exchange, get: &Exchange, cx: &mut Context) -> bool {
    let status = get.result().field("status");
    let violation = || {
        let (reaction, status) = (reply.reaction(), status.brief());
        let message = format!("it gave {reaction}, and after that the task was {status}");
        let violation =
            Violation::of_method("tasks/result", message).showing([reply.reply.excerpt()]);
        violation.at(&get.reply, "/result/status", "does not go with that")
    };
    match (status.as_str(), reply.succeeded()) {
        (Some("working" | "input_required"), _) => cx.fail(Row::TasksResultWaits, violation()),
        (Some("completed"), true) | (Some("failed"), false) => {
            cx.pass_no_row(Rule::TaskOutcomeWrong);
            return true;
        }
        (Some("completed"), _) if reply.error().is_some() => {
            // It may also be the refusal of a task that was not yet over.
            cx.doubt(Row::TasksResultWaits);
            cx.fail(Row::TasksResultIsUnderlying, violation());
        }
        // The text says only that a result with `isError` "should" make a task failed.
        (Some("completed" | "failed"), _) => {
            cx.doubt(UNDERLYING);
            cx.doubt(Row::TasksResultWaits);
            cx.fail(Rule::TaskOutcomeWrong, violation().breaking_no_row());
        }
        _ => {}
    }
    false
}
