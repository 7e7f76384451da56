//! Tasks, in both designs. Only tasks that this session created are followed.

mod life;
mod methods;
mod negotiation;

use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;

use crate::client::{ELICITATION, META_SUBSCRIPTION, META_TASK, ROOTS, SAMPLING};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::{Severity, TransportKind};
use crate::session::{ACKNOWLEDGED, Exchange, Id, Message, Observation};
use crate::verdict::{Context, Violation};
use life::Task;

const TASKS_KEPT: usize = 64;

#[derive(Default)]
pub struct Tasks {
    /// Newest first.
    tasks: VecDeque<Task>,
    /// The serial number at which the current walk through `tasks/list` began.
    walk: u64,
    /// The cursor that its latest page gave.
    cursor: Value,
    /// The latest tool call without a `task` parameter.
    plain_call: Option<Rc<Exchange>>,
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
                "tools/list" => negotiation::judge_listing(exchange, cx),
                _ => {}
            },
            _ if self.tasks.is_empty() => {}
            Observation::ServerInitiated(call) => self.judge_message(call, cx),
            Observation::Sent(sent) if sent.message.is_reply() => {
                for task in &mut self.tasks {
                    task.question.take_if(|(question, _)| question.id() == sent.message.id());
                }
            }
            _ => {}
        }
    }

    fn task(&mut self, id: &Value) -> Option<&mut Task> {
        self.tasks.iter_mut().find(|task| task.id() == id)
    }

    fn judge_call(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        negotiation::judge_call(exchange, self.plain_call.as_deref(), cx);
        if exchange.request.params().member("task").is_none() {
            self.plain_call = Some(exchange.clone());
        }
        if let Some(id) = exchange.task().text("taskId") {
            self.judge_id(id, exchange, cx);
            self.tasks.truncate(TASKS_KEPT - 1);
            self.tasks.push_front(Task::created(exchange, cx));
        }
    }

    fn judge_id(&mut self, id: &str, creation: &Exchange, cx: &mut Context) {
        let shown = Value::from(id);
        let violation = |message: String, label| {
            let pointer = format!("{}/taskId", life::pointer_to_task(creation));
            Violation::of_server(message).in_reply(creation, &pointer, label)
        };
        if self.task(&shown).is_some() {
            // With two tasks behind one id, nothing else can be said of either.
            self.tasks.retain(|task| *task.id() != shown);
            let message = format!("two tasks have the id {}", shown.brief());
            return cx.fail(Rule::TaskIdWeak, violation(message, "used before"));
        }
        let Some(previous) = self.tasks.front().and_then(|task| task.id().as_str()) else { return };
        let differing = id.chars().zip(previous.chars()).filter(|(new, old)| new != old).count()
            + id.len().abs_diff(previous.len());
        // The older design allows it where tasks are bound to their caller, which does not show.
        let bound =
            if cx.session.revision.is_stateless() { Severity::Error } else { Severity::Warning };
        cx.check(Rule::TaskIdWeak, differing > 3, || {
            let message = format!(
                "the task {} follows the task {}",
                shown.brief(),
                Value::from(previous).brief()
            );
            violation(message, "easy to guess").at_most(bound)
        });
    }

    fn judge_message(&mut self, call: &Rc<Message>, cx: &mut Context) {
        let stateless = cx.session.revision.is_stateless();
        match call.method() {
            "notifications/tasks/status" | "notifications/tasks" => {
                if let Some(task) = self.task(call.params().field("taskId")) {
                    task.notified(call, cx);
                }
            }
            ACKNOWLEDGED => negotiation::judge_subscription(call, cx),
            "notifications/progress" | "notifications/message" if stateless => {
                judge_on_subscription(call, cx);
            }
            "notifications/progress" => {
                let token = call.params().field("progressToken");
                let reports_on =
                    |task: &&Task| task.creation.request.message.meta("progressToken") == token;
                if let Some(task) = self.tasks.iter().find(reports_on) {
                    judge_progress(task, call, cx);
                }
            }
            SAMPLING | ELICITATION | ROOTS if !stateless => self.judge_question(call, cx),
            _ => {}
        }
    }

    fn judge_question(&mut self, call: &Rc<Message>, cx: &mut Context) {
        let session = cx.session;
        let named = call.meta(META_TASK).field("taskId");
        if let Some(task) = self.task(named) {
            task.question = Some((call.clone(), session.next_serial));
            return cx.pass(Rule::RelatedTaskMissing);
        }
        // Roots may be asked for at any time, and other work that is running may be the cause.
        let awaits_task = session.in_flight().any(|sent| sent.method() == "tasks/result");
        if awaits_task && call.method() != ROOTS && !session.in_flight().any(|sent| sent.is_work())
        {
            let violation = Violation::of_method(
                call.method(),
                "a request that a task needs does not name that task",
            );
            cx.fail(
                Rule::RelatedTaskMissing,
                violation.at(call, "/params/_meta", "needs related-task"),
            );
        }
    }
}

fn judge_progress(task: &Task, call: &Message, cx: &mut Context) {
    // Only one pipe keeps the order of the server's messages.
    if cx.session.config.transport == TransportKind::Stdio {
        cx.check(Rule::TaskProgressMisrouted, task.end.is_none(), || {
            let violation = Violation::of_method(
                call.method(),
                "progress was reported on a task that had ended",
            );
            violation.at(call, "/params/progressToken", "its task is over")
        });
    }
    cx.check(Rule::RelatedTaskMissing, call.meta(META_TASK).field("taskId") == task.id(), || {
        let violation =
            Violation::of_method(call.method(), "the progress of a task does not name that task");
        // The token ties it to the task all the same.
        violation.at(call, "/params/_meta", "needs related-task").at_most(Severity::Warning)
    });
}

fn judge_on_subscription(call: &Message, cx: &mut Context) {
    let stream = Id::of(call.meta(META_SUBSCRIPTION)).and_then(|id| cx.session.request(&id));
    if stream.is_some_and(|stream| negotiation::is_about_tasks(stream)) {
        let violation =
            Violation::of_method(call.method(), "it was sent on the subscription to a task");
        cx.fail(Rule::TaskProgressMisrouted, violation.at(call, "/method", "not for a task"));
    }
}
