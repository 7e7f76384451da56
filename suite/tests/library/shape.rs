//! What the shape model says, and the tasks extension, which has no official schema here.

use mcp_conform_suite::revision::Revision::{self, *};
use mcp_conform_suite::shape;
use serde_json::{Value, json};

fn messages(method: &str, revision: Revision, result: Value) -> Vec<String> {
    shape::result(method, revision, &result).into_iter().map(|found| found.message).collect()
}

#[test]
fn reports_each_defect_once_and_blames_the_named_variant() {
    let content = json!([
        {"type": "image", "data": ""},
        {"type": "audio", "data": "", "mimeType": "audio/wav"},
        {"type": "json"},
        {"type": "resource", "resource": {"uri": "a:b"}},
        {"type": "text", "text": "", "annotations": {"priority": 2}},
        "hello",
    ]);
    assert_eq!(
        messages("tools/call", V20241105, json!({"content": content, "isError": null})),
        [
            "`isError` is null, but must be left out or be a boolean",
            "`content[0].mimeType` is missing",
            r#"`content[1].type` is "audio", which revision 2024-11-05 does not have"#,
            r#"`content[2].type` is "json", but must be "text", "image" or "resource""#,
            "`content[3].resource` has neither `text` nor `blob`",
            "`content[4].annotations.priority` is 2, but must be a number from 0 to 1",
            "`content[5]` is a string, but must be an object",
        ]
    );
    assert_eq!(
        messages("tools/list", V20260728, json!([])),
        ["the result is an array, but must be an object"]
    );
}

#[test]
fn stops_at_twenty() {
    assert_eq!(messages("tools/list", V20251125, json!({"tools": vec![1; 500]})).len(), 20);
}

#[test]
fn absent_params_are_one_mismatch_where_they_are_needed() {
    let call = |method| shape::client_call(method, V20251125, None).unwrap();
    assert_eq!(call("tools/list"), []);
    assert_eq!(
        call("initialize").iter().map(|found| &found.message).collect::<Vec<_>>(),
        ["`params` is missing"]
    );
}

fn task(result_type: &str, status: &str) -> Value {
    json!({"resultType": result_type, "taskId": "t", "status": status, "createdAt": "", "lastUpdatedAt": "", "ttlMs": null})
}

#[test]
fn the_result_type_must_suit_the_method() {
    assert!(messages("tools/call", V20260728, task("task", "completed")).is_empty());
    assert_eq!(
        messages("prompts/get", V20260728, task("task", "working")),
        [r#"`resultType` is "task", but must be "complete" or "input_required""#]
    );
    assert_eq!(
        messages(
            "tools/list",
            V20260728,
            json!({"resultType": "input_required", "requestState": ""})
        ),
        [r#"`resultType` is "input_required", but must be "complete""#]
    );
}

#[test]
fn a_polled_task_carries_the_payload_of_its_status() {
    for (status, payload) in
        [("completed", "result"), ("failed", "error"), ("input_required", "inputRequests")]
    {
        let mut task = task("complete", status);
        assert_eq!(
            messages("tasks/get", V20260728, task.clone()),
            [format!("`{payload}` is missing")]
        );
        task[payload] = json!({});
        assert_eq!(shape::server_call("notifications/tasks", V20260728, Some(&task)), Some(vec![]));
    }
}
