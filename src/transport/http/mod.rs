//! A session over HTTP. Separate requests have no order, so this is where they get the little
//! that they need, and where their number is kept modest.

mod acknowledge;
mod dialer;
mod download;
mod head;
mod launched;
mod locate;
mod request;
mod server;
mod streams;
mod token;
mod tries;
mod unpack;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::http::{LAST_EVENT_ID, Overrides, SESSION_ID};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::session::{HttpObservation, Id, Observation, Purpose, Sent, Session};
use mcp_conform_suite::transcript::{Event, HttpEvent, Outgoing};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout_at};
use url::Url;

pub use download::download;
pub use server::HttpServer;
use streams::Streams;

use crate::timing;

/// How many requests a server is given at once.
const SLOTS: usize = 8;
/// Fewer once a response has been this large, or those that are under way would fill the memory.
const LARGE_RESPONSE: usize = 1 << 20;
const SLOTS_FOR_LARGE: usize = 2;
/// With this many open, even our answers queue, or a flood of requests would use up the sockets.
const MOST_RUNNING: usize = 128;
const EVENTS_QUEUED: usize = 16;
/// After this many sessions in a row that hung, the server is not tried again.
const MAX_HANGS: u32 = 2;
const SESSIONS_TRACKED: usize = 64;

pub struct HttpTransport {
    pub server: Rc<HttpServer>,
    /// Where messages go. HTTP+SSE has yet to say at first.
    post_url: Option<Url>,
    queue: VecDeque<Rc<Sent>>,
    running: BTreeMap<u64, (Rc<Sent>, JoinHandle<()>)>,
    slots: Vec<Slot>,
    most_slots: usize,
    streams: Streams,
    sender: Sender<Event>,
    events: Receiver<Event>,
    /// The sessions that the server has opened for us, and that we have not asked it to end.
    sessions: BTreeSet<String>,
    /// Held back while the server's last output is reported.
    gone: Option<Event>,
    /// The server is down or stuck.
    failed: bool,
}

/// A place among the requests that the server is given at once.
struct Slot {
    serial: u64,
    /// Nothing else is sent until its response begins.
    exclusive: bool,
    taken: Instant,
    limit: Duration,
    received: usize,
}

impl HttpTransport {
    pub fn open(server: &Rc<HttpServer>) -> Result<Self, CannotTest> {
        server.halted().map_or(Ok(()), Err)?;
        if server.hangs.get() >= MAX_HANGS {
            return Err(CannotTest::new("the server has stopped answering"));
        }
        let (sender, events) = mpsc::channel(EVENTS_QUEUED);
        Ok(Self {
            server: server.clone(),
            post_url: (server.transport != TransportKind::Sse).then(|| server.address.url.clone()),
            queue: VecDeque::new(),
            running: BTreeMap::new(),
            slots: Vec::new(),
            most_slots: SLOTS,
            streams: Streams::default(),
            sender,
            events,
            sessions: BTreeSet::new(),
            gone: None,
            failed: false,
        })
    }

    /// The event that tells of sending it. Its request is queued once the session has seen that.
    pub fn send(&mut self, mut outgoing: Outgoing, session: &Session) -> Event {
        let overrides = outgoing.http.take().unwrap_or_default();
        if let Some(serial) = self.cancelled_by(&outgoing, session) {
            // Without sessions, closing the stream is the cancellation.
            if session.revision.is_stateless() {
                self.streams.to_close.push_back(serial);
                return Event::Sent(outgoing);
            }
            self.release(serial);
        }
        if overrides.close {
            self.streams.unwanted.insert(session.next_serial);
        }
        let head = head::build(outgoing.value(), &overrides, session, &self.server);
        Event::Request(Box::new(head), outgoing)
    }

    /// The request with a stream of its own that `outgoing` cancels.
    fn cancelled_by(&self, outgoing: &Outgoing, session: &Session) -> Option<u64> {
        let message = outgoing.value();
        if self.server.transport != TransportKind::StreamableHttp
            || message.field("method") != "notifications/cancelled"
        {
            return None;
        }
        Some(session.request(&Id::of(message.field("params").field("requestId"))?)?.serial)
    }

