//! Tasks, as 2025-11-25 has them and as the extension does.

use std::collections::HashSet;
use std::rc::Rc;

use mcp_conform_suite::client::{
    LOG_LEVELS, META_CAPABILITIES, META_LOG_LEVEL, META_TASK, Persona,
};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::revision::Feature;
use mcp_conform_suite::schema::Validity;
use mcp_conform_suite::session::{Exchange, Kind, Sent, TaskSupport, Tool, is_final_status};
use serde_json::{Value, json};

use super::rounds::{
    UNASKED, about_task, allow_task, cancel_task, examine_task, follow_task, get_task, start,
    stray_answer,
};
use super::survey::prompt_arguments;
use crate::run::client::Client;
use crate::timing::{self, ToolSpeed};

/// How many tools are run as tasks, and how many are tried where any may turn out to be one.
const TASK_TOOLS: usize = 6;
const TOOLS_TRIED: usize = 64;
const LIST_PAGES: usize = 20;
/// No server would choose this lifetime by itself.
const ODD_LIFETIME_MS: u64 = 47_311;

async fn create(client: &mut Client, mut params: Value) -> Option<Rc<Exchange>> {
    // A store of tasks is likely to turn a number into a string.
    params["_meta"] = json!({"progressToken": 900_000 + client.session().next_serial});
    if client.revision().is_stateless() && client.session().declares("logging") {
        params["_meta"][META_LOG_LEVEL] = LOG_LEVELS[0].into();
    }
    allow_task(client, &mut params);
    let creation = start(client, "tools/call", params).await?;
    creation.task().text("taskId").is_some().then_some(creation)
}

/// A valid call that is likely to fail, since each text in it names nothing.
fn hopeless_call(client: &Client, tool: &Tool) -> Option<Value> {
    if client.may_harm_user(tool) {
        return None;
    }
    let plain = client.plain_call(tool)?;
    let mut params = plain.clone();
    for (name, _) in tool.definition.field("inputSchema").field("properties").as_object()? {
        let mut arguments = params.field("arguments").as_object()?.clone();
        arguments.insert(name.clone(), MISSING.into());
        let arguments = Value::from(arguments);
        if matches!(tool.input_schema()?.check(&arguments), Validity::Valid) {
            params["arguments"] = arguments;
        }
    }
    (params != plain).then_some(params)
}

/// One task of each tool is cancelled, and a third may fail. The second runs to its end, by when
/// the work of the first would be over too.
pub async fn run_tasks(client: &mut Client) {
    if !client.session().declares("tasks") {
        return;
    }
    let may_be_task = |tool: &Rc<Tool>| {
        let support = client.session().task_support(tool);
        client.revision().is_stateless()
            || matches!(support, TaskSupport::Optional | TaskSupport::Required)
    };
    let tools: Vec<_> = client.tools().into_iter().filter(may_be_task).collect();
    let (mut finished, mut others) = (Vec::new(), Vec::new());
    for tool in tools.iter().take(TOOLS_TRIED) {
        let Some(params) = client.plain_call(tool) else { continue };
        let first = stop_at_once(client, params.clone()).await;
        if first.is_none() && client.revision().is_stateless() {
            continue;
        }
        others.extend(first);
        // The survey's result, which the task's is held against, may be out of date by now.
        if client.speed(tool) == ToolSpeed::Instant && client.is_uncapped(tool) {
            call_plainly(client, tool, &params).await;
        }
        let Some(creation) = create(client, params.clone()).await else { continue };
        if client.revision().is_stateless() {
            finish_with_extension(client, &creation).await;
        } else {
            examine_task(client, &creation).await;
        }
        // It goes before the cancelled ones, since its result can be told from that of another task.
        others.splice(..0, fail(client, tool).await);
        if client.revision().is_stateless() {
            offer_nothing(client, params, &creation).await;
        } else if finished.is_empty() {
            others.extend(use_while_running(client, params, &creation).await);
        }
        finished.push(creation);
        if finished.len() == TASK_TOOLS {
            break;
        }
    }
    if let Some(creation) = finished.first() {
        ask_for_lookalike(client, creation).await;
    }
    // All tasks are polled in turn, so that their intervals pass together.
    if client.revision().is_stateless() {
        for creation in &finished {
            get(client, named(creation)).await;
            cancel_task(client, creation).await;
        }
    } else if !finished.is_empty() {
        revisit(client, &finished, &others).await;
    }
}

fn named(creation: &Exchange) -> Value {
    json!({"taskId": creation.task().field("taskId")})
}

async fn get(client: &mut Client, params: Value) -> Option<Rc<Exchange>> {
    if client.session().tasks.pace(params.field("taskId")).interval > timing::PATIENCE {
        client.note_gap("Tasks ask for long pauses between polls, so some polls were left out.");
    }
    get_task(client, params, timing::PATIENCE).await
}

