//! How we treat a server, and what we show of its faults.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::mock::{Relay, response};
use crate::support::*;
use crate::{assert_has, check_briefly, outcome};

#[test]
fn a_rate_limit_is_obeyed_and_not_blamed() {
    let served = Served::fixture("--http", &[], &[]);
    let limited = AtomicBool::new(false);
    let relay = Relay::to(&served.url, move |request| {
        let is_first = request.contains("prompts/list") && !limited.swap(true, Ordering::Relaxed);
        response("429 Too Many Requests", "Retry-After: 2\r\n", "").filter(|_| is_first)
    });
    assert_eq!(findings(&check_briefly(&relay.url(), &[])), [""; 0]);
    let written = relay.written.lock().unwrap();
    let tries: Vec<_> =
        written.iter().filter(|(_, piece)| piece.contains("prompts/list")).collect();
    assert_eq!(tries[0].1, tries[1].1);
    assert!(tries[1].0 - tries[0].0 >= Duration::from_secs(2));
}

#[test]
fn every_session_is_ended() {
    let served = Served::fixture("--http", &[], &[]);
    let relay = Relay::to(&served.url, |_| None);
    check_briefly(&relay.url(), &[]);
    let written = relay.written.lock().unwrap();
    let count = |is: fn(&str) -> bool| written.iter().filter(|(_, piece)| is(piece)).count();
    let opened = count(|piece| {
        piece.contains("\"method\":\"initialize\"")
            && !piece.contains("Mcp-Session-Id")
            && !piece.contains("Mcp-Method")
    });
    assert!(opened > 1);
    assert!(count(|piece| piece.starts_with("DELETE ")) >= opened);
}

#[cfg(unix)]
#[test]
#[ignore = "needs curl"]
fn the_curl_line_shows_the_fault_again() {
    let token = "tk-0d6b8a1c9e7f2435";
    let served = Served::fixture("--http", &["--fault", "origin-unchecked", "--token", token], &[]);
    let header = format!("Authorization: Bearer {token}");
    let report = report(&[
        "--url",
        &served.url,
        "--header",
        &header,
        "--call",
        "none",
        "--revision",
        "2026-07-28",
    ]);
    let finding = &report["findings"][0];
    assert_has(finding["evidence"][0]["text"].as_str().unwrap(), "Authorization: $AUTHORIZATION");
    assert_has(finding["evidence"][2]["text"].as_str().unwrap(), "HTTP 200");
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", finding["repeat"].as_str().unwrap()]).env("NO_PROXY", "*");
    let output = shell.env("AUTHORIZATION", format!("Bearer {token}")).output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "supportedVersions");
}

#[test]
fn a_step_sets_its_own_head_and_a_reproducer_keeps_it() {
    let folder = tempfile::tempdir().unwrap();
    let [faulty, sound] = [&["--fault", "origin-unchecked-on-get"][..], &[]]
        .map(|switches| Served::fixture("--http", switches, &[]));
    check_briefly(&faulty.url, &["--reproducers", folder.path().to_str().unwrap()]);
    let script = folder.path().join("foreign-origin-accepted--server.yaml");
    assert_has(&std::fs::read_to_string(&script).unwrap(), "method: GET");
    for (served, verdict) in [(&faulty, "fail"), (&sound, "pass")] {
        assert_eq!(
            report(&["replay", script.to_str().unwrap(), "--url", &served.url])["verdict"],
            verdict
        );
    }
}

#[test]
fn a_step_that_closes_its_stream_loses_no_reply() {
    let served = Served::fixture("--http", &[], &[]);
    let script = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    let steps = "revisions: 2026-07-28\nsteps:\n\
        - {request: tools/call, params: {name: scan_links}, http: {close: true}}\n\
        - {request: tools/list, http: {headers: {Mcp-Method: null}}, \
           expect: {/error/code: -32020}}\n";
    std::fs::write(&script, steps).unwrap();
    let report = report(&["replay", script.path().to_str().unwrap(), "--url", &served.url]);
    assert_eq!(findings(&report), [""; 0]);
    assert_eq!(report["run"]["observations"][0]["expectation-failed"], 1);
}

