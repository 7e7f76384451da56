//! `x-mcp-header`, which mirrors a parameter into an HTTP header.

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::subschemas::{properties, subschemas, types};
use crate::http::is_token;
use crate::json::{JsonExt, SAFE_INTEGER};
use crate::ledger::{Row, Rule};
use crate::names::words;
use crate::rules::inspection::{BadValue, Inspection};
use crate::verdict::Context;

const KEYWORD: &str = "x-mcp-header";

/// A name is sensitive when it ends in one of these, so `token_count` is not.
const SENSITIVE: [&str; 16] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "credentials",
    "authorization",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "ssn",
    "cvv",
    "cardnumber",
    "creditcard",
];
const HARMLESS_TOKENS: [&str; 4] = ["page", "next", "continuation", "progress"];

pub fn judge(inspection: Inspection, schema: &Value, cx: &mut Context) {
    let mut reachable: Vec<(&String, &Value)> = properties(schema).collect();
    let mut next = 0;
    while let Some(&(_, parameter)) = reachable.get(next) {
        reachable.extend(properties(parameter));
        next += 1;
    }
    let names: HashMap<*const Value, &String> = reachable
        .into_iter()
        .map(|(name, parameter)| (std::ptr::from_ref(parameter), name))
        .collect();
    let mut taken = HashSet::default();
    for parameter in subschemas(schema) {
        let Some(header) = parameter.member(KEYWORD) else { continue };
        let name = names.get(&std::ptr::from_ref(parameter));
        let problem = |complaint: &str| {
            BadValue::new(
                header,
                format!("`{KEYWORD}` {} {complaint}", header.brief()),
                "not allowed",
            )
        };
        let text = header.as_str().unwrap_or_default();
        if !header.is_string() {
            cx.doubt([Row::ToolsHeaderNameNotEmpty, Row::ToolsHeaderNameNoControls]);
        }
        let rows = [
            (Row::ToolsHeaderNameToken, !is_token(text), "is not an HTTP token"),
            (Row::ToolsHeaderNameNotEmpty, header == "", "is empty"),
            (
                Row::ToolsHeaderNameNoControls,
                text.contains(char::is_control),
                "has a control character",
            ),
            (
                Row::ToolsHeaderReachable,
                name.is_none(),
                "is not reached from the root through `properties` alone",
            ),
        ];
        for (row, is_broken, complaint) in rows {
            inspection.judge(row, is_broken.then(|| problem(complaint)), cx);
        }
        let is_first = taken.is_empty();
        let is_repeated = !taken.insert(text.to_ascii_lowercase());
        if !is_first {
            let repeated = is_repeated.then(|| problem("is used twice, if letter case is ignored"));
            inspection.judge(Row::ToolsHeaderNameUnique, repeated, cx);
        }
        let unfit = type_problem(parameter)
            .map(|(complaint, doubtful)| problem(complaint).doubtful_if(doubtful));
        inspection.judge(Row::ToolsHeaderPrimitiveType, unfit, cx);
        if !is_always(parameter, is_safe_primitive) {
            cx.doubt(Row::ToolsHeaderPrimitiveType);
        }
        let sensitive = name.filter(|name| is_sensitive(name) || parameter["format"] == "password");
        let exposed = sensitive.map(|name| {
            BadValue::new(
                header,
                format!("`{name}` is mirrored into a header"),
                "proxies can read it",
            )
        });
        inspection.judge(Rule::SensitiveParameterInHeader, exposed, cx);
        // Free text or a number may hold a secret, whatever its name.
        if !is_always(parameter, is_choice) {
            cx.doubt(Rule::SensitiveParameterInHeader);
        }
    }
}

/// Whether the parameter passes the test itself, or in each of its alternatives.
fn is_always(parameter: &Value, test: fn(&Value) -> bool) -> bool {
    let all_pass = |branches: &[Value]| !branches.is_empty() && branches.iter().all(test);
    test(parameter) || all_pass(parameter.list("anyOf")) || all_pass(parameter.list("oneOf"))
}

fn has_only(schema: &Value, names: &[&str]) -> bool {
    types(schema).next().is_some() && types(schema).all(|name| names.contains(&name))
}

fn is_safe_primitive(schema: &Value) -> bool {
    let is_safe = |key| schema.field(key).as_f64().is_some_and(|n| n.abs() <= SAFE_INTEGER as f64);
    has_only(schema, &["string", "boolean", "null"])
        || has_only(schema, &["string", "integer", "boolean", "null"])
            && is_safe("minimum")
            && is_safe("maximum")
}

fn is_choice(schema: &Value) -> bool {
    has_only(schema, &["boolean", "null"])
        || schema.member("enum").or(schema.member("const")).is_some()
}

fn all_types(parameter: &Value) -> impl Iterator<Item = &str> {
    let branches = ["anyOf", "oneOf"].into_iter().flat_map(|keyword| parameter.list(keyword));
    std::iter::once(parameter).chain(branches).flat_map(types)
}

/// The complaint, and whether the text leaves room for doubt.
fn type_problem(parameter: &Value) -> Option<(&'static str, bool)> {
    let is_unsafe =
        |key| parameter.field(key).as_f64().is_some_and(|n| n.abs() > (SAFE_INTEGER + 1) as f64);
    if all_types(parameter).any(|name| matches!(name, "number" | "array" | "object")) {
        Some(("is on a parameter that is not a string, an integer or a boolean", false))
    } else if is_unsafe("minimum") || is_unsafe("maximum") {
        Some(("is on an integer that may leave the safe range of ±(2^53 − 1)", true))
    } else {
        None
    }
}

fn is_sensitive(name: &str) -> bool {
    let words = words(name);
    let joined = words.concat();
    SENSITIVE.iter().any(|ending| joined.ends_with(ending))
        && !words.iter().any(|word| HARMLESS_TOKENS.contains(&word.as_str()))
}
