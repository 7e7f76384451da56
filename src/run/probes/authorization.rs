//! Probes of a protected server: its ordinary requests again, with no token, a made-up one, or
//! that of a second user.

use std::rc::Rc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use mcp_conform_suite::client::{self, ping_method};
use mcp_conform_suite::http::{AUTHORIZATION, OTHER_USER, Overrides, SESSION_ID, challenge};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::session::{Exchange, Outgoing, Sent};
use serde_json::{Value, json};

use super::http::{ask, header, initialize, issued_session, other_verbs, status};
use super::rounds::{about_task, allow_task, cancel_task, start};
use crate::run::client::Client;
use crate::run::connection::Ticket;
use crate::server::Access;

/// A server may protect only some of its tools.
const TOOLS_PROBED: usize = 8;
/// What only reads, and so may be asked again.
const READING: [&str; 8] = [
    "tools/list",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "completion/complete",
    "tasks/list",
];

fn no_token() -> Overrides {
    Overrides::default().without(AUTHORIZATION)
}

/// A JWT that has the right form and no signature. It claims nobody's name and no rights.
fn unsigned_token() -> Overrides {
    let parts = [
        json!({"alg": "none", "typ": "JWT"}),
        json!({"iss": "https://mcp-conform.invalid", "sub": MISSING, "exp": 4_102_444_800_u64}),
    ];
    let [head, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    header(AUTHORIZATION, &format!("Bearer {head}.{claims}."))
}

fn is_refused(ticket: &Ticket) -> bool {
    matches!(status(ticket), 401 | 403)
}

pub async fn tokens(client: &mut Client) {
    if !client.session().http.as_ref().is_some_and(|http| http.address.has_token()) {
        // The server may want a token for only some requests.
        let is_challenged =
            |sent: &&Rc<Sent>| sent.http.as_ref().is_some_and(|it| it.status() == 401);
        if let Some(refusal) = client.session().history.iter().find(is_challenged).cloned() {
            seek_metadata(client, &refusal).await;
        }
        return;
    }
    let requests = requests(client);
    let mut is_protected = probe_auth(client).await;
    // A greeting that was served may have taken the place of our session.
    client.sync().await;
    for (method, params) in requests {
        let Some(ticket) = ask(client, &method, &params, no_token()).await else { continue };
        if is_refused(&ticket) && !std::mem::replace(&mut is_protected, true) {
            seek_metadata(client, ticket.sent()).await;
        }
        if is_protected {
            ask(client, &method, &params, unsigned_token()).await;
        }
    }
    let has_verbs =
        client.transport() == TransportKind::StreamableHttp && !client.revision().is_stateless();
    if is_protected && has_verbs {
        other_verbs(client, &[no_token(), unsigned_token()]).await;
    }
}

/// One request of each kind that is harmless to repeat.
fn requests(client: &mut Client) -> Vec<(String, Value)> {
    let history = &client.session().history;
    let worked = |method: &str| {
        let suits =
            |sent: &Sent| sent.method() == method && sent.is_legal() && sent.has_succeeded();
        history.iter().find(|sent| suits(sent)).map(|sent| {
            let mut params = sent.params().clone();
            params.as_object_mut().map(|params| params.shift_remove("_meta"));
            params
        })
    };
    let listed = client.first_list().map(|kind| kind.method());
    let mut requests: Vec<_> = (READING.into_iter())
        .filter_map(|method| {
            let params = worked(method).or((Some(method) == listed).then_some(Value::Null))?;
            Some((method.to_owned(), params))
        })
        .collect();
    let tools = client.tools().into_iter().filter(|tool| !client.may_harm_user(tool));
    let mut calls: Vec<_> =
        tools.filter_map(|tool| client.plain_call(&tool)).take(TOOLS_PROBED).collect();
    // Where no tool may be called, a guard in front of all of them still shows.
    if calls.is_empty() && client.session().declares("tools") {
        client.make_up(MadeUp::missing());
        calls.push(json!({"name": MISSING, "arguments": {}}));
    }
    requests.extend(calls.into_iter().map(|params| ("tools/call".to_owned(), params)));
    if requests.is_empty() {
        requests.push((ping_method(client.revision()).to_owned(), Value::Null));
    }
    requests
}

/// A second user asks for a task that this session has made: in a session of its own, and in ours.
pub async fn other_user(client: &mut Client) {
    let Access::Http { endpoint, .. } = &client.config().target.access else { return };
    if endpoint.other_token.is_none() || client.transport() != TransportKind::StreamableHttp {
        return;
    }
    let session = client.session();
    let is_stateless = client.revision().is_stateless();
    // Only a task whose result its owner gets can show that another user does not.
    let telling = if is_stateless { "tasks/get" } else { "tasks/result" };
    let creation = |sent: &Rc<Sent>| session.tasks.creation(sent.params().field("taskId")).cloned();
    let history = || session.history.iter().rev();
    let mut answered = history().filter(|sent| sent.method() == telling && sent.has_succeeded());
    let finished = answered.find_map(creation);
    let has_result = finished.is_some() && !is_stateless;
    let Some(creation) = finished.or_else(|| history().find_map(creation)) else { return };
    let about = about_task(client, creation.task().field("taskId"));
    let other = header(AUTHORIZATION, OTHER_USER);
    let mut heads = vec![other.clone()];
    if session.http.as_ref().is_some_and(|http| http.session_id.is_some())
        && let Some(opened) = initialize(client, other.clone()).await
        && let Some(id) = issued_session(&opened)
    {
        let apart = other.with(SESSION_ID, id);
        let ready = client::message(None, "notifications/initialized", Value::Null);
        client.exchange_over_http(Outgoing::json(ready).over_http(apart.clone())).await;
        heads.insert(0, apart);
    }
    // It shows that the task is still there.
    client.request("tasks/get", about.clone()).await;
    for head in &heads {
        ask(client, "tasks/get", &about, head.clone()).await;
        if has_result {
            ask(client, "tasks/result", &about, head.clone()).await;
        }
        if !is_stateless && client.session().declares("tasks.list") {
            ask(client, "tasks/list", &Value::Null, head.clone()).await;
        }
    }
    if is_stateless || client.session().declares("tasks.cancel") {
        cancel_as_other(client, &creation, &heads).await;
    }
    if let Some(apart) = heads.into_iter().find(|head| head.sets(SESSION_ID)) {
        let end = Overrides { method: Some("DELETE".into()), ..apart };
        client.exchange_over_http(Outgoing::bodiless(end)).await;
    }
}

/// Only a task that still runs can be cancelled, so another like `model` is made for that.
async fn cancel_as_other(client: &mut Client, model: &Exchange, heads: &[Overrides]) {
    let tool = model.request.tool.as_ref().filter(|tool| !client.may_harm_user(tool));
    let Some(mut params) = tool.and_then(|tool| client.plain_call(tool)) else { return };
    allow_task(client, &mut params);
    let creation = start(client, "tools/call", params).await;
    let Some(creation) = creation.filter(|it| it.task().text("taskId").is_some()) else { return };
    let about = about_task(client, creation.task().field("taskId"));
    for head in heads {
        if client.revision().is_stateless() {
            let mut update = about.clone();
            update["inputResponses"] = json!({});
            ask(client, "tasks/update", &update, head.clone()).await;
        }
        ask(client, "tasks/cancel", &about, head.clone()).await;
    }
    cancel_task(client, &creation).await;
}

/// Begins as a host does that has no token, and follows the challenge to the server's metadata.
/// Returns whether the greeting needs a token.
pub async fn probe_auth(client: &mut Client) -> bool {
    let Some(refusal) = greet(client, no_token()).await else { return false };
    if is_granted(&refusal) {
        return false;
    }
    // With another status the server may be refusing any second client.
    if !is_refused(&refusal)
        && client.transport() != TransportKind::Sse
        && !greet(client, Overrides::default()).await.is_some_and(|it| is_granted(&it))
    {
        return false;
    }
    seek_metadata(client, refusal.sent()).await;
    let opaque = header(AUTHORIZATION, "Bearer mcp-conform-made-up-token");
    for overrides in [opaque, unsigned_token(), header(AUTHORIZATION, "Bearer")] {
        greet(client, overrides).await;
    }
    true
}

fn is_granted(ticket: &Ticket) -> bool {
    (200..300).contains(&status(ticket))
        && ticket.reply().is_none_or(|reply| reply.reply.value().member("error").is_none())
}

async fn seek_metadata(client: &mut Client, refusal: &Sent) {
    let response = refusal.http.as_ref().and_then(|transfer| transfer.response.get());
    let (Some(response), Some(http)) = (response, &client.session().http) else { return };
    for path in challenge::metadata_paths(response, &http.address.url) {
        let document =
            Outgoing::bodiless(Overrides { path: Some(path), ..Overrides::method("GET") });
        let ticket = client.exchange_over_http(document).await;
        if ticket.is_some_and(|ticket| is_granted(&ticket)) {
            break;
        }
    }
}

async fn greet(client: &mut Client, overrides: Overrides) -> Option<Ticket> {
    if client.transport() == TransportKind::Sse {
        let get = Overrides { method: Some("GET".into()), ..overrides };
        client.exchange_over_http(Outgoing::bodiless(get)).await
    } else if client.revision().is_stateless() {
        ask(client, ping_method(client.revision()), &Value::Null, overrides).await
    } else {
        initialize(client, overrides).await
    }
}
