//! What the client sent, and what a finding about it is called.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::cell::{ReadOnlyCell, ReadOnlyOnce};
use super::legality::{EXTREME_BYTES, Legality, legality};
use super::{Deviation, Message, Purpose, Session, Tool, Transfer};
use crate::client::ping_methods;
use crate::http::Request;
use crate::json::JsonExt;
use crate::made_up::MadeUp;
use crate::report::Source;
use crate::schema::Validity;
use crate::subject::Subject;
use crate::touch::Touch;
use crate::transcript::{Outgoing, RequestTemplate};
use crate::wire::json::{self, Json};

#[derive(Debug)]
pub struct Sent {
    pub message: Message,
    /// Its place among all that was sent in the session.
    pub serial: u64,
    pub split: Vec<usize>,
    /// Any client sends it by itself: it ends the handshake, answers the server, opens, resumes or
    /// ends a session's streams, or is marked as [`Outgoing::automatic`].
    pub automatic: bool,
    /// Its HTTP request. The members of a batch have none of their own.
    pub http: Option<Box<Transfer>>,
    pub made_up: Option<MadeUp>,
    /// Whether an earlier request was still awaited.
    pub overlapping: bool,
    /// The listed tool that it calls.
    pub tool: Option<Rc<Tool>>,
    /// The client has since cancelled it.
    pub cancelled: ReadOnlyCell<bool>,
    /// Until when the server's reports of progress explain why no reply has come.
    pub at_work_until: ReadOnlyCell<Duration>,
    /// The server has since sent a request of its own, which may be part of this one's work.
    pub asked: ReadOnlyCell<bool>,
    /// The sandbox kept the server from the outside while this ran.
    pub was_refused: ReadOnlyCell<bool>,
    pub(super) touches: RefCell<Vec<Touch>>,
    /// Kept while it is in the history, for reproducers.
    pub answer: ReadOnlyOnce<KeptReply>,
    pub(super) legality: Cell<Legality>,
    arguments: OnceCell<Validity>,
    template: Option<Rc<RequestTemplate>>,
}

#[derive(Debug)]
pub struct KeptReply {
    /// Empty for a very large reply.
    pub bytes: Box<[u8]>,
    /// The serial number of the first message that was sent after it came.
    pub before: u64,
}

impl Sent {
    /// The line as a whole, and then each member if it is a batch.
    pub(super) fn read(
        head: Option<Request>,
        outgoing: Outgoing,
        session: &Session,
    ) -> (Self, Vec<Self>) {
        let own = session.next_serial..session.next_serial + outgoing.serials();
        let is_json = outgoing.json.is_some();
        let unreadable = Json { value: Value::Null, duplicate_key: None, lossy: true };
        let json = outgoing.json.unwrap_or(unreadable);
        let message = Message::new(Source::Sent, session.now, outgoing.bytes, json);
        let mut serials = own.clone();
        let mut sent = |message: Message, split| Self {
            serial: serials.next().unwrap_or_default(),
            split,
            automatic: false,
            http: None,
            made_up: None,
            overlapping: session.pairing.is_awaiting(),
            tool: session.tool_called_by(message.value()).cloned(),
            cancelled: ReadOnlyCell::default(),
            at_work_until: ReadOnlyCell::default(),
            asked: ReadOnlyCell::default(),
            was_refused: ReadOnlyCell::default(),
            touches: RefCell::default(),
            answer: ReadOnlyOnce::new(),
            legality: Cell::new(if is_json {
                legality(&message, session)
            } else {
                Legality::NotJson
            }),
            arguments: OnceCell::new(),
            template: None,
            message,
        };
        let mut whole = sent(message, outgoing.split);
        whole.template = outgoing.template;
        whole.made_up = outgoing.made_up;
        if let (Some(head), Some(http)) = (head, &session.http) {
            let transfer = Transfer::new(head, whole.message.value(), own, session, http);
            if transfer.deviation.is_some() {
                whole.legality.set(Legality::BadHead);
            } else if transfer.purpose != Purpose::Message {
                whole.legality.set(Legality::Legal);
            }
            whole.http = Some(Box::new(transfer));
        }
        whole.automatic = outgoing.automatic || whole.is_routine(session);
        let members = whole.message.members().map(|member| sent(member, Vec::new())).collect();
        (whole, members)
    }

    /// Whether each session has such a message at this point, whatever its user asks for.
    fn is_routine(&self, session: &Session) -> bool {
        let ends_handshake = self.method() == "notifications/initialized"
            && session.is_open()
            && !session.initialized;
        ends_handshake || self.is_answer() || self.manages_streams(session)
    }

    fn manages_streams(&self, session: &Session) -> bool {
        let (Some(transfer), Some(http)) = (&self.http, &session.http) else { return false };
        match (&transfer.deviation, transfer.purpose) {
            (None, Purpose::Listen) => !http.has_listened,
            (None, Purpose::Resume | Purpose::EndSession) => true,
            (deviation, _) => *deviation == Some(Deviation::EndedSession),
        }
    }

    /// Whether it is the client's answer to a request of the server.
    pub fn is_answer(&self) -> bool {
        matches!(self.legality(), Legality::Legal | Legality::BadValue)
            && self.message.value().is_object()
            && self.message.is_reply()
    }

