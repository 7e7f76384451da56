//! Probes of the HTTP transports. Each is an ordinary request with one thing changed in its head.

use std::rc::Rc;

use mcp_conform_suite::client::{UNKNOWN_VERSION, ping_method};
use mcp_conform_suite::http::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LAST_EVENT_ID, Overrides, SESSION_ID, VERSION,
};
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::{Outgoing, Sent};
use serde_json::Value;

use crate::run::client::Client;
use crate::run::connection::Ticket;

const FOREIGN_HOST: &str = "mcp-conform.invalid";
const MADE_UP_ID: &str = "00000000-0000-4000-8000-000000000000";

fn is_streamable(client: &Client) -> bool {
    client.transport() == TransportKind::StreamableHttp
}

/// Makes a request with this head, and waits for the response.
pub async fn ask(
    client: &mut Client,
    method: &str,
    params: &Value,
    overrides: Overrides,
) -> Option<Ticket> {
    let request = client.build(None, method, params.clone()).await?;
    client.exchange_over_http(Outgoing::json(request).over_http(overrides)).await
}

pub fn status(ticket: &Ticket) -> u16 {
    ticket.sent().http.as_ref().map_or(0, |transfer| transfer.status())
}

/// The session id that came with the response.
pub fn issued_session(ticket: &Ticket) -> Option<&str> {
    ticket.sent().http.as_ref()?.response_header(SESSION_ID)
}

/// A host's first request, made again from outside the session.
pub async fn initialize(client: &mut Client, overrides: Overrides) -> Option<Ticket> {
    let mut request = client.build(None, "initialize", Value::Null).await?;
    request["params"] = client.persona().handshake(Revision::NEWEST_HANDSHAKE.as_str());
    let overrides = overrides.without(SESSION_ID).without(VERSION);
    client.exchange_over_http(Outgoing::json(request).over_http(overrides)).await
}

/// Pings once for each of `heads`, side by side, and waits for the responses.
async fn ping_with(client: &mut Client, heads: impl IntoIterator<Item = Overrides>) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    for overrides in heads {
        if let Some(ping) = client.build(None, ping_method(client.revision()), Value::Null).await {
            tickets.extend(client.write(Outgoing::json(ping).over_http(overrides)).await);
        }
    }
    for ticket in &tickets {
        client.await_response(ticket).await;
    }
    tickets
}

/// Shows the rules how the server takes a host's head just now, to compare the others with.
async fn ping_plainly(client: &mut Client) {
    ping_with(client, [Overrides::default()]).await;
}

pub fn header(name: &str, value: &str) -> Overrides {
    Overrides::default().with(name, value)
}

/// Heads as other hosts spell them. Each has a connection of its own, so they also reach several
/// workers, if there are several.
pub async fn spellings(client: &mut Client) {
    if !is_streamable(client) {
        return;
    }
    let heads = [
        header(ACCEPT, "text/event-stream,application/json"),
        header(ACCEPT, "application/json;q=0.9, text/event-stream;q=0.8, */*;q=0.1"),
        header(CONTENT_TYPE, "application/json; charset=utf-8"),
        header("content-type", "application/json"),
        header(ACCEPT_ENCODING, "identity"),
        header("Transfer-Encoding", "chunked"),
    ];
    ping_with(client, heads).await;
}

/// Resumes a finished stream, after which others have had events too, and opens a second GET
/// stream.
pub async fn streams(client: &mut Client) {
    if !is_streamable(client) || client.revision().is_stateless() {
        return;
    }
    let session = client.session();
    let Some(http) = &session.http else { return };
    let is_finished = |sent: &&Rc<Sent>| {
        sent.is_legal() && sent.method() != "initialize" && sent.answer.get().is_some()
    };
    let has_ids = |sent: &&Rc<Sent>| http.event_ids(sent.serial).next().is_some();
    let mut finished = session.history.iter().filter(is_finished).filter(has_ids);
    // The oldest has the most behind it, and the latest is the least likely to be forgotten.
    let chosen = [finished.next(), finished.next_back()].into_iter().flatten();
    let ids = chosen.flat_map(|sent| http.event_ids(sent.serial).take(2));
    let resumptions: Vec<_> =
        ids.map(|id| Overrides::method("GET").with(LAST_EVENT_ID, id)).collect();
    for resumption in resumptions {
        client.request("ping", Value::Null).await;
        client.exchange_over_http(Outgoing::bodiless(resumption)).await;
    }
    if client.session().http.as_ref().is_some_and(|http| http.is_listening()) {
        client.write(Outgoing::bodiless(Overrides::method("GET"))).await;
    }
    client.request("ping", Value::Null).await;
}

