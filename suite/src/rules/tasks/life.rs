//! The life of one task: its statuses and its questions.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::Value;

use super::outcome::Outcome;
use super::parts::{ANSWERED_KEY, Parts, UNKNOWN_KEY};
use super::times;
use crate::client::META_TASK;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::session::{Exchange, Message, Sent, Session, Subscription, is_final_status};
use crate::verdict::{Context, Violation};

const QUESTIONS_KEPT: usize = 64;

pub struct Task {
    pub creation: Rc<Exchange>,
    /// Requests from this serial number on were sent after `tasks/get` had found it.
    pub found: Option<u64>,
    /// The current walk through `tasks/list` has shown it.
    pub listed: bool,
    /// A violation only if `tasks/get` turns out to find it still.
    pub unlisted: Option<Violation>,
    /// The same work, begun later, has run to its end. So would this one have by now.
    pub is_outlived: bool,
    /// The client has asked to cancel it.
    pub cancelled: bool,
    pub end: Option<End>,
    /// The server's open request for it, and the first serial number after that came.
    pub question: Option<(Rc<Message>, u64)>,
    /// That number, of the latest request that was open during a poll.
    polled_question: Option<u64>,
    /// Its latest status is `input_required`.
    pub needs_input: bool,
    /// Its `inputRequests` so far.
    pub questions: HashMap<String, InputRequest>,
    /// A violation only if the task turns out to have been running still.
    pub refusal: Option<(Row, Violation)>,
    /// It acknowledged an answer under a key that is not open, while it waited for another.
    pub took_stray_answer: bool,
    /// It acknowledged an answer a second time.
    pub took_repeated_answer: bool,
    /// Cancelling it was refused after its end.
    pub refused_as_final: bool,
    /// It was seen at work while a subscription to it was open.
    pub was_watched: bool,
    pub outcome: Outcome,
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

/// What a polled task of the extension holds in this status, and the row that says so.
fn payload_of(status: &str) -> Option<(&'static str, Row)> {
    match status {
        "input_required" => Some(("inputRequests", Row::TasksInputRequestsPresent)),
        "completed" => Some(("result", Row::TasksStatusPayload)),
        "failed" => Some(("error", Row::TasksErrorPresent)),
        _ => None,
    }
}

impl Task {
    /// `plain` is the reply that the same call got without a task.
    pub fn created(creation: &Rc<Exchange>, plain: Option<Rc<Exchange>>, cx: &mut Context) -> Self {
        let (state, pointer) = (creation.task(), pointer_to_task(creation));
        let mut task = Self {
            creation: creation.clone(),
            found: None,
            listed: false,
            unlisted: None,
            is_outlived: false,
            cancelled: false,
            end: None,
            question: None,
            polled_question: None,
            needs_input: false,
            questions: HashMap::default(),
            refusal: None,
            took_stray_answer: false,
            took_repeated_answer: false,
            refused_as_final: false,
            was_watched: false,
            outcome: Outcome::like(plain),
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
        } else {
            cx.doubt(Row::TasksStartsWorking);
        }
        let request = &creation.request.message;
        if task.id() == ""
            || [request.value().field("id"), request.meta("progressToken")].contains(&task.id())
        {
            cx.doubt(Row::TasksIdString);
        } else {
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

    pub fn may_be_running(&self) -> bool {
        self.end.is_none() && !self.outcome.is_delivered
    }

    /// Whether its work had come to an end by itself when `request` was sent.
    pub fn had_run_out_by(&self, request: &Sent) -> bool {
        self.had_ended_by(request) && self.end.as_ref().is_some_and(|end| end.status != "cancelled")
    }

    pub fn had_ended_by(&self, request: &Sent) -> bool {
        self.end.as_ref().is_some_and(|end| end.serial <= request.serial)
    }

    pub fn ends(&mut self, status: &Value, message: &Rc<Message>, session: &Session) {
        let (status, message) = (status.clone(), message.clone());
        self.end.get_or_insert(End { status, message, serial: session.next_serial });
    }

    fn note_state(&mut self, state: &Value, message: &Rc<Message>, at: &str, cx: &mut Context) {
        times::judge(state, message, at, cx);
        times::compare(self.creation.task(), state, cx);
        self.needs_input = state.field("status") == "input_required";
        let lifetime = state.member("ttl").or(state.member("ttlMs")).and_then(Value::as_u64);
        self.lifetime = lifetime.map(Duration::from_millis);
        if is_final_status(state.field("status")) {
            self.ends(state.field("status"), message, cx.session);
        } else {
            let is_watching = |it: &Subscription| {
                it.acknowledged.is_some() && it.filter().list("taskIds").contains(self.id())
            };
            self.was_watched |= cx.session.subscriptions.iter().any(is_watching);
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
        let is_cancelled = end.status == "cancelled";
        let row =
            if is_cancelled { Row::TasksCancelSetsStatus } else { Row::TasksFinalStatusStays };
        if *status != end.status {
            let what = format!("a task went from {} to {}", end.status.brief(), status.brief());
            let violation =
                Violation::of_method("tasks/get", what).showing([end.message.excerpt()]);
            let violation = violation.at(message, pointer, "a final status never changes");
            cx.fail(row, violation.also_breaking(Row::TasksFinalStatusStays));
            cx.doubt(Row::TasksGetAnswered);
        } else if is_cancelled && !self.is_outlived {
            cx.pass_no_row(row);
        } else {
            cx.pass(row);
        }
    }

    /// Notes the client's reply to some request of the server.
    pub fn answered(&mut self, reply: &Message, cx: &mut Context) {
        // A server may set the status for its first question only.
        if let Some((_, since)) = self.question.take_if(|(question, _)| question.id() == reply.id())
            && self.polled_question.is_some_and(|polled| polled != since)
        {
            cx.doubt(Row::TasksInputRequiredStatus);
        }
    }

    /// An entry of `tasks/list`, in a walk that began with `start`.
    pub fn listed_as(&mut self, entry: &Value, start: &Sent, cx: &mut Context) {
        self.listed = true;
        let has_changed = |end: &End| end.status != *entry.field("status");
        if self.had_ended_by(start) && self.end.as_ref().is_some_and(has_changed) {
            cx.doubt([Row::TasksFinalStatusStays, Row::TasksCancelSetsStatus]);
        }
    }

    pub fn polled(&mut self, get: &Rc<Exchange>, parts: &mut Parts, cx: &mut Context) {
        let (state, serial) = (get.result(), get.request.serial);
        let status = state.field("status");
        let violation = |message: String, pointer: &str, label: &str| {
            Violation::of_method("tasks/get", message).in_reply(get, pointer, label)
        };
        self.found.get_or_insert(cx.session.next_serial);
        if let Some(violation) = self.unlisted.take() {
            cx.fail(Row::TasksListedIfRetrievable, violation);
        }
        if self.refused_as_final {
            cx.pass(Row::TasksCancelFinalCode);
        }
        if self.had_ended_by(&get.request) {
            self.judge_stays(status, &get.reply, "/result/status", cx);
        }
        if state.member("ttl").is_some_and(|ttl| ttl.is_null() || ttl.as_u64().is_some()) {
            cx.pass(Row::TasksTtlStated);
        }
        if let Some((key, row)) = status.as_str().and_then(payload_of) {
            match state.entries(key).next() {
                Some(_) => cx.pass(row),
                None => cx.doubt(row),
            }
        }
        let is_still_open =
            |(key, _): (&String, _)| self.questions.get(key).is_some_and(|it| !it.is_answered);
        if std::mem::take(&mut self.took_stray_answer) && get.input_requests().any(is_still_open) {
            parts.pass(Row::TasksUpdateIgnoresUnknownKeys, UNKNOWN_KEY, cx);
        }
        // Only a further question shows that the repeated answer was not taken for that one's.
        let is_new = |(key, _): (&String, _)| !self.questions.contains_key(key);
        if self.took_repeated_answer && get.input_requests().any(is_new) {
            parts.pass(Row::TasksUpdateIgnoresUnknownKeys, ANSWERED_KEY, cx);
        }
        if let Some((_, since)) = self.question.as_ref().filter(|(_, since)| *since <= serial)
            && (status == "working" || status == "input_required")
        {
            self.polled_question = Some(*since);
            cx.check(Row::TasksInputRequiredStatus, status != "working", || {
                let message = "a task that waits for the client's answer is \"working\"";
                violation(message.into(), "/result/status", "should be \"input_required\"")
            });
        }
        if let Some((row, refusal)) = self.refusal.take()
            && !is_final_status(status)
        {
            cx.fail(row, refusal);
        }
        if status == "failed" {
            let explained = state.text("statusMessage").is_some_and(|text| !text.trim().is_empty());
            cx.check(Rule::TaskFailureUnexplained, explained, || {
                let message = "a failed task does not say why";
                violation(message.into(), "/result/statusMessage", "needs `statusMessage`")
            });
        }
        if cx.session.revision.is_stateless() {
            self.judge_keys(get, cx);
            self.judge_inlined(get, cx);
        } else {
            self.judge_status_beside_result(get, cx);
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
}
