//! A user's script is judged like our own probes, whatever words it uses.

use crate::support::*;

/// The rules that fail when the fixture, with this fault, is sent this one step.
fn broken_by(fault: &str, step: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("own.yaml");
    std::fs::write(&script, format!("steps:\n  - {step}\n")).unwrap();
    let report = check_fixture(&["replay", script.to_str().unwrap()], &["--fault", fault]);
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|finding| finding["rule"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn any_text_that_is_not_json_is_owed_a_parse_error() {
    assert_eq!(broken_by("malformed-json-ignored", "raw: hello"), ["no-reply-to-invalid-request"]);
}

#[test]
fn a_wrong_refusal_of_any_unlisted_name_is_found() {
    let tool = "{request: tools/call, params: {name: nope, arguments: {}}}";
    assert_eq!(broken_by("unknown-tool-wrong-code", tool), ["unknown-tool-not-protocol-error"]);
    let prompt = "{request: prompts/get, params: {name: nope}}";
    assert_eq!(broken_by("unknown-prompt-wrong-code", prompt), ["unknown-prompt-mishandled"]);
    let read = "{request: resources/read, params: {uri: 'nope://none'}}";
    assert_eq!(broken_by("missing-resource-wrong-code", read), ["missing-resource-code"]);
}

#[test]
fn a_success_counts_only_for_a_name_that_was_made_up() {
    let call = |name: &str, more: &str| {
        let step =
            format!("{{request: tools/call, params: {{name: {name}, arguments: {{}}}}{more}}}");
        broken_by("unknown-tool-succeeds", &step)
    };
    assert_eq!(call("hidden", ""), [""; 0]);
    assert_eq!(call("nope", ", made-up: {name: nope}"), ["unknown-tool-accepted"]);
    // As the first release wrote its reproducers.
    assert_eq!(call("mcp-conform-missing-tool", ""), ["unknown-tool-accepted"]);
}
