//! Every message has the shape that its revision gives it. A mismatch goes to the rule that owns
//! its place, and to `message-shape` where none does.

use std::rc::Rc;

use serde_json::Value;

use super::definitions::tool::{INPUT_OBJECT, OUTPUT_OBJECT, OUTPUT_SCHEMA};
use super::{questions, tasks};
use crate::client::{ELICITATION, SAMPLING};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::revision::{Feature, Revision};
use crate::session::{Exchange, Item, Kind, Legality, Message, Observation, Sent};
use crate::shape::{self, Mismatch};
use crate::verdict::{Context, Violation};

pub fn watch(observation: &Observation, cx: &mut Context) {
    match observation {
        _ if !cx.session.is_open() => {}
        Observation::Exchange(exchange) if exchange.request.is_legal() && exchange.reply.lossy => {
            cx.doubt(Rule::MessageShape)
        }
        Observation::Exchange(exchange) if exchange.request.is_legal() => {
            let result = exchange.reply.value().member("result");
            if let Some(result) = result
                && exchange.error().is_none()
            {
                judge_result(exchange, result, cx);
            }
        }
        // What comes of a request that a client must not send is not held against the server.
        Observation::Exchange(exchange)
            if exchange.error().is_none() && is_of_this_revision(&exchange.request) =>
        {
            let found = mismatches(exchange, exchange.result(), cx.session.revision);
            if !found.is_empty() {
                cx.doubt(Rule::MessageShape);
            }
            if found.iter().any(|it| it.pointer == "/resultType") {
                cx.doubt([Row::JsonrpcResultTypePresent, Row::JsonrpcResultTypeKnown]);
            }
            if found.iter().any(|it| it.pointer == "/ttlMs") {
                cx.doubt(Row::CachingHintsPresent);
            }
        }
        Observation::ServerInitiated(call) if !call.lossy => judge_call(call, cx),
        _ => {}
    }
}

/// A handshake, or a request with a faulty version, may be answered in another revision.
fn is_of_this_revision(request: &Sent) -> bool {
    let is_unoffered = matches!(request.legality(), Legality::Undeclared | Legality::UnknownMethod);
    request.is_work() || is_unoffered && request.method() != "initialize"
}

fn mismatches(exchange: &Exchange, result: &Value, revision: Revision) -> Vec<Mismatch> {
    let has_task = |holder: &Value| holder.member("task").is_some();
    match exchange.method() {
        // A tool call is the only request that a server runs as a task.
        "tasks/result" => shape::result("tools/call", revision, result),
        _ if revision.has(Feature::CoreTasks)
            && has_task(exchange.request.params())
            && has_task(result) =>
        {
            shape::task_creation(revision, result)
        }
        method => shape::result(method, revision, result),
    }
}

fn judge_result(exchange: &Rc<Exchange>, result: &Value, cx: &mut Context) {
    let (method, revision) = (exchange.method(), cx.session.revision);
    let mut found = mismatches(exchange, result, revision);
    if found.is_empty() {
        return pass_result(method, result, cx);
    }
    // With the wrong tag, or none, a result is held against a variant that it was not meant as.
    let is_interim =
        ["inputRequests", "requestState"].iter().any(|key| result.member(key).is_some());
    if found[0].pointer == "/resultType" && (is_interim || result.member("taskId").is_some()) {
        found.truncate(1);
    }
    let later = mismatches(exchange, result, revision.max(Revision::NEWEST_HANDSHAKE));
    for mismatch in &found {
        let rule = if is_from_later_revision(mismatch, &later) {
            Rule::FeatureOutsideRevision
        } else {
            owner_in_result(method, result, &mismatch.pointer)
        };
        let everywhere = matches!(
            rule,
            Rule::ResultTypeInvalid | Rule::CacheHintsInvalid | Rule::TaskObjectInvalid
        ) || (mismatch.pointer.starts_with("/_meta/")
            && mismatch.pointer.contains("serverInfo"));
        let message = format!("in the result of `{method}`, {}", mismatch.message);
        let violation = match listed_item(exchange, &mismatch.pointer) {
            _ if is_judged_elsewhere(mismatch) => continue,
            Some(item) => Violation::new(item.subject(), message),
            None if everywhere => Violation::of_server(message),
            None => match input_request_method(result, &mismatch.pointer) {
                Some(asked) => Violation::of_method(asked, message),
                None => Violation::of(exchange, cx.session, message),
            },
        };
        let violation = tasks::rows_of_wrong_type(method, result)
            .iter()
            .fold(violation, |violation, row| violation.also_breaking(*row));
        let pointer = format!("/result{}", mismatch.pointer);
        fail(rule, mismatch, violation.in_reply(exchange, &pointer, &mismatch.label()), cx);
    }
}

