//! The life of one task: its statuses, its questions and its outcome.

use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use regex::Regex;
use serde_json::Value;

use crate::client::META_TASK;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::rules::{calls, tool_status};
use crate::session::{Exchange, Message, Sent, Session, is_final_status};
use crate::shape;
use crate::verdict::{Context, Violation};

const QUESTIONS_KEPT: usize = 64;
/// A date and a time of ISO 8601, in its extended or its basic form.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) ^\d{4} -? (0[1-9]|1[0-2]) -? (0[1-9]|[12]\d|3[01]) [Tt\x20]
        ([01]\d|2[0-4]) :? [0-5]\d (:? ([0-5]\d|60) ([.,]\d+)?)?
        ([Zz] | [+-] ([01]\d|2[0-3]) (:? [0-5]\d)?)?$";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Task {
    pub creation: Rc<Exchange>,
    /// Requests from this serial number on were sent after `tasks/get` had found it.
    pub found: Option<u64>,
    pub listed: bool,
    /// The client has asked to cancel it.
    pub cancelled: bool,
    pub end: Option<End>,
    /// The server's open request for it, and the first serial number after that came.
    pub question: Option<(Rc<Message>, u64)>,
    /// Its latest status is `input_required`.
    pub needs_input: bool,
    /// Its `inputRequests` so far.
    pub questions: HashMap<String, InputRequest>,
    /// A violation only if the task turns out to have been running still.
    pub refused_update: Option<Violation>,
    /// It acknowledged an answer under a key that is not open, while it waited for another.
    pub took_stray_answer: bool,
    /// The first reply to `tasks/result`, and the first serial number after that came.
    outcome: Option<(Rc<Exchange>, u64)>,
    /// That reply, once a poll has agreed with it, and whether it was asked of a running task.
    early_outcome: Option<(Rc<Exchange>, bool)>,
    lifetime: Option<Duration>,
}

pub struct InputRequest {
    request: Value,
    pub is_answered: bool,
    /// A poll after the answer no longer had it.
    is_over: bool,
}

/// The message that first showed a final status, and the first serial number after it.
pub struct End {
    status: Value,
    message: Rc<Message>,
    serial: u64,
}

pub fn pointer_to_task(creation: &Exchange) -> &'static str {
    if creation.result().field("resultType") == "task" { "/result" } else { "/result/task" }
}

impl Task {
    pub fn created(creation: &Rc<Exchange>, cx: &mut Context) -> Self {
        let (state, pointer) = (creation.task(), pointer_to_task(creation));
        let mut task = Self {
            creation: creation.clone(),
            found: None,
            listed: false,
            cancelled: false,
            end: None,
            question: None,
            needs_input: false,
            questions: HashMap::default(),
            refused_update: None,
            took_stray_answer: false,
            outcome: None,
            early_outcome: None,
            lifetime: None,
        };
        let status = state.field("status");
        if status == "working" {
            cx.pass(Row::TasksStartsWorking);
        } else if is_final_status(status) || status == "input_required" {
            let violation =
                Violation::of_method("tools/call", format!("a new task is {}", status.brief()));
            let pointer = format!("{pointer}/status");
            let violation = violation.in_reply(creation, &pointer, "must be \"working\"");
            cx.fail(Row::TasksStartsWorking, violation);
        }
        if task.id() != "" {
            cx.pass(Row::TasksIdString);
        }
        if creation.result().field("resultType") == "task" {
            cx.pass(Row::TasksResultTypeTask);
        } else {
            cx.doubt(Row::TasksResultTypeTask);
        }
        task.note_state(state, &creation.reply, pointer, cx);
        task
    }

    pub fn id(&self) -> &Value {
        self.creation.task().field("taskId")
    }

    /// Whether the server has no right yet to have dropped it.
    pub fn must_exist(&self, session: &Session) -> bool {
        let age = session.now.saturating_sub(self.creation.request.message.at);
        !self.cancelled && self.lifetime.is_none_or(|lifetime| age < lifetime)
    }

    pub fn had_ended_by(&self, request: &Sent) -> bool {
        self.end.as_ref().is_some_and(|end| end.serial <= request.serial)
    }

    pub fn ends(&mut self, status: &Value, message: &Rc<Message>, session: &Session) {
        let (status, message) = (status.clone(), message.clone());
        self.end.get_or_insert(End { status, message, serial: session.next_serial });
    }

    fn note_state(&mut self, state: &Value, message: &Rc<Message>, at: &str, cx: &mut Context) {
        for key in ["createdAt", "lastUpdatedAt"] {
            let Some(time) = state.text(key) else { continue };
            if TIMESTAMP.is_match(time) {
                cx.pass(Row::TasksTimestamps);
                continue;
            }
            let violation =
                Violation::of_server(format!("a task's `{key}` is {}", state[key].brief()));
            let violation =
                violation.at(message, &format!("{at}/{key}"), "must be an ISO 8601 time");
            if cx.session.revision.is_stateless() {
                // The extension names the format only in a comment of its schema.
                cx.fail(Rule::TaskObjectInvalid, violation.breaking_no_row());
            } else {
                cx.fail(Row::TasksTimestamps, violation);
            }
        }
        self.needs_input = state.field("status") == "input_required";
        let lifetime = state.member("ttl").or(state.member("ttlMs")).and_then(Value::as_u64);
        self.lifetime = lifetime.map(Duration::from_millis);
        if is_final_status(state.field("status")) {
            self.ends(state.field("status"), message, cx.session);
        }
    }

