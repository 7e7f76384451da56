//! Cancels a running call, an answered request, one that was never made, and nothing at all.

use mcp_conform_suite::client::ping_method;
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::session::{Kind, Tool};
use serde_json::{Value, json};

use super::{is_quick, plain_call, with_meta};
use crate::run::client::Client;
use crate::run::connection::Ticket;

/// A tool that answers at once, even with a question on the way, is done within a few pings.
const PINGS_OUTLASTED: usize = 8;
const PINGS_BEFORE_CANCELLING: usize = 2;
const NEVER_SENT: &str = "never-sent";

/// Sends a cancellation, except where closing the request's stream is the only way to cancel.
async fn notify(client: &mut Client<'_>, params: Value) {
    let session = client.session();
    if !session.revision.is_stateless() || session.config.transport == TransportKind::Stdio {
        client.notify("notifications/cancelled", params).await;
    }
}

/// Whether a call goes on while `pings` come and go in turn. A busy machine makes any call slow,
/// but the pings with it, so this tells what the clock cannot.
async fn outlasts(client: &mut Client<'_>, call: &Ticket, pings: usize) -> bool {
    for _ in 0..pings {
        if !call.is_settled() {
            client.fence().await;
        }
    }
    !call.is_settled()
}

/// Only a call that is well under way and far from its end is cancelled. At either edge some SDKs
/// have races, and the findings would change from run to run.
pub async fn in_flight(client: &mut Client<'_>, tool: &Tool) {
    let suits = |tool: &Tool| {
        // A tool that blocks the server has finished by the time the cancellation is read.
        let may_yield = is_quick(tool) || tool.observed.yields.get();
        may_yield && tool.observed.is_unhurried()
    };
    let Some(params) = plain_call(client, tool, suits) else { return };
    let stray = json!({"requestId": NEVER_SENT});
    if is_quick(tool) {
        let Some(rehearsal) = client.send("tools/call", params.clone()).await else { return };
        notify(client, stray.clone()).await;
        let lasts = outlasts(client, &rehearsal, PINGS_OUTLASTED).await;
        client.wait_patiently(&rehearsal).await;
        if !lasts || !suits(tool) {
            return;
        }
    }
    let bystander = match is_quick(tool) && !tool.writes {
        true => client.send("tools/call", params.clone()).await,
        false => None,
    };
    let token = 8000 + client.session().next_serial;
    let params = with_meta(&params, "progressToken", token.into());
    let Some(ticket) = client.send("tools/call", params).await else { return };
    notify(client, stray).await;
    if outlasts(client, &ticket, PINGS_BEFORE_CANCELLING).await {
        client.cancel(&ticket).await;
        client.fence().await;
    }
    if let Some(bystander) = bystander {
        client.wait_patiently(&bystander).await;
    }
}

pub async fn late_and_unknown(client: &mut Client<'_>) {
    let method = client.first_list().map_or(ping_method(client.revision()), Kind::method);
    let Some(answered) = client.request(method, Value::Null).await else { return };
    let late = &answered.request.message.value()["id"];
    for id in [late.clone(), json!(987_654_321), json!(NEVER_SENT)] {
        notify(client, json!({"requestId": id, "reason": "The user pressed stop."})).await;
        // The second reply shows that the server has also lived through handling it.
        client.fence().await;
        client.fence().await;
    }
}

pub async fn malformed(client: &mut Client<'_>) {
    for params in [Value::Null, json!({"requestId": {"id": 1}})] {
        notify(client, params).await;
        client.fence().await;
    }
}
