//! Asks for every log message, and then for few or none.

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL, SERVER_LAG};
use mcp_conform_suite::judge::Verdicts;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::session::Tool;
use serde_json::{Value, json};

use super::rounds::complete;
use super::sample::{call_if_sampled, with_meta};
use crate::run::client::Client;

const UNKNOWN_LEVEL: &str = "loudest";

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
        for level in levels.map(Value::from).chain([Value::Null]) {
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
    let session = client.session();
    if !session.revision.is_stateless() {
        set_level(client, UNKNOWN_LEVEL).await;
    } else if session.declares("logging")
        && let Some(kind) = client.first_list()
    {
        let params = with_meta(&Value::Null, META_LOG_LEVEL, UNKNOWN_LEVEL.into());
        client.request(kind.method(), params).await;
    }
}
