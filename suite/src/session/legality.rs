//! Whether the client was entitled to send a message. That is derived from the message itself,
//! never from a label: shrinking a script must not turn our own bad request into a server's fault.

use iri_string::types::IriStr;
use serde_json::Value;

use super::tasks::misuses_task;
use super::{Answer, Id, Kind, Message, Session};
use crate::client::META_VERSION;
use crate::json::JsonExt;
use crate::revision::{Feature, Revision};
use crate::shape;

/// Past these a parser may refuse a message that is otherwise legal.
pub(super) const EXTREME_BYTES: usize = 2 << 20;
const EXTREME_DEPTH: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Legality {
    Legal,
    /// Well-formed, but the revision does not define it. A client may send that.
    UnknownMethod,
    /// A tool call that is a task where it may not be one, or is none where it must be. The
    /// specification prescribes the reaction.
    TaskMisuse,
    /// Legal in form, but past what a parser has to take.
    Extreme,
    /// A member of a batch, in the revision that has batches. Most servers ignore those, so no
    /// time-out is spent on it.
    Batched,
    /// Sent before the session was open.
    Premature,
    /// It uses a capability that the server did not declare.
    Undeclared,
    /// Another running request has its id, so nobody can tell which of them a reply is for.
    SharesId,
    UnsupportedVersion,
    MissingMeta,
    BadParams,
    /// Of the right shape, but with a value that the client may not use: the id of no request, a
    /// cursor or state that it was not given, a `uri` that is none, or an answer that does not fit.
    BadValue,
    BadEnvelope,
    NotJson,
    /// Its HTTP method or headers are not what a client may send.
    BadHead,
}

impl Legality {
    /// Whether a server has to cope with it and, if it is a request, to answer.
    pub fn is_permitted(self) -> bool {
        matches!(self, Self::Legal | Self::UnknownMethod | Self::TaskMisuse)
    }
}

pub(super) fn legality(message: &Message, session: &Session) -> Legality {
    let (value, method) = (message.value(), message.method());
    let takes_batches = session.is_open() && session.revision.has(Feature::Batches);
    if let Some(members) = value.as_array() {
        let legal = takes_batches && !members.is_empty() && members.iter().all(Value::is_object);
        return if legal { Legality::Legal } else { Legality::BadEnvelope };
    }
    let well_formed = value.field("jsonrpc") == "2.0"
        && (takes_batches || !message.batched)
        && value.member("id").is_none_or(|_| message.id().is_some());
    if well_formed && value.member("method").is_none() {
        let Some(request) = message.id().and_then(|id| session.server_requests.get(&id)) else {
            return Legality::BadEnvelope;
        };
        let fits = Answer::to(request.value(), value.member("result"), session).is_permitted();
        return if fits { Legality::Legal } else { Legality::BadValue };
    }
    let params = value.member("params");
    if !well_formed || method.is_empty() || params.is_some_and(|params| !params.is_object()) {
        return Legality::BadEnvelope;
    }
    if message.batched {
        return Legality::Batched;
    }
    let is_ready = (session.initialized && !session.starts_over) || session.revision.is_stateless();
    if !is_ready && !["initialize", "notifications/initialized"].contains(&method) {
        return Legality::Premature;
    }
    let version = message.meta(META_VERSION).as_str();
    if session.revision.is_stateless()
        && version.is_some_and(|asked| asked != session.revision.as_str())
    {
        return Legality::UnsupportedVersion;
    }
    let Some(mismatches) = shape::client_call(method, session.revision, params) else {
        return Legality::UnknownMethod;
    };
    if let Some(mismatch) = mismatches.first() {
        let in_meta = mismatch.pointer.is_empty() || mismatch.pointer.starts_with("/_meta");
        let lacks_meta = session.revision.is_stateless() && mismatch.is_missing() && in_meta;
        return if lacks_meta { Legality::MissingMeta } else { Legality::BadParams };
    }
    if shape::is_notification(method) == value.member("id").is_some() {
        Legality::BadEnvelope
    } else if method == "initialize" && session.is_open() {
        Legality::BadParams
    } else if capability_for(method, session.revision).is_some_and(|path| !session.declares(path)) {
        Legality::Undeclared
    } else if misuses_task(message, session) {
        Legality::TaskMisuse
    } else if is_extreme(message) {
        Legality::Extreme
    } else if has_bad_value(message, session) {
        Legality::BadValue
    } else {
        Legality::Legal
    }
}

fn has_bad_value(message: &Message, session: &Session) -> bool {
    let params = message.params();
    let is_bad = match message.method() {
        "tools/call" => false,
        "notifications/cancelled" => !may_cancel(params.field("requestId"), session),
        "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
            // What the server offers is its own affair.
            params.text("uri").is_some_and(|uri| {
                IriStr::new(uri).is_err()
                    && !session.catalog.has(Kind::Resources, uri)
                    && session.catalog.template_of(uri).is_none()
            })
        }
        method if method.ends_with("/list") => {
            params.text("cursor").is_some_and(|cursor| session.cursors.is_invented(cursor))
        }
        _ => false,
    };
    is_bad
        || (session.revision.is_stateless() && message.is_retry())
            && Answer::in_message(message, session.next_serial, session)
                .is_some_and(|answer| !answer.is_permitted())
}

/// A request that has been answered may be cancelled too, since the two messages can cross.
fn may_cancel(id: &Value, session: &Session) -> bool {
    let Some(id) = Id::of(id) else { return false };
    let has_id = |request: &Message| !request.is_reply() && request.id().as_ref() == Some(&id);
    let request =
        session.request(&id).or_else(|| session.history.iter().rfind(|sent| has_id(&sent.message)));
    request.is_some_and(|request| {
        let is_task =
            session.revision.has(Feature::CoreTasks) && request.params().member("task").is_some();
        request.method() != "initialize" && !is_task
    })
}

/// The capability that a server declares before a client may use `method`.
pub fn capability_for(method: &str, revision: Revision) -> Option<&'static str> {
    match method.split_once('/')? {
        ("resources", "subscribe" | "unsubscribe") => Some("resources.subscribe"),
        ("resources", _) => Some("resources"),
        ("tools", _) => Some("tools"),
        ("prompts", _) => Some("prompts"),
        ("logging", _) => Some("logging"),
        ("tasks", _) => Some("tasks"),
        ("completion", _) if revision.has(Feature::CompletionsCapability) => Some("completions"),
        _ => None,
    }
}

fn is_extreme(message: &Message) -> bool {
    fn deeper_than(value: &Value, depth: usize) -> bool {
        match value {
            Value::Array(items) => {
                depth == 0 || items.iter().any(|item| deeper_than(item, depth - 1))
            }
            Value::Object(map) => {
                depth == 0 || map.values().any(|item| deeper_than(item, depth - 1))
            }
            _ => false,
        }
    }
    message.lossy
        || message.duplicate_key.is_some()
        || message.bytes.len() > EXTREME_BYTES
        || deeper_than(message.value(), EXTREME_DEPTH)
}