    pub fn notified(&mut self, call: &Rc<Message>, cx: &mut Context) {
        // A notification may be overtaken, so only another final status proves a change.
        if is_final_status(call.params().field("status")) {
            self.judge_stays(call.params().field("status"), call, "/params/status", cx);
        }
        cx.check(Rule::RelatedTaskRedundant, call.meta(META_TASK).is_null(), || {
            let violation = Violation::of_method(call.method(), "it names its task in `_meta` too");
            violation.at(call, "/params/_meta", "should be left out")
        });
        self.note_state(call.params(), call, "/params", cx);
    }

    fn judge_stays(&self, status: &Value, message: &Message, pointer: &str, cx: &mut Context) {
        let Some(end) = &self.end else { return };
        let row = if end.status == "cancelled" {
            Row::TasksCancelSetsStatus
        } else {
            Row::TasksFinalStatusStays
        };
        cx.check(row, *status == end.status, || {
            let what = format!("a task went from {} to {}", end.status.brief(), status.brief());
            let violation =
                Violation::of_method("tasks/get", what).showing([end.message.excerpt()]);
            violation.at(message, pointer, "a final status never changes")
        });
    }

    pub fn polled(&mut self, get: &Rc<Exchange>, cx: &mut Context) {
        let (state, serial) = (get.result(), get.request.serial);
        let status = state.field("status");
        let violation = |message: String, pointer: &str, label: &str| {
            Violation::of_method("tasks/get", message).in_reply(get, pointer, label)
        };
        self.found.get_or_insert(cx.session.next_serial);
        if self.had_ended_by(&get.request) {
            self.judge_stays(status, &get.reply, "/result/status", cx);
        }
        if state.member("ttl").is_some_and(|ttl| ttl.is_null() || ttl.as_u64().is_some()) {
            cx.pass(Row::TasksTtlStated);
        }
        let payload = match status.as_str() {
            Some("input_required") => Some("inputRequests"),
            Some("completed") => Some("result"),
            Some("failed") => Some("error"),
            _ => None,
        };
        match payload.map(|key| state.entries(key).next()) {
            Some(Some(_)) => cx.pass(Row::TasksStatusPayload),
            Some(None) => cx.doubt(Row::TasksStatusPayload),
            None => {}
        }
        let is_still_open =
            |(key, _): (&String, _)| self.questions.get(key).is_some_and(|it| !it.is_answered);
        if std::mem::take(&mut self.took_stray_answer) && get.input_requests().any(is_still_open) {
            cx.pass(Row::TasksUpdateIgnoresUnknownKeys);
        }
        if self.question.as_ref().is_some_and(|(_, since)| *since <= serial)
            && (status == "working" || status == "input_required")
        {
            cx.check(Row::TasksInputRequiredStatus, status != "working", || {
                let message = "a task that waits for the client's answer is \"working\"";
                violation(message.into(), "/result/status", "should be \"input_required\"")
            });
        }
        if let Some(refusal) = self.refused_update.take()
            && !is_final_status(status)
        {
            cx.fail(Row::TasksUpdateIgnoresUnknownKeys, refusal);
        }
        if status == "failed" {
            let explained = state.text("statusMessage").is_some_and(|text| !text.is_empty());
            cx.check(Rule::TaskFailureUnexplained, explained, || {
                let message = "a failed task does not say why";
                violation(message.into(), "/result/statusMessage", "needs `statusMessage`")
            });
        }
        if cx.session.revision.is_stateless() {
            self.judge_keys(get, cx);
            self.judge_inlined(get, cx);
        } else if let Some((outcome, _)) = self.outcome.take_if(|(_, since)| *since <= serial) {
            if !judge_agreement(&outcome, get, cx) {
                // There is nothing to confirm.
            } else if self.had_ended_by(&outcome.request) {
                cx.pass(Row::TasksResultIsUnderlying);
            } else {
                let was_running = self.found.is_some_and(|found| found <= outcome.request.serial);
                self.early_outcome = Some((outcome, was_running));
            }
        }
        self.note_state(state, &get.reply, "/result", cx);
    }

