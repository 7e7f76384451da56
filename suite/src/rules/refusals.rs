//! What a server says to a request that it cannot carry out.

use crate::codes::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR};
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::revision::Revision;
use crate::session::{Exchange, Legality, Observation, Sent, Silence};
use crate::shape;
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

pub fn watch(observation: &Observation, cx: &mut Context) {
    match observation {
        Observation::Exchange(exchange) if cx.session.is_open() => {
            match exchange.request.legality() {
                Legality::UnknownMethod => unknown_method(exchange, cx),
                Legality::NotJson | Legality::BadEnvelope | Legality::BadParams => {
                    invalid(exchange, cx)
                }
                // A server that lacks the capability most likely lacks the method.
                Legality::Undeclared
                    if exchange.code().is_some_and(|it| it != METHOD_NOT_FOUND) =>
                {
                    cx.doubt(Rule::UnknownMethodCode)
                }
                _ => {}
            }
        }
        Observation::ServerInitiated(call) => {
            let unreadable = cx.session.history.iter().rev().take(2).find(|sent| is_garbage(sent));
            if unreadable.is_some_and(|sent| cx.session.is_in_flight(sent.serial))
                && call.method() == "notifications/message"
            {
                cx.record_reaction(NOT_JSON, || "a log notification".into());
            }
        }
        Observation::Unanswered(sent, Silence::Ignored) if is_garbage(sent) => {
            cx.record_reaction(NOT_JSON, || "silence".into());
            let violation = Violation::new(
                Subject::MalformedMessage,
                "a line that is not JSON got no parse error",
            );
            cx.fail(Rule::NoReplyToInvalidRequest, violation.showing([sent.message.excerpt()]));
            cx.doubt(Row::JsonrpcParseErrorCode);
        }
        Observation::Unanswered(sent, _)
            if sent.legality() == Legality::BadEnvelope
                && sent.message.id().is_some()
                && !sent.message.is_reply() =>
        {
            cx.doubt(Row::JsonrpcMalformedInputCodes)
        }
        _ => {}
    }
}

/// A refusal without what it repeats of its request, to tell whether two have the same cause.
pub fn wording(refusal: &Exchange) -> String {
    const COMPARED_CHARACTERS: usize = 200;
    let asked = shorten(&refusal.request.params().to_string(), 4 * COMPARED_CHARACTERS);
    let said = shorten(refusal.complaint().unwrap_or_default(), COMPARED_CHARACTERS);
    let words = |text| str::split(text, |sign: char| !sign.is_alphabetic());
    let own = words(&said).filter(|word| !word.is_empty() && !words(&asked).any(|it| it == *word));
    own.fold(refusal.reaction(), |all, word| all + " " + word)
}

const NOT_JSON: &str = "a line that is not JSON";

/// Whether it is plain text with no start of a message in it. With one, a server that reads JSON
/// across lines may be waiting for the rest.
fn is_garbage(sent: &Sent) -> bool {
    let is_plain = |text: &str| !text.trim().is_empty() && !text.contains(['{', '[']);
    sent.legality() == Legality::NotJson && str::from_utf8(&sent.message.bytes).is_ok_and(is_plain)
}

fn unknown_method(exchange: &Exchange, cx: &mut Context) {
    let (request, method) = (&exchange.request, exchange.method());
    let is_retired =
        Revision::ALL.iter().any(|other| shape::client_call(method, *other, None).is_some());
    if is_retired {
        // A server of several revisions may well keep one set of methods for all.
        let refused = exchange.error().is_some();
        cx.check_once_served(Rule::UnknownMethodAccepted, request, refused, || {
            let violation = Violation::new(
                Subject::MethodOfOtherRevision,
                format!("`{method}` is served, though this revision does not have it"),
            );
            violation.expecting(exchange, METHOD_NOT_FOUND).at_most(Severity::Advice)
        });
        if exchange.code().is_some_and(|code| code != METHOD_NOT_FOUND) {
            cx.doubt(Rule::UnknownMethodCode);
        }
        return;
    }
    cx.record_reaction("unknown method", || exchange.reaction());
    let violation = |message: String| {
        Violation::of(exchange, cx.session, message).expecting(exchange, METHOD_NOT_FOUND)
    };
    let violation = violation(format!("a method that does not exist got {}", exchange.reaction()));
    if cx.check_once_served(
        Rule::UnknownMethodAccepted,
        request,
        exchange.error().is_some(),
        || violation.clone(),
    ) && exchange.code().is_some()
    {
        let is_right = exchange.code() == Some(METHOD_NOT_FOUND);
        cx.check_once_served(Rule::UnknownMethodCode, request, is_right, || violation);
    }
}