    pub fn watch(&mut self, seen: &Observation) {
        match *seen {
            Observation::Sent(sent) if let Some(transfer) = &sent.http => {
                if transfer.purpose == Purpose::EndSession && sent.is_legal() {
                    self.streams.close_lingering();
                }
                // A client resumes only a stream that it has lost.
                if transfer.purpose == Purpose::Resume && transfer.span.start != sent.serial {
                    self.streams.to_close.push_back(transfer.span.start);
                }
                // An answer must not wait behind the calls that are waiting for it.
                if sent.is_answer() && self.running.len() < MOST_RUNNING {
                    self.start(sent.clone());
                } else {
                    self.queue.push_back(sent.clone());
                }
            }
            Observation::Http(sent, what) if let Some(transfer) = &sent.http => {
                self.streams.watch(sent, transfer, what);
                if matches!(what, HttpObservation::Outcome(_))
                    && transfer.purpose != Purpose::Listen
                    && self.running.contains_key(&sent.serial)
                {
                    self.release(sent.serial);
                }
            }
            Observation::Unanswered(sent, _) => self.streams.give_up(sent.serial),
            _ => {}
        }
    }

    /// Closes or resumes one stream, if the session so far calls for that.
    pub fn react(&mut self, session: &Session) -> Option<Event> {
        if let Some(endpoint) = session.http.as_ref().and_then(|http| http.endpoint.as_ref()) {
            self.post_url = Some(endpoint.clone());
        }
        if session.input_closed {
            self.streams.close_lingering();
        }
        while let Some(serial) = self.streams.to_close.pop_front() {
            let is_queued = self.queue.iter().any(|sent| sent.serial == serial);
            if is_queued || self.running.contains_key(&serial) {
                self.end_request(serial);
                return Some(Event::Http(serial, HttpEvent::Disconnected));
            }
        }
        let id = self.streams.to_resume.pop()?;
        Some(
            self.send(
                Outgoing::bodiless(Overrides::method("GET").with(LAST_EVENT_ID, &id)),
                session,
            ),
        )
    }

    /// The server is no longer at work on this request, though its response is still open.
    fn release(&mut self, serial: u64) {
        self.slots.retain(|slot| slot.serial != serial);
        self.streams.linger(serial);
    }

    fn end_request(&mut self, serial: u64) {
        self.slots.retain(|slot| slot.serial != serial);
        self.streams.forget(serial);
        match self.running.remove(&serial) {
            Some((_, task)) => task.abort(),
            None => self.queue.retain(|sent| sent.serial != serial),
        }
    }

    /// Until when the server has asked us to hold our requests back.
    pub fn paused_until(&self) -> Instant {
        self.server.paused_until.get()
    }

    pub async fn next(&mut self) -> Event {
        if let Some(gone) = self.gone.take() {
            return gone;
        }
        let event = loop {
            let received = match self.dispatch() {
                Some(again) => timeout_at(again, self.events.recv()).await.ok().flatten(),
                None => self.events.recv().await,
            };
            if let Some(event) = received {
                break event;
            }
        };
        match &event {
            Event::Http(serial, HttpEvent::Head(response)) => {
                self.slots.retain(|slot| slot.serial != *serial || !slot.exclusive);
                let transfer = self.running.get(serial).and_then(|(sent, _)| sent.http.as_ref());
                match transfer
                    .map(|transfer| (transfer.purpose, transfer.request.headers.get(SESSION_ID)))
                {
                    // One that was refused for its head is still to be ended.
                    Some((Purpose::EndSession, Some(id)))
                        if !matches!(response.status, 400 | 401 | 403) =>
                    {
                        self.sessions.remove(id);
                    }
                    Some((_, None)) if self.sessions.len() < SESSIONS_TRACKED => {
                        self.sessions.extend(response.headers.get(SESSION_ID).map(str::to_owned));
                    }
                    _ => {}
                }
            }
            Event::Http(serial, HttpEvent::Body(bytes)) => {
                if let Some(slot) = self.slots.iter_mut().find(|slot| slot.serial == *serial) {
                    slot.received += bytes.len();
                    if slot.received > LARGE_RESPONSE {
                        self.most_slots = SLOTS_FOR_LARGE;
                    }
                }
            }
            Event::Http(serial, HttpEvent::End(_)) => self.end_request(*serial),
            Event::Gone(_) => {
                self.failed = true;
                if let Some(launched) = &self.server.launched {
                    self.gone = Some(event);
                    return Event::Stderr(launched.take_output());
                }
            }
            _ => {}
        }
        event
    }