/// In 2025-11-25, neither cancelling nor the end of its work may change a task that is over.
async fn revisit(client: &mut Client, finished: &[Rc<Exchange>], others: &[Rc<Exchange>]) {
    for creation in finished.iter().chain(others) {
        get(client, named(creation)).await;
    }
    list_tasks(client).await;
    for creation in finished {
        cancel_task(client, creation).await;
        let mut params = named(creation);
        let other = finished.iter().chain(others).map(|it| named(it)).find(|it| *it != params);
        params["_meta"] = json!({META_TASK: other.unwrap_or_else(|| json!({"taskId": MISSING}))});
        let poll = get(client, params.clone()).await;
        // The same result once more shows that the first had waited for the end.
        if poll.is_some_and(|poll| is_final_status(poll.result().field("status")))
            && let Some(result) = client.send("tasks/result", params).await
            && !client.wait_for(timing::PATIENCE, |_| result.is_settled()).await
        {
            client.cancel(&result);
        }
    }
    for creation in others {
        cancel_task(client, creation).await;
        get(client, named(creation)).await;
    }
}

async fn list_tasks(client: &mut Client) {
    let mut page = client.session().declares("tasks.list").then_some(Value::Null);
    for _ in 0..LIST_PAGES {
        let Some(params) = page.take() else { return };
        let listed = client.request("tasks/list", params).await;
        page = listed.and_then(|page| Some(json!({"cursor": page.result().text("nextCursor")?})));
    }
}

async fn finish_with_extension(client: &mut Client, creation: &Exchange) {
    let task_id = creation.task().field("taskId");
    get(client, about_task(client, task_id)).await;
    let mut listen = json!({"notifications": {"taskIds": [task_id]}});
    let undeclared = client.send("subscriptions/listen", listen.clone()).await;
    allow_task(client, &mut listen);
    let declared = client.send("subscriptions/listen", listen).await;
    client.request("tasks/update", stray_answer(client, task_id)).await;
    examine_task(client, creation).await;
    client.request("tasks/update", json!({"taskId": task_id, "inputResponses": {}})).await;
    client.request("tasks/cancel", json!({"taskId": task_id})).await;
    client.request("tasks/result", about_task(client, task_id)).await;
    for stream in [undeclared, declared].iter().flatten().filter(|stream| !stream.is_settled()) {
        client.cancel(stream);
    }
}

fn can_cancel(client: &Client) -> bool {
    client.revision().is_stateless() || client.session().declares("tasks.cancel")
}

async fn stop_at_once(client: &mut Client, mut call: Value) -> Option<Rc<Exchange>> {
    if !client.revision().is_stateless() {
        // The lifetime is optional, and some languages take an empty object for none.
        call["task"] = json!({});
    }
    let creation = create(client, call).await?;
    if can_cancel(client) {
        cancel_task(client, &creation).await;
        get(client, about_task(client, creation.task().field("taskId"))).await;
    } else {
        follow_task(client, &creation).await;
    }
    Some(creation)
}

/// Where the tool can do without a task, that shows what the task has to give.
async fn call_plainly(client: &mut Client, tool: &Tool, call: &Value) {
    if client.session().task_support(tool) != TaskSupport::Required {
        client.request("tools/call", call.clone()).await;
    }
}

async fn fail(client: &mut Client, tool: &Tool) -> Option<Rc<Exchange>> {
    let call = hopeless_call(client, tool)?;
    call_plainly(client, tool, &call).await;
    let creation = create(client, call).await?;
    follow_task(client, &creation).await;
    Some(creation)
}

/// Lists a task that is at work, and cancels it while `_meta` names one that has `finished`.
async fn use_while_running(
    client: &mut Client,
    call: Value,
    finished: &Exchange,
) -> Option<Rc<Exchange>> {
    let creation = create(client, call).await?;
    let mut params = named(&creation);
    get(client, params.clone()).await;
    list_tasks(client).await;
    if can_cancel(client) {
        params["_meta"] = json!({META_TASK: named(finished)});
        client.request("tasks/cancel", params).await;
    } else {
        follow_task(client, &creation).await;
    }
    Some(creation)
}

/// If the `earlier` task needed input, runs the same call for a client that can give none.
async fn offer_nothing(client: &mut Client, call: Value, earlier: &Exchange) {
    let answers_it = |sent: &Rc<Sent>| {
        sent.params().field("taskId") == earlier.task().field("taskId")
            && sent.params().entries("inputResponses").any(|(key, _)| key != UNASKED)
    };
    if !client.session().history.iter().any(answers_it) {
        return;
    }
    let usual = client.persona();
    client.behave(|it| it.persona = Persona::OffersNothing);
    if let Some(creation) = create(client, call).await {
        follow_task(client, &creation).await;
    }
    client.behave(|it| it.persona = usual);
}

