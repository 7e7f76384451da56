//! Makes lists change, and looks at them again.

use mcp_conform_suite::client::{META_CLIENT, SERVER_LAG};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::names::words;
use mcp_conform_suite::session::{Kind, Outgoing, Session, Tool};
use serde_json::{Value, json};

use super::pagination::short_lists;
use super::{is_quick, plain_call};
use crate::run::client::Client;

fn promises_notice(session: &Session, kind: Kind) -> bool {
    session.declares(kind.change_capability())
}

pub async fn list_again(client: &mut Client<'_>) {
    for kind in short_lists(client) {
        let session = client.session();
        let is_judged = promises_notice(session, kind) || session.revision.is_stateless();
        let Some(before) = session.catalog.listing(kind).filter(|_| is_judged).cloned() else {
            continue;
        };
        client.list(kind).await;
        let session = client.session();
        let after = session.catalog.listing(kind);
        if promises_notice(session, kind)
            && after.is_some_and(|list| list.change_from(&before).is_some())
        {
            // The notification may be on another stream, or be held back to gather more changes.
            let since = before.began();
            let told = |session: &Session| {
                session.subscriptions.announced(kind, since)
                    && session.subscriptions.audience(kind, since).all(|(_, told)| told)
            };
            client.connection.run_until(Some(SERVER_LAG), |this| told(this.session())).await;
        }
    }
}

/// Uses a resource, a prompt and a tool that only reads, none of which may change a stateless list.
/// After the survey, any change could be put down to another call.
pub async fn provoke_side_effects(client: &mut Client<'_>) {
    if !client.revision().is_stateless() {
        return;
    }
    let catalog = client.session().catalog.clone();
    if let Some(uri) = catalog.usable(Kind::Resources).find_map(|item| item.key()) {
        client.complete("resources/read", json!({"uri": uri})).await;
    }
    let is_plain =
        |prompt: &Value| prompt.list("arguments").iter().all(|one| one.field("required") != true);
    if let Some(prompt) = catalog.usable(Kind::Prompts).find(|item| is_plain(item.value)) {
        client.complete("prompts/get", json!({"name": prompt.key()})).await;
    }
    list_again(client).await;
    if !short_lists(client).contains(&Kind::Tools) {
        return;
    }
    let tools = client.tools();
    let mut readers = tools.iter().filter_map(|tool| plain_call(client, tool, |tool| !tool.writes));
    if let Some(params) = readers.next().filter(|_| tools.iter().any(|tool| tool.writes)) {
        client.complete("tools/call", params).await;
    }
    list_tools_anonymously(client).await;
    client.list(Kind::Tools).await;
}

async fn list_tools_anonymously(client: &mut Client<'_>) -> Option<()> {
    let mut params = Value::Null;
    loop {
        let mut request = client.connection.request(None, Kind::Tools.method(), params);
        request["params"]["_meta"].as_object_mut()?.shift_remove(META_CLIENT);
        let ticket = client.write(Outgoing::json(request)).await?;
        client.wait(&ticket).await?;
        params = json!({"cursor": client.session().next_cursor(Kind::Tools)?});
    }
}

/// Calls a tool that may change a list on its own, since in the survey another may have undone
/// the change or announced one.
pub async fn provoke(client: &mut Client<'_>, tool: &Tool) {
    let suits =
        |tool: &Tool| is_quick(tool) && (tool.observed.changes_list.get() || names_a_change(tool));
    if Kind::ALL.into_iter().any(|kind| promises_notice(client.session(), kind))
        && let Some(params) = plain_call(client, tool, suits)
    {
        client.complete("tools/call", params).await;
        list_again(client).await;
    }
}

fn names_a_change(tool: &Tool) -> bool {
    const VERBS: &[&str] =
        &["add", "change", "disable", "enable", "load", "register", "remove", "toggle", "unlock"];
    const NOUNS: &[&str] = &["tool", "toolset", "prompt", "resource", "plugin", "feature", "list"];
    let words = words(&tool.name);
    let has = |known: &[&str]| words.iter().any(|word| known.contains(&word.trim_end_matches('s')));
    tool.writes && has(VERBS) && has(NOUNS)
}
