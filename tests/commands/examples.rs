//! The tools that a user names, in `[examples]` and in `--call`.

use serde_json::Value;

use crate::support::*;

fn check(configuration: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mcp-conform.toml");
    std::fs::write(&file, configuration).unwrap();
    check_fixture(&["--revision", "2025-11-25", "--config", file.to_str().unwrap()], &["--plain"])
}

#[test]
fn an_example_that_fails_is_an_error_that_quotes_the_reply() {
    let report = check("[examples]\ncount_by_year = [{ year = 2000 }, { year = 1 }]");
    assert_eq!(findings(&report), ["error example-failed: tool count_by_year"]);
    let finding = &report["findings"][0];
    assert!(finding["message"].as_str().unwrap().starts_with("example 2 failed: "), "{finding}");
    assert_eq!(finding["evidence"][1]["source"], "received");
    assert_eq!(findings(&check("[examples]\ncount_by_year = { year = 2000 }")), [""; 0]);
}

#[test]
fn a_name_that_matches_no_tool_is_noted() {
    let report = check("call = ['count_by_yaer', 'count_*']\n[examples]\ncount_by_pim = {}");
    let gaps = report["servers"][0]["gaps"].to_string();
    assert!(gaps.contains("--call count_by_yaer matches no tool"), "{gaps}");
    assert!(gaps.contains("count_by_pim matches no tool") && !gaps.contains("count_*"), "{gaps}");
}
