//! A server that is slow to start is launched less often, and gets the same findings.
#![cfg(unix)]

mod support;

use serde_json::Value;
use support::*;

const STARTS_OVER: [&str; 2] = ["--oddity", "second-initialize-starts-over"];

/// The report on a fixture that takes its time to start, and how often it was launched.
fn check_slow_starter(calls: &[&str], switches: &[&str]) -> (Value, usize) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let slowly = format!(r#"echo >> {}; sleep 0.2; exec "$@""#, log.path().display());
    let command = ["--", "sh", "-c", &slowly, "sh", fixture()];
    let report = report(&[&["--call", "none"], calls, &command, switches].concat());
    (report, std::fs::read_to_string(log.path()).unwrap().lines().count())
}

#[test]
fn all_revisions_take_three_launches() {
    let (report, launches) = check_slow_starter(&[], &STARTS_OVER);
    assert_eq!(findings(&report), [""; 0]);
    assert_eq!(report["servers"][0]["revisions"].as_object().unwrap().len(), 5);
    assert_eq!((launches, &report["run"]["sessions"]), (3, &6.into()));
}

#[test]
fn all_revisions_with_a_handshake_take_two_launches() {
    let switches = [&STARTS_OVER[..], &["--oddity", "handshake-only"]].concat();
    let (report, launches) = check_slow_starter(&[], &switches);
    assert_eq!(findings(&report), [""; 0]);
    assert_eq!(report["servers"][0]["revisions"].as_object().unwrap().len(), 4);
    assert_eq!((launches, &report["run"]["sessions"]), (2, &5.into()));
}

#[test]
fn a_server_that_refuses_a_second_handshake_is_launched_for_each_revision() {
    let (report, launches) = check_slow_starter(&[], &[]);
    assert_eq!((findings(&report), launches), (vec![], 6));
}

#[test]
fn a_server_that_only_pretends_to_start_over_is_not_blamed() {
    let switches = ["--oddity", "second-initialize-humoured"];
    let (report, launches) = check_slow_starter(&["--call", "summarize_note"], &switches);
    assert_eq!(findings(&report), [""; 0]);
    assert!(launches > 3, "asking a client that offers nothing has to be confirmed");
}

#[test]
fn a_fault_of_a_later_session_is_still_found() {
    for lifecycles in [&[][..], &["--oddity", "handshake-only"]] {
        let switches = [&STARTS_OVER[..], lifecycles, &["--fault", "version-fallback-oldest"]];
        let (report, _) = check_slow_starter(&[], &switches.concat());
        assert_eq!(findings(&report), ["warning fallback-version-not-latest: initialize"]);
    }
}

/// The report on a fixture that holds a lock, which its first launch is too slow to get.
#[cfg(target_os = "linux")]
fn check_exclusive(switches: &[&str]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let alone = r#"cd "$0"; mkdir first && sleep 0.3; exec flock --nonblock --no-fork lock "$@""#;
    let command = ["--", "sh", "-c", alone, folder.path().to_str().unwrap(), fixture()];
    report(&[&["--call", "none", "--call", "list_tags"][..], &command, switches].concat())
}

#[test]
#[cfg(target_os = "linux")]
fn a_stateless_server_that_cannot_run_twice_gets_the_full_run() {
    let switches = ["--oddity", "stateless-only"];
    let beside = check_fixture(&["--call", "none", "--call", "list_tags"], &switches);
    let alone = check_exclusive(&switches);
    let calls = |report: &Value| report["run"]["requests"].as_u64().unwrap();
    assert!(calls(&alone) >= calls(&beside), "{} against {}", calls(&alone), calls(&beside));
    assert_eq!(findings(&alone), [""; 0]);
}
