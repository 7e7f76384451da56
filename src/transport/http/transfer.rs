//! Carries out one request of a session, and reports its response as events.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::http::{Overrides, Retry, Transfer, denies_session};
use mcp_conform_suite::session::Sent;
use mcp_conform_suite::transcript::{Departure, Event, HttpEvent};
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};
use url::Url;

use super::call::{Call, Failure, Reply};
use super::site::Site;
use crate::target::diagnose;

/// How often a request is sent that the server knows no session for. Where each of several workers
/// keeps its own, one of the tries reaches the right one.
const SESSION_TRIES: usize = 40;
const REFUSAL_READ: usize = 64 << 10;
/// How long a dying server may keep its port open after it has dropped a connection.
const DEATH_LAG: Duration = Duration::from_millis(50);
const KNOCK: Duration = Duration::from_secs(1);

pub async fn carry_out(site: Rc<Site>, url: Url, sent: Rc<Sent>, events: Sender<Event>) {
    let Some(transfer) = &sent.http else { return };
    let report = async |event| drop(events.send(Event::Http(sent.serial, event)).await);
    if !transfer.delay.is_zero() {
        sleep(transfer.delay).await;
    }
    let failure = match begin(&site, &url, &sent, transfer).await {
        Ok(mut reply) => {
            // A server may ask for more rights for one tool, but not for these.
            let is_basic = sent.method() == "initialize" || sent.is_ping();
            if reply.head.status == 401 && is_basic && sent.is_legal() {
                site.lock_out(&reply.head);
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
        Some(Failure::Unsendable(obstacle)) => {
            site.halt(obstacle, false);
            Event::Halted
        }
        Some(Failure::Unreachable(_)) => Event::Gone(departure(&site).await),
        Some(Failure::Broken(why)) => match has_gone(&site).await {
            true => Event::Gone(departure(&site).await),
            false => Event::Http(sent.serial, HttpEvent::End(Some(why))),
        },
    };
    let _ = events.send(last).await;
}

async fn begin<'a>(
    site: &'a Site,
    url: &Url,
    sent: &Sent,
    transfer: &Transfer,
) -> Result<Reply<'a>, Failure> {
    if let Some(launched) = &site.launched {
        launched.ensure_running(&site.dialer).await.map_err(Failure::Unreachable)?;
    }
    let mut call = Call::new(transfer.method(), &transfer.url(url));
    let given = site.given.0.iter().filter(|(name, _)| transfer.carries(name));
    call.headers.0 = transfer.headers.0.iter().chain(given).cloned().collect();
    call.body = sent.message.bytes.clone().into();
    call.alone = transfer.overrides != Overrides::default()
        || sent.tool.as_ref().is_some_and(|tool| tool.writes);
    call.lower_case = site.lower_case.get()
        || transfer.overrides.headers.keys().any(|name| *name == name.to_lowercase());
    // A request for which a server has no route gets 404 too, and is worth fewer tries.
    let tries = if sent.is_bodiless() && !site.loses_sessions.get() {
        SESSION_TRIES / 4
    } else {
        SESSION_TRIES
    };
    let (mut retried, mut tried) = (None, 0);
    loop {
        let mut reply = site.send(&call).await?;
        let status = reply.head.status;
        tried += 1;
        if transfer.in_session && matches!(status, 400 | 404) && tried < tries {
            reply.peek(REFUSAL_READ, |_| false).await;
            if denies_session(status, &reply.peeked, sent.message.value()) {
                let respells = tried + 1 == tries && !call.lower_case && !site.loses_sessions.get();
                retried = Some(if respells { Retry::LowerCase } else { Retry::Unchanged(status) });
                (call.alone, call.lower_case) = (true, call.lower_case || respells);
                continue;
            }
        }
        reply.head.retried = retried;
        match retried.filter(|_| reply.head.is_success()) {
            Some(Retry::Unchanged(_)) => site.loses_sessions.set(true),
            Some(Retry::LowerCase) => site.lower_case.set(true),
            None => {}
        }
        return Ok(reply);
    }
}

async fn has_gone(site: &Site) -> bool {
    sleep(DEATH_LAG).await;
    timeout(KNOCK, site.dialer.knock()).await.is_ok_and(|knock| knock.is_err())
}

async fn departure(site: &Site) -> Departure {
    let exit = async { site.launched.as_ref()?.exit().await };
    match exit.await {
        Some(exit) => Departure::Exited { status: diagnose::ending(exit), survivors: false },
        None => Departure::ClosedPipe("port"),
    }
}
