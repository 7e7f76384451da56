//! Uses the features that the official conformance suite names, where the server has them.

use mcp_conform_suite::client::{META_CAPABILITIES, META_LOG_LEVEL};
use mcp_conform_suite::reference::{REFERENCES, Reference};
use mcp_conform_suite::session::Kind;
use serde_json::json;

use super::rounds::complete;
use crate::run::client::Client;

pub async fn use_reference_features(client: &mut Client) {
    for reference in REFERENCES.iter() {
        if !reference.is_offered(client.session()) {
            continue;
        }
        match reference.changes.as_deref() {
            Some(list) => change_list(client, reference, list).await,
            None => use_once(client, reference).await,
        }
    }
}

async fn use_once(client: &mut Client, reference: &Reference) {
    let mut params = reference.params.clone();
    params["_meta"] = json!({"progressToken": format!("reference-{}", reference.name())});
    if let Some(capabilities) = &reference.capabilities {
        params["_meta"][META_CAPABILITIES] = capabilities.clone();
    }
    if reference.logs > 0 && client.revision().is_stateless() {
        params["_meta"][META_LOG_LEVEL] = "debug".into();
    } else if reference.logs > 0 && client.session().declares("logging") {
        client.request("logging/setLevel", json!({"level": "debug"})).await;
    }
    complete(client, &reference.method, params).await;
}

/// Has the server change a list while a subscription waits for that.
async fn change_list(client: &mut Client, reference: &Reference, list: &str) {
    if !client.session().declares(&format!("{list}.listChanged")) {
        return;
    }
    let filter = json!({"notifications": {format!("{list}ListChanged"): true}});
    let Some(stream) = client.send("subscriptions/listen", filter).await else { return };
    client.sync().await;
    let changed = complete(client, &reference.method, reference.params.clone()).await;
    let kind = Kind::listed_by(&format!("{list}/list"));
    if let Some(kind) = kind.filter(|_| changed.is_some()) {
        client.list(kind).await;
    }
    if !stream.is_settled() {
        client.cancel(&stream);
    }
}
