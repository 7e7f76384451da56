//! JSON-RPC itself: the members of a message, ids, and one reply for each request.

use std::collections::VecDeque;

use serde_json::Value;

use crate::client::{ELICITATION, ROOTS, SAMPLING};
use crate::json::JsonExt;
use crate::ledger::{Checked, Row, Rule};
use crate::recent::Recent;
use crate::report::{Excerpt, Severity};
use crate::session::{Exchange, Id, Legality, Message, Observation, Sent};
use crate::shape;
use crate::verdict::{Context, Violation};

/// How many ids of the server's requests are remembered.
const REMEMBERED_IDS: usize = 1024;

#[derive(Default)]
pub struct Envelope {
    server_ids: VecDeque<Id>,
    /// The methods of those requests, each with the client's latest message of its own by then.
    server_methods: VecDeque<(String, u64)>,
    /// Serial numbers of notifications that the server is not yet known to have read, each with
    /// whether its method is unknown.
    notifications: VecDeque<(u64, bool)>,
}

impl Envelope {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            // A server may take a second handshake for the start of a new session.
            Observation::Sent(sent) if sent.method() == "initialize" => self.server_ids.clear(),
            Observation::Sent(sent) if sent.is_notification() && sent.legality().is_permitted() => {
                let is_unknown = sent.legality() == Legality::UnknownMethod;
                self.notifications.push_back((sent.serial, is_unknown));
            }
            Observation::Received(message) => members(message, cx),
            Observation::ServerInitiated(call) => self.call(call, cx),
            Observation::Exchange(exchange) => {
                addressed(exchange, cx);
                portable(exchange, cx);
                if cx.session.revision.is_stateless() {
                    // Only a server that has something to ask can ask it in the wrong way.
                    let mut questions = exchange.result().entries("inputRequests");
                    if questions.any(|(_, it)| it.text("method").is_some_and(is_question)) {
                        cx.pass([Row::JsonrpcNoServerRequests, Row::JsonrpcInputThroughResults]);
                    } else {
                        cx.pass_no_row(Row::JsonrpcNoServerRequests);
                    }
                }
                while let Some((_, is_unknown)) =
                    self.notifications.pop_front_if(|(serial, _)| *serial < exchange.request.serial)
                {
                    pass_if(is_unknown, Rule::NotificationAnswered, cx);
                }
            }
            // A reader that cuts a legal message into pieces complains of each.
            Observation::Unsolicited(reply) if is_aftermath(reply, cx) => {}
            Observation::Surplus(exchange) if is_aftermath(&exchange.reply, cx) => {}
            Observation::Misaddressed(exchange) => misaddressed(exchange, cx),
            Observation::Surplus(exchange) => surplus(exchange, cx),
            Observation::Unsolicited(reply) => {
                let violation = Violation::of_server("a reply came that no request asked for");
                cx.fail(
                    Rule::ReplyIdMismatch,
                    violation.at(reply, "/id", "no request has this id"),
                );
            }
            _ => {}
        }
    }

    fn call(&mut self, call: &Message, cx: &mut Context) {
        let (method, has_id) = (call.method(), call.value().member("id").is_some());
        let violation =
            |message: String, label| Violation::of_method(method, message).at(call, "/id", label);
        if shape::is_notification(method) {
            cx.check(Rule::NotificationHasId, !has_id, || {
                violation("a notification carries an id".into(), "makes it a request")
            });
            return;
        }
        let is_request = has_id || shape::server_call(method, cx.session.revision, None).is_some();
        if !is_request {
            return;
        }
        if cx.session.revision.is_stateless() {
            let message = "the server sent a request, which this revision does not allow";
            let mut violation = violation(message.into(), "makes it a request");
            if is_question(method) {
                violation = violation.also_breaking(Row::JsonrpcInputThroughResults);
            }
            return cx.fail(Row::JsonrpcNoServerRequests, violation);
        }
        let unusable = || {
            let message = "a request of the server has no usable id";
            violation(message.into(), "must be a string or an integer")
        };
        cx.check(Row::JsonrpcRequestIdType, call.id().is_some(), unusable);
        if let Some(id) = call.value().member("id") {
            cx.check(Row::JsonrpcRequestIdNotNull, !id.is_null(), unusable);
        }
        let Some(id) = call.id() else { return };
        let own = cx.session.history.iter().rfind(|sent| !sent.is_answer());
        let occasion = own.map_or(0, |sent| sent.serial);
        if self.server_ids.contains(&id) {
            let violation = Violation::of_server("two requests of the server have the same id");
            cx.fail(Rule::ServerRequestIdReused, violation.at(call, "/id", "used before"));
        } else if !self.server_ids.is_empty() {
            // An id may be fixed for its method, or be counted anew in each call.
            let is_repeat = self.server_methods.iter().any(|it| it.0 == method && it.1 < occasion);
            pass_if(is_repeat, Rule::ServerRequestIdReused, cx);
        }
        self.server_ids.remember(id, REMEMBERED_IDS);
        self.server_methods.remember((method.to_owned(), occasion), REMEMBERED_IDS);
    }
}

