//! Makes lists change, and looks at them again.

use std::rc::Rc;

use mcp_conform_suite::client::SERVER_LAG;
use mcp_conform_suite::names::words;
use mcp_conform_suite::session::{Kind, Session, Tool, ToolObservations};

use super::pagination::short_lists;
use super::rounds::complete;
use super::sample::call_if_sampled;
use crate::run::client::Client;
use crate::timing::ToolSpeed;

fn promises_notice(session: &Session, kind: Kind) -> bool {
    session.declares(kind.change_capability())
}

pub async fn list_again(client: &mut Client) {
    for kind in short_lists(client) {
        let session = client.session();
        // A tool that was not found is blamed only if it is still listed.
        let is_judged = promises_notice(session, kind)
            || session.revision.is_stateless()
            || kind == Kind::Tools;
        let (true, Some(before)) = (is_judged, session.catalog.listing(kind).cloned()) else {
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
            client.wait_for(SERVER_LAG, |this| told(this.session())).await;
        }
    }
}

/// Calls a tool that may change a list on its own, since in the survey another may have undone
/// the change or announced one.
pub async fn provoke(client: &mut Client, tool: &Tool) {
    let suits = |tool: &Tool, observed: &ToolObservations| {
        observed.changes_list.get() || names_a_change(tool)
    };
    // Where one tool announces its change, another may make one in silence.
    let may_be_silent = |tool: &Tool, observed: &ToolObservations| {
        let announces = |other: &Rc<Tool>| client.observed(other).changes_list.get();
        tool.changes_state
            && ToolSpeed::of(observed.quickest.get()) == ToolSpeed::Instant
            && client.session().catalog.tools().iter().any(announces)
    };
    if Kind::ALL.into_iter().any(|kind| promises_notice(client.session(), kind))
        && let Some(params) = call_if_sampled(client, tool, suits)
            .or_else(|| call_if_sampled(client, tool, may_be_silent))
    {
        complete(client, "tools/call", params).await;
        list_again(client).await;
    }
}

fn names_a_change(tool: &Tool) -> bool {
    const VERBS: &[&str] =
        &["add", "change", "disable", "enable", "load", "register", "remove", "toggle", "unlock"];
    const NOUNS: &[&str] = &["tool", "toolset", "prompt", "resource", "plugin", "feature", "list"];
    let words = words(&tool.name);
    let has = |known: &[&str]| words.iter().any(|word| known.contains(&word.trim_end_matches('s')));
    tool.changes_state && has(VERBS) && has(NOUNS)
}
