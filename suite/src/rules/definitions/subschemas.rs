//! Walks a schema, without mistaking a property's name or a default value for a keyword.

use jsonschema::Draft;
use serde_json::Value;

use crate::json::JsonExt;

/// The schema and all that are written inside it, outermost first. References are not followed.
pub fn subschemas(schema: &Value) -> Vec<&Value> {
    let (mut all, mut next) = (vec![schema], 0);
    while let Some(&schema) = all.get(next) {
        // This draft knows the keywords of both older and newer ones, except for one.
        all.extend(Draft::Draft201909.subresources_of(schema).chain(schema.list("prefixItems")));
        next += 1;
    }
    all
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.entries("properties")
}

/// What `type` names, alone or in a list.
pub fn types(schema: &Value) -> impl Iterator<Item = &str> {
    schema.text("type").into_iter().chain(schema.list("type").iter().filter_map(Value::as_str))
}
