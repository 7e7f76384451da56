//! A subscription is acknowledged first, tags its messages, keeps to its filter, and ends cleanly.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use super::resource_updates::may_cover;
use super::{has_one_stream, is_working_since};
use crate::client::{META_SUBSCRIPTION, SERVER_LAG};
use crate::codes::METHOD_NOT_FOUND;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{
    ACKNOWLEDGED, Exchange, HttpObservation, Kind, Message, Observation, Sent, Subscription,
};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

const LISTEN: &str = "subscriptions/listen";
const UPDATED: &str = "notifications/resources/updated";
const TASK_NEWS: &str = "notifications/tasks";
const URIS: &str = "resourceSubscriptions";
const TAG: &str = "/params/_meta/io.modelcontextprotocol~1subscriptionId";

#[derive(Default)]
pub struct Listen {
    /// By the serial number of each subscription that the client cancelled: that of the
    /// cancellation, and of the first message sent once the server had read past it.
    cancelled: HashMap<u64, (u64, Option<u64>)>,
    /// The request in whose HTTP response the latest message came.
    stream: Option<Rc<Sent>>,
    /// The server has ended a subscription as it shut down, so it knows that it should.
    ends_on_exit: bool,
}

impl Listen {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let session = cx.session;
        match observation {
            _ if !session.revision.is_stateless() => {}
            Observation::Sent(sent)
                if sent.method() == "notifications/cancelled" && sent.is_legal() =>
            {
                if let Some(one) = session.subscriptions.get(sent.params().field("requestId")) {
                    let known = |serial: &u64| {
                        session.subscriptions.iter().any(|one| one.request.serial == *serial)
                    };
                    self.cancelled.retain(|serial, _| known(serial));
                    self.cancelled.entry(one.request.serial).or_insert((sent.serial, None));
                }
            }
            Observation::Exchange(exchange) if exchange.method() == LISTEN => {
                self.ends_on_exit |= session.input_closed;
                answered(exchange, cx)
            }
            Observation::Exchange(exchange) => {
                for (cancellation, known_from) in self.cancelled.values_mut() {
                    if exchange.request.serial > *cancellation {
                        known_from.get_or_insert(session.next_serial);
                    }
                }
            }
            Observation::Unanswered(request, _) if request.method() == LISTEN => {
                self.unanswered(request, cx);
            }
            Observation::Http(request, HttpObservation::Message(_)) => {
                self.stream = Some(Rc::clone(request))
            }
            Observation::ServerInitiated(call) => self.call(call, cx),
            _ => {}
        }
    }

    fn call(&mut self, call: &Message, cx: &mut Context) {
        let (method, tag) = (call.method(), call.meta(META_SUBSCRIPTION));
        let subscriptions = &cx.session.subscriptions;
        let is_change = method == UPDATED || Kind::announced_by(method).is_some();
        let stream = self.stream.as_deref().filter(|request| request.method() == LISTEN);
        if method == "notifications/cancelled" {
            self.ends_on_exit |= cx.session.input_closed;
            let ended = subscriptions.get(call.params().field("requestId"));
            if ended.is_some_and(|one| !one.request.cancelled.get()) {
                cx.pass(Rule::SubscriptionEndedSilently);
            }
        } else if let Some(subscription) = subscriptions.get(tag) {
            if let Some(own) = stream.filter(|own| own.serial != subscription.request.serial) {
                let message = format!("`{method}` came on one subscription with the id of another");
                let violation = Violation::of_server(message).showing([own.message.excerpt()]);
                return wrong_tag(violation, call, cx);
            }
            // An acknowledgement has the request's id at hand, which later news has to look up.
            match method {
                ACKNOWLEDGED => cx.pass_no_row(Rule::SubscriptionIdInvalid),
                _ => cx.pass(Rule::SubscriptionIdInvalid),
            }
            match method {
                _ if !subscription.request.is_legal() => {}
                ACKNOWLEDGED => acknowledged(subscription, call, cx),
                _ => self.delivered(subscription, call, cx),
            }
        } else if is_change && !subscriptions.iter().any(|one| asks_for(one, call, cx)) {
            let violation =
                Violation::of_server(format!("`{method}` came, which no subscription asked for"));
            let is_of_wanted_kind = subscriptions.iter().any(|one| wants_kind(one, method));
            unwanted(violation.at(call, "/method", "not asked for"), is_of_wanted_kind, cx);
        } else if is_change || method == ACKNOWLEDGED || !tag.is_null() {
            let message = match tag {
                Value::Null => format!("`{method}` names no subscription"),
                _ => format!(
                    "`{method}` names the subscription {}, which nobody opened",
                    tag.brief()
                ),
            };
            wrong_tag(Violation::of_server(message), call, cx);
        } else if stream.is_some() || method == TASK_NEWS {
            cx.doubt(Rule::SubscriptionNotAcknowledged);
            cx.doubt(Rule::SubscriptionIdInvalid);
            cx.doubt(Rule::SubscriptionFilterIgnored);
        }
    }

    fn delivered(&self, subscription: &Subscription, call: &Message, cx: &mut Context) {
        let (method, request) = (call.method(), &subscription.request);
        let violation = |message: String, label| {
            Violation::of_server(message)
                .showing([request.message.excerpt()])
                .at(call, "/method", label)
        };
        if subscription.acknowledged.is_none() {
            let message = format!("`{method}` came before the subscription was acknowledged");
            return cx.fail(Rule::SubscriptionNotAcknowledged, violation(message, "too early"));
        }
        // A log message has a rule of its own, and an extension may add kinds to the filter.
        if matches!(method, UPDATED | TASK_NEWS | "notifications/progress")
            || Kind::announced_by(method).is_some()
        {
            // Only beside a subscription that has not asked for it could it have gone astray.
            let is_bystander = |other: &Subscription| {
                other.is_live() && other.acknowledged.is_some() && !wants_kind(other, method)
            };
            if !asks_for(subscription, call, cx) {
                // It may be another subscription's, under the wrong id.
                cx.doubt(Rule::SubscriptionIdInvalid);
                let message = format!("`{method}` came on a subscription that did not ask for it");
                let violation = violation(message, "not in the filter");
                unwanted(violation, wants_kind(subscription, method), cx);
            } else if cx.session.subscriptions.iter().any(is_bystander) {
                cx.pass(Rule::SubscriptionFilterIgnored);
            }
        } else {
            cx.doubt(Rule::SubscriptionFilterIgnored);
        }
        if let Some((_, Some(since))) = self.cancelled.get(&request.serial)
            && has_one_stream(cx.session)
        {
            if !is_working_since(cx.session, *since) {
                return cx.doubt(Row::CancellationNoFurtherMessages);
            }
            let message =
                format!("`{method}` came on a subscription that the client had cancelled");
            let violation = Violation {
                subject: Subject::method(LISTEN),
                ..violation(message, "after the cancellation")
            };
            cx.fail(Row::CancellationNoFurtherMessages, violation);
        }
    }

    fn unanswered(&self, request: &Sent, cx: &mut Context) {
        let session = cx.session;
        let subscription = session.subscriptions.get(request.message.value().field("id"));
        let Some(subscription) = subscription.filter(|one| one.is_live() && request.is_legal())
        else {
            return;
        };
        let violation =
            |message| Violation::of_server(message).showing([request.message.excerpt()]);
        if subscription.acknowledged.is_none() {
            cx.doubt(Rule::SubscriptionNotAcknowledged);
            if session.has_read_past(request.serial)
                && session.now >= request.message.at + SERVER_LAG
            {
                let message =
                    "a subscription was never acknowledged, though later requests were answered";
                cx.fail(Rule::SubscriptionNotAcknowledged, violation(message));
            }
        } else if session.ending.is_none() && !session.input_closed {
            let message = "a subscription's stream ended with neither a result nor a cancellation";
            cx.fail(Rule::SubscriptionEndedSilently, violation(message));
        } else if self.ends_on_exit {
            cx.doubt(Rule::SubscriptionEndedSilently);
        }
    }
}

