//! Tasks, in both designs. Only tasks that this session created are followed.

mod life;
mod methods;
mod negotiation;
mod outcome;
mod parts;
mod times;

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use crate::client::{ELICITATION, META_SUBSCRIPTION, META_TASK, ROOTS, SAMPLING};
use crate::json::JsonExt;
use crate::ledger::{Checked, Row, Rule};
use crate::report::{Severity, TransportKind};
use crate::revision::Revision;
use crate::session::{ACKNOWLEDGED, Exchange, Id, Message, Observation, Sent, is_final_status};
use crate::verdict::{Context, Violation};
use life::Task;
use negotiation::Earlier;
use parts::Parts;

const TASKS_KEPT: usize = 64;
const TOOLS_KEPT: usize = 256;
/// In how many characters an id differs from the one before, if it counts up.
const COUNTED_CHANGE: usize = 3;

#[derive(Default)]
pub struct Tasks {
    /// Newest first.
    tasks: VecDeque<Task>,
    /// The request that began the current walk through `tasks/list`, and the cursor that is due.
    walk: Option<(Rc<Sent>, Value)>,
    /// The latest work that had nothing to do with a task, and the first such call of each tool.
    latest_plain: Option<Rc<Exchange>>,
    first_plain: HashMap<String, Rc<Exchange>>,
    parts: Parts,
    /// The task methods that have worked. A refusal by any other may be all that it ever gives.
    served: HashSet<String>,
}

