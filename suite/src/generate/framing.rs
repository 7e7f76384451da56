//! Unusual ways to write a message: legal ones that must work, and illegal ones to be survived.

use std::fmt::Write;

use rand::RngExt;
use serde_json::{Value, json};

use super::Rng;
use crate::session::Outgoing;

/// A key of `_meta` under which a request carries something that means nothing to the server.
const BALLAST: &str = "invalid.mcp-conform/ballast";
/// Characters of each length in UTF-8, and those that some readers take for the end of a line.
pub const WIDE_TEXT: &str = "qzé qy鑫 qx😀 qw\u{2028}\u{2029}\u{85}\u{7f}qv";

/// A legal way to write a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LegalEncoding {
    Spaced,
    CarriageReturn,
    KeysReversed,
    /// Every character of every string and key as `\uXXXX`.
    Escaped,
    /// Strings, numbers and inner keys that mislead a hand-made parser.
    Decoys,
    SplitInCharacters,
    SplitBeforeNewline,
    SplitAnywhere,
    /// With this many more bytes.
    Padded(usize),
}

impl LegalEncoding {
    pub const SMALL: &[Self] = &[
        Self::Spaced,
        Self::CarriageReturn,
        Self::KeysReversed,
        Self::Escaped,
        Self::Decoys,
        Self::SplitAnywhere,
        Self::SplitBeforeNewline,
        Self::SplitInCharacters,
    ];
    pub const LARGE: Self = Self::Padded(70 << 10);
    pub const LARGEST: Self = Self::Padded(1100 << 10);

    pub fn write(self, request: &Value, rng: &mut Rng) -> Outgoing {
        let mut outgoing = Outgoing::raw(self.text(request).into_bytes());
        let length = outgoing.bytes.len();
        outgoing.split = match self {
            Self::SplitInCharacters => {
                let is_inside = |&at: &usize| outgoing.bytes[at] & 0xC0 == 0x80;
                (0..length).filter(is_inside).take(6).collect()
            }
            Self::SplitBeforeNewline => vec![length],
            Self::SplitAnywhere => vec![1, rng.random_range(2..length - 1), length - 1],
            _ => Vec::new(),
        };
        outgoing
    }