    fn judge_keys(&mut self, get: &Exchange, cx: &mut Context) {
        for (key, request) in get.input_requests().take(QUESTIONS_KEPT) {
            match self.questions.get(key) {
                Some(first) if first.request != *request || first.is_over => {
                    let key = Value::from(&**key).brief();
                    let message = format!("the key {key} stands for a second request");
                    let violation = Violation::of_method("tasks/get", message);
                    let violation =
                        violation.in_reply(get, "/result/inputRequests", "needs a new key");
                    cx.fail(Row::TasksInputKeysUnique, violation);
                }
                None if self.questions.len() < QUESTIONS_KEPT => {
                    if self.questions.values().any(|earlier| earlier.is_answered) {
                        cx.pass(Row::TasksInputKeysUnique);
                    }
                    let new = InputRequest {
                        request: request.clone(),
                        is_answered: false,
                        is_over: false,
                    };
                    self.questions.insert(key.clone(), new);
                }
                _ => {}
            }
        }
        for (key, one) in &mut self.questions {
            one.is_over |=
                one.is_answered && get.result().field("inputRequests").member(key).is_none();
        }
    }

    fn judge_inlined(&self, get: &Exchange, cx: &mut Context) {
        let (state, revision) = (get.result(), cx.session.revision);
        let violation = |message: String, pointer: &str, label: &str| {
            Violation::of_method("tasks/get", message).in_reply(get, pointer, label)
        };
        match (state.text("status"), state.member("result"), state.member("error")) {
            (Some("completed"), Some(result), _) => {
                let mismatches = shape::result("tools/call", revision, result);
                // The extension's own examples leave `resultType` out here.
                let mismatch = mismatches.iter().find(|mismatch| mismatch.pointer != "/resultType");
                cx.check(Row::TasksOutcomeInlined, mismatch.is_none(), || {
                    let (message, pointer) =
                        mismatch.map_or(("", ""), |it| (&it.message, &it.pointer));
                    let message = format!("in the result of a completed task, {message}");
                    violation(message, &format!("/result/result{pointer}"), "not a tool's result")
                });
                if result.field("isError") == true {
                    cx.pass(Row::TasksFailedOnlyForProtocolErrors);
                }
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
                    return cx.fail(Row::TasksFailedOnlyForProtocolErrors, violation());
                }
                let is_error =
                    error.field("code").integer().is_some() && error.text("message").is_some();
                cx.check(Row::TasksOutcomeInlined, is_error, violation);
            }
            _ => {}
        }
    }

    /// The reply to `tasks/result`.
    pub fn delivered(&mut self, outcome: &Rc<Exchange>, cx: &mut Context) {
        if self.cancelled || outcome.request.cancelled.get() {
            return;
        }
        if let Some((early, was_running)) = &self.early_outcome {
            // The task may have ended between a reply that did not wait and the poll after it.
            if early.result() != outcome.result() || early.error() != outcome.error() {
                return cx.doubt([Row::TasksResultWaits, Row::TasksResultIsUnderlying]);
            }
            if *was_running {
                cx.pass(Row::TasksResultWaits);
            }
            return cx.pass(Row::TasksResultIsUnderlying);
        }
        self.outcome = Some((outcome.clone(), cx.session.next_serial));
        if outcome.error().is_none() {
            let related = outcome.result().field("_meta").field(META_TASK).field("taskId");
            cx.check(Rule::RelatedTaskMissing, related == self.id(), || {
                let violation =
                    Violation::of_method("tasks/result", "the result does not name its task");
                violation.in_reply(outcome, "/result/_meta", "needs related-task")
            });
            self.judge_tool_result(outcome.result(), outcome, "/result", cx);
        }
    }

    fn judge_tool_result(&self, result: &Value, carrier: &Exchange, at: &str, cx: &mut Context) {
        let Some(tool) = &self.creation.request.tool else { return };
        tool_status::note_result(&self.creation.request, result, cx);
        if result.field("isError") != true {
            calls::output(tool, carrier, at, cx);
        }
    }
}

/// Returns whether the status that a task has after `tasks/result` agrees with what that gave.
fn judge_agreement(outcome: &Exchange, get: &Exchange, cx: &mut Context) -> bool {
    let status = get.result().field("status");
    let violation = || {
        let (reaction, status) = (outcome.reaction(), status.brief());
        let message = format!("it gave {reaction}, and after that the task was {status}");
        let violation =
            Violation::of_method("tasks/result", message).showing([outcome.reply.excerpt()]);
        violation.at(&get.reply, "/result/status", "does not go with that")
    };
    match (status.as_str(), outcome.succeeded()) {
        (Some("working" | "input_required"), _) => cx.fail(Row::TasksResultWaits, violation()),
        (Some("completed"), true) | (Some("failed"), false) => {
            cx.pass_no_row(Rule::TaskOutcomeWrong);
            return outcome.error().is_some() || outcome.result().field("content").is_array();
        }
        (Some("completed"), _) if outcome.error().is_some() => {
            cx.fail(Row::TasksResultIsUnderlying, violation());
        }
        // The text says only that a result with `isError` "should" make a task failed.
        (Some("completed" | "failed"), _) => {
            cx.doubt(Row::TasksResultIsUnderlying);
            cx.fail(Rule::TaskOutcomeWrong, violation().breaking_no_row());
        }
        _ => {}
    }
    false
}
