//! A URL that leads to no server gets its cause named, and one that does is tested.

use serde_json::Value;

use crate::mock::{Relay, authority, free_port, response};
use crate::support::*;
use crate::{BRIEF, assert_has, check_briefly, outcome, reason};

fn launched(port: u16, command: &[&str]) -> Value {
    let url = format!("http://127.0.0.1:{port}/mcp");
    check_briefly(&url, &[&["--"], command].concat())
}

#[test]
fn a_conforming_server_has_no_finding_on_either_transport() {
    for (mode, transport) in [("--http", "streamable-http"), ("--sse", "sse")] {
        let served = Served::fixture(mode, &[], &[]);
        let report = report(&["--url", &served.url, "--call", "all"]);
        assert_eq!(findings(&report), [""; 0]);
        assert_eq!(report["servers"][0]["transport"], transport);
        assert!(report["servers"][0]["revisions"].as_object().unwrap().len() >= 4);
    }
}

#[test]
fn a_server_without_a_handshake_is_tested_in_one_session_at_a_time() {
    let served = Served::fixture("--http", &["--oddity", "stateless-only"], &[]);
    let report = report(&["--url", &served.url, "--call", "none"]);
    assert_eq!(report["verdict"], "pass");
    assert_eq!(report["servers"][0]["revisions"].as_object().unwrap().len(), 1);
}

#[test]
fn a_closed_port_is_named() {
    let url = format!("http://127.0.0.1:{}/mcp", free_port());
    assert_has(&reason(&check_briefly(&url, &[])), "nothing listens on 127.0.0.1");
}

#[test]
fn a_wrong_path_comes_with_the_url_to_try() {
    for mode in ["--http", "--sse"] {
        let served = Served::fixture(mode, &[], &[]);
        let said = reason(&check_briefly(&format!("http://{}/", authority(&served.url)), &[]));
        assert_has(&said, "HTTP 404");
        assert_has(&said, &format!("--url {}", served.url));
    }
}

#[test]
fn what_answers_in_place_of_a_server_is_named() {
    let stream =
        Some("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: hello\n\n".to_owned());
    for (answer, cause) in [
        (response("200 OK", "Content-Type: text/html\r\n", "<html></html>"), "a web page"),
        (
            response("200 OK", "Content-Type: application/json\r\n", "{\"up\":true}"),
            "other than JSON-RPC",
        ),
        (response("502 Bad Gateway", "", ""), "HTTP 502"),
        (response("302 Found", "Location: /login\r\n", ""), "turns a POST into a GET"),
        (response("307 Temporary Redirect", "Location: /mcp\r\n", ""), "redirects more than"),
        (response("429 Too Many Requests", "Retry-After: 3600\r\n", ""), "rate limit"),
        (Some("SSH-2.0-Example\r\n".to_owned()), "no HTTP response"),
        (stream, "no usable reply"),
    ] {
        let server = Relay::answering(move |_| answer.clone());
        assert_has(&reason(&check_briefly(&server.url(), &[])), cause);
    }
}

#[test]
fn a_private_authority_is_trusted_only_when_named() {
    let served = Served::fixture("--http", &[], &[]);
    let (relay, certificate) = Relay::with_tls(&served.url);
    let url = relay.url().replace("http:", "https:");
    assert_has(&reason(&check_briefly(&url, &[])), "is not trusted");
    assert_eq!(relay.text(), "");

    let file = tempfile::NamedTempFile::new().unwrap();
    let options = ["--ca-file", file.path().to_str().unwrap()];
    assert_has(&reason(&check_briefly(&url, &options)), "holds no certificate");
    std::fs::write(&file, certificate).unwrap();
    let proxy = Relay::to(&url, |_| None);
    let mut command = product();
    command.args(["--url", &url]).args(BRIEF).args(options);
    command
        .env("NO_PROXY", "")
        .env("HTTPS_PROXY", format!("http://me:pw@{}", proxy.address))
        .assert()
        .success();
    assert_has(&proxy.text(), &format!("connect {} ", relay.address));
    assert_has(&proxy.text(), "proxy-authorization: basic");
    assert!(!relay.text().contains("proxy-authorization"));
}

#[test]
fn a_proxy_that_fails_is_named() {
    let (proxy, server) =
        (Relay::answering(|_| response("502 Bad Gateway", "", "")), Relay::answering(|_| None));
    let mut command = product();
    command
        .args(["--url", &server.url()])
        .env("NO_PROXY", "")
        .env("HTTP_PROXY", format!("http://{}", proxy.address));
    let run = command.assert().code(2);
    assert_has(&String::from_utf8_lossy(&run.get_output().stdout), "NO_PROXY");
    assert_has(&proxy.text(), &format!("post {} ", server.url()));
}

#[test]
fn a_launched_server_is_awaited_and_stopped() {
    let port = free_port();
    let report = launched(port, &[fixture(), "--http", &port.to_string()]);
    assert_eq!(report["verdict"], "pass");
    let binding = outcome(&report["servers"][0], "http.bind-to-loopback", "2025-11-25");
    assert_eq!(binding, if cfg!(target_os = "linux") { "passed" } else { "not-observed" });
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn a_reproducer_relies_on_nothing_that_earlier_sessions_left_in_a_launched_server() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port().to_string());
    let (folder, url) = (folder.path().to_str().unwrap(), format!("http://127.0.0.1:{port}/mcp"));
    let server = ["--url", &url, "--", fixture(), "--http", &port, "--fault", "second-call"];
    let check = ["--revision", "2026-07-28", "--call", "none", "--call", "list_tags"];
    for options in [&[&check[..], &["--reproducers", folder]].concat(), &vec!["replay", folder]] {
        let found = findings(&report(&[&options[..], &server].concat()));
        assert_eq!(found, ["error output-schema-mismatch: tool list_tags"], "{options:?}");
    }
}

#[test]
fn a_launch_that_fails_is_explained() {
    let other = Relay::answering(|_| response("200 OK", "", ""));
    let url = format!("http://{}/mcp", other.address);
    let taken = check_briefly(&url, &["--sandbox=off", "--", fixture()]);
    assert_has(&reason(&taken), "already in use");
    assert_eq!(other.text(), "");
    assert_has(
        &reason(&launched(free_port(), &[fixture(), "--no-such-option"])),
        "exited with status",
    );
}
