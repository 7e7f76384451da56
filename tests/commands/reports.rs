//! Reports of real runs: their schema, baselines, overrides, shards and comparison.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Served, check_fixture, findings, fixture, product, report};
use tempfile::TempDir;

const BANNER: [&str; 2] = ["--fault", "stdout-banner"];
const ONE_REVISION: [&str; 2] = ["--revision", "2025-11-25"];

/// Writes `text` to a new file of `folder`, and gives its path.
fn store(folder: &TempDir, name: &str, text: impl ToString) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text.to_string()).unwrap();
    path.to_str().unwrap().to_owned()
}

/// The published schema, made to refuse members that it does not describe.
fn strict_schema() -> jsonschema::Validator {
    fn close(schema: &mut Value) {
        let Some(members) = schema.as_object_mut() else { return };
        members.values_mut().for_each(close);
        if members.contains_key("properties") {
            members.insert("additionalProperties".into(), false.into());
        }
    }
    let mut schema = serde_json::from_str(include_str!("../../docs/report.schema.json")).unwrap();
    close(&mut schema);
    jsonschema::validator_for(&schema).unwrap()
}

#[test]
fn real_reports_satisfy_the_published_schema() {
    let folder = TempDir::new().unwrap();
    let servers = json!({
        "notes": { "command": fixture(), "args": BANNER },
        "absent": { "command": "no-such-program-here" },
    });
    let host_file = store(&folder, "host.json", json!({ "mcpServers": servers }));
    let served = Served::fixture("--http", &[], &[]);
    let schema = strict_schema();
    for real in [
        serde_json::from_str(include_str!("../data/report-format-1.json")).unwrap(),
        report(&["--host-config", &host_file]),
        report(&["--url", &served.url, "--shard", "1/4"]),
    ] {
        let faults: Vec<_> = schema
            .iter_errors(&real)
            .map(|fault| format!("{}: {fault}", fault.instance_path()))
            .collect();
        assert_eq!(faults, [""; 0]);
    }
}

#[test]
fn a_baseline_excuses_what_it_knows_and_notices_a_fix() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("baseline.json");
    let options = [&ONE_REVISION[..], &["--baseline", path.to_str().unwrap()]].concat();
    check_fixture(&[&options[..], &["--update-baseline"]].concat(), &BANNER);

    let same = check_fixture(&options, &BANNER);
    assert_eq!((&same["verdict"], &same["findings"][0]["known"]), (&json!("pass"), &json!(true)));
    let other = check_fixture(&options, &["--fault", "stdout-in-tool"]);
    assert_eq!(other["verdict"], "fail");
    let mended = check_fixture(&options, &[]);
    assert_eq!(mended["fixed"][0]["rule"], "stdout-not-protocol");
}

#[test]
fn an_override_keeps_the_finding_and_shows_its_reason() {
    let folder = TempDir::new().unwrap();
    let entry =
        "[[rule]]\nid = 'stdout-not-protocol'\nseverity = 'off'\nreason = 'the launcher prints it'";
    let config = store(&folder, "mcp-conform.toml", entry);
    let run = product()
        .args(ONE_REVISION)
        .args(["--config", &config, "--", fixture()])
        .args(BANNER)
        .assert();
    let text = String::from_utf8_lossy(&run.success().get_output().stdout).into_owned();
    assert!(
        text.contains("off[stdout-not-protocol]") && text.contains("the launcher prints it"),
        "{text}"
    );
}

#[test]
fn merged_shards_equal_one_whole_run() {
    let folder = TempDir::new().unwrap();
    let faults = ["stdout-banner", "maximum-unchecked", "tool-description-missing"]
        .map(|name| ["--fault", name])
        .concat();
    let parts = ["1/3", "2/3", "3/3"]
        .map(|shard| store(&folder, &shard[..1], check_fixture(&["--shard", shard], &faults)));
    let (merged, whole) =
        (report(&["report", &parts[2], &parts[0], &parts[1]]), check_fixture(&[], &faults));
    assert_eq!((findings(&merged), &merged["verdict"]), (findings(&whole), &json!("fail")));
    for member in ["tools", "prompts", "behaviour"] {
        assert_eq!(merged["servers"][0][member], whole["servers"][0][member], "{member}");
    }
    let refused = product().args(["report", &parts[0], &parts[2]]).assert().code(2);
    assert!(String::from_utf8_lossy(&refused.get_output().stderr).contains("shard 2/3"));
}

#[test]
fn two_runs_of_one_server_do_not_differ_and_a_lost_revision_is_a_regression() {
    let folder = TempDir::new().unwrap();
    // The whole fixture has work of 60 ms, which a busy machine may not get to cancel in time.
    let [first, second] =
        ["first", "second"].map(|name| store(&folder, name, check_fixture(&[], &["--plain"])));
    let same = product().args(["diff", &first, &second]).assert().success();
    let text = String::from_utf8_lossy(&same.get_output().stdout).into_owned();
    assert!(text.ends_with("\nno difference\n"), "{text}");

    let older = check_fixture(&[], &["--plain", "--oddity", "handshake-only"]);
    let older = store(&folder, "older", older);
    let lost = product().args(["diff", &first, &older]).assert().code(1);
    assert!(
        String::from_utf8_lossy(&lost.get_output().stdout)
            .contains("revision 2026-07-28: no longer spoken")
    );
}

#[test]
fn markup_from_a_server_reaches_no_format_as_markup() {
    let folder = TempDir::new().unwrap();
    let run = check_fixture(&ONE_REVISION, &["--fault", "markup-everywhere"]);
    assert!(run.to_string().contains("<script"), "the fixture sent no markup");
    let stored = store(&folder, "run.json", run);
    for format in ["text", "junit", "sarif", "markdown", "html"] {
        let output = product().args(["report", &stored, "--format", format]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(
            !text.is_empty() && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{format}"
        );
        assert!(!text.lines().any(|line| line.trim_start().starts_with("::")), "{format}");
        if matches!(format, "junit" | "html") {
            assert_eq!(text.matches("<script").count(), usize::from(format == "html"));
        }
    }
}