#[test]
fn running_calls_are_cancelled_last_since_that_may_break_the_server_for_good() {
    let served = Served::fixture("--http", &[], &[]);
    let relay = Relay::to(&served.url, |_| None);
    let options = ["--revision", "2025-11-25", "--call", "none", "--call", "scan_links"];
    report(&[&["--url", &relay.url()], &options[..]].concat());
    let traffic = relay.text();
    let (_, after_invalid_input) = traffic.split_once(r#"{"requestid":{"id":1}}"#).unwrap();
    // The probe begins by cancelling an answered request beside the running one.
    let (between, _) = after_invalid_input.split_once("the user pressed stop").unwrap();
    assert!(between.contains("delete /"), "it has no session of its own");
}

#[test]
fn a_run_whose_every_call_is_turned_away_is_no_pass() {
    let served = Served::fixture("--http", &[], &[]);
    for (method, status) in
        [("tools/call", "401 No"), ("tools/call", "503 No"), ("tools/list", "403 No")]
    {
        let relay = Relay::to(&served.url, move |request| {
            response(status, "", "").filter(|_| request.contains(method))
        });
        let report = report(&["--url", &relay.url(), "--revision", "2025-11-25"]);
        assert_eq!(report["verdict"], "untested", "{:?}", findings(&report));
        assert_has(report["servers"][0]["untested"]["cause"].as_str().unwrap(), &status[..3]);
    }
}

#[test]
fn a_later_redirect_within_the_origin_is_followed() {
    let served = Served::fixture("--http", &[], &[]);
    let relay = Relay::to(&served.url, |request| {
        let is_moved = request.contains("Mcp-Session-Id") && !request.contains(" /mcp/ ");
        response("307 Temporary Redirect", "Location: /mcp/\r\n", "").filter(|_| is_moved)
    });
    let report = check_briefly(&relay.url(), &[]);
    assert_eq!((findings(&report), &report["verdict"]), (Vec::new(), &"pass".into()));
    assert_has(&relay.text(), "delete /mcp/ ");
}

#[test]
fn a_later_redirect_to_another_origin_is_neither_followed_nor_blamed() {
    let (served, other) = (Served::fixture("--http", &[], &[]), Relay::answering(|_| None));
    let location = format!("Location: {}\r\n", other.url());
    let relay = Relay::to(&served.url, move |request| {
        response("307 Temporary Redirect", &location, "")
            .filter(|_| request.contains("prompts/get"))
    });
    let report = check_briefly(&relay.url(), &[]);
    assert_eq!(errors(&report), [""; 0]);
    assert_has(&report["servers"][0]["gaps"].to_string(), "another origin");
    assert_eq!(other.text(), "");
}

#[test]
fn heads_are_read_and_written_as_fetch_does() {
    let served = Served::fixture("--http", &[], &[]);
    let odd = format!("Allow: POST,\r\n  DELETE\r\nVary : *\r\n{}", "Link: <a>\r\n".repeat(200));
    let relay = Relay::to(&served.url, move |request| {
        response("405 Method Not Allowed", &odd, "").filter(|_| request.starts_with("GET"))
    });
    assert_eq!(findings(&check_briefly(&relay.url(), &[])), [""; 0]);
    let is_padded = |line: &str| line.contains(":  ") || line.ends_with([' ', '\t']);
    let text = relay.text();
    assert!(!text.lines().filter(|line| line.starts_with("mcp-")).any(is_padded));
}

#[test]
fn a_server_that_conforms_passes_on_disconnects_and_leaves_no_word_of_ended_sessions() {
    let served = Served::fixture("--http", &[], &[]);
    let server = &report(&["--url", &served.url, "--call", "scan_links"])["servers"][0];
    assert!(!server["gaps"].to_string().contains("ended a session"));
    assert_eq!(outcome(server, "http.disconnect-is-not-cancellation", "2025-11-25"), "passed");
    assert_eq!(outcome(server, "http.nothing-after-disconnect", "2026-07-28"), "not-observed");
    assert_eq!(outcome(server, "http.bind-to-loopback", "2025-11-25"), "not-observed");
}

#[test]
fn our_first_contact_does_not_take_the_only_place_of_a_server() {
    let served = Served::fixture("--http", &[], &[]);
    let is_taken = AtomicBool::new(false);
    let relay = Relay::to(&served.url, move |request| {
        is_taken.fetch_and(!request.starts_with("DELETE"), Ordering::Relaxed);
        if request.contains(r#""method":"initialize""#) {
            response("503 Busy", "", "").filter(|_| is_taken.swap(true, Ordering::Relaxed))
        } else {
            let is_outside =
                request.starts_with("POST") && !request.to_lowercase().contains("mcp-session-id");
            response("400 No", "", "").filter(|_| is_outside)
        }
    });
    let report = check_briefly(&relay.url(), &[]);
    assert_eq!(report["verdict"], "pass", "{:?}", findings(&report));
}

#[test]
fn sessions_that_the_server_ends_use_up_no_relaunches() {
    let served = Served::fixture("--http", &[], &[]);
    let uses = Mutex::new(HashMap::<String, u32>::new());
    let relay = Relay::to(&served.url, move |request| {
        let request = request.to_lowercase();
        let id = request.lines().find_map(|line| line.strip_prefix("mcp-session-id: "))?;
        let mut uses = uses.lock().unwrap();
        let count = uses.entry(id.to_owned()).or_default();
        *count += 1;
        response("404 Not Found", "", "").filter(|_| *count > 30)
    });
    let report = check_briefly(&relay.url(), &["--limit", "relaunches=1"]);
    let gaps = report["servers"][0]["gaps"].to_string();
    assert_has(&gaps, "ended a session before we did");
    assert!(!gaps.contains("did not run"), "{gaps}");
    assert_eq!(findings(&report), [""; 0]);
}
