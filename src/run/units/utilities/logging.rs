//! Asks for every log message, and then for few or none.

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL};
use mcp_conform_suite::session::Tool;
use serde_json::{Value, json};

use super::{is_quick, plain_call, with_meta};
use crate::run::client::Client;

const UNKNOWN_LEVEL: &str = "loudest";

/// Whether the server took the level.
async fn set_level(client: &mut Client<'_>, level: &str) -> bool {
    if client.revision().is_stateless() || !client.session().declares("logging") {
        return false;
    }
    let reply = client.request("logging/setLevel", json!({"level": level})).await;
    reply.is_some_and(|exchange| exchange.succeeded())
}

/// Goes through all levels, and ends on the lowest.
pub async fn ask_for_everything(client: &mut Client<'_>) {
    client.connection.log_level = Some(LOG_LEVELS[0]);
    for level in LOG_LEVELS.into_iter().rev() {
        set_level(client, level).await;
    }
}

pub async fn raise_level(client: &mut Client<'_>, tool: &Tool) {
    let suits = |tool: &Tool| tool.observed.logs.get() && is_quick(tool);
    let Some(params) = plain_call(client, tool, suits) else { return };
    // By the alphabet `info` comes after `emergency`, so a server that compares names shows it.
    // The level just above a message shows a filter that is off by one.
    let above = tool.observed.lowest_level.get().and_then(|lowest| LOG_LEVELS[..7].get(lowest + 1));
    let levels = above.copied().into_iter().chain(["emergency"]);
    if client.revision().is_stateless() {
        for level in levels.map(Value::from).chain([Value::Null]) {
            client.complete("tools/call", with_meta(&params, META_LOG_LEVEL, level)).await;
        }
        return;
    }
    for level in levels {
        if set_level(client, level).await {
            client.complete("tools/call", params.clone()).await;
        }
    }
    set_level(client, LOG_LEVELS[0]).await;
}

pub async fn unknown_level(client: &mut Client<'_>) {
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
