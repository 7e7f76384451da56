//! Regular expressions in a schema.

use jsonschema_regex::is_valid_ecma_regex;
use serde_json::Value;

use super::{SCHEMA, SchemaError};
use crate::shape::Mismatch;
use crate::shape::mismatch::quote;

/// How often one match may backtrack.
pub const BACKTRACK_LIMIT: usize = 5_000;
/// About where the engine itself refuses a pattern.
const HEAVIEST: usize = 100_000;

/// Syntax of Python, Go, Rust and PCRE, some of which the validator's engine would accept.
const FOREIGN: [&str; 13] =
    ["(?P", "(?i", "(?m", "(?s", "(?x", "(?u", "(?a", "(?>", "(?#", r"\A", r"\Z", r"\z", ":]]"];

/// Whether it is plainly written for another engine.
pub fn is_foreign(pattern: &str) -> bool {
    FOREIGN.iter().any(|syntax| pattern.contains(syntax)) && !is_valid_ecma_regex(pattern)
}

/// Whether it may need the backtracking engine, for look-around, a boundary or a back-reference.
pub fn may_backtrack(pattern: &str) -> bool {
    pattern.as_bytes().windows(2).any(|pair| {
        matches!(pair, [b'?', b'=' | b'!' | b'<'] | [b'\\', b'1'..=b'9' | b'k' | b'b' | b'B'])
    })
}

/// The [`weight`] that a schema's patterns may have together, if it may have so many subschemas.
pub fn weight_limit(subschemas: usize) -> usize {
    subschemas.saturating_mul(50)
}

/// A rough measure of the work of compiling it: counted repetitions are unrolled, and Unicode
/// classes are large.
pub fn weight(pattern: &str) -> usize {
    let counts = pattern.split('{').skip(1).filter_map(|rest| {
        rest.split_once('}')?.0.split(',').filter_map(|count| count.parse::<usize>().ok()).max()
    });
    let nested = pattern.contains("){");
    let copies =
        if nested { counts.fold(1, usize::saturating_mul) } else { counts.max().unwrap_or(1) };
    let class = if pattern.contains(r"\p") || pattern.contains(r"\P") { 100 } else { 1 };
    (pattern.len() * class).saturating_mul(copies.max(1)).min(HEAVIEST)
}

/// The error for a pattern that cannot be compiled.
pub fn unusable(pattern: &Value, pointer: String) -> SchemaError {
    if pattern.as_str().is_some_and(is_valid_ecma_regex) {
        return SchemaError::TooCostly(format!("the pattern {} is too complex", quote(pattern)));
    }
    let complaint = format!("has {}, which is not ECMA-262 with the `u` flag", quote(pattern));
    SchemaError::ForeignPattern(Mismatch::new(pointer, SCHEMA, &complaint))
}