/// Counts the rule as kept, and earns its rows only where a fault would have shown.
pub(super) fn pass_if(is_telling: bool, checked: impl Checked, cx: &mut Context) {
    if is_telling { cx.pass(checked) } else { cx.pass_no_row(checked) }
}

/// Errors are sent by other code than results, and that is where ids get lost or replies doubled.
fn addressed(exchange: &Exchange, cx: &mut Context) {
    let (asked, is_error) =
        (exchange.request.message.value().field("id"), exchange.error().is_some());
    pass_if(is_error && is_sound_request(&exchange.request), Rule::DuplicateReply, cx);
    let is_repeated = is_error && asked == exchange.reply.value().field("id");
    pass_if(is_repeated && asked.is_string(), Rule::ReplyIdMismatch, cx);
    let was_read = is_sound_request(&exchange.request) || exchange.reply.id().is_some();
    if is_error && !is_repeated && was_read {
        cx.doubt(Rule::ReplyIdMismatch);
    }
}

/// Whether it is a request that any parser can read, whatever may be wrong with its params.
pub(super) fn is_sound_request(sent: &Sent) -> bool {
    use Legality::*;
    !matches!(
        sent.legality(),
        NotJson | BadEnvelope | BadHead | Extreme | Batched | Premature | SharesId
    ) && !sent.method().is_empty()
        && sent.message.value().member("id").is_some()
}

fn is_question(method: &str) -> bool {
    matches!(method, SAMPLING | ELICITATION | ROOTS)
}

fn members(message: &Message, cx: &mut Context) {
    let value = message.value();
    let violation = |text: &str, pointer: &str, label: &str| {
        Violation::of_server(text).at(message, pointer, label)
    };
    let problem = if value.field("jsonrpc") != "2.0" {
        Some(("a message lacks `\"jsonrpc\": \"2.0\"`", "/jsonrpc", "`jsonrpc` must be \"2.0\""))
    } else if value.member("method").is_some_and(|method| !method.is_string()) {
        Some(("a message's `method` is not a string", "/method", "must be a string"))
    } else if value.member("method").is_some() && message.is_reply() {
        Some(("a reply also has a `method`", "/method", "makes it a request"))
    } else if value.member("params").is_some_and(|params| !params.is_object()) {
        Some(("a message's `params` is not an object", "/params", "must be an object, or left out"))
    } else {
        None
    };
    cx.judge(
        Rule::EnvelopeInvalid,
        problem.map(|(text, pointer, label)| violation(text, pointer, label)),
    );
    // The members of a batch are copies, in which no key repeats.
    if !message.batched {
        cx.check(Rule::DuplicateJsonKey, message.duplicate_key.is_none(), || {
            let pointer = message.duplicate_key.as_deref().unwrap_or_default();
            violation(
                &format!("the key at {pointer} is given twice"),
                pointer,
                "parsers disagree on which counts",
            )
        });
    }
    if !message.is_reply() {
        return;
    }
    let (result, error) = (value.member("result"), value.member("error"));
    match (result, error) {
        (Some(_), Some(error)) => {
            let extra = if error.is_null() { "/error" } else { "/result" };
            let text = "a reply has both `result` and `error`";
            let violation = violation(text, extra, "must be left out, even when null");
            cx.fail(Rule::ReplyOutcomeAmbiguous, violation)
        }
        (None, None) => {
            let violation = violation("a reply has neither `result` nor `error`", "", "no outcome");
            cx.fail(Rule::ReplyOutcomeAmbiguous, violation.also_breaking(Row::JsonrpcMessageSchema))
        }
        // Every session begins with a result, so it is an error that shows something new.
        _ => pass_if(error.is_some() && cx.session.is_open(), Rule::ReplyOutcomeAmbiguous, cx),
    }
    if let Some(error) = error.filter(|error| !error.is_null() || result.is_none()) {
        let lack = lack_in_error(error);
        let lack = lack.map(|(text, pointer, label)| violation(text, pointer, label));
        if let Some(code) = error.member("code") {
            cx.check(Row::JsonrpcErrorCodeInteger, code.integer().is_some(), || {
                let (text, pointer, label) = NO_CODE;
                violation(text, pointer, label)
            });
        }
        cx.judge(Row::JsonrpcErrorMembers, lack);
    }
}

