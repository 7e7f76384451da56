//! One ordinary use of everything that the server offers.

use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::ToolStatus;
use mcp_conform_suite::session::{Kind, Tool};
use serde_json::{Value, json};

use crate::run::client::Client;

pub async fn list_everything(client: &mut Client<'_>) {
    for kind in Kind::ALL {
        if client.session().declares(kind.capability()) {
            client.list(kind).await;
        }
    }
}

pub async fn call_tool(client: &mut Client<'_>, tool: &Tool) {
    if client.is_slow(tool) {
        return;
    }
    let Some(arguments) = client.plain_arguments(tool) else {
        return client.connection.judge.verdicts.reach(&tool.name, ToolStatus::Unsatisfiable);
    };
    let meta = json!({"progressToken": format!("progress-{}", tool.name)});
    client
        .complete("tools/call", json!({"name": tool.name, "arguments": arguments, "_meta": meta}))
        .await;
}

pub async fn read_resources(client: &mut Client<'_>) {
    let catalog = client.session().catalog.clone();
    for uri in catalog.items(Kind::Resources).filter_map(|item| item.key()).take(50) {
        client.complete("resources/read", json!({"uri": uri})).await;
    }
}

pub async fn get_prompts(client: &mut Client<'_>) {
    let catalog = client.session().catalog.clone();
    for prompt in catalog.items(Kind::Prompts) {
        let names =
            prompt.value.list("arguments").iter().filter_map(|argument| argument.text("name"));
        let arguments: Value = names.map(|name| (name, "1")).collect();
        client.complete("prompts/get", json!({"name": prompt.key(), "arguments": arguments})).await;
    }
}
