//! One ordinary use of everything that the server offers.

use std::rc::Rc;

use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::ToolStatus;
use mcp_conform_suite::safety::Loss;
use mcp_conform_suite::session::{Kind, Tool};
use serde_json::{Value, json};

use super::rounds::complete;
use super::{pagination, tool_cases};
use crate::run::budget::Depth;
use crate::run::client::Client;

pub async fn note_unseen_tools(client: &mut Client) {
    let session = client.session();
    if session.declares(Kind::Tools.change_capability())
        && session.catalog.listing(Kind::Tools).is_some_and(|list| list.items().next().is_none())
    {
        client.note_gap("The server listed no tool. Any that it adds later were not tested.");
    }
    let most = client.config().settings.limits.tools;
    if client.allowed_tools().nth(most).is_some() {
        client.note_gap(format!(
            "Only the first {most} tools were called, the most of --limit tools."
        ));
    }
}

/// The order in which tools are first called, so that none takes away what a later one needs.
#[derive(PartialEq, Eq)]
enum Turn {
    Reader,
    /// The user's examples count on the data as it is.
    WithExamples,
    Writer,
    Destroyer,
}

fn turn_of(client: &Client, tool: &Tool) -> Turn {
    match tool.effects().may_destroy() {
        _ if tool.seems_to_read() => Turn::Reader,
        _ if !client.config().examples(tool).is_empty() => Turn::WithExamples,
        false => Turn::Writer,
        true => Turn::Destroyer,
    }
}

pub async fn call_reader(client: &mut Client, tool: &Tool) {
    call_in_turn(client, tool, Turn::Reader).await;
}

pub async fn call_with_examples(client: &mut Client, tool: &Tool) {
    call_in_turn(client, tool, Turn::WithExamples).await;
}

pub async fn call_writer(client: &mut Client, tool: &Tool) {
    call_in_turn(client, tool, Turn::Writer).await;
}

pub async fn call_destroyer(client: &mut Client, tool: &Tool) {
    call_in_turn(client, tool, Turn::Destroyer).await;
}

/// The later probes need the data that a sealed call may have destroyed.
pub async fn restore_data(client: &mut Client) {
    let has_destroyed = |tool: &Rc<Tool>| {
        let seen = client.observed(tool);
        seen.losing.get().is_some()
            || seen.quickest.get().is_some()
                && tool.changes_state
                && tool.effects().loss == Some(Loss::Removes)
    };
    if client.config().is_sealed()
        && client.budget().depth == Depth::Full
        && client.tools().iter().any(has_destroyed)
    {
        client.start_afresh().await;
    }
}

async fn call_in_turn(client: &mut Client, tool: &Tool, turn: Turn) {
    if turn_of(client, tool) != turn {
        return;
    }
    call_tool(client, tool).await;
    if client.budget().depth != Depth::Smoke {
        for example in client.config().examples(tool).to_vec().into_iter().skip(1) {
            tool_cases::call(client, tool, example).await;
        }
    }
}

async fn call_tool(client: &mut Client, tool: &Tool) {
    let Some(arguments) = client.config().plain_arguments(tool) else {
        if let Some(why) = client.config().generator(tool).unusable_because() {
            client.note_gap(format!(
                "No arguments were made for {}: its schema {why}.",
                tool.subject()
            ));
        }
        if let Some(mut cx) = client.context() {
            cx.set_tool_status(&tool.name, ToolStatus::Unsatisfiable);
        }
        return;
    };
    if client.ensure_running().await && !client.admits_arguments(tool, &arguments) {
        if let Some(mut cx) = client.context() {
            cx.set_tool_status(&tool.name, ToolStatus::Withheld);
        }
        return;
    }
    let meta = json!({"progressToken": format!("progress-{}", tool.name)});
    complete(
        client,
        "tools/call",
        json!({"name": tool.name, "arguments": arguments, "_meta": meta}),
    )
    .await;
}

pub async fn read_resources(client: &mut Client) {
    let params = |resource: &Value| json!({"uri": resource.field("uri")});
    fetch(client, Kind::Resources, "resources/read", params).await;
}

pub async fn get_prompts(client: &mut Client) {
    let params = |prompt: &Value| json!({"name": prompt.field("name"), "arguments": prompt_arguments(prompt)});
    fetch(client, Kind::Prompts, "prompts/get", params).await;
}

async fn fetch(client: &mut Client, kind: Kind, method: &str, params: impl Fn(&Value) -> Value) {
    let mut was_refused = false;
    for item in sample(client, kind) {
        let reply = complete(client, method, params(&item)).await;
        was_refused |= reply.is_some_and(|it| it.error().is_some());
    }
    if was_refused {
        pagination::confirm(client, kind).await;
    }
}

/// A value for each argument that serves as text and as a number, since a prompt names no types.
pub fn prompt_arguments(prompt: &Value) -> Value {
    let required =
        prompt.list("arguments").iter().filter(|argument| argument.field("required") == true);
    required.filter_map(|argument| argument.text("name")).map(|name| (name, "1")).collect()
}

/// The items of a list or, of a long one, an even spread that has the first and the last.
fn sample(client: &mut Client, kind: Kind) -> Vec<Value> {
    let catalog = client.session().catalog.clone();
    let items: Vec<_> = catalog.usable(kind).collect();
    let most = client.budget().sample;
    if items.len() <= most {
        return items.iter().map(|item| item.value.clone()).collect();
    }
    if client.budget().depth != Depth::Smoke {
        client.note_gap(format!(
            "Of {} {}, a spread of {most} was fetched.",
            items.len(),
            kind.field()
        ));
    }
    (0..most)
        .map(|turn| items[turn * (items.len() - 1) / (most - 1).max(1)].value.clone())
        .collect()
}