    fn text(self, request: &Value) -> String {
        match self {
            // A pretty-printed line has its key first, so only that colon gets a space before it.
            Self::Spaced => {
                let pretty = format!(" \t{request:#}\t ");
                let spaced = |line: &str| match line.split_once("\": ") {
                    Some((key, value)) if !key.contains('\\') => format!("{key}\" : {value}\t"),
                    _ => format!("{line}\t"),
                };
                pretty.lines().map(spaced).collect()
            }
            Self::CarriageReturn => format!("{request}\r"),
            Self::KeysReversed => reversed(request).to_string(),
            Self::Escaped => escaped(request),
            Self::Decoys => {
                let strings = r#""}{\"id\":0}\n", "\\", "\\\"", "\/\b\f\r\t\u0000", "// /* ]""#;
                let nested = format!("{}{}", "[".repeat(24), "]".repeat(24));
                let inner =
                    format!(r#"[{strings}, -0, 1E+2, 0.5e-3, 1.0, true, null, {{}}, {nested}]"#);
                let decoys = format!(r#"{{"id":"decoy","method":"decoy","":{inner}}}"#);
                carrying(&reversed(request), &decoys)
            }
            Self::Padded(bytes) => padded(request, "pad é ", bytes),
            _ => request.to_string(),
        }
    }
}

/// The request's text, with `json` under a key of its `_meta`.
fn carrying(request: &Value, json: &str) -> String {
    around_ballast(request).join(json)
}

/// Like `carrying` a string of about so many `bytes`, with no copy of it.
fn padded(request: &Value, filling: &str, bytes: usize) -> String {
    let [before, after] = around_ballast(request);
    let block = filling.repeat(1024 / filling.len());
    let mut pieces = vec![&*before, "\""];
    pieces.extend(std::iter::repeat_n(&*block, bytes / block.len()).chain(["\"", &after]));
    pieces.concat()
}

fn around_ballast(request: &Value) -> [String; 2] {
    let mut request = request.clone();
    request["params"]["_meta"][BALLAST] = json!(BALLAST);
    let text = request.to_string();
    let (before, after) = text.split_once(&format!(":\"{BALLAST}\"")).unwrap_or_default();
    [format!("{before}:"), after.to_owned()]
}

fn reversed(value: &Value) -> Value {
    match value {
        Value::Object(members) => members.iter().rev().map(|(key, v)| (key, reversed(v))).collect(),
        other => other.clone(),
    }
}

fn escaped(value: &Value) -> String {
    let quoted = |text: &str| {
        let mut quoted = String::from('"');
        text.encode_utf16().for_each(|unit| _ = write!(quoted, "\\u{unit:04x}"));
        quoted + "\""
    };
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(escaped).collect::<Vec<_>>().join(","))
        }
        Value::Object(members) => {
            let members =
                members.iter().map(|(key, value)| format!("{}:{}", quoted(key), escaped(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}

/// A way to spoil a request, or to take it past what a parser has to accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Corruption {
    Truncated,
    Blank,
    /// These bytes stand in front of it.
    Before(&'static [u8]),
    After(&'static [u8]),
    /// These bytes stand in one of its strings.
    Within(&'static [u8]),
    /// It carries this value, which is grammatical but has no agreed meaning.
    Ambiguous(&'static str),
    Nested(usize),
    Huge(usize),
}

impl Corruption {
    /// In groups that tend to trip the same bug.
    pub const GROUPS: [&[Self]; 4] = [
        &[
            Self::Truncated,
            Self::Blank,
            Self::After(b"}x"),
            Self::Before(b"\xEF\xBB\xBF"),
            Self::Within(b"\0\x1B"),
        ],
        &[Self::Within(b"\xFF\xFE"), Self::After(b"\xF0\x9F")],
        &[
            Self::Ambiguous(r#""\ud83d""#),
            Self::Ambiguous("[1e999, 123456789012345678901234567890]"),
            Self::Ambiguous(r#"{"a":1,"a":2}"#),
            Self::Nested(400),
            Self::Nested(20_000),
        ],
        &[Self::Huge(5 << 20)],
    ];

    pub fn write(self, request: &Value, rng: &mut Rng) -> Outgoing {
        let mut bytes = request.to_string().into_bytes();
        Outgoing::raw(match self {
            Self::Truncated => {
                bytes.truncate(rng.random_range(bytes.len() / 2..bytes.len()));
                bytes
            }
            Self::Blank => Vec::new(),
            Self::Before(extra) => [extra, &bytes].concat(),
            Self::After(extra) => [&bytes, extra].concat(),
            Self::Within(extra) => {
                let text = carrying(request, "\"\0\"");
                text.split('\0').map(str::as_bytes).collect::<Vec<_>>().join(extra)
            }
            Self::Ambiguous(json) => carrying(request, json).into(),
            Self::Nested(depth) => {
                carrying(request, &("[".repeat(depth) + &"]".repeat(depth))).into()
            }
            Self::Huge(bytes) => {
                return Outgoing::resembling(request.clone(), padded(request, "x", bytes).into());
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::seeded;

    fn request() -> Value {
        json!({"jsonrpc": "2.0", "id": WIDE_TEXT, "method": "a/b", "params": {"c": ["d\": e", 1]}})
    }

    #[test]
    fn every_spelling_is_the_same_request_on_one_line() {
        for spelling in
            [LegalEncoding::SMALL, &[LegalEncoding::LARGE, LegalEncoding::LARGEST]].concat()
        {
            let outgoing = spelling.write(&request(), &mut seeded(1));
            let mut read: Value = serde_json::from_slice(&outgoing.bytes).unwrap();
            read["params"].as_object_mut().unwrap().remove("_meta");
            assert_eq!(read, request(), "{spelling:?}");
            assert!(!outgoing.bytes.contains(&b'\n') && outgoing.split.is_sorted(), "{spelling:?}");
        }
    }

    #[test]
    fn the_first_two_groups_of_damage_leave_no_json() {
        for damage in Corruption::GROUPS[..2].concat() {
            let outgoing = damage.write(&request(), &mut seeded(1));
            assert!(serde_json::from_slice::<Value>(&outgoing.bytes).is_err(), "{damage:?}");
        }
    }
}
