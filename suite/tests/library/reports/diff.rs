use mcp_conform_suite::diff::diff;
use mcp_conform_suite::report::{CannotTest, Server};

use super::*;

/// The changes between two servers, each behind `!` if it is breaking.
fn changes(old: Value, new: Value) -> Vec<String> {
    let [old, new] =
        [old, new].map(|server| changed(report(&[]), |it| it.servers = vec![from(server)]));
    let found = diff(&old, &new);
    assert_eq!(found.regression, found.changes.iter().any(|change| change.breaking));
    let lines = found.changes.into_iter().map(|change| {
        format!("{}{}: {}", if change.breaking { "!" } else { "" }, change.subject, change.message)
    });
    lines.collect()
}

#[test]
fn only_a_new_failing_finding_is_a_regression() {
    let old = report(&[finding("r", "warning", "tool a")]);
    let now = |finding| diff(&old, &report(&[finding]));
    assert!(now(finding("r", "warning", "tool a")).is_empty());
    assert!(now(finding("r", "error", "tool a")).regression);
    let moved = now(finding("r", "warning", "tool b"));
    assert_eq!((moved.regression, moved.new.len(), moved.fixed.len()), (false, 1, 1));
}

#[test]
fn a_finding_of_a_tool_that_was_not_called_is_lost_coverage_and_no_fix() {
    let old = report(&[finding("r", "error", "tool a")]);
    let new = changed(report(&[]), |new| new.servers[0].tools[0] = tool("a", "not-allowed"));
    let found = diff(&old, &new);
    assert_eq!((found.regression, found.fixed.len(), found.unchecked.len()), (false, 0, 1));
    assert_eq!(found.changes[0].message, "no longer called");
}

#[test]
fn a_tool_that_no_longer_succeeds_is_a_regression_if_its_success_was_sure() {
    let new = changed(report(&[]), |new| new.servers[0].tools[0] = tool("a", "never-succeeded"));
    assert!(diff(&report(&[]), &new).regression);
    let released = diff(&changed(report(&[]), |old| old.run.strict_success = false), &new);
    assert_eq!((released.regression, released.changes.len()), (false, 1));
}

#[test]
fn a_server_that_no_longer_starts_is_one_regression() {
    let dead = Server { untested: Some(CannotTest::new("it exited")), ..Server::default() };
    let [alive, dead] = [json!(report(&[]).servers[0]), json!(dead)];
    assert_eq!(
        changes(alive.clone(), dead.clone()),
        ["!server: can no longer be tested: it exited"]
    );
    assert_eq!(changes(dead, alive), ["server: could not be tested before: it exited"]);
}

#[test]
fn a_partial_run_loses_nothing() {
    let new = changed(report(&[]), |new| {
        (new.run.command, new.servers[0].tools) = ("replay".into(), vec![])
    });
    let found = diff(&report(&[]), &new);
    assert!(found.is_empty() && found.notes.len() == 1);
}

#[test]
fn revisions_capabilities_and_reactions() {
    let old = json!({
        "revisions": { "2025-06-18": {}, OLD: {
            "experimental": {}, "logging": {}, "prompts": {},
            "tools": { "listChanged": true }, "resources": { "subscribe": false },
        } },
        "behaviour": { "unknown method": { OLD: "error -32602" }, "ping": { OLD: "result" } },
    });
    let new = json!({
        "revisions": { NEW: {}, OLD: { "tools": {}, "resources": {}, "tasks": { "list": {} } } },
        "behaviour": { "unknown method": { OLD: "error -32601" }, "ping": { OLD: "result", NEW: "error" } },
    });
    let expected = [
        "!revision 2025-06-18: no longer spoken",
        "!capability logging: no longer declared",
        "revision 2026-07-28: now spoken",
        "capability experimental: no longer declared",
        "capability prompts: no longer declared",
        "capability tasks: now declared",
        "capability tools.listChanged: no longer declared",
        "unknown method: error -32602 → error -32601",
    ];
    assert_eq!(changes(old, new), expected);
}

#[test]
fn tools_and_prompts_that_came_went_or_changed() {
    let described =
        |definition: Value| json!({ "name": "b", "status": "succeeded", "definition": definition });
    let old = json!({
        "tools": [tool("a", "succeeded"), described(json!({ "name": "b", "outputSchema": {}, "_meta": { "at": 1 } }))],
        "prompts": [{ "name": "p", "arguments": [{ "name": "x" }, { "name": "y" }] }],
    });
    let new = json!({
        "tools": [
            described(json!({ "name": "b", "annotations": { "readOnlyHint": true }, "_meta": { "at": 2 } })),
            tool("c", "succeeded"),
        ],
        "prompts": [{ "name": "p", "arguments": [{ "name": "x", "required": true }, { "name": "z" }] }],
    });
    let expected = [
        "!tool a: removed",
        "!tool b: no longer has an output schema",
        "!prompt p: argument `x`: now required",
        "!prompt p: argument `y`: removed",
        "tool b: `readOnlyHint` none → true",
        "tool c: added",
        "prompt p: argument `z`: added",
    ];
    assert_eq!(changes(old, new), expected);
}

#[test]
fn resources_that_are_data_may_come_and_go() {
    let listing = |uris: &[&str]| {
        let resources = uris.iter().map(|uri| json!({ "uri": uri, "size": uris.len() }));
        let templates = json!([{ "uriTemplate": "notes://note/{title}" }]);
        json!({ "resources": resources.collect::<Value>(), "resource_templates": templates })
    };
    let old = listing(&["app://config", "run://3f2a-beef/log", "notes://note/milk"]);
    let same = listing(&["app://config", "run://77c0-19ab/log", "notes://note/eggs"]);
    assert_eq!(changes(old.clone(), same), [""; 0]);
    assert_eq!(
        changes(old.clone(), listing(&["app://config", "run://1-2/log"])),
        ["resources: 3 → 2 listed"]
    );
    assert_eq!(changes(old, listing(&["run://1-2/log"])), ["!resource app://config: removed"]);
}

#[test]
fn a_requirement_that_is_no_longer_observed_is_lost_coverage() {
    let with = |outcome: &str| json!({ "requirements": [{ "id": "q", "level": "MUST", "summary": "s", "outcomes": { OLD: outcome } }] });
    assert_eq!(
        changes(with("passed"), with("not-observed")),
        ["requirement q: no longer observed"]
    );
    assert_eq!(changes(with("passed"), with("not-applicable")), [""; 0]);
    assert_eq!(changes(with("not-observed"), with("not-observed")), [""; 0]);
}

#[test]
fn a_breaking_change_is_noted_unless_the_version_announces_it() {
    for (then, now, noted) in [
        ("1.2.0", "1.2.0", true),
        ("1.2.0", "1.3.0", true),
        ("0.2.0", "0.2.1", true),
        ("1.2.0", "v2.0.0-rc.1", false),
        ("0.2.0", "0.3.0", false),
        ("0.9.0", "1.0.0", false),
        ("2025.1.1", "2025.2.1", false),
    ] {
        let old = changed(report(&[]), |old| old.servers[0].version = Some(then.into()));
        let mut new = changed(report(&[]), |new| new.servers[0].version = Some(now.into()));
        assert!(diff(&old, &new).notes.is_empty());
        new.servers[0].tools.pop();
        assert_eq!(diff(&old, &new).notes.len(), usize::from(noted), "{then} to {now}");
    }
}
