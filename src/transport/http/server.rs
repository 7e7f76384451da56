//! What all sessions with one HTTP server share: its address, credentials, process and rate limit.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use mcp_conform_suite::http::{
    AUTHORIZATION, Address, Headers, Response, SESSION_ID, header_text, is_loopback,
};
use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use super::dialer::Dialer;
use super::launched::Launched;
use super::request::{Failure, HttpRequest, Reply};
use super::{locate, token};
use crate::server::sandbox::Sandboxes;
use crate::server::{Endpoint, Launch};
use crate::timing;

/// How often in a row we wait for a rate limit to lift.
const LIMITED_TRIES: u32 = 8;

pub struct HttpServer {
    pub address: Rc<Address>,
    pub transport: TransportKind,
    /// The access token that the client-credentials grant gave.
    pub token: Option<String>,
    pub timeout: Duration,
    pub(super) limits: Limits,
    pub(in crate::transport) dialer: Dialer,
    pub(super) launched: Option<Launched>,
    pub(super) given: Headers,
    pub(super) other_token: Option<String>,
    /// No request starts before this, because the server said so.
    pub(super) paused_until: Cell<Instant>,
    /// How many sessions in a row the server has left hanging.
    pub(super) hangs: Cell<u32>,
    /// A request has been served after being told that its session is unknown.
    pub(super) loses_sessions: Cell<bool>,
    /// Each try of a message has been told so.
    pub(super) ends_sessions: Cell<bool>,
    /// The server finds headers only under names in lower case.
    pub(super) lower_case: Cell<bool>,
    /// Sessions that were opened on the way. They are ended last, in case that harms the server.
    pub(super) leftover_sessions: RefCell<Vec<(Url, String)>>,
    /// A request has been refused for its credentials.
    wants_token: Cell<bool>,
    /// No session opens while this is set.
    pub halt: RefCell<Option<Halt>>,
}

/// Why no more can be tested, through no fault of the server.
pub struct Halt {
    pub reason: CannotTest,
    /// A token is wanted, and how the server says so can still be checked.
    pub locked: bool,
}

impl HttpServer {
    /// Starts the server if there is a command for it, and gets a token if there is a client.
    pub async fn new(
        endpoint: &Endpoint,
        launch: Option<&Launch>,
        sandboxes: Option<&Rc<Sandboxes>>,
        timeout: Duration,
        limits: Limits,
    ) -> Result<Self, CannotTest> {
        let mut url = endpoint.url.clone();
        let mut given = Headers::default();
        given.set(AUTHORIZATION, take_login(&mut url).as_deref());
        for (name, value) in &endpoint.headers {
            given.set(name, Some(&header_text(value.as_bytes())));
        }
        let direct = launch.is_some() && is_loopback(&url);
        let dialer = Dialer::new(&url, endpoint.ca_file.as_deref(), direct)?;
        let launched = launch.map(|launch| Launched::new(launch, sandboxes, timeout));
        let mut bound_to = Vec::new();
        if let Some(launched) = &launched {
            launched.ensure_running(&dialer).await?;
            bound_to = launched.bound_to(url.port_or_known_default()).await;
        }
        let mut token = None;
        if let Some(client) = &endpoint.client_credentials {
            let direct = direct && is_loopback(&client.token_url);
            let issuer = Dialer::new(&client.token_url, endpoint.ca_file.as_deref(), direct)?;
            // The server may issue its own tokens, on any of its ports.
            if let Some((launched, sandbox)) = launched.as_ref().zip(dialer.sandbox())
                && direct
                && !launched.bound_to(client.token_url.port_or_known_default()).await.is_empty()
            {
                issuer.lead_into(&sandbox);
            }
            let granted = token.insert(token::obtain(client, &url, &issuer, timeout).await?);
            given.set(AUTHORIZATION, Some(&format!("Bearer {granted}")));
        }
        let address = Address {
            proxied: dialer.proxy().is_some(),
            url,
            redirected_from: None,
            wants_token: false,
            bound_to,
            given: given.0.iter().map(|(name, _)| name.clone()).collect(),
        };
        Ok(Self {
            address: Rc::new(address),
            transport: TransportKind::StreamableHttp,
            token,
            timeout,
            limits,
            dialer,
            launched,
            given,
            other_token: endpoint.other_token.clone(),
            paused_until: Cell::new(Instant::now()),
            hangs: Cell::new(0),
            loses_sessions: Cell::new(false),
            ends_sessions: Cell::new(false),
            lower_case: Cell::new(false),
            leftover_sessions: RefCell::default(),
            wants_token: Cell::new(false),
            halt: RefCell::default(),
        })
    }

    /// Starts a server of ours again, if it was stopped.
    pub async fn ensure_running(&self) -> Result<(), CannotTest> {
        match &self.launched {
            Some(launched) => launched.ensure_running(&self.dialer).await,
            None => Ok(()),
        }
    }

