//! First contact with a URL: which transport answers there or, if none does, what answers instead.

use std::time::Duration;

use mcp_conform_suite::client::{self, Persona};
use mcp_conform_suite::http::{
    self, ACCEPT, CONTENT_TYPE, EVENT_STREAM, JSON, JSON_OR_STREAM, Response, SESSION_ID, mirror,
};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::{Excerpt, Obstacle, Source, Transport};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::wire::sse;
use memchr::memmem;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

use super::call::Call;
use super::site::Site;

const BODY_READ: usize = 256 << 10;
/// How long a guess may take, such as another path.
const GUESS: Duration = Duration::from_secs(2);
const GATEWAY_POLL: Duration = Duration::from_millis(100);

struct Answer {
    head: Response,
    body: Vec<u8>,
    /// The body neither ended nor told anything in time.
    stalled: bool,
}

pub async fn locate(site: &Site) -> Result<(Url, Transport), Obstacle> {
    let began = Instant::now();
    let (mut url, mut redirects) = (site.address.url.clone(), 0);
    loop {
        let answer = sound(site, &url).await;
        // The port of a server that we started may be open before all behind it is ready.
        let is_starting = site.launched.is_some()
            && began.elapsed() < site.timeout
            && answer.as_ref().is_ok_and(|answer| matches!(answer.head.status, 502 | 503));
        if is_starting {
            sleep(GATEWAY_POLL).await;
            continue;
        }
        let answer = answer?;
        if let Some(next) = answer.redirect(&url)? {
            (url, redirects) = (next, redirects + 1);
            if redirects > site.limits.redirects {
                let cause = format!("the URL redirects more than {} times", site.limits.redirects);
                return Err(answer.obstacle(
                    cause,
                    "Look for a loop between the server and its proxy, as over a trailing slash.",
                ));
            }
        } else if let Some(transport) = identify(site, &url, &answer).await? {
            return Ok((url, transport));
        } else {
            return Err(explain(site, &url, &answer).await);
        }
    }
}

/// A ping is tried first, since it opens no session, and some servers have room for only one.
async fn sound(site: &Site, url: &Url) -> Result<Answer, Obstacle> {
    match ask(site, &post(site, url, "ping", Value::Null), GUESS.min(site.timeout)).await {
        Ok(answer) if answer.is_protocol() && matches!(answer.head.status, 200 | 400) => Ok(answer),
        _ => ask(site, &initialize(site, url), site.timeout).await,
    }
}

async fn identify(site: &Site, url: &Url, answer: &Answer) -> Result<Option<Transport>, Obstacle> {
    let status = answer.head.status;
    if matches!(status, 401 | 403) {
        let obstacle = site.lock_out(&answer.head);
        return Err(obstacle);
    }
    if answer.stalled {
        let what = if answer.head.is_stream() { "an event stream" } else { "a body" };
        let cause = format!(
            "the server answered `initialize` with {what} that gave no reply and did \
             not end within the time-out"
        );
        return Err(answer.obstacle(
            cause,
            "Send the reply and end the response. Behind a proxy, switch its buffering off.",
        ));
    }
    if answer.head.is_success() && !has_endpoint(&answer.body) {
        let is_other =
            !answer.body.is_empty() && !answer.head.is_stream() && !has_reply(&answer.body);
        let is_endless = answer.body.len() >= BODY_READ && answer.head.headers.is_of_type(JSON);
        if !is_other || is_endless {
            return Ok(Some(Transport::StreamableHttp));
        }
    }
    if status >= 500 && !answer.is_protocol() {
        return Ok(None);
    }
    let listen = site.call("GET", url).with(ACCEPT, EVENT_STREAM);
    if let Ok(stream) = ask(site, &listen, GUESS.min(site.timeout)).await {
        if stream.head.is_success()
            && stream.head.is_stream()
            && (has_endpoint(&stream.body) || !answer.is_protocol())
        {
            return Ok(Some(Transport::Sse));
        }
        if stream.head.status == 401 && !answer.is_protocol() {
            return Err(site.lock_out(&stream.head));
        }
    }
    let is_stateless = async || {
        ask(site, &discover(site, url), GUESS).await.is_ok_and(|answer| answer.is_protocol())
    };
    Ok((answer.is_protocol() || is_stateless().await).then_some(Transport::StreamableHttp))
}

