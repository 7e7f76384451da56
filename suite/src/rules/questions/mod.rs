//! What a server asks of the client, in a request of its own or in `inputRequests`: only what the
//! client offers, and nothing that makes no sense. Plain shapes are judged elsewhere.

mod elicitation;
mod sampling;

use std::collections::VecDeque;

use serde_json::Value;

use super::rounds::input_requests;
use crate::client::{ELICITATION, ROOTS, SAMPLING};
use crate::codes::{MISSING_CAPABILITY, URL_ELICITATION_REQUIRED};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::recent::Recent;
use crate::revision::{Feature, Revision};
use crate::session::{Exchange, Message, Observation};
use crate::shape;
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::wire::json::pointer_step;
use elicitation::judge_url;

const IDS_KEPT: usize = 256;
#[derive(Default)]
pub struct Questions {
    elicitation_ids: VecDeque<Value>,
}

/// One request of the server, and where it stands.
struct Question<'a> {
    request: &'a Value,
    message: &'a Message,
    pointer: String,
    offered: &'a Value,
}

impl Questions {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let session = cx.session;
        match observation {
            _ if !session.is_open() => {}
            Observation::ServerInitiated(call) if !session.revision.is_stateless() => {
                match call.method() {
                    SAMPLING | ELICITATION | ROOTS => {
                        self.remember(call.params());
                        let offered = session.client_capabilities(None);
                        let (request, pointer) = (call.value(), String::new());
                        Question { request, message: call, pointer, offered }.judge(cx);
                    }
                    "notifications/elicitation/complete" => self.judge_completion(call, cx),
                    _ => {}
                }
            }
            Observation::Exchange(exchange) if exchange.error().is_some() => {
                match exchange.code() {
                    Some(URL_ELICITATION_REQUIRED) => {
                        self.judge_required_elicitations(exchange, cx)
                    }
                    Some(MISSING_CAPABILITY) => judge_missing_capabilities(exchange, cx),
                    _ => {}
                }
            }
            Observation::Exchange(exchange) if session.revision.is_stateless() => {
                judge_round(exchange, cx)
            }
            _ => {}
        }
    }

    fn remember(&mut self, elicitation: &Value) {
        if let Some(id) = elicitation.member("elicitationId") {
            self.elicitation_ids.remember(id.clone(), IDS_KEPT);
        }
    }

    fn judge_completion(&self, call: &Message, cx: &mut Context) {
        let Some(id) = call.params().member("elicitationId") else { return };
        cx.check(Rule::ElicitationCompleteUnknown, self.elicitation_ids.contains(id), || {
            let message = format!("no elicitation of this session has the id {}", id.brief());
            Violation::of_method(call.method(), message).at(
                call,
                "/params/elicitationId",
                "never issued",
            )
        });
    }

    fn judge_required_elicitations(&mut self, exchange: &Exchange, cx: &mut Context) {
        let session = cx.session;
        let listed = exchange.error_data().list("elicitations");
        listed.iter().for_each(|elicitation| self.remember(elicitation));
        let is_flawed = |elicitation: &Value| {
            let mismatches = shape::server_call(ELICITATION, session.revision, Some(elicitation));
            elicitation.field("mode") != "url" || mismatches.is_some_and(|found| !found.is_empty())
        };
        let flawed = listed.iter().position(is_flawed);
        cx.check(
            Rule::ElicitationRequiredErrorInvalid,
            !listed.is_empty() && flawed.is_none(),
            || {
                let (message, place) = match flawed {
                    Some(index) => (
                        "an entry of error -32042 is not a whole URL elicitation",
                        format!("/{index}"),
                    ),
                    None => ("error -32042 lists no elicitation", String::new()),
                };
                let label = "needs `mode`, `message`, `url` and `elicitationId`";
                let pointer = format!("/error/data/elicitations{place}");
                Violation::of(exchange, session, message).in_reply(exchange, &pointer, label)
            },
        );
        for (index, elicitation) in listed.iter().enumerate() {
            let pointer = format!("/error/data/elicitations/{index}/url");
            judge_url(elicitation, &exchange.reply, &pointer, cx);
        }
    }
}

fn judge_round(exchange: &Exchange, cx: &mut Context) {
    let session = cx.session;
    if !exchange.request.is_work() && exchange.method() != "tasks/get" {
        return if !exchange.asks_for_input() {
            cx.pass(Rule::InputRequiredOnWrongMethod);
        };
    }
    if exchange.asks_for_input() {
        let is_empty = input_requests(exchange).next().is_none()
            && exchange.result().member("requestState").is_none();
        cx.check(Rule::InputRequiredInvalid, !is_empty, || {
            let violation =
                Violation::of(exchange, session, "an `input_required` result asks for nothing");
            violation.in_reply(
                exchange,
                "/result/inputRequests",
                "needs a request, or a `requestState`",
            )
        });
    }
    for (key, request) in input_requests(exchange) {
        let pointer = format!("/result/inputRequests/{}", pointer_step(key));
        let offered = session.client_capabilities(Some(&exchange.request));
        Question { request, message: &exchange.reply, pointer, offered }.judge(cx);
    }
}

