//! Makes lists change, and looks at them again.

use mcp_conform_suite::client::SERVER_LAG;
use mcp_conform_suite::safety::words;
use mcp_conform_suite::session::{Kind, Session, Tool};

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

/// Calls a tool that may change a list on its own, since in the survey another may have undone
/// the change or announced one.
pub async fn provoke(client: &mut Client<'_>, tool: &Tool) {
    let suits =
        |tool: &Tool| is_quick(tool) && (tool.habits.changes_list.get() || names_a_change(tool));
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
