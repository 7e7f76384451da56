//! Asks for things that are not there. These probes depend on what the server offers.

use mcp_conform_suite::client;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::revision::Feature;
use mcp_conform_suite::session::{Kind, Outgoing};
use serde_json::{Value, json};

use super::rounds::complete;
use super::survey::prompt_arguments;
use crate::run::client::Client;

/// How many templates and prompts are probed.
const SAMPLE: usize = 5;

pub async fn missing_resources(client: &mut Client) {
    if !client.session().declares("resources") {
        return;
    }
    client.make_up(MadeUp::missing());
    let catalog = client.session().catalog.clone();
    let keys = |kind| catalog.usable(kind).filter_map(|item| item.key());
    // In a scheme of the server's own, the URI cannot be refused as merely invalid.
    let scheme = keys(Kind::Resources)
        .chain(keys(Kind::Templates))
        .find_map(|uri| Some(uri.split_once("://")?.0));
    let own =
        match scheme.filter(|scheme| scheme.chars().all(|letter| letter.is_ascii_alphanumeric())) {
            Some("file") | None => format!("file:///{MISSING}/none"),
            Some(scheme) => format!("{scheme}://{MISSING}.invalid/none"),
        };
    let foreign = catalog.template_of(&own).map(|_| format!("{MISSING}://none.invalid/none"));
    // Only a template that ends in its one variable is filled, so that no host is made up.
    let simple =
        keys(Kind::Templates).filter_map(|template| template.strip_suffix('}')?.split_once('{'));
    let filled = simple.filter(|(start, variable)| {
        !start.ends_with("://")
            && variable.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
    });
    let filled = filled.map(|(start, _)| format!("{start}{MISSING}"));
    for uri in [own].into_iter().chain(foreign).chain(filled.take(SAMPLE)) {
        complete(client, "resources/read", json!({"uri": uri})).await;
    }
}

pub async fn missing_prompt_arguments(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    let needy = catalog.usable(Kind::Prompts).filter_map(|prompt| {
        let required = prompt
            .value
            .list("arguments")
            .iter()
            .rfind(|argument| argument.field("required") == true)?;
        Some((prompt, required.text("name")?))
    });
    for (prompt, required) in needy.take(SAMPLE) {
        let mut arguments = prompt_arguments(prompt.value);
        arguments.as_object_mut().map(|arguments| arguments.remove(required));
        client.request("prompts/get", json!({"name": prompt.key(), "arguments": arguments})).await;
    }
}

/// The respelled name may well run the tool, so it has to be one that is free to call.
pub async fn respelled_tool(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    let harmless = client.tools().into_iter().find(|tool| {
        client.is_uncapped(tool)
            && !client.may_harm_user(tool)
            && catalog.lacks(Kind::Tools, &tool.name.to_ascii_uppercase())
    });
    let Some(tool) = harmless else { return };
    let Some(arguments) = client.config().plain_arguments(&tool) else { return };
    complete(
        client,
        "tools/call",
        json!({"name": tool.name.to_ascii_uppercase(), "arguments": arguments}),
    )
    .await;
}

pub async fn undeclared_lists(client: &mut Client) {
    for kind in Kind::ALL {
        if !client.session().declares(kind.capability()) {
            client.request(kind.method(), Value::Null).await;
        }
    }
}

/// Valid requests after the invalid ones, which show that the server did not refuse them all.
pub async fn controls(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    let read = catalog.usable(Kind::Resources).map(|item| json!({"uri": item.key()}));
    let get = catalog
        .usable(Kind::Prompts)
        .map(|item| json!({"name": item.key(), "arguments": prompt_arguments(item.value)}));
    for (method, all) in [
        ("resources/read", Vec::from_iter(read.take(SAMPLE))),
        ("prompts/get", Vec::from_iter(get.take(SAMPLE))),
    ] {
        for params in all {
            if complete(client, method, params).await.is_none_or(|it| it.succeeded()) {
                break;
            }
        }
    }
    client.sync().await;
}

pub async fn batches(client: &mut Client) {
    if !client.revision().has(Feature::Batches) {
        return;
    }
    let notification =
        client::message(None, "notifications/cancelled", json!({"requestId": "never-sent"}));
    let first = client.build(None, "ping", Value::Null).await;
    let last = client.build(None, "ping", Value::Null).await;
    for batch in [json!([first, notification, last]), json!([notification])] {
        if let Some(ticket) = client.write(Outgoing::json(batch)).await {
            client.wait(&ticket).await;
        }
    }
}
