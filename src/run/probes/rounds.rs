//! Sees a request through to its outcome, over rounds of input or as a task.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{META_CAPABILITIES, TASKS_EXTENSION};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::session::{Exchange, TaskSupport, is_final_status};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::run::client::Client;
use crate::timing;

const TASK_LIFETIME_MS: u64 = 120_000;
/// A key of `inputResponses` that no server has asked for.
pub const UNASKED: &str = "mcp-conform-unasked";

/// Sends a request, and supplies input for as long as the server asks for it. For a task the
/// outcome is that of `tasks/result`, or of the last `tasks/get`.
pub async fn complete(client: &mut Client, method: &str, params: Value) -> Option<Rc<Exchange>> {
    let exchange = start(client, method, params).await?;
    client.knowledge.learn_from(&exchange);
    if allows_task(client, &exchange) && exchange.task().text("taskId").is_some() {
        return follow_task(client, &exchange).await;
    }
    Some(exchange)
}

/// Like `complete`, but a task is left running.
pub async fn start(client: &mut Client, method: &str, mut params: Value) -> Option<Rc<Exchange>> {
    let tool = params.text("name").and_then(|name| client.session().catalog.tool(name));
    let support = tool.map(|tool| client.session().task_support(tool));
    if method == "tools/call" && support == Some(TaskSupport::Required) {
        allow_task(client, &mut params);
    }
    for _ in 0..client.config().settings.limits.input_rounds {
        let exchange = client.request(method, params).await?;
        if exchange.demands_tasks() && !allows_task(client, &exchange) {
            params = exchange.request.params().clone();
            allow_task(client, &mut params);
        } else if let Some(next) = next_round(client, &exchange) {
            params = next;
        } else {
            return Some(exchange);
        }
    }
    None
}

/// The params of the next round, if the server asks for input that we give.
pub fn next_round(client: &Client, round: &Exchange) -> Option<Value> {
    let requests = round.asks_for_input().then(|| round.result().field("inputRequests"))?;
    client.persona_towards(requests, &round.request).retry(round, &client.config().scratch.path)
}

/// Changes a request's params so that the server may answer it with a task.
pub fn allow_task(client: &Client, params: &mut Value) {
    if client.revision().is_stateless() {
        let mut capabilities = client.persona().capabilities(client.revision());
        capabilities["extensions"] = json!({TASKS_EXTENSION: {}});
        params["_meta"][META_CAPABILITIES] = capabilities;
    } else if params.member("task").is_none() {
        params["task"] = json!({"ttl": TASK_LIFETIME_MS});
    }
}

fn allows_task(client: &Client, exchange: &Exchange) -> bool {
    let request = &exchange.request.message;
    if client.revision().is_stateless() {
        request.meta(META_CAPABILITIES).field("extensions").member(TASKS_EXTENSION).is_some()
    } else {
        request.params().member("task").is_some()
    }
}

/// The params of a task method, from a client that declares tasks.
pub fn about_task(client: &Client, task_id: &Value) -> Value {
    let mut params = json!({"taskId": task_id});
    if client.revision().is_stateless() {
        allow_task(client, &mut params);
    }
    params
}

/// Takes the exchange that created the task, so that nobody else's task can be cancelled.
pub async fn cancel_task(client: &mut Client, creation: &Exchange) {
    if client.revision().is_stateless() || client.session().declares("tasks.cancel") {
        client.request("tasks/cancel", about_task(client, creation.task().field("taskId"))).await;
    }
}

/// Sends `tasks/get` as soon as the task's interval allows, unless that is more than `limit` away.
pub async fn get_task(client: &mut Client, params: Value, limit: Duration) -> Option<Rc<Exchange>> {
    await_turn(client, &params, limit).await?;
    client.request("tasks/get", params).await
}

async fn await_turn(client: &mut Client, params: &Value, limit: Duration) -> Option<()> {
    let session = client.session();
    let pause = session.tasks.pace(params.field("taskId")).pause(session.now);
    if pause > limit {
        return None;
    }
    client.wait_for(pause, |_| false).await;
    Some(())
}

/// Waits for a task's outcome, but not for long: then the task is cancelled.
pub async fn follow_task(client: &mut Client, creation: &Exchange) -> Option<Rc<Exchange>> {
    follow(client, creation, false).await
}