impl Tasks {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            _ if !cx.session.is_open() => {}
            Observation::Exchange(exchange) => match exchange.method() {
                "tools/call" => self.judge_call(exchange, cx),
                "server/discover" => negotiation::judge_capabilities(exchange, cx),
                "subscriptions/listen" => negotiation::judge_refused_subscription(exchange, cx),
                method if method.starts_with("tasks/") => self.judge_method(exchange, cx),
                "tools/list" | "prompts/get" | "resources/read" => {
                    negotiation::judge_other_request(exchange, self.plain(exchange).as_deref(), cx);
                    self.note_plain(exchange, cx);
                }
                _ => {}
            },
            _ if self.tasks.is_empty() => {}
            Observation::ServerInitiated(call) => self.judge_message(call, cx),
            Observation::Sent(sent) if sent.message.is_reply() => {
                self.tasks.iter_mut().for_each(|task| task.answered(&sent.message, cx))
            }
            _ => {}
        }
    }

    fn task(&mut self, id: &Value) -> Option<&mut Task> {
        self.tasks.iter_mut().find(|task| task.id() == id)
    }

    /// What the same request got without a task, where that can matter.
    fn plain(&self, exchange: &Exchange) -> Option<Rc<Exchange>> {
        let request = &exchange.request;
        if request.params().member("task").is_none() && exchange.task().is_null() {
            return None;
        }
        let first = request.tool.as_ref().and_then(|tool| self.first_plain.get(&tool.name));
        self.latest_plain.iter().chain(first).find(|it| it.request.repeats(request)).cloned()
    }

    fn note_plain(&mut self, exchange: &Rc<Exchange>, cx: &Context) {
        let request = &exchange.request;
        let is_plain = request.is_legal()
            && request.params().member("task").is_none()
            && exchange.task().is_null()
            && !exchange.asks_for_input();
        if !is_plain {
            return;
        }
        self.latest_plain = Some(exchange.clone());
        if let Some(tool) = request.tool.as_ref().filter(|_| cx.session.declares("tasks"))
            && self.first_plain.len() < TOOLS_KEPT
            && !self.first_plain.contains_key(&tool.name)
        {
            self.first_plain.insert(tool.name.clone(), exchange.clone());
        }
    }

    fn judge_call(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let plain = self.plain(exchange);
        let twins = self.tasks.iter().filter(|it| it.creation.request.repeats(&exchange.request));
        let task = twins.max_by_key(|task| task.outcome.is_success);
        let earlier = Earlier { plain: plain.as_deref(), task };
        negotiation::judge_call(exchange, earlier, &mut self.parts, cx);
        self.note_plain(exchange, cx);
        if let Some(id) = exchange.task().text("taskId") {
            self.judge_id(id, exchange, cx);
            self.tasks.truncate(TASKS_KEPT - 1);
            self.tasks.push_front(Task::created(exchange, plain, cx));
        }
    }

    fn judge_id(&mut self, id: &str, creation: &Exchange, cx: &mut Context) {
        let shown = Value::from(id);
        let violation = |message: String, label| {
            let pointer = format!("{}/taskId", life::pointer_to_task(creation));
            Violation::of_server(message).in_reply(creation, &pointer, label)
        };
        if let Some(place) = self.tasks.iter().position(|task| *task.id() == shown) {
            // With two tasks behind one id, nothing else can be said of either.
            let Some(other) = self.tasks.remove(place) else { return };
            let violation =
                violation(format!("two tasks have the id {}", shown.brief()), "used before");
            if !other.must_exist(cx.session) {
                // The id may be free again.
            } else if other.creation.request.repeats(&creation.request) {
                // The server may be handing out the same task for the same work.
                cx.doubt(Row::TasksIdUnique);
                cx.fail(Rule::TaskIdWeak, violation.breaking_no_row());
            } else {
                cx.fail([Row::TasksIdUnique, Row::TasksIdUnguessable], violation);
            }
            return;
        }
        let Some(previous) = self.tasks.front().and_then(|task| task.id().as_str()) else { return };
        // An id that is made from the arguments repeats only with them.
        if self.tasks.iter().any(|task| task.creation.request.repeats(&creation.request)) {
            cx.pass(Row::TasksIdUnique);
        } else {
            cx.pass_no_row(Rule::TaskIdWeak);
        }
        let differing = id.chars().zip(previous.chars()).filter(|(new, old)| new != old).count()
            + id.len().abs_diff(previous.len());
        if differing <= COUNTED_CHANGE {
            // A clock repeats for tasks that begin together, and a counter in the next session.
            cx.doubt(Row::TasksIdUnique);
            let (shown, previous) = (shown.brief(), Value::from(previous).brief());
            let message = format!("the task {shown} follows the task {previous}");
            // The older design allows it where tasks are bound to their caller, which does not show.
            let bound = if cx.session.revision.is_stateless() {
                Severity::Error
            } else {
                Severity::Warning
            };
            cx.fail(Row::TasksIdUnguessable, violation(message, "easy to guess").at_most(bound));
        }
    }

    fn judge_message(&mut self, call: &Rc<Message>, cx: &mut Context) {
        let stateless = cx.session.revision.is_stateless();
        match call.method() {
            "notifications/tasks/status" | "notifications/tasks" => {
                if let Some(task) = self.task(call.params().field("taskId")) {
                    task.notified(call, cx);
                    let request = &task.creation.request;
                    let could_report = task.was_watched
                        && !request.message.meta("progressToken").is_null()
                        && request
                            .tool
                            .as_ref()
                            .is_some_and(|it| it.observed.reports_progress.get());
                    if stateless && could_report && is_final_status(call.params().field("status")) {
                        cx.pass(Row::TasksNoProgressOnSubscription);
                    }
                }
            }
            ACKNOWLEDGED => negotiation::judge_subscription(call, cx),
            "notifications/progress" | "notifications/message" if stateless => {
                judge_on_subscription(call, cx);
                if self.reported_on(call, cx).is_some() {
                    // Only HTTP would show on which stream it came.
                    cx.doubt(Row::TasksNoProgressOnSubscription);
                }
            }
            "notifications/progress" => match self.reported_on(call, cx) {
                Some(task) => judge_progress(task, call, cx),
                None if self.may_be_from_task(cx) => cx.doubt(Row::TasksProgressTokenKept),
                None => {}
            },
            "notifications/message" => self.doubt_unnamed(call, cx),
            SAMPLING | ELICITATION | ROOTS if !stateless => {
                self.doubt_unnamed(call, cx);
                self.judge_question(call, cx);
            }
            _ => {}
        }
    }

    /// The task whose token a report of progress has.
    fn reported_on(&self, call: &Message, cx: &Context) -> Option<&Task> {
        let token = call.params().member("progressToken").filter(|token| !token.is_null())?;
        let has_token = |request: &Rc<Sent>| request.message.meta("progressToken") == token;
        // The token of a task that is over may have gone to another request.
        let task = self.tasks.iter().find(|task| has_token(&task.creation.request));
        task.filter(|_| !cx.session.in_flight().any(has_token))
    }

    /// Whether a task is the only work of ours that may be running.
    fn may_be_from_task(&self, cx: &Context) -> bool {
        self.tasks.iter().any(Task::may_be_running)
            && !cx.session.in_flight().any(|sent| sent.is_work())
    }

    fn doubt_unnamed(&self, call: &Message, cx: &mut Context) {
        let named = cx.session.tasks.creation(call.meta(META_TASK).field("taskId"));
        if named.is_none() && self.may_be_from_task(cx) {
            cx.doubt(Rule::RelatedTaskMissing);
        }
    }

    fn judge_question(&mut self, call: &Rc<Message>, cx: &mut Context) {
        let session = cx.session;
        let named = call.meta(META_TASK).field("taskId");
        if let Some(task) = self.task(named) {
            task.question = Some((call.clone(), session.next_serial));
            return cx.pass(Rule::RelatedTaskMissing);
        }
        let awaited = session.in_flight().filter(|sent| sent.method() == "tasks/result");
        let awaited = awaited.map(|sent| sent.params().field("taskId")).next();
        // Roots may be asked for at any time, and other work that is running may be the cause.
        if let Some(task) = awaited.and_then(|id| self.task(id))
            && session.tasks.creation(named).is_none()
            && call.method() != ROOTS
            && !session.in_flight().any(|sent| sent.is_work())
        {
            let message = "a request that a task needs does not name that task";
            let violation = Violation::of_method(call.method(), message);
            let violation = violation.at(call, "/params/_meta", "needs related-task");
            if task.needs_input {
                cx.fail(Rule::RelatedTaskMissing, violation);
            } else {
                // Nothing but its time says that it is the task's.
                cx.fail(Rule::RelatedTaskMissing, violation.breaking_no_row());
            }
        }
    }
}

