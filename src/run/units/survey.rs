//! One ordinary use of everything that the server offers.

use mcp_conform_suite::generate::Generator;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::ToolStatus;
use mcp_conform_suite::session::{Kind, ListEnd, Tool};
use serde_json::{Value, json};

use crate::run::client::Client;

/// How many resources and prompts are fetched in a session that is not a full one.
const BRIEF_SAMPLE: usize = 10;

pub async fn list_everything(client: &mut Client<'_>) {
    for kind in Kind::ALL {
        if !client.session().declares(kind.capability()) {
            continue;
        }
        let endless = &client.bench.endless_lists;
        if !client.role.full && endless.borrow().contains(&kind) {
            client.request(kind.method(), Value::Null).await;
            continue;
        }
        client.list(kind).await;
        let end = client.session().catalog.listing(kind).map(|listing| listing.end);
        if end == Some(ListEnd::Limit) && !endless.borrow().contains(&kind) {
            endless.borrow_mut().push(kind);
        }
    }
    let most = client.bench.settings.limits.tools;
    if client.allowed_tools().nth(most).is_some() {
        client.note_gap(format!(
            "Only the first {most} tools were called, the most of --limit tools."
        ));
    }
}

pub async fn call_tool(client: &mut Client<'_>, tool: &Tool) {
    if client.is_slow(tool) {
        return;
    }
    let Some(arguments) = client.bench.plain_arguments(tool) else {
        let schema = tool.definition.field("inputSchema");
        if let Some(why) =
            Generator::new(schema, &client.bench.constraints(tool.writes)).unusable_because()
        {
            client.note_gap(format!(
                "No arguments were made for {}: its schema {why}.",
                tool.subject()
            ));
        }
        return client
            .connection
            .judge
            .verdicts
            .set_tool_status(&tool.name, ToolStatus::Unsatisfiable);
    };
    let meta = json!({"progressToken": format!("progress-{}", tool.name)});
    client
        .complete("tools/call", json!({"name": tool.name, "arguments": arguments, "_meta": meta}))
        .await;
}

pub async fn read_resources(client: &mut Client<'_>) {
    for resource in sample(client, Kind::Resources) {
        client.complete("resources/read", json!({"uri": resource.field("uri")})).await;
    }
}

pub async fn get_prompts(client: &mut Client<'_>) {
    for prompt in sample(client, Kind::Prompts) {
        let arguments = prompt_arguments(&prompt);
        client
            .complete("prompts/get", json!({"name": prompt.field("name"), "arguments": arguments}))
            .await;
    }
}

/// A value for each argument that serves as text and as a number, since a prompt names no types.
pub fn prompt_arguments(prompt: &Value) -> Value {
    let required =
        prompt.list("arguments").iter().filter(|argument| argument.field("required") == true);
    required.filter_map(|argument| argument.text("name")).map(|name| (name, "1")).collect()
}

/// The items of a list or, of a long one, an even spread that has the first and the last.
fn sample(client: &mut Client<'_>, kind: Kind) -> Vec<Value> {
    let catalog = client.session().catalog.clone();
    let items: Vec<_> = catalog.usable(kind).collect();
    let sample = client.bench.settings.limits.sample;
    let most = if client.role.full { sample } else { sample.min(BRIEF_SAMPLE) };
    if items.len() <= most {
        return items.iter().map(|item| item.value.clone()).collect();
    }
    if client.role.full {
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
