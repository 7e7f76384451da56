//! Finds the request that a reply belongs to, also when the server gets the id wrong.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use super::{Id, Legality, Message, Sent};
use crate::codes::INVALID_PARAMS;
use crate::evidence::shorten;
use crate::failure;
use crate::json::JsonExt;
use crate::recent::Recent;

const LONGEST_QUOTE: usize = 300;

/// How many settled requests are remembered, to know a second reply when it comes.
const REMEMBERED: usize = 256;

/// A request and its reply.
#[derive(Debug)]
pub struct Exchange {
    pub request: Rc<Sent>,
    pub reply: Rc<Message>,
}

impl Exchange {
    pub fn method(&self) -> &str {
        self.request.method()
    }

    /// `null` for an error.
    #[inline]
    pub fn result(&self) -> &Value {
        self.reply.value().field("result")
    }

    #[inline]
    pub fn error(&self) -> Option<&Value> {
        self.reply.value().member("error").filter(|error| !error.is_null())
    }

    pub fn code(&self) -> Option<i128> {
        self.error()?.field("code").integer()
    }

    /// The `data` of its error, or `null`.
    pub fn error_data(&self) -> &Value {
        self.reply.value().field("error").field("data")
    }

    /// Whether it is a result, and not a tool's report of failure.
    pub fn succeeded(&self) -> bool {
        self.error().is_none() && self.result().field("isError") != true
    }

    /// Whether the result is the answer itself, and not a call for input or a task.
    pub fn is_final(&self) -> bool {
        let result = self.result();
        result.is_object()
            && result.text("resultType").is_none_or(|kind| kind == "complete")
            && !(self.request.params().member("task").is_some() && result.member("task").is_some())
    }

    /// What the server says went wrong, in an error or in a tool's report of failure.
    pub fn complaint(&self) -> Option<&str> {
        match self.error() {
            Some(error) => error.text("message"),
            None if self.succeeded() => None,
            None => self.result().list("content").first()?.text("text"),
        }
    }

    /// The start of what a failure says, even one in plain text. `None` unless it is plainly one.
    pub fn failure(&self) -> Option<String> {
        self.quote_failure(failure::stated)
    }

    /// The same for what only seems to be one.
    pub fn suspected_failure(&self) -> Option<String> {
        self.quote_failure(failure::suspected)
    }

    fn quote_failure(
        &self,
        find: for<'a> fn(&'a Value, &Value) -> Option<&'a Value>,
    ) -> Option<String> {
        let text = if self.succeeded() {
            let found = find(self.result(), self.request.params())?;
            found.as_str().map_or_else(|| found.to_string(), str::to_owned)
        } else {
            self.complaint().map_or_else(|| self.reaction(), str::to_owned)
        };
        Some(shorten(&text, LONGEST_QUOTE))
    }

    /// Whether a failure may come of what the client offered, answered or cancelled.
    pub fn may_be_our_doing(&self) -> bool {
        let request = &self.request;
        self.depends_on_client()
            || request.asked.get()
            || request.cancelled.get()
            || request.params().member("inputResponses").is_some()
    }

    /// The kind of reply in a few words, such as `error -32602`.
    pub fn reaction(&self) -> String {
        match self.error() {
            Some(error) => format!("error {}", error.field("code").brief()),
            None if self.succeeded() => "a result".to_owned(),
            None => "a result with isError".to_owned(),
        }
    }
}

pub(super) enum Match {
    Exact(Rc<Sent>),
    /// The id is wrong or missing, and this is the request that it most likely stands for.
    Guessed(Rc<Sent>),
    /// The request with this serial number has had its reply.
    Second(u64),
    Notification(Rc<Sent>),
    /// The proper reply to a request that was already settled in a makeshift way.
    Excused,
    None,
}

struct Settled {
    id: Id,
    serial: u64,
    cancelled: bool,
    /// A further reply is no fault.
    excused: bool,
}

#[derive(Default)]
pub(super) struct Pairing {
    /// All that may still get a reply, by serial number.
    open: BTreeMap<u64, Rc<Sent>>,
    serials: HashMap<Id, u64>,
    settled: VecDeque<Settled>,
    notification: Option<Rc<Sent>>,
    /// The latest message that was answered, which shows that the server had read that far.
    pub answered: Option<u64>,
    /// Over HTTP, the request in whose response the reply at hand came.
    pub carrier: Option<u64>,
}

impl Sent {
    /// Whether the client is owed a reply now. A subscription is answered only when it ends.
    pub fn is_awaited(&self) -> bool {
        self.legality().is_permitted()
            && !self.cancelled.get()
            && self.method() != "subscriptions/listen"
    }
}

impl Pairing {
    pub fn add(&mut self, sent: &Rc<Sent>) {
        let malformed = matches!(sent.legality(), Legality::NotJson | Legality::BadEnvelope);
        let id = if malformed || !sent.message.is_reply() { sent.message.id() } else { None };
        let same_id = id.as_ref().and_then(|id| self.get(id)).filter(|it| it.is_awaited());
        if let Some(same_id) = same_id {
            [same_id, sent].iter().for_each(|one| one.legality.set(Legality::SharesId));
        }
        if id.is_some() || malformed {
            self.serials.extend(id.map(|id| (id, sent.serial)));
            self.open.insert(sent.serial, sent.clone());
        } else if sent.is_notification() {
            self.notification = Some(sent.clone());
        }
    }

