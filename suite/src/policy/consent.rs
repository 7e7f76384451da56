//! When the client may accept an elicitation. Accepting is itself an approval, whatever the form
//! holds, and a tool that is marked read-only may still ask "delete the old ones too?".

use std::rc::Rc;

use serde_json::Value;

use super::{CallPolicy, Permission};
use crate::client::ELICITATION;
use crate::json::JsonExt;
use crate::names::words;
use crate::safety::looks_like_writer;
use crate::session::{Catalog, Sent};

/// The starts of words that speak of a change, beyond the verbs that name a writing tool.
const CHANGES: &[&str] = &[
    "delet",
    "remov",
    "eras",
    "purg",
    "overwrit",
    "replac",
    "discard",
    "execut",
    "install",
    "deploy",
    "transfer",
    "purchas",
    "payment",
    "charg",
    "reset",
    "permanent",
    "irreversib",
];

/// Whether a request of the server may be granted, given that one of `causes` led to it.
///
/// - A form is accepted only for a tool that `--call` names. For a prompt or a resource, it takes
///   `--call all`.
/// - It is not accepted if it names a tool that may not be called.
/// - A change is approved only for a tool that is known to make changes, and never by picking from
///   values that the server offers.
pub fn may_accept(
    request: &Value,
    causes: &[Rc<Sent>],
    policy: &CallPolicy,
    catalog: &Catalog,
) -> bool {
    if request.field("method") != ELICITATION {
        return true;
    }
    let form = Form::read(request.field("params"));
    let names_barred_tool = catalog
        .tools()
        .iter()
        .any(|tool| policy.permission(tool) == Permission::Never && form.text.contains(&tool.name));
    let allows = |cause: &Rc<Sent>| match &cause.tool {
        Some(tool) => policy.names(&tool.name) && form.suits(tool.changes_state),
        None => policy.names_everything() && form.suits(false),
    };
    !causes.is_empty() && !names_barred_tool && causes.iter().all(allows)
}

struct Form {
    /// Its message, and the names and descriptions of its fields and their values.
    text: String,
    changes: bool,
    offers_values: bool,
}

impl Form {
    fn read(params: &Value) -> Self {
        let properties = params.field("requestedSchema").field("properties");
        let mut fields = properties.as_object().into_iter().flat_map(|fields| fields.values());
        let offers = |field: &Value| {
            field.field("type") != "boolean"
                && ["enum", "oneOf", "items", "default"]
                    .iter()
                    .any(|key| field.member(key).is_some())
        };
        let text = format!("{} {properties}", params.field("message")).replace("\\n", " ");
        let names_change = |word: &String| CHANGES.iter().any(|start| word.starts_with(start));
        Self {
            changes: looks_like_writer(&text) || words(&text).iter().any(names_change),
            offers_values: fields.any(offers),
            text,
        }
    }

    fn suits(&self, asker_changes_state: bool) -> bool {
        !self.changes || asker_changes_state && !self.offers_values
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether it suits a reader, and a tool that makes changes.
    fn suits(message: &str, properties: Value) -> [bool; 2] {
        let params = json!({"message": message, "requestedSchema": {"properties": properties}});
        [false, true].map(|changes_state| Form::read(&params).suits(changes_state))
    }

    #[test]
    fn a_change_needs_a_writer_and_none_of_the_users_values() {
        let text = || json!({"reason": {"type": "string"}});
        assert_eq!(suits("Which city?", text()), [true, true]);
        assert_eq!(suits("Old notes get\ndeleted. Why?", text()), [false, true]);
        assert_eq!(suits("Drop which table?", json!({"table": {"enum": ["users"]}})), [false; 2]);
    }
}
