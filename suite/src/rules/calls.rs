//! The outcome of calling a tool.

use super::offerings::{names_nothing, says_unknown};
use super::questions::offers_everything;
use crate::codes::{
    INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_CAPABILITY, URL_ELICITATION_REQUIRED,
};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::schema::Validity;
use crate::session::{Exchange, Kind, Observation, Tool};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

pub fn watch(observation: &Observation, cx: &mut Context) {
    if let Observation::Exchange(exchange) = observation
        && exchange.method() == "tools/call"
        && exchange.request.is_legal()
    {
        match &exchange.request.tool {
            Some(tool) => listed(tool, exchange, cx),
            None => unlisted(exchange, cx),
        }
    }
}

fn listed(tool: &Tool, exchange: &Exchange, cx: &mut Context) {
    if exchange.succeeded() {
        if exchange.is_final() {
            output(tool, exchange, "/result", cx);
        }
        return;
    }
    let request = &exchange.request;
    if let (Validity::Invalid(_), Some(code)) = (request.arguments(), exchange.code()) {
        let is_right =
            matches!(code, INVALID_PARAMS | METHOD_NOT_FOUND) || exchange.depends_on_client();
        cx.check(Rule::InvalidRequestCode, is_right || request.cancelled.get(), || {
            let message =
                format!("arguments that break the input schema got {}", exchange.reaction());
            Violation::new(Subject::InvalidArguments, message).expecting(exchange, INVALID_PARAMS)
        });
    }
    let is_the_tools_own = matches!(request.arguments(), Validity::Valid)
        && !request.cancelled.get()
        && !exchange.depends_on_client()
        // A tool may turn away a client that lacks what it needs.
        && offers_everything(cx.session.client_capabilities(Some(request)), cx.session.revision)
        && request.params().member("task").is_none()
        && !matches!(
            exchange.code(),
            Some(INVALID_PARAMS | METHOD_NOT_FOUND | MISSING_CAPABILITY | URL_ELICITATION_REQUIRED)
        )
        && !says_unknown(exchange, &tool.name);
    if is_the_tools_own {
        cx.check(Rule::ToolFailureAsProtocolError, exchange.error().is_none(), || {
            let violation = Violation::new(
                tool.subject(),
                format!("a call with valid arguments got {}", exchange.reaction()),
            );
            violation.in_reply(exchange, "/error", "should be a result with `isError`")
        });
    }
}

/// Judges the successful result of `tool` that stands at `pointer` of a reply.
pub fn output(tool: &Tool, exchange: &Exchange, pointer: &str, cx: &mut Context) {
    let Some(schema) = tool.output_schema() else { return };
    if exchange.reply.lossy {
        return;
    }
    let result =
        pointer.split('/').skip(1).fold(exchange.reply.value(), |value, key| value.field(key));
    let violation = |message: String, within: &str, label: &str| {
        Violation::new(tool.subject(), message).in_reply(
            exchange,
            &format!("{pointer}/structuredContent{within}"),
            label,
        )
    };
    let problem = match result.member("structuredContent").map(|content| schema.check(content)) {
        None => Some(violation(
            "the tool has an output schema, but its result has no `structuredContent`".into(),
            "",
            "`structuredContent` is missing",
        )),
        Some(Validity::Invalid(mismatch)) => Some(violation(
            format!("the result breaks the tool's output schema: {}", mismatch.message),
            &mismatch.pointer,
            "does not fit",
        )),
        Some(Validity::Valid) => None,
        Some(Validity::Inconclusive) => {
            return cx.note_gap(format!(
                "A result of {} could not be checked against its output schema.",
                tool.subject()
            ));
        }
    };
    cx.judge(Rule::OutputSchemaMismatch, problem);
}

fn unlisted(exchange: &Exchange, cx: &mut Context) {
    let (catalog, name) =
        (&cx.session.catalog, exchange.request.params().text("name").unwrap_or_default());
    if !catalog.lacks(Kind::Tools, name) {
        return;
    }
    let violation = |message: String| {
        Violation::new(Subject::UnknownTool, message).expecting(exchange, INVALID_PARAMS)
    };
    if let Some(twin) = catalog
        .items(Kind::Tools)
        .filter_map(|item| item.key())
        .find(|listed| listed.eq_ignore_ascii_case(name))
    {
        cx.check(Rule::ToolNameCaseIgnored, !exchange.succeeded(), || {
            violation(format!("`{twin}` also runs when it is called as `{name}`"))
        });
    } else if names_nothing(exchange, Kind::Tools, name, cx.session) {
        cx.record_reaction("unknown tool", || exchange.reaction());
        let violation = || {
            violation(format!("a call of a tool that does not exist got {}", exchange.reaction()))
        };
        if cx.check(Rule::UnknownToolAccepted, !exchange.succeeded(), violation) {
            cx.check(
                Rule::UnknownToolNotProtocolError,
                exchange.code() == Some(INVALID_PARAMS),
                violation,
            );
        }
    }
}
