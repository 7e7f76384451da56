//! Sees a request through to its outcome, over rounds of input or as a task.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{META_CAPABILITIES, Persona, TASKS_EXTENSION};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::session::{Exchange, Sent, TaskSupport, is_final_status};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::{Client, PATIENCE};

const TASK_LIFETIME_MS: u64 = 120_000;
/// The pause between polls doubles from here, so a quick task costs little and a slow one few polls.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

impl Client<'_> {
    /// Sends a request that may take long, and supplies input for as long as the server asks for
    /// it. For a task the outcome is that of `tasks/result`, or of the last `tasks/get`.
    pub async fn complete(&mut self, method: &str, params: Value) -> Option<Rc<Exchange>> {
        let exchange = self.start(method, params).await?;
        self.knowledge.note(&exchange);
        let wanted = self.is_task_request(exchange.request.params());
        match wanted && exchange.task().text("taskId").is_some() {
            true => self.follow(&exchange).await,
            false => Some(exchange),
        }
    }

    /// Like `complete`, but a task is left running.
    pub async fn start(&mut self, method: &str, mut params: Value) -> Option<Rc<Exchange>> {
        let tool = params.text("name").and_then(|name| self.session().catalog.tool(name));
        let support = tool.map(|tool| self.session().task_support(tool));
        if method == "tools/call" && support == Some(TaskSupport::Required) {
            self.allow_task(&mut params);
        }
        for _ in 0..self.bench.settings.limits.input_rounds {
            let exchange = self.attempt(method, params).await?;
            if exchange.demands_tasks() && !self.is_task_request(exchange.request.params()) {
                params = exchange.request.params().clone();
                self.allow_task(&mut params);
                continue;
            }
            match self.retry_of(&exchange) {
                Some(retry) => params = retry,
                None => return Some(exchange),
            }
        }
        None
    }

    /// One round of a request that may take long.
    pub async fn attempt(&mut self, method: &str, params: Value) -> Option<Rc<Exchange>> {
        let ticket = self.send(method, params).await?;
        self.wait_patiently(&ticket).await
    }

    /// The params of the next round, if the server asks for input that we give.
    pub fn retry_of(&self, round: &Exchange) -> Option<Value> {
        let requests = round.asks_for_input().then(|| round.result().field("inputRequests"))?;
        self.answerer(requests, &round.request).retry(round, &self.bench.scratch())
    }

    fn answerer(&self, requests: &Value, cause: &Rc<Sent>) -> Persona {
        let requests = requests.as_object().into_iter().flat_map(|requests| requests.values());
        self.connection.persona_towards(requests, std::slice::from_ref(cause))
    }

    /// Changes a request's params so that the server may answer it with a task.
    pub fn allow_task(&self, params: &mut Value) {
        if self.revision().is_stateless() {
            let mut capabilities = self.connection.persona.capabilities(self.revision());
            capabilities["extensions"] = json!({TASKS_EXTENSION: {}});
            params["_meta"][META_CAPABILITIES] = capabilities;
        } else {
            params["task"] = json!({"ttl": TASK_LIFETIME_MS});
        }
    }

    fn is_task_request(&self, params: &Value) -> bool {
        let extensions = params.field("_meta").field(META_CAPABILITIES).field("extensions");
        match self.revision().is_stateless() {
            true => extensions.member(TASKS_EXTENSION).is_some(),
            false => params.member("task").is_some(),
        }
    }

    /// The params of a task method, from a client that declares tasks.
    pub fn about_task(&self, task_id: &Value) -> Value {
        let mut params = json!({"taskId": task_id});
        if self.revision().is_stateless() {
            self.allow_task(&mut params);
        }
        params
    }

    /// Takes the exchange that created the task, so that nobody else's task can be cancelled.
    pub async fn cancel_task(&mut self, creation: &Exchange) {
        if self.revision().is_stateless() || self.session().declares("tasks.cancel") {
            self.request("tasks/cancel", self.about_task(creation.task().field("taskId"))).await;
        }
    }

    /// Waits for a task's outcome, but not for long: then the task is cancelled.
    pub async fn follow(&mut self, creation: &Exchange) -> Option<Rc<Exchange>> {
        let began = Instant::now();
        let outcome = match self.revision().is_stateless() {
            true => self.poll(creation, began + PATIENCE).await,
            false => self.await_result(creation, began + PATIENCE).await,
        };
        self.count_wait(&creation.request, began);
        if outcome.is_none() && !self.connection.is_over() {
            let subject = creation.request.subject(self.session());
            self.note_gap(format!(
                "A task of {subject} did not finish soon, so its result was not seen."
            ));
            self.cancel_task(creation).await;
        }
        outcome
    }

    async fn await_result(&mut self, creation: &Exchange, until: Instant) -> Option<Rc<Exchange>> {
        let task = self.about_task(creation.task().field("taskId"));
        let result = self.send("tasks/result", task.clone()).await?;
        // A question is left open for one poll, which has to show that the task waits for it.
        self.connection.holds_answers = true;
        while !result.is_settled() {
            let left = until.saturating_duration_since(Instant::now());
            let stirs = self
                .connection
                .run_until(Some(left), |this| result.is_settled() || this.is_asked());
            if !stirs.await || left.is_zero() {
                break;
            }
            if self.connection.is_asked() {
                if let Some(poll) = self.send("tasks/get", task.clone()).await {
                    self.connection.run_until(Some(left / 2), |_| poll.is_settled()).await;
                }
                self.release_answers();
                self.connection.holds_answers = true;
            }
        }
        self.release_answers();
        if !result.is_settled() {
            self.cancel(&result).await;
        }
        result.reply()
    }

    fn release_answers(&mut self) {
        self.connection.holds_answers = false;
        self.connection.answer_server();
    }

    async fn poll(&mut self, creation: &Exchange, until: Instant) -> Option<Rc<Exchange>> {
        let task = self.about_task(creation.task().field("taskId"));
        let (mut pause, mut answered) = (FIRST_PAUSE, Vec::new());
        loop {
            let poll = self.request("tasks/get", task.clone()).await?;
            if poll.error().is_some() || is_final_status(poll.result().field("status")) {
                return Some(poll);
            }
            let left = until.checked_duration_since(Instant::now())?;
            let mut open =
                poll.result().field("inputRequests").as_object().cloned().unwrap_or_default();
            open.retain(|key, _| !answered.contains(key));
            if open.is_empty() {
                self.connection.run_until(Some(pause.min(left)), |_| false).await;
                pause *= 2;
                continue;
            }
            answered.extend(open.keys().cloned());
            let (open, mut update) = (Value::from(open), task.clone());
            let answerer = self.answerer(&open, &creation.request);
            update["inputResponses"] = answerer.answers(&open, &self.bench.scratch())?;
            self.request("tasks/update", update).await;
        }
    }
}
