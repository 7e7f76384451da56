//! How far each tool got, and why a server's tools could not be tested at all.

use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::codes::INVALID_PARAMS;
use crate::failure;
use crate::json::JsonExt;
use crate::report::{CannotTest, ToolStatus};
use crate::schema::Validity;
use crate::session::{Exchange, Kind, Observation, Sent, Session, Tool};
use crate::verdict::Context;

pub fn watch(observation: &Observation, cx: &mut Context) {
    match observation {
        Observation::Exchange(exchange) if exchange.request.is_legal() => {
            if let Some(tool) = &exchange.request.tool {
                note_call(tool, exchange, cx);
            } else if exchange.method() == Kind::Tools.method() && exchange.error().is_some() {
                note_failed_list(exchange, cx);
            }
        }
        Observation::Unanswered(request, _) => note_result(request, &Value::Null, cx),
        _ => {}
    }
}

/// Notes the final result of a call, or `null` where it had none.
pub fn note_result(call: &Sent, result: &Value, cx: &mut Context) {
    let Some(tool) = &call.tool else { return };
    if cx.verdicts.tools.get(&tool.name) != Some(&ToolStatus::Succeeded) {
        // What a tool makes of arguments that break its schema is not its job.
        let has_succeeded = result.is_object()
            && !matches!(call.arguments(), Validity::Invalid(_))
            && failure::is_success(result, call.params());
        let status = if has_succeeded { ToolStatus::Succeeded } else { ToolStatus::NeverSucceeded };
        cx.set_tool_status(&tool.name, status);
    }
}

fn note_call(tool: &Tool, exchange: &Exchange, cx: &mut Context) {
    let request = &exchange.request;
    note_result(request, if exchange.is_final() { exchange.result() } else { &Value::Null }, cx);
    let session = cx.session;
    cx.note_turned_away(request, || {
        let shared = || exchange.suspected_failure().filter(|_| shares_cause(request, session));
        let text = exchange.failure().or_else(shared);
        let text = text.filter(|text| is_turned_away(exchange, text))?;
        Some(quoting(exchange, format!("{} said: {text}", tool.subject())).fix(
            "Give the server what it needs, such as its key, its database or the network, or give \
             arguments that work under [examples] in mcp-conform.toml. --call none checks the \
             protocol alone.",
        ))
    });
}

/// A good result may have a word of failure in it, but hardly ends like that of another tool.
fn shares_cause(call: &Sent, session: &Session) -> bool {
    let cause = |call: &Sent| {
        let reply = call.reply();
        let said = failure::suspected(reply.field("result"), call.params())?;
        let text = said.as_str().map_or_else(|| said.to_string(), str::to_owned);
        text.rsplit(": ").next().map(str::to_owned)
    };
    let own = cause(call);
    let is_other = |other: &&Rc<Sent>| other.params().field("name") != call.params().field("name");
    own.is_some() && session.history.iter().filter(is_other).any(|other| cause(other) == own)
}

fn note_failed_list(exchange: &Exchange, cx: &mut Context) {
    let fix = "A host would show no tools. Mend that error, or give the server what it needs.";
    cx.note_turned_away(&exchange.request, || {
        Some(quoting(exchange, exchange.failure().unwrap_or_default()).fix(fix))
    });
}

fn quoting(exchange: &Exchange, cause: String) -> CannotTest {
    let evidence = vec![exchange.request.message.excerpt(), exchange.reply.excerpt()];
    CannotTest { evidence, ..CannotTest::new(cause) }
}

/// Whether a call failed for a reason other than our arguments or our answers.
pub(super) fn is_turned_away(exchange: &Exchange, complaint: &str) -> bool {
    static NOT_THERE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i-u)not found|no such|not exist|unknown|404").expect("a valid pattern")
    });
    let request = &exchange.request;
    let mentions = |text: &str| {
        let is_whole = |(at, _): (usize, &str)| {
            !complaint[..at].ends_with(char::is_alphanumeric)
                && !complaint[at + text.len()..].starts_with(char::is_alphanumeric)
        };
        !text.is_empty() && complaint.match_indices(text).any(is_whole)
    };
    let is_about_arguments = request.params().entries("arguments").any(|(name, value)| {
        mentions(name)
            || mentions(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            || exchange.code() == Some(INVALID_PARAMS)
            || NOT_THERE.is_match(complaint)
    });
    !is_about_arguments && !exchange.may_be_our_doing()
}
