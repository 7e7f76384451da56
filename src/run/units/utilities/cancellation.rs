//! Cancels a running call, an answered request, one that was never made, and nothing at all.

use std::time::{Duration, Instant};

use mcp_conform_suite::client::ping_method;
use mcp_conform_suite::report::Transport;
use mcp_conform_suite::session::{Kind, Tool};
use serde_json::{Value, json};

use super::{is_quick, plain_call, with_meta};
use crate::run::client::Client;

const CONFIRMING_CALLS: usize = 6;
const CONFIRMING_TIME: Duration = Duration::from_millis(400);
const NEVER_SENT: &str = "never-sent";

/// Sends a cancellation, except where closing the request's stream is the only way to cancel.
async fn notify(client: &mut Client<'_>, params: Value) {
    let session = client.session();
    if !session.revision.is_stateless() || session.setting.transport == Transport::Stdio {
        client.notify("notifications/cancelled", params).await;
    }
}

/// Whether the tool's time is its own. On a busy machine pings take longer too.
async fn outlasts_pings(client: &mut Client<'_>, tool: &Tool) -> bool {
    const PINGS: u32 = 4;
    const TIMES_A_PING: u32 = 6;
    let mut quickest = Duration::MAX;
    for _ in 0..PINGS {
        let began = Instant::now();
        client.fence().await;
        quickest = quickest.min(began.elapsed());
    }
    tool.habits.quickest.get() >= Some(quickest * TIMES_A_PING)
}

pub async fn in_flight(client: &mut Client<'_>, tool: &Tool) {
    let suits = |tool: &Tool| {
        // A tool that blocks the server has finished by the time the cancellation is read.
        let may_yield = is_quick(tool) || tool.habits.yields.get();
        may_yield && tool.habits.is_unhurried()
    };
    let Some(params) = plain_call(client, tool, suits) else { return };
    if is_quick(tool) && !outlasts_pings(client, tool).await {
        return;
    }
    let stray = json!({"requestId": NEVER_SENT});
    if is_quick(tool)
        && let Some(bystander) = client.send("tools/call", params.clone()).await
    {
        notify(client, stray.clone()).await;
        client.wait_patiently(&bystander).await;
    }
    // A cold start or a busy machine makes any call slow, and findings must not depend on those.
    let began = Instant::now();
    for _ in 0..CONFIRMING_CALLS {
        if suits(tool) && is_quick(tool) && !tool.writes && began.elapsed() < CONFIRMING_TIME {
            client.attempt("tools/call", params.clone()).await;
        }
    }
    if !suits(tool) {
        return;
    }
    let bystander = match is_quick(tool) && !tool.writes {
        true => client.send("tools/call", params.clone()).await,
        false => None,
    };
    let token = 8000 + client.session().next_serial;
    let params = with_meta(&params, "progressToken", token.into());
    let Some(ticket) = client.send("tools/call", params).await else { return };
    notify(client, stray).await;
    // A quick call might be over by the time we knew that it had begun.
    if !is_quick(tool) {
        client.fence().await;
    }
    if !ticket.is_settled() {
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
