//! A server takes the input that it says it takes, and refuses the rest.

use std::sync::LazyLock;

use foldhash::HashSet;
use regex::Regex;
use serde_json::{Value, json};

use super::calls::has_worked;
use super::prompts::missing_argument;
use super::refusals::wording;
use crate::client::ping_method;
use crate::codes::{
    INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR,
};
use crate::evidence::shorten;
use crate::failure;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::schema::{Schema, Validity};
use crate::session::{Exchange, Kind, Observation, Sent, Session, Tool};
use crate::shape::{Mismatch, Problem};
use crate::verdict::{Context, Control, Violation};

/// A server may limit the size of a message, and refuse what is larger than this.
const LARGE: usize = 1 << 20;
/// How many refusals of valid calls are read in a session.
const MOST_COMPARED: usize = 256;

static BY_VALIDATOR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"input validation error|validation errors? for ([a-z0-9_]+arguments|call\[)|failed to deserialize param",
    )
});
static OF_FORM: LazyLock<Regex> = LazyLock::new(|| {
    pattern("must (be|have)|expected|required|missing|too (long|short|many)|at (most|least)")
});

#[derive(Default)]
pub struct Arguments {
    /// A ping has been answered, so a later one that fails does so for the way it was written.
    pings_work: bool,
    /// How tools have refused arguments that fit their schemas, and how often.
    refusals: HashSet<String>,
    compared: usize,
}

impl Arguments {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Misaddressed(exchange) if is_unread(exchange) => rejected(exchange, cx),
            Observation::Exchange(exchange) if exchange.request.is_legal() => {
                self.understood(exchange, cx);
                internal_error(exchange, cx);
                if !exchange.request.cancelled.get() {
                    self.validation(exchange, cx);
                }
            }
            _ => {}
        }
    }

    fn understood(&mut self, exchange: &Exchange, cx: &mut Context) {
        let is_ping = exchange.method() == ping_method(cx.session.revision);
        match exchange.code() {
            None => {
                self.pings_work |= is_ping;
                if exchange.error().is_none() && is_unusual(&exchange.request) {
                    cx.pass(Rule::LegalInputRejected)
                } else {
                    cx.pass_no_row(Rule::LegalInputRejected)
                }
            }
            // Handlers use these codes for complaints of their own, but a ping has no handler.
            Some(PARSE_ERROR | INVALID_REQUEST | METHOD_NOT_FOUND | INVALID_PARAMS)
                if is_ping && self.pings_work =>
            {
                rejected(exchange, cx)
            }
            Some(code) if is_ping || matches!(code, PARSE_ERROR | INVALID_REQUEST) => {
                cx.doubt(Rule::LegalInputRejected)
            }
            Some(_) => {}
        }
    }

    fn validation(&mut self, exchange: &Exchange, cx: &mut Context) {
        let request = &exchange.request;
        let Some(tool) = &request.tool else { return };
        let Some(schema) = tool.input_schema() else { return };
        match (request.arguments(), exchange.succeeded()) {
            (Validity::Inconclusive, _) => {}
            (Validity::Valid, true) => cx.pass(Rule::ValidArgumentsRejected),
            (Validity::Valid, false) => {
                if self.compared < MOST_COMPARED {
                    self.compared += 1;
                    self.refusals.insert(wording(exchange));
                }
                // `arguments` may be left out.
                if request.params().member("arguments").is_none() && has_worked(tool, cx) {
                    cx.doubt(Rule::LegalInputRejected);
                }
                refused_though_valid(exchange, cx)
            }
            (Validity::Invalid(_), false) if exchange.depends_on_client() => {}
            (Validity::Invalid(_), false) => {
                // A tool that writes is spared some of the ways to break a dialect's keywords.
                let dialect = dialect_row(exchange, tool, schema).filter(|_| !tool.changes_state);
                let declared = || {
                    let properties = tool.definition.field("inputSchema").entries("properties");
                    properties.map(|(name, _)| &**name)
                };
                for row in [Row::ToolsValidateInputs].into_iter().chain(dialect) {
                    if cx.verdicts.is_in_doubt(row) || !is_about_arguments(exchange, declared()) {
                        cx.pass_no_row(row);
                        cx.doubt(row);
                    } else if !has_worked(tool, cx) {
                        // A tool that fails anyway shows nothing by failing.
                    } else if cx.verdicts.has_passed(row)
                        || self.refusals.contains(&wording(exchange))
                    {
                        cx.pass_no_row(row);
                    } else {
                        cx.pass_once_served(row, request, Control::Item(tool.subject()));
                    }
                }
            }
            (Validity::Invalid(mismatch), true) => accepted(exchange, tool, schema, mismatch, cx),
        }
    }
}

