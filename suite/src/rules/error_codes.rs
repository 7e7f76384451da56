//! The error codes that MCP and JSON-RPC keep for themselves.

use crate::codes::{
    HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, MISSING_CAPABILITY,
    PARSE_ERROR, RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED,
};
use crate::ledger::Row;
use crate::report::TransportKind;
use crate::session::{Exchange, Legality, Observation};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

const RESERVED: &str = "lies in the range that JSON-RPC reserves";

pub fn watch(observation: &Observation, cx: &mut Context) {
    let Observation::Exchange(exchange) = observation else { return };
    let Some(code) = exchange.code().filter(|_| cx.session.revision.is_stateless()) else { return };
    let is_read = exchange.method() == "resources/read";
    if let Some((row, why)) = misuse(code, exchange, cx.session.config.transport) {
        // That is the missing resource's finding.
        if !(is_read && code == RESOURCE_NOT_FOUND) {
            let message = format!("the error code {code} {why}");
            let violation = Violation::new(Subject::error_code(code), message);
            cx.fail(row, violation.in_reply(exchange, "/error/code", ""));
        }
        return;
    }
    cx.pass(Row::JsonrpcNoUndefinedReservedCode);
    cx.pass(Row::JsonrpcAvoidLegacyCodes);
    if is_read && exchange.request.is_legal() && code == INVALID_PARAMS {
        let control = Control::Method(exchange.method().to_owned());
        cx.pass_once_served(Row::JsonrpcNoRetiredCode, &exchange.request, control);
    }
    match (code, exchange.request.legality()) {
        (UNSUPPORTED_VERSION, Legality::UnsupportedVersion)
        | (HEADER_MISMATCH, Legality::BadHead) => {
            cx.pass_once_served(Row::JsonrpcReservedCodeMeaning, &exchange.request, Control::Any)
        }
        (-32768..=-32000, _) => {}
        _ => cx.pass(Row::JsonrpcCustomCodesOutsideRange),
    }
}

fn misuse(
    code: i128,
    exchange: &Exchange,
    transport: TransportKind,
) -> Option<(Row, &'static str)> {
    let is_supported =
        exchange.request.legality().is_permitted() && exchange.method() != "initialize";
    Some(match code {
        RESOURCE_NOT_FOUND | URL_ELICITATION_REQUIRED => {
            (Row::JsonrpcNoRetiredCode, "was retired in this revision")
        }
        HEADER_MISMATCH if transport == TransportKind::Stdio => {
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