/// Like `follow_task`, with the further requests that show how the task waits.
pub async fn examine_task(client: &mut Client, creation: &Exchange) -> Option<Rc<Exchange>> {
    follow(client, creation, true).await
}

async fn follow(client: &mut Client, creation: &Exchange, examines: bool) -> Option<Rc<Exchange>> {
    let began = Instant::now();
    let outcome = if client.revision().is_stateless() {
        // Only a poll shows the outcome, so there has to be time for one after the first.
        let interval = client.session().tasks.pace(creation.task().field("taskId")).interval;
        let longest = timing::longest_patience(client.config().settings.timeout);
        poll(client, creation, began + timing::PATIENCE + interval.min(longest), examines).await
    } else {
        await_result(client, creation, began + timing::PATIENCE, examines).await
    };
    client.charge(&creation.request, began);
    if outcome.is_none() && !client.is_down() {
        let subject = creation.request.subject(client.session());
        client.note_gap(format!(
            "A task of {subject} did not finish soon, so its result was not seen."
        ));
        cancel_task(client, creation).await;
    }
    outcome
}

async fn await_result(
    client: &mut Client,
    creation: &Exchange,
    end: Instant,
    examines: bool,
) -> Option<Rc<Exchange>> {
    let task = about_task(client, creation.task().field("taskId"));
    let result = client.send("tasks/result", task.clone()).await?;
    if examines {
        // The first poll may come at once, and shows that the request above stays open.
        client.behave(|it| it.holds_answers = true);
        if let Some(poll) = client.send("tasks/get", task.clone()).await {
            client.wait_for(timing::PATIENCE / 4, |_| poll.is_settled()).await;
        }
    }
    // A question is left open for one poll, which has to show that the task waits for it.
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        client.behave(|it| it.holds_answers = true);
        let stirs = client.wait_for(left, |it| result.is_settled() || it.is_asked()).await;
        let is_asked = stirs && !result.is_settled();
        if is_asked
            && await_turn(client, &task, left / 2).await.is_some()
            && let Some(poll) = client.send("tasks/get", task.clone()).await
        {
            client.wait_for(left / 4, |_| poll.is_settled()).await;
        }
        client.behave(|it| it.holds_answers = false);
        if !is_asked {
            break;
        }
    }
    client.behave(|it| it.holds_answers = false);
    if !result.is_settled() {
        client.cancel(&result);
    }
    result.reply()
}

/// The params of `tasks/update` with an answer that nobody asked for.
pub fn stray_answer(client: &Client, task_id: &Value) -> Value {
    let mut update = about_task(client, task_id);
    update["inputResponses"] = json!({UNASKED: {"action": "decline"}});
    update
}

async fn poll(
    client: &mut Client,
    creation: &Exchange,
    end: Instant,
    examines: bool,
) -> Option<Rc<Exchange>> {
    let task = about_task(client, creation.task().field("taskId"));
    let (mut pause, mut answered) = (timing::FIRST_POLL, Vec::new());
    let mut owes_stray_answer = examines;
    let left = || end.checked_duration_since(Instant::now());
    loop {
        let poll = get_task(client, task.clone(), left().unwrap_or_default()).await?;
        let was_early = client.session().tasks.pace(task.field("taskId")).was_early;
        if poll.error().is_some() && !was_early || is_final_status(poll.result().field("status")) {
            return Some(poll);
        }
        let left = left()?;
        let mut open =
            poll.result().field("inputRequests").as_object().cloned().unwrap_or_default();
        open.retain(|key, _| !answered.contains(key));
        if open.is_empty() {
            client.wait_for(pause.min(left), |_| false).await;
            pause *= 2;
            continue;
        }
        // The next poll shows whether the question is still open, if there is time for one more.
        let interval = client.session().tasks.pace(task.field("taskId")).interval;
        if std::mem::take(&mut owes_stray_answer) && interval < left / 8 {
            client.request("tasks/update", stray_answer(client, task.field("taskId"))).await;
            continue;
        }
        answered.extend(open.keys().cloned());
        let (open, mut update) = (Value::from(open), task.clone());
        let persona = client.persona_towards(&open, &creation.request);
        update["inputResponses"] = persona.answers(&open, &client.config().scratch.path)?;
        for _ in 0..=usize::from(examines) {
            client.request("tasks/update", update.clone()).await;
        }
    }
}
