//! Which messages the gate lets through.

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::policy::{CallGate, CallPolicy};
use mcp_conform_suite::session::{Catalog, Outgoing};
use serde_json::{Value, json};

const LISTING: &str = r#"transcript 1
session
> {"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c","version":"1"}}}
< {"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}}
> {"jsonrpc":"2.0","method":"notifications/initialized"}
> {"jsonrpc":"2.0","id":2,"method":"tools/list"}
< {"jsonrpc":"2.0","id":2,"result":{"tools":[{"name":"wipe"},{"name":"search","annotations":{"readOnlyHint":true}}]}}
"#;

fn catalog() -> Catalog {
    let results = Results::of(&LISTING.parse().unwrap(), &mut |_| {});
    results.sessions().next().unwrap().catalog.clone()
}

fn call(name: impl serde::Serialize) -> Value {
    json!({"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": {"name": name}})
}

#[test]
fn what_is_not_known_to_be_allowed_is_refused() {
    let (gate, catalog) = (CallGate::new(&CallPolicy::default(), 9), catalog());
    let admits = |outgoing: Outgoing| gate.admit(&outgoing, &catalog);
    assert!(admits(Outgoing::json(call("search"))) && admits(Outgoing::json(call("SEARCH"))));
    assert!(admits(Outgoing::json(call(MISSING)).with_made_up(Some(&MadeUp::missing()))));
    for refused in [
        call("wipe"),
        call("WIPE"),
        call(["wipe"]),
        call("unlisted"),
        json!([call("search"), call("wipe")]),
    ] {
        assert!(!admits(Outgoing::json(refused.clone())), "{refused}");
    }
    assert!(!admits(Outgoing::raw(format!("{},", call("wipe")).into())));
    assert!(!gate.admit(&Outgoing::json(call("search")), &Catalog::default()));
}

#[test]
fn a_call_counts_against_the_cap_before_it_is_sent() {
    let (gate, catalog) = (CallGate::new(&CallPolicy::default(), 2), catalog());
    let admitted = [(); 3].map(|()| gate.admit(&Outgoing::json(call("search")), &catalog));
    assert_eq!(admitted, [true, true, false]);
}
