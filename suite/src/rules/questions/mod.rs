//! What a server asks of the client, in a request of its own or in `inputRequests`: only what the
//! client offers, and nothing that makes no sense. Plain shapes are judged elsewhere.

mod capabilities;
mod elicitation;
mod sampling;

use std::collections::VecDeque;

use serde_json::Value;

use crate::client::{ELICITATION, ROOTS, SAMPLING};
use crate::codes::{MISSING_CAPABILITY, URL_ELICITATION_REQUIRED};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::recent::Recent;
use crate::revision::{Feature, Revision};
use crate::session::{Exchange, Message, Observation};
use crate::shape;
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::wire::json::pointer_step;
pub use capabilities::{Capability, compare, offers_everything};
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
    /// Whether it has the right shape. If not, it earns no pass.
    is_whole: bool,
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
                        let is_whole = is_whole(call.method(), request.member("params"), cx);
                        Question { request, message: call, pointer, offered, is_whole }.judge(cx);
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
        let Some(id) = call.params().member("elicitationId") else {
            return cx.doubt(Rule::ElicitationCompleteUnknown);
        };
        let is_known = self.elicitation_ids.contains(id);
        if !is_known && self.elicitation_ids.len() == IDS_KEPT {
            return;
        }
        // Other clients may have got it too.
        if is_known && cx.session.http.is_some() {
            return cx.pass_no_row(Rule::ElicitationCompleteUnknown);
        }
        cx.check(Rule::ElicitationCompleteUnknown, is_known, || {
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
        if !Capability::Urls.is_in(session.client_capabilities(Some(&exchange.request))) {
            // The text forbids requests in a mode that the client lacks, and this is an error.
            cx.doubt(Rule::ElicitationModeUndeclared);
        }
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
            if is_flawed(elicitation) {
                cx.doubt([Row::ElicitationUrlParams, Row::ElicitationCommonParams]);
            } else {
                cx.pass(Row::ElicitationUrlParams);
            }
        }
    }
}

fn is_whole(method: &str, params: Option<&Value>, cx: &Context) -> bool {
    shape::server_call(method, cx.session.revision, params).is_some_and(|found| found.is_empty())
}

fn judge_round(exchange: &Exchange, cx: &mut Context) {
    let session = cx.session;
    if !exchange.request.is_work() && exchange.method() != "tasks/get" {
        // A server that never asks for input has no occasion to do so in the wrong place.
        if exchange.is_final() && !session.rounds.asked.is_empty() {
            cx.pass(Rule::InputRequiredOnWrongMethod);
        }
        return;
    }
    if !exchange.asks_for_input() && exchange.input_requests().next().is_none() {
        return;
    }
    let is_whole = shape::result(exchange.method(), session.revision, exchange.result()).is_empty();
    if exchange.asks_for_input() {
        judge_request_for_input(exchange, is_whole, cx);
    }
    for (key, request) in exchange.input_requests() {
        let pointer = format!("/result/inputRequests/{}", pointer_step(key));
        let offered = session.client_capabilities(Some(&exchange.request));
        Question { request, message: &exchange.reply, pointer, offered, is_whole }.judge(cx);
    }
}

fn judge_request_for_input(round: &Exchange, is_whole: bool, cx: &mut Context) {
    const REQUESTS: &str = "/result/inputRequests";
    let (session, count) = (cx.session, round.input_requests().count());
    let nothing = || {
        Violation::of(round, session, "an `input_required` result asks for nothing").in_reply(
            round,
            REQUESTS,
            "needs a request, or a `requestState`",
        )
    };
    if count > 0 || round.result().member("requestState").is_some() {
        if count > 0 || is_whole {
            cx.pass(Row::RoundsRequestsOrState);
        } else {
            cx.doubt(Row::RoundsRequestsOrState);
        }
    } else if round.result().member("inputRequests").is_some() {
        // An empty map meets the letter of the text.
        cx.doubt(Row::RoundsRequestsOrState);
        cx.fail(Rule::InputRequiredInvalid, nothing().breaking_no_row());
    } else {
        cx.fail(Row::RoundsRequestsOrState, nothing());
    }
    if count > 0 && is_whole {
        cx.pass(Row::RoundsRequestKinds);
    }
    match round.reply.duplicate_key.as_deref() {
        Some(key) if key.rsplit_once('/').is_some_and(|(holder, _)| holder == REQUESTS) => {
            let violation = Violation::of_server("two input requests have the same key");
            cx.fail(Row::RoundsKeysUnique, violation.in_reply(round, key, "given twice"));
        }
        None if count > 1 => cx.pass(Row::RoundsKeysUnique),
        _ => {}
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
            || (wanted.member("elicitation").is_some() && !Capability::Forms.is_in(offered));
        cx.check(Rule::StateCarriedBetweenRequests, is_missing, || {
            let message =
                format!("a request that declares {} was refused for lacking it", wanted.brief());
            Violation::of_server(message).in_reply(exchange, pointer, "the request declares this")
        });
    }
}

