//! Legal schemas that a host or a model's API refuses.

use jsonschema::Draft;
use serde_json::Value;

use super::limits;
use crate::evidence::shorten;
use crate::json::{JsonExt, pointer_where};
use crate::ledger::Rule;
use crate::rules::definitions::subschemas::{properties, subschemas, types};
use crate::rules::inspection::{BadValue, Inspection};
use crate::session::Listing;
use crate::shape::mismatch::name;
use crate::verdict::Context;

type Test = fn(&Value) -> Option<BadValue>;

const OF_INPUT: [(Rule, Test); 6] = [
    (Rule::SchemaTopLevelUnion, top_level_union),
    (Rule::PropertyNameNotPortable, unportable_property),
    (Rule::ArrayWithoutItems, array_without_items),
    (Rule::BooleanPropertySchema, boolean_property),
    (Rule::ParameterWithoutType, untyped_parameter),
    (Rule::EnumNotStrings, enum_not_strings),
];

pub fn judge(inspection: Inspection, tool: &Value, cx: &mut Context) {
    let (input, output) = (tool.field("inputSchema"), tool.field("outputSchema"));
    if input.is_object() {
        OF_INPUT.into_iter().for_each(|(rule, test)| inspection.judge(rule, test(input), cx));
    }
    if output.is_object() {
        inspection.judge(Rule::BooleanPropertySchema, boolean_property(output), cx);
        let problem = (output.field("type") != "object").then(|| {
            BadValue::new(
                output,
                "`outputSchema` lacks `\"type\": \"object\"`",
                "older clients need it",
            )
        });
        inspection.judge(Rule::OutputSchemaRootNotObject, problem, cx);
    }
}

/// The habits of a schema generator, which are told once for all the tools that have them.
pub fn judge_together(listing: &Listing, cx: &mut Context) {
    type Habit = fn(&Value) -> Option<&Value>;
    let habits: [(Rule, Habit, &str); 3] = [
        (Rule::SchemaUsesReferences, reference, "`$ref` is used"),
        (Rule::ObjectWithoutProperties, without_properties, "`properties` is left out"),
        (Rule::SchemaDialectNotDefault, other_dialect, "another dialect is named"),
    ];
    for (rule, habit, what) in habits {
        let mut found = listing.items().filter_map(|item| Some((item, habit(item.value)?)));
        let Some((item, value)) = found.next() else {
            listing.items().for_each(|_| cx.pass(rule));
            continue;
        };
        let others = match found.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let problem = BadValue::new(value, format!("{what} in {}{others}", item.subject()), "");
        Inspection::item(item).of_server().judge(rule, Some(problem), cx);
    }
}

fn reference(tool: &Value) -> Option<&Value> {
    let schema = tool.field("inputSchema");
    // One that leads nowhere has a rule of its own.
    let resolves = |target: &&Value| {
        target.as_str().and_then(|to| schema.pointer(to.strip_prefix('#')?)).is_some()
    };
    subschemas(schema).into_iter().filter_map(|part| part.member("$ref")).find(resolves)
}

fn without_properties(tool: &Value) -> Option<&Value> {
    let schema = tool.field("inputSchema");
    let described = ["properties", "$ref"].iter().any(|key| schema.member(key).is_some());
    (schema.field("type") == "object" && !described && top_level_union(schema).is_none())
        .then_some(schema)
}

fn other_dialect(tool: &Value) -> Option<&Value> {
    let named = ["inputSchema", "outputSchema"].map(|key| tool.field(key).field("$schema"));
    let is_other = |uri: &str| Draft::from_schema_uri(uri) != Draft::Draft202012;
    named.into_iter().find(|dialect| dialect.as_str().is_some_and(is_other))
}

fn top_level_union(schema: &Value) -> Option<BadValue<'_>> {
    ["oneOf", "anyOf", "allOf"].into_iter().find_map(|keyword| {
        let message = || format!("`inputSchema` has `{keyword}` at its top");
        schema
            .member(keyword)
            .map(|union| BadValue::new(union, message(), "must be inside a property"))
    })
}

/// The first parameter for which the test holds.
fn parameter<'a>(
    schema: &'a Value,
    test: fn(&str, &Value) -> bool,
    complaint: &str,
) -> Option<BadValue<'a>> {
    let (name, value) = properties(schema).find(|(name, value)| test(name, value))?;
    Some(BadValue::new(value, format!("`{}` {complaint}", shorten(name, 80)), "its schema"))
}

fn unportable_property(schema: &Value) -> Option<BadValue<'_>> {
    let is_odd = |name: &str, _: &Value| {
        !(1..=limits::PROPERTY_NAME).contains(&name.len())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    parameter(schema, is_odd, "is not 1 to 64 ASCII letters, digits, `_`, `.` and `-`")
}

fn untyped_parameter(schema: &Value) -> Option<BadValue<'_>> {
    const TYPING: [&str; 7] = ["type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"];
    let is_untyped = |_: &str, value: &Value| {
        value.is_object() && TYPING.iter().all(|key| value.member(key).is_none())
    };
    parameter(schema, is_untyped, "has no type")
}

fn boolean_property(schema: &Value) -> Option<BadValue<'_>> {
    parameter(schema, |_, value| value.is_boolean(), "has a boolean for its schema")
}

/// Names a part of an input schema, such as `` `filter.tags` ``.
fn place(schema: &Value, part: &Value) -> String {
    let pointer = pointer_where(schema, &|other| std::ptr::eq(other, part)).unwrap_or_default();
    name(&pointer.replace("/properties/", "/"), "`inputSchema`")
}

fn array_without_items(schema: &Value) -> Option<BadValue<'_>> {
    let is_bare =
        |part: &&Value| types(part).any(|name| name == "array") && part.member("items").is_none();
    let bare = subschemas(schema).into_iter().find(is_bare)?;
    Some(BadValue::new(
        bare,
        format!("{} is an array with no `items`", place(schema, bare)),
        "needs `items`",
    ))
}

fn enum_not_strings(schema: &Value) -> Option<BadValue<'_>> {
    let mut values = subschemas(schema).into_iter().flat_map(|part| part.list("enum"));
    // Null only marks a parameter as optional.
    let odd = values.find(|value| !value.is_string() && !value.is_null())?;
    Some(BadValue::new(odd, format!("{} is {}", place(schema, odd), odd.brief()), "not a string"))
}