fn invalid(exchange: &Exchange, cx: &mut Context) {
    let (request, session) = (&exchange.request, cx.session);
    let value = request.message.value();
    let (row, exact) = match request.legality() {
        Legality::NotJson => (Row::JsonrpcParseErrorCode, PARSE_ERROR),
        Legality::BadEnvelope => (Row::JsonrpcMalformedInputCodes, INVALID_REQUEST),
        _ => (Row::JsonrpcInvalidParamsCode, INVALID_PARAMS),
    };
    let (what, subject, codes): (_, _, &[i128]) = match request.legality() {
        Legality::NotJson => {
            ("text that is not JSON", Subject::NotJson, &[PARSE_ERROR, INVALID_REQUEST])
        }
        Legality::BadParams if request.is_work() => (
            "a request with invalid params",
            Subject::InvalidParams,
            &[INVALID_PARAMS, INVALID_REQUEST],
        ),
        Legality::BadParams
            if request.method() == "initialize"
                && request.params().member("capabilities").is_none() =>
        {
            let violation = || {
                Violation::of_method(
                    "initialize",
                    "a handshake with its params missing got a result",
                )
                .expecting(exchange, INVALID_PARAMS)
            };
            if !cx.check(Rule::InvalidRequestAccepted, !exchange.succeeded(), violation) {
                cx.doubt(row);
            }
            return;
        }
        // The other methods have rules of their own for their params. A second handshake is a
        // mistake of another kind.
        Legality::BadParams => {
            let is_other = |code| code != exact && code != METHOD_NOT_FOUND;
            if request.method() != "initialize" && exchange.code().is_some_and(is_other) {
                cx.doubt(row);
            }
            return;
        }
        // Which of several mistakes a server meets first is its own affair.
        _ if session.revision.is_stateless()
            || value.member("params").is_some_and(|params| !params.is_object()) =>
        {
            ("a malformed message", Subject::MalformedMessage, &[INVALID_REQUEST, INVALID_PARAMS])
        }
        _ => ("a malformed message", Subject::MalformedMessage, &[INVALID_REQUEST]),
    };
    if is_garbage(request) {
        cx.record_reaction(NOT_JSON, || exchange.reaction());
    } else if request.legality() == Legality::BadParams {
        cx.record_reaction("invalid params", || exchange.reaction());
    }
    // Repairing bytes, and taking what JSON-RPC allows though MCP does not, harms nobody.
    let is_harmless = request.message.batched
        || str::from_utf8(&request.message.bytes).is_err()
        || request.message.bytes.starts_with(b"\xEF\xBB\xBF")
        || value.field("id").is_f64()
        || value.member("params").is_some_and(|params| params.is_array() || params.is_null());
    let violation = || {
        Violation::new(subject.clone(), format!("{what} got {}", exchange.reaction()))
            .expecting(exchange, codes[0])
    };
    // That a whole method is missing has a rule of its own, as have malformed answers.
    let is_unserved = |code| code == METHOD_NOT_FOUND && request.legality() == Legality::BadParams;
    if !is_harmless && !request.is_retry() {
        cx.check(Rule::InvalidRequestAccepted, !exchange.succeeded(), violation);
        if exchange.error().is_none() {
            cx.doubt(row);
        }
    }
    // To JSON-RPC, a request without an id is a notification.
    if request.is_notification() && exchange.error().is_none() {
        cx.doubt(Rule::NotificationAnswered);
    }
    if let Some(code) =
        exchange.code().filter(|code| !request.message.batched && !is_unserved(*code))
    {
        if code == exact || !codes.contains(&code) {
            cx.check_once_served(row, request, code == exact, violation);
        } else {
            // The code is put up with there, though JSON-RPC has a more exact one.
            cx.pass_no_row(row);
            cx.doubt(row);
        }
    }
}
