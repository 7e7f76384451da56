//! The HTTP side of a session: each request is a channel of its own, and they have no order.

mod body;
mod deviation;
mod events;
mod show;
mod transfer;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use url::Url;

pub use deviation::Deviation;
pub use show::curl;
pub use transfer::{Purpose, Retry, Transfer};

use super::{Ending, Message, Observation, Sent, Session, Silence, Watch};
use crate::http::{Address, LAST_EVENT_ID, Response, SESSION_ID};
use crate::json::JsonExt;
use crate::limits::Excess;
use crate::report::{Excerpt, Source};
use crate::transcript::HttpEvent;
use crate::wire::{TransportKind, sse};
use events::EventIds;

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
        last_event_id: &'a str,
        /// The pause that this stream asked for.
        retry: Option<Duration>,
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
    /// It held something that was shown as [`HttpObservation::Garbage`].
    pub garbled: bool,
    /// Its stream has named an event from which a client could go on.
    pub is_resumable: bool,
    /// The server does not know the session.
    pub session_denied: bool,
}

pub struct HttpSession {
    pub address: Rc<Address>,
    pub session_id: Option<String>,
    /// The client has ended the session.
    pub ended: bool,
    /// The server has said that it does not know the session, which is therefore over.
    pub denied: bool,
    /// The id of another session that the client has ended.
    pub ended_other: Option<String>,
    pub endpoint: Option<Url>,
    /// The client has asked for a GET stream.
    pub(super) has_listened: bool,
    /// The request that the latest event was about.
    pub current_request: Option<Rc<Sent>>,
    channels: BTreeMap<u64, Channel>,
    event_ids: EventIds,
    /// A stream that ended early has said when to come back.
    has_named_retry: bool,
    /// The server's latest calls, each with its time and the request whose stream carried it.
    calls: VecDeque<(Vec<u8>, Duration, Rc<Sent>)>,
}

/// A request whose response has not ended.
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
    /// When its outcome was shown.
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

impl HttpSession {
    pub(super) fn new(address: Rc<Address>) -> Self {
        Self {
            address,
            session_id: None,
            ended: false,
            denied: false,
            ended_other: None,
            endpoint: None,
            has_listened: false,
            current_request: None,
            channels: BTreeMap::new(),
            event_ids: EventIds::default(),
            has_named_retry: false,
            calls: VecDeque::new(),
        }
    }

    /// The ids of the events in the response to a request.
    pub fn event_ids(&self, serial: u64) -> impl Iterator<Item = &str> {
        self.event_ids.of(serial)
    }

    pub fn has_event_ids(&self) -> bool {
        self.event_ids.oldest().is_some()
    }

    /// Whether a stream other than that of this request has had an event id.
    pub fn has_event_ids_beside(&self, serial: u64) -> bool {
        self.event_ids.oldest().is_some_and(|stream| !stream.contains(&serial))
    }

    /// Whether the response to a request has yet to end.
    pub fn is_open(&self, serial: u64) -> bool {
        self.channels.contains_key(&serial)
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
        self.endpoint.is_some()
            || self.current_request.as_ref().is_some_and(|sent| sent.transfer().has_stream())
    }

    /// Whether a GET stream is open.
    pub fn is_listening(&self) -> bool {
        self.channels.values().any(|channel| {
            channel.sent.transfer().purpose == Purpose::Listen && channel.parser.is_some()
        })
    }

