//! Drives pagination, completion, logging, progress, cancellation and subscriptions. A probe that
//! needs a tool picks it by what the survey showed of its habits.

pub mod cancellation;
pub mod changes;
pub mod completion;
pub mod logging;
pub mod pagination;
pub mod progress;
mod subscriptions;

use std::time::Duration;

use mcp_conform_suite::session::Tool;
use serde_json::Value;

use crate::run::client::Client;

/// A few tools show what a server does with a feature, however many use it.
const TOOLS_PER_PROBE: usize = 8;
/// A tool that takes longer than this is called only once more, to be cancelled.
const QUICK: Duration = Duration::from_millis(400);

/// Turns on all that a client can be told of, so that the survey shows it.
pub async fn before_survey(client: &mut Client<'_>) {
    // Another session's writes would pass for changes that nothing explains.
    if client.tools().iter().any(|tool| tool.writes) {
        client.become_writer().await;
    }
    subscriptions::open(client).await;
    pagination::repeat(client).await;
    changes::provoke_side_effects(client).await;
    logging::ask_for_everything(client).await;
}

pub async fn after_survey(client: &mut Client<'_>) {
    client.connection.log_level = None;
    changes::list_again(client).await;
}

pub async fn after_valid_input(client: &mut Client<'_>) {
    subscriptions::unsubscribe(client).await;
    changes::list_again(client).await;
}

fn is_quick(tool: &Tool) -> bool {
    tool.observed.quickest.get().is_none_or(|time| time < QUICK)
}

/// The params of a plain call, if the tool is among the first that suit a probe and have no cap
/// on their calls.
fn plain_call(client: &Client, tool: &Tool, suits: impl Fn(&Tool) -> bool) -> Option<Value> {
    let is_fit = |tool: &Tool| suits(tool) && client.is_free(tool);
    let is_chosen = || {
        let fit = client.session().catalog.tools().iter().filter(|other| is_fit(other));
        fit.take(TOOLS_PER_PROBE).any(|chosen| chosen.name == tool.name)
    };
    (is_fit(tool) && is_chosen()).then(|| client.plain_call(tool))?
}

/// `params` with one member of `_meta`, unless its value is `null`.
fn with_meta(params: &Value, key: &str, value: Value) -> Value {
    let mut params = params.clone();
    if !value.is_null() {
        params["_meta"][key] = value;
    }
    params
}