/// Another client comes and goes while this one is connected.
pub async fn second_client(client: &mut Client) {
    let Some(own) = client.session().http.as_ref().and_then(|http| http.session_id.clone()) else {
        return;
    };
    let Some(ticket) = initialize(client, Overrides::default()).await else { return };
    // A server with room for one session has now ended ours, which is no harm of the DELETE.
    client.request("ping", Value::Null).await;
    if let Some(id) = issued_session(&ticket).filter(|id| *id != own && !client.is_down()) {
        let end = Outgoing::bodiless(Overrides::method("DELETE").with(SESSION_ID, id));
        client.exchange_over_http(end).await;
        // The harm that a DELETE does may take a moment to show.
        for _ in 0..3 {
            if client.session().http.as_ref().is_some_and(|http| http.ended_other.is_some()) {
                ping_with(client, [header(SESSION_ID, id)]).await;
                client.request("ping", Value::Null).await;
            }
        }
    }
}

pub async fn origins(client: &mut Client) {
    let Some(address) = client.session().http.as_ref().map(|http| http.address.clone()) else {
        return;
    };
    let origin = |host: &str| header("Origin", &format!("http://{host}"));
    ping_plainly(client).await;
    ping_with(client, [origin(FOREIGN_HOST)]).await;
    if !address.is_local() {
        return;
    }
    // These pass a check that looks only at the start of the origin.
    for name in ["localhost", "127.0.0.1"] {
        ping_with(client, [origin(&format!("{name}.{FOREIGN_HOST}"))]).await;
    }
    if !client.revision().is_stateless() {
        let listen = Overrides { method: Some("GET".into()), ..origin(FOREIGN_HOST) };
        client.exchange_over_http(Outgoing::bodiless(listen)).await;
    }
    // A proxy would replace the Host header, or go by it.
    if !address.proxied {
        ping_with(client, [origin(FOREIGN_HOST).with("Host", FOREIGN_HOST)]).await;
        ping_with(client, [header("Host", FOREIGN_HOST)]).await;
    }
}

pub async fn sessions(client: &mut Client) {
    if !is_streamable(client) {
        return;
    }
    ping_plainly(client).await;
    if client.revision().is_stateless() {
        // Only a server that refuses the handshake has to turn away the traffic of sessions.
        let reply =
            initialize(client, Overrides::default()).await.and_then(|ticket| ticket.reply());
        if reply.is_none_or(|exchange| !exchange.succeeded()) {
            for method in ["GET", "DELETE"] {
                client.exchange_over_http(Outgoing::bodiless(Overrides::method(method))).await;
            }
            ping_with(client, [header(SESSION_ID, MADE_UP_ID).with(LAST_EVENT_ID, "1")]).await;
        }
        ping_with(client, [Overrides::default().without(VERSION)]).await;
        return;
    }
    if client.session().http.as_ref().is_some_and(|http| http.session_id.is_some()) {
        ping_with(client, [Overrides::default().without(SESSION_ID)]).await;
        ping_with(client, [header(SESSION_ID, MADE_UP_ID)]).await;
    }
    if client.revision() >= Revision::V20250618 {
        let bare = ping_with(client, [Overrides::default().without(VERSION)]).await.pop();
        // A refusal is right if the server lacks the revision that it should then assume.
        if bare.is_some_and(|bare| bare.reply().is_none_or(|reply| !reply.succeeded())) {
            ping_with(client, [header(VERSION, Revision::V20250326.as_str())]).await;
        }
        for version in [UNKNOWN_VERSION, "latest"] {
            ping_with(client, [header(VERSION, version)]).await;
        }
    }
}
