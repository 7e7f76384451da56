//! Folds a transcript into what rules care about: messages, exchanges, lists, and how it ended.
//! It only observes: nothing but an event changes it, and it asks nobody to do anything. State is
//! bounded, so a session may go on for hours.

mod catalog;
mod cell;
mod cursors;
mod http;
mod legality;
mod listing;
mod message;
mod observation;
mod pairing;
mod receive;
mod rounds;
mod sandbox;
mod sent;
mod server_requests;
mod shared;
mod stdout;
mod subscriptions;
mod tasks;
mod tool;
mod tool_observations;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

pub use catalog::{Catalog, Kind};
pub use http::{Deviation, HttpObservation, HttpSession, Outcome, Purpose, Retry, Transfer, curl};
pub use legality::{Legality, capability_for};
pub use listing::{Item, ListEnd, Listing};
pub use message::{Id, Message};
pub use observation::{Ending, Observation, Silence};
pub use pairing::Exchange;
pub use rounds::{Answer, Rounds};
pub use sandbox::SandboxState;
pub use sent::{KeptReply, Sent};
pub use server_requests::{ServerExchange, ServerRequests};
pub use shared::Schemas;
pub use stdout::{Piece, StdoutReader, Stray, StrayKind};
pub use subscriptions::{ACKNOWLEDGED, Subscription, Subscriptions};
pub use tasks::{TaskSupport, Tasks, is_final_status};
pub use tool::Tool;
pub use tool_observations::ToolObservations;

use crate::client::{META_CAPABILITIES, META_SERVER, Persona, TASKS_EXTENSION};
use crate::http::{Address, Request};
use crate::json::JsonExt;
use crate::limits::Limits;
use crate::report::{Excerpt, TransportKind};
use crate::revision::{Feature, Revision};
use crate::secrets::Secrets;
use crate::transcript::Event;
pub use crate::transcript::{Outgoing, RequestTemplate};
use pairing::Pairing;

/// How much of what the client sent is kept, for blame and for reproducers.
const HISTORY_MESSAGES: usize = 1024;
/// Older calls are kept as bytes alone, so that what is in use fits the processor's cache.
const HISTORY_UNPACKED: usize = 136;
const HISTORY_BYTES: usize = 16 << 20;
const HISTORY_REPLY_BYTES: usize = 1 << 20;

/// What is known before a session begins.
#[derive(Clone, Default)]
pub struct SessionConfig {
    pub transport: TransportKind,
    /// Where the server is, over HTTP.
    pub address: Option<Rc<Address>>,
    pub limits: Limits,
    pub secrets: Rc<Secrets>,
    pub schemas: Rc<Schemas>,
    /// The judge keeps every event, for a transcript. Its memory is then not bounded.
    pub is_recorded: bool,
}

pub struct Session {
    pub config: SessionConfig,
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
    /// Whether a valid request other than `initialize` has had a result.
    pub has_served: bool,
    /// How the client answers the server's requests.
    pub persona: Persona,
    pub catalog: Catalog,
    pub subscriptions: Subscriptions,
    pub server_requests: ServerRequests,
    pub rounds: Rounds,
    pub tasks: Tasks,
    /// The latest lines that the client sent, oldest first.
    pub history: VecDeque<Rc<Sent>>,
    /// The end of the server's stderr.
    pub stderr: Vec<u8>,
    pub http: Option<HttpSession>,
    pub sandbox: Option<SandboxState>,
    pub input_closed: bool,
    pub ending: Option<Ending>,
    /// The message that had begun, but not ended, when the session hung.
    pub unfinished: Option<Excerpt>,
    /// When it began, on a clock that all sessions of the run share.
    pub began: Option<Duration>,
    /// The time of the latest event.
    pub now: Duration,
    /// How much of the time so far the server spent waiting for a processor, as far as is known.
    pub cpu_wait: Duration,
    pub next_serial: u64,
    pairing: Pairing,
    walks: listing::Walks,
    cursors: cursors::Cursors,
    stdout: StdoutReader,
    /// The client has begun a second handshake, which a server may take as the end of the first.
    starts_over: bool,
    terminated: bool,
    history_bytes: usize,
    output: receive::OutputCounts,
}

