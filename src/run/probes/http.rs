//! Probes of the HTTP transports. Each is an ordinary request with one thing changed in its head.

use std::rc::Rc;

use mcp_conform_suite::client::{UNKNOWN_VERSION, message, ping_method};
use mcp_conform_suite::http::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LAST_EVENT_ID, Overrides, SESSION_ID, VERSION,
};
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::{Outgoing, Sent, Tool};
use serde_json::Value;

use crate::run::client::Client;
use crate::run::connection::Ticket;
use crate::timing::ToolSpeed;

const FOREIGN_HOST: &str = "mcp-conform.invalid";
const UNKNOWN_NOTIFICATION: &str = "notifications/mcp-conform/no-such-notification";
const LATER_VERSION: &str = "2999-01-01";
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

/// A ping, and other kinds of request that the server serves just now, which shows the rules how it
/// takes a host's head. Each may have code of its own in the server.
pub async fn typical_requests(client: &mut Client) -> Vec<(&'static str, Value)> {
    ping_with(client, [Overrides::default()]).await;
    let is_cheap = |tool: &Rc<Tool>| {
        client.is_uncapped(tool)
            && !client.may_harm_user(tool)
            && matches!(client.speed(tool), ToolSpeed::Instant | ToolSpeed::Noticeable)
    };
    let call = client.tools().into_iter().filter(is_cheap).find_map(|it| client.plain_call(&it));
    let list = client.first_list().map(|kind| (kind.method(), Value::Null));
    let mut requests = vec![(ping_method(client.revision()), Value::Null)];
    for (method, params) in list.into_iter().chain(call.map(|call| ("tools/call", call))) {
        if client.request(method, params.clone()).await.is_some_and(|it| it.error().is_none()) {
            requests.push((method, params));
        }
    }
    requests
}

/// Makes the requests with a faulty head, until one is served. Returns whether all were refused.
pub async fn refuses_all(
    client: &mut Client,
    requests: &[(&str, Value)],
    head: &Overrides,
) -> bool {
    for (method, params) in requests {
        if ask(client, method, params, head.clone()).await.is_none_or(|it| status(&it) < 400) {
            return false;
        }
    }
    true
}

/// A request that has no body.
async fn send_verb(client: &mut Client, verb: &str, head: Overrides) -> Option<Ticket> {
    let head = Overrides { method: Some(verb.to_owned()), ..head };
    client.exchange_over_http(Outgoing::bodiless(head)).await
}

/// Tries faulty heads on GET and DELETE.
pub async fn other_verbs(client: &mut Client, heads: &[Overrides]) {
    for head in heads {
        let listen = send_verb(client, "GET", head.clone()).await;
        // The session has its one stream already, so another session must show who may open one.
        if listen.is_some_and(|ticket| status(&ticket) == 409)
            && let Some(opened) = initialize(client, Overrides::default()).await
            && let Some(id) = issued_session(&opened)
        {
            send_verb(client, "GET", head.clone().with(SESSION_ID, id)).await;
        }
    }
    for head in heads {
        if client.session().http.as_ref().is_some_and(|http| http.session_id.is_some()) {
            send_verb(client, "DELETE", head.clone()).await;
        }
        if client.session().http.as_ref().is_some_and(|http| http.ended) {
            return client.renew_session().await;
        }
    }
}

/// A head that has the names of all its headers in lower case.
pub fn lower_case() -> Overrides {
    header("content-type", "application/json")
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
        lower_case(),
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
    // The oldest has the most behind it, and the last but one is the least likely to be forgotten.
    let chosen = [finished.next(), finished.nth_back(1)].into_iter().flatten();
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
        let has_ended = |client: &Client| {
            client.session().http.as_ref().is_some_and(|it| it.ended_other.is_some())
        };
        send_verb(client, "DELETE", header(SESSION_ID, id)).await;
        // The harm that a DELETE does may take a moment to show.
        for _ in 0..3 {
            if has_ended(client) {
                ping_with(client, [header(SESSION_ID, id)]).await;
                client.request("ping", Value::Null).await;
            }
        }
        for verb in ["GET", "DELETE"] {
            if has_ended(client) {
                send_verb(client, verb, header(SESSION_ID, id)).await;
            }
        }
    }
}

pub async fn origins(client: &mut Client) {
    let Some(address) = client.session().http.as_ref().map(|http| http.address.clone()) else {
        return;
    };
    let origin = |host: &str| header("Origin", &format!("http://{host}"));
    let requests = typical_requests(client).await;
    let is_checked = refuses_all(client, &requests, &origin(FOREIGN_HOST)).await;
    if is_checked && !client.revision().is_stateless() {
        if is_streamable(client) {
            initialize(client, origin(FOREIGN_HOST)).await;
        }
        let notification = Outgoing::json(message(None, UNKNOWN_NOTIFICATION, Value::Null));
        client.exchange_over_http(notification.over_http(origin(FOREIGN_HOST))).await;
        other_verbs(client, &[origin(FOREIGN_HOST)]).await;
    }
    if !address.is_local() {
        return;
    }
    // These pass a check that looks only at the start of the origin.
    for name in ["localhost", "127.0.0.1"] {
        ping_with(client, [origin(&format!("{name}.{FOREIGN_HOST}"))]).await;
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
    let requests = typical_requests(client).await;
    if client.revision().is_stateless() {
        return session_traffic(client, &requests).await;
    }
    if client.session().http.as_ref().is_some_and(|http| http.session_id.is_some()) {
        let bare = Overrides::default().without(SESSION_ID);
        if refuses_all(client, &requests, &bare).await {
            send_verb(client, "GET", bare.clone()).await;
            send_verb(client, "DELETE", bare).await;
        }
        ping_with(client, [header(SESSION_ID, MADE_UP_ID)]).await;
    }
    if client.revision() >= Revision::V20250618 {
        let bare = ping_with(client, [Overrides::default().without(VERSION)]).await.pop();
        // A refusal is right if the server lacks the revision that it should then assume.
        if bare.is_some_and(|bare| bare.reply().is_none_or(|reply| !reply.succeeded())) {
            ping_with(client, [header(VERSION, Revision::V20250326.as_str())]).await;
        }
        let unknown = header(VERSION, UNKNOWN_VERSION);
        let is_checked = refuses_all(client, &requests, &unknown).await;
        for version in [LATER_VERSION, "latest"] {
            ping_with(client, [header(VERSION, version)]).await;
        }
        if is_checked {
            other_verbs(client, &[unknown]).await;
        }
    }
}

/// What a client of an earlier revision sends, to a stateless server.
async fn session_traffic(client: &mut Client, requests: &[(&str, Value)]) {
    let unversioned = Overrides::default().without(VERSION);
    let reply = initialize(client, Overrides::default()).await.and_then(|ticket| ticket.reply());
    // Only a server that refuses the handshake has to turn the rest away.
    if reply.is_some_and(|exchange| exchange.succeeded()) {
        ping_with(client, [unversioned]).await;
        return;
    }
    let in_session = header(SESSION_ID, MADE_UP_ID).with(LAST_EVENT_ID, "1");
    for verb in ["GET", "DELETE"] {
        for head in [Overrides::default(), in_session.clone()] {
            send_verb(client, verb, head).await;
        }
    }
    for (method, params) in requests {
        ask(client, method, params, in_session.clone()).await;
    }
    refuses_all(client, requests, &unversioned).await;
}