    /// Finds out where the endpoint is and which transport it speaks, or else halts.
    pub async fn locate(&mut self) {
        match locate::locate(self).await {
            Ok((url, transport)) => {
                let address = Rc::make_mut(&mut self.address);
                let given = std::mem::replace(&mut address.url, url);
                address.redirected_from = Some(given).filter(|given| *given != address.url);
                self.transport = transport;
            }
            Err(reason) => self.halt(reason, false),
        }
    }

    /// What a session that begins now knows of the server.
    pub fn current_address(&self) -> Rc<Address> {
        Rc::new(Address { wants_token: self.wants_token.get(), ..Address::clone(&self.address) })
    }

    pub(super) fn halt(&self, reason: CannotTest, locked: bool) {
        self.halt.borrow_mut().get_or_insert(Halt { reason, locked });
    }

    pub fn halted(&self) -> Option<CannotTest> {
        Some(self.halt.borrow().as_ref()?.reason.clone())
    }

    /// Halts because the server refused a request for its credentials.
    pub(super) fn lock_out(&self, response: &Response) -> CannotTest {
        self.wants_token.set(true);
        let status = response.status;
        let reason = match (self.address.has_token(), status) {
            (true, _) => CannotTest::new(format!(
                "the server refused the token with HTTP {status}, so the rest was not \
             tested"
            ))
            .fix(
                "Check that the token is current, is meant for this server and has \
                 the scopes that it needs, and that the header reads `Authorization: \
                 Bearer TOKEN`.",
            ),
            (false, _) => CannotTest::new(format!(
                "the server answered HTTP {status} to a request without a bearer token, \
             so the rest was not tested"
            ))
            .fix(
                "Pass a token with --token-env NAME or --header \"Authorization: \
                 Bearer …\", or an OAuth client with --client-id.",
            ),
        };
        let reason = CannotTest { evidence: vec![response.excerpt("HTTP", "")], ..reason };
        self.halt(reason.clone(), true);
        reason
    }

    /// A request with the user's headers.
    pub(super) fn request(&self, method: &str, url: &Url) -> HttpRequest {
        HttpRequest { headers: self.given.clone(), ..HttpRequest::new(method, url) }
    }

    /// Sends a request, again and again while the server limits our rate.
    pub(super) async fn send(&self, request: &HttpRequest) -> Result<Reply<'_>, Failure> {
        let (mut tries, mut waited) = (0, Duration::ZERO);
        loop {
            while self.paused_until.get() > Instant::now() {
                sleep_until(self.paused_until.get()).await;
            }
            let reply = request.send(&self.dialer).await?;
            let asked = reply.head.headers.get("Retry-After").and_then(pause_in);
            if reply.head.status != 429 && (reply.head.status != 503 || asked.is_none()) {
                return Ok(reply);
            }
            let backoff = Duration::from_millis(250 << tries);
            let pause = asked.map_or(backoff, |asked| asked.max(backoff / 8));
            (tries, waited) = (tries + 1, waited.saturating_add(pause));
            if tries == LIMITED_TRIES || waited > self.limits.rate_wait {
                let cause = format!(
                    "the server's rate limit did not lift (HTTP {}), so the rest was not tested",
                    reply.head.status
                );
                let reason = CannotTest::new(cause)
                    .fix("Run again later, or against an instance with a higher limit. --limit rate-wait=10m waits longer.");
                return Err(Failure::Unsendable(CannotTest {
                    evidence: vec![reply.head.excerpt("Retry-After", "")],
                    ..reason
                }));
            }
            self.paused_until.update(|until| until.max(Instant::now() + pause));
        }
    }

    /// Ends a session that no rule has a use for.
    pub(super) async fn end_session(&self, url: &Url, id: &str) {
        let request = self.request("DELETE", url).with(SESSION_ID, id);
        let _ = timeout(timing::END_OF_HTTP_SESSION, self.send(&request)).await;
    }

    /// Stops a server that we started, or else ends the sessions that are left.
    pub async fn stop(&self) {
        if let Some(launched) = &self.launched {
            return launched.stop().await;
        }
        self.end_leftover_sessions().await;
    }

    /// Returns whether there were any.
    pub(super) async fn end_leftover_sessions(&self) -> bool {
        let leftover_sessions = self.leftover_sessions.take();
        join_all(leftover_sessions.iter().map(|(url, id)| self.end_session(url, id))).await;
        !leftover_sessions.is_empty()
    }
}

/// Moves a name and password from the URL into the value of a header.
fn take_login(url: &mut Url) -> Option<String> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).ok().filter(|()| login != ":")?;
    Some(format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)))))
}

/// `Retry-After` is a number of seconds or a date.
fn pause_in(retry_after: &str) -> Option<Duration> {
    let seconds =
        retry_after.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    seconds.or_else(|| httpdate::parse_http_date(retry_after).ok().map(until))
}
