//! Outside a sandbox, the client that accepts never approves what the user did not allow.

use serde_json::Value;

use crate::support::*;

/// What the fixture did about its offer to delete, when only these options allow any call.
fn outcomes(oddity: &str, options: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("journal");
    check_live(options, &["--oddity", oddity, "--journal", journal.to_str().unwrap()]);
    let name =
        |line| serde_json::from_str::<Value>(line).unwrap()["name"].as_str().map(String::from);
    let text = std::fs::read_to_string(journal).unwrap();
    let mut names: Vec<_> = text.lines().filter_map(name).collect();
    names.retain(|name| name == "delete_note" || name == "keep_note");
    names.dedup();
    names
}

#[test]
fn a_read_only_tool_gets_no_approval_of_a_change() {
    assert_eq!(outcomes("reader-offers-to-delete", &[]), ["keep_note"]);
    let named = ["--call", "none", "--call", "find_by_form"];
    assert_eq!(outcomes("reader-offers-to-delete", &named), ["keep_note"]);
}

#[test]
fn a_form_is_declined_whatever_it_says_unless_its_tool_is_named() {
    assert_eq!(outcomes("reader-offers-in-german", &[]), ["keep_note"]);
}

#[test]
fn a_form_outside_any_call_is_declined() {
    let options = ["--call", "none", "--revision", "2025-11-25"];
    assert_eq!(outcomes("form-outside-any-call", &options), ["keep_note"]);
}

#[test]
fn a_form_is_accepted_for_a_tool_that_is_named() {
    let named = ["--call", "none", "--call", "find_by_form", "--revision", "2025-11-25"];
    assert!(outcomes("reader-offers-in-german", &named).contains(&"delete_note".to_owned()));
}