pub type Watch<'a> = &'a mut dyn FnMut(&Session, Observation);

impl Session {
    pub(crate) fn new(config: SessionConfig) -> Self {
        Self {
            http: config.address.clone().map(HttpSession::new),
            config,
            revision: Revision::NEWEST_HANDSHAKE,
            opening: None,
            greeting: None,
            first: None,
            initialized: false,
            has_served: false,
            persona: Persona::default(),
            catalog: Catalog::default(),
            subscriptions: Subscriptions::default(),
            server_requests: ServerRequests::default(),
            rounds: Rounds::default(),
            tasks: Tasks::default(),
            history: VecDeque::new(),
            stderr: Vec::new(),
            sandbox: None,
            input_closed: false,
            ending: None,
            unfinished: None,
            began: None,
            now: Duration::ZERO,
            cpu_wait: Duration::ZERO,
            next_serial: 0,
            pairing: Pairing::default(),
            walks: listing::Walks::default(),
            cursors: cursors::Cursors::default(),
            stdout: StdoutReader::default(),
            starts_over: false,
            terminated: false,
            history_bytes: 0,
            output: receive::OutputCounts::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.opening.is_some()
    }

    pub fn was_opened_by(&self, request: &Sent) -> bool {
        self.opening.as_ref().is_some_and(|opening| opening.request.serial == request.serial)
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

    /// Whether the server has answered anything at all.
    pub fn has_answered(&self) -> bool {
        self.pairing.answered.is_some()
    }

    /// Whether the server has answered something that was sent after the message `serial`.
    pub fn has_read_past(&self, serial: u64) -> bool {
        self.pairing.answered > Some(serial)
    }

    /// The cursor with which a walk through a list goes on.
    pub fn next_cursor(&self, kind: Kind) -> Option<&str> {
        self.walks.next_cursor(kind)
    }

    pub(crate) fn apply(&mut self, at: Duration, event: Event, watch: Watch) {
        if self.ending.is_some() {
            return;
        }
        self.now = at;
        match event {
            Event::Sent(outgoing) => self.send(None, outgoing, watch),
            Event::Request(head, outgoing) => self.send(Some(*head), outgoing, watch),
            Event::Stdout(bytes) => self.read_stdout(&bytes, watch),
            Event::Stderr(bytes) => self.read_stderr(&bytes, watch),
            Event::Deadline(serial) if self.has_read_past(serial) => {
                self.give_up(serial, Silence::TimedOut, watch);
            }
            Event::Deadline(_) => self.time_out(watch),
            Event::Began(time) => self.began = Some(time),
            Event::CpuWait(total) => self.cpu_wait = total,
            Event::Http(serial, event) => self.read_http(serial, event, watch),
            Event::Memory(bytes) => {
                self.config.limits.memory_in_use = bytes;
                self.config.schemas.note_memory(bytes);
            }
            Event::Persona(persona) => self.persona = persona,
            Event::Sealed => _ = self.sandbox.get_or_insert_default(),
            Event::Touched(touch) => self.note_touch(touch, watch),
            Event::Unwatched => self.sandbox.get_or_insert_default().is_unwatched = true,
            Event::Abandoned => self.end(Ending::Abandoned, watch),
            Event::InputClosed => self.input_closed = true,
            Event::Terminated => self.terminated = true,
            Event::Gone(_) if self.terminated => self.end(Ending::Lingered, watch),
            Event::Gone(how) if self.input_closed => self.end(Ending::Orderly(how), watch),
            Event::Gone(how) => self.end(Ending::Crashed(how), watch),
        }
    }

    /// Settles all that is open. Later events are ignored.
    fn end(&mut self, ending: Ending, watch: Watch) {
        if self.ending.is_some() {
            return;
        }
        let mut pieces = Vec::new();
        if matches!(ending, Ending::Hung) {
            self.unfinished = self.stdout.take_unfinished().or_else(|| self.unfinished_response());
        }
        self.stdout.finish(matches!(ending, Ending::Orderly(_) | Ending::Hung), &mut pieces);
        self.take_pieces(&mut pieces, watch);
        self.ending = Some(ending.clone());
        watch(self, Observation::Ending(&ending));
        let in_order = ending.is_in_order();
        for serial in self.in_flight().map(|sent| sent.serial).collect::<Vec<_>>() {
            let ignored = in_order && self.has_read_past(serial);
            self.give_up(serial, if ignored { Silence::Ignored } else { Silence::Unknown }, watch);
        }
        watch(self, Observation::Ended);
    }

    fn give_up(&mut self, serial: u64, silence: Silence, watch: Watch) {
        if let Some(sent) = self.pairing.settle(serial, true) {
            self.set_current_request(&sent);
            watch(self, Observation::Unanswered(&sent, silence));
            self.subscriptions.end(sent.message.value().field("id"));
        }
    }

    fn send(&mut self, head: Option<Request>, outgoing: Outgoing, watch: Watch) {
        let (line, members) = Sent::read(head, outgoing, self);
        self.next_serial += 1 + members.len() as u64;
        self.history_bytes += line.message.bytes.len();
        let most = if self.output.is_tight { HISTORY_BYTES / 4 } else { HISTORY_BYTES };
        while self.history.len() >= HISTORY_MESSAGES || self.history_bytes > most {
            let Some(oldest) = self.history.pop_front() else { break };
            self.history_bytes -= oldest.size();
        }
        let aged = self.history.len().checked_sub(HISTORY_UNPACKED);
        if let Some(sent) = aged.and_then(|index| Rc::get_mut(&mut self.history[index])) {
            sent.pack();
        }
        let line = Rc::new(line);
        self.history.push_back(line.clone());
        self.first.get_or_insert_with(|| line.clone());
        for sent in std::iter::once(line.clone()).chain(members.into_iter().map(Rc::new)) {
            let mut answered = None;
            match sent.method() {
                "initialize" => self.starts_over = self.initialized && self.http.is_none(),
                "notifications/initialized" => (self.initialized, self.starts_over) = (true, false),
                "subscriptions/listen" => self.subscriptions.open(&sent),
                "notifications/cancelled" => {
                    let id = Id::of(sent.params().field("requestId"));
                    id.and_then(|id| self.request(&id))
                        .inspect(|request| request.cancelled.set(true));
                }
                "" => {
                    answered = self.server_requests.pair(&sent);
                    self.output.answers += usize::from(sent.message.value().member("id").is_some());
                }
                _ => {}
            }
            if sent.tool.as_ref().is_some_and(|tool| tool.changes_state) {
                self.catalog.note_write();
            }
            self.pairing.add(&sent);
            watch(self, Observation::Sent(&sent));
            if let Some(exchange) = answered {
                watch(self, Observation::ServerExchange(&exchange));
            }
        }
        if line.http.is_some() {
            self.open_channel(&line);
        }
        // A request may repeat a huge name, URI or id that the server gave.
        self.count_bytes(line.message.bytes.len(), watch);
        if let Some(serial) = self.pairing.surplus() {
            self.give_up(serial, Silence::Unknown, watch);
        }
    }
}

/// Whether `capabilities` has the dotted `path`. `tasks` stands for the extension too.
pub fn declares(capabilities: &Value, revision: Revision, path: &str) -> bool {
    if path == "tasks" && revision.has(Feature::TasksExtension) {
        return capabilities.field("extensions").member(TASKS_EXTENSION).is_some();
    }
    let declared = path.split('.').fold(capabilities, |value, key| value.field(key));
    !declared.is_null() && declared != false
}
