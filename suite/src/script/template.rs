//! The `${…}` in a script's texts: variables, single bytes and repetitions.

use std::fmt::Write;

use serde_json::Value;

pub const PING: &str = "ping";
pub const SCRATCH: &str = "scratch";

/// The most bytes that the repetitions of one step may come to.
const LARGEST: usize = 64 << 20;
/// A run is written as a repetition from this many bytes on, if its unit has at most this many.
const SHORTEST_RUN: usize = 120;
const LONGEST_UNIT: usize = 48;

enum Part<'a> {
    Text(&'a str),
    Variable(&'a str),
    Byte(u8),
    Repeated(usize, &'a str),
}

fn parts(mut text: &str) -> Result<Vec<Part<'_>>, String> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (inside, after) = rest
            .split_once('}')
            .ok_or("a `${` is never closed; write `${$}{` for these two characters")?;
        let byte = || u8::from_str_radix(inside.strip_prefix("0x")?, 16).ok().map(Part::Byte);
        let repeated = || {
            let (times, unit) = inside.split_once('*')?;
            Some(Part::Repeated(times.parse().ok()?, unit))
        };
        parts.extend((!before.is_empty()).then_some(Part::Text(before)));
        parts.push(match inside {
            "$" => Part::Text("$"),
            _ => byte().or_else(repeated).unwrap_or(Part::Variable(inside)),
        });
        text = after;
    }
    parts.extend((!text.is_empty()).then_some(Part::Text(text)));
    Ok(parts)
}

/// The variables that the texts in `value` refer to, or what is wrong with one of the texts.
pub fn references(value: &Value) -> Result<Vec<String>, String> {
    let (mut names, mut size) = (Vec::new(), 0_usize);
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        let texts: Vec<&String> = match value {
            Value::String(text) => vec![text],
            Value::Array(items) => {
                pending.extend(items);
                continue;
            }
            Value::Object(members) => {
                pending.extend(members.values());
                members.keys().collect()
            }
            _ => continue,
        };
        for text in texts {
            for part in parts(text)? {
                match part {
                    Part::Variable(name) => names.push(name.to_owned()),
                    Part::Repeated(times, unit) => {
                        size = size.saturating_add(times.saturating_mul(unit.len().max(1)));
                    }
                    _ => {}
                }
            }
        }
    }
    if size > LARGEST {
        return Err(format!("the repetitions come to more than {} MiB", LARGEST >> 20));
    }
    Ok(names)
}

/// Gives the value of a variable, and so fills templates. An error is a clause for the user.
pub struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<Value>);

impl Variables<'_> {
    fn get(&self, name: &str) -> Result<Value, String> {
        self.0(name).ok_or_else(|| format!("`${{{name}}}` has no value"))
    }

    pub fn bytes(&self, template: &str) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        for part in parts(template)? {
            match part {
                Part::Text(text) => bytes.extend(text.as_bytes()),
                Part::Byte(byte) => bytes.push(byte),
                Part::Repeated(times, unit) => bytes.extend(unit.as_bytes().repeat(times)),
                Part::Variable(name) => match self.get(name)? {
                    Value::String(text) => bytes.extend(text.as_bytes()),
                    other => bytes.extend(other.to_string().as_bytes()),
                },
            }
        }
        Ok(bytes)
    }

    pub fn text(&self, template: &str) -> Result<String, String> {
        String::from_utf8(self.bytes(template)?)
            .map_err(|_| "bytes that are not UTF-8 can be sent only by `raw` or `hex`".to_owned())
    }

    /// A text that is one variable and nothing else becomes its value, of whatever type.
    pub fn value(&self, template: &Value) -> Result<Value, String> {
        match template {
            Value::String(text) => match parts(text)?[..] {
                [Part::Variable(name)] => self.get(name),
                _ => self.text(text).map(Value::from),
            },
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, item)| Ok((self.text(key)?, self.value(item)?))).collect()
            }
            other => Ok(other.clone()),
        }
    }
}

/// The template that stands for exactly these bytes.
pub(super) fn quote(bytes: &[u8], scratch: &str) -> String {
    let mut template = String::new();
    for chunk in bytes.utf8_chunks() {
        template.push_str(&chunk.valid().replace("${", "${$}{"));
        for byte in chunk.invalid() {
            let _ = write!(template, "${{0x{byte:02X}}}");
        }
    }
    match scratch {
        "" => template,
        _ => template.replace(scratch, &format!("${{{SCRATCH}}}")),
    }
}

pub(super) fn quoted(value: &Value, scratch: &str) -> Value {
    map_texts(value, &|text| quote(text.as_bytes(), scratch))
}

/// `value` with each text and key rewritten.
pub(super) fn map_texts(value: &Value, rewrite: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => rewrite(text).into(),
        Value::Array(items) => items.iter().map(|item| map_texts(item, rewrite)).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, item)| (rewrite(key), map_texts(item, rewrite))).collect()
        }
        other => other.clone(),
    }
}

/// The same template with its long runs written as repetitions.
pub(super) fn compact(template: &str) -> String {
    let (mut short, mut rest) = (String::new(), template);
    while let Some(first) = rest.chars().next() {
        let run = |length: usize| {
            let unit = rest.get(..length).filter(|unit| !unit.contains(['$', '}']))?;
            let same = |chunk: &&[u8]| *chunk == unit.as_bytes();
            let times = rest.as_bytes().chunks(length).take_while(same).count();
            (times * length >= SHORTEST_RUN).then_some((times, unit))
        };
        let length = if rest.starts_with("${") {
            rest.find('}').map_or(rest.len(), |end| end + 1)
        } else if let Some((times, unit)) = (1..=LONGEST_UNIT).find_map(run) {
            let _ = write!(short, "${{{times}*{unit}}}");
            rest = &rest[times * unit.len()..];
            continue;
        } else {
            first.len_utf8()
        };
        short.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    short
}
