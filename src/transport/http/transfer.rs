//! Carries out one request of a session, and reports its response as events.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::http::{Overrides, Retry, Transfer, denies_session};
use mcp_conform_suite::session::Sent;
use mcp_conform_suite::transcript::{Departure, Event, HttpEvent};
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};
use url::Url;

use super::request::{Failure, HttpRequest, Reply};
use super::server::HttpServer;
use crate::server::diagnose;

/// How often a request is sent that the server knows no session for. Where each of several workers
/// keeps its own, one of the tries reaches the right one.
const SESSION_TRIES: usize = 40;
const REFUSAL_READ: usize = 64 << 10;
/// How long a dying server may keep its port open after it has dropped a connection.
const DEATH_LAG: Duration = Duration::from_millis(50);
const KNOCK: Duration = Duration::from_secs(1);

pub async fn carry_out(server: Rc<HttpServer>, url: Url, sent: Rc<Sent>, events: Sender<Event>) {
    let Some(transfer) = &sent.http else { return };
    let report = async |event| drop(events.send(Event::Http(sent.serial, event)).await);
    if !transfer.delay.is_zero() {
        sleep(transfer.delay).await;
    }
    let failure = match begin(&server, &url, &sent, transfer).await {
        Ok(mut reply) => {
            // A server may ask for more rights for one tool, but not for these.
            let is_basic = sent.method() == "initialize" || sent.is_ping();
            if reply.head.status == 401 && is_basic && sent.is_legal() {
                server.lock_out(&reply.head);
                return drop(events.send(Event::Halted).await);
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
            Event::Halted
        }
        Some(Failure::Unreachable(_)) => Event::Gone(departure(&server).await),
        Some(Failure::Broken(why)) => match has_gone(&server).await {
            true => Event::Gone(departure(&server).await),
            false => Event::Http(sent.serial, HttpEvent::End(Some(why))),
        },
    };
    let _ = events.send(last).await;
}

async fn begin<'a>(
    server: &'a HttpServer,
    url: &Url,
    sent: &Sent,
    transfer: &Transfer,
) -> Result<Reply<'a>, Failure> {
    if let Some(launched) = &server.launched {
        launched.ensure_running(&server.dialer).await.map_err(Failure::Unreachable)?;
    }
    let mut request = HttpRequest::new(transfer.method(), &transfer.url(url));
    let given = server.given.0.iter().filter(|(name, _)| transfer.carries(name));
    request.headers.0 = transfer.headers.0.iter().chain(given).cloned().collect();
    request.body = sent.message.bytes.clone().into();
    request.alone = transfer.overrides != Overrides::default()
        || sent.tool.as_ref().is_some_and(|tool| tool.writes);
    request.lower_case = server.lower_case.get()
        || transfer.overrides.headers.keys().any(|name| *name == name.to_lowercase());
    // A request for which a server has no route gets 404 too, and is worth fewer tries.
    let tries = if sent.is_bodiless() && !server.loses_sessions.get() {
        SESSION_TRIES / 4
    } else {
        SESSION_TRIES
    };
    let (mut retried, mut tried) = (None, 0);
    loop {
        let mut reply = server.send(&request).await?;
        let status = reply.head.status;
        tried += 1;
        if transfer.in_session && matches!(status, 400 | 404) && tried < tries {
            reply.peek(REFUSAL_READ, |_| false).await;
            if denies_session(status, &reply.peeked, sent.message.value()) {
                let respells =
                    tried + 1 == tries && !request.lower_case && !server.loses_sessions.get();
                retried = Some(if respells { Retry::LowerCase } else { Retry::Unchanged(status) });
                (request.alone, request.lower_case) = (true, request.lower_case || respells);
                continue;
            }
        }
        reply.head.retried = retried;
        match retried.filter(|_| reply.head.is_success()) {
            Some(Retry::Unchanged(_)) => server.loses_sessions.set(true),
            Some(Retry::LowerCase) => server.lower_case.set(true),
            None => {}
        }
        return Ok(reply);
    }
}

async fn has_gone(server: &HttpServer) -> bool {
    sleep(DEATH_LAG).await;
    timeout(KNOCK, server.dialer.knock()).await.is_ok_and(|knock| knock.is_err())
}

async fn departure(server: &HttpServer) -> Departure {
    let exit = async { server.launched.as_ref()?.exit().await };
    match exit.await {
        Some(exit) => Departure::Exited { status: diagnose::ending(exit), survivors: false },
        None => Departure::ClosedPipe("port"),
    }
}
