//! Tasks, as 2025-11-25 has them and as the extension does.

use std::rc::Rc;

use mcp_conform_suite::client::{META_CAPABILITIES, META_TASK};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::revision::Feature;
use mcp_conform_suite::schema::Validity;
use mcp_conform_suite::session::{Exchange, TaskSupport, Tool, is_final_status};
use serde_json::{Value, json};

use super::rounds::{about_task, allow_task, cancel_task, follow_task, get_task, start};
use crate::run::client::Client;
use crate::timing;

/// How many tools are run as tasks, and how many are tried where any may turn out to be one.
const TASK_TOOLS: usize = 6;
const TOOLS_TRIED: usize = 64;
const LIST_PAGES: usize = 20;

async fn create(client: &mut Client, mut params: Value, role: &str) -> Option<Rc<Exchange>> {
    params["_meta"] = json!({"progressToken": format!("{role}-task-{}", params.text("name")?)});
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

/// One task of each tool runs to its end, another is cancelled, and a third may fail.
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
        let Some(creation) = create(client, params.clone(), "plain").await else { continue };
        get(client, about_task(client, creation.task().field("taskId"))).await;
        if client.revision().is_stateless() {
            finish_with_extension(client, &creation).await;
        } else {
            follow_task(client, &creation).await;
        }
        finished.push(creation);
        others.extend(cancel_at_once(client, params).await);
        if let Some(params) = hopeless_call(client, tool)
            && let Some(creation) = create(client, params, "hopeless").await
        {
            follow_task(client, &creation).await;
            others.push(creation);
        }
        if finished.len() == TASK_TOOLS {
            break;
        }
    }
    // All tasks are polled in turn, so that their intervals pass together.
    if client.revision().is_stateless() {
        for creation in &finished {
            get(client, json!({"taskId": creation.task().field("taskId")})).await;
            cancel_task(client, creation).await;
        }
    } else if !finished.is_empty() {
        revisit(client, &finished, &others).await;
    }
}

async fn get(client: &mut Client, params: Value) -> Option<Rc<Exchange>> {
    if client.session().tasks.pace(params.field("taskId")).interval > timing::PATIENCE {
        client.note_gap("Tasks ask for long pauses between polls, so some polls were left out.");
    }
    get_task(client, params, timing::PATIENCE).await
}

/// In 2025-11-25, neither cancelling nor the end of its work may change a task that is over.
async fn revisit(client: &mut Client, finished: &[Rc<Exchange>], others: &[Rc<Exchange>]) {
    let named = |creation: &Exchange| json!({"taskId": creation.task().field("taskId")});
    for creation in finished.iter().chain(others) {
        get(client, named(creation)).await;
    }
    list_tasks(client).await;
    for creation in finished {
        cancel_task(client, creation).await;
        let mut params = named(creation);
        let other = finished.iter().chain(others).map(|it| named(it)).find(|it| *it != params);
        params["_meta"] = json!({META_TASK: other.unwrap_or_else(|| json!({"taskId": MISSING}))});
        let poll = get(client, params).await;
        // The same result once more shows that the first had waited for the end.
        if poll.is_some_and(|poll| is_final_status(poll.result().field("status")))
            && let Some(result) = client.send("tasks/result", named(creation)).await
            && !client.wait_for(timing::PATIENCE, |_| result.is_settled()).await
        {
            client.cancel(&result);
        }
    }
    for creation in others {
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
    let mut listen = json!({"notifications": {"taskIds": [task_id]}});
    let undeclared = client.send("subscriptions/listen", listen.clone()).await;
    allow_task(client, &mut listen);
    let declared = client.send("subscriptions/listen", listen).await;
    let mut update = about_task(client, task_id);
    update["inputResponses"] = json!({"mcp-conform-unasked": {"action": "decline"}});
    client.request("tasks/update", update).await;
    follow_task(client, creation).await;
    client.request("tasks/update", json!({"taskId": task_id, "inputResponses": {}})).await;
    client.request("tasks/cancel", json!({"taskId": task_id})).await;
    client.request("tasks/result", about_task(client, task_id)).await;
    for stream in [undeclared, declared].iter().flatten().filter(|stream| !stream.is_settled()) {
        client.cancel(stream);
    }
}

async fn cancel_at_once(client: &mut Client, call: Value) -> Option<Rc<Exchange>> {
    if !client.revision().is_stateless() && !client.session().declares("tasks.cancel") {
        return None;
    }
    let creation = create(client, call, "cancelled").await?;
    cancel_task(client, &creation).await;
    get(client, about_task(client, creation.task().field("taskId"))).await;
    Some(creation)
}

pub async fn ask_for_unknown_task(client: &mut Client) {
    if !client.session().declares("tasks") {
        return;
    }
    client.make_up(MadeUp::missing());
    let task = about_task(client, &MISSING.into());
    client.request("tasks/get", task.clone()).await;
    let stateless = client.revision().is_stateless();
    if stateless || client.session().declares("tasks.cancel") {
        client.request("tasks/cancel", task.clone()).await;
    }
    client.request("tasks/result", task.clone()).await;
    if stateless {
        let mut update = task;
        update["inputResponses"] = json!({});
        client.request("tasks/update", update).await;
        client.request("tasks/get", json!({"taskId": MISSING})).await;
    } else if client.session().declares("tasks.list") {
        client.request("tasks/list", Value::Null).await;
        client.request("tasks/list", json!({"cursor": MISSING})).await;
    }
}

/// Calls one tool that needs a task without one, and one that takes none with the `task` parameter.
pub async fn misuse_tasks(client: &mut Client) {
    let revision = client.revision();
    if !revision.has(Feature::CoreTasks) && !revision.has(Feature::TasksExtension) {
        return;
    }
    if client.session().declares("tasks") && client.session().declares("tools") {
        client.request("tools/list", json!({"task": {"ttl": 60_000}})).await;
    }
    let tools = client.tools();
    let support = |tool: &Tool| client.session().task_support(tool);
    let needs_task = tools.iter().find(|tool| support(tool) == TaskSupport::Required);
    let takes_none = tools.iter().filter(|tool| {
        let refuses = matches!(support(tool), TaskSupport::Undeclared | TaskSupport::Forbidden);
        refuses && !client.may_harm_user(tool)
    });
    // A tool that has to do with tasks is the likeliest to heed the parameter.
    let takes_none = takes_none.min_by_key(|tool| {
        let hints = tool.definition.field("execution").text("taskSupport");
        !client.session().tasks.has_made_task(tool) && hints.is_none_or(|it| it == "forbidden")
    });
    if let Some(params) = needs_task.and_then(|tool| client.plain_call(tool)) {
        client.request("tools/call", params).await;
    }
    let Some(mut params) = takes_none.and_then(|tool| client.plain_call(tool)) else { return };
    client.request("tools/call", params.clone()).await;
    params["task"] = json!({"ttl": 60_000});
    if revision.is_stateless() {
        // The capability of the old design counts for nothing either.
        let mut capabilities = client.persona().capabilities(revision);
        capabilities["tasks"] = json!({});
        params["_meta"] = json!({META_CAPABILITIES: capabilities});
    }
    client.request("tools/call", params).await;
}
