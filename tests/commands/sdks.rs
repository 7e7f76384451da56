//! Ordinary servers on real SDKs get a verdict, and no error.

use crate::support::*;

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn no_ordinary_server_has_an_error() {
    for_each(sdk_servers(), |server| {
        let report =
            report(&[&["--call", "all", "--timeout", "90s", "--"], &argv(&server)[..]].concat());
        let tested = &report["servers"][0];
        let revisions = tested["revisions"].as_object().unwrap().len();
        let one_worked =
            tested["tools"].as_array().unwrap().iter().any(|tool| tool["status"] == "succeeded");
        if report["verdict"] == "pass" && revisions >= 4 && one_worked && tested["sdk"].is_string()
        {
            return Ok(());
        }
        let (name, sdk, untested) = (&server["name"], &tested["sdk"], &tested["untested"]);
        Err(format!("{name} on {sdk}: {revisions} revisions, {:?} {untested}", errors(&report)))
    });
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn without_a_sandbox_a_tutorial_server_is_told_how_to_have_its_tools_called() {
    let notes = sdk_server("notes");
    let run = product()
        .args(["--revision", "2025-11-25", "--sandbox=off", "--timeout", "90s", "--"])
        .args(argv(&notes))
        .assert()
        .success();
    let text = String::from_utf8_lossy(&run.get_output().stdout).into_owned();
    assert!(text.contains("--call get_note --call search_notes"), "{text}");
    assert!(text.trim_end().ends_with("3 of 3 tools not called"), "{text}");
    assert!(text.lines().count() <= 30, "the SDK's own habits must not fill the screen:\n{text}");
}
