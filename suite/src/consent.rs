//! When the client may accept an elicitation. Accepting is itself an approval, whatever the form
//! holds, and a tool that is marked read-only may still ask "delete the old ones too?".

use std::rc::Rc;

use serde_json::Value;

use crate::client::ELICITATION;
use crate::json::JsonExt;
use crate::names::words;
use crate::safety::{CallPolicy, Permission, looks_like_writer};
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
/// The starts of words that ask for permission.
const APPROVALS: &[&str] = &[
    "confirm", "approv", "allow", "permi", "authori", "consent", "agree", "proceed", "continu",
    "sure", "yes", "grant",
];
const CHINESE_APPROVALS: &[&str] = &["确认", "确定", "同意", "允许", "授权", "继续", "是否"];

/// Whether a request of the server may be granted, given that one of `causes` led to it.
///
/// - Outside any work of ours, no form is accepted.
/// - Nor is one that names a tool which may not be called.
/// - A tool that `--call` names gets its confirmations. A change is approved only for a tool that
///   is allowed to write, and never by picking from values that the server offers.
/// - For any other tool, and for prompts and resources, the form must ask for information only.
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
    let allows = |cause: &Rc<Sent>| {
        let named = cause.tool.as_ref().filter(|tool| policy.names(&tool.name));
        form.suits(named.map(|tool| tool.writes))
    };
    !causes.is_empty() && !names_barred_tool && causes.iter().all(allows)
}

struct Form {
    /// Its message, and the names and descriptions of its fields and their values.
    text: String,
    changes: bool,
    approves: bool,
    offers_values: bool,
}

impl Form {
    fn read(params: &Value) -> Self {
        let properties = params.field("requestedSchema").field("properties");
        let fields = || properties.as_object().into_iter().flat_map(|fields| fields.values());
        let is_box = |field: &Value| field.field("type") == "boolean";
        let offers = |field: &Value| {
            ["enum", "oneOf", "items", "default"].iter().any(|key| field.member(key).is_some())
        };
        let text = format!("{} {properties}", params.field("message")).replace("\\n", " ");
        let words = words(&text);
        let says = |starts: &[&str]| {
            words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)))
        };
        Self {
            changes: looks_like_writer(&text) || says(CHANGES),
            approves: fields().all(is_box)
                || says(APPROVALS)
                || CHINESE_APPROVALS.iter().any(|word| text.contains(word)),
            offers_values: fields().any(|field| !is_box(field) && offers(field)),
            text,
        }
    }

    /// `named_writer` says whether the tool writes, if `--call` names it.
    fn suits(&self, named_writer: Option<bool>) -> bool {
        match named_writer {
            Some(true) => !(self.changes && self.offers_values),
            Some(false) => !self.changes,
            None => !self.changes && !self.approves,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether it suits a tool called by default, a named reader and a named writer.
    fn suits(message: &str, properties: Value) -> [bool; 3] {
        let params = json!({"message": message, "requestedSchema": {"properties": properties}});
        [None, Some(false), Some(true)].map(|named| Form::read(&params).suits(named))
    }

    #[test]
    fn information_is_given_to_any_allowed_work() {
        assert_eq!(suits("Which city?", json!({"city": {"type": "string"}})), [true; 3]);
    }

    #[test]
    fn a_confirmation_needs_a_named_tool() {
        let named = [false, true, true];
        assert_eq!(suits("Weiter?", json!({})), named);
        assert_eq!(suits("Weiter?", json!({"ok": {"type": "boolean"}})), named);
        assert_eq!(suits("Go on?", json!({"answer": {"enum": ["yes", "no"]}})), named);
        assert_eq!(suits("请输入以确认", json!({"a": {"type": "string"}})), named);
    }

    #[test]
    fn a_change_needs_a_named_writer_and_none_of_the_users_values() {
        let reason = json!({"reason": {"type": "string"}});
        assert_eq!(suits("Old notes get\ndeleted. Why?", reason), [false, false, true]);
        assert_eq!(suits("Drop which table?", json!({"table": {"enum": ["users"]}})), [false; 3]);
    }
}
