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

/// The members of JSON Schemas that look like our operators.
const SCHEMA_KEYWORDS: [&str; 9] = [
    "$schema",
    "$id",
    "$ref",
    "$defs",
    "$anchor",
    "$comment",
    "$dynamicRef",
    "$dynamicAnchor",
    "$vocabulary",
];

/// Whether `found` is as `expected`. An object need have only the members that are named, and
/// `null` stands for an absent value too. An error is a mistake in the script.
pub fn meets(found: Option<&Value>, expected: &Value) -> Result<bool, String> {
    let all = |each: Result<Vec<bool>, String>| Ok(!each?.contains(&false));
    match (found, expected) {
        (_, Value::Object(wanted)) if !wanted.is_empty() => {
            all(wanted.iter().map(|(key, wanted)| meets_member(found, key, wanted)).collect())
        }
        (Some(found), Value::Object(_)) => Ok(found.is_object()),
        (Some(Value::Array(items)), Value::Array(wanted)) => {
            let each = items.iter().zip(wanted).map(|(item, wanted)| meets(Some(item), wanted));
            Ok(all(each.collect())? && items.len() == wanted.len())
        }
        (Some(found), _) => {
            Ok(found == expected || found.integer().is_some_and(|n| Some(n) == expected.integer()))
        }
        (None, _) => Ok(expected.is_null()),
    }
}

fn meets_member(found: Option<&Value>, key: &str, wanted: &Value) -> Result<bool, String> {
    let member = found.and_then(|found| found.member(key));
    match (key, found, wanted) {
        ("$present", _, Value::Bool(is_wanted)) => Ok(*is_wanted == found.is_some()),
        ("$present", ..) => Err("`$present` takes true or false".to_owned()),
        ("$not", ..) => Ok(!meets(found, wanted)?),
        ("$contains", Some(Value::String(text)), Value::String(part)) => Ok(text.contains(part)),
        ("$contains", Some(Value::Array(items)), _) => {
            items.iter().try_fold(false, |any, item| Ok(any || meets(Some(item), wanted)?))
        }
        ("$contains", ..) => Ok(false),
        // Only the reply tells a misspelt operator from a member with such a name.
        _ if key.starts_with('$') && member.is_none() && !SCHEMA_KEYWORDS.contains(&key) => {
            meets(None, wanted)?.then_some(true).ok_or(format!(
                "`{key}` is neither a member of the value nor one of $contains, $present and $not"
            ))
        }
        _ => meets(member, wanted),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::meets;

    #[test]
    fn an_unknown_operator_is_a_mistake_in_the_script() {
        for expected in [json!({"$length": 2}), json!({"$not": {"$length": 2}})] {
            assert!(meets(Some(&json!([1, 2])), &expected).unwrap_err().contains("$length"));
        }
        assert_eq!(meets(Some(&json!({"$oid": 1})), &json!({"$oid": 2})), Ok(false));
        assert_eq!(meets(Some(&json!({})), &json!({"$ref": "#"})), Ok(false));
    }
}
