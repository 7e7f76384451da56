//! Calls a tool that reports progress with each kind of token, and with none.

use mcp_conform_suite::session::Tool;
use serde_json::{Value, json};

use super::sample::{call_if_sampled, with_meta};
use crate::run::client::Client;

pub async fn vary_tokens(client: &mut Client, tool: &Tool) {
    let Some(params) = call_if_sampled(client, tool, |_, observed| observed.reports_progress.get())
    else {
        return;
    };
    // Zero is false in many languages, and a number or a string of digits invites a conversion.
    let number = 7000 + client.session().next_serial;
    let mut tickets = Vec::new();
    for token in [json!(0), json!(number), json!((number + 1).to_string()), Value::Null] {
        let call = with_meta(&params, "progressToken", token);
        let Some(ticket) = client.send("tools/call", call).await else { break };
        // Only calls that read may overlap.
        if tool.changes_state {
            client.wait(&ticket).await;
        }
        tickets.push(ticket);
    }
    for ticket in tickets.iter().filter(|ticket| !ticket.is_settled()) {
        client.wait(ticket).await;
    }
}
