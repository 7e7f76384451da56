//! The headers in which a stateless request repeats parts of its body.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Headers, is_token};
use crate::json::{JsonExt, SAFE_INTEGER};
use crate::names::starts_in_any_case;

pub const METHOD: &str = "Mcp-Method";
pub const NAME: &str = "Mcp-Name";
const PARAMETER: &str = "Mcp-Param-";

/// An argument that its tool wants in a header.
#[derive(Debug)]
pub struct Parameter<'a> {
    pub header: String,
    pub path: Vec<&'a str>,
    pub schema: &'a Value,
}

impl Parameter<'_> {
    pub fn value<'v>(&self, arguments: &'v Value) -> &'v Value {
        self.path.iter().fold(arguments, |value, key| value.field(key))
    }
}

/// Those of the tool with this `definition`.
pub fn parameters(definition: &Value) -> Vec<Parameter<'_>> {
    fn collect<'a>(schema: &'a Value, path: &mut Vec<&'a str>, found: &mut Vec<Parameter<'a>>) {
        for (key, schema) in schema.entries("properties") {
            path.push(key);
            if let Some(name) = schema.text("x-mcp-header").filter(|name| is_token(name)) {
                let header = format!("{PARAMETER}{name}");
                found.push(Parameter { header, path: path.clone(), schema });
            }
            collect(schema, path, found);
            path.pop();
        }
    }
    let mut found = Vec::new();
    collect(definition.field("inputSchema"), &mut Vec::new(), &mut found);
    found
}

pub fn is_parameter(header: &str) -> bool {
    starts_in_any_case(header, PARAMETER)
}

/// `tool` is the definition of the tool that `message` calls.
pub(crate) fn add(headers: &mut Headers, message: &Value, tool: Option<&Value>) {
    let (method, params) = (message.text("method").unwrap_or_default(), message.field("params"));
    headers.set(METHOD, Some(method).filter(|method| !method.is_empty() && is_plain(method)));
    let name = match method {
        "tools/call" | "prompts/get" => params.text("name"),
        "resources/read" => params.text("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params.text("taskId"),
        _ => None,
    };
    headers.set(NAME, name.map(encode).as_deref());
    for parameter in tool.map(parameters).unwrap_or_default() {
        let text = text_of(parameter.value(params.field("arguments")));
        headers.set(&parameter.header, text.as_deref().map(encode).as_deref());
    }
}

/// `None` for a value that has no form in a header.
pub fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => value
            .integer()
            .filter(|n| (-SAFE_INTEGER..=SAFE_INTEGER).contains(n))
            .map(|n| n.to_string()),
    }
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text
}

fn payload(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

pub fn is_wrapped(value: &str) -> bool {
    payload(value).is_some()
}

pub fn wrap(text: &str) -> String {
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
}

fn encode(text: &str) -> String {
    let looks_wrapped = text.starts_with("=?base64?") && text.ends_with("?=");
    if is_plain(text) && !looks_wrapped { text.to_owned() } else { wrap(text) }
}

/// `None` for a value that a server has to refuse.
pub fn decode(value: &str) -> Option<String> {
    match payload(value) {
        Some(payload) => String::from_utf8(BASE64_STANDARD.decode(payload).ok()?).ok(),
        None => value.is_ascii().then(|| value.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_header_cannot_hold_is_wrapped() {
        for (text, wrapped) in [
            ("a b", false),
            ("", false),
            (" a", true),
            ("a\nb", true),
            ("笔", true),
            ("=?base64?x?=", true),
        ] {
            let value = encode(text);
            assert_eq!((value != text, decode(&value).as_deref()), (wrapped, Some(text)));
        }
        assert_eq!([decode("=?base64?YQ?="), decode("é")], [None, None]);
    }
}