    pub fn get(&self, id: &Id) -> Option<&Rc<Sent>> {
        self.open.get(self.serials.get(id)?)
    }

    pub fn by_serial(&self, serial: u64) -> Option<&Rc<Sent>> {
        self.open.get(&serial)
    }

    pub fn open(&self) -> impl DoubleEndedIterator<Item = &Rc<Sent>> + ExactSizeIterator {
        self.open.values()
    }

    pub fn is_awaiting(&self) -> bool {
        self.open().rev().any(|sent| sent.is_awaited())
    }

    /// The oldest message that is not owed a reply, once so many are open that it has to go.
    pub fn surplus(&self) -> Option<u64> {
        let stale =
            |sent: &&Rc<Sent>| !sent.is_awaited() && sent.method() != "subscriptions/listen";
        let oldest = (self.open.len() > 4 * REMEMBERED).then(|| self.open().find(stale))??;
        Some(oldest.serial)
    }

    pub fn settle(&mut self, serial: u64, excused: bool) -> Option<Rc<Sent>> {
        let sent = self.open.remove(&serial)?;
        let Some(id) = sent.message.id() else { return Some(sent) };
        if self.serials.get(&id) == Some(&serial) {
            self.serials.remove(&id);
        }
        let cancelled = sent.cancelled.get();
        self.settled.remember(Settled { id, serial, cancelled, excused }, REMEMBERED);
        Some(sent)
    }

    pub fn pair(&mut self, reply: &Message, rescued: bool) -> Match {
        let id = reply.id();
        let resembles = |sent: &&Rc<Sent>| match (sent.message.id(), &id) {
            (Some(asked), Some(given)) => asked.resembles(given),
            _ => false,
        };
        if let Some(&serial) = id.as_ref().and_then(|id| self.serials.get(id)) {
            return self.answer(serial, rescued).map_or(Match::None, Match::Exact);
        }
        if let Some(request) = self.carrier.and_then(|serial| self.answer_if_open(serial)) {
            // An error that refuses a message as a whole need not repeat its id.
            let is_refusal =
                !request.legality().is_permitted() && reply.value().member("error").is_some();
            let is_exact = is_refusal
                || request.message.id().is_none()
                || request.legality() == Legality::Extreme;
            return if is_exact { Match::Exact(request) } else { Match::Guessed(request) };
        }
        if let Some(id) = &id {
            // A cancellation may cross the reply, and then both get answered. Clients ignore that.
            if self.settled.iter().any(|settled| settled.cancelled && settled.id == *id) {
                return Match::Excused;
            }
            // Some servers refuse a cancellation under the id that it names.
            let names_it = |sent: &mut Rc<Sent>| {
                reply.value().member("error").is_some()
                    && Id::of(sent.params().field("requestId")).as_ref() == Some(id)
            };
            if let Some(cancellation) = self.notification.take_if(names_it) {
                return Match::Notification(cancellation);
            }
            let similar = self.open().find(resembles).map(|sent| sent.serial);
            if let Some(serial) = similar {
                return self.answer(serial, true).map_or(Match::None, |request| {
                    let has_same_id = request.message.id().as_ref() == Some(id);
                    if has_same_id { Match::Exact(request) } else { Match::Guessed(request) }
                });
            }
            if let Some(settled) = self.settled.iter_mut().rfind(|settled| settled.id == *id) {
                return if std::mem::take(&mut settled.excused) {
                    Match::Excused
                } else {
                    Match::Second(settled.serial)
                };
            }
        }
        // A server cannot be expected to find the id of a message that it could not read.
        let is_of_params = id.is_none()
            && reply.value().field("error").field("code").integer() == Some(INVALID_PARAMS);
        let unreadable = |sent: &&Rc<Sent>| match sent.legality() {
            Legality::NotJson | Legality::BadEnvelope | Legality::Extreme | Legality::Batched => {
                true
            }
            Legality::BadParams | Legality::MissingMeta => is_of_params,
            _ => false,
        };
        // A lenient parser may have found it all the same, and its reply may be late.
        let member = format!(r#""id":{},"#, reply.value().field("id"));
        let holds_id = |sent: &&Rc<Sent>| {
            id.is_some() && memchr::memmem::find(&sent.message.bytes, member.as_bytes()).is_some()
        };
        let unread = self.open().filter(unreadable).max_by_key(holds_id).map(|sent| sent.serial);
        if let Some(serial) = unread {
            return self.answer(serial, true).map_or(Match::None, Match::Exact);
        }
        let answered = self.answered.unwrap_or_default();
        let recent = |sent: &mut Rc<Sent>| id.is_none() && answered < sent.serial;
        if let Some(notification) = self.notification.take_if(recent) {
            return Match::Notification(notification);
        }
        let oldest = self.open().find(|sent| sent.is_awaited()).or_else(|| self.open().next_back());
        match (oldest.map(|sent| sent.serial), self.notification.clone()) {
            (Some(serial), _) => self.answer(serial, true).map_or(Match::None, Match::Guessed),
            (None, Some(notification)) if id.is_none() => Match::Notification(notification),
            (None, _) => Match::None,
        }
    }

    fn answer_if_open(&mut self, serial: u64) -> Option<Rc<Sent>> {
        self.by_serial(serial)?;
        self.answer(serial, true)
    }

    pub fn answer(&mut self, serial: u64, excused: bool) -> Option<Rc<Sent>> {
        self.answered = self.answered.max(Some(serial));
        self.settle(serial, excused)
    }
}