    /// Starts the requests that may start. Returns when to look again, if any are held up.
    fn dispatch(&mut self) -> Option<Instant> {
        let (now, paused) = (Instant::now(), self.paused_until());
        let expiry = |slot: &Slot| slot.taken.max(paused) + slot.limit;
        self.slots.retain(|slot| expiry(slot) > now);
        loop {
            let sent = self.queue.front()?.clone();
            if self.post_url.is_none() && !sent.is_bodiless() {
                return None;
            }
            if self.slots.len() >= self.most_slots || self.slots.iter().any(|slot| slot.exclusive) {
                return self.slots.iter().map(expiry).min();
            }
            let (exclusive, limit) = match sent.method() {
                "notifications/initialized" => (true, self.server.timeout / 2),
                _ if sent.is_notification() => {
                    (true, timing::HTTP_NOTIFICATION.min(self.server.timeout / 4))
                }
                "subscriptions/listen" => (true, timing::STREAM_START),
                _ if sent.is_bodiless() => (true, timing::STREAM_START),
                _ => (false, timing::HTTP_SLOT_HELD.min(self.server.timeout / 8)),
            };
            self.slots.push(Slot {
                serial: sent.serial,
                exclusive,
                taken: now,
                limit,
                received: 0,
            });
            self.queue.pop_front();
            self.start(sent);
        }
    }

    fn start(&mut self, sent: Rc<Sent>) {
        let Some(transfer) = &sent.http else { return };
        let url = match &self.post_url {
            Some(url) if !sent.is_bodiless() => url,
            _ => &self.server.address.url,
        };
        let delay = self.streams.delay(&sent, transfer);
        let task = tries::carry_out(
            self.server.clone(),
            url.clone(),
            sent.clone(),
            delay,
            self.sender.clone(),
        );
        self.running.insert(sent.serial, (sent, spawn_local(task)));
    }

    pub fn cpu_wait(&self) -> Option<Duration> {
        self.server.launched.as_ref()?.cpu_wait()
    }

    /// Notes that the server has stopped answering.
    pub fn terminate(&mut self) {
        if !std::mem::replace(&mut self.failed, true) && self.server.launched.is_none() {
            self.server.hangs.update(|hangs| hangs + 1);
        }
    }

    /// Notes that the session has ended in order.
    pub fn close_input(&mut self) {
        self.server.hangs.set(0);
    }

    /// Drops all connections and ends all sessions. A server of ours that failed is stopped.
    pub async fn stop(&mut self) {
        self.disconnect();
        let (server, sessions) = (&self.server, std::mem::take(&mut self.sessions));
        if std::mem::take(&mut self.failed) && server.launched.is_some() {
            return server.stop().await;
        }
        let ends = sessions.iter().map(|id| server.end_session(&server.address.url, id));
        futures_util::future::join_all(ends).await;
    }

    fn disconnect(&mut self) {
        self.queue.clear();
        std::mem::take(&mut self.running).into_values().for_each(|(_, task)| task.abort());
    }

    /// Why a session did not open, where no response tells.
    pub fn explain(&self) -> CannotTest {
        self.server.halted().unwrap_or_else(|| match self.post_url {
            None => CannotTest::new("the event stream named no endpoint to which messages may go")
                .fix(
                    "Begin the stream with an `endpoint` event of the same origin. Behind \
                 a proxy, switch its buffering off.",
                ),
            Some(_) if self.failed => {
                CannotTest::new("the server closed its port before it replied")
            }
            Some(_) => CannotTest::new("no reply came to the first request"),
        })
    }
}

impl Drop for HttpTransport {
    fn drop(&mut self) {
        self.disconnect();
    }
}
