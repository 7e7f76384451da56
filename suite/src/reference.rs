//! The tools, prompts and resources that the official conformance suite asks a server to have,
//! and what each has to do. They are listed in `reference.yaml`.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::json::JsonExt;
use crate::revision::{Revision, Revisions};
use crate::schema::Validity;
use crate::session::{Kind, Sent, Session};

pub static REFERENCES: LazyLock<Vec<Reference>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../reference.yaml")).expect("reference.yaml is valid")
});

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Reference {
    pub method: String,
    pub params: Value,
    revisions: Option<Revisions>,
    /// What the client declares, if not everything.
    pub capabilities: Option<Value>,
    /// What it does, to follow "is meant to".
    pub purpose: String,
    /// For each round, patterns for the requests that it makes of the client.
    pub asks: Vec<Vec<Value>>,
    /// Each round has a new `requestState`.
    pub stateful: bool,
    /// A pattern for its last reply.
    pub reply: Value,
    /// How many log messages and progress notifications it sends at least.
    pub logs: usize,
    pub progress: usize,
    /// The list that it changes.
    pub changes: Option<String>,
}

impl Reference {
    pub fn name(&self) -> &str {
        self.params.text("name").or(self.params.text("uri")).unwrap_or_default()
    }

    /// Whether the server lists it and, for a tool, takes the expected arguments.
    pub fn is_offered(&self, session: &Session) -> bool {
        let (catalog, name) = (&session.catalog, self.name());
        let revisions = self.revisions.unwrap_or(Revisions::since(Revision::NEWEST_HANDSHAKE));
        revisions.contains(session.revision)
            && match self.method.as_str() {
                "tools/call" => catalog.tool(name).is_some_and(|tool| {
                    let arguments = self.params.field("arguments");
                    let validity = tool.input_schema().map(|schema| schema.check(arguments));
                    matches!(validity, Some(Validity::Valid))
                }),
                "prompts/get" => catalog.has(Kind::Prompts, name),
                _ => {
                    catalog.has(Kind::Resources, name)
                        || catalog
                            .template_of(name)
                            .is_some_and(|template| template.replace("{id}", "123") == name)
                }
            }
    }

    pub fn is_used_by(&self, request: &Sent) -> bool {
        let (method, name) = request.target();
        name == self.name()
            && method == self.method
            && request.params().field("arguments") == self.params.field("arguments")
    }
}

/// The part of `pattern` that `value` lacks. An object needs the pattern's members, an array a
/// match for each of its elements, and a string the pattern's text somewhere in it.
pub fn unmet<'a>(pattern: &'a Value, value: &Value) -> Option<&'a Value> {
    match (pattern, value) {
        (Value::Null, _) => None,
        (Value::Object(wanted), Value::Object(_)) => {
            let part = wanted.iter().find_map(|(key, part)| unmet(part, value.field(key)))?;
            Some(if part.is_object() { part } else { pattern })
        }
        (Value::Array(wanted), Value::Array(items)) => {
            wanted.iter().find(|part| items.iter().all(|item| unmet(part, item).is_some()))
        }
        (Value::String(part), Value::String(text)) if text.contains(part) => None,
        (Value::Number(wanted), Value::Number(given)) if wanted.as_f64() == given.as_f64() => None,
        _ => (pattern != value).then_some(pattern),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_reference_has_a_name_and_a_purpose() {
        for reference in REFERENCES.iter() {
            assert!(!reference.name().is_empty() && !reference.purpose.is_empty(), "{reference:?}");
        }
    }

    #[test]
    fn the_innermost_unmet_object_is_named() {
        let pattern = json!({"content": [{"type": "text", "text": "b"}, {"type": "image"}]});
        let text = json!({"type": "text", "text": "abc"});
        assert_eq!(unmet(&pattern, &json!({"content": [{"type": "image"}, text]})), None);
        assert_eq!(unmet(&pattern, &json!({"content": [text]})), Some(&json!({"type": "image"})));
        assert_eq!(unmet(&pattern, &json!({})), Some(&pattern));
    }
}
