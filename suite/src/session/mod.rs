//! Folds a transcript into what rules care about: messages, exchanges, lists, and how it ended.
//! State is bounded, so a session may go on for hours.

mod catalog;
mod habits;
mod http;
mod interplay;
mod message;
mod pairing;
mod sent;
mod stdout;
mod subscriptions;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashSet;
use serde_json::Value;

pub use catalog::{Catalog, Item, Kind, ListEnd, Listing, Schemas, Tool};
pub use habits::Habits;
pub use http::{Http, Moment, Order, Outcome};
pub use interplay::{Interplay, TaskSupport, is_final_status};
pub use message::{Id, Message};
pub use pairing::Exchange;
pub use sent::{Answer, Outgoing, Sent, Standing, capability_for};
pub use stdout::{Piece, Stdout, Stray, StrayKind};
pub use subscriptions::{ACKNOWLEDGED, Subscription, Subscriptions};

use crate::client::{META_CAPABILITIES, META_SERVER, META_VERSION, Persona, TASKS_EXTENSION};
use crate::json::JsonExt;
use crate::report::{Excerpt, Source, Transport};
use crate::revision::{Feature, Revision};
use crate::secrets::Secrets;
use crate::transcript::{Departure, Event};
use pairing::{Match, Pairing};

/// How much of what the client sent is kept, for blame and for reproducers.
const HISTORY_MESSAGES: usize = 1024;
const HISTORY_BYTES: usize = 16 << 20;
const HISTORY_REPLY_BYTES: usize = 1 << 20;
const STDERR_KEPT: usize = 16 << 10;
/// Output counts as endless past a fixed allowance and one for each message that we sent.
const UNASKED_LINES: u64 = 100_000;
const LINES_PER_MESSAGE: u64 = 100;
const STDERR_FLOOD: u64 = 64 << 20;
const STDERR_PER_MESSAGE: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes of one message, and of all pages of one list.
    pub message_size: usize,
    pub list_items: usize,
}

/// What all sessions of a run have in common.
#[derive(Clone)]
pub struct Setting {
    pub transport: Transport,
    pub limits: Limits,
    pub secrets: Rc<Secrets>,
    pub schemas: Rc<Schemas>,
}

