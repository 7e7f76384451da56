use serde_json::{Value, json};

use super::template::{compact, quote};
use super::*;
use crate::secrets::Secrets;

fn mistake(text: &str) -> String {
    Script::parse(text).unwrap_err().to_string()
}

#[test]
fn each_embedded_script_says_what_it_is_about_and_survives_writing() {
    for (name, script) in Script::embedded() {
        assert!(!script.about.is_empty() && !script.steps.is_empty(), "{name}");
        let again = Script::parse(&script.to_yaml(&Secrets::default()).unwrap()).unwrap();
        assert_eq!(again.steps.len(), script.steps.len(), "{name}");
    }
}

#[test]
fn a_mistake_has_its_line_and_column() {
    for (step, cause) in [
        ("requst: ping", "unknown field `requst`"),
        ("{request: ping, raw: x}", "exactly one of"),
        ("hex: 7", "pairs of hexadecimal digits"),
        ("raw: '${x'", "never closed"),
        ("raw: '${99999999999*x}'", "more than 64 MiB"),
        ("list: tool", "they are tools, prompts"),
        ("await: nobody", "neither the name of an earlier step"),
        ("{request: ping, expect: {result: 1}}", "not a pointer"),
        ("{notify: a/b, capture: {x: /id}}", "gets no reply"),
    ] {
        let message = mistake(&format!("steps:\n  - request: ping\n  - {step}\n"));
        assert!(message.contains(cause) && message.contains("line 3, column"), "{message}");
    }
    assert!(mistake("reproduces: {rule: nope, subject: x}").contains("line 1, column"));
}

#[test]
fn awkward_values_survive_writing() {
    let texts =
        ["no", "010", "1e3", "~", "", " a", "a\n", "\0\u{7f}\u{85}\u{feff}\u{ffff}", "- a: #"];
    let params = json!({"texts": texts, "<<": {}, "1": [[], null, 1.0, 1e300, -0.0, u64::MAX]});
    let steps = vec![Body::Request { method: "a/b".into(), params, id: Some("7".into()) }.into()];
    let script = Script { steps, ..Script::default() };
    assert_eq!(Script::parse(&script.to_yaml(&Secrets::default()).unwrap()).unwrap(), script);
}

#[test]
fn quoted_bytes_come_back_as_they_were() {
    let variables = Variables(&|name| (name == SCRATCH).then(|| "/new".into()));
    let long = ["$", &"ab".repeat(500), "{", &"}".repeat(200)].concat();
    for bytes in [&b"${x} $${ \xFF$\xFE{"[..], long.as_bytes()] {
        assert_eq!(variables.bytes(&compact(&quote(bytes, "/old"))).unwrap(), bytes);
    }
    assert_eq!(compact(&"笔".repeat(99)), "${99*笔}");
    assert_eq!(variables.text(&quote(b"$/old/a", "/old")).unwrap(), "$/new/a");
}

#[test]
fn a_lone_variable_keeps_its_type() {
    let variables = Variables(&|name| (name == "n").then(|| 7.into()));
    assert_eq!(variables.value(&json!(["${n}", "#${n}"])).unwrap(), json!([7, "#7"]));
    assert_eq!(variables.value(&json!("${m}")).unwrap_err(), "`${m}` has no value");
}

#[test]
fn a_secret_is_written_as_its_variable() {
    let secrets = Secrets::new([("API_KEY".into(), "nk-5f1e9c2a7b3d".into())], []);
    let script = Script::parse("steps: [{raw: 'key nk-5f1e9c2a7b3d'}]").unwrap();
    assert!(script.to_yaml(&secrets).unwrap().contains("key ${API_KEY}"));
}

#[test]
fn a_pointer_goes_on_into_text() {
    let reply = json!({"json": r#"{"id": 4}"#, "prose": "Saved as note-17."});
    assert_eq!(find(&reply, "/json/id"), Some(4.into()));
    assert_eq!(find(&reply, "/prose/2"), Some("note-17".into()));
    assert_eq!(find(&reply, "/prose/3"), None);
}

#[test]
fn an_expectation_names_only_what_matters() {
    let found = json!({"n": 1.0, "text": "not found", "items": [{"a": 1, "b": 2}]});
    let holds = |expected: Value| meets(Some(&found), &expected).unwrap();
    assert!(holds(json!({"n": 1, "gone": null, "items": [{"a": 1}]})));
    assert!(holds(json!({"text": {"$contains": "found"}, "items": {"$contains": {"b": 2}}})));
    assert!(holds(json!({"n": {"$present": true}, "gone": {"$not": true}})));
    assert!(!holds(json!({"items": []})) && !holds(json!({"gone": {"$present": true}})));
}

#[test]
fn a_kept_step_keeps_the_one_that_captures_for_it() {
    let script = Script::parse(
        "steps:
          - {request: a, capture: {x: /result/x, y: /result/y}}
          - {request: b, params: {y: '${y}'}}
          - {request: c, params: {x: '${x}'}}",
    );
    let kept = Script::parse(
        "steps: [{request: a, capture: {x: /result/x}}, {request: c, params: {x: '${x}'}}]",
    );
    assert_eq!(script.unwrap().keeping([2]), kept.unwrap());
}

#[test]
fn a_step_is_kept_with_the_request_that_it_cancels_or_continues() {
    let script = Script::parse(
        "steps:
          - { request: ping, id: 7 }
          - { request: tools/call, params: { name: book } }
          - { request: tools/call, params: { name: look } }
          - { notify: notifications/cancelled, params: { requestId: 7 } }
          - { request: tools/call, params: { name: book, requestState: altered } }",
    )
    .unwrap();
    for (chosen, kept) in [(3, [0, 3]), (4, [1, 4])] {
        assert_eq!(script.keeping([chosen]).steps, kept.map(|index| script.steps[index].clone()));
    }
}