/// A server may check the form of an id before it looks for the task. A short id is left alone,
/// since a change could turn it into someone else's.
async fn ask_for_lookalike(client: &mut Client, creation: &Exchange) {
    let real = creation.task().text("taskId").unwrap_or_default();
    let mut letters = Vec::from_iter(real.chars());
    if let Some(start) = letters.len().checked_sub(12).filter(|start| *start >= 8) {
        letters[start..].reverse();
    }
    let id = String::from_iter(letters);
    if id != real {
        ask_for(client, &id).await;
    }
}

async fn ask_for(client: &mut Client, unknown_id: &str) {
    client.make_up(MadeUp::Name(unknown_id.to_owned()));
    let task = about_task(client, &unknown_id.into());
    client.request("tasks/get", task.clone()).await;
    if can_cancel(client) {
        client.request("tasks/cancel", task.clone()).await;
    }
    client.request("tasks/result", task).await;
    if client.revision().is_stateless() {
        client.request("tasks/update", stray_answer(client, &unknown_id.into())).await;
    }
}

pub async fn ask_for_unknown_task(client: &mut Client) {
    if !client.session().declares("tasks") {
        return;
    }
    ask_for(client, MISSING).await;
    if client.revision().is_stateless() {
        client.request("tasks/get", json!({"taskId": MISSING})).await;
    } else if client.session().declares("tasks.list") {
        client.request("tasks/list", Value::Null).await;
        // A server whose cursors are offsets refuses the first only because it is no number.
        for cursor in [MISSING, "987654321"] {
            client.request("tasks/list", json!({"cursor": cursor})).await;
        }
    }
}

/// Calls tools that need a task without one, and adds the `task` parameter where none may be.
pub async fn misuse_tasks(client: &mut Client) {
    let revision = client.revision();
    if !revision.has(Feature::CoreTasks) && !revision.has(Feature::TasksExtension) {
        return;
    }
    if client.session().declares("tasks") {
        add_to_other_requests(client).await;
    }
    let (mut needs_task, mut takes_none, mut kinds) = (Vec::new(), Vec::new(), HashSet::new());
    for tool in client.tools() {
        let hint = tool.definition.field("execution").field("taskSupport").to_string();
        let was_task = client.session().tasks.has_made_task(&tool);
        match client.session().task_support(&tool) {
            TaskSupport::Required => needs_task.extend(client.plain_call(&tool)),
            TaskSupport::Optional => {}
            // The server's code may treat each kind of tool in its own way.
            _ if client.may_harm_user(&tool) || kinds.contains(&(hint.clone(), was_task)) => {}
            _ => takes_none
                .extend(client.plain_call(&tool).inspect(|_| _ = kinds.insert((hint, was_task)))),
        }
    }
    for call in needs_task.into_iter().take(TASK_TOOLS) {
        client.request("tools/call", call).await;
    }
    for call in takes_none.into_iter().take(TASK_TOOLS) {
        add_to_call(client, call).await;
    }
}

async fn add_to_call(client: &mut Client, mut call: Value) {
    let revision = client.revision();
    client.request("tools/call", call.clone()).await;
    call["task"] = json!({"ttl": ODD_LIFETIME_MS});
    if revision.is_stateless() {
        // Neither the capability of the old design nor another extension counts for anything.
        let mut capabilities = client.persona().capabilities(revision);
        capabilities["tasks"] = json!({});
        capabilities["extensions"] = json!({"com.example/unknown": {}});
        call["_meta"] = json!({META_CAPABILITIES: capabilities});
    }
    client.request("tools/call", call.clone()).await;
    if revision.is_stateless() && client.session().declares("tasks") {
        allow_task(client, &mut call);
        // An unknown field may hold anything.
        for lifetime in [json!(ODD_LIFETIME_MS), json!("long")] {
            call["task"]["ttl"] = lifetime;
            let reply = client.request("tools/call", call.clone()).await;
            if let Some(creation) = reply.filter(|it| it.task().text("taskId").is_some()) {
                cancel_task(client, &creation).await;
            }
        }
    }
}

async fn add_to_other_requests(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    let first = |kind| catalog.usable(kind).next().map(|item| item.value);
    let task = json!({"ttl": ODD_LIFETIME_MS});
    // A server that heeds it here has shown its defect, which the others would only repeat.
    if client.session().declares("tools")
        && let Some(listing) = client.request("tools/list", json!({"task": task})).await
        && !listing.result().field("tools").is_array()
    {
        return;
    }
    let get = first(Kind::Prompts).map(|prompt| {
        (
            "prompts/get",
            json!({"name": prompt.field("name"), "arguments": prompt_arguments(prompt)}),
        )
    });
    let read = first(Kind::Resources).map(|it| ("resources/read", json!({"uri": it.field("uri")})));
    for (method, mut params) in get.into_iter().chain(read) {
        client.request(method, params.clone()).await;
        params["task"] = task.clone();
        client.request(method, params).await;
    }
}
