//! When a tool has done its job, and when a server's tools count as not tested.

use mcp_conform_suite::judge::Results;
use serde_json::{Value, json};

const OPENING: &str = r#"transcript 1
session
> {"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c","version":"1"}}}
< {"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}}
> {"jsonrpc":"2.0","method":"notifications/initialized"}
> {"jsonrpc":"2.0","id":2,"method":"tools/list"}
"#;

/// Each reply is to a call of a tool of its own.
fn unusable(replies: &[Value]) -> Option<String> {
    let tool = |index| json!({"name": format!("t{index}"), "inputSchema": {"type": "object"}});
    let tools = Vec::from_iter((0..replies.len()).map(tool));
    let mut text =
        format!("{OPENING}< {}\n", json!({"jsonrpc": "2.0", "id": 2, "result": {"tools": tools}}));
    for (id, (tool, reply)) in (3..).zip(tools.iter().zip(replies)) {
        let params = json!({"name": tool["name"], "arguments": {"city": "Sample"}});
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
        let mut reply = reply.clone();
        (reply["jsonrpc"], reply["id"]) = ("2.0".into(), id.into());
        text += &format!("> {request}\n< {reply}\n");
    }
    Results::of(&text.parse().unwrap(), &mut |_| {}).unusable_tools().map(|reason| reason.cause)
}

fn result(text: &str, is_error: bool) -> Value {
    json!({"result": {"content": [{"type": "text", "text": text}], "isError": is_error}})
}

#[test]
fn a_server_that_turns_every_call_away_is_not_tested() {
    let error = json!({"error": {"code": -32603, "message": "the store is closed"}});
    for reply in
        [error, result("the store is closed", true), result("Error: the store is closed", false)]
    {
        assert!(unusable(std::slice::from_ref(&reply)).unwrap().contains("the store is closed"));
        assert_eq!(unusable(&[reply, result("12 degrees", false)]), None);
    }
}

#[test]
fn a_result_that_only_seems_to_be_a_failure_needs_another_with_its_cause() {
    let unusable =
        |texts: &[&str]| unusable(&Vec::from_iter(texts.iter().map(|it| result(it, false))));
    assert_eq!(unusable(&["Unavailable until Monday"]), None);
    assert_eq!(unusable(&["Build 812: 140 passed, 0 failed", "A commit must have a title"]), None);
    let both = ["Could not read: no key is set", "Could not search: no key is set"];
    assert!(unusable(&both).unwrap().contains("no key is set"));
}

#[test]
fn a_tool_that_only_refuses_our_arguments_is_at_work() {
    for text in
        ["Sample has no weather station", "give a real city", "Station not found", "HTTP 404"]
    {
        assert_eq!(unusable(&[result(text, true)]), None, "{text}");
    }
}

#[test]
fn an_error_in_place_of_the_list_is_quoted() {
    let text = format!(
        r#"{OPENING}< {{"jsonrpc":"2.0","id":2,"error":{{"code":1,"message":"no store"}}}}"#
    );
    let reason = Results::of(&text.parse().unwrap(), &mut |_| {}).unlisted_tools().unwrap();
    assert_eq!(reason.cause, "the tools could not be listed in 2025-11-25: no store");
}

#[test]
fn tools_that_work_only_after_a_handshake_are_not_tested_without_one() {
    let tools = r#""tools":[{"name":"t","inputSchema":{"type":"object"}}]"#;
    let meta = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;
    let text = format!(
        r#"{OPENING}< {{"jsonrpc":"2.0","id":2,"result":{{{tools}}}}}
> {{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{{"name":"t"}}}}
< {{"jsonrpc":"2.0","id":3,"result":{{"content":[]}}}}
session
> {{"jsonrpc":"2.0","id":1,"method":"server/discover","params":{{{meta}}}}}
< {{"jsonrpc":"2.0","id":1,"result":{{"supportedVersions":["2026-07-28"],"capabilities":{{"tools":{{}}}}}}}}
> {{"jsonrpc":"2.0","id":2,"method":"tools/list","params":{{{meta}}}}}
< {{"jsonrpc":"2.0","id":2,"result":{{{tools}}}}}
> {{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{{"name":"t",{meta}}}}}
< {{"jsonrpc":"2.0","id":3,"error":{{"code":-32600,"message":"shake hands first"}}}}"#
    );
    let reason = Results::of(&text.parse().unwrap(), &mut |_| {}).unusable_tools().unwrap();
    assert!(reason.cause.ends_with("in 2026-07-28, and tool t said: shake hands first"));
}
