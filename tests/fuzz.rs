//! The `fuzz` command, and resetting the server's data between sessions.

mod support;

use support::*;

#[test]
fn fuzz_reports_a_crash_once_and_goes_on() {
    let options = ["fuzz", "--duration", "10s", "--seed", "1", "--revision", "2025-11-25"];
    let report = check_fixture(&options, &["--fault", "prompt-optional-absent-crashes"]);
    let errors = errors(&report);
    assert!(errors.iter().any(|error| error.contains("prompt draft_note")), "{errors:?}");
    assert!(errors.iter().all(|error| error.contains("server-crash")), "{errors:?}");
    assert!(report["run"]["sessions"].as_u64() > Some(2));
}

#[test]
fn fuzz_finds_nothing_in_either_lifecycle_of_a_conforming_server() {
    let report = check_fixture(&["fuzz", "--duration", "3s", "--seed", "1"], &["--plain"]);
    assert_eq!(findings(&report), [""; 0]);
    assert_eq!(report["servers"][0]["revisions"].as_object().unwrap().len(), 2);
}

#[cfg(unix)]
#[test]
fn the_reset_command_runs_before_each_session_and_at_the_end() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let reset = format!("sh -c 'echo >> {}'", log.path().display());
    let report = check_live(&["--reset", &reset], &["--plain"]);
    let resets = std::fs::read_to_string(log.path()).unwrap().lines().count();
    assert_eq!(report["run"]["sessions"], resets - 1);
}

#[cfg(unix)]
#[test]
fn a_failed_reset_stops_the_run() {
    let report = check_live(&["--reset", "false"], &["--plain"]);
    let cause = report["servers"][0]["untested"]["cause"].as_str().unwrap();
    assert!(cause.contains("--reset"), "{cause}");
}

#[test]
fn a_fatal_cancellation_is_one_finding_whatever_it_cancels() {
    let options = ["--call", "none", "--call", "scan_links"];
    let report = check_fixture(&options, &["--fault", "cancel-crashes"]);
    assert_eq!(errors(&report), ["error server-crash: cancellation of a running request"]);
}

#[test]
fn fuzz_over_http_takes_the_lifecycles_in_turn() {
    let served = Served::fixture("--http", &["--plain"], &[]);
    let report = report(&["fuzz", "--duration", "4s", "--seed", "1", "--url", &served.url]);
    assert_eq!(findings(&report), [""; 0]);
    assert_eq!(report["servers"][0]["revisions"].as_object().unwrap().len(), 2);
}