fn judge_missing_capabilities(exchange: &Exchange, cx: &mut Context) {
    let (session, wanted) = (cx.session, exchange.missing_capabilities());
    let pointer = "/error/data/requiredCapabilities";
    let is_named = wanted
        .as_object()
        .is_some_and(|wanted| !wanted.is_empty() && wanted.values().all(Value::is_object));
    let named = cx.check(Rule::MissingCapabilityErrorInvalid, is_named, || {
        let violation =
            Violation::of_server("error -32021 does not say which capability is missing");
        violation.in_reply(exchange, pointer, "must be an object such as {\"sampling\": {}}")
    });
    if named {
        let offered = session.client_capabilities(Some(&exchange.request));
        let is_missing = crate::reference::unmet(wanted, offered).is_some()
            // An empty capability stands for forms only, so a client with URLs only lacks it.
            || (wanted.member("elicitation").is_some() && !offers_mode(offered, "form"));
        cx.check(Rule::StateCarriedBetweenRequests, is_missing, || {
            let message =
                format!("a request that declares {} was refused for lacking it", wanted.brief());
            Violation::of_server(message).in_reply(exchange, pointer, "the request declares this")
        });
    }
}

fn offers_mode(offered: &Value, mode: &str) -> bool {
    let modes = offered.field("elicitation");
    modes.member(mode).is_some()
        || (mode == "form" && modes.is_object() && modes.member("url").is_none())
}

/// Whether the client declares all that a server could ask of it in this revision.
pub fn offers_everything(offered: &Value, revision: Revision) -> bool {
    let has_modes =
        offers_mode(offered, "url") && offered.field("sampling").member("tools").is_some();
    offered.member("roots").is_some()
        && offered.member("sampling").is_some()
        && (offers_mode(offered, "form") || !revision.has(Feature::Elicitation))
        && (has_modes || !revision.has(Feature::UrlElicitation))
}

/// The capability that a request of the server needs, and that is not among those `offered`.
pub fn lacks(offered: &Value, request: &Value) -> Option<&'static str> {
    let (method, params) = (request.text("method")?, request.field("params"));
    let base = [(SAMPLING, "sampling"), (ELICITATION, "elicitation"), (ROOTS, "roots")];
    let (_, capability) = base.into_iter().find(|(known, _)| *known == method)?;
    let uses_tools = params.member("tools").or(params.member("toolChoice")).is_some();
    match (method, params.field("mode") == "url") {
        _ if offered.member(capability).is_none() => Some(capability),
        (SAMPLING, _) if uses_tools && offered.field(capability).member("tools").is_none() => {
            Some("sampling.tools")
        }
        (ELICITATION, true) if !offers_mode(offered, "url") => Some("elicitation.url"),
        (ELICITATION, false) if !offers_mode(offered, "form") => Some("elicitation.form"),
        _ => None,
    }
}

/// A capability that the input requests of a reply need, and that is not among those `offered`.
pub fn undeclared(exchange: &Exchange, offered: &Value) -> Option<&'static str> {
    input_requests(exchange).find_map(|(_, request)| lacks(offered, request))
}

impl Question<'_> {
    fn method(&self) -> &str {
        self.request.text("method").unwrap_or_default()
    }

    fn violation(&self, message: String, place: &str, label: &str) -> Violation {
        let pointer = format!("{}{place}", self.pointer);
        Violation::of_method(self.method(), message).at(self.message, &pointer, label)
    }

    fn judge(&self, cx: &mut Context) {
        let params = self.request.field("params");
        match self.method() {
            SAMPLING => self.judge_sampling(params, cx),
            // The method itself is the violation there.
            ELICITATION if !cx.session.revision.has(Feature::Elicitation) => return,
            ELICITATION if params.field("mode") == "url" => {
                judge_url(params, self.message, &format!("{}/params/url", self.pointer), cx);
            }
            ELICITATION => self.judge_form(params, cx),
            ROOTS => {}
            _ => return,
        }
        self.judge_capabilities(cx);
        if self.method() != ROOTS {
            cx.check_part(
                &Subject::method(self.method()),
                Rule::ClientTaskUndeclared,
                params.member("task").is_none() || self.offered.member("tasks").is_some(),
                || {
                    let message = "it asks for a task, though the client declared no `tasks`";
                    self.violation(message.into(), "/params/task", "not offered")
                },
            );
        }
    }

    fn judge_capabilities(&self, cx: &mut Context) {
        let missing = lacks(self.offered, self.request);
        let (rule, place) = match (missing, self.method()) {
            (Some("sampling.tools"), _) | (None, SAMPLING) => {
                (Rule::SamplingToolsUndeclared, "/params/tools")
            }
            (Some("elicitation.url" | "elicitation.form"), _) | (None, ELICITATION) => {
                (Rule::ElicitationModeUndeclared, "/params/mode")
            }
            _ => (Rule::ClientCapabilityIgnored, "/method"),
        };
        let Some(missing) = missing else {
            // Only a client that lacks something could have seen a rule broken.
            if !offers_everything(self.offered, cx.session.revision) {
                cx.pass(rule);
                cx.pass(Rule::ClientCapabilityIgnored);
            }
            return;
        };
        let message =
            format!("the server asked for this, though the client did not declare `{missing}`");
        cx.check_part(&Subject::method(self.method()), rule, false, || {
            self.violation(message, place, &format!("needs `{missing}`"))
        });
    }
}
