//! A tool's name and schemas.

use serde_json::Value;

use super::headers;
use super::subschemas::subschemas;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::rules::inspection::{BadValue, Inspection};
use crate::schema::SchemaError;
use crate::shape::Mismatch;
use crate::verdict::Context;

const LONGEST_NAME: usize = 128;

pub fn judge(inspection: Inspection, tool: &Value, cx: &mut Context) {
    if tool.text("name").is_some() {
        inspection.judge(Rule::ToolNameInvalid, name_problem(tool.field("name")), cx);
    }
    schema(inspection, tool, "inputSchema", Rule::InputSchemaInvalid, cx);
    schema(inspection, tool, "outputSchema", Rule::OutputSchemaInvalid, cx);
    headers::judge(inspection, tool.field("inputSchema"), cx);
}

fn name_problem(value: &Value) -> Option<BadValue<'_>> {
    let name = value.as_str()?;
    let complaint = match name.chars().find(|c| !c.is_ascii_alphanumeric() && !"_-.".contains(*c)) {
        Some(odd) => format!("has the character {odd:?}"),
        None if name.is_empty() => "is empty".to_owned(),
        None if name.len() > LONGEST_NAME => format!("has {} characters", name.len()),
        None => return None,
    };
    let label = "should be 1 to 128 ASCII letters, digits, `_`, `-` and `.`";
    Some(BadValue::new(value, format!("the name {complaint}"), label))
}

fn schema(inspection: Inspection, tool: &Value, key: &str, rule: Rule, cx: &mut Context) {
    let Some(schema) = tool.member(key).filter(|schema| schema.is_object()) else { return };
    let problem = |mismatch: &Mismatch| {
        let value = schema.pointer(&mismatch.pointer).unwrap_or(schema);
        BadValue::new(value, format!("in `{key}`, {}", mismatch.message), mismatch.label())
    };
    let unjudged = |why: &str, cx: &mut Context| {
        cx.note_gap(format!(
            "the `{key}` of tool {} was not used: {why}",
            tool.field("name").brief()
        ));
    };
    match &*cx.session.config.schemas.compile(schema, cx.session.revision) {
        Ok(_) => {
            cx.pass(rule);
            if subschemas(schema).iter().any(|part| part.member("$ref").is_some()) {
                cx.pass(Rule::SchemaReferenceUnresolved);
            }
        }
        Err(SchemaError::Invalid(mismatch)) => inspection.judge(rule, Some(problem(mismatch)), cx),
        Err(SchemaError::DanglingRef(mismatch) | SchemaError::ExternalRef(mismatch)) => {
            inspection.judge(Rule::SchemaReferenceUnresolved, Some(problem(mismatch)), cx);
        }
        // JSON Schema says only that a pattern should be ECMA-262.
        Err(SchemaError::ForeignPattern(mismatch)) => {
            inspection.judge(rule, Some(problem(mismatch).mild_if(true)), cx);
        }
        Err(SchemaError::UnknownDialect(dialect)) => {
            unjudged(&format!("its dialect, {dialect}, is unknown"), cx);
        }
        Err(SchemaError::TooCostly(why)) => unjudged(why, cx),
    }
}
