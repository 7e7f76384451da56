//! Carries out one request of a session, in as many tries as it takes, and reports them as events.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::http::{AUTHORIZATION, OTHER_USER, Overrides, Request, denies_session};
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::session::{Sent, Transfer};
use mcp_conform_suite::transcript::{Event, HttpEvent, ServerExit};
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};
use url::Url;

use super::request::{Failure, HttpRequest, Reply};
use super::server::HttpServer;
use crate::server::diagnose;
use crate::timing;

/// How often a request is sent that the server knows no session for. Where each of several workers
/// keeps its own, one of the tries reaches the right one.
const SESSION_TRIES: usize = 40;
const REFUSAL_READ: usize = 64 << 10;

pub async fn carry_out(
    server: Rc<HttpServer>,
    url: Url,
    sent: Rc<Sent>,
    delay: Duration,
    events: Sender<Event>,
) {
    let Some(transfer) = &sent.http else { return };
    // Nobody listens once the session is over.
    let emit = async |event| _ = events.send(event).await;
    let report = async |event| emit(Event::Http(sent.serial, event)).await;
    if !delay.is_zero() {
        sleep(delay).await;
    }
    let failure = match begin(&server, &url, &sent, transfer, &report).await {
        Ok(mut reply) => {
            // A server may ask for more rights for one tool, but not for these.
            let is_basic = sent.method() == "initialize" || sent.is_ping();
            if reply.head.status == 401 && is_basic && sent.is_legal() {
                server.lock_out(&reply.head);
                return emit(Event::Abandoned).await;
            }
            report(HttpEvent::Head(reply.head.clone())).await;
            let peeked = std::mem::take(&mut reply.peeked);
            let mut next = if peeked.is_empty() { reply.chunk().await } else { Ok(Some(peeked)) };
            while let Ok(Some(bytes)) = next {
                report(HttpEvent::Body(bytes)).await;
                next = reply.chunk().await;
            }
            next.err().map(Failure::Broken)
        }
        Err(failure) => Some(failure),
    };
    let last = match failure {
        None => Event::Http(sent.serial, HttpEvent::End(None)),
        Some(Failure::Unsendable(reason)) => {
            server.halt(reason, false);
            Event::Abandoned
        }
        Some(Failure::Unreachable(_)) => Event::Gone(exit(&server).await),
        Some(Failure::Broken(_)) if has_gone(&server).await => Event::Gone(exit(&server).await),
        Some(Failure::Broken(why)) => Event::Http(sent.serial, HttpEvent::End(Some(why))),
    };
    emit(last).await;
}

async fn begin<'a>(
    server: &'a HttpServer,
    url: &Url,
    sent: &Sent,
    transfer: &Transfer,
    report: &impl AsyncFn(HttpEvent),
) -> Result<Reply<'a>, Failure> {
    let head = &transfer.request;
    let mut request = HttpRequest::new(&head.method, &head.url(url));
    let given = server.given.0.iter().filter(|(name, _)| head.given.contains(name));
    request.headers.0 = head.headers.0.iter().chain(given).cloned().collect();
    if request.headers.get(AUTHORIZATION) == Some(OTHER_USER) {
        let token = server.other_token.as_ref().ok_or_else(|| {
            let reason = CannotTest::new("a request is to be made as a second user");
            Failure::Unsendable(reason.fix("Pass that user's token with --other-token-env NAME."))
        })?;
        request.headers.set(AUTHORIZATION, Some(&format!("Bearer {token}")));
    }
    request.body = sent.message.bytes.clone().into();
    request.alone = transfer.overrides != Overrides::default()
        || sent.tool.as_ref().is_some_and(|tool| tool.changes_state);
    request.lower_case = head.lower_case;
    // A 404 is worth fewer tries where it has another likely cause: the server has no such route,
    // or it ends sessions.
    let is_explained = sent.is_bodiless() || server.ends_sessions.get();
    let tries = if is_explained && !server.loses_sessions.get() {
        SESSION_TRIES / 4
    } else {
        SESSION_TRIES
    };
    let (mut tried, mut redirects) = (0, 0);
    loop {
        let mut reply = server.send(&request).await?;
        if let Some(next) = reply.head.redirect(&head.method, &request.url)
            && next.origin() == url.origin()
            && redirects < server.limits.redirects
        {
            (request.url, redirects) = (next, redirects + 1);
            continue;
        }
        redirects = 0;
        // The session of our first contact may be taking the server's only place.
        if sent.method() == "initialize"
            && sent.is_legal()
            && !reply.head.is_success()
            && server.end_leftover_sessions().await
        {
            continue;
        }
        let status = reply.head.status;
        tried += 1;
        if transfer.in_session && matches!(status, 400 | 404) && tried < tries {
            reply.peek(REFUSAL_READ, |_| false).await;
            if denies_session(status, &reply.peeked, sent.message.value()) {
                request.alone = true;
                request.lower_case |=
                    server.lower_case.get() || (tried + 1 == tries && !server.loses_sessions.get());
                let again = Request { lower_case: request.lower_case, ..head.clone() };
                report(HttpEvent::Retry(status, Box::new(again))).await;
                continue;
            }
        }
        if tried == tries && !sent.is_bodiless() && status == 404 {
            server.ends_sessions.set(true);
        }
        if tried > 1 && reply.head.is_success() {
            let is_respelled = request.lower_case && !head.lower_case;
            let learned = if is_respelled { &server.lower_case } else { &server.loses_sessions };
            learned.set(true);
        }
        return Ok(reply);
    }
}

async fn has_gone(server: &HttpServer) -> bool {
    sleep(timing::PORT_AFTER_DEATH).await;
    timeout(timing::CONNECT, server.dialer.open_socket())
        .await
        .is_ok_and(|outcome| outcome.is_err())
}

async fn exit(server: &HttpServer) -> ServerExit {
    let exit = async { server.launched.as_ref()?.exit().await };
    match exit.await {
        Some(exit) => ServerExit::Exited { status: diagnose::ending(exit), survivors: false },
        None => ServerExit::Closed("port".into()),
    }
}
