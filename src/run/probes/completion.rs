//! Completes prompt arguments and template variables, whether the server declares that or not.

use mcp_conform_suite::codes::METHOD_NOT_FOUND;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::revision::Feature;
use mcp_conform_suite::session::Session;
use serde_json::{Value, json};

use super::explorers;
use super::item_cases::completion;
use crate::run::client::Client;

const METHOD: &str = "completion/complete";
/// Of all prompts, and of all templates.
const MAX_ARGUMENTS: usize = 8;

/// For each argument, the params that ask for all its values, and the arguments before it.
fn requests(client: &Client) -> Vec<(Value, Value)> {
    let mut requests = Vec::new();
    for of_one_kind in
        explorers::for_prompts_and_templates(client).chunk_by(|one, other| one.kind == other.kind)
    {
        let all = of_one_kind.iter().flat_map(|explorer| {
            explorer.parameters.iter().enumerate().map(move |(index, name)| {
                let earlier = explorer.parameters[..index].iter().map(|name| (name.as_str(), "1"));
                (completion(explorer, name, ""), earlier.collect())
            })
        });
        requests.extend(all.take(MAX_ARGUMENTS));
    }
    requests
}

fn may_ask(session: &Session) -> bool {
    session.declares("completions") || !session.revision.has(Feature::CompletionsCapability)
}

/// Asks for all values, and then as a user who has typed the start of one.
pub async fn declared(client: &mut Client) {
    if !may_ask(client.session()) {
        return;
    }
    for (mut params, earlier) in requests(client) {
        let Some(all) = client.request(METHOD, params.clone()).await else { return };
        let first = all.result().field("completion").list("values").first().and_then(Value::as_str);
        let typed: String = first.unwrap_or("a").chars().take(1).collect();
        params["argument"]["value"] = typed.into();
        if client.revision().has(Feature::CompletionContext) {
            params["context"] = json!({"arguments": earlier});
        }
        client.request(METHOD, params).await;
    }
}

/// What a client must not ask: anything without the capability, or else what does not exist.
pub async fn undeclared_or_invalid(client: &mut Client) {
    let mut listed: Vec<Value> = requests(client).into_iter().map(|(params, _)| params).collect();
    let is_declared = may_ask(client.session());
    let argument = json!({"name": "topic", "value": ""});
    let unknown = json!({"ref": {"type": "ref/prompt", "name": MISSING}, "argument": argument});
    client.make_up(MadeUp::missing());
    if is_declared {
        listed.dedup_by_key(|params| params["ref"]["type"].clone());
        let mut all: Vec<_> = listed.iter().flat_map(malformed).collect();
        all.insert(all.len().min(1), unknown);
        for params in all {
            client.request(METHOD, params).await;
        }
        return;
    }
    // Prompts and templates often have a handler each.
    let mut unserved = Value::Null;
    for params in listed.into_iter().chain([unknown]) {
        let kind = params["ref"]["type"].clone();
        if kind != unserved
            && client
                .request(METHOD, params)
                .await
                .is_some_and(|it| it.code() == Some(METHOD_NOT_FOUND))
        {
            unserved = kind;
        }
    }
}

fn malformed(params: &Value) -> [Value; 4] {
    let (reference, argument) = (&params["ref"], &params["argument"]);
    [
        json!({"ref": reference}),
        json!({"argument": argument}),
        json!({"ref": reference, "argument": {"name": argument["name"]}}),
        json!({"ref": reference, "argument": {"name": argument["name"], "value": 7}}),
    ]
}
