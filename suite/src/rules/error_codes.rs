//! The error codes that MCP and JSON-RPC keep for themselves.

use crate::client::META_VERSION;
use crate::codes::{
    HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, MISSING_CAPABILITY,
    PARSE_ERROR, RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED,
};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::reference::unmet;
use crate::report::TransportKind;
use crate::schema::Validity;
use crate::session::{Exchange, HttpObservation, Legality, Observation, Sent, Session};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

const RETIRED: &str = "was retired in this revision";
const RESERVED: &str = "lies in the range that JSON-RPC reserves";

/// The row that a code breaks, and why.
type Misuse = (Row, &'static str);

pub fn watch(observation: &Observation, cx: &mut Context) {
    match observation {
        _ if !cx.session.revision.is_stateless() => {}
        Observation::Exchange(exchange) => {
            judge_code(exchange, cx);
            judge_failed_task(exchange, cx);
            pass_rows(exchange, cx);
        }
        // An error without an id may be the work of a gateway.
        Observation::Http(sent, HttpObservation::Outcome(outcome)) => {
            let misused = outcome.code.and_then(|code| misuse(code, sent, cx.session));
            misused.into_iter().flat_map(|(row, _)| rows_with(row)).for_each(|row| cx.doubt(row));
        }
        Observation::Misaddressed(exchange) => judge_code(exchange, cx),
        Observation::Surplus(exchange) => judge_code(exchange, cx),
        _ => {}
    }
}

/// For any reply of a server that speaks the stateless revision.
pub fn judge_code(exchange: &Exchange, cx: &mut Context) {
    let Some(code) = exchange.code() else { return };
    if let Some(misuse) = misuse(code, &exchange.request, cx.session) {
        // That is the missing resource's finding.
        if exchange.method() == "resources/read" && code == RESOURCE_NOT_FOUND {
            cx.doubt(Row::JsonrpcNoRetiredCode);
            cx.doubt(Row::JsonrpcAvoidLegacyCodes);
        } else {
            fail(code, misuse, exchange, "/error/code", cx);
        }
        return;
    }
    let request = &exchange.request;
    let offered = || cx.session.client_capabilities(Some(request));
    let seems_misused = match code {
        HEADER_MISMATCH => request.legality() != Legality::BadHead,
        UNSUPPORTED_VERSION => {
            request.message.meta(META_VERSION) == cx.session.revision.as_str()
                && request.legality() != Legality::BadHead
        }
        MISSING_CAPABILITY => unmet(exchange.missing_capabilities(), offered()).is_none(),
        _ => false,
    };
    if seems_misused {
        cx.doubt(Row::JsonrpcReservedCodeMeaning);
        if code == MISSING_CAPABILITY {
            cx.doubt(Rule::MissingCapabilityErrorInvalid);
        }
    }
    cx.pass_no_row(Rule::ReservedErrorCode);
    cx.pass_no_row(Rule::CustomErrorCodeInReservedRange);
    if !(-32768..=-32000).contains(&code) {
        cx.pass(Row::JsonrpcCustomCodesOutsideRange);
    }
}

fn judge_failed_task(get: &Exchange, cx: &mut Context) {
    if get.method() == "tasks/get"
        && let Some(code) = get.result().field("error").field("code").integer()
        && let Some(misuse) = misuse(code, &get.request, cx.session)
    {
        fail(code, misuse, get, "/result/error/code", cx);
    }
}

fn fail(code: i128, (row, why): Misuse, exchange: &Exchange, pointer: &str, cx: &mut Context) {
    let message = format!("the error code {code} {why}");
    let mut violation = Violation::new(Subject::error_code(code), message);
    violation.further_rows.extend(rows_with(row).skip(1));
    cx.fail(row, violation.in_reply(exchange, pointer, ""));
}

/// The row, and then the wider one that breaks with it.
fn rows_with(row: Row) -> impl Iterator<Item = Row> {
    let is_own = matches!(row, Row::JsonrpcAvoidLegacyCodes | Row::JsonrpcNoUndefinedReservedCode);
    [row].into_iter().chain(is_own.then_some(Row::JsonrpcCustomCodesOutsideRange))
}

/// The library's own refusals have the standard codes. It is the author who picks others.
fn pass_rows(exchange: &Exchange, cx: &mut Context) {
    let request = &exchange.request;
    if !request.is_legal() || !request.is_work() {
        return;
    }
    if exchange.input_requests().any(|(_, it)| it.field("params").field("mode") == "url") {
        cx.pass(Row::JsonrpcNoRetiredElicitationCode);
    }
    if exchange.succeeded() {
        return;
    }
    if exchange.method() == "resources/read" && exchange.code() == Some(INVALID_PARAMS) {
        let control = Control::Method(exchange.method().to_owned());
        cx.pass_once_served(Row::JsonrpcNoRetiredCode, request, control);
    }
    if !cx.session.declares("tools") || matches!(request.arguments(), Validity::Valid) {
        cx.pass([Row::JsonrpcNoUndefinedReservedCode, Row::JsonrpcReservedCodeMeaning]);
        cx.pass(Row::JsonrpcAvoidLegacyCodes);
    }
}

fn misuse(code: i128, request: &Sent, session: &Session) -> Option<Misuse> {
    let is_supported = request.legality().is_permitted() && request.method() != "initialize";
    Some(match code {
        RESOURCE_NOT_FOUND => (Row::JsonrpcNoRetiredCode, RETIRED),
        URL_ELICITATION_REQUIRED => (Row::JsonrpcNoRetiredElicitationCode, RETIRED),
        HEADER_MISMATCH if session.config.transport == TransportKind::Stdio => {
            (Row::JsonrpcReservedCodeMeaning, "is for HTTP headers that do not match")
        }
        UNSUPPORTED_VERSION if is_supported => {
            (Row::JsonrpcReservedCodeMeaning, "is for a protocol version that is not supported")
        }
        HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION => return None,
        PARSE_ERROR | INTERNAL_ERROR..=INVALID_REQUEST => return None,
        -32099..=-32020 => (
            Row::JsonrpcNoUndefinedReservedCode,
            "is reserved for the specification, which does not define it",
        ),
        -32019..=-32000 => (Row::JsonrpcAvoidLegacyCodes, RESERVED),
        -32768..=-32100 => (Row::JsonrpcCustomCodesOutsideRange, RESERVED),
        _ => return None,
    })
}
