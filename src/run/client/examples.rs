//! The user's examples are known to work, so one that never does is a finding.

use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Violation;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::rules::{rate_limit, sandbox};
use mcp_conform_suite::session::{Exchange, Sent};

use super::Client;

pub fn judge(client: &mut Client, exchange: &Exchange) {
    let (request, params) = (&exchange.request, exchange.request.params());
    let Some(tool) = &request.tool else { return };
    let is_sent = |example| example == params.field("arguments");
    let Some(index) = client.config().examples(tool).iter().position(is_sent) else { return };
    let failure = exchange.failure();
    let is_telling = match failure {
        Some(_) => {
            !exchange.may_be_our_doing()
                && !rate_limit::is_hit(exchange)
                && params.member("task").is_none()
                && !may_be_sandbox_doing(client, exchange)
        }
        None => exchange.is_final(),
    };
    if !is_telling || !request.is_legal() {
        return;
    }
    // One that makes something may work only the first time.
    let has_worked = client.tally().note_example(tool.subject(), index, failure.is_none());
    if let Some(mut cx) = client.context() {
        cx.check(Rule::ExampleFailed, has_worked, || {
            let message = format!("example {} failed: {}", index + 1, failure.unwrap_or_default());
            Violation::new(tool.subject(), message)
                .showing([request.message.excerpt(), exchange.reply.excerpt()])
        });
    }
}

/// There the server lacks the outside, and our own calls may have removed what an example names.
fn may_be_sandbox_doing(client: &mut Client, exchange: &Exchange) -> bool {
    let config = client.config();
    let may_have_written = |call: &Sent| {
        let is_example = |tool| config.examples(tool).contains(call.params().field("arguments"));
        call.tool.as_deref().is_some_and(|tool| !tool.seems_to_read() && !is_example(tool))
    };
    config.is_sealed()
        && (client.session().history.iter().any(|sent| may_have_written(sent))
            || client.context().is_some_and(|cx| sandbox::may_explain(exchange, &cx)))
}