/// A handler that lacks a check may still trip over a value, or not find what it names, and a
/// catch-all may give that any code. `declared` are the names of its arguments.
pub(super) fn is_about_arguments<'a>(
    refusal: &'a Exchange,
    declared: impl Iterator<Item = &'a str>,
) -> bool {
    static OF_VALIDITY: LazyLock<Regex> =
        LazyLock::new(|| pattern("validat|invalid (argument|param|input)"));
    let text = refusal.complaint().unwrap_or_default();
    let given = refusal.request.params().entries("arguments").map(|(name, _)| &**name);
    // An exception speaks of types too, but does not know the argument's name.
    let says_so = OF_VALIDITY.is_match(text)
        || BY_VALIDATOR.is_match(text)
        || OF_FORM.is_match(text) && declared.chain(given).any(|name| text.contains(name));
    says_so
        && matches!(refusal.code(), None | Some(INVALID_PARAMS))
        && !failure::names_exception(text)
}

/// Whether it came in several writes or has a string for an id, which simple servers do not expect.
fn is_unusual(request: &Sent) -> bool {
    !request.split.is_empty() || request.message.value().field("id").is_string()
}

/// Whether the server could not read a legal request, not even its id.
pub(super) fn is_unread(exchange: &Exchange) -> bool {
    exchange.request.is_legal()
        && !exchange.request.message.batched
        && exchange.reply.id().is_none()
        && matches!(exchange.code(), Some(PARSE_ERROR | INVALID_REQUEST))
}

fn rejected(exchange: &Exchange, cx: &mut Context) {
    let request = &exchange.request;
    let size = request.message.bytes.len();
    let what = match size {
        LARGE.. => return cx.doubt(Rule::LegalInputRejected),
        _ if !request.split.is_empty() => "a request that came in several writes".to_owned(),
        32_768.. => format!("a request of {} KiB", size >> 10),
        _ => "a legal request".to_owned(),
    };
    let violation = Violation::of_server(format!("{what} got {}", exchange.reaction()));
    cx.fail(
        Rule::LegalInputRejected,
        violation.in_reply(exchange, "/error", "the request is valid"),
    );
}

fn internal_error(exchange: &Exchange, cx: &mut Context) {
    static NOT_FOUND: LazyLock<Regex> =
        LazyLock::new(|| pattern("not found|unknown|no such|not exist|enoent|invalid|must be"));
    if !matches!(exchange.method(), "prompts/get" | "completion/complete") {
        return;
    }
    if exchange.error().is_none() {
        return cx.pass(Rule::InternalErrorOnValidInput);
    }
    if exchange.code() != Some(INTERNAL_ERROR) || !asks_for_what_is_offered(exchange, cx.session) {
        return;
    }
    // A refusal with the wrong code is not an escaped exception; other rules judge codes.
    let complaint = exchange.complaint().unwrap_or_default();
    if !NOT_FOUND.is_match(complaint) {
        let message = format!("a valid request got error -32603: {}", shorten(complaint, 100));
        let violation = Violation::of(exchange, cx.session, message);
        cx.fail(
            Rule::InternalErrorOnValidInput,
            violation.in_reply(exchange, "/error/code", "internal error"),
        );
    }
}

/// Whether all that the request names is listed, and it holds nothing that only the server can issue.
fn asks_for_what_is_offered(exchange: &Exchange, session: &Session) -> bool {
    let (request, catalog) = (&exchange.request, &session.catalog);
    let params = request.params();
    let prompt = |holder: &Value| catalog.find(Kind::Prompts, holder.text("name")?);
    let offered = match request.method() {
        "prompts/get" => {
            prompt(params).is_some_and(|prompt| missing_argument(&prompt, params).is_none())
        }
        "completion/complete" => {
            let template = params.field("ref").text("uri");
            prompt(params.field("ref")).is_some()
                || template.is_some_and(|uri| catalog.has(Kind::Templates, uri))
        }
        _ => false,
    };
    offered && !exchange.depends_on_client() && !request.cancelled.get()
}