/// Without its id, a message does not acknowledge a subscription, and may have come ahead of that.
fn wrong_tag(violation: Violation, call: &Message, cx: &mut Context) {
    let is_waiting = |one: &Subscription| one.is_live() && one.acknowledged.is_none();
    if call.method() == ACKNOWLEDGED || cx.session.subscriptions.iter().any(is_waiting) {
        cx.doubt(Rule::SubscriptionNotAcknowledged);
    }
    let violation = violation.at(call, TAG, "needs the id of the listen request");
    cx.fail(Rule::SubscriptionIdInvalid, violation);
}

/// The text forbids only kinds that were not asked for, and not news of another resource.
fn unwanted(violation: Violation, is_of_wanted_kind: bool, cx: &mut Context) {
    let violation = if is_of_wanted_kind { violation.breaking_no_row() } else { violation };
    cx.fail(Rule::SubscriptionFilterIgnored, violation);
}

fn uris(filter: &Value) -> Vec<&str> {
    filter.list(URIS).iter().filter_map(Value::as_str).collect()
}

fn wants_kind(subscription: &Subscription, method: &str) -> bool {
    match Kind::announced_by(method) {
        Some(kind) => subscription.filter().field(kind.change_filter()) == true,
        None if method == TASK_NEWS => !subscription.filter().list("taskIds").is_empty(),
        None => method == UPDATED && !uris(subscription.filter()).is_empty(),
    }
}

