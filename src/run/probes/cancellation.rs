//! Cancels a running call, an answered request, one that was never made, and nothing at all.

use std::rc::Rc;

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL, ping_method};
use mcp_conform_suite::session::{Exchange, Kind, Tool, ToolObservations};
use serde_json::{Value, json};

use super::sample::{call_if_sampled, with_meta};
use crate::run::client::Client;
use crate::run::connection::Ticket;
use crate::timing::ToolSpeed;

/// A tool that answers at once, even with a question on the way, is done within a few pings.
const PINGS_OUTLASTED: usize = 8;
const PINGS_AFTER_REHEARSAL: usize = 2;

/// Sends a cancellation, except where closing the request's stream is the only way to cancel.
async fn notify(client: &mut Client, params: Value) {
    if !client.revision().is_stateless() || client.config().is_stdio() {
        client.notify("notifications/cancelled", params).await;
    }
}

/// Whether a call goes on while `pings` come and go in turn. A busy machine makes any call slow,
/// but the pings with it, so this tells what the clock cannot.
async fn outlasts(client: &mut Client, call: &Ticket, pings: usize) -> bool {
    for _ in 0..pings {
        if !call.is_settled() {
            client.sync().await;
        }
    }
    !call.is_settled()
}

/// Over HTTP, what follows gets a session of its own, after those of the clients that are waiting.
pub async fn let_others_finish(client: &mut Client) {
    let has_slow_tool = client.tools().iter().any(|tool| client.speed(tool).takes_a_while());
    if has_slow_tool && !client.config().is_stdio() {
        client.renew_session().await;
    }
}

/// Only a call that is well under way and far from its end is cancelled. At either edge some SDKs
/// have races, and the findings would change from run to run.
pub async fn in_flight(client: &mut Client, tool: &Tool) {
    let suits = |_: &Tool, observed: &ToolObservations| match ToolSpeed::of(observed.quickest.get())
    {
        ToolSpeed::Unknown | ToolSpeed::Instant => false,
        ToolSpeed::Noticeable => true,
        // A tool that blocks the server has finished by the time the cancellation is read.
        ToolSpeed::Slow => observed.yields.get(),
    };
    let Some(params) = call_if_sampled(client, tool, suits) else { return };
    let Some(stray) = answered_request(client).await else { return };
    let (mut bystander, mut pings) = (None, PINGS_OUTLASTED);
    if client.speed(tool) == ToolSpeed::Noticeable {
        let Some(rehearsal) = client.send("tools/call", params.clone()).await else { return };
        notify(client, stray.clone()).await;
        let lasts = outlasts(client, &rehearsal, PINGS_OUTLASTED).await;
        client.wait(&rehearsal).await;
        if !lasts || !client.speed(tool).takes_a_while() {
            return;
        }
        pings = PINGS_AFTER_REHEARSAL;
        if !tool.changes_state {
            bystander = client.send("tools/call", params.clone()).await;
        }
    }
    let token = 8000 + client.session().next_serial;
    let mut params = with_meta(&params, "progressToken", token.into());
    if client.revision().is_stateless()
        && client.config().is_stdio()
        && client.observed(tool).logs.get()
    {
        params = with_meta(&params, META_LOG_LEVEL, LOG_LEVELS[0].into());
    }
    let Some(ticket) = client.send("tools/call", params).await else { return };
    notify(client, stray).await;
    if outlasts(client, &ticket, pings).await {
        client.cancel(&ticket);
        client.sync().await;
    }
    if let Some(bystander) = bystander {
        client.wait(&bystander).await;
    }
}

/// The params that cancel a request which has had its reply.
async fn answered_request(client: &mut Client) -> Option<Value> {
    let method = client.first_list().map_or(ping_method(client.revision()), Kind::method);
    let answered = client.request(method, Value::Null).await?;
    Some(naming(answered.request.message.value()["id"].clone()))
}

fn naming(id: Value) -> Value {
    json!({"requestId": id, "reason": "The user pressed stop."})
}

async fn cancel_in_vain(client: &mut Client, params: Value) {
    notify(client, params).await;
    // The second reply shows that the server has also lived through handling it.
    client.sync().await;
    client.sync().await;
}

pub async fn late(client: &mut Client) {
    if let Some(params) = answered_request(client).await {
        cancel_in_vain(client, params).await;
    }
    // A server keeps track of tool calls as it does not of lists.
    if let Some(call) = call_quick_reader(client).await {
        cancel_in_vain(client, naming(call.request.message.value()["id"].clone())).await;
        call_quick_reader(client).await;
    }
}

/// After a cancellation, it shows that the server has not kept that for the next call.
async fn call_quick_reader(client: &mut Client) -> Option<Rc<Exchange>> {
    let suits = |tool: &Tool, observed: &ToolObservations| {
        !tool.changes_state && ToolSpeed::of(observed.quickest.get()) == ToolSpeed::Instant
    };
    let params = client.tools().iter().find_map(|tool| call_if_sampled(client, tool, suits))?;
    client.request("tools/call", params).await
}

pub async fn unknown_and_malformed(client: &mut Client) {
    let unknown = [json!(987_654_321), json!("never-sent")].map(naming);
    for params in unknown.into_iter().chain([Value::Null, json!({"requestId": {"id": 1}})]) {
        cancel_in_vain(client, params).await;
        call_quick_reader(client).await;
    }
}
