//! What should not be in a message: a secret, a stack trace, a hidden failure, or too much.

use std::sync::LazyLock;

use regex::Regex;

use super::{limits, tokens};
use crate::failure;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Excerpt;
use crate::rules::inspection::{BadValue, Inspection};
use crate::session::{Exchange, Message, Observation, Sent};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::workload::asks_for_much;

#[derive(Default)]
pub struct Replies {
    /// Bytes sent to tools that may have stored them.
    written: usize,
}

impl Replies {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Sent(sent) if sent.changes_state() => {
                self.written += sent.message.bytes.len();
            }
            Observation::ServerInitiated(call) => secret(call, None, cx),
            Observation::Exchange(exchange) | Observation::Misaddressed(exchange) => {
                self.reply(exchange, cx)
            }
            _ => {}
        }
    }

    fn reply(&self, exchange: &Exchange, cx: &mut Context) {
        secret(&exchange.reply, Some(&exchange.request), cx);
        let is_output = exchange.request.tool.is_some() && exchange.is_final();
        let hidden = is_output && judge_hidden_failure(exchange, cx);
        if hidden || !exchange.succeeded() {
            stack_trace(exchange, cx);
        }
        // A result that may consist of what we stored says nothing about the server.
        if is_output && self.written < exchange.reply.bytes.len() / 10 + limits::RESULT_TOKENS {
            Inspection::reply(exchange).judge(Rule::ResultTooLarge, too_large(exchange), cx);
        }
    }
}

fn secret(message: &Message, request: Option<&Sent>, cx: &mut Context) {
    let secrets = &cx.session.config.secrets;
    if !secrets.can_find() {
        return;
    }
    let is_log = message.method() == "notifications/message";
    let rule = if is_log { Rule::SecretInLog } else { Rule::SecretInReply };
    let find = |message: &Message| secrets.find(str::from_utf8(&message.bytes).ok()?);
    let Some((name, place)) = find(message) else { return cx.pass_no_row(rule) };
    if request.is_some_and(|request| find(&request.message).is_some()) {
        return;
    }
    let subject =
        request.map_or_else(|| Subject::method(message.method()), |sent| sent.subject(cx.session));
    let holder = if is_log { "a log message" } else { "a message" };
    let violation = Violation::new(subject, format!("{holder} holds the value of {name}"))
        .showing(request.map(|request| request.message.excerpt()))
        .showing([Excerpt::marked(message.source, &message.bytes, place, "masked in this report")]);
    cx.fail(rule, violation);
}

fn stack_trace(exchange: &Exchange, cx: &mut Context) {
    // Python; JavaScript, Java and C#; Go; Rust. Line breaks are as JSON writes them.
    static FRAMES: LazyLock<Regex> = LazyLock::new(|| {
        let frames = [
            r"Traceback \(most recent call last\)",
            r#"(\\n|")( +|\\t)at [^"]*?\.?[a-z]+:(line )?[0-9]+"#,
            r"goroutine [0-9]+ \[running\]",
            r"stack backtrace:",
        ];
        Regex::new(&frames.join("|")).expect("a valid pattern")
    });
    let find = |message: &Message| Some(FRAMES.find(str::from_utf8(&message.bytes).ok()?)?.range());
    let (request, reply) = (&exchange.request.message, &exchange.reply);
    let Some(place) = find(reply).filter(|_| find(request).is_none()) else {
        return cx.pass(Rule::StackTraceInReply);
    };
    let trace = Excerpt::marked(reply.source, &reply.bytes, place, "belongs on stderr");
    let violation =
        Violation::of(exchange, cx.session, "a failure is reported with its stack trace");
    cx.fail(Rule::StackTraceInReply, violation.showing([request.excerpt(), trace]));
}

/// Judges a tool's result, and returns whether it is a failure that claims to be a success.
fn judge_hidden_failure(exchange: &Exchange, cx: &mut Context) -> bool {
    if !exchange.succeeded() {
        cx.pass(Rule::FailureReportedAsSuccess);
        return false;
    }
    let Some(failure) = failure::stated(exchange.result(), exchange.request.params()) else {
        return false;
    };
    let message = format!("the result says {}, but `isError` is not true", failure.brief());
    let problem = BadValue::new(failure, message, "reads as a failure");
    Inspection::reply(exchange).judge(Rule::FailureReportedAsSuccess, Some(problem), cx);
    true
}

fn too_large(exchange: &Exchange) -> Option<BadValue<'_>> {
    let (size, result) = (exchange.reply.bytes.len(), exchange.result());
    // A large input, or a large number in it, asks for a large result.
    let asked_for =
        || exchange.request.message.bytes.len() > size / 100 || asks_for_much(&exchange.request);
    if size < limits::RESULT_TOKENS || asked_for() {
        return None;
    }
    let texts = result
        .list("content")
        .iter()
        .filter_map(|block| block.text("text").or(block.field("resource").text("text")));
    let structured = result.member("structuredContent").map(|data| tokens(&data.to_string()));
    let count = texts.map(tokens).sum::<usize>().max(structured.unwrap_or(0));
    (count > limits::RESULT_TOKENS).then(|| {
        let label = format!("over {} tokens", limits::RESULT_TOKENS);
        BadValue::new(result, format!("the result takes about {count} tokens"), label)
    })
}