fn asks_for(subscription: &Subscription, call: &Message, cx: &Context) -> bool {
    let uri = call.params().text("uri").unwrap_or_default();
    wants_kind(subscription, call.method())
        && (call.method() != UPDATED || may_cover(&uris(subscription.filter()), uri, cx))
}

fn acknowledged(subscription: &Subscription, call: &Message, cx: &mut Context) {
    let (asked, agreed) = (subscription.filter(), call.params().field("notifications"));
    if agreed.is_object() {
        cx.pass(Rule::SubscriptionNotAcknowledged);
    } else {
        cx.doubt(Rule::SubscriptionNotAcknowledged);
    }
    if !uris(agreed).is_empty() {
        cx.pass(Rule::SubscribeNotServed);
    }
    let mut lists = Kind::ALL.into_iter().map(Kind::change_filter);
    let extra = lists.find(|key| agreed.field(key) == true && asked.field(key) != true);
    // A server may write a URI in another way, but cannot have more than it was given.
    let extra = extra.or((uris(agreed).len() > uris(asked).len()).then_some(URIS));
    if let Some(key) = extra {
        let message = format!("the acknowledgement grants `{key}` beyond what was asked for");
        let violation = Violation::of_server(message)
            .showing([subscription.request.message.excerpt()])
            .at(call, &format!("/params/notifications/{key}"), "not asked for");
        // Granting a kind is not yet sending it.
        cx.doubt(Rule::SubscriptionFilterIgnored);
        cx.fail(Rule::SubscriptionFilterIgnored, violation.breaking_no_row());
    }
}

fn answered(exchange: &Exchange, cx: &mut Context) {
    let (request, session) = (&exchange.request, cx.session);
    let id = request.message.value().field("id");
    let Some(subscription) = session.subscriptions.get(id) else { return };
    if !request.is_legal() {
        return;
    }
    if request.cancelled.get() {
        cx.doubt(Row::CancellationNoFurtherMessages);
    }
    if exchange.error().is_some() {
        if request.cancelled.get() {
            cx.doubt(Row::CancellationNoReplyRecommended);
        } else if subscription.acknowledged.is_some() {
            cx.doubt(Rule::SubscriptionEndedSilently);
        }
        return refused(subscription, exchange, cx);
    }
    if !request.cancelled.get() && subscription.acknowledged.is_some() {
        cx.pass(Rule::SubscriptionEndedSilently);
    }
    let violation = |message: &str, pointer, label| {
        Violation::of_server(message).in_reply(exchange, pointer, label)
    };
    if request.cancelled.get() && !session.input_closed {
        let violation =
            violation("a subscription that the client cancelled got a reply", "/id", "cancelled");
        // The server may have been ending it anyway.
        let violation = Violation { subject: Subject::method(LISTEN), ..violation };
        cx.fail(Row::CancellationNoReplyRecommended, violation);
    } else if subscription.acknowledged.is_none() {
        let message = "a subscription got a result, and no acknowledgement before it";
        return cx
            .fail(Rule::SubscriptionNotAcknowledged, violation(message, "/result", "ends it"));
    }
    let tag = exchange.result().field("_meta").field(META_SUBSCRIPTION);
    let is_own =
        session.subscriptions.get(tag).is_some_and(|one| one.request.serial == request.serial);
    if !is_own {
        let pointer = "/result/_meta/io.modelcontextprotocol~1subscriptionId";
        let message = "the result that ends a subscription does not name it";
        cx.fail(Rule::SubscriptionIdInvalid, violation(message, pointer, "needs the request's id"));
    }
}

fn refused(subscription: &Subscription, exchange: &Exchange, cx: &mut Context) {
    let filter = subscription.filter();
    let lists = Kind::ALL.map(|kind| {
        (filter.field(kind.change_filter()) == true, kind.change_capability(), Severity::Warning)
    });
    let updates = (!uris(filter).is_empty(), "resources.subscribe", Severity::Error);
    let mut promises = std::iter::once(updates).chain(lists);
    let broken = promises.find(|(asked, capability, _)| *asked && cx.session.declares(capability));
    if let Some((_, capability, severity)) = broken
        && exchange.code() == Some(METHOD_NOT_FOUND)
    {
        let message = format!("`{capability}` is declared, but the method is not found");
        let violation =
            Violation::of_method(LISTEN, message).in_reply(exchange, "/error/code", "unknown");
        cx.fail(Rule::SubscribeNotServed, violation.at_most(severity));
    }
}
