//! Subscribes to all that a server offers, in either lifecycle.

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL};
use mcp_conform_suite::session::{Kind, Outgoing, Session};
use serde_json::{Value, json};

use super::rounds::complete;
use super::sample::{call_if_sampled, with_meta};
use crate::run::client::Client;
use crate::run::connection::Ticket;
use crate::timing;

const MAX_WATCHED: usize = 12;

fn watched(session: &Session) -> Vec<String> {
    let uris = session.catalog.usable(Kind::Resources).filter_map(|item| item.key());
    let count = if session.declares("resources.subscribe") { MAX_WATCHED } else { 0 };
    uris.take(count).map(str::to_owned).collect()
}

pub async fn open(client: &mut Client) {
    let uris = watched(client.session());
    if !client.revision().is_stateless() {
        // The first comes twice, as it does when a host opens a resource in two places.
        for uri in uris.iter().chain(uris.first()) {
            client.request("resources/subscribe", json!({"uri": uri})).await;
        }
        return;
    }
    let everything = json!({
        "toolsListChanged": true,
        "promptsListChanged": true,
        "resourcesListChanged": true,
        "resourceSubscriptions": uris,
    });
    if listen(client, None, &everything, None).await.is_none() {
        return;
    }
    // Two subscriptions want the same, and each kind is both declined and left out. A log level
    // must bring no logs here.
    let tools = json!({
        "toolsListChanged": true,
        "promptsListChanged": false,
        "resourcesListChanged": false,
        "resourceSubscriptions": [],
    });
    let level = client.session().declares("logging").then_some(LOG_LEVELS[0]);
    listen(client, Some("tool-changes".into()), &tools, level).await;
    let prompts = json!({"promptsListChanged": true, "toolsListChanged": false});
    listen(client, None, &prompts, None).await;
    listen(client, None, &json!({}), None).await;
    if let Some(ticket) = listen(client, None, &everything, None).await {
        client.cancel(&ticket);
        client.sync().await;
    }
}

/// `None` unless the subscription is acknowledged and still open.
async fn listen(
    client: &mut Client,
    id: Option<Value>,
    filter: &Value,
    log_level: Option<&str>,
) -> Option<Ticket> {
    let params = with_meta(&json!({"notifications": filter}), META_LOG_LEVEL, log_level.into());
    let request = client.build(id, "subscriptions/listen", params).await?;
    let id = request["id"].clone();
    let ticket = client.write(Outgoing::json(request)).await?;
    let is_acknowledged = |session: &Session| {
        session.subscriptions.get(&id).is_some_and(|one| one.acknowledged.is_some())
    };
    let patience = timing::longest_patience(client.config().settings.timeout);
    let heard = client
        .wait_for(patience, |this| ticket.is_settled() || is_acknowledged(this.session()))
        .await;
    (heard && !ticket.is_settled()).then_some(ticket)
}

/// Ends the subscriptions of a handshake session, and changes their resources once more.
pub async fn unsubscribe(client: &mut Client) {
    if client.revision().is_stateless() {
        return;
    }
    let uris = watched(client.session());
    for uri in uris.iter().chain(uris.first()) {
        client.request("resources/unsubscribe", json!({"uri": uri})).await;
    }
    for tool in client.tools() {
        if let Some(params) = call_if_sampled(client, &tool, |_, it| it.updates_resource.get()) {
            complete(client, "tools/call", params).await;
        }
    }
}
