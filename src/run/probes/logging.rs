//! Asks for every log message, and then for few or none.

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL};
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
    for level in levels {
        if set_level(client, level).await {
            complete(client, "tools/call", params.clone()).await;
        }
    }
    set_level(client, LOG_LEVELS[0]).await;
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