async fn explain(site: &Site, url: &Url, answer: &Answer) -> Obstacle {
    let status = answer.head.status;
    if status >= 500 || status == 407 {
        let fix = match site.dialer.proxy() {
            Some(proxy) => format!(
                "The request went through the proxy {proxy}. To go around it, add the \
             host to NO_PROXY."
            ),
            None if status == 500 => "Read the server's log.".to_owned(),
            None => "A gateway gives this when the server behind it is down or slow. Read the \
             logs of both."
                .to_owned(),
        };
        return answer.obstacle(format!("`initialize` got HTTP {status}, and no reply"), &fix);
    }
    let what = match (answer.head.headers.is_of_type("text/html"), answer.head.is_success()) {
        (true, true) => "a web page".to_owned(),
        (false, true) => "something other than JSON-RPC".to_owned(),
        (_, false) => format!("HTTP {status}"),
    };
    let fix = match neighbour(site, url).await {
        Some(other) => format!("Try --url {other}, which answers as one."),
        None if status == 421 => {
            "Allow this name in the server's check of the Host header.".to_owned()
        }
        None => "Check the URL. Most servers have their endpoint at /mcp, and older ones at /sse."
            .to_owned(),
    };
    answer.obstacle(format!("{} is not an MCP endpoint: it answers with {what}", url.path()), &fix)
}

/// A usual path of the same origin that looks like an endpoint.
async fn neighbour(site: &Site, url: &Url) -> Option<Url> {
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
        let call = match path.ends_with("/sse") {
            true => site.call("GET", &other).with(ACCEPT, EVENT_STREAM),
            false => initialize(site, &other),
        };
        let answer = ask(site, &call, GUESS).await.ok()?;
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

fn post(site: &Site, url: &Url, method: &str, params: Value) -> Call {
    let body = client::message(Some(1.into()), method, params).to_string().into();
    Call { body, ..site.call("POST", url).with(CONTENT_TYPE, JSON).with(ACCEPT, JSON_OR_STREAM) }
}

fn initialize(site: &Site, url: &Url) -> Call {
    post(
        site,
        url,
        "initialize",
        Persona::OffersNothing.handshake(Revision::NEWEST_HANDSHAKE.as_str()),
    )
}

fn discover(site: &Site, url: &Url) -> Call {
    let mut params = Value::Null;
    Persona::OffersNothing.add_meta(&mut params, Revision::NEWEST);
    let method = "server/discover";
    post(site, url, method, params)
        .with(http::VERSION, Revision::NEWEST.as_str())
        .with(mirror::METHOD, method)
}

/// Makes a request, and notes the session that it may have opened.
async fn ask(site: &Site, call: &Call, patience: Duration) -> Result<Answer, Obstacle> {
    let mut sending = std::pin::pin!(site.send(call));
    let mut limit = Instant::now() + patience;
    let mut reply = loop {
        match timeout_at(limit, &mut sending).await {
            Ok(reply) => break reply?,
            Err(_) if site.paused_until.get() + patience > limit => {
                limit = site.paused_until.get() + patience
            }
            Err(_) => {
                let cause =
                    format!("{} sent no response within the time-out", site.dialer.authority());
                return Err(Obstacle::new(cause)
                    .fix("Check that this is the server's port, or raise --timeout."));
            }
        }
    };
    let is_stream = reply.head.is_stream();
    let tells = |body: &[u8]| is_stream && (has_reply(body) || has_endpoint(body));
    let stalled =
        timeout_at(limit.max(site.paused_until.get() + patience), reply.peek(BODY_READ, tells))
            .await
            .is_err();
    let answer =
        Answer { head: reply.head.clone(), body: std::mem::take(&mut reply.peeked), stalled };
    if let Some(id) = answer.head.headers.get(SESSION_ID) {
        site.strays.borrow_mut().push((call.url.clone(), id.to_owned()));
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

impl Answer {
    fn is_protocol(&self) -> bool {
        let value: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        value.member("jsonrpc").is_some() || (self.head.is_stream() && has_reply(&self.body))
    }

    /// Where a redirect leads, if a POST may follow it with its credentials.
    fn redirect(&self, url: &Url) -> Result<Option<Url>, Obstacle> {
        let location =
            self.head.headers.get("Location").filter(|_| (300..400).contains(&self.head.status));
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
        Err(self.obstacle(
            cause,
            &format!("If that is the server, and not a page for signing in, try --url {next}"),
        ))
    }

    fn obstacle(&self, cause: String, fix: &str) -> Obstacle {
        let body = Some(self.body.trim_ascii()).filter(|body| !body.is_empty());
        let body = body.map(|body| Excerpt::new(Source::Received, body));
        let evidence = [self.head.excerpt("", "")].into_iter().chain(body).collect();
        Obstacle { evidence, ..Obstacle::new(cause).fix(fix) }
    }
}
