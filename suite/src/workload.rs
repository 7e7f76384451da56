//! Whether the arguments of a call ask a tool for a lot, as far as their names tell.

use serde_json::Value;

use crate::json::JsonExt;
use crate::names::Role;
use crate::session::Sent;

/// Generated amounts stay near this, unless a schema invites more.
const MODEST_AMOUNT: f64 = 1000.0;

/// Whether the arguments may have told the tool to take long, so that its silence proves nothing.
/// That holds only for a tool that is known to answer other calls.
pub fn asks_for_long_work(call: &Sent) -> bool {
    call.tool.as_ref().is_some_and(|tool| tool.observed.quickest.get().is_some())
        && has_demanding_argument(call)
}

/// The same by the arguments alone, for one who knows the tool from other sessions too.
pub fn has_demanding_argument(call: &Sent) -> bool {
    let Some(tool) = &call.tool else { return false };
    let is_for_waiting = Role::of(&tool.name, "", "") == Role::Wait;
    let asks = |role: Role, value: &Value| match value {
        Value::Number(_) if is_for_waiting || matches!(role, Role::Wait | Role::Timeout) => {
            value.as_f64() > Some(1.0)
        }
        Value::Number(_) => role == Role::Amount && value.as_f64() > Some(MODEST_AMOUNT),
        // Such as `/` or `..`, below which there may be any number of files.
        Value::String(path) => role.is_path() && path.len() <= 2,
        _ => false,
    };
    has_argument(call, &asks)
}

/// Whether the arguments may explain a slow or large result. That is enough to hold back advice.
pub fn asks_for_much(call: &Sent) -> bool {
    asks_for_long_work(call) || has_argument(call, &|_, value| value.as_f64() > Some(MODEST_AMOUNT))
}

fn has_argument(call: &Sent, test: &dyn Fn(Role, &Value) -> bool) -> bool {
    fn search(
        role: Role,
        value: &Value,
        schema: &Value,
        test: &dyn Fn(Role, &Value) -> bool,
    ) -> bool {
        match value {
            Value::Array(items) => {
                items.iter().any(|item| search(role, item, schema.field("items"), test))
            }
            Value::Object(members) => members.iter().any(|(name, member)| {
                let schema = schema.field("properties").field(name);
                let [format, description] =
                    ["format", "description"].map(|key| schema.text(key).unwrap_or_default());
                search(Role::of(name, format, description), member, schema, test)
            }),
            _ => test(role, value),
        }
    }
    call.tool.as_ref().is_some_and(|tool| {
        let schema = tool.definition.field("inputSchema");
        search(Role::Other, call.params().field("arguments"), schema, test)
    })
}
