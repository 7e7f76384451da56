//! How often a live server is launched, and what happens when it cannot run twice at once.
#![cfg(unix)]

use serde_json::Value;

use crate::support::*;

/// The report on the fixture, launched by a shell that runs `script` in a folder of its own.
fn check_through(script: &str, options: &[&str], switches: &[&str]) -> (Value, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let cwd = ["--cwd", folder.path().to_str().unwrap(), "--call", "none", "--call", "list_tags"];
    let command = ["--sandbox=off", "--", "sh", "-c", script, "sh", fixture()];
    (report(&[options, &cwd, &command, switches].concat()), folder)
}

fn lines(folder: &tempfile::TempDir, name: &str) -> usize {
    std::fs::read_to_string(folder.path().join(name)).unwrap().lines().count()
}

fn revisions(report: &Value) -> usize {
    report["servers"][0]["revisions"].as_object().unwrap().len()
}

#[test]
fn each_session_has_a_process_of_its_own() {
    let slowly = r#"echo >> launches; sleep 0.3; exec "$@""#;
    let starts_over = ["--oddity", "second-initialize-starts-over"];
    let (report, folder) = check_through(slowly, &[], &starts_over);
    assert_eq!((findings(&report), revisions(&report)), (vec![], 5));
    assert_eq!(report["run"]["sessions"], lines(&folder, "launches"));
}

#[test]
fn the_data_is_reset_before_a_relaunch_too_and_at_the_end() {
    let reset = ["--reset", "sh -c 'echo >> resets'"];
    let counting = r#"echo >> launches; exec "$@""#;
    let (report, folder) = check_through(counting, &reset, &["--fault", "tool-crashes"]);
    assert_eq!(errors(&report), ["error server-crash: tool list_tags"]);
    assert_eq!(lines(&folder, "resets"), lines(&folder, "launches") + 1);
}

#[test]
fn an_exit_with_status_0_is_an_error_only_if_one_request_causes_it() {
    // In the first launch, the server's input ends in the middle of the session.
    let after_some_lines = r#"[ -e once ] && exec "$@"; touch once
        for _ in 1 2 3 4; do IFS= read -r line; printf '%s\n' "$line"; done | "$@""#;
    let one_revision = ["--revision", "2025-11-25"];
    let (report, _) = check_through(after_some_lines, &one_revision, &["--plain"]);
    assert!(findings(&report).iter().any(|it| it.starts_with("warning server-crash")));
    assert_eq!(errors(&report), [""; 0]);
    let (report, _) = check_through(r#""$@"; exit 0"#, &one_revision, &["--fault", "tool-crashes"]);
    assert_eq!(errors(&report), ["error server-crash: tool list_tags"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_that_holds_a_lock_is_tested_in_each_revision() {
    // The second copy exits in one case, and waits in the other.
    let scripts = ["--nonblock", ""].map(|how| format!(r#"exec flock {how} --no-fork lock "$@""#));
    for_each(scripts.into(), |script| {
        let (report, _) = check_through(&script, &[], &[]);
        assert_eq!((findings(&report), revisions(&report)), (vec![], 5), "{script}");
        Ok(())
    });
}

#[test]
fn a_slow_discovery_that_the_handshake_overtakes_is_tried_again() {
    // The process that is asked to discover holds those lines back until it has shaken hands.
    let overtaken = r#"IFS= read -r first
        if [ -e once ] || [ "${first#*server/discover}" = "$first" ]; then
            { printf '%s\n' "$first"; cat; } | "$@"; exit
        fi
        touch once; IFS= read -r _; IFS= read -r discovery; IFS= read -r handshake
        printf '%s\n' "$handshake" | "$@"; printf '%s\n' "$discovery" | "$@"; cat >/dev/null"#;
    let (report, folder) = check_through(overtaken, &["--timeout", "5s"], &[]);
    assert!(folder.path().join("once").exists());
    assert_eq!((findings(&report), revisions(&report)), (vec![], 5));
}
