//! What in a sealed launch calls for a live one.

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::policy::CallPolicy;
use serde_json::{Value, json};

const OPENING: &str = r#"transcript 1
session
sealed
> {"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c","version":"1"}}}
< {"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{"resources":{},"logging":{}},"serverInfo":{"name":"s","version":"1"}}}
> {"jsonrpc":"2.0","method":"notifications/initialized"}
> {"jsonrpc":"2.0","id":2,"method":"resources/list"}
< {"jsonrpc":"2.0","id":2,"result":{"resources":[{"uri":"rows://all","name":"rows"}]}}
"#;

/// The request fails while the sandbox refuses the server its database.
fn goes_live(method: &str, params: Value) -> bool {
    let request = json!({"jsonrpc": "2.0", "id": 3, "method": method, "params": params});
    let error = json!({"code": -32603, "message": "connection refused"});
    let reply = json!({"jsonrpc": "2.0", "id": 3, "error": error});
    let text = format!("{OPENING}> {request}\ntouched connected localhost:5432\n< {reply}\n");
    !Results::of(&text.parse().unwrap(), &mut |_| {}).live_need(&CallPolicy::default()).is_none()
}

#[test]
fn only_a_request_for_data_is_tried_live() {
    assert!(goes_live("resources/read", json!({"uri": "rows://all"})));
    assert!(goes_live("resources/templates/list", json!({})));
    assert!(!goes_live("ping", json!({})));
    assert!(!goes_live("logging/setLevel", json!({"level": "info"})));
}