fn judge_progress(task: &Task, call: &Message, cx: &mut Context) {
    if task.may_be_running() {
        cx.pass(Row::TasksProgressTokenKept);
    } else if task.end.is_some() && cx.session.config.transport == TransportKind::Stdio {
        // Only one pipe keeps the order of the server's messages.
        let violation =
            Violation::of_method(call.method(), "progress was reported on a task that had ended");
        let violation = violation.at(call, "/params/progressToken", "its task is over");
        cx.fail(Row::TasksProgressTokenKept, violation);
    } else {
        cx.doubt(Row::TasksProgressTokenKept);
    }
    cx.check(Rule::RelatedTaskMissing, call.meta(META_TASK).field("taskId") == task.id(), || {
        let violation =
            Violation::of_method(call.method(), "the progress of a task does not name that task");
        // The token ties it to the task all the same.
        violation.at(call, "/params/_meta", "needs related-task").at_most(Severity::Warning)
    });
}

fn judge_on_subscription(call: &Message, cx: &mut Context) {
    let tagged = Id::of(call.meta(META_SUBSCRIPTION)).and_then(|id| cx.session.request(&id));
    let stream = tagged.or_else(|| cx.session.http.as_ref()?.current_request.as_ref());
    if stream.is_some_and(|stream| negotiation::is_about_tasks(stream)) {
        let violation =
            Violation::of_method(call.method(), "it was sent on the subscription to a task");
        cx.fail(Rule::TaskProgressMisrouted, violation.at(call, "/method", "not for a task"));
    }
}

/// Checks that a request got the refusal that it should. That passes the row only where the same
/// kind of request `is_served` when nothing is wrong with it.
fn check_refusal(
    checked: impl Checked,
    is_refused: bool,
    is_served: bool,
    cx: &mut Context,
    violation: impl FnOnce() -> Violation,
) {
    if is_refused && !is_served {
        cx.pass_no_row(checked.rule());
    } else {
        cx.check(checked, is_refused, violation);
    }
}

/// The rows that a task breaks by a mismatch with its shape at `pointer`.
pub fn rows_of_mismatch(pointer: &str, revision: Revision) -> &'static [Row] {
    let steps: Vec<_> = pointer.split('/').skip(1).collect();
    match (revision.is_stateless(), &steps[..]) {
        (false, [.., "taskId"]) => &[Row::TasksIdString],
        (false, [.., "createdAt" | "lastUpdatedAt"]) => &[Row::TasksTimestamps],
        (false, ["ttl"]) => &[Row::TasksTtlStated],
        (true, ["taskId"]) => &[Row::TasksResultTypeTask],
        (true, ["result"]) => &[Row::TasksStatusPayload],
        (true, ["inputRequests"]) => &[Row::TasksInputRequestsPresent],
        (true, ["error"]) => &[Row::TasksErrorPresent],
        _ => &[],
    }
}

/// The rows that a result with a task in it breaks by its `resultType`, whichever rule reports that.
pub fn rows_of_wrong_type(method: &str, result: &Value) -> &'static [Row] {
    match (method, result.text("resultType")) {
        ("tasks/get", Some("complete")) | ("tools/call", Some("task")) => &[],
        ("tasks/get", Some("task")) => &[Row::TasksResultTypeTask, Row::TasksStatusPayload],
        ("tasks/get", _) => &[Row::TasksStatusPayload],
        ("tools/call", _) if result.member("taskId").is_some() => &[Row::TasksResultTypeTask],
        (_, Some("task")) => &[Row::TasksResultTypeTask],
        _ => &[],
    }
}
