use mcp_conform_suite::diff::{Change, diff};

use super::*;

fn changes(side: &str, old: &Value, new: &Value) -> Vec<Change> {
    let [old, new] = [old, new].map(|schema| {
        changed(report(&[]), |report| report.servers[0].tools[0].definition[side] = schema.clone())
    });
    diff(&old, &new).changes
}

/// Whether going from `old` to `new` breaks callers, and whether it breaks readers.
fn breaks(old: &Value, new: &Value) -> [bool; 2] {
    ["inputSchema", "outputSchema"].map(|side| {
        let found = changes(side, old, new);
        assert!(!found.is_empty(), "no change from {old} to {new}");
        found.iter().any(|change| change.breaking)
    })
}

/// Each line holds two schemas.
fn pairs(table: &str) -> impl Iterator<Item = (Value, Value)> {
    table.trim().lines().map(|line| from(serde_json::from_str(&format!("[{line}]")).unwrap()))
}

#[test]
fn allowing_less_breaks_callers_and_allowing_more_breaks_readers() {
    let narrowing = r##"
        {"type": "number"}, {"type": "integer"}
        {}, {"type": "string"}
        {"type": ["string", "null"]}, {"type": "string"}
        {"type": "string"}, {"enum": ["a"]}
        {"enum": ["a", "b"]}, {"const": "a"}
        {"type": "string"}, {"type": "string", "maxLength": 9}
        {"type": "string"}, {"type": "string", "pattern": "^a"}
        {"minimum": 1}, {"minimum": 2}
        {"maximum": 1.5}, {"exclusiveMaximum": 1.5}
        {"multipleOf": 2}, {"multipleOf": 4}
        {"uniqueItems": false}, {"uniqueItems": true}
        {"items": {"type": "number"}}, {"items": {"type": "integer"}}
        {"prefixItems": [{}]}, {"prefixItems": [{}, {"type": "null"}]}
        {"properties": {"a": {}}}, {"properties": {"a": {}}, "required": ["a"]}
        {"additionalProperties": {}}, {"additionalProperties": {"type": "string"}}
        {"anyOf": [{"maxLength": 2}, {"minLength": 5}]}, {"maxLength": 2}
        {"$ref": "#/$defs/a", "$defs": {"a": {}}}, {"$ref": "#/$defs/a", "$defs": {"a": {"minItems": 1}}}
    "##;
    for (wide, narrow) in pairs(narrowing) {
        assert_eq!(breaks(&wide, &narrow), [true, false], "{wide} to {narrow}");
        assert_eq!(breaks(&narrow, &wide), [false, true], "{narrow} to {wide}");
    }
}

#[test]
fn other_changes_break_both_sides_one_or_none() {
    let table = r#"
        {"type": "string"}, {"type": "integer"}
        {"pattern": "a"}, {"pattern": "b"}
        {"properties": {"a": {}}}, {"properties": {}}
        {}, {"properties": {"a": {}}, "required": ["a"]}
        {}, {"additionalProperties": false}
        {"additionalProperties": false}, {}
        {}, {"properties": {"a": {}}}
        {"default": 1, "description": "a"}, {"default": 2, "description": "b"}
    "#;
    let (both, callers, none) = ([true, true], [true, false], [false, false]);
    let found: Vec<_> = pairs(table).map(|(old, new)| breaks(&old, &new)).collect();
    assert_eq!(found, [both, both, both, callers, callers, none, none, none]);
}

#[test]
fn another_spelling_is_no_change() {
    let table = r##"
        {"type": ["string", "null"]}, {"anyOf": [{"type": "null"}, {"type": "string"}]}
        {"type": "string", "enum": ["a", "b"]}, {"oneOf": [{"const": "b"}, {"const": "a"}]}
        {"type": "integer", "minimum": 1}, {"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991}
        {"type": "string", "title": "A"}, {"allOf": [{"$ref": "#/$defs/s"}], "$defs": {"s": {"type": "string", "minLength": 0}}}
        {"required": ["a", "b"]}, {"required": ["b", "a"], "additionalProperties": {}}
        {"properties": {"next": {"$ref": "#"}}}, {"$ref": "#/$defs/n", "$defs": {"n": {"properties": {"next": {"$ref": "#/$defs/n"}}}}}
    "##;
    for (old, new) in pairs(table) {
        assert_eq!(changes("inputSchema", &old, &new), [], "{old} to {new}");
        assert_eq!(changes("outputSchema", &new, &old), [], "{new} to {old}");
    }
}

#[test]
fn a_change_is_named_by_its_path() {
    let with = |most| json!({ "properties": { "tags": { "items": { "maxLength": most } } } });
    let found = changes("inputSchema", &with(9), &with(5));
    assert_eq!(found[0].message, "input `tags[]`: `maxLength` 9 → 5");
}

#[test]
fn references_that_double_or_loop_are_compared_in_bounded_work() {
    let doubling = |twice: fn(Value) -> Value, leaf: &str| {
        let mut definitions = json!({ "40": { "type": leaf } });
        for level in 0..40 {
            definitions[level.to_string()] =
                twice(json!({ "$ref": format!("#/$defs/{}", level + 1) }));
        }
        json!({ "$ref": "#/$defs/0", "$defs": definitions })
    };
    let in_properties =
        |leaf| doubling(|next| json!({ "properties": { "a": next, "b": next } }), leaf);
    assert_eq!(breaks(&in_properties("string"), &in_properties("null")), [true, true]);
    let in_choices = |leaf| doubling(|next| json!({ "anyOf": [next, next] }), leaf);
    for (old, new) in
        [(in_choices("string"), in_choices("null")), (json!({ "$ref": "#" }), json!({}))]
    {
        assert_eq!(
            changes("inputSchema", &old, &new)[0].message,
            "input: too intricate to compare"
        );
    }
}
