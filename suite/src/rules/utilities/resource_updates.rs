//! `resources/subscribe` is served, and updates go only to those who subscribed.

use foldhash::HashMap;

use super::is_working_since;
use crate::codes::METHOD_NOT_FOUND;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Exchange, Kind, Message, Observation};
use crate::verdict::{Context, Violation};

const SUBSCRIBE: &str = "resources/subscribe";
const UNSUBSCRIBE: &str = "resources/unsubscribe";
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct ResourceUpdates {
    /// Each URI that was subscribed to and, once that has ended, the first message sent after.
    uris: HashMap<String, Option<u64>>,
}

impl ResourceUpdates {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            _ if cx.session.revision.is_stateless() || self.uris.len() == REMEMBERED => {}
            Observation::Sent(sent) if sent.method() == SUBSCRIBE => {
                self.uris.extend(sent.params().text("uri").map(|uri| (uri.to_owned(), None)));
            }
            Observation::Exchange(exchange)
                if matches!(exchange.method(), SUBSCRIBE | UNSUBSCRIBE) =>
            {
                self.reply(exchange, cx);
            }
            Observation::ServerInitiated(call)
                if call.method() == "notifications/resources/updated" =>
            {
                self.update(call, cx);
            }
            _ => {}
        }
    }

    fn reply(&mut self, exchange: &Exchange, cx: &mut Context) {
        let (method, request) = (exchange.method(), &exchange.request);
        let Some(uri) = request.params().text("uri") else { return };
        if !request.is_legal() {
            return;
        }
        // Any other error may only mean that this one resource cannot be watched.
        if exchange.code() == Some(METHOD_NOT_FOUND) {
            cx.doubt(Row::ResourcesCapabilityHonoured);
            if !cx.has_failed(Rule::SubscribeNotServed) {
                let message = "`resources.subscribe` is declared, but the method is not found";
                let violation = Violation::of_method(method, message).in_reply(
                    exchange,
                    "/error/code",
                    "unknown",
                );
                // The capability promises only that a client can subscribe.
                let bound = if method == SUBSCRIBE { Severity::Error } else { Severity::Warning };
                cx.fail(Rule::SubscribeNotServed, violation.at_most(bound));
            }
        } else if exchange.error().is_none() {
            cx.pass(Rule::SubscribeNotServed);
            let is_renewed = cx.session.in_flight().any(|sent| sent.method() == SUBSCRIBE);
            if let Some(end) = self.uris.get_mut(uri)
                && method == UNSUBSCRIBE
            {
                *end = (!is_renewed).then_some(cx.session.next_serial);
            }
        }
    }

    fn update(&self, update: &Message, cx: &mut Context) {
        let session = cx.session;
        let Some(uri) = update.params().text("uri") else { return };
        let live = self
            .uris
            .iter()
            .filter(|(_, end)| end.is_none_or(|serial| !is_working_since(session, serial)));
        let live: Vec<&str> = live.map(|(uri, _)| uri.as_str()).collect();
        if !session.declares("resources.subscribe") {
            return;
        }
        cx.check(Rule::ResourceUpdateUnsubscribed, may_cover(&live, uri, cx), || {
            let message = if self.uris.contains_key(uri) {
                "an update came after the client had unsubscribed"
            } else {
                "an update came for a resource that the client never subscribed to"
            };
            Violation::of_server(message).at(update, "/params/uri", "not subscribed")
        });
    }
}

/// Whether `uri` may be one of the `watched` resources or a part of one. Only the server knows
/// what an unlisted URI is a part of.
pub fn may_cover(watched: &[&str], uri: &str, cx: &Context) -> bool {
    let is_listed = cx.session.catalog.has(Kind::Resources, uri);
    watched.iter().any(|whole| !is_listed || uri.starts_with(whole))
}
