//! Reproducers fail while their fault is there and pass once it is gone; users' scripts are tests.

mod support;

use std::path::{Path, PathBuf};

use mcp_conform_suite::script::Script;
use serde_json::Value;
use support::*;
use tempfile::TempDir;

const KEY: &str = "nk-5f1e9c2a7b3d4e68";
const HANDSHAKE: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";

/// The report on the fixture with one fault, and the folder of its reproducers.
fn investigate(fault: &str, revision: &str, call: &str) -> (Value, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let options =
        ["--revision", revision, "--call", call, "--timeout", "8s", "--reproducers", path];
    (check_fixture(&options, &["--fault", fault]), folder)
}

fn files(folder: &TempDir) -> Vec<PathBuf> {
    folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn replay(script: &Path, switches: &[&str]) -> Value {
    let key = format!("NOTES_API_KEY={KEY}");
    let script = script.to_str().unwrap();
    check_fixture(
        &["replay", script, "--fail-on", "advice", "--timeout", "8s", "--env", &key],
        switches,
    )
}

fn replay_text(script: &str, switches: &[&str]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("own.yaml");
    std::fs::write(&path, script).unwrap();
    replay(&path, switches)
}

fn cause(report: &Value) -> &str {
    report["servers"][0]["untested"]["cause"].as_str().unwrap_or_default()
}

#[test]
fn a_reproducer_fails_with_its_fault_and_passes_without() {
    let cases = vec![
        ("capability-flag-string", HANDSHAKE, "none"),
        ("malformed-json-crashes", HANDSHAKE, "none"),
        ("split-character-crashes", HANDSHAKE, "none"),
        ("large-message-crashes", STATELESS, "none"),
        ("reply-lost", HANDSHAKE, "none"),
        ("stdout-bom", STATELESS, "none"),
        ("stdout-buffered-until-exit", HANDSHAKE, "list_tags"),
        ("progress-after-reply", HANDSHAKE, "scan_links"),
        ("cancel-crashes", HANDSHAKE, "scan_links"),
        ("decline-crashes", STATELESS, "all"),
        ("second-call", STATELESS, "list_tags"),
        ("limit-at-maximum", HANDSHAKE, "search_notes"),
        ("delete-twice", HANDSHAKE, "*_note"),
    ];
    for_each(cases, |(fault, revision, call)| {
        let (report, folder) = investigate(fault, revision, call);
        let (found, files) = (findings(&report), files(&folder));
        if found.is_empty() || files.len() != found.len() {
            return Err(format!("{fault}: {files:?} for {found:?}"));
        }
        files.iter().try_for_each(|file| {
            let (with, without) = (replay(file, &["--fault", fault]), replay(file, &[]));
            let script = std::fs::read_to_string(file).unwrap();
            let is_right = !script.contains("whole-check")
                && findings(&with).iter().all(|finding| found.contains(finding))
                && [&with["verdict"], &without["verdict"]] == ["fail", "pass"];
            let complaint =
                format!("{fault}: {:?}, then {:?}\n{script}", findings(&with), cause(&without));
            is_right.then_some(()).ok_or(complaint)
        })
    });
}

#[test]
fn a_crash_is_shrunk_to_the_argument_that_causes_it() {
    let (report, folder) = investigate("query-with-quote", STATELESS, "search_notes");
    assert_eq!(findings(&report), ["error server-crash: tool search_notes"]);
    let file = folder.path().join("server-crash--tool-search_notes.yaml");
    let command = report["findings"][0]["repeat"].as_str().unwrap();
    assert!(command.starts_with(&format!("mcp-conform replay {} --cmd ", file.display())));
    let text = std::fs::read_to_string(file).unwrap();
    let script = Script::parse(&text).unwrap();
    let calls = script.steps.iter().filter(|step| step.body.sends("tools/call"));
    let arguments: Vec<_> = calls.map(|step| &step.body.params()["arguments"]).collect();
    let [Value::Object(arguments)] = arguments[..] else { panic!("{text}") };
    assert!(arguments.len() == 1 && arguments["query"].as_str().unwrap().len() == 1, "{text}");
}

#[test]
fn an_id_that_the_server_issued_is_captured_anew() {
    let (_, folder) = investigate("id-from-save", HANDSHAKE, "*_note");
    let script = std::fs::read_to_string(folder.path().join("server-crash--tool-get_note.yaml"));
    let script = script.unwrap();
    assert!(script.contains("capture:") && script.contains("id: ${id_"), "{script}");
}

#[test]
fn a_fault_that_does_not_come_again_keeps_its_evidence_and_says_so() {
    let folder = tempfile::tempdir().unwrap();
    // The fault is off in each launch after the first crash.
    let first_run_only = r#"[ -e "$1/over" ] && exec "$0"; "$0" --fault tool-crashes; [ $? = 0 ] || { : > "$1/over"; exit 1; }"#;
    let words = [
        "--sandbox=off",
        "--",
        "sh",
        "-c",
        first_run_only,
        fixture(),
        folder.path().to_str().unwrap(),
    ];
    let report = report(&[&["--revision", HANDSHAKE, "--call", "list_tags"], &words[..]].concat());
    assert_eq!(errors(&report), ["error server-crash: tool list_tags"]);
    let finding = &report["findings"][0];
    assert!(finding["notes"].to_string().contains("seen once"), "{finding}");
    assert!(finding["evidence"].to_string().contains("list_tags"), "{finding}");
}

#[test]
fn a_reproducer_ignores_other_findings_and_never_passes_unobserved() {
    let script = |tool: &str| {
        format!(
            "reproduces: {{rule: server-crash, subject: tool {tool}}}
steps: [{{request: tools/call, params: {{name: {tool}, arguments: {{}}}}}}]"
        )
    };
    assert_eq!(replay_text(&script("list_tags"), &["--fault", "stdout-banner"])["verdict"], "pass");
    assert!(cause(&replay_text(&script("renamed"), &[])).contains("no step reaches tool renamed"));
    let unset = "steps: [{request: ping, id: '${MCP_CONFORM_UNSET}'}]";
    assert!(
        cause(&replay_text(unset, &[])).contains("step 1, `${MCP_CONFORM_UNSET}` has no value")
    );
}

#[test]
fn the_examples_of_the_manual_pass() {
    let manual = include_str!("../docs/scripts.md");
    let examples: Vec<_> =
        manual.split("```yaml\n").skip(1).map(|it| it.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 4);
    for_each(examples, |example| {
        let report = replay_text(example, &[]);
        let complaint = format!("{example}{:?} {}", findings(&report), cause(&report));
        (report["verdict"] == "pass").then_some(()).ok_or(complaint)
    });
}

#[test]
fn a_failed_expectation_is_a_finding() {
    let script = "steps:
  - request: ping
  - request: ping
    id: ${NOTES_API_KEY}
    expect: {/id: other}";
    let report = replay_text(script, &[]);
    assert_eq!(findings(&report), ["error expectation-failed: script own, step 2"]);
    assert_eq!(report["findings"][0]["message"], r#"/id is "${NOTES_API_KEY}"; expected "other""#);
}

#[test]
fn two_running_requests_with_one_id_are_not_the_servers_fault() {
    let script = "steps:
  - {request: tools/call, id: 7, params: {name: scan_links}, wait: false}
  - {request: prompts/list, id: 7}
  - pause: 300";
    assert_eq!(findings(&replay_text(script, &[])), [""; 0]);
}

#[test]
fn one_stall_is_no_sign_of_a_blocking_tool() {
    let script = "steps: [{request: tools/call, params: {name: scan_links}}]";
    assert_eq!(findings(&replay_text(script, &["--fault", "slow-tool-blocks"])), [""; 0]);
}

#[test]
fn a_lost_reply_is_not_tried_again_and_again() {
    let tools = ["scan_links", "summarize_note", "find_by_form", "view_calendar"];
    let served = Served::fixture("--http", &["--fault", "endless-comments"], &[]);
    let options = ["--revision", HANDSHAKE, "--timeout", "2s", "--url", &served.url];
    let calls = ["none"].iter().chain(&tools).flat_map(|tool| ["--call", tool]);
    let report = report(&Vec::from_iter(calls.chain(options)));
    assert_eq!(errors(&report).len(), tools.len(), "{:?}", errors(&report));
    // Each of the two clients may meet each loss and open a new session, and one more confirms it.
    assert!(report["run"]["sessions"].as_u64() <= Some(2 + 3 * tools.len() as u64));
}

#[test]
fn a_mistake_in_a_script_is_located() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("typo.yaml");
    std::fs::write(&path, "steps:\n  - requets: ping\n").unwrap();
    let output = product().arg("replay").arg(&path).args(["--", fixture()]).assert().code(2);
    let complaint = String::from_utf8_lossy(&output.get_output().stderr);
    assert!(
        complaint.contains("typo.yaml") && complaint.contains("line 2, column 5"),
        "{complaint}"
    );
}