    /// Keeps an ordinary call as its bytes alone.
    pub(super) fn pack(&mut self) {
        if self.is_work() && self.is_legal() {
            let value = self.message.pack();
            if let (Some(template), Some(value)) = (self.template.take(), value) {
                template.take_back(value);
            }
        }
    }

    /// Work that is reported as complete may take as long again to be wrapped up. Work that would
    /// not end within a day at its pace is as good as stuck.
    pub(super) fn note_progress(&self, report: &Message) {
        const DAY: f64 = 24.0 * 60.0 * 60.0;
        let [done, total] = ["progress", "total"].map(|key| report.params().field(key).as_f64());
        let spent = report.at.saturating_sub(self.message.at);
        self.at_work_until.set(match done.zip(total) {
            Some((done, total)) if done == total => report.at + spent,
            Some((done, total)) if done > 0.0 && spent.as_secs_f64() * total > DAY * done => {
                Duration::ZERO
            }
            _ => Duration::MAX,
        });
    }

    /// What the sandbox saw while this ran, and nothing else did.
    pub fn touches(&self) -> Ref<'_, Vec<Touch>> {
        self.touches.borrow()
    }

    pub fn legality(&self) -> Legality {
        self.legality.get()
    }

    pub fn is_legal(&self) -> bool {
        self.legality() == Legality::Legal
    }

    /// Whether no client may send it at any time.
    pub fn is_invalid(&self) -> bool {
        !self.legality().is_permitted() && self.legality() != Legality::Premature
    }

    pub fn method(&self) -> &str {
        self.message.method()
    }

    pub fn params(&self) -> &Value {
        self.message.params()
    }

    /// The reply, if it has come and was kept, or else `null`.
    pub fn reply(&self) -> Value {
        let reply = self.answer.get().and_then(|answer| json::parse(&answer.bytes).ok());
        reply.map_or(Value::Null, |reply| reply.value)
    }

    /// Whether it has had a result that is no failure. A reply too large to keep counts as one.
    pub fn has_succeeded(&self) -> bool {
        let reply = self.reply();
        self.answer.get().is_some()
            && reply.field("error").is_null()
            && reply.field("result").field("isError") != true
    }

    /// The bytes that it holds of itself and its reply.
    pub(super) fn size(&self) -> usize {
        self.message.bytes.len() + self.answer.get().map_or(0, |answer| answer.bytes.len())
    }

    /// Whether it is the cheapest request of either lifecycle.
    pub fn is_ping(&self) -> bool {
        ping_methods().contains(&self.method())
    }

    /// Whether the client made up this name, URI or id of the message so that nothing has it.
    pub fn is_made_up(&self, name: &str) -> bool {
        matches!(&self.made_up, Some(MadeUp::Name(word)) if name.contains(word))
    }

    pub fn is_notification(&self) -> bool {
        !self.method().is_empty() && self.message.value().member("id").is_none()
    }

    /// Whether the arguments of a call satisfy the tool's input schema.
    pub fn arguments(&self) -> &Validity {
        self.arguments.get_or_init(|| {
            let Some(schema) = self.tool.as_ref().and_then(|tool| tool.input_schema()) else {
                return Validity::Inconclusive;
            };
            match self.params().member("arguments") {
                Some(arguments) => schema.check(arguments),
                None => schema.check(&Value::Object(Default::default())),
            }
        })
    }

    /// What a finding about this message is about.
    pub fn subject(&self, session: &Session) -> Subject {
        let item = session.catalog.addressed_by(self.message.value());
        match self.legality() {
            Legality::NotJson if str::from_utf8(&self.message.bytes).is_err() => Subject::NotUtf8,
            Legality::NotJson => Subject::NotJson,
            Legality::BadEnvelope => Subject::MalformedMessage,
            Legality::BadHead => Subject::InvalidHttpRequest,
            _ if self.is_bodiless() => Subject::NoMessage,
            Legality::UnknownMethod if self.is_notification() => Subject::UnknownNotification,
            Legality::UnknownMethod => Subject::UnknownMethod,
            Legality::Extreme if self.message.bytes.len() > EXTREME_BYTES => {
                Subject::VeryLargeMessage
            }
            Legality::Extreme => Subject::UnusualJson,
            Legality::Premature => Subject::RequestBeforeInitialize,
            Legality::SharesId => Subject::SharedId,
            Legality::Batched => Subject::Batch,
            Legality::Legal if self.method() == "notifications/cancelled" => {
                let id = self.params().field("requestId");
                let is_target = |sent: &&Rc<Sent>| {
                    sent.serial < self.serial && sent.message.value().field("id") == id
                };
                match session.history.iter().rfind(is_target) {
                    Some(target) if target.cancelled.get() => Subject::RunningCancelled,
                    _ => Subject::LateCancellation,
                }
            }
            _ if self.message.value().is_array() => Subject::Batch,
            _ if self.method().is_empty() => Subject::ReplyToServer,
            _ => item.unwrap_or_else(|| Subject::method(self.method())),
        }
    }
}

impl Session {
    pub(super) fn tool_called_by(&self, message: &Value) -> Option<&Rc<Tool>> {
        if message.field("method") != "tools/call" {
            return None;
        }
        self.catalog.tool(message.field("params").text("name")?)
    }
}
