//! Asks for things that are not there. These probes depend on what the server offers.

use mcp_conform_suite::client;
use mcp_conform_suite::generate::Explorer;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::revision::Feature;
use mcp_conform_suite::session::{Kind, Outgoing};
use serde_json::{Value, json};

use super::explorers;
use super::rounds::complete;
use super::survey::prompt_arguments;
use crate::run::client::Client;

/// How many templates and prompts are probed, and how many requests of one kind are made.
const MOST_ITEMS: usize = 20;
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
    let mut siblings: Vec<_> = keys(Kind::Resources).filter_map(missing_sibling).collect();
    siblings.sort();
    siblings.dedup();
    let templates = explorers::for_prompts_and_templates(client);
    let filled = templates.iter().filter_map(missing_instance).take(MOST_ITEMS);
    let near = filled.chain(siblings.into_iter().take(SAMPLE));
    for uri in [own].into_iter().chain(foreign).chain(near) {
        complete(client, "resources/read", json!({"uri": uri})).await;
    }
}

/// A URI that gets as far as the handler of a listed one.
fn missing_sibling(uri: &str) -> Option<String> {
    let (parent, _) = uri.split(['?', '#']).next()?.rsplit_once('/')?;
    let has_path = parent.contains(':') && !parent.ends_with(":/");
    (has_path && parent.bytes().all(|byte| byte.is_ascii_graphic()))
        .then(|| format!("{parent}/{MISSING}"))
}

/// A URI of a template, unless that would make up a name under a real host.
fn missing_instance(template: &Explorer) -> Option<String> {
    let (_, rest) = template.key.split_once("://").unwrap_or_default();
    let host = rest.split(['/', '?', '#']).next()?;
    let value = match host.strip_prefix('{').and_then(|it| it.split_once('}')) {
        _ if template.kind != Kind::Templates => return None,
        Some((_, "" | "{")) => format!("{MISSING}.invalid"),
        _ if host.trim_end_matches('{').contains('{') => return None,
        _ => MISSING.to_owned(),
    };
    let arguments = template.parameters.iter().map(|name| (name.as_str(), value.as_str()));
    Some(template.params(arguments.collect())?.text("uri")?.to_owned())
}

/// Leaves out each required argument in turn and then all, and gives them to a prompt that is not there.
pub async fn missing_prompt_arguments(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    let prompts = catalog.usable(Kind::Prompts).map(|it| (it.key(), prompt_arguments(it.value)));
    let needy = prompts.filter(|(_, all)| *all != json!({}));
    client.make_up(MadeUp::missing());
    for (place, (name, all)) in needy.take(MOST_ITEMS).enumerate() {
        let required = all.as_object().into_iter().flat_map(|it| it.keys());
        for absent in required.rev().take(SAMPLE) {
            let mut arguments = all.clone();
            arguments.as_object_mut().map(|arguments| arguments.shift_remove(absent));
            client.request("prompts/get", json!({"name": name, "arguments": arguments})).await;
        }
        client.request("prompts/get", json!({"name": name})).await;
        if place == 0 {
            client.request("prompts/get", json!({"name": MISSING, "arguments": all})).await;
        }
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

pub async fn prompt_argument_not_text(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    let first = catalog.usable(Kind::Prompts).find_map(|prompt| {
        let mut arguments = prompt_arguments(prompt.value);
        arguments[prompt.value.list("arguments").first()?.text("name")?] = json!([7]);
        Some(json!({"name": prompt.key(), "arguments": arguments}))
    });
    if let Some(params) = first {
        client.request("prompts/get", params).await;
    }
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
    // A member that fails has to be answered too, and must not end the batch.
    let failing = client.build(None, "mcp-conform/no-such-method", Value::Null).await;
    let last = client.build(None, "ping", Value::Null).await;
    for batch in [json!([first, notification, failing, last]), json!([notification])] {
        if let Some(ticket) = client.write(Outgoing::json(batch)).await {
            client.wait(&ticket).await;
        }
    }
}
