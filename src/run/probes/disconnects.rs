//! Closes the stream of a running call, and looks for what became of the call.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::http::{LAST_EVENT_ID, Overrides};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::session::{Outgoing, Session, Tool};
use serde_json::Value;

use super::sample::with_meta;
use crate::run::client::Client;
use crate::run::connection::{Connection, Ticket};
use crate::timing;

pub async fn drop_stream(client: &mut Client) {
    let is_stateless = client.revision().is_stateless();
    let Some((tool, usual)) = quickest_that_lasts(client, is_stateless) else { return };
    let Some(params) = client.plain_call(&tool) else { return };
    let with_token = |token: &str| with_meta(&params, "progressToken", token.into());
    // The rules go by how long the tool takes in this very session.
    client.request("tools/call", with_token("rehearsed")).await;
    if is_stateless {
        let Some(call) = client.send("tools/call", with_token("dropped")).await else { return };
        client.wait_for(usual / 2, |_| call.is_settled()).await;
        if !call.is_settled() {
            client.cancel(&call);
            // Its stream is where the rest of the first call could turn up.
            client.request("tools/call", with_token("following")).await;
        }
    } else if client.session().http.as_ref().is_some_and(|http| http.has_event_ids()) {
        resume_early(client, params, usual).await;
    }
}

/// A tool that only reads and takes a moment, with its usual time.
fn quickest_that_lasts(client: &Client, reports_progress: bool) -> Option<(Rc<Tool>, Duration)> {
    let suits = |tool: &Rc<Tool>| {
        client.transport() == TransportKind::StreamableHttp
            && !tool.changes_state
            && client.is_uncapped(tool)
            && client.speed(tool).takes_a_while()
            && (!reports_progress || client.observed(tool).reports_progress.get())
    };
    let timed = |tool: Rc<Tool>| Some((tool.clone(), client.observed(&tool).quickest.get()?));
    let quickest = client.tools().into_iter().filter(suits).filter_map(timed).min_by_key(|it| it.1);
    quickest.filter(|(_, usual)| *usual < timing::PATIENCE / 2)
}

/// To resume a stream, the transport first closes it.
async fn resume_early(client: &mut Client, params: Value, usual: Duration) {
    let Some(call) = client.send("tools/call", params).await else { return };
    client.wait_for(usual / 2, |it| last_event_id(it.session(), &call).is_some()).await;
    let Some(id) = last_event_id(client.session(), &call).filter(|_| !call.is_settled()) else {
        client.wait(&call).await;
        return;
    };
    let resume = Outgoing::bodiless(Overrides::method("GET").with(LAST_EVENT_ID, id));
    let Some(resumed) = client.write(resume).await else { return };
    let is_over = |it: &Connection| {
        it.verdicts().has_held(Rule::DisconnectMishandled)
            || it.session().http.as_ref().is_none_or(|http| !http.is_open(resumed.sent().serial))
    };
    client.wait_for(usual + timing::STREAM_START, is_over).await;
}

fn last_event_id<'s>(session: &'s Session, call: &Ticket) -> Option<&'s str> {
    session.http.as_ref()?.event_ids(call.sent().serial).last()
}
