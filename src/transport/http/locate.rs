//! First contact with a URL: which transport answers there or, if none does, what answers instead.

use std::time::Duration;

use mcp_conform_suite::client::{self, Persona};
use mcp_conform_suite::http::{
    self, ACCEPT, CONTENT_TYPE, EVENT_STREAM, JSON, JSON_OR_STREAM, Response, SESSION_ID, mirror,
};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::{CannotTest, Excerpt, Source, TransportKind};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::wire::sse;
use memchr::memmem;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

use super::request::HttpRequest;
use super::server::HttpServer;
use crate::timing;

const BODY_READ: usize = 256 << 10;

struct Contact {
    head: Response,
    body: Vec<u8>,
    /// The body neither ended nor told anything in time.
    stalled: bool,
}

pub async fn locate(server: &HttpServer) -> Result<(Url, TransportKind), CannotTest> {
    let began = Instant::now();
    let (mut url, mut redirects) = (server.address.url.clone(), 0);
    loop {
        let answer = sound(server, &url).await;
        // The port of a server that we started may be open before all behind it is ready.
        let is_starting = server.launched.is_some()
            && began.elapsed() < server.timeout
            && answer.as_ref().is_ok_and(|answer| matches!(answer.head.status, 502 | 503));
        if is_starting {
            sleep(timing::GATEWAY_POLL).await;
            continue;
        }
        let answer = answer?;
        if let Some(next) = answer.redirect(&url)? {
            (url, redirects) = (next, redirects + 1);
            if redirects > server.limits.redirects {
                let cause =
                    format!("the URL redirects more than {} times", server.limits.redirects);
                return Err(answer.reason(
                    cause,
                    "Look for a loop between the server and its proxy, as over a trailing slash.",
                ));
            }
        } else if let Some(transport) = identify(server, &url, &answer).await? {
            return Ok((url, transport));
        } else {
            return Err(explain(server, &url, &answer).await);
        }
    }
}

/// A ping is tried first, since it opens no session, and some servers have room for only one.
async fn sound(server: &HttpServer, url: &Url) -> Result<Contact, CannotTest> {
    match ask(
        server,
        &post(server, url, "ping", Value::Null),
        timing::GUESSED_ENDPOINT.min(server.timeout),
    )
    .await
    {
        Ok(answer) if answer.is_protocol() && matches!(answer.head.status, 200 | 400) => Ok(answer),
        _ => ask(server, &initialize(server, url), server.timeout).await,
    }
}

async fn identify(
    server: &HttpServer,
    url: &Url,
    answer: &Contact,
) -> Result<Option<TransportKind>, CannotTest> {
    let status = answer.head.status;
    if matches!(status, 401 | 403) {
        let reason = server.lock_out(&answer.head);
        return Err(reason);
    }
    if answer.stalled {
        let what = if answer.head.is_stream() { "an event stream" } else { "a body" };
        let cause = format!(
            "the server answered `initialize` with {what} that gave no reply and did \
             not end within the time-out"
        );
        return Err(answer.reason(
            cause,
            "Send the reply and end the response. Behind a proxy, switch its buffering off.",
        ));
    }
    if answer.head.is_success() && !has_endpoint(&answer.body) {
        let is_other =
            !answer.body.is_empty() && !answer.head.is_stream() && !has_reply(&answer.body);
        let is_endless = answer.body.len() >= BODY_READ && answer.head.headers.is_of_type(JSON);
        if !is_other || is_endless {
            return Ok(Some(TransportKind::StreamableHttp));
        }
    }
    if status >= 500 && !answer.is_protocol() {
        return Ok(None);
    }
    let listen = server.request("GET", url).with(ACCEPT, EVENT_STREAM);
    if let Ok(stream) = ask(server, &listen, timing::GUESSED_ENDPOINT.min(server.timeout)).await {
        if stream.head.is_success()
            && stream.head.is_stream()
            && (has_endpoint(&stream.body) || !answer.is_protocol())
        {
            return Ok(Some(TransportKind::Sse));
        }
        if stream.head.status == 401 && !answer.is_protocol() {
            return Err(server.lock_out(&stream.head));
        }
    }
    let is_stateless = async || {
        ask(server, &discover(server, url), timing::GUESSED_ENDPOINT)
            .await
            .is_ok_and(|answer| answer.is_protocol())
    };
    Ok((answer.is_protocol() || is_stateless().await).then_some(TransportKind::StreamableHttp))
}

async fn explain(server: &HttpServer, url: &Url, answer: &Contact) -> CannotTest {
    let status = answer.head.status;
    if status >= 500 || status == 407 {
        let fix = match server.dialer.proxy() {
            Some(proxy) => format!(
                "The request went through the proxy {proxy}. To go around it, add the \
             host to NO_PROXY."
            ),
            None if status == 500 => "Read the server's log.".to_owned(),
            None => "A gateway gives this when the server behind it is down or slow. Read the \
             logs of both."
                .to_owned(),
        };
        return answer.reason(format!("`initialize` got HTTP {status}, and no reply"), &fix);
    }
    let what = match (answer.head.headers.is_of_type("text/html"), answer.head.is_success()) {
        (true, true) => "a web page".to_owned(),
        (false, true) => "something other than JSON-RPC".to_owned(),
        (_, false) => format!("HTTP {status}"),
    };
    let fix = match neighbour(server, url).await {
        Some(other) => format!("Try --url {other}, which answers as one."),
        None if status == 421 => {
            "Allow this name in the server's check of the Host header.".to_owned()
        }
        None => "Check the URL. Most servers have their endpoint at /mcp, and older ones at /sse."
            .to_owned(),
    };
    answer.reason(format!("{} is not an MCP endpoint: it answers with {what}", url.path()), &fix)
}

