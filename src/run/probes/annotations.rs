//! Calls that show whether a tool's annotations hold. Only a sealed launch can afford them.

use std::rc::Rc;

use mcp_conform_suite::rules::annotations::REPEATS;
use mcp_conform_suite::session::{Kind, Tool};
use serde_json::{Value, json};

use super::rounds::complete;
use super::tool_cases::call;
use super::tools_of_shard;
use crate::run::budget::{Depth, Stage};
use crate::run::client::Client;

const MOST_SUSPECTS: usize = 24;
/// How many suspects get a launch of their own.
const MOST_LAUNCHES: usize = 4;
const MOST_READERS: usize = 6;
const MOST_RESOURCES: usize = 3;

pub async fn test_claims(client: &mut Client) {
    if !client.config().is_sealed() || client.budget().depth != Depth::Full {
        return;
    }
    client.begin(Some(Stage::Generated));
    let (mut suspects, mut in_memory) = (Vec::new(), Vec::new());
    for tool in tools_of_shard(client) {
        let mut seen = client.observed(&tool);
        if let Some(arguments) = seen.contacting.take().filter(|_| tool.claims.is_closed_world) {
            for _ in 0..REPEATS {
                call(client, &tool, arguments.clone()).await;
            }
        }
        let has_lost = seen.losing.get().is_some();
        match seen.losing.take().or(seen.changing.take()) {
            Some(arguments) if tool.claims.limit_changes() => {
                suspects.push((tool, arguments, has_lost))
            }
            None if tool.claims.is_idempotent => in_memory.push(tool),
            _ => {}
        }
    }
    for tool in in_memory.into_iter().take(MOST_SUSPECTS) {
        if let Some(arguments) = client.knowledge.of(&tool).working_arguments.clone() {
            call_between_reads(client, &tool, &arguments).await;
        }
    }
    // Readers go first, while the data is as it was.
    suspects.sort_by_key(|(tool, _, has_lost)| {
        (!tool.claims.is_read_only, *has_lost, tool.effects().may_destroy())
    });
    let mut launches = 0;
    for (tool, arguments, has_lost) in suspects.into_iter().take(MOST_SUSPECTS) {
        // A file's loss is put down to a tool only if no other has written.
        if launches == 0 || has_lost && launches < MOST_LAUNCHES {
            launches += 1;
            client.start_afresh().await;
        }
        call_between_reads(client, &tool, &arguments).await;
    }
}

async fn call_between_reads(client: &mut Client, tool: &Tool, arguments: &Value) {
    let witnesses = witnesses(client, tool, arguments);
    read(client, &witnesses).await;
    for _ in 0..1 + usize::from(tool.claims.is_idempotent) {
        call(client, tool, arguments.clone()).await;
        read(client, &witnesses).await;
    }
}

/// Requests that read, and that may show what the suspect does with these arguments.
fn witnesses(client: &mut Client, suspect: &Tool, given: &Value) -> Vec<(&'static str, Value)> {
    let is_witness = |tool: &Rc<Tool>| {
        let seen = client.observed(tool);
        tool.name != suspect.name && tool.seems_to_read() && seen.losing.get().is_none()
    };
    // One that changes a file itself would do so before its own turn as a suspect.
    let readers = client.tools().into_iter().filter(is_witness);
    let (quiet, others): (Vec<_>, _) =
        readers.partition(|it| client.observed(it).changing.get().is_none());
    let mut calls = Vec::new();
    for tool in if quiet.is_empty() { others } else { quiet } {
        let Some(Value::Object(mut arguments)) =
            client.knowledge.of(&tool).working_arguments.clone()
        else {
            continue;
        };
        let mut is_about_same = false;
        for (name, value) in &mut arguments {
            if let Some(same) = given.get(name) {
                (*value, is_about_same) = (same.clone(), true);
            }
        }
        // What needs no arguments tends to list everything.
        let rank = (!is_about_same && !arguments.is_empty(), arguments.len());
        calls.push((rank, ("tools/call", json!({"name": tool.name, "arguments": arguments}))));
    }
    calls.sort_by_key(|(rank, _)| *rank);
    let uris = client.session().catalog.usable(Kind::Resources).filter_map(|item| item.key());
    let reads = uris.take(MOST_RESOURCES).map(|uri| ("resources/read", json!({"uri": uri})));
    calls.into_iter().map(|(_, call)| call).take(MOST_READERS).chain(reads).collect()
}

async fn read(client: &mut Client, witnesses: &[(&'static str, Value)]) {
    for (method, params) in std::iter::repeat_n(witnesses, REPEATS).flatten() {
        complete(client, method, params.clone()).await;
    }
}