fn accepted(
    exchange: &Exchange,
    tool: &Tool,
    schema: &Schema,
    mismatch: &Mismatch,
    cx: &mut Context,
) {
    let request = &exchange.request;
    let arguments = request.params().field("arguments");
    if !exchange.is_final() {
        return;
    }
    // A refusal that lacks `isError` has a rule of its own. And a tool may as well have run with a
    // value as it came, as have converted it.
    if !failure::is_success(exchange.result(), request.params())
        || is_coercible(arguments, mismatch, schema)
    {
        let rows = [Some(Row::ToolsValidateInputs), dialect_row(exchange, tool, schema)];
        return rows.into_iter().flatten().for_each(|row| cx.doubt(row));
    }
    let message = format!("the call succeeded, though {}", mismatch.message);
    let pointer = format!("/params/arguments{}", mismatch.pointer);
    let mut violation = Violation::of(exchange, cx.session, message)
        .at(&request.message, &pointer, "breaks the input schema")
        .showing([exchange.reply.excerpt()]);
    violation.further_rows.extend(dialect_row(exchange, tool, schema));
    cx.fail(Row::ToolsValidateInputs, violation);
}

/// Whether a lenient validator makes the arguments valid: by converting a value to the right type,
/// or by dropping a null or a member that it does not know.
fn is_coercible(arguments: &Value, mismatch: &Mismatch, schema: &Schema) -> bool {
    let Some(wrong) = arguments.pointer(&mismatch.pointer) else { return false };
    let converted = match wrong {
        Value::Null => return true,
        _ if mismatch.problem == Problem::Unexpected => return true,
        Value::String(text) => [serde_json::from_str(text).ok(), Some(json!([text]))],
        Value::Number(_) | Value::Bool(_) => [Some(wrong.to_string().into()), Some(json!([wrong]))],
        Value::Array(_) | Value::Object(_) => return false,
    };
    converted.into_iter().flatten().any(|value| {
        let mut coerced = arguments.clone();
        if let Some(place) = coerced.pointer_mut(&mismatch.pointer) {
            *place = value;
        }
        !matches!(schema.check(&coerced), Validity::Invalid(_))
    })
}

/// The row on dialects, if the arguments break only keywords that draft-07 does not have.
fn dialect_row(exchange: &Exchange, tool: &Tool, schema: &Schema) -> Option<Row> {
    let is_named = tool.definition.field("inputSchema").member("$schema").is_some();
    let row = if is_named { Row::ContentValidateByDialect } else { Row::ContentSupport202012 };
    schema.fits_draft_7(exchange.request.params().field("arguments")).then_some(row)
}

/// A tool may refuse any value for what it means. This is about refusals of its form.
fn refused_though_valid(exchange: &Exchange, cx: &mut Context) {
    let complaint = exchange.complaint().unwrap_or_default();
    let of_form = exchange.code() == Some(INVALID_PARAMS) && OF_FORM.is_match(complaint);
    let params = exchange.request.params();
    let is_plain_call = params.member("task").is_none() && !exchange.request.is_retry();
    if (of_form || BY_VALIDATOR.is_match(complaint))
        && is_plain_call
        && !complaint.contains("utput validation")
        && !is_extreme_value(params.field("arguments"))
    {
        let message =
            format!("arguments that fit the schema were refused: {}", shorten(complaint, 120));
        let violation = Violation::of(exchange, cx.session, message)
            .at(&exchange.request.message, "/params/arguments", "valid by the input schema")
            .showing([exchange.reply.excerpt()]);
        cx.fail(Rule::ValidArgumentsRejected, violation);
    }
}

/// Few schemas state the limits of their number types, and no model runs into them. Nor does one
/// write an integer as `5.0`, which many parsers refuse.
fn is_extreme_value(value: &Value) -> bool {
    match value {
        Value::Number(number) => number
            .as_f64()
            .is_some_and(|x| x.abs() >= 2_f64.powi(31) || number.is_f64() && x.fract() == 0.0),
        Value::String(text) => text.len() > 10_000 || text.contains('\0'),
        Value::Array(items) => items.iter().any(is_extreme_value),
        Value::Object(members) => members.values().any(is_extreme_value),
        _ => false,
    }
}

fn pattern(alternatives: &str) -> Regex {
    Regex::new(&format!("(?i){alternatives}")).expect("a valid pattern")
}
