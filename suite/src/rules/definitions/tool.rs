//! A tool's name and schemas.

use serde_json::Value;

use super::headers;
use super::subschemas::subschemas;
use crate::json::JsonExt;
use crate::ledger::{Checked, Row, Rule};
use crate::rules::inspection::{BadValue, Inspection};
use crate::schema::{SchemaError, pattern};
use crate::shape::Mismatch;
use crate::verdict::Context;

const LONGEST_NAME: usize = 128;

/// The rows on a schema's root, and those on all of it.
pub const INPUT_OBJECT: [Row; 2] = [Row::ToolsInputSchemaObject, Row::ToolsInputSchemaValid];
const INPUT_SCHEMA: [Row; 3] =
    [Row::ToolsInputSchemaObject, Row::ToolsInputSchemaValid, Row::ToolsInputSchemaDialect];
pub const OUTPUT_OBJECT: Row = Row::ToolsOutputSchemaObject;
pub const OUTPUT_SCHEMA: [Row; 2] = [Row::ToolsOutputSchemaObject, Row::ToolsOutputSchemaDialect];

pub fn judge(inspection: Inspection, tool: &Value, cx: &mut Context) {
    name(inspection, tool.field("name"), cx);
    schema(inspection, tool, "inputSchema", INPUT_SCHEMA, cx);
    schema(inspection, tool, "outputSchema", OUTPUT_SCHEMA, cx);
    headers::judge(inspection, tool.field("inputSchema"), cx);
}

/// The tools that were seen do not speak for those that were not.
pub fn doubt_all(cx: &mut Context) {
    let rules = [
        Rule::ToolNameInvalid,
        Rule::ToolNameDuplicate,
        Rule::InputSchemaInvalid,
        Rule::OutputSchemaInvalid,
        Rule::HeaderAnnotationInvalid,
        Rule::SensitiveParameterInHeader,
    ];
    Row::ALL.into_iter().filter(|row| rules.contains(&row.rule())).for_each(|row| cx.doubt(row));
}

fn name(inspection: Inspection, value: &Value, cx: &mut Context) {
    let Some(name) = value.as_str() else {
        return cx.doubt([Row::ToolsNameCharacters, Row::ToolsNameLength]);
    };
    let problem = |complaint: String| {
        let label = "should be 1 to 128 ASCII letters, digits, `_`, `-` and `.`";
        BadValue::new(value, format!("the name {complaint}"), label)
    };
    let odd = name.chars().find(|c| !c.is_ascii_alphanumeric() && !"_-.".contains(*c));
    let odd = odd.map(|odd| problem(format!("has the character {odd:?}")));
    inspection.judge(Row::ToolsNameCharacters, odd, cx);
    let size = match name.chars().count() {
        0 => Some(problem("is empty".to_owned())),
        1..=LONGEST_NAME => None,
        length => Some(problem(format!("has {length} characters"))),
    };
    inspection.judge(Row::ToolsNameLength, size, cx);
}

/// The worst pattern of a schema that JavaScript cannot compile as validators ask it to.
fn bad_pattern<'a>(schema: &'a Value, key: &str) -> Option<BadValue<'a>> {
    let patterns = subschemas(schema).into_iter().flat_map(|part| {
        let keyed = part.entries("patternProperties").map(|(text, value)| (text.as_str(), value));
        keyed.chain(part.text("pattern").map(|text| (text, part.field("pattern"))))
    });
    let faults = patterns.filter_map(|(text, value)| Some((pattern::fault(text)?, text, value)));
    let (fault, text, value) = faults.min_by_key(|(fault, ..)| fault.needs_no_flag)?;
    let dialect = if fault.needs_no_flag { "ECMA-262 with the `u` flag" } else { "ECMA-262" };
    let message = format!("in `{key}`, the pattern {} is not {dialect}", Value::from(text).brief());
    // JSON Schema only recommends that flag. But a client compiles each output schema with it, and
    // then fails to list any tool.
    let is_tolerated = fault.needs_no_flag && key == "inputSchema";
    Some(BadValue::new(value, message, fault.reason).doubtful_if(is_tolerated))
}

fn schema(inspection: Inspection, tool: &Value, key: &str, rows: impl Checked, cx: &mut Context) {
    let Some(schema) = tool.member(key) else { return };
    if !schema.is_object() {
        cx.doubt(Rule::SchemaDialectNotDefault);
        return cx.doubt(rows);
    }
    let bad_pattern = bad_pattern(schema, key);
    let has_bad_pattern = bad_pattern.is_some();
    if has_bad_pattern {
        inspection.judge(rows, bad_pattern, cx);
    }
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
    let compiled = cx.session.config.schemas.compile(schema, cx.session.revision);
    // Other tools do not speak for a schema that could not be read to its end.
    if compiled.is_err() {
        cx.doubt(rows);
        cx.doubt(Rule::SchemaDialectNotDefault);
    }
    match &*compiled {
        Ok(_) => {
            cx.pass(rows);
            if subschemas(schema).iter().any(|part| part.member("$ref").is_some()) {
                cx.pass(Rule::SchemaReferenceUnresolved);
            }
        }
        Err(SchemaError::Invalid(mismatch)) => inspection.judge(rows, Some(problem(mismatch)), cx),
        Err(SchemaError::DanglingRef(mismatch) | SchemaError::ExternalRef(mismatch)) => {
            inspection.judge(Rule::SchemaReferenceUnresolved, Some(problem(mismatch)), cx);
        }
        Err(SchemaError::ForeignPattern(_)) if has_bad_pattern => {}
        Err(SchemaError::ForeignPattern(mismatch)) => unjudged(&mismatch.message, cx),
        Err(SchemaError::UnknownDialect(dialect)) => {
            unjudged(&format!("its dialect, {dialect}, is unknown"), cx);
        }
        Err(SchemaError::TooCostly(why)) => unjudged(why, cx),
    }
}