    /// Whether a stream has delivered its reply, and is still open.
    pub fn has_lingering(&self) -> bool {
        self.channels.values().any(Channel::should_close)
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
    fn http_mut(&mut self) -> &mut HttpSession {
        self.http.as_mut().expect("HTTP events come only in a session over HTTP")
    }

    fn show(&self, channel: &Channel, what: HttpObservation, watch: Watch) {
        watch(self, Observation::Http(&channel.sent, &what));
    }

    pub(super) fn set_current_request(&mut self, sent: &Rc<Sent>) {
        if let (Some(http), Some(_)) = (&mut self.http, &sent.http) {
            http.current_request = Some(sent.clone());
        }
    }

    pub(super) fn open_channel(&mut self, sent: &Rc<Sent>) {
        let channel = Channel {
            sent: sent.clone(),
            body: Vec::new(),
            parser: None,
            buffered: 0,
            events: 0,
            messages: 0,
            last_event_id: sent.transfer().request.headers.get(LAST_EVENT_ID).map(str::to_owned),
            retry: None,
            code: None,
            garbled: false,
            concluded: None,
        };
        let http = self.http_mut();
        http.has_listened |= sent.transfer().purpose == Purpose::Listen && sent.is_legal();
        http.channels.insert(sent.serial, channel);
    }

    pub(super) fn read_http(&mut self, serial: u64, event: HttpEvent, watch: Watch) {
        let Some(mut channel) = self.http.as_mut().and_then(|http| http.channels.remove(&serial))
        else {
            return;
        };
        self.set_current_request(&channel.sent);
        match event {
            HttpEvent::Retry(status, again) => channel.sent.transfer().note_retry(status, &again),
            HttpEvent::Head(response) => self.read_head(&mut channel, response, watch),
            HttpEvent::Body(bytes) => self.read_body(&mut channel, &bytes, watch),
            HttpEvent::End(broken) => return self.end_body(&mut channel, broken.as_deref(), watch),
            HttpEvent::Disconnected => return self.disconnected(&mut channel, watch),
        }
        self.http_mut().channels.insert(serial, channel);
    }

    /// The client closed the connection. If a reply was still due in it, that is a cancellation.
    fn disconnected(&mut self, channel: &mut Channel, watch: Watch) {
        let sent = channel.sent.clone();
        let transfer = sent.transfer();
        if let (Some(since), true) = (channel.concluded, channel.should_close()) {
            self.show(channel, HttpObservation::Closed { lingered: Some(self.now - since) }, watch);
        }
        let cancels =
            channel.concluded.is_none() && self.owed(channel).is_some() && !sent.cancelled.get();
        let stops_listening = transfer.purpose == Purpose::Listen && transfer.deviation.is_none();
        if cancels || stops_listening {
            transfer.closed_early.set(true);
            sent.cancelled.set(true);
        }
        self.give_up(sent.serial, Silence::Unknown, watch);
        if cancels {
            self.conclude(channel, None, watch);
        }
    }

    fn read_head(&mut self, channel: &mut Channel, response: Response, watch: Watch) {
        let sent = channel.sent.clone();
        let transfer = sent.transfer();
        let response = transfer.response.set(response);
        let succeeded = response.is_success() && transfer.deviation.is_none();
        if succeeded && sent.method() == "initialize" && !self.is_open() {
            self.http_mut().session_id = response.headers.get(SESSION_ID).map(str::to_owned);
        }
        if transfer.purpose == Purpose::EndSession && response.is_success() {
            let (http, id) = (self.http_mut(), transfer.request.headers.get(SESSION_ID));
            if id == http.session_id.as_deref() {
                http.ended = true;
            } else {
                http.ended_other = id.map(str::to_owned);
            }
        }
        channel.parser = response.is_stream().then(sse::Parser::default);
        self.show(channel, HttpObservation::Head, watch);
        let needs_no_reply = sent.is_bodiless() && self.owed(channel).is_none();
        if response.is_stream() && (transfer.only_tests_head() || needs_no_reply) {
            self.conclude(channel, None, watch);
        }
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

    /// The start of a response that is owed, and whose bytes have not yet made a message.
    pub(super) fn unfinished_response(&self) -> Option<Excerpt> {
        let mut channels = self.http.as_ref()?.channels.values();
        let channel = channels.find(|it| it.buffered > 0 && self.owed(it).is_some())?;
        Some(Excerpt::new(Source::Received, &channel.sent.transfer().body()))
    }
}