/// A usual path of the same origin that looks like an endpoint.
async fn neighbour(server: &HttpServer, url: &Url) -> Option<Url> {
    let base = url.path().trim_end_matches('/');
    let mut tried = vec![url.path().to_owned()];
    for path in [
        format!("{base}/mcp"),
        "/mcp".into(),
        format!("{base}/"),
        base.into(),
        format!("{base}/sse"),
        "/sse".into(),
    ] {
        if path.is_empty() || tried.contains(&path) {
            continue;
        }
        let mut other = url.clone();
        other.set_path(&path);
        let request = if path.ends_with("/sse") {
            server.request("GET", &other).with(ACCEPT, EVENT_STREAM)
        } else {
            initialize(server, &other)
        };
        let answer = ask(server, &request, timing::GUESSED_ENDPOINT).await.ok()?;
        let adds_slash = answer
            .redirect(&other)
            .is_ok_and(|next| next.is_some_and(|next| next.path() == format!("{path}/")));
        if answer.is_protocol()
            || has_endpoint(&answer.body)
            || answer.head.status == 401
            || (adds_slash && path.ends_with("/mcp"))
        {
            return Some(other);
        }
        tried.push(path);
    }
    None
}

fn post(server: &HttpServer, url: &Url, method: &str, params: Value) -> HttpRequest {
    let body = client::message(Some(1.into()), method, params).to_string().into();
    HttpRequest {
        body,
        ..server.request("POST", url).with(CONTENT_TYPE, JSON).with(ACCEPT, JSON_OR_STREAM)
    }
}

fn initialize(server: &HttpServer, url: &Url) -> HttpRequest {
    post(
        server,
        url,
        "initialize",
        Persona::OffersNothing.handshake(Revision::NEWEST_HANDSHAKE.as_str()),
    )
}

fn discover(server: &HttpServer, url: &Url) -> HttpRequest {
    let mut params = Value::Null;
    Persona::OffersNothing.add_meta(&mut params, Revision::NEWEST);
    let method = "server/discover";
    post(server, url, method, params)
        .with(http::VERSION, Revision::NEWEST.as_str())
        .with(mirror::METHOD, method)
}

/// Makes a request, and notes the session that it may have opened.
async fn ask(
    server: &HttpServer,
    request: &HttpRequest,
    patience: Duration,
) -> Result<Contact, CannotTest> {
    let mut sending = std::pin::pin!(server.send(request));
    let mut limit = Instant::now() + patience;
    let mut reply = loop {
        match timeout_at(limit, &mut sending).await {
            Ok(reply) => break reply?,
            Err(_) if server.paused_until.get() + patience > limit => {
                limit = server.paused_until.get() + patience
            }
            Err(_) => {
                let cause =
                    format!("{} sent no response within the time-out", server.dialer.authority());
                return Err(CannotTest::new(cause)
                    .fix("Check that this is the server's port, or raise --timeout."));
            }
        }
    };
    let is_stream = reply.head.is_stream();
    let tells = |body: &[u8]| is_stream && (has_reply(body) || has_endpoint(body));
    let stalled =
        timeout_at(limit.max(server.paused_until.get() + patience), reply.peek(BODY_READ, tells))
            .await
            .is_err();
    let answer =
        Contact { head: reply.head.clone(), body: std::mem::take(&mut reply.peeked), stalled };
    if let Some(id) = answer.head.headers.get(SESSION_ID) {
        server.leftover_sessions.borrow_mut().push((request.url.clone(), id.to_owned()));
    }
    Ok(answer)
}

fn has_reply(body: &[u8]) -> bool {
    ["\"jsonrpc\"", "\"protocolVersion\""]
        .iter()
        .any(|key| memmem::find(body, key.as_bytes()).is_some())
}

fn has_endpoint(mut body: &[u8]) -> bool {
    let mut parser = sse::Parser::default();
    std::iter::from_fn(|| parser.read(&mut body)).any(|event| event.kind == b"endpoint")
}

impl Contact {
    fn is_protocol(&self) -> bool {
        let value: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        value.member("jsonrpc").is_some() || (self.head.is_stream() && has_reply(&self.body))
    }

    /// Where a redirect leads, if a POST may follow it with its credentials.
    fn redirect(&self, url: &Url) -> Result<Option<Url>, CannotTest> {
        if !(300..400).contains(&self.head.status) {
            return Ok(None);
        }
        let location = self.head.headers.get("Location");
        let Some(next) = location.and_then(|location| url.join(location).ok()) else {
            return Ok(None);
        };
        let why = match self.head.status {
            _ if next.origin() != url.origin() => {
                "another origin, where no request of ours goes unasked"
            }
            307 | 308 => return Ok(Some(next)),
            _ => "with a status that turns a POST into a GET",
        };
        let cause = format!("the URL redirects to {next}, {why}");
        Err(self.reason(
            cause,
            &format!("If that is the server, and not a page for signing in, try --url {next}"),
        ))
    }

    fn reason(&self, cause: String, fix: &str) -> CannotTest {
        let body = Some(self.body.trim_ascii()).filter(|body| !body.is_empty());
        let body = body.map(|body| Excerpt::new(Source::Received, body));
        let evidence = [self.head.excerpt("", "")].into_iter().chain(body).collect();
        CannotTest { evidence, ..CannotTest::new(cause).fix(fix) }
    }
}
