//! The HTTP side of a session: each request is a channel of its own, and they have no order.

mod body;
mod events;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use url::Url;

use super::{Ending, Id, Message, Observation, Sent, Session, Silence, Watch};
use crate::http::{Address, LAST_EVENT_ID, Overrides, Purpose, Response, SESSION_ID, Transfer};
use crate::json::JsonExt;
use crate::limits::Excess;
use crate::report::{Excerpt, Source, TransportKind};
use crate::transcript::HttpEvent;
use crate::wire::sse;
use events::EventIds;

/// How many responses may stay open though nothing more is expected of them.
const LINGERING_KEPT: usize = 32;
/// The pause before a stream is resumed, if the server names none.
const DEFAULT_RETRY: Duration = Duration::from_millis(50);

/// A point in the life of one HTTP request.
#[derive(Debug)]
pub enum HttpObservation<'a> {
    Head,
    Event {
        event: &'a sse::Event,
        first: bool,
        id_reused: bool,
    },
    /// A body or an event that a client cannot take for a message, and why.
    Garbage(&'a str, Excerpt),
    /// A message, before the session takes it in.
    Message(&'a Message),
    /// A message that another stream has just carried too.
    Copy(&'a Message),
    /// A resumed stream repeats an event: its own, or another stream's.
    Replay {
        event: &'a [u8],
        own: bool,
    },
    /// The server closed the connection, and the stream can be resumed.
    Suspended {
        retry: bool,
    },
    /// The response has said all that matters. It comes once.
    Outcome(Outcome<'a>),
    /// A stream is over that had delivered its reply: ended by the server, or by us so long after.
    Closed {
        lingered: Option<Duration>,
    },
}

#[derive(Debug)]
pub struct Outcome<'a> {
    /// Empty for a stream.
    pub body: &'a [u8],
    /// The code of the JSON-RPC error that it held.
    pub code: Option<i128>,
    /// How many messages it held.
    pub messages: usize,
    /// A request that it left without a reply.
    pub unanswered: Option<&'a Rc<Sent>>,
    /// Why the connection failed before the response was complete.
    pub broken: Option<&'a str>,
    /// It held something that was told as [`HttpObservation::Garbage`].
    pub garbled: bool,
    /// The server does not know the session.
    pub session_denied: bool,
}

/// What the session needs the transport to do.
#[derive(Debug)]
pub enum Order {
    Request(Rc<Sent>),
    /// The server is no longer at work on this request.
    Release(u64),
    Disconnect(u64),
    /// HTTP+SSE has named the URL for messages.
    PostTo(Url),
}

pub struct Http {
    pub address: Rc<Address>,
    pub session_id: Option<String>,
    /// The client has ended the session.
    pub ended: bool,
    /// The id of another session that the client has ended.
    pub ended_other: Option<String>,
    pub endpoint: Option<Url>,
    pub orders: Vec<Order>,
    /// The requests that would resume the streams which the server has closed.
    pub resumptions: Vec<Overrides>,
    /// The request that the latest event was about.
    pub focus: RefCell<Option<Rc<Sent>>>,
    channels: BTreeMap<u64, Channel>,
    lingering: VecDeque<u64>,
    event_ids: EventIds,
    retry: Option<Duration>,
    /// The server's latest calls, each with its time and the request whose stream carried it.
    calls: VecDeque<(Vec<u8>, Duration, Rc<Sent>)>,
}

struct Channel {
    sent: Rc<Sent>,
    body: Vec<u8>,
    parser: Option<sse::Parser>,
    /// Bytes since its last message.
    buffered: usize,
    events: usize,
    messages: usize,
    last_event_id: Option<String>,
    retry: Option<Duration>,
    code: Option<i128>,
    garbled: bool,
    /// When its outcome was told.
    concluded: Option<Duration>,
}

impl Sent {
    /// For a message that is known to travel over HTTP.
    fn transfer(&self) -> &Transfer {
        self.http.as_ref().expect("only a request over HTTP has a channel")
    }

    /// Whether it is an HTTP request that holds no message, such as a GET.
    pub fn is_bodiless(&self) -> bool {
        self.message.bytes.is_empty()
            && self.http.as_ref().is_some_and(|transfer| transfer.purpose != Purpose::Message)
    }
}

impl Http {
    pub fn new(address: Rc<Address>) -> Self {
        Self {
            address,
            session_id: None,
            ended: false,
            ended_other: None,
            endpoint: None,
            orders: Vec::new(),
            resumptions: Vec::new(),
            focus: RefCell::default(),
            channels: BTreeMap::new(),
            lingering: VecDeque::new(),
            event_ids: EventIds::default(),
            retry: None,
            calls: VecDeque::new(),
        }
    }

    /// The stream that an event was on, and how long to wait before resuming it.
    pub(crate) fn stream_of(&self, event_id: &str) -> Option<(Range<u64>, Duration)> {
        Some((self.event_ids.stream(event_id)?.clone(), self.retry.unwrap_or(DEFAULT_RETRY)))
    }

    /// The ids of the events in the response to a request.
    pub fn event_ids(&self, serial: u64) -> impl Iterator<Item = &str> {
        self.event_ids.of(serial)
    }

    /// Whether the response to a request has yet to show that the server dealt with it.
    pub fn is_pending(&self, serial: u64) -> bool {
        self.channels.get(&serial).is_some_and(Channel::is_pending)
    }

    /// Whether that is so for anything since `serial` of which no reply is awaited.
    pub fn is_pending_since(&self, serial: u64) -> bool {
        self.channels.range(serial..).any(|(_, channel)| {
            let sent = &channel.sent;
            let has_reply_coming =
                sent.is_awaited() && !sent.message.is_reply() && !sent.is_notification();
            channel.is_pending()
                && !has_reply_coming
                && !sent.cancelled.get()
                && sent.transfer().purpose != Purpose::Listen
        })
    }

    /// Whether the message at hand came as an event.
    pub fn is_streaming(&self) -> bool {
        let is_stream =
            |sent: &Rc<Sent>| sent.transfer().response.get().is_some_and(Response::is_stream);
        self.endpoint.is_some() || self.focus.borrow().as_ref().is_some_and(is_stream)
    }

    /// Whether a GET stream is open.
    pub fn is_listening(&self) -> bool {
        self.channels.values().any(|channel| {
            channel.sent.transfer().purpose == Purpose::Listen && channel.parser.is_some()
        })
    }

    /// Whether a stream has delivered its reply, and is still open.
    pub fn has_lingering(&self) -> bool {
        self.lingering
            .iter()
            .filter_map(|serial| self.channels.get(serial))
            .any(Channel::should_close)
    }
}

impl Channel {
    fn is_pending(&self) -> bool {
        self.concluded.is_none() && self.messages == 0
    }

    fn should_close(&self) -> bool {
        self.concluded.is_some()
            && self.parser.is_some()
            && self.sent.transfer().purpose == Purpose::Message
            && !self.sent.cancelled.get()
    }
}

impl Session {
    fn http_mut(&mut self) -> &mut Http {
        self.http.as_mut().expect("HTTP events come only in a session over HTTP")
    }

    fn tell(&self, channel: &Channel, moment: HttpObservation, watch: Watch) {
        watch(self, Observation::Http(&channel.sent, &moment));
    }

    pub(super) fn focus_on(&self, sent: &Rc<Sent>) {
        if let Some(http) = self.http.as_ref().filter(|_| sent.http.is_some()) {
            http.focus.replace(Some(sent.clone()));
        }
    }

    pub(super) fn open_channel(&mut self, sent: &Rc<Sent>, watch: Watch) {
        if sent.transfer().purpose == Purpose::EndSession && sent.is_legal() {
            self.disconnect_lingering(watch);
        }
        let streamable = self.config.transport == TransportKind::StreamableHttp;
        let is_cancellation = streamable && sent.method() == "notifications/cancelled";
        let cancelled = is_cancellation.then(|| Id::of(sent.params().field("requestId"))).flatten();
        if let Some(serial) = cancelled.and_then(|id| Some(self.request(&id)?.serial)) {
            // Without sessions, closing the stream is the cancellation.
            if self.revision.is_stateless() {
                return self.give_up(serial, Silence::Unknown, watch);
            }
            self.linger(serial, watch);
        }
        let channel = Channel {
            sent: sent.clone(),
            body: Vec::new(),
            parser: None,
            buffered: 0,
            events: 0,
            messages: 0,
            last_event_id: sent.transfer().headers.get(LAST_EVENT_ID).map(str::to_owned),
            retry: None,
            code: None,
            garbled: false,
            concluded: None,
        };
        let http = self.http_mut();
        http.channels.insert(sent.serial, channel);
        http.orders.push(Order::Request(sent.clone()));
    }

    fn linger(&mut self, serial: u64, watch: Watch) {
        let http = self.http_mut();
        http.orders.push(Order::Release(serial));
        http.lingering.retain(|other| http.channels.contains_key(other));
        http.lingering.push_back(serial);
        if let Some(oldest) =
            (http.lingering.len() > LINGERING_KEPT).then(|| http.lingering.pop_front()).flatten()
        {
            self.disconnect(oldest, watch);
        }
    }

    pub(super) fn disconnect_lingering(&mut self, watch: Watch) {
        for serial in
            self.http.as_mut().map(|http| std::mem::take(&mut http.lingering)).unwrap_or_default()
        {
            self.disconnect(serial, watch);
        }
    }

    pub(super) fn disconnect(&mut self, serial: u64, watch: Watch) {
        let Some(channel) = self.http.as_mut().and_then(|http| http.channels.remove(&serial))
        else {
            return;
        };
        self.drop_channel(&channel);
        if let Some(since) = channel.concluded.filter(|_| channel.should_close()) {
            self.tell(
                &channel,
                HttpObservation::Closed { lingered: Some(self.now - since) },
                watch,
            );
        }
        self.give_up(serial, Silence::Unknown, watch);
    }

    fn drop_channel(&mut self, channel: &Channel) {
        self.http_mut().orders.push(Order::Disconnect(channel.sent.serial));
    }

    pub(super) fn read_http(&mut self, serial: u64, event: HttpEvent, watch: Watch) {
        let Some(mut channel) = self.http_mut().channels.remove(&serial) else { return };
        self.focus_on(&channel.sent);
        let was_concluded = channel.concluded.is_some();
        let stays_open = match event {
            HttpEvent::Head(response) => self.read_head(&mut channel, response, watch),
            HttpEvent::Body(bytes) => self.read_body(&mut channel, &bytes, watch),
            HttpEvent::End(broken) => {
                self.end_body(&mut channel, broken.as_deref(), watch);
                false
            }
        };
        if !stays_open {
            return self.drop_channel(&channel);
        }
        let lingers = !was_concluded
            && channel.concluded.is_some()
            && channel.sent.transfer().purpose != Purpose::Listen;
        self.http_mut().channels.insert(serial, channel);
        if lingers {
            self.linger(serial, watch);
        }
    }

    /// Returns whether the body is wanted.
    fn read_head(&mut self, channel: &mut Channel, response: Response, watch: Watch) -> bool {
        let sent = channel.sent.clone();
        let transfer = sent.transfer();
        let response = transfer.response.get_or_init(|| response);
        let succeeded = response.is_success() && transfer.deviation.is_none();
        if succeeded && sent.method() == "initialize" && !self.is_open() {
            self.http_mut().session_id = response.headers.get(SESSION_ID).map(str::to_owned);
        }
        match &transfer.deviation {
            _ if transfer.purpose != Purpose::EndSession || !response.is_success() => {}
            None => self.http_mut().ended = true,
            Some(_) => {
                self.http_mut().ended_other = transfer.headers.get(SESSION_ID).map(str::to_owned)
            }
        }
        channel.parser = response.is_stream().then(sse::Parser::default);
        self.tell(channel, HttpObservation::Head, watch);
        if transfer.overrides.close {
            sent.cancelled.set(true);
            self.give_up(sent.serial, Silence::Unknown, watch);
        }
        let is_probe = transfer.deviation.is_some() && transfer.purpose != Purpose::Message;
        let unwanted = transfer.overrides.close || (is_probe && response.is_stream());
        if unwanted || (response.is_stream() && sent.is_bodiless() && self.owed(channel).is_none())
        {
            self.conclude(channel, None, watch);
        }
        !unwanted
    }

    /// A request whose reply belongs in this channel, and has not come.
    fn owed(&self, channel: &Channel) -> Option<&Rc<Sent>> {
        channel.sent.transfer().span.clone().find_map(|serial| self.pairing.by_serial(serial))
    }

    fn overflow_in(&mut self, channel: &Channel, what: &str, excess: Excess, watch: Watch) {
        let (sent, what) = (&channel.sent, self.config.limits.passed(what, excess));
        let request = (!sent.is_bodiless()).then(|| sent.message.excerpt());
        let evidence = request.into_iter().chain(sent.transfer().response_excerpts("", ""));
        self.end(Ending::Overflowed(what, evidence.collect()), watch);
    }

    /// Whether the text may be parsed. If not, the session ends.
    fn admits(&mut self, channel: &Channel, text: &[u8], watch: Watch) -> bool {
        let admitted = self.config.limits.admit(text);
        admitted.map_err(|excess| self.overflow_in(channel, "a message", excess, watch)).is_ok()
    }

    /// The start of a response that is owed, and whose bytes have not yet made a message.
    pub(super) fn unfinished_response(&self) -> Option<Excerpt> {
        let mut channels = self.http.as_ref()?.channels.values();
        let channel = channels.find(|it| it.buffered > 0 && self.owed(it).is_some())?;
        Some(Excerpt::new(Source::Received, &channel.sent.transfer().body.borrow()))
    }
}
