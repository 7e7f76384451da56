//! Which tools are called, as the server's own journal has it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::*;

const WRITERS: [&str; 3] = ["save_note", "delete_note", "enable_archive"];

/// The arguments of each call, by tool.
fn calls(options: &[&str], switches: &[&str]) -> BTreeMap<String, Vec<Value>> {
    let journal = tempfile::NamedTempFile::new().unwrap();
    check_fixture(options, &[switches, &["--journal", journal.path().to_str().unwrap()]].concat());
    let mut calls: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in std::fs::read_to_string(journal).unwrap().lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let name = call["name"].as_str().unwrap_or_default().to_lowercase();
        calls.entry(name).or_default().push(call["arguments"].clone());
    }
    calls
}

#[test]
fn by_default_no_tool_that_writes_is_called_even_if_it_is_marked_read_only() {
    let calls = calls(&[], &["--fault", "destructive-marked-read-only"]);
    assert!(calls.contains_key("get_note"));
    assert_eq!(WRITERS.map(|tool| calls.contains_key(tool)), [false; 3]);
}

#[test]
fn none_leaves_only_the_tools_that_are_named() {
    let calls = calls(&["--call", "none", "--call", "save_*", "--revision", "2025-11-25"], &[]);
    let real: Vec<_> =
        calls.keys().filter(|name| !name.is_empty() && !name.contains("missing")).collect();
    assert_eq!(real, ["save_note"]);
}

#[test]
fn a_reader_that_may_reach_the_outside_gets_few_calls() {
    let calls = calls(&[], &["--oddity", "reader-open-world"]);
    assert!((1..=8).contains(&calls["search_notes"].len()), "{:?}", calls["search_notes"]);
}
