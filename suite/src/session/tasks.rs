//! Work that takes more than a request and its reply: tasks, and rounds of input.

use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;

use super::{Exchange, Message, Sent, Session, Tool};
use crate::client::TASKS_EXTENSION;
use crate::codes::{MISSING_CAPABILITY, URL_ELICITATION_REQUIRED};
use crate::json::JsonExt;
use crate::recent::Recent;
use crate::revision::Feature;

const TASKS_KEPT: usize = 64;

#[derive(Default)]
pub struct Tasks {
    /// The exchanges that created the latest tasks.
    creations: VecDeque<Rc<Exchange>>,
}

impl Tasks {
    /// The exchange of this session that created a task.
    pub fn creation(&self, task_id: &Value) -> Option<&Rc<Exchange>> {
        self.creations.iter().rfind(|creation| creation.task().field("taskId") == task_id)
    }

    pub fn has_made_task(&self, tool: &Tool) -> bool {
        self.creations.iter().any(|creation| *creation.request.target().1 == *tool.name)
    }

    pub(super) fn note_reply(&mut self, exchange: &Rc<Exchange>) {
        if exchange.task().text("taskId").is_some() && !exchange.asks_for_input() {
            self.creations.remember(exchange.clone(), TASKS_KEPT);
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

    /// Its method, and the name or URI that it addresses.
    pub fn target(&self) -> (&str, &Value) {
        let params = self.params();
        (self.method(), params.member("name").unwrap_or_else(|| params.field("uri")))
    }

    /// Whether both ask for the same work, whatever input and metadata they add.
    pub fn repeats(&self, other: &Self) -> bool {
        self.target() == other.target()
            && self.params().field("arguments") == other.params().field("arguments")
    }

    /// Whether it is a later round of a multi-round request.
    pub fn is_retry(&self) -> bool {
        ["inputResponses", "requestState"].iter().any(|key| self.params().member(key).is_some())
    }
}

impl Exchange {
    pub fn asks_for_input(&self) -> bool {
        self.result().field("resultType") == "input_required"
    }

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