/// Whichever rule reports a mismatch, the message does not fit its schema.
fn fail(rule: Rule, mismatch: &Mismatch, violation: Violation, cx: &mut Context) {
    // To the schema, any string will do there.
    if rule == Rule::ResultTypeInvalid && !mismatch.is_missing() {
        return cx.fail(Row::JsonrpcResultTypeKnown, violation);
    }
    let violation = match rule {
        Rule::InputRequiredOnWrongMethod => violation,
        _ => violation.also_breaking(Row::JsonrpcMessageSchema),
    };
    let (pointer, revision) = (&mismatch.pointer, cx.session.revision);
    let rows = match rule {
        Rule::TaskObjectInvalid => tasks::rows_of_mismatch(pointer, revision),
        _ => questions::rows_of_mismatch(rule, pointer, revision),
    };
    if let [row, others @ ..] = rows {
        return cx.fail(*row, others.iter().copied().fold(violation, Violation::also_breaking));
    }
    match rule {
        Rule::ResultTypeInvalid => cx.fail(Row::JsonrpcResultTypePresent, violation),
        Rule::InputSchemaInvalid => cx.fail(INPUT_OBJECT, violation),
        Rule::OutputSchemaInvalid if !cx.session.revision.is_stateless() => {
            cx.fail(OUTPUT_OBJECT, violation)
        }
        Rule::OutputSchemaInvalid => cx.fail(OUTPUT_SCHEMA, violation),
        Rule::CacheHintsInvalid if pointer == "/ttlMs" && !mismatch.is_missing() => {
            cx.fail(Row::CachingTtlNotNegative, violation)
        }
        Rule::CacheHintsInvalid => cx.fail(Row::CachingHintsPresent, violation),
        Rule::FeatureOutsideRevision if pointer.starts_with("/requestedSchema") => {
            cx.fail(rule, violation.also_breaking(Row::ElicitationFlatSchema))
        }
        _ => cx.fail(rule, violation),
    }
}

fn pass_result(method: &str, result: &Value, cx: &mut Context) {
    cx.pass(Rule::MessageShape);
    cx.pass([Row::JsonrpcResultTypePresent, Row::JsonrpcResultTypeKnown]);
    if result.field("resultType") == "task" && !cx.session.declares("tasks") {
        cx.doubt(Row::JsonrpcResultTypeKnown);
    }
    match method {
        "initialize" => cx.pass(Rule::InitializeFailed),
        // The kinds of content are what differs between revisions.
        "tools/call" | "prompts/get" => {
            let is_empty = result.list("content").is_empty() && result.list("messages").is_empty();
            if is_empty || result.field("isError") == true {
                cx.pass_no_row(Rule::FeatureOutsideRevision)
            } else {
                cx.pass(Rule::FeatureOutsideRevision)
            }
        }
        _ => {}
    }
}

fn owner_in_result(method: &str, result: &Value, pointer: &str) -> Rule {
    let steps: Vec<&str> = pointer.split('/').skip(1).collect();
    let result_type = result.text("resultType").unwrap_or_default();
    match (method, &steps[..]) {
        (_, ["resultType"]) if result_type == "input_required" => Rule::InputRequiredOnWrongMethod,
        (_, ["resultType"]) => Rule::ResultTypeInvalid,
        (_, ["_meta", ..]) => Rule::MessageShape,
        (_, ["inputRequests", key, "params", ..]) => {
            let request = result.pointer(&format!("/inputRequests/{key}")).unwrap_or(&Value::Null);
            owner_of_call(request.text("method").unwrap_or_default(), request.field("params"))
        }
        _ if result_type == "input_required" => Rule::InputRequiredInvalid,
        _ if result_type == "task" => Rule::TaskObjectInvalid,
        ("tasks/get" | "tasks/cancel" | "tasks/list", _) | (_, ["task", ..]) => {
            Rule::TaskObjectInvalid
        }
        (_, ["ttlMs" | "cacheScope"]) => Rule::CacheHintsInvalid,
        ("ping", _) => Rule::PingFailed,
        ("initialize", ["protocolVersion" | "capabilities" | "serverInfo"]) => {
            Rule::InitializeFailed
        }
        (_, ["completion", "values"]) if result["completion"]["values"].is_array() => {
            Rule::CompletionResultInvalid
        }
        (_, ["tools", _, "inputSchema", ..]) => Rule::InputSchemaInvalid,
        (_, ["tools", _, "outputSchema", ..]) => Rule::OutputSchemaInvalid,
        (_, [.., "resource"] | [.., "resource", "uri" | "text" | "blob"]) => {
            Rule::EmbeddedResourceInvalid
        }
        _ => Rule::MessageShape,
    }
}

