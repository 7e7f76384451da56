//! Regular expressions in a schema.

use jsonschema_regex::is_valid_ecma_regex;
use serde_json::Value;

use super::{SCHEMA, SchemaFault};
use crate::shape::Mismatch;
use crate::shape::mismatch::quote;

/// Syntax of Python, Go, Rust and PCRE, some of which the validator's engine would accept.
const FOREIGN: [&str; 13] =
    ["(?P", "(?i", "(?m", "(?s", "(?x", "(?u", "(?a", "(?>", "(?#", r"\A", r"\Z", r"\z", ":]]"];

/// Whether it is plainly written for another engine. What JavaScript takes only without its
/// Unicode flag is not.
pub fn is_foreign(pattern: &str) -> bool {
    FOREIGN.iter().any(|syntax| pattern.contains(syntax)) && !is_valid_ecma_regex(pattern)
}

/// Whether it may need the backtracking engine, for look-around, a boundary or a back-reference.
pub fn may_backtrack(pattern: &str) -> bool {
    pattern.as_bytes().windows(2).any(|pair| {
        matches!(pair, [b'?', b'=' | b'!' | b'<'] | [b'\\', b'1'..=b'9' | b'k' | b'b' | b'B'])
    })
}

/// The fault for a pattern that cannot be compiled.
pub fn unusable(pattern: &Value, pointer: String) -> SchemaFault {
    if pattern.as_str().is_some_and(is_valid_ecma_regex) {
        return SchemaFault::TooCostly(format!("the pattern {} is too complex", quote(pattern)));
    }
    let complaint = format!("has {}, which is not an ECMA-262 regular expression", quote(pattern));
    SchemaFault::ForeignPattern(Mismatch::new(pointer, SCHEMA, &complaint))
}
