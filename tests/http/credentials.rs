//! Tokens: what is said without a good one, where they go, and where they never show.

use crate::mock::{Relay, response};
use crate::support::*;
use crate::{BRIEF, assert_has, check_briefly, reason};

const TOKEN: &str = "tk-0d6b8a1c9e7f2435";
const HEADER: [&str; 2] = ["--header", "Authorization: Bearer tk-0d6b8a1c9e7f2435"];

#[test]
fn without_a_good_token_only_the_refusal_is_checked() {
    let served =
        Served::fixture("--http", &["--token", TOKEN, "--fault", "metadata-servers-empty"], &[]);
    for (options, cause) in [
        (&[][..], "without a bearer token"),
        (&["--header", "Authorization: Bearer stale"], "refused the token"),
    ] {
        let report = check_briefly(&served.url, options);
        assert_has(&reason(&report), cause);
        assert_eq!(findings(&report), ["error resource-metadata-invalid: server"]);
    }
}

#[test]
fn a_protected_server_that_conforms_has_no_finding() {
    for mode in ["--http", "--sse"] {
        let served = Served::fixture(mode, &["--token", TOKEN], &[]);
        let report = check_briefly(&served.url, &HEADER);
        assert_eq!(findings(&report), [""; 0]);
        assert!(report["run"]["observations"][0]["invalid-token-status"].as_u64() > Some(0));
    }
}

#[test]
fn nothing_goes_to_another_origin() {
    let other = Relay::answering(|_| response("200 OK", "", ""));
    let url = other.url();
    let endpoint = format!("event: endpoint\ndata: {url}\n\n");
    for (post, get) in [
        (response("307 Temporary Redirect", &format!("Location: {url}\r\n"), ""), None),
        (
            response(
                "401 Unauthorized",
                &format!("WWW-Authenticate: Bearer resource_metadata=\"{url}\"\r\n"),
                "",
            ),
            response("404 Not Found", "", ""),
        ),
        (
            response("405 Method Not Allowed", "", ""),
            response("200 OK", "Content-Type: text/event-stream\r\n", &endpoint),
        ),
    ] {
        let server =
            Relay::answering(
                move |request| if request.starts_with("GET") { get.clone() } else { post.clone() },
            );
        reason(&check_briefly(&server.url(), &HEADER));
    }
    assert!(other.written.lock().unwrap().is_empty());
}

#[test]
fn an_obtained_token_is_used_and_shows_nowhere() {
    let served = Served::fixture("--http", &["--token", TOKEN, "--fault", "token-echoed"], &[]);
    let folder = tempfile::tempdir().unwrap();
    let run = |secret: &str| {
        let mut command = product();
        command
            .args(["--url", &served.url, "--token-url", &served.url.replace("/mcp", "/token")])
            .args(BRIEF);
        command.args([
            "--client-id",
            "fixture",
            "--client-secret-env",
            "CLIENT",
            "--verbose",
            "--reproducers",
        ]);
        let output = command.arg(folder.path()).env("CLIENT", secret).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (code, said) = run("not-the-secret");
    assert_eq!(code, Some(2));
    assert_has(&said, "invalid_client");

    let (code, mut said) = run("fixture-secret");
    assert_eq!(code, Some(1));
    said.extend(
        folder
            .path()
            .read_dir()
            .unwrap()
            .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()),
    );
    assert_has(&said, "${ACCESS_TOKEN}");
    assert!(!said.contains(TOKEN) && !said.contains("fixture-secret"));
}

/// What is said of a token endpoint that gives these answers, and what it was sent.
fn refused_by_issuer(answer: fn(&str) -> &'static str, options: &[&str]) -> (String, Vec<String>) {
    let issuer = Relay::answering(move |request| response("400 Bad Request", "", answer(request)));
    let mut command = product();
    command.args(["--url", &issuer.url(), "--token-url", &issuer.url(), "--format", "json"]);
    command.args(["--client-id", "ci", "--client-secret-env", "CLIENT"]).args(options);
    let output = command.env("CLIENT", "s3cr3t-0f-the-client").output().unwrap();
    let sent = issuer.written.lock().unwrap().iter().map(|(_, piece)| piece.clone()).collect();
    (reason(&serde_json::from_slice(&output.stdout).unwrap()), sent)
}

#[test]
fn the_issuers_own_reason_is_told() {
    const SCOPE: &str = r#"{"error":"invalid_scope","error_description":"No scope is called x"}"#;
    const CLIENT: &str = r#"{"error":"invalid_client"}"#;
    let (said, sent) = refused_by_issuer(|_| SCOPE, &[]);
    assert_has(&said, "invalid_scope");
    assert_has(&said, "No scope is called x");
    assert_eq!(sent.len(), 1);

    let wants_body =
        |request: &str| if request.contains("client_secret=") { SCOPE } else { CLIENT };
    assert_has(&refused_by_issuer(wants_body, &[]).0, "No scope is called x");
}

#[test]
fn the_resource_can_be_changed_or_left_out() {
    let sent = |options| refused_by_issuer(|_| "{}", options).1.concat();
    assert_has(&sent(&[]), "resource=http%3A%2F%2F127.0.0.1");
    assert_has(&sent(&["--resource", "api://notes"]), "resource=api%3A%2F%2Fnotes");
    assert!(!sent(&["--resource", "none"]).contains("resource"));
}

#[test]
fn a_second_users_token_is_tried_on_a_task_and_shows_nowhere() {
    const OTHER: &str = "tk-77c1e04b9a3d6f58";
    let served = Served::fixture("--http", &["--token", TOKEN, "--fault", "token-unchecked"], &[]);
    let relay = Relay::to(&served.url, |_| None);
    let mut command = product();
    command.args(["--url", &relay.url(), "--revision", "2025-11-25", "--verbose"]).args(HEADER);
    let output = command.args(["--other-token-env", "OTHER"]).env("OTHER", OTHER).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_has(&said, "error[task-of-another-user]");
    assert_has(&relay.text(), OTHER);
    assert!(!said.contains(OTHER));
}

#[test]
fn a_second_user_needs_a_first_and_a_token_of_its_own() {
    let server = Relay::answering(|_| None);
    for (options, cause) in [(&[][..], "give the first"), (&HEADER, "the same token")] {
        let mut command = product();
        command.args(["--url", &server.url(), "--other-token-env", "OTHER"]).args(options);
        let run = command.env("OTHER", TOKEN).assert().code(2);
        assert_has(&String::from_utf8_lossy(&run.get_output().stderr), cause);
    }
    assert_eq!(server.text(), "");
}
