//! Finding a value in a reply, and comparing it with what a script expects.

use serde_json::Value;

use crate::json::JsonExt;

/// The value at a JSON pointer. Tools mostly answer in text, so the pointer may go on into one:
/// into its JSON if it holds an object or array, and else to the word of that number.
pub fn find(value: &Value, pointer: &str) -> Option<Value> {
    let Some(path) = pointer.strip_prefix('/') else { return Some(value.clone()) };
    let (segment, rest) = pointer.split_at(path.find('/').map_or(pointer.len(), |end| end + 1));
    match value {
        Value::String(text) => find(&inside(text), pointer),
        _ => find(value.pointer(segment)?, rest),
    }
}

/// What a pointer sees within a text.
pub(super) fn inside(text: &str) -> Value {
    let json = serde_json::from_str(text).ok();
    json.filter(|json: &Value| json.is_object() || json.is_array()).unwrap_or_else(|| {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_');
        words.filter(|word| !word.is_empty()).collect()
    })
}

/// Whether `found` is as `expected`. An object need have only the members that are named, and
/// `null` stands for an absent value too.
pub fn meets(found: Option<&Value>, expected: &Value) -> bool {
    match (found, expected) {
        (_, Value::Object(wanted)) if !wanted.is_empty() => {
            wanted.iter().all(|(key, wanted)| match (key.as_str(), found, wanted) {
                ("$present", _, _) => *wanted == found.is_some(),
                ("$not", _, _) => !meets(found, wanted),
                ("$contains", Some(Value::String(text)), Value::String(part)) => {
                    text.contains(part)
                }
                ("$contains", Some(Value::Array(items)), _) => {
                    items.iter().any(|item| meets(Some(item), wanted))
                }
                ("$contains", _, _) => false,
                _ => meets(found.and_then(|found| found.member(key)), wanted),
            })
        }
        (Some(found), Value::Object(_)) => found.is_object(),
        (Some(Value::Array(items)), Value::Array(wanted)) => {
            items.len() == wanted.len()
                && items.iter().zip(wanted).all(|(item, wanted)| meets(Some(item), wanted))
        }
        (Some(found), _) => {
            found == expected || found.integer().is_some_and(|n| Some(n) == expected.integer())
        }
        (None, _) => expected.is_null(),
    }
}
