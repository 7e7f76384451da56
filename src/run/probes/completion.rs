//! Completes prompt arguments and template variables, whether the server declares that or not.

use mcp_conform_suite::codes::METHOD_NOT_FOUND;
use mcp_conform_suite::json::JsonExt;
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
    let mut probes: Vec<Value> = requests(client).into_iter().map(|(params, _)| params).collect();
    let is_declared = may_ask(client.session());
    if is_declared {
        probes = probes.iter().take(1).map(|params| json!({"ref": params["ref"]})).collect();
    }
    let unknown = json!({"type": "ref/prompt", "name": "mcp-conform-no-such-prompt"});
    probes.push(json!({"ref": unknown, "argument": {"name": "topic", "value": ""}}));
    for params in probes {
        let reply = client.request(METHOD, params).await;
        if !is_declared && reply.is_some_and(|it| it.code() == Some(METHOD_NOT_FOUND)) {
            break;
        }
    }
}
