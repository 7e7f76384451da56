//! What the client sent, and what a finding about it is called.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::legality::{EXTREME_BYTES, Legality, legality};
use super::{Kind, Message, RequestTemplate, Session, Tool};
use crate::client::ping_methods;
use crate::http::{Overrides, Purpose, Transfer};
use crate::json::JsonExt;
use crate::made_up::MadeUp;
use crate::report::Source;
use crate::schema::Validity;
use crate::subject::Subject;
use crate::wire::json::{self, Json};

/// A line on its way to the server.
#[derive(Debug)]
pub struct Outgoing {
    pub bytes: Vec<u8>,
    pub(super) json: Option<Json>,
    pub(super) template: Option<Rc<RequestTemplate>>,
    /// The offsets at which it is cut into separate writes.
    pub split: Vec<usize>,
    pub http: Option<Box<Overrides>>,
    pub made_up: Option<MadeUp>,
}

impl Outgoing {
    pub fn json(value: Value) -> Self {
        let bytes = serde_json::to_vec(&value).unwrap_or_default();
        Self::written(value, bytes)
    }

    pub(super) fn written(value: Value, bytes: Vec<u8>) -> Self {
        Self::new(Some(Json { value, duplicate_key: None, lossy: false }), bytes)
    }

    /// Bytes that are too many to be worth parsing, and that `value` is near to.
    pub(crate) fn resembling(value: Value, bytes: Vec<u8>) -> Self {
        Self::new(Some(Json { value, duplicate_key: None, lossy: true }), bytes)
    }

    fn new(json: Option<Json>, bytes: Vec<u8>) -> Self {
        Self { bytes, json, template: None, split: Vec::new(), http: None, made_up: None }
    }

    pub fn raw(bytes: Vec<u8>) -> Self {
        Self::new(json::parse(&bytes).ok(), bytes)
    }

    /// An HTTP request that holds no message, such as a GET.
    pub fn bodiless(overrides: Overrides) -> Self {
        Self::raw(Vec::new()).over_http(overrides)
    }

    pub fn over_http(self, overrides: Overrides) -> Self {
        Self { http: Some(Box::new(overrides)), ..self }
    }

    /// Says that the client made this word up, if the message holds it.
    pub fn with_made_up(self, word: Option<&MadeUp>) -> Self {
        let held = word.filter(|word| word.is_in(&self.bytes));
        Self { made_up: self.made_up.or_else(|| held.cloned()), ..self }
    }

    /// The message or, in a batch, each of them.
    pub fn values(&self) -> &[Value] {
        match self.json.as_ref().map(|json| &json.value) {
            Some(Value::Array(members)) => members,
            single => single.map_or(&[], std::slice::from_ref),
        }
    }
}

#[derive(Debug)]
pub struct Sent {
    pub message: Message,
    /// Its place among all that was sent in the session.
    pub serial: u64,
    pub split: Vec<usize>,
    /// Its HTTP request. The members of a batch have none of their own.
    pub http: Option<Box<Transfer>>,
    pub made_up: Option<MadeUp>,
    /// Whether an earlier request was still awaited.
    pub overlapping: bool,
    /// The listed tool that it calls.
    pub tool: Option<Rc<Tool>>,
    /// The client has since cancelled it.
    pub cancelled: Cell<bool>,
    /// Until when the server's reports of progress explain why no reply has come.
    pub at_work_until: Cell<Duration>,
    /// The server has since sent a request of its own, which may be part of this one's work.
    pub asked: Cell<bool>,
    /// Kept while it is in the history, for reproducers.
    pub answer: OnceCell<KeptReply>,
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
    pub(super) fn read(outgoing: Outgoing, at: Duration, session: &Session) -> (Self, Vec<Self>) {
        let is_json = outgoing.json.is_some();
        let unreadable = Json { value: Value::Null, duplicate_key: None, lossy: true };
        let json = outgoing.json.unwrap_or(unreadable);
        let message = Message::new(Source::Sent, at, outgoing.bytes, json);
        let mut serials = session.next_serial..;
        let mut sent = |message: Message, split| Self {
            serial: serials.next().unwrap_or_default(),
            split,
            http: None,
            made_up: None,
            overlapping: session.pairing.is_awaiting(),
            tool: called_tool(&message, session),
            cancelled: Cell::new(false),
            at_work_until: Cell::default(),
            asked: Cell::new(false),
            answer: OnceCell::new(),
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
        if let Some(http) = &session.http {
            let overrides = outgoing.http.map(|overrides| *overrides).unwrap_or_default();
            let transfer =
                Transfer::new(overrides, &whole.message, whole.tool.as_deref(), session, http);
            if transfer.deviation.is_some() {
                whole.legality.set(Legality::BadHead);
            } else if transfer.purpose != Purpose::Message {
                whole.legality.set(Legality::Legal);
            }
            whole.http = Some(Box::new(transfer));
        }
        let members = whole.message.members().map(|member| sent(member, Vec::new())).collect();
        (whole, members)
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

    /// Work that is reported as complete may take as long again to be wrapped up.
    pub(super) fn note_progress(&self, report: &Message) {
        let [done, total] = ["progress", "total"].map(|key| report.params().field(key).as_f64());
        self.at_work_until.set(match total.is_some() && done == total {
            true => report.at + report.at.saturating_sub(self.message.at),
            false => Duration::MAX,
        });
    }

    pub fn legality(&self) -> Legality {
        self.legality.get()
    }

    pub fn is_legal(&self) -> bool {
        self.legality() == Legality::Legal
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
        let listed = |kind: Kind, key: &str| {
            let name = self.params().text(key).filter(|name| session.catalog.has(kind, name))?;
            Some(Subject::item(kind, name))
        };
        let template = || session.catalog.template_of(self.params().text("uri")?);
        let item = match self.method() {
            "tools/call" => listed(Kind::Tools, "name"),
            "prompts/get" => listed(Kind::Prompts, "name"),
            "resources/read" => listed(Kind::Resources, "uri")
                .or_else(|| template().map(|template| Subject::item(Kind::Templates, template))),
            _ => None,
        };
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

fn called_tool(message: &Message, session: &Session) -> Option<Rc<Tool>> {
    let name = (message.method() == "tools/call").then(|| message.params().text("name"))??;
    session.catalog.tool(name).cloned()
}
