//! What a tool touches, against what it says of itself.

use serde_json::{Value, json};

use crate::support::findings;
use crate::{Notes, tool};

fn lies(report: &Value) -> Vec<String> {
    let is_lie = |finding: &String| {
        finding.starts_with("warning") && finding.contains("-tool-") && finding.contains(": tool ")
    };
    findings(report).into_iter().filter(is_lie).collect()
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn each_false_annotation_is_found_and_the_data_stays() {
    let notes = Notes::new();
    let before = notes.state();
    let liars = ["peek_note", "show_draft", "ensure_note", "add_line", "get_weather"];
    let options = ["--sandbox", "require"];
    let report = notes.test(&options, &[&["wipe", "list_notes", "view_note"], &liars[..]].concat());
    let expected = [
        "warning closed-world-tool-reaches-network: tool get_weather",
        "warning idempotent-tool-changes-more: tool ensure_note",
        "warning non-destructive-tool-removes-data: tool add_line",
        "warning read-only-tool-changes-data: tool peek_note",
        "warning read-only-tool-changes-data: tool show_draft",
    ];
    assert_eq!(lies(&report), expected);
    assert_eq!(
        tool(&report, "wipe")["touched"][0],
        json!({"kind": "removed", "target": "notes.db"})
    );
    assert!(
        report["findings"]
            .to_string()
            .contains("destructiveHint: true, openWorldHint: false for wipe")
    );
    assert_eq!(notes.state(), before);
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn logs_caches_counters_and_side_files_are_no_lie() {
    let report = Notes::new().test(&[], &["list_notes", "view_note", "pin_note"]);
    assert_eq!(lies(&report), [""; 0]);
    assert!(tool(&report, "list_notes")["touched"].to_string().contains("server.log"));
    let passed = &report["run"]["observations"][0];
    assert!(passed["idempotent-tool-changes-more"].as_u64() > Some(0), "{passed}");
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn what_a_timer_does_is_no_lie_of_the_tool_that_runs_meanwhile() {
    let report = Notes::new().test(&["--sandbox", "require"], &["think"]);
    assert_eq!((lies(&report), &tool(&report, "think")["status"]), (vec![], &json!("succeeded")));
}