/// Something for the rules to look at.
#[derive(Debug)]
pub enum Seen<'a> {
    Sent(&'a Rc<Sent>),
    Stray(&'a Stray),
    /// A point in the life of the HTTP request that carries a message, or none.
    Http(&'a Rc<Sent>, &'a Moment<'a>),
    /// Any message of the server, before it is told apart as one of the next five.
    Received(&'a Rc<Message>),
    /// A request or notification of the server.
    Call(&'a Rc<Message>),
    Exchange(&'a Rc<Exchange>),
    /// A reply with the wrong id, or none, beside the request that it seems meant for.
    Misaddressed(&'a Rc<Exchange>),
    /// A reply to a notification, or to a request that had its reply.
    Surplus(&'a Exchange),
    /// A reply to nothing that was sent.
    Unsolicited(&'a Rc<Message>),
    /// The last page of a list has come. The catalog still holds the previous walk.
    Listed(&'a Rc<Listing>),
    Unanswered(&'a Rc<Sent>, Silence),
    /// The session is over. Requests that are still open follow as `Unanswered`, then `Ended`.
    Ending(&'a Ending),
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// The full time-out passed, while later requests were answered.
    TimedOut,
    /// The server answered what came after it, and the session has ended in order.
    Ignored,
    /// The session ended first, or the reply could not be read: nothing follows from it.
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Ending {
    /// The server left after we closed its input.
    Orderly(Departure),
    /// It had to be ended after we closed its input.
    Lingered,
    /// It left unasked.
    Crashed(Departure),
    /// It answered nothing for the full time-out.
    Hung,
    /// Its output passed the limit that is named.
    Overflowed(String, Vec<Excerpt>),
    /// We stopped without waiting for anything.
    Abandoned,
}

pub struct Session {
    pub setting: Setting,
    /// The newest handshake revision until the session is open.
    pub revision: Revision,
    /// The exchange that settled revision and capabilities.
    pub opening: Option<Rc<Exchange>>,
    /// The `initialize` that opened the session or was refused.
    pub greeting: Option<Rc<Exchange>>,
    /// What the client began with.
    pub first: Option<Rc<Sent>>,
    /// Whether the client has sent `notifications/initialized`.
    pub initialized: bool,
    /// How the client answers the server's requests.
    pub persona: Persona,
    pub catalog: Catalog,
    pub subscriptions: Subscriptions,
    pub interplay: Interplay,
    /// The latest lines that the client sent, oldest first.
    pub history: VecDeque<Rc<Sent>>,
    /// The end of the server's stderr.
    pub stderr: Vec<u8>,
    pub http: Option<Http>,
    pub input_closed: bool,
    pub ending: Option<Ending>,
    /// The time of the latest event.
    pub now: Duration,
    /// How much of the time so far the server spent waiting for a processor, as far as is known.
    pub starved: Duration,
    pub next_serial: u64,
    pairing: Pairing,
    walks: catalog::Walks,
    stdout: Stdout,
    /// Ids of the server's requests that the client has not answered.
    asked: HashSet<Id>,
    /// The client has begun a second handshake, which a server may take as the end of the first.
    starts_over: bool,
    terminated: bool,
    history_bytes: usize,
    lines: u64,
    stderr_bytes: u64,
}

pub type Watch<'a> = &'a mut dyn FnMut(&Session, Seen);

impl Session {
    pub fn new(setting: Setting) -> Self {
        Self {
            setting,
            revision: Revision::NEWEST_HANDSHAKE,
            opening: None,
            greeting: None,
            first: None,
            initialized: false,
            persona: Persona::default(),
            catalog: Catalog::default(),
            subscriptions: Subscriptions::default(),
            interplay: Interplay::default(),
            history: VecDeque::new(),
            stderr: Vec::new(),
            http: None,
            input_closed: false,
            ending: None,
            now: Duration::ZERO,
            starved: Duration::ZERO,
            next_serial: 0,
            pairing: Pairing::default(),
            walks: catalog::Walks::default(),
            stdout: Stdout::default(),
            asked: HashSet::default(),
            starts_over: false,
            terminated: false,
            history_bytes: 0,
            lines: 0,
            stderr_bytes: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        self.opening.is_some()
    }

    fn opening_result(&self) -> &Value {
        self.opening.as_ref().map_or(&Value::Null, |opening| opening.result())
    }

    pub fn capabilities(&self) -> &Value {
        self.opening_result().field("capabilities")
    }

    pub fn server_info(&self) -> &Value {
        let result = self.opening_result();
        result.member("serverInfo").unwrap_or_else(|| result.field("_meta").field(META_SERVER))
    }

    /// Whether the server declared a capability, such as `resources.subscribe`.
    pub fn declares(&self, path: &str) -> bool {
        declares(self.capabilities(), self.revision, path)
    }

    /// The capabilities that the client had declared when it sent `request`.
    pub fn client_capabilities<'a>(&'a self, request: Option<&'a Sent>) -> &'a Value {
        match (request, &self.opening) {
            (Some(request), _) if self.revision.is_stateless() => {
                request.message.meta(META_CAPABILITIES)
            }
            (_, Some(opening)) => opening.request.params().field("capabilities"),
            _ => &Value::Null,
        }
    }

    /// What may still get a reply, oldest first.
    pub fn in_flight(&self) -> impl DoubleEndedIterator<Item = &Rc<Sent>> {
        self.pairing.open()
    }

    pub fn request(&self, id: &Id) -> Option<&Rc<Sent>> {
        self.pairing.get(id)
    }

    pub fn is_in_flight(&self, serial: u64) -> bool {
        self.pairing.by_serial(serial).is_some()
    }

    /// Whether the server has answered something that was sent after the message `serial`.
    pub fn has_read_past(&self, serial: u64) -> bool {
        self.pairing.answered > Some(serial)
    }

    /// The cursor with which a walk through a list goes on.
    pub fn next_cursor(&self, kind: Kind) -> Option<&str> {
        self.walks.next_cursor(kind)
    }

    pub fn apply(&mut self, at: Duration, event: Event, watch: Watch) {
        if self.ending.is_some() {
            return;
        }
        self.now = at;
        match event {
            Event::Sent(outgoing) => self.send(outgoing, watch),
            Event::Stdout(bytes) => self.read_stdout(&bytes, watch),
            Event::Stderr(bytes) => self.read_stderr(&bytes, watch),
            Event::Deadline(serial) if self.has_read_past(serial) => {
                self.give_up(serial, Silence::TimedOut, watch);
            }
            Event::Deadline(_) => self.end(Ending::Hung, watch),
            Event::Starved(total) => self.starved = total,
            Event::Http(serial, event) => self.read_http(serial, event, watch),
            Event::Halted => self.end(Ending::Abandoned, watch),
            Event::InputClosed => {
                self.disconnect_lingering(watch);
                self.input_closed = true;
            }
            Event::Terminated => self.terminated = true,
            Event::Gone(_) if self.terminated => self.end(Ending::Lingered, watch),
            Event::Gone(how) if self.input_closed => self.end(Ending::Orderly(how), watch),
            Event::Gone(how) => self.end(Ending::Crashed(how), watch),
        }
    }

    /// Settles all that is open. Later events are ignored.
    pub fn end(&mut self, ending: Ending, watch: Watch) {
        if self.ending.is_some() {
            return;
        }
        let mut pieces = Vec::new();
        self.stdout.finish(matches!(ending, Ending::Orderly(_) | Ending::Hung), &mut pieces);
        self.take_pieces(&mut pieces, watch);
        self.ending = Some(ending.clone());
        watch(self, Seen::Ending(&ending));
        let in_order = matches!(ending, Ending::Orderly(_) | Ending::Lingered);
        for serial in self.in_flight().map(|sent| sent.serial).collect::<Vec<_>>() {
            let ignored = in_order && self.has_read_past(serial);
            self.give_up(serial, if ignored { Silence::Ignored } else { Silence::Unknown }, watch);
        }
        watch(self, Seen::Ended);
    }

    fn give_up(&mut self, serial: u64, silence: Silence, watch: Watch) {
        if let Some(sent) = self.pairing.settle(serial, true) {
            self.focus_on(&sent);
            watch(self, Seen::Unanswered(&sent, silence));
            self.subscriptions.end(sent.message.value.field("id"));
            self.disconnect(serial, watch);
        }
    }

    fn send(&mut self, outgoing: Outgoing, watch: Watch) {
        let (line, members) = Sent::read(outgoing, self.now, self);
        self.next_serial += 1 + members.len() as u64;
        self.history_bytes += line.message.bytes.len();
        while self.history.len() >= HISTORY_MESSAGES || self.history_bytes > HISTORY_BYTES {
            let Some(oldest) = self.history.pop_front() else { break };
            self.history_bytes -= oldest.size();
        }
        let line = Rc::new(line);
        self.history.push_back(line.clone());
        self.first.get_or_insert_with(|| line.clone());
        for sent in std::iter::once(line.clone()).chain(members.into_iter().map(Rc::new)) {
            match sent.method() {
                "initialize" => self.starts_over = self.initialized && self.http.is_none(),
                "notifications/initialized" => (self.initialized, self.starts_over) = (true, false),
                "subscriptions/listen" => self.subscriptions.open(&sent),
                "notifications/cancelled" => {
                    let id = Id::of(sent.params().field("requestId"));
                    id.and_then(|id| self.request(&id))
                        .inspect(|request| request.cancelled.set(true));
                }
                "" => drop(sent.message.id().map(|id| self.asked.remove(&id))),
                _ => {}
            }
            self.pairing.add(&sent);
            watch(self, Seen::Sent(&sent));
        }
        if self.http.is_some() {
            self.open_channel(&line, watch);
        }
        if let Some(serial) = self.pairing.surplus() {
            self.give_up(serial, Silence::Unknown, watch);
        }
    }

    fn read_stdout(&mut self, mut bytes: &[u8], watch: Watch) {
        let mut pieces = Vec::new();
        while !bytes.is_empty() && self.ending.is_none() {
            let awaited = |id: &Id| self.pairing.get(id).is_some();
            self.stdout.read(&mut bytes, self.setting.limits.message_size, &awaited, &mut pieces);
            self.take_pieces(&mut pieces, watch);
        }
    }

    fn take_pieces(&mut self, pieces: &mut Vec<Piece>, watch: Watch) {
        for piece in pieces.drain(..) {
            let message = |bytes, json| Message::new(Source::Received, self.now, bytes, json);
            match piece {
                Piece::Message(bytes, json) => self.receive(message(bytes, json), false, watch),
                Piece::Rescued(bytes, json) => self.receive(message(bytes, json), true, watch),
                Piece::Garbled(id) => {
                    let serial = self.request(&id).map(|request| request.serial);
                    if let Some(request) =
                        serial.and_then(|serial| self.pairing.answer(serial, true))
                    {
                        watch(self, Seen::Unanswered(&request, Silence::Unknown));
                    }
                }
                Piece::Stray(stray) => {
                    watch(self, Seen::Stray(&stray));
                    self.count_line(&stray.line, watch);
                }
                Piece::TooLong(start) => {
                    let limit = self.setting.limits.message_size;
                    let what =
                        format!("a line passed {limit} bytes, the limit of --max-message-size");
                    self.end(
                        Ending::Overflowed(what, vec![Excerpt::new(Source::Received, &start)]),
                        watch,
                    );
                }
            }
        }
    }

    fn count_line(&mut self, line: &[u8], watch: Watch) {
        self.lines += 1;
        if self.lines > UNASKED_LINES + LINES_PER_MESSAGE * self.next_serial {
            let what = format!("it sent more than {UNASKED_LINES} messages that nothing asked for");
            self.end(Ending::Overflowed(what, vec![Excerpt::new(Source::Received, line)]), watch);
        }
    }

    fn read_stderr(&mut self, bytes: &[u8], watch: Watch) {
        self.stderr.extend_from_slice(bytes);
        if self.stderr.len() > 2 * STDERR_KEPT {
            self.stderr.splice(..self.stderr.len() - STDERR_KEPT, "…".bytes());
        }
        self.stderr_bytes += bytes.len() as u64;
        if self.stderr_bytes > STDERR_FLOOD + STDERR_PER_MESSAGE * self.next_serial {
            let what = format!("it wrote more than {} MiB to stderr", STDERR_FLOOD >> 20);
            self.end(Ending::Overflowed(what, Excerpt::stderr_end(&self.stderr, 1)), watch);
        }
    }

    fn receive(&mut self, message: Message, rescued: bool, watch: Watch) {
        if message.value.is_array() {
            return message.members().for_each(|member| self.receive(member, rescued, watch));
        }
        let message = Rc::new(message);
        watch(self, Seen::Received(&message));
        if message.is_reply() {
            self.receive_reply(&message, rescued, watch);
        } else {
            self.receive_call(&message, watch);
        }
        self.count_line(&message.bytes, watch);
    }

    fn receive_call(&mut self, call: &Rc<Message>, watch: Watch) {
        if self.asked.len() < HISTORY_MESSAGES {
            self.asked.extend(call.id());
        }
        if let Some(token) = call.params().member("progressToken") {
            let request = self.in_flight().find(|sent| sent.message.meta("progressToken") == token);
            request.inspect(|request| request.progressed.set(true));
        }
        habits::note_call(call, self);
        self.subscriptions.note(call);
        self.note_question(call);
        watch(self, Seen::Call(call));
    }

    fn keep_reply(&mut self, Exchange { request, reply }: &Exchange) {
        let in_history = self.history.front().is_some_and(|first| first.serial <= request.serial);
        let fits =
            in_history && !request.message.batched && reply.bytes.len() <= HISTORY_REPLY_BYTES;
        let bytes: &[u8] = if fits { &reply.bytes } else { &[] };
        if request.answer.set(Answer { bytes: bytes.into(), before: self.next_serial }).is_ok() {
            self.history_bytes += bytes.len();
        }
    }

    fn receive_reply(&mut self, reply: &Rc<Message>, rescued: bool, watch: Watch) {
        let with = |request| Exchange { request, reply: reply.clone() };
        let (exchange, exact) = match self.pairing.pair(reply, rescued) {
            Match::Exact(request) => (Rc::new(with(request)), true),
            Match::Guessed(request) => (Rc::new(with(request)), false),
            Match::Second(request) | Match::Notification(request) => {
                return watch(self, Seen::Surplus(&with(request)));
            }
            Match::None => return watch(self, Seen::Unsolicited(reply)),
            Match::Excused => return,
        };
        // The envelope's rules have spoken. What such a reply means is anybody's guess.
        let is_unclear = exchange.error().is_some()
            && (exchange.code().is_none() || !exchange.result().is_null());
        if is_unclear && exact && self.is_open() {
            return watch(self, Seen::Unanswered(&exchange.request, Silence::Unknown));
        }
        if !self.is_open() && exchange.method() == "initialize" {
            self.greeting = Some(exchange.clone());
        }
        self.keep_reply(&exchange);
        if let Some(revision) = self.opening.is_none().then(|| opens(&exchange, self)).flatten() {
            exchange.request.standing.set(Standing::Legal);
            (self.revision, self.opening) = (revision, Some(exchange.clone()));
        }
        habits::note_reply(&exchange, self);
        if exchange.method() == "subscriptions/listen" {
            self.subscriptions.end(exchange.request.message.value.field("id"));
        }
        self.interplay.note_reply(&exchange);
        watch(self, if exact { Seen::Exchange(&exchange) } else { Seen::Misaddressed(&exchange) });
        let usable = matches!(exchange.request.standing(), Standing::Legal | Standing::Undeclared);
        let kind = Kind::listed_by(exchange.method()).filter(|_| usable);
        if let Some(listing) =
            kind.and_then(|kind| self.walks.follow(kind, &exchange, self.setting.limits))
        {
            let listing = Rc::new(listing);
            watch(self, Seen::Listed(&listing));
            self.catalog.store(listing, self.revision, &self.setting.schemas);
        }
    }
}

/// The revision that an exchange opens a session in.
fn opens(exchange: &Exchange, session: &Session) -> Option<Revision> {
    let result = Some(exchange.result()).filter(|result| result.is_object())?;
    if exchange.method() == "initialize" {
        let handshake = |holder: &Value| {
            let revision = holder.text("protocolVersion")?.parse::<Revision>().ok();
            revision.filter(|revision| revision.has(Feature::Handshake))
        };
        return handshake(result).or_else(|| handshake(exchange.request.params()));
    }
    // A server with a handshake may answer any method, but knows nothing of these members.
    let stateless =
        ["resultType", "supportedVersions"].iter().any(|key| result.member(key).is_some());
    let asked = exchange.request.message.meta(META_VERSION).as_str()?.parse::<Revision>().ok();
    // A request that goes ahead of the discovery leaves the opening to it.
    let mut later = session.history.iter().filter(|sent| sent.serial > exchange.request.serial);
    let is_early = later.any(|sent| sent.method() == "server/discover");
    asked.filter(|revision| stateless && revision.is_stateless() && !is_early)
}

/// Whether `capabilities` has the dotted `path`. `tasks` stands for the extension too.
pub fn declares(capabilities: &Value, revision: Revision, path: &str) -> bool {
    if path == "tasks" && revision.has(Feature::TasksExtension) {
        return capabilities.field("extensions").member(TASKS_EXTENSION).is_some();
    }
    let declared = path.split('.').fold(capabilities, |value, key| value.field(key));
    !declared.is_null() && declared != false
}
