//! References within a schema.

use std::borrow::Cow;

use referencing::{Draft, Error, Registry};
use serde_json::Value;

use super::{SCHEMA, SchemaFault};
use crate::shape::Mismatch;
use crate::shape::mismatch::shorten;
use crate::wire::json::pointer_step;

pub const BASE_URI: &str = "json-schema:///";

/// Generators write type names such as `Page[Item]` into references without the percent-encoding
/// that a URI needs. Common validators follow them, but ours must be given the encoded form.
pub fn with_encoded_fragments(schema: &Value) -> Cow<'_, Value> {
    fn fits(byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%".contains(&byte)
    }
    fn unencoded(value: &Value) -> Option<&str> {
        value["$ref"].as_str()?.strip_prefix('#').filter(|fragment| !fragment.bytes().all(fits))
    }
    fn encode(value: &mut Value) {
        if let Some(fragment) = unencoded(value) {
            let spell =
                |byte| if fits(byte) { char::from(byte).into() } else { format!("%{byte:02X}") };
            value["$ref"] = format!("#{}", fragment.bytes().map(spell).collect::<String>()).into();
        }
        match value {
            Value::Object(members) => members.values_mut().for_each(encode),
            Value::Array(items) => items.iter_mut().for_each(encode),
            _ => {}
        }
    }
    let mut schema = Cow::Borrowed(schema);
    if find(&schema, &|value| unencoded(value).is_some()).is_some() {
        encode(schema.to_mut());
    }
    schema
}

/// What the schema's references can lead to. Its default retriever refuses every document.
pub fn registry(root: &Value, draft: Draft) -> Result<Registry<'_>, SchemaFault> {
    let registry = Registry::new().draft(draft).add(BASE_URI, draft.create_resource_ref(root));
    registry.and_then(|registry| registry.prepare()).map_err(|error| {
        let is_remote = |value: &Value| {
            value["$ref"].as_str().is_some_and(|reference| !reference.starts_with('#'))
        };
        unresolved(&error, find(root, &is_remote).map(|at| at + "/$ref").unwrap_or_default())
    })
}

/// The fault for a reference that cannot be followed.
pub fn unresolved(error: &Error, pointer: String) -> SchemaFault {
    let at = |complaint: String| Mismatch::new(pointer, SCHEMA, &shorten(&complaint, 200));
    match error {
        Error::Unretrievable { uri, .. } => {
            let uri = uri.trim_start_matches(BASE_URI);
            SchemaFault::ExternalRef(at(format!("refers to another document, {uri}")))
        }
        Error::UnknownSpecification { specification } => {
            SchemaFault::UnknownDialect(shorten(specification, 200))
        }
        Error::PointerToNowhere { pointer } => {
            SchemaFault::Invalid(at(format!("refers to #{pointer}, which is not in the schema")))
        }
        other => SchemaFault::Invalid(at(format!("cannot be resolved: {other}"))),
    }
}

/// The pointer of the first value that passes a test.
pub fn find(value: &Value, test: &impl Fn(&Value) -> bool) -> Option<String> {
    let below = |step: &dyn ToString, child| {
        find(child, test).map(|rest| format!("/{}{rest}", pointer_step(&step.to_string())))
    };
    match value {
        _ if test(value) => Some(String::new()),
        Value::Object(members) => members.iter().find_map(|(key, child)| below(key, child)),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, child)| below(&index, child))
        }
        _ => None,
    }
}
