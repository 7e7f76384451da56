//! Asks for every log message, and then for few or none.

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL, SERVER_LAG};
use mcp_conform_suite::judge::Verdicts;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::session::{Tool, ToolObservations};
use serde_json::{Value, json};

use super::rounds::complete;
use super::sample::{call_if_sampled, with_meta};
use crate::run::client::Client;

/// The last two are what the logging library behind a server would take.
const UNKNOWN_LEVELS: [&str; 3] = ["loudest", "warn", "INFO"];

/// Whether the server took the level.
async fn set_level(client: &mut Client, level: &str) -> bool {
    if client.revision().is_stateless() || !client.session().declares("logging") {
        return false;
    }
    let reply = client.request("logging/setLevel", json!({"level": level})).await;
    reply.is_some_and(|exchange| exchange.succeeded())
}

/// Goes through all levels, and ends on the lowest.
pub async fn ask_for_everything(client: &mut Client) {
    client.behave(|it| it.log_level = Some(LOG_LEVELS[0]));
    for level in LOG_LEVELS.into_iter().rev() {
        set_level(client, level).await;
    }
}

/// Stateless requests name no level from here on.
pub async fn ask_for_nothing(client: &mut Client) {
    client.behave(|it| it.log_level = None);
}

pub async fn raise_level(client: &mut Client, tool: &Tool) {
    let Some(params) = call_if_sampled(client, tool, |_, observed| observed.logs.get()) else {
        return;
    };
    // By the alphabet `info` comes after `emergency`, so a server that compares names shows it.
    // The level just above a message shows a filter that is off by one.
    let above =
        client.observed(tool).lowest_level.get().and_then(|lowest| LOG_LEVELS[..7].get(lowest + 1));
    let levels = above.copied().into_iter().chain(["emergency"]);
    if client.revision().is_stateless() {
        // A server that remembers the level shows it only if that was a low one.
        for level in levels.chain([LOG_LEVELS[0]]).map(Value::from).chain([Value::Null]) {
            complete(client, "tools/call", with_meta(&params, META_LOG_LEVEL, level)).await;
        }
        return;
    }
    let mut still_logs = false;
    for level in levels {
        still_logs = set_level(client, level).await && logs_during_call(client, &params).await;
    }
    let is_reported =
        |it: &Verdicts| it.violations.keys().any(|(rule, _)| *rule == Rule::LogLevelIgnored);
    // On the GET stream, only a pause tells a new message from a late one of an earlier call.
    if still_logs
        && !client.config().is_stdio()
        && logs_during_call(client, &params).await
        && !client.verdicts().is_some_and(is_reported)
    {
        client.wait_for(SERVER_LAG, |_| false).await;
        complete(client, "tools/call", params).await;
    }
    set_level(client, LOG_LEVELS[0]).await;
}

async fn logs_during_call(client: &mut Client, params: &Value) -> bool {
    let Some(call) = complete(client, "tools/call", params.clone()).await else { return false };
    let latest = call.request.tool.as_ref().and_then(|tool| tool.observed.latest_log.get());
    latest >= Some(call.request.message.at)
}

pub async fn unknown_level(client: &mut Client) {
    if !client.revision().is_stateless() {
        for level in UNKNOWN_LEVELS {
            set_level(client, level).await;
        }
    } else if client.session().declares("logging") {
        let list = client.first_list().map(|kind| (kind.method(), Value::Null));
        let logs = |tool: &Tool, seen: &ToolObservations| !tool.changes_state && seen.logs.get();
        let call = client.tools().iter().find_map(|tool| call_if_sampled(client, tool, logs));
        for (method, params) in list.into_iter().chain(call.map(|params| ("tools/call", params))) {
            for level in UNKNOWN_LEVELS {
                let reply =
                    client.request(method, with_meta(&params, META_LOG_LEVEL, level.into())).await;
                if reply.is_none_or(|it| it.error().is_none()) {
                    return;
                }
            }
        }
    }
}
