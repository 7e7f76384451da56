//! The outcome of calling a tool.

use super::offerings::{is_undecided, names_nothing, says_unknown};
use super::questions::offers_everything;
use crate::codes::{
    INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_CAPABILITY, URL_ELICITATION_REQUIRED,
};
use crate::failure;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::ToolStatus;
use crate::schema::Validity;
use crate::session::{Exchange, Kind, Listing, Observation, Sent, Session, Tool};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

pub fn watch(observation: &Observation, cx: &mut Context) {
    match observation {
        Observation::Exchange(exchange)
            if exchange.method() == "tools/call" && exchange.request.is_legal() =>
        {
            match &exchange.request.tool {
                Some(tool) => listed(tool, exchange, cx),
                None if is_undecided(exchange) => {}
                None => unlisted(exchange, cx),
            }
        }
        Observation::Listed(listing) if listing.kind == Kind::Tools => redefined(listing, cx),
        _ => {}
    }
}

/// Whether the tool has done its job in this session.
pub fn has_worked(tool: &Tool, cx: &Context) -> bool {
    cx.verdicts.tools.get(&tool.name) == Some(&ToolStatus::Succeeded)
}

/// Whether the tool has lately succeeded with the arguments of this call.
pub fn has_worked_with(tool: &Tool, call: &Sent, session: &Session) -> bool {
    session.history.iter().any(|sent| {
        sent.tool.as_ref().is_some_and(|it| it.name == tool.name)
            && sent.params().field("arguments") == call.params().field("arguments")
            && sent.has_succeeded()
    })
}

/// A result may have been held against an output schema that the tool no longer had.
fn redefined(listing: &Listing, cx: &mut Context) {
    if !cx.has_failed(Rule::OutputSchemaMismatch) {
        return;
    }
    let catalog = &cx.session.catalog;
    let changed = listing.items().filter(|item| {
        let known = item.key().and_then(|name| catalog.tool(name));
        known.is_some_and(|it| {
            it.definition.field("outputSchema") != item.value.field("outputSchema")
        })
    });
    for subject in changed.map(|item| item.subject()) {
        cx.verdicts.violations.remove(&(Rule::OutputSchemaMismatch, subject));
    }
}

fn listed(tool: &Tool, exchange: &Exchange, cx: &mut Context) {
    if exchange.succeeded() {
        if exchange.is_final() {
            if !failure::is_success(exchange.result(), exchange.request.params()) {
                cx.doubt(Row::ToolsFailuresInResult);
            }
            output(tool, exchange, "/result", cx);
        }
        return;
    }
    let request = &exchange.request;
    if let (Validity::Invalid(_), Some(code)) = (request.arguments(), exchange.code())
        && code != METHOD_NOT_FOUND
        && !exchange.depends_on_client()
        && !request.cancelled.get()
    {
        // That is an exception which the tool let out.
        if code == INTERNAL_ERROR {
            cx.doubt(Rule::ToolFailureAsProtocolError);
        }
        cx.check_once_served(
            Row::JsonrpcInvalidParamsCode,
            request,
            code == INVALID_PARAMS,
            || {
                let message =
                    format!("arguments that break the input schema got {}", exchange.reaction());
                Violation::new(Subject::InvalidArguments, message)
                    .expecting(exchange, INVALID_PARAMS)
            },
        );
    }
    let is_the_tools_own = matches!(request.arguments(), Validity::Valid)
        && !request.cancelled.get()
        && !exchange.depends_on_client()
        // A tool may turn away a client that lacks what it needs.
        && offers_everything(cx.session.client_capabilities(Some(request)), cx.session.revision)
        && request.params().member("task").is_none()
        && !matches!(
            exchange.code(),
            Some(METHOD_NOT_FOUND | MISSING_CAPABILITY | URL_ELICITATION_REQUIRED)
        )
        && !says_unknown(exchange, &tool.name);
    if is_the_tools_own && exchange.code() == Some(INVALID_PARAMS) {
        // It may refuse a value, or stand for any failure.
        cx.doubt(Rule::ToolFailureAsProtocolError);
    } else if is_the_tools_own {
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
    let Some(schema) = tool.output_schema().filter(|_| !exchange.reply.lossy) else {
        if !tool.definition.field("outputSchema").is_null() {
            cx.doubt(Rule::OutputSchemaMismatch);
        }
        return;
    };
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
        Some(Validity::Valid) => {
            if let Some(formats) = schema.check_formats(result.field("structuredContent")) {
                let problem = formats.err().map(|mismatch| {
                    let message = format!("in the result, {}", mismatch.message);
                    violation(message, &mismatch.pointer, "not in that format")
                });
                cx.judge(Rule::OutputFormatMismatch, problem);
            }
            None
        }
        Some(Validity::Inconclusive) => {
            cx.doubt(Rule::OutputSchemaMismatch);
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
    if let Some(twin) = catalog.tools().iter().find(|tool| tool.name.eq_ignore_ascii_case(name)) {
        // A tool that fails anyway shows nothing by failing under another name.
        if exchange.succeeded() && failure::is_success(exchange.result(), exchange.request.params())
        {
            let message = format!("`{}` also runs when it is called as `{name}`", twin.name);
            cx.fail(Rule::ToolNameCaseIgnored, violation(message));
        } else if has_worked(twin, cx)
            && (says_unknown(exchange, name)
                || has_worked_with(twin, &exchange.request, cx.session))
        {
            let control = Control::Item(twin.subject());
            cx.pass_once_served(Rule::ToolNameCaseIgnored, &exchange.request, control);
        }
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
