//! What it takes to compile a schema, or to generate values from it, known before either begins.

use serde_json::Value;

use super::pattern;
use crate::limits::{Limits, VALUE_BYTES};
use crate::wire::json::CONTAINER_VALUES;

/// Compiled, a value of a schema takes this many times its own memory.
const COPIES: usize = 6;
const BYTES_PER_PATTERN_WEIGHT: usize = 100;
const TEXT_PER_SUBSCHEMA: usize = 50;
/// A schema that takes less is never refused for what others hold.
const ORDINARY_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Cost {
    values: usize,
    /// The bytes of its keys and strings.
    text: usize,
    /// The weight of its patterns, each time that one stands in it.
    patterns: usize,
}

impl Cost {
    pub fn of(schema: &Value) -> Self {
        let mut cost = Self::default();
        cost.add(schema);
        cost
    }

    fn add(&mut self, value: &Value) {
        self.values += if value.is_array() || value.is_object() { CONTAINER_VALUES } else { 1 };
        self.text += value.as_str().map_or(0, str::len);
        value.as_array().into_iter().flatten().for_each(|item| self.add(item));
        for (key, member) in value.as_object().into_iter().flatten() {
            self.patterns += match (key.as_str(), member) {
                ("pattern", Value::String(text)) => pattern::weight(text),
                ("patternProperties", Value::Object(keyed)) => {
                    keyed.keys().map(|text| pattern::weight(text)).sum()
                }
                _ => 0,
            };
            self.text += key.len();
            self.add(member);
        }
    }

    /// About what it takes in memory once compiled, unless that is too little to count.
    pub fn bytes(&self, limits: &Limits) -> Option<usize> {
        let patterns = self.patterns.min(pattern::weight_limit(limits.subschemas));
        let bytes = (self.values.saturating_mul(VALUE_BYTES * COPIES))
            .saturating_add(self.text.saturating_mul(COPIES))
            .saturating_add(patterns.saturating_mul(BYTES_PER_PATTERN_WEIGHT));
        (bytes >= ORDINARY_BYTES).then_some(bytes)
    }

    /// Whether it leaves a quarter of the memory to the server's messages.
    pub fn fits_memory(&self, limits: &Limits) -> bool {
        let fits = |bytes: usize| limits.has_room(bytes.saturating_add(limits.memory / 4));
        self.bytes(limits).is_none_or(fits)
    }

    /// Why no values are generated from it. Each session has generators of its own, and they
    /// compile each pattern where it stands, so they are given less than the validator.
    pub fn bars_generation(&self, limits: &Limits) -> Option<&'static str> {
        if (self.values / 2).max(self.text / TEXT_PER_SUBSCHEMA) > limits.subschemas {
            Some("is too large for --limit subschemas")
        } else if self.patterns > pattern::weight_limit(limits.subschemas).saturating_mul(2) {
            Some("has too many large patterns for --limit subschemas")
        } else {
            (!self.fits_memory(limits)).then_some("is too large for --limit memory")
        }
    }
}
