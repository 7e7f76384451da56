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

/// The library has limits of its own on nesting and on the number of groups, which no pattern
/// within these reaches.
const MOST_GROUPS: usize = 250;
const LONGEST: usize = 60_000;

/// Why a pattern is not ECMA-262 with the `u` flag.
pub struct Fault {
    pub reason: String,
    /// Without the flag it is valid.
    pub needs_no_flag: bool,
}

/// The pattern is only parsed, since this library puts no bound on a match.
pub fn fault(pattern: &str) -> Option<Fault> {
    if pattern.len() > LONGEST || pattern.matches('(').count() > MOST_GROUPS {
        return None;
    }
    let error = |unicode| {
        let flags = regress::Flags { unicode, no_opt: true, ..regress::Flags::default() };
        regress::Regex::with_flags(pattern, flags).err()
    };
    let reason = error(true)?.text.to_lowercase();
    Some(Fault { reason, needs_no_flag: error(false).is_none() })
}

/// Whether it is plainly written for another engine.
pub fn is_foreign(pattern: &str) -> bool {
    FOREIGN.iter().any(|syntax| pattern.contains(syntax)) && !is_valid_ecma_regex(pattern)
}

/// Whether it may need the backtracking engine, for look-around or a back-reference.
pub fn may_backtrack(pattern: &str) -> bool {
    pattern
        .as_bytes()
        .windows(2)
        .any(|pair| matches!(pair, [b'?', b'=' | b'!' | b'<'] | [b'\\', b'1'..=b'9' | b'k']))
}

/// Whether it may have a word boundary, which in ECMA-262 knows only ASCII.
pub fn has_boundary(pattern: &str) -> bool {
    pattern.contains(r"\b") || pattern.contains(r"\B")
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
