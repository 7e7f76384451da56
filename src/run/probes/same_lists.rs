//! Asks two processes for their stateless lists at the same moment.

use std::time::Duration;

use mcp_conform_suite::client::{META_CLIENT, Persona, SERVER_LAG};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::session::{Kind, Outgoing, Session};
use serde_json::{Value, json};

use super::pagination::short_lists;
use super::rounds::complete;
use super::sample::call_if_sampled;
use crate::run::budget::Depth;
use crate::run::client::Client;
use crate::run::connection::opening::Greeting;
use crate::run::connection::{Behaviour, Connection};
use crate::run::launcher::LaunchSpec;

/// Only the first process is used: for a resource, a prompt and a tool that only reads, none of
/// which may change a list. After the survey, any change could be put down to another call.
pub async fn compare_processes(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    let mut kinds = short_lists(client);
    kinds.retain(|kind| catalog.items(*kind).next().is_some());
    if !client.revision().is_stateless() || client.launches() > 1 || kinds.is_empty() {
        return;
    }
    use_resource_and_prompt(client).await;
    let mut second = None;
    compare_if_in_doubt(client, &mut second, &kinds).await;
    let tools = client.tools();
    let mut readers =
        tools.iter().filter_map(|tool| call_if_sampled(client, tool, |it, _| !it.changes_state));
    if let Some(params) = readers.next().filter(|_| kinds.contains(&Kind::Tools)) {
        complete(client, "tools/call", params).await;
        compare_if_in_doubt(client, &mut second, &[Kind::Tools]).await;
    }
    if let Some(second) = second {
        client.launcher().retire(second, usize::MAX).await;
    }
    if kinds.contains(&Kind::Tools) {
        list_tools_anonymously(client).await;
        client.list(Kind::Tools).await;
    }
}

/// A launch is dear, so a reduced client makes one only if its lists are not the first client's.
async fn compare_if_in_doubt(client: &mut Client, second: &mut Option<Connection>, kinds: &[Kind]) {
    let mut is_in_doubt = client.budget().depth == Depth::Full;
    for &kind in kinds {
        client.list(kind).await;
        let keys = keys(client.session(), kind);
        let first = client.knowledge.discovered.as_ref();
        is_in_doubt |= first.is_some_and(|first| first.lists[kind as usize] != keys);
    }
    if is_in_doubt && second.is_none() {
        let spec = LaunchSpec::new(Greeting::Stateless(client.revision()));
        // A server may keep the capabilities of a connection's first request.
        let spec = LaunchSpec { persona: Persona::OffersNothing, ..spec };
        *second = client.open_beside(spec).await;
        let behaviour = Behaviour { persona: client.persona(), ..Behaviour::default() };
        second.iter_mut().for_each(|second| second.set_behaviour(behaviour));
    }
    if let Some(second) = second {
        compare(client, second, kinds).await;
    }
}

pub fn keys(session: &Session, kind: Kind) -> Vec<String> {
    session.catalog.items(kind).filter_map(|item| item.key().map(str::to_owned)).collect()
}

async fn use_resource_and_prompt(client: &mut Client) {
    let catalog = client.session().catalog.clone();
    if let Some(uri) = catalog.usable(Kind::Resources).find_map(|item| item.key()) {
        complete(client, "resources/read", json!({"uri": uri})).await;
    }
    let is_plain =
        |prompt: &Value| prompt.list("arguments").iter().all(|one| one.field("required") != true);
    if let Some(prompt) = catalog.usable(Kind::Prompts).find(|item| is_plain(item.value)) {
        complete(client, "prompts/get", json!({"name": prompt.key()})).await;
    }
}

/// Where the two differ, they are asked again once the second is old enough to have caught up.
async fn compare(client: &mut Client, second: &mut Connection, kinds: &[Kind]) {
    let mut differing = Vec::new();
    for &kind in kinds {
        if list_both(client, second, kind).await {
            differing.push(kind);
        }
    }
    let head_start = age(client.session()).saturating_sub(age(second.session()));
    if differing.is_empty() || head_start > client.config().settings.timeout {
        return;
    }
    second.wait_for(head_start + SERVER_LAG, |_| false).await;
    for kind in differing {
        list_both(client, second, kind).await;
    }
}

/// Returns whether the second process differs from a first that has stayed the same since it was
/// last asked.
async fn list_both(client: &mut Client, second: &mut Connection, kind: Kind) -> bool {
    let keys = |session: &Session| keys(session, kind);
    let before = keys(client.session());
    second.list(kind).await;
    client.list(kind).await;
    before == keys(client.session()) && before != keys(second.session())
}

fn age(session: &Session) -> Duration {
    session.opening.as_ref().map_or(Duration::ZERO, |it| session.now.saturating_sub(it.reply.at))
}

async fn list_tools_anonymously(client: &mut Client) -> Option<()> {
    let mut params = Value::Null;
    loop {
        let mut request = client.build(None, Kind::Tools.method(), params).await?;
        request["params"]["_meta"].as_object_mut()?.shift_remove(META_CLIENT);
        let ticket = client.write(Outgoing::json(request)).await?;
        client.wait(&ticket).await?;
        params = json!({"cursor": client.session().next_cursor(Kind::Tools)?});
    }
}
