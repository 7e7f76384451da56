//! Generated arguments for prompts, resource templates and their completions, and odd cursors.

use mcp_conform_suite::generate::Explorer;
use mcp_conform_suite::session::Kind;
use serde_json::{Value, json};

use super::explorers;
use super::rounds::complete;
use crate::run::client::Client;

/// The most requests for one prompt or template.
const MOST_EACH: usize = 22;
const MOST_COMPLETED: usize = 12;

pub fn completion(explorer: &Explorer, name: &str, typed: &str) -> Value {
    let reference = match explorer.kind {
        Kind::Prompts => json!({"type": "ref/prompt", "name": explorer.key}),
        _ => json!({"type": "ref/resource", "uri": explorer.key}),
    };
    let mut params = json!({"ref": reference, "argument": {"name": name, "value": typed}});
    // Once something is typed, a host also sends what was chosen for the other parameters.
    if !typed.is_empty()
        && let Some(Value::Object(mut chosen)) = explorer.generator.plain()
    {
        chosen.shift_remove(name);
        params["context"] = json!({"arguments": chosen});
    }
    params
}

/// Fills the pool with what the server suggests, and types odd things on the way.
pub async fn completions(client: &mut Client) {
    if !client.session().declares("completions") {
        return;
    }
    let explorers = explorers::for_prompts_and_templates(client);
    let places = explorers.iter().flat_map(|e| e.parameters.iter().map(move |name| (e, name)));
    let long = "q".repeat(2_000);
    for (index, (explorer, name)) in places.take(MOST_COMPLETED).enumerate() {
        let odd = ["qzé 鑫😀", "qz(x [\\*+?", &long, " \"%\n"];
        for typed in [""].into_iter().chain(odd.into_iter().take(if index < 3 { 4 } else { 2 })) {
            if complete(client, "completion/complete", completion(explorer, name, typed))
                .await
                .is_none()
            {
                return;
            }
        }
    }
}

pub async fn prompts_and_templates(client: &mut Client) {
    let explorers = explorers::for_prompts_and_templates(client);
    let budget = client.budget().item_cases;
    let quota = (budget / explorers.len().max(1)).clamp(1, MOST_EACH);
    for mut explorer in explorers {
        // An argument has no type, yet many are read as numbers.
        let numbers: Value = explorer.parameters.iter().map(|name| (name.as_str(), "1")).collect();
        let mut guesses =
            (0..3).filter_map(|turn| explorer.generator.guess(turn)).collect::<Vec<_>>();
        guesses.insert(guesses.len().min(1), numbers);
        for arguments in guesses.into_iter().take(quota) {
            let Some(params) = explorer.params(arguments.clone()) else { continue };
            if complete(client, explorer.method(), params)
                .await
                .is_none_or(|reply| reply.succeeded())
            {
                explorer.generator.settle_on(&arguments);
                break;
            }
        }
        // What the server itself suggested leads to code that invented values never reach.
        let mut suggested = explorer.generator.with_each_known().into_iter().take(quota / 3);
        for _ in 1..quota {
            let Some(arguments) = suggested.next().or_else(|| explorer.case()) else { break };
            let params = explorer.params(arguments);
            let Some(params) =
                params.filter(|params| !client.knowledge.hits_known_parser_bug(params))
            else {
                continue;
            };
            if complete(client, explorer.method(), params).await.is_none() {
                break;
            }
        }
    }
}

/// Cursors that look like those that servers issue, but cannot be decoded or lead nowhere.
pub async fn cursors(client: &mut Client) {
    let listed = Kind::ALL.into_iter().filter(|kind| {
        client.session().catalog.listing(*kind).is_some_and(|list| list.pages.len() > 1)
    });
    for kind in listed.collect::<Vec<_>>() {
        for cursor in ["-1", "99999999999999999999", "e30=", "qzé 鑫😀"] {
            if client.request(kind.method(), json!({"cursor": cursor})).await.is_none() {
                break;
            }
        }
    }
}
