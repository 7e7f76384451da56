//! Picks tools for a probe of one feature, by what the survey showed of them.

use mcp_conform_suite::session::{Tool, ToolObservations};
use serde_json::Value;

use crate::run::client::Client;

/// A few tools show what a server does with a feature, however many use it.
const TOOLS_PER_PROBE: usize = 8;

/// The params of a plain call, if the tool is among the first that suit a probe and have no cap
/// on their calls.
pub fn call_if_sampled(
    client: &Client,
    tool: &Tool,
    suits: impl Fn(&Tool, &ToolObservations) -> bool,
) -> Option<Value> {
    let is_fit = |tool: &Tool| client.is_uncapped(tool) && suits(tool, &client.observed(tool));
    let is_among_first = || {
        let fit = client.session().catalog.tools().iter().filter(|other| is_fit(other));
        fit.take(TOOLS_PER_PROBE).any(|chosen| chosen.name == tool.name)
    };
    (is_fit(tool) && is_among_first()).then(|| client.plain_call(tool))?
}

/// `params` with one member of `_meta`, unless its value is `null`.
pub fn with_meta(params: &Value, key: &str, value: Value) -> Value {
    let mut params = params.clone();
    if !value.is_null() {
        params["_meta"][key] = value;
    }
    params
}
