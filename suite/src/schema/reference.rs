//! References within a schema.

use std::borrow::Cow;

use referencing::{Draft, Error, Registry};
use serde_json::Value;

use super::{SCHEMA, SchemaError};
use crate::evidence::shorten;
use crate::json::pointer_where;
use crate::shape::Mismatch;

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
    if pointer_where(&schema, &|value| unencoded(value).is_some()).is_some() {
        encode(schema.to_mut());
    }
    schema
}

/// What the schema's references can lead to. Its default retriever refuses every document.
pub fn registry(root: &Value, draft: Draft) -> Result<Registry<'_>, SchemaError> {
    let registry = Registry::new().draft(draft).add(BASE_URI, draft.create_resource_ref(root));
    registry.and_then(|registry| registry.prepare()).map_err(|error| {
        let is_remote = |value: &Value| {
            value["$ref"].as_str().is_some_and(|reference| !reference.starts_with('#'))
        };
        unresolved(
            &error,
            pointer_where(root, &is_remote).map(|at| at + "/$ref").unwrap_or_default(),
        )
    })
}

/// The error for a reference that cannot be followed.
pub fn unresolved(error: &Error, pointer: String) -> SchemaError {
    let at = |complaint: String| Mismatch::new(pointer, SCHEMA, &shorten(&complaint, 200));
    match error {
        Error::Unretrievable { uri, .. } => {
            let uri = uri.trim_start_matches(BASE_URI);
            SchemaError::ExternalRef(at(format!("refers to another document, {uri}")))
        }
        Error::UnknownSpecification { specification } => {
            SchemaError::UnknownDialect(shorten(specification, 200))
        }
        Error::PointerToNowhere { pointer } => SchemaError::DanglingRef(at(format!(
            "refers to #{pointer}, which is not in the schema"
        ))),
        Error::InvalidUri(_) | Error::DuplicateUri { .. } => {
            SchemaError::Invalid(at(format!("is not valid: {error}")))
        }
        other => SchemaError::DanglingRef(at(format!("cannot be resolved: {other}"))),
    }
}
