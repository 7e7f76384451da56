//! Parses a message without hiding what ordinary parsers hide, and finds a value in its bytes.

use std::ops::Range;

use memchr::memchr2;
use serde_json::{Map, Value};

use super::fast_parse;
use super::scan::{Kind, Scanner, unquote};

/// Containers nested deeper than this are left empty.
pub const DEPTH_LIMIT: usize = 512;
/// A container counts as this many values, as it does in memory.
pub const CONTAINER_VALUES: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Json {
    /// Of a repeated key the last value is kept, as in JavaScript and Python.
    pub value: Value,
    /// The JSON pointer of the first repeated key.
    pub duplicate_key: Option<String>,
    /// The text is grammatical, but `value` is only near to it: it has a number beyond the range
    /// of a double or a lone surrogate, or is past [`DEPTH_LIMIT`].
    pub lossy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotJson {
    pub kind: NotJsonKind,
    /// The first byte that cannot be there, or the length of truncated text.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotJsonKind {
    NotUtf8,
    Syntax,
    /// The text is the start of a value. Empty text is, too.
    Truncated,
    /// A whole value is followed by more than white space.
    TrailingBytes,
}

/// Text from a server must first pass [`crate::limits::Limits::admit`].
pub fn parse(bytes: &[u8]) -> Result<Json, NotJson> {
    let text = str::from_utf8(bytes)
        .map_err(|error| NotJson { kind: NotJsonKind::NotUtf8, offset: error.valid_up_to() })?;
    match fast_parse::parse(text) {
        Some(value) => Ok(Json { value, duplicate_key: None, lossy: false }),
        None => parse_unusual(text),
    }
}

/// About how many values [`parse`] would build of the text, found without building any.
pub fn count_values(bytes: &[u8]) -> usize {
    // A map this large costs several times its size while it grows.
    const WIDE: u32 = 50_000;
    let (mut count, mut depth, mut at) = (0, 0_usize, 0);
    let mut members = [0_u32; DEPTH_LIMIT + 1];
    while let Some(byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => {
                while let Some(step) = bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
                    at += step + 1;
                    if bytes[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                }
            }
            b'[' | b'{' => {
                count += if depth <= DEPTH_LIMIT { CONTAINER_VALUES } else { 0 };
                depth += 1;
                members[depth.min(DEPTH_LIMIT)] = 0;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b':' if depth <= DEPTH_LIMIT => {
                members[depth] = members[depth].saturating_add(1);
                count += if members[depth] > WIDE { 2 } else { 0 };
            }
            b',' => count += usize::from(depth <= DEPTH_LIMIT),
            _ => {}
        }
    }
    count
}

/// The bytes of the value at a JSON pointer. Broken text is read as far as it is grammatical.
pub fn locate(bytes: &[u8], pointer: &str) -> Option<Range<usize>> {
    let steps: Vec<&str> = pointer.split('/').skip(1).collect();
    // For each open container on the pointer's path: where it starts, and its items so far.
    let mut entered: Vec<(usize, usize)> = Vec::new();
    let (mut scanner, mut key, mut found) = (Scanner::new(bytes), None, None);
    while let Ok(Some(token)) = scanner.token() {
        let is_target = token.depth == steps.len();
        if token.kind == Kind::Close {
            let left = if token.depth < entered.len() { entered.pop() } else { None };
            if is_target && let Some((start, _)) = left {
                found = Some(start..token.span.end);
            }
        } else if token.depth != entered.len() || token.depth > steps.len() {
            continue;
        } else if token.kind == Kind::Key {
            key = Some(unquote(&bytes[token.span]).0);
        } else {
            let on_path = entered.last_mut().is_none_or(|(_, items)| {
                let step = steps[token.depth - 1];
                *items += 1;
                match key.take() {
                    Some(key) if step.contains('~') => pointer_step(&key) == step,
                    Some(key) => key == step,
                    None => step.parse() == Ok(*items - 1),
                }
            });
            if on_path && matches!(token.kind, Kind::Object | Kind::Array) {
                entered.push((token.span.start, 0));
                found = None;
            } else if on_path {
                found = is_target.then_some(token.span);
            }
        }
    }
    found
}

/// A key as it is written in a JSON pointer.
pub fn pointer_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// A container that is being filled.
enum Open {
    Array(Vec<Value>),
    /// With the key whose value comes next.
    Object(Map<String, Value>, String),
}

impl Open {
    fn next_step(&self) -> String {
        match self {
            Self::Array(items) => format!("/{}", items.len()),
            Self::Object(_, key) => format!("/{}", pointer_step(key)),
        }
    }
}

fn parse_unusual(text: &str) -> Result<Json, NotJson> {
    let mut json = Json { value: Value::Null, duplicate_key: None, lossy: false };
    let (mut scanner, mut open) = (Scanner::new(text.as_bytes()), Vec::new());
    while let Some(token) = scanner.token()? {
        let kept = if token.kind == Kind::Close {
            token.depth < open.len()
        } else {
            token.depth == open.len() && token.depth <= DEPTH_LIMIT
        };
        if !kept {
            json.lossy = true;
            continue;
        }
        let source = &text[token.span];
        let mut string = || {
            let (string, lossy) = unquote(source.as_bytes());
            json.lossy |= lossy;
            string.into_owned()
        };
        let value = match token.kind {
            Kind::Key => {
                let mut repeated = false;
                if let Some(Open::Object(members, key)) = open.last_mut() {
                    *key = string();
                    // Two keys that differ only in a lone surrogate look alike here.
                    repeated = members.contains_key(key) && !key.contains('\u{FFFD}');
                }
                if repeated && json.duplicate_key.is_none() {
                    json.duplicate_key = Some(open.iter().map(Open::next_step).collect());
                }
                continue;
            }
            Kind::Object | Kind::Array => {
                open.push(match token.kind {
                    Kind::Object => Open::Object(Map::new(), String::new()),
                    _ => Open::Array(Vec::new()),
                });
                continue;
            }
            Kind::Close => match open.pop() {
                Some(Open::Array(items)) => Value::Array(items),
                Some(Open::Object(members, _)) => Value::Object(members),
                None => continue,
            },
            Kind::String => Value::String(string()),
            Kind::Number => source.parse().map(Value::Number).unwrap_or_else(|_| {
                json.lossy = true;
                if source.starts_with('-') { f64::MIN } else { f64::MAX }.into()
            }),
            Kind::True => Value::Bool(true),
            Kind::False => Value::Bool(false),
            Kind::Null => Value::Null,
        };
        match open.last_mut() {
            Some(Open::Array(items)) => items.push(value),
            Some(Open::Object(members, key)) => {
                members.insert(std::mem::take(key), value);
            }
            None => json.value = value,
        }
    }
    Ok(json)
}
