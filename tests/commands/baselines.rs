//! The baseline's file, as real runs write and read it.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{check_fixture, errors, product};

const RELEASED: &str = include_str!("../data/report-format-1.json");

#[test]
fn it_is_small_stays_the_same_and_shows_a_tool_that_is_gone() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("known.json");
    let options = ["--revision", "2025-11-25", "--baseline", path.to_str().unwrap()];
    let update = || {
        let report = check_fixture(
            &[&options[..], &["--update-baseline"]].concat(),
            &["--fault", "stdout-banner"],
        );
        assert_eq!(report["verdict"], "pass");
        fs::read_to_string(&path).unwrap()
    };
    let text = update();
    assert!(text.len() < 1_000 && text.contains(r#"{"name":"get_note"}"#), "{text}");
    assert_eq!(update(), text);

    fs::write(&path, text.replace("get_note", "get_diary")).unwrap();
    assert_eq!(
        errors(&check_fixture(&options, &[])),
        ["error tool-stopped-working: tool get_diary"]
    );
    assert_eq!(update(), text);

    let name = path.to_str().unwrap();
    let refused = product().args(["diff", name, name]).assert().code(2);
    assert!(String::from_utf8_lossy(&refused.get_output().stderr).contains("needs a whole report"));
}

#[test]
fn an_update_turns_a_released_report_into_one_without_the_servers_words() {
    let folder = TempDir::new().unwrap();
    let mut report: Value = serde_json::from_str(RELEASED).unwrap();
    report["findings"][0]["subject"] = json!("resource file:///letters/doctor.md");
    for name in ["run.json", "known.json"] {
        fs::write(folder.path().join(name), report.to_string()).unwrap();
    }
    let run = |more: &[&str]| {
        let mut command = product();
        command.current_dir(&folder).args(["report", "run.json", "--baseline", "known.json"]);
        command.args(more).assert().success();
    };
    run(&[]);
    run(&["--update-baseline"]);
    run(&[]);
    let text = fs::read_to_string(folder.path().join("known.json")).unwrap();
    let known: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        known["findings"].as_array().unwrap().len(),
        report["findings"].as_array().unwrap().len()
    );
    assert_eq!(known["working_tools"], json!([]));
    for finding in report["findings"].as_array().unwrap() {
        assert!(
            !text.contains(finding["message"].as_str().unwrap()) && !text.contains("doctor"),
            "{text}"
        );
    }
}
