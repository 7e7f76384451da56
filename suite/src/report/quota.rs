//! How much of a server's own definitions goes into a report, so that it can be written and read.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::limits::{Limits, VALUE_BYTES};
use crate::wire::json::CONTAINER_VALUES;

/// Parsers of JSON stop at some depth, ours at 128, and a server's definitions may go past that.
const DEEPEST: usize = 100;
const LONGEST_NAME: usize = 1_000;
/// One definition may have this part of the whole, and one text that part.
const DEFINITION_SHARE: usize = 4;
const TEXT_SHARE: usize = 512;

pub struct Quota {
    whole: usize,
    left: Cell<usize>,
    was_cut: Cell<bool>,
}

impl Quota {
    pub fn new(limits: &Limits) -> Self {
        let whole = limits.definitions;
        // The sessions still hold the originals.
        let left = if limits.has_room(whole / 2) { whole } else { whole / 2 };
        Self { whole, left: left.into(), was_cut: false.into() }
    }

    /// A copy with `…` for what is too deep or too long or, if it does not fit, only its `key`.
    pub fn copy(&self, definition: &Value, key: &str) -> Value {
        let cost = self.cost(definition, 0);
        if cost <= self.left.get().min(self.whole / DEFINITION_SHARE) {
            self.left.update(|left| left - cost);
            return self.clipped(definition, 0);
        }
        self.was_cut.set(true);
        definition.text(key).map_or_else(|| json!({}), |text| json!({key: name(text)}))
    }

    pub fn gap(&self) -> Option<String> {
        let gap = "Some definitions were judged in full, but are cut short in this report; \
                   --limit definitions keeps more.";
        self.was_cut.get().then(|| gap.to_owned())
    }

    /// Bytes in memory and as indented, escaped text.
    fn cost(&self, value: &Value, depth: usize) -> usize {
        let text = |text: &str| {
            let kept = &text.as_bytes()[..text.len().min(self.whole / TEXT_SHARE)];
            kept.iter().map(|byte| if (b' '..=b'~').contains(byte) { 2 } else { 7 }).sum::<usize>()
        };
        let below = |child| self.cost(child, depth + 1);
        let container = (CONTAINER_VALUES - 1) * VALUE_BYTES;
        let inside = match value {
            _ if depth == DEEPEST => 0,
            Value::String(string) => text(string),
            Value::Array(items) => container + items.iter().map(below).sum::<usize>(),
            Value::Object(members) => {
                container + members.iter().map(|(key, it)| text(key) + below(it)).sum::<usize>()
            }
            _ => 0,
        };
        VALUE_BYTES + 2 * depth + inside
    }

    fn clipped(&self, value: &Value, depth: usize) -> Value {
        let text = |text: &str| {
            let end = text.floor_char_boundary(self.whole / TEXT_SHARE);
            self.was_cut.update(|was_cut| was_cut || end < text.len());
            if end < text.len() { format!("{}…", &text[..end]) } else { text.to_owned() }
        };
        let below = |child| self.clipped(child, depth + 1);
        match value {
            Value::Array(_) | Value::Object(_) if depth == DEEPEST => "…".into(),
            Value::String(string) => text(string).into(),
            Value::Array(items) => items.iter().map(below).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, it)| (text(key), below(it))).collect()
            }
            scalar => scalar.clone(),
        }
    }
}

pub fn name(text: &str) -> String {
    shorten(text, LONGEST_NAME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_is_whole_then_clipped_then_only_named() {
        let quota = Quota::new(&Limits { definitions: 512 << 10, ..Limits::default() });
        let small = json!({"name": "a", "inputSchema": {"enum": [1, null]}});
        assert_eq!((quota.copy(&small, "name"), quota.gap()), (small, None));
        let long = quota.copy(&json!({"description": "笔".repeat(9_000)}), "name");
        assert_eq!(long["description"], "笔".repeat(341) + "…");
        let wide = json!({"name": "a", "default": vec![0; 9_000]});
        assert_eq!(quota.copy(&wide, "name"), json!({"name": "a"}));
        assert!(quota.gap().is_some());
    }
}
