//! When the client may accept an elicitation. Accepting is itself an approval, whatever the form
//! holds, and a tool that is marked read-only may still ask "delete the old ones too?".

use std::rc::Rc;

use serde_json::Value;

use super::{CallPolicy, Permission};
use crate::client::ELICITATION;
use crate::json::JsonExt;
use crate::safety::speaks_of_change;
use crate::session::{Catalog, Sent};

/// Whether a request of the server may be granted, given that one of `causes` led to it.
///
/// A form is not accepted if it names a tool that may not be called. Outside a sandbox, also:
///
/// - It is accepted only for a tool that `--call` names. For a prompt or a resource, it takes
///   `--call all`.
/// - A tool that may harm the user gets no answer that is picked from values which the server
///   offers, since those name what exists.
/// - Anything else may have been given the ids of real data, so it gets no approval of a form that
///   speaks of a change. Wording only ever denies: no list knows each way to ask for a deletion.
pub fn may_accept(
    request: &Value,
    causes: &[Rc<Sent>],
    policy: &CallPolicy,
    catalog: &Catalog,
) -> bool {
    if request.field("method") != ELICITATION {
        return true;
    }
    let form = request.field("params");
    let fields = form.field("requestedSchema").field("properties");
    let text = format!("{} {fields}", form.field("message")).replace("\\n", " ");
    let names_barred_tool = catalog
        .tools()
        .iter()
        .any(|tool| policy.permission(tool) == Permission::Never && text.contains(&tool.name));
    let allows = |cause: &Rc<Sent>| match &cause.tool {
        _ if policy.is_sealed => true,
        Some(tool) if policy.may_harm_user(tool) => {
            policy.names(&tool.name) && !offers_values(form)
        }
        Some(tool) => policy.names(&tool.name) && !speaks_of_change(&text),
        None => policy.names_everything() && !speaks_of_change(&text),
    };
    !causes.is_empty() && !names_barred_tool && causes.iter().all(allows)
}

/// Whether a field that is no box to tick has a default, or takes only some values.
fn offers_values(form: &Value) -> bool {
    const LIMITS: [&str; 9] =
        ["enum", "oneOf", "anyOf", "const", "items", "default", "maximum", "maxLength", "pattern"];
    form.field("requestedSchema").entries("properties").any(|(_, field)| {
        field.field("type") != "boolean" && LIMITS.iter().any(|key| field.member(key).is_some())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_choice_or_a_range_offers_values() {
        let offers =
            |field| offers_values(&json!({"requestedSchema": {"properties": {"it": field}}}));
        assert!(offers(json!({"enum": ["users"]})) && offers(json!({"maximum": 5})));
        assert!(!offers(json!({"type": "string"})));
        assert!(!offers(json!({"type": "boolean", "default": true})));
    }
}