/// A mismatch in the params of an input request has the subject that it has in a request of the server.
fn input_request_method<'a>(result: &'a Value, pointer: &str) -> Option<&'a str> {
    let (request, _) = pointer.split_once("/params")?;
    if !request.starts_with("/inputRequests/") {
        return None;
    }
    result.pointer(request)?.text("method")
}

fn listed_item<'a>(page: &'a Rc<Exchange>, pointer: &str) -> Option<Item<'a>> {
    let kind = Kind::listed_by(page.method())?;
    let index = pointer.split('/').nth(2)?.parse().ok()?;
    Some(Item { kind, value: page.result().list(kind.field()).get(index)?, page, index })
}

fn judge_call(call: &Message, cx: &mut Context) {
    let (method, revision) = (call.method(), cx.session.revision);
    let params = call.value().member("params");
    // These break the envelope, or are forbidden whatever their shape.
    if params.is_some_and(|params| !params.is_object())
        || (revision.is_stateless() && !shape::is_notification(method))
    {
        return;
    }
    let Some(found) = shape::server_call(method, revision, params) else {
        return judge_unknown_call(call, cx);
    };
    let owner = owner_of_call(method, call.params());
    if found.is_empty() {
        cx.pass_no_row(Rule::FeatureOutsideRevision);
        return cx.pass(Rule::MessageShape);
    }
    let later = shape::server_call(method, revision.max(Revision::NEWEST_HANDSHAKE), params);
    for mismatch in found.iter().filter(|mismatch| !is_judged_elsewhere(mismatch)) {
        let too_new = later.as_ref().is_some_and(|later| is_from_later_revision(mismatch, later));
        let message = format!("in `{method}`, {}", mismatch.message);
        let violation = match owner {
            Rule::TaskObjectInvalid => Violation::of_server(message),
            _ => Violation::of_method(method, message),
        };
        let violation =
            violation.at(call, &format!("/params{}", mismatch.pointer), &mismatch.label());
        fail(if too_new { Rule::FeatureOutsideRevision } else { owner }, mismatch, violation, cx);
    }
}

/// A server may have methods of its own, but not those of another revision or of the client.
fn judge_unknown_call(call: &Message, cx: &mut Context) {
    let (method, revision) = (call.method(), cx.session.revision);
    let violation =
        |message, label| Violation::of_method(method, message).at(call, "/method", label);
    if Revision::ALL.into_iter().any(|other| shape::server_call(method, other, None).is_some()) {
        let message =
            format!("the server sent `{method}`, which revision {revision} does not have");
        cx.fail(Rule::FeatureOutsideRevision, violation(message, "of another revision"));
    } else if shape::client_call(method, revision, None).is_some() {
        let violation =
            violation(format!("the server sent `{method}`"), "only a client sends this");
        cx.fail(Rule::MessageShape, violation.breaking_no_row().fix("Do not send it."));
    }
}

fn owner_of_call(method: &str, params: &Value) -> Rule {
    match method {
        SAMPLING => Rule::SamplingRequestInvalid,
        ELICITATION if params.field("mode") == "url" => Rule::UrlElicitationInvalid,
        ELICITATION => Rule::ElicitationRequestInvalid,
        "notifications/tasks" | "notifications/tasks/status" => Rule::TaskObjectInvalid,
        _ => Rule::MessageShape,
    }
}

/// Whether it would be right in a later revision, where these mismatches remain.
fn is_from_later_revision(mismatch: &Mismatch, later: &[Mismatch]) -> bool {
    let is_variant = mismatch.pointer.ends_with("/type") || mismatch.pointer == "/requestedSchema";
    is_variant && later.iter().all(|other| other.pointer != mismatch.pointer)
}

/// The rules that match these references to their requests report a bad one too.
fn is_judged_elsewhere(mismatch: &Mismatch) -> bool {
    mismatch.pointer == "/progressToken" || mismatch.pointer.ends_with("~1subscriptionId")
}
