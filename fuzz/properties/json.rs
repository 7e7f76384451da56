//! The scanner and serde_json agree on what is JSON and on what it means, and each value is
//! located where its bytes are.

use mcp_conform_suite::wire::json::{locate, parse, pointer_step};
use serde::de::IgnoredAny;
use serde_json::Value;

pub fn check(data: &[u8]) {
    // The repeated key keeps the text from the fast path, which is serde_json itself.
    let wrapped = [br#"{"k":0,"k":"#, data, b"}"].concat();
    for text in [data, &wrapped] {
        let is_grammatical =
            str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        match parse(text) {
            Ok(ours) => {
                assert!(is_grammatical);
                if let Ok(theirs) = serde_json::from_slice::<Value>(text) {
                    assert_eq!((&ours.value, ours.lossy), (&theirs, false));
                    is_located(text, "", &theirs, &mut 32);
                }
            }
            Err(problem) => assert!(!is_grammatical && problem.offset <= text.len()),
        }
    }
}

fn is_located(text: &[u8], pointer: &str, value: &Value, budget: &mut usize) {
    let Some(left) = budget.checked_sub(1) else { return };
    *budget = left;
    let span = locate(text, pointer).expect(pointer);
    assert_eq!(serde_json::from_slice::<Value>(&text[span]).ok().as_ref(), Some(value));
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        is_located(text, &format!("{pointer}/{index}"), item, budget);
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        is_located(text, &format!("{pointer}/{}", pointer_step(key)), member, budget);
    }
}
