//! Work that takes more than a request and its reply, such as a task.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::{Exchange, Message, Sent, Session, Tool};
use crate::client::TASKS_EXTENSION;
use crate::codes::{MISSING_CAPABILITY, URL_ELICITATION_REQUIRED};
use crate::json::JsonExt;
use crate::recent::Recent;
use crate::revision::Feature;

const TASKS_KEPT: usize = 64;

/// The latest tasks that this session created.
#[derive(Default)]
pub struct Tasks(VecDeque<Task>);

struct Task {
    creation: Rc<Exchange>,
    pace: Pace,
}

/// How often a task may be polled, and how often it was.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub interval: Duration,
    /// When the latest poll was answered.
    polled: Option<Duration>,
    /// That poll came less than the interval after the one before, or after the creation.
    pub was_early: bool,
}

impl Pace {
    /// How long the next poll has to wait. The first may come at once.
    pub fn pause(&self, now: Duration) -> Duration {
        self.polled.map_or(Duration::ZERO, |at| (at + self.interval).saturating_sub(now))
    }

    fn note_state(&mut self, state: &Value) {
        let stated = state.member("pollInterval").or(state.member("pollIntervalMs"));
        let interval = stated.and_then(Value::integer).and_then(|it| u64::try_from(it).ok());
        self.interval = interval.map_or(self.interval, Duration::from_millis);
    }
}

impl Task {
    fn has_id(&self, id: &Value) -> bool {
        self.creation.task().field("taskId") == id
    }
}

impl Tasks {
    /// The exchange that created a task.
    pub fn creation(&self, task_id: &Value) -> Option<&Rc<Exchange>> {
        self.0.iter().rfind(|task| task.has_id(task_id)).map(|task| &task.creation)
    }

    pub fn pace(&self, task_id: &Value) -> Pace {
        self.0.iter().rfind(|task| task.has_id(task_id)).map(|task| task.pace).unwrap_or_default()
    }

    pub fn has_made_task(&self, tool: &Tool) -> bool {
        self.0.iter().any(|task| *task.creation.request.target().1 == *tool.name)
    }

    pub(super) fn note_reply(&mut self, exchange: &Rc<Exchange>) {
        let request = &exchange.request;
        if exchange.task().text("taskId").is_some() && !exchange.asks_for_input() {
            let mut pace = Pace::default();
            pace.note_state(exchange.task());
            self.0.remember(Task { creation: exchange.clone(), pace }, TASKS_KEPT);
        } else if request.method() == "tasks/get"
            && let Some(Task { creation, pace }) =
                self.0.iter_mut().rfind(|task| task.has_id(request.params().field("taskId")))
        {
            let before = pace.polled.replace(exchange.reply.at).unwrap_or(creation.reply.at);
            pace.was_early = request.message.at < before + pace.interval;
            pace.note_state(exchange.result());
        }
    }
}

impl Session {
    /// Whether a call of `tool` may have the `task` parameter of 2025-11-25.
    pub fn task_support(&self, tool: &Tool) -> TaskSupport {
        let declared = self.revision.has(Feature::CoreTasks)
            && self.capabilities().member("tasks").is_some()
            && self.declares("tasks.requests.tools.call");
        if !declared {
            return TaskSupport::Undeclared;
        }
        match tool.definition.field("execution").text("taskSupport") {
            Some("required") => TaskSupport::Required,
            Some("optional") => TaskSupport::Optional,
            _ => TaskSupport::Forbidden,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskSupport {
    /// The server runs no tool as a task.
    Undeclared,
    Forbidden,
    Optional,
    Required,
}

pub(super) fn misuses_task(message: &Message, session: &Session) -> bool {
    if message.method() != "tools/call" || !session.revision.has(Feature::CoreTasks) {
        return false;
    }
    let as_task = message.params().member("task").is_some();
    let tool = message.params().text("name").and_then(|name| session.catalog.tool(name));
    tool.is_some_and(|tool| match session.task_support(tool) {
        TaskSupport::Undeclared | TaskSupport::Forbidden => as_task,
        TaskSupport::Optional => false,
        TaskSupport::Required => !as_task,
    })
}

pub fn is_final_status(status: &Value) -> bool {
    matches!(status.as_str(), Some("completed" | "failed" | "cancelled"))
}

impl Sent {
    /// Whether it has the server run a tool, a prompt or a resource.
    pub fn is_work(&self) -> bool {
        matches!(self.method(), "tools/call" | "prompts/get" | "resources/read")
    }

    /// Whether it calls a tool that is not known to be read-only.
    #[inline]
    pub fn changes_state(&self) -> bool {
        self.tool.as_ref().is_some_and(|tool| tool.changes_state)
    }

    pub fn target(&self) -> (&str, &Value) {
        self.message.target()
    }

    pub fn repeats(&self, other: &Self) -> bool {
        self.message.repeats(&other.message)
    }

    /// Like `repeats`, but it makes no difference whether `arguments` is empty or left out.
    pub fn is_same_call(&self, other: &Self) -> bool {
        let [own, its] = [self, other].map(|sent| sent.params().entries("arguments").count());
        self.repeats(other) || (self.target() == other.target() && own + its == 0)
    }

    pub fn is_retry(&self) -> bool {
        self.message.is_retry()
    }
}

impl Exchange {
    /// The task that it created, in either design, or `null`.
    pub fn task(&self) -> &Value {
        match self.result() {
            _ if !self.request.is_work() => &Value::Null,
            result if result.field("resultType") == "task" => result,
            result if result.field("task").member("taskId").is_some() => result.field("task"),
            _ => &Value::Null,
        }
    }

    /// Whether it was refused for want of the tasks extension.
    pub fn demands_tasks(&self) -> bool {
        self.code() == Some(MISSING_CAPABILITY)
            && self.missing_capabilities().field("extensions").member(TASKS_EXTENSION).is_some()
    }

    pub fn missing_capabilities(&self) -> &Value {
        self.error_data().field("requiredCapabilities")
    }

    /// Whether the outcome may follow from what the client offered or answered, and so says
    /// nothing about the arguments.
    pub fn depends_on_client(&self) -> bool {
        self.request.asked.get()
            || self.request.is_retry()
            || matches!(self.code(), Some(MISSING_CAPABILITY | URL_ELICITATION_REQUIRED))
    }
}