impl Question<'_> {
    fn method(&self) -> &str {
        self.request.text("method").unwrap_or_default()
    }

    fn violation(&self, message: String, place: &str, label: &str) -> Violation {
        let pointer = format!("{}{place}", self.pointer);
        Violation::of_method(self.method(), message).at(self.message, &pointer, label)
    }

    fn pass(&self, row: Row, cx: &mut Context) {
        if self.is_whole {
            cx.pass(row);
        }
    }

    fn check(
        &self,
        row: Row,
        holds: bool,
        cx: &mut Context,
        violation: impl FnOnce() -> Violation,
    ) {
        if self.is_whole || !holds {
            cx.check_part(&Subject::method(self.method()), row, holds, violation);
        }
    }

    fn judge(&self, cx: &mut Context) {
        let params = self.request.field("params");
        match self.method() {
            SAMPLING => self.judge_sampling(params, cx),
            // The method itself is the violation there.
            ELICITATION if !cx.session.revision.has(Feature::Elicitation) => return,
            ELICITATION if params.field("mode") == "url" => {
                self.pass(Row::ElicitationCommonParams, cx);
                self.pass(Row::ElicitationUrlParams, cx);
                judge_url(params, self.message, &format!("{}/params/url", self.pointer), cx);
            }
            ELICITATION => {
                if params.member("requestedSchema").is_none() && params.member("url").is_some() {
                    // It may be meant for a link, and lack its mode.
                    cx.doubt(Row::ElicitationUrlParams);
                }
                self.judge_form(params, cx)
            }
            ROOTS => {}
            _ => return cx.doubt(Row::RoundsRequestKinds),
        }
        let subject = Subject::method(self.method());
        if let Some(missing) = Capability::lacking(self.offered, self.request)
            && !missing.is_broken_by(&subject, cx)
        {
            let name = missing.name();
            let message =
                format!("the server asked for this, though the client did not declare `{name}`");
            let violation = self.violation(message, missing.pointer(), &format!("needs `{name}`"));
            missing.judge(Some(violation), cx);
        }
        let kind = format!("/tasks/requests/{}", self.method());
        if self.method() != ROOTS && self.offered.pointer(&kind).is_none() {
            self.check(
                Row::TasksAugmentOnlyIfDeclared,
                params.member("task").is_none(),
                cx,
                || {
                    let message = "it asks for a task, though the client declared no `tasks`";
                    self.violation(message.into(), "/params/task", "not offered")
                },
            );
        }
    }
}

/// The rows that a request of the server, or a result that asks for input, breaks by not having the
/// shape that `rule` watches. `pointer` leads to the mismatch. The first row is the rule's own.
pub fn rows_of_mismatch(rule: Rule, pointer: &str, revision: Revision) -> &'static [Row] {
    use Row::*;
    let within = pointer.split_once("/params/").filter(|_| pointer.starts_with("/inputRequests/"));
    let path = within.map_or(pointer.trim_start_matches('/'), |(_, path)| path);
    match (rule, &path.split('/').collect::<Vec<_>>()[..]) {
        (Rule::SamplingRequestInvalid, ["messages", _] | ["messages", _, "role" | "content"])
            if revision.is_stateless() =>
        {
            &[SamplingMessageFields, SamplingRequestFields]
        }
        (Rule::SamplingRequestInvalid, _) => &[SamplingRequestFields],
        (Rule::UrlElicitationInvalid, ["message"]) => {
            &[ElicitationUrlParams, ElicitationCommonParams]
        }
        (Rule::UrlElicitationInvalid, ["url"]) => &[ElicitationUrlParams, ElicitationUrlValid],
        (Rule::UrlElicitationInvalid, _) => &[ElicitationUrlParams],
        (Rule::ElicitationRequestInvalid, ["requestedSchema", _, ..]) => &[ElicitationFlatSchema],
        (Rule::ElicitationRequestInvalid, _) if !revision.has(Feature::UrlElicitation) => &[],
        (Rule::ElicitationRequestInvalid, ["requestedSchema"]) => &[ElicitationFormParams],
        (Rule::ElicitationRequestInvalid, ["message" | "mode"]) => &[ElicitationCommonParams],
        (Rule::ElicitationRequestInvalid, [.., "params"] | [""]) => {
            &[ElicitationCommonParams, ElicitationFormParams]
        }
        (Rule::InputRequiredInvalid, ["inputRequests", _] | ["inputRequests", _, "method"]) => {
            &[RoundsRequestKinds]
        }
        _ => &[],
    }
}
