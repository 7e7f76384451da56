//! A check that is written to a transcript, read back and judged gives the findings that it gave.

mod support;

use std::process::Command;
use std::sync::LazyLock;

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::policy::CallPolicy;
use mcp_conform_suite::report::Report;
use mcp_conform_suite::transcript::Transcript;
use support::*;

/// As long as `${NOTES_API_KEY}`, so that excerpts are cut at the same places.
const SECRET: &str = "nk-5f1e9c2a7b3d4";
const TOKEN: &str = "tk-0d6b8a1c9e7f2435";

static RECORD: LazyLock<String> =
    LazyLock::new(|| built(&["--workspace", "--example", "record"], "examples/record"));

/// Returns the rules of the findings.
fn judge_again(arguments: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(&*RECORD)
        .args(["transcript", "--format", "json", "--call", "none", "--call", "scan_links"])
        .args(arguments)
        .current_dir(&folder)
        .env("NO_PROXY", "*")
        .output()
        .unwrap();
    let live: Report = serde_json::from_slice(&output.stdout).unwrap();
    let text = std::fs::read_to_string(folder.path().join("transcript")).unwrap();
    assert!(!text.contains(SECRET) && !text.contains(TOKEN), "a credential was written");

    let transcript: Transcript = text.parse().unwrap();
    let again = Results::of(&transcript, &mut |_| {});
    let mut again = again.conclude(transcript.transport, &CallPolicy::default());
    let mut findings = live.findings;
    // The search for a reproducer adds these.
    for finding in findings.iter_mut().chain(&mut again.findings) {
        (finding.notes, finding.repeat) = Default::default();
    }
    for findings in [&mut findings, &mut again.findings] {
        findings.sort_by_key(|finding| (finding.rule.clone(), finding.subject.clone()));
    }
    assert_eq!(again.findings, findings);
    assert_eq!([again.observations], *live.run.observations, "how often each rule held");
    findings.into_iter().map(|finding| finding.rule).collect()
}

fn faults(names: &str) -> Vec<&str> {
    names.split(' ').flat_map(|name| ["--fault", name]).collect()
}

#[test]
fn over_stdio() {
    let secret = format!("NOTES_API_KEY={SECRET}");
    let faults = faults("batch-refused result-holds-secret");
    let rules = judge_again(&[&["--env", &secret, "--", fixture()], &faults[..]].concat());
    assert_eq!(rules, ["batch-unsupported", "secret-in-reply"]);
}

#[test]
fn over_streamable_http() {
    let faults = faults("session-id-guessable stream-paused-without-retry");
    let served = Served::fixture("--http", &[&faults[..], &["--token", TOKEN]].concat(), &[]);
    let header = format!("Authorization: Bearer {TOKEN}");
    let rules =
        judge_again(&["--url", &served.url, "--header", &header, "--revision", "2025-11-25"]);
    assert_eq!(rules, ["session-id-guessable", "stream-closed-without-retry"]);
}

#[test]
fn over_http_with_sse() {
    let served = Served::fixture("--sse", &faults("sse-origin-unchecked"), &[]);
    assert_eq!(
        judge_again(&["--url", &served.url, "--revision", "2024-11-05"]),
        ["foreign-origin-accepted"]
    );
}