fn portable(exchange: &Exchange, cx: &mut Context) {
    let reply = &exchange.reply;
    // A server may repeat what we sent.
    if exchange.request.legality().is_permitted() {
        let refusal = || serde_json::from_slice::<Value>(&reply.bytes).err();
        let problem = reply.lossy.then(refusal).flatten().map(|error| {
            let earlier_lines = reply.bytes.split_inclusive(|byte| *byte == b'\n');
            let start: usize = earlier_lines.take(error.line() - 1).map(<[u8]>::len).sum();
            let mark = start + error.column().saturating_sub(6)..start + error.column();
            let excerpt = Excerpt::marked(reply.source, &reply.bytes, mark, "parsers stop here");
            Violation::of(exchange, cx.session, "the reply is JSON that common parsers refuse")
                .showing([exchange.request.message.excerpt(), excerpt])
        });
        cx.judge(Rule::JsonNotPortable, problem);
    }
}

const NO_CODE: (&str, &str, &str) =
    ("an error has no integer `code`", "/error/code", "`code` must be an integer");

fn lack_in_error(error: &Value) -> Option<(&'static str, &'static str, &'static str)> {
    if !error.is_object() {
        Some(("an error is not an object", "/error", "must have `code` and `message`"))
    } else if error.member("code").is_none() {
        Some(NO_CODE)
    } else if error.text("message").is_none() {
        Some(("an error has no `message`", "/error/message", "`message` must be a string"))
    } else {
        None
    }
}

fn is_aftermath(reply: &Message, cx: &Context) -> bool {
    reply.id().is_none()
        && reply.value().member("error").is_some()
        && cx.has_failed(Rule::LegalInputRejected)
}

fn misaddressed(exchange: &Exchange, cx: &mut Context) {
    // A lenient parser may find an id where we read none, as behind a byte order mark.
    if matches!(exchange.request.legality(), Legality::NotJson) {
        return;
    }
    let asked = exchange.request.message.value().field("id").brief();
    let permitted = exchange.request.legality().is_permitted();
    // A message that a server cannot parse as any request leaves it with no id to repeat.
    if (!permitted || super::arguments::is_unread(exchange))
        && exchange.reply.id().is_none()
        && exchange.error().is_some()
    {
        if !permitted && is_sound_request(&exchange.request) {
            cx.doubt(Rule::ReplyIdMismatch);
        }
        return;
    }
    let message = match exchange.reply.value().member("id") {
        Some(given) => {
            format!("the request with id {asked} was answered with id {}", given.brief())
        }
        None => format!("the reply to the request with id {asked} has no id"),
    };
    let violation =
        Violation::of_server(message).in_reply(exchange, "/id", &format!("`id` must be {asked}"));
    cx.fail(Rule::ReplyIdMismatch, violation);
}

fn surplus(exchange: &Exchange, cx: &mut Context) {
    let request = &exchange.request;
    if !request.is_notification() {
        let violation = Violation::of(exchange, cx.session, "one request got two replies");
        cx.fail(Rule::DuplicateReply, violation.in_reply(exchange, "/id", "answered before"));
    } else if !matches!(request.legality(), Legality::Premature | Legality::Extreme) {
        let violation =
            Violation::of_server(format!("the notification `{}` got a reply", request.method()));
        // Under the id of a real request it may be a last word on that one, which clients ignore.
        let id = exchange.reply.id();
        let is_last_word =
            id.is_some() && cx.session.history.iter().any(|sent| sent.message.id() == id);
        let violation = if is_last_word { violation.at_most(Severity::Warning) } else { violation };
        cx.fail(Rule::NotificationAnswered, violation.in_reply(exchange, "", "must not be sent"));
    }
}
