//! Which messages the gate lets through.

use std::collections::BTreeMap;
use std::rc::Rc;

use mcp_conform_suite::client::{ELICITATION, Persona, ROOTS};
use mcp_conform_suite::generate::{Cases, Generator, ValueConstraints, seeded, smaller};
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::policy::{CallGate, CallPolicy, Created, may_accept};
use mcp_conform_suite::session::{Catalog, Observation, Outgoing, Sent};
use serde_json::{Value, json};

const OPENING: &str = r#"transcript 1
session
> {"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c","version":"1"}}}
< {"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}}
> {"jsonrpc":"2.0","method":"notifications/initialized"}
> {"jsonrpc":"2.0","id":2,"method":"tools/list"}
"#;
const OURS: &str = "mcpconform";
const UNUSED: i64 = 987_654_321;

/// A launch that has listed some tools, and answered some calls.
struct Launch {
    policy: CallPolicy,
    catalog: Catalog,
    created: Created,
    /// The last request that was answered.
    last: Option<Rc<Sent>>,
}

impl Launch {
    fn new(policy: &CallPolicy, tools: &Value, answered: &[(&str, &str)]) -> Self {
        let reply = |id, result: Value| json!({"jsonrpc": "2.0", "id": id, "result": result});
        let mut text = format!("{OPENING}< {}\n", reply(2, json!({"tools": tools})));
        for (id, (tool, said)) in (3..).zip(answered) {
            let mut request = call_with(tool, json!({"text": OURS}));
            request["id"] = id.into();
            let result = json!({"content": [{"type": "text", "text": said}]});
            text += &format!("> {request}\n< {}\n", reply(id, result));
        }
        let (mut created, mut last) = (policy.nothing_created(), None);
        let results = Results::of(&text.parse().unwrap(), &mut |seen| {
            created.watch(seen);
            if let Observation::Exchange(exchange) = seen {
                last = Some(exchange.request.clone());
            }
        });
        let catalog = results.sessions().next().unwrap().catalog.clone();
        Self { policy: policy.clone(), catalog, created, last }
    }

    fn passes(&self, outgoing: &Outgoing) -> bool {
        CallGate::new(&self.policy, 9).admit(outgoing, &self.catalog, &self.created)
    }

    fn admits(&self, tool: &str, arguments: Value) -> bool {
        self.passes(&Outgoing::json(call_with(tool, arguments)))
    }
}

fn all_allowed(examples: Value) -> CallPolicy {
    let examples: BTreeMap<_, _> = serde_json::from_value(examples).unwrap();
    CallPolicy::new(&["all".into()]).with_values(&examples, "/scratch")
}

fn two_tools() -> Launch {
    let tools =
        json!([{"name": "wipe"}, {"name": "search", "annotations": {"readOnlyHint": true}}]);
    Launch::new(&CallPolicy::default(), &tools, &[])
}

/// A property is required if its name ends in `!`.
fn tool(name: &str, properties: Value) -> Value {
    let all = properties.as_object().unwrap();
    let required: Vec<_> = all.keys().filter_map(|key| key.strip_suffix('!')).collect();
    let properties: Value =
        all.iter().map(|(key, it)| (key.replace('!', ""), it.clone())).collect();
    let schema = json!({"type": "object", "properties": properties, "required": required});
    json!({"name": name, "inputSchema": schema})
}

fn of_type(name: &str) -> Value {
    json!({"type": name})
}

/// Asserts which arguments the gate admits for a tool, and which it refuses.
#[track_caller]
fn assert_gate(tool: Value, admitted: Value, refused: Value) {
    let launch = Launch::new(&all_allowed(json!({})), &json!([tool]), &[]);
    for (all, is_admitted) in [(admitted, true), (refused, false)] {
        for arguments in all.as_array().unwrap() {
            let name = tool["name"].as_str().unwrap();
            assert_eq!(launch.admits(name, arguments.clone()), is_admitted, "{name} {arguments}");
        }
    }
}

fn call_with(name: &str, arguments: Value) -> Value {
    let mut call = call(name);
    call["params"]["arguments"] = arguments;
    call
}

fn call(name: impl serde::Serialize) -> Value {
    json!({"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": {"name": name}})
}

#[test]
fn what_is_not_known_to_be_allowed_is_refused() {
    let launch = two_tools();
    let admits = |outgoing: Outgoing| launch.passes(&outgoing);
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
    assert!(!Launch { catalog: Catalog::default(), ..two_tools() }.admits("search", json!({})));
}

#[test]
fn a_call_counts_against_the_cap_before_it_is_sent() {
    let (gate, Launch { catalog, created, .. }) =
        (CallGate::new(&CallPolicy::default(), 2), two_tools());
    let admitted =
        [(); 3].map(|()| gate.admit(&Outgoing::json(call("search")), &catalog, &created));
    assert_eq!(admitted, [true, true, false]);
}

#[test]
fn a_writer_gets_no_number_or_text_that_could_match() {
    let each = |values: Value| -> Value {
        values.as_array().unwrap().iter().map(|it| json!({"it": it})).collect()
    };
    assert_gate(
        tool("star", json!({"it!": {}})),
        each(json!([
            UNUSED,
            -UNUSED,
            1e308,
            "mcpconform 'é'",
            "/scratch/a",
            "a@b.invalid",
            "1902-12-31",
            "7c0f04a1-5b1e-4c57-9d3a-6e2f8b90c4d1",
            [OURS]
        ])),
        each(json!([
            0, 1, -1, 2.5, 65_536, true, false, null, [], {}, "", " ", "m", "%", "*", "main",
            "mcpconform|a", "/mcpconform", "mcpconform/../a", "/scratch/../a", "/scratchy",
            "https://example.com/mcpconform", "2025-01-15", [OURS, "a"], [OURS, null],
            {"status": OURS}, {OURS: null}, "00000000-0000-0000-0000-000000000000",
        ])),
    );
}

#[test]
fn a_writer_gets_no_flag_and_no_member_of_an_enum() {
    let (text, flag) = (of_type("string"), of_type("boolean"));
    let sizes = json!({"enum": ["small", "large"]});
    for (schema, first) in
        [(&sizes, json!("small")), (&flag, json!(false)), (&json!({"const": "yes"}), json!("yes"))]
    {
        let given = [first, json!(OURS), json!([OURS])].map(|it| json!({"text": OURS, "it": it}));
        let left_out = json!([{"text": OURS}]);
        assert_gate(
            tool("order", json!({"text!": text, "it": schema})),
            left_out.clone(),
            json!(given),
        );
        for refused in [left_out, json!(given)] {
            assert_gate(tool("order", json!({"text!": text, "it!": schema})), json!([]), refused);
        }
    }
}

#[test]
fn a_tool_that_is_named_like_a_reader_gets_the_first_of_a_required_choice() {
    let sizes = json!({"enum": ["small", "large"]});
    assert_gate(
        tool("list_orders", json!({"size!": sizes, "box": sizes})),
        json!([{"size": "small"}]),
        json!([{"size": "large"}, {"size": "small", "box": "small"}]),
    );
    let action = json!({"action!": {"enum": ["purge", "show"]}});
    assert_gate(tool("get_queue", action), json!([]), json!([{"action": "purge"}]));
}

#[test]
fn a_limit_is_not_enough_to_spare_the_users_data() {
    for name in ["max_entries", "days", "minScore"] {
        let tool = tool("tend", json!({name: of_type("number"), "list": of_type("string")}));
        let alone = json!([{name: -UNUSED}, {name: UNUSED}]);
        assert_gate(tool, json!([{name: UNUSED, "list": OURS}]), alone);
    }
}

#[test]
fn nothing_is_left_out_that_may_stand_for_everything_or_for_something_real() {
    let text = of_type("string");
    for (name, schema) in [
        ("filter", json!({"type": ["string", "null"]})),
        ("folder", text.clone()),
        ("to", json!({"type": "string", "default": "backup.db"})),
        ("table", json!({"type": "string", "default": "users"})),
    ] {
        assert_gate(
            tool("stamp", json!({"text!": text, name: schema})),
            json!([{"text": OURS, name: "/scratch/a"}]),
            json!([{"text": OURS}, {"text": OURS, name: null}, {"text": OURS, name: []}]),
        );
    }
    assert_gate(
        tool(
            "stamp",
            json!({"text!": text, "id": {"type": "integer", "default": 1, "examples": [2]}}),
        ),
        json!([{"text": OURS, "id": UNUSED}]),
        json!([{"text": OURS}, {"text": OURS, "id": 1}, {"text": OURS, "id": 2}]),
    );
    assert_gate(tool("stamp", json!({"team": text})), json!([{"team": OURS}]), json!([{}]));
    assert_gate(tool("list_stamps", json!({"team": text})), json!([{}]), json!([{"team": "a"}]));
    assert_gate(tool("stamp", json!({"before": text})), json!([]), json!([{"before": OURS}, {}]));
    assert_gate(tool("stamp", json!({})), json!([{}]), json!([null, "text"]));
}

#[test]
fn a_tool_that_may_destroy_needs_a_victim_that_is_ours() {
    let (text, number) = (of_type("string"), of_type("integer"));
    for (name, property, schema, value) in [
        ("delete_row", "row", &number, json!(UNUSED)),
        ("remove_member", "member_id", &number, json!(UNUSED)),
        ("drop_table", "name", &text, json!(OURS)),
        ("update_card", "id", &text, json!(OURS)),
        ("write_file", "path", &text, json!("/scratch/a.txt")),
    ] {
        let refused = json!([{}, {property: [value]}, {property: null}, {property: 1e308}]);
        assert_gate(tool(name, json!({property: schema})), json!([{property: value}]), refused);
    }
    for (name, property, schema, value) in [
        ("delete_rows", "rows", &number, json!(UNUSED)),
        ("delete_rows", "max_id", &number, json!(UNUSED)),
        ("delete_up_to", "id", &number, json!(UNUSED)),
        ("prune_logs", "days", &number, json!(UNUSED)),
        ("purge_mail", "before", &text, json!(OURS)),
        ("delete_all_except", "name", &text, json!(OURS)),
        ("clear_cache", "reason", &text, json!(OURS)),
        ("forget", "query", &text, json!(OURS)),
        ("update_profile", "name", &text, json!(OURS)),
        ("set_log_file", "path", &text, json!("/scratch/a.txt")),
        ("restore_database", "path", &text, json!("/scratch/a.txt")),
    ] {
        assert_gate(tool(name, json!({property: schema})), json!([]), json!([{property: value}]));
    }
    assert_gate(tool("clear_history", json!({})), json!([]), json!([{}]));
}

#[test]
fn a_victim_of_ours_excuses_nothing_beside_it() {
    let (text, number) = (of_type("string"), of_type("integer"));
    let properties = json!({"id!": text, "limit": number, "day": text, "before": text, "all": of_type("boolean")});
    assert_gate(
        tool("delete_mail", properties),
        json!([{"id": OURS}]),
        json!([
            {"id": OURS, "limit": UNUSED},
            {"id": OURS, "day": "1902-12-31"},
            {"id": OURS, "before": OURS},
            {"id": OURS, "all": true},
            {"id": "mcpconform *"},
            {"id": "mcpconform,a"},
        ]),
    );
    let choice = json!({"id!": text, "env!": {"enum": ["test", "live"]}});
    assert_gate(tool("delete_app", choice), json!([]), json!([{"id": OURS, "env": "test"}]));
}

#[test]
fn an_example_passes_only_as_it_stands_and_only_for_its_tool() {
    let properties = json!({"id!": of_type("integer"), "text": of_type("string")});
    let tools = json!([tool("update_card", properties.clone()), tool("delete_card", properties)]);
    let example = json!({"id": 12, "text": "a"});
    let launch = Launch::new(&all_allowed(json!({"update_card": [example]})), &tools, &[]);
    assert!(launch.admits("update_card", example.clone()));
    assert!(!launch.admits("delete_card", example));
    for varied in
        [json!({"id": 12}), json!({"id": 12, "text": OURS}), json!({"id": 13, "text": "a"})]
    {
        assert!(!launch.admits("update_card", varied));
    }
}

#[test]
fn no_spelling_of_a_call_gets_round_the_rule() {
    let tools = json!([tool("delete_card", json!({"id!": of_type("integer")}))]);
    let launch = Launch::new(&all_allowed(json!({})), &tools, &[]);
    let (cautious, bold) = (json!({"id": UNUSED}), json!({"id": 1}));
    assert!(launch.admits("DELETE_CARD", cautious.clone()));
    assert!(!launch.admits("DELETE_CARD", bold.clone()));
    let [cautious, bold] = [cautious, bold].map(|it| call_with("delete_card", it));
    assert!(!launch.passes(&Outgoing::json(json!([cautious, bold]))));
    for twice in [format!(r#"1,"id":{UNUSED}"#), format!(r#"{UNUSED},"id":1"#)] {
        let text = cautious.to_string().replace(&UNUSED.to_string(), &twice);
        assert!(!launch.passes(&Outgoing::raw(text.into())));
    }
    let (own, bold) = (CallGate::for_own_scripts(), Outgoing::json(bold));
    assert!(own.admit(&bold, &launch.catalog, &launch.created));
}

#[test]
fn an_id_counts_as_created_only_from_a_tool_that_gives_new_ones() {
    let (id, text) = (json!({"id!": of_type("integer")}), json!({"text!": of_type("string")}));
    let tools =
        json!([tool("add_card", text), tool("delete_card", id.clone()), tool("delete_deck", id)]);
    let after = |policy: &CallPolicy, replies: &[&str]| {
        Launch::new(policy, &tools, &Vec::from_iter(replies.iter().map(|it| ("add_card", *it))))
    };
    let deletes_7 = |launch: &Launch| launch.admits("delete_card", json!({"id": 7}));
    for replies in [
        &[r#"{"id": 7}"#][..],
        &[r#"{"id": 7}"#, r#"{"id": 7}"#],
        &[r#"{"id": 8}"#, r#"{"id": 7}"#],
        &[r#"{"id": 6}"#, r#"{"id": 7, "duplicate": true}"#],
        &[r#"{"id": 6, "error": "full"}"#, r#"{"id": 7, "error": "full"}"#],
        &[r#"{"deck_id": 6}"#, r#"{"deck_id": 7}"#],
        &[r#"[{"id": 6}]"#, r#"[{"id": 7}]"#],
        &["Added card 6", "Added card 7"],
    ] {
        assert!(!deletes_7(&after(&all_allowed(json!({})), replies)), "{replies:?}");
    }
    let policy = all_allowed(json!({}));
    let launch = after(&policy, &[r#"{"id": 6}"#, r#"{"id": 7}"#]);
    assert!(deletes_7(&launch) && !launch.admits("delete_deck", json!({"id": 7})));
    // Another launch has to make it anew, but one call is now enough.
    assert!(!deletes_7(&after(&policy, &[])) && deletes_7(&after(&policy, &[r#"{"id": 7}"#])));
}

#[test]
fn the_gate_admits_what_the_generator_makes_and_what_that_shrinks_to() {
    let (text, number, flag) = (of_type("string"), of_type("number"), of_type("boolean"));
    let tags = json!({"type": "array", "items": text});
    let day = json!({"type": "string", "format": "date"});
    let tools = json!([
        tool("multiply", json!({"a!": number, "b!": number})),
        tool(
            "create_event",
            json!({"title!": text, "day!": day, "kind": {"enum": ["a", "b"]},
            "tags": tags, "public": flag, "stars": {"type": "integer", "maximum": 5, "minimum": 1}})
        ),
        tool("export", json!({"path": text, "query": text, "count": number})),
        tool("update_event", json!({"id": of_type("integer"), "title": text, "stars": number})),
        tool("delete_files", json!({"paths": tags, "before": day, "recursive": flag})),
    ]);
    let launch = Launch::new(&all_allowed(json!({})), &tools, &[]);
    for tool in launch.catalog.tools() {
        let mut constraints = ValueConstraints::new("/scratch", true);
        constraints.effects = tool.effects().clone();
        let generator = Generator::new(&tool.definition["inputSchema"], &constraints);
        let (mut cases, mut rng) = (Cases::new(&generator), seeded(1));
        let mut values: Vec<_> =
            std::iter::from_fn(|| cases.next(&generator, 0)).take(60).collect();
        assert!(values.len() > 8, "{}", tool.name);
        values.extend((0..60).filter_map(|_| generator.random(&mut rng)));
        let shrunk = values.iter().step_by(9).flat_map(|value| smaller(value, &constraints));
        for value in shrunk.chain(values.clone()) {
            assert!(launch.admits(&tool.name, value.clone()), "{} {value}", tool.name);
        }
    }
}

#[test]
fn no_generated_value_is_an_exploit_or_leads_out_of_the_scratch_folder() {
    let exploits =
        ["../", "..\\", "$(", "`", "${", "{{", "<script", "' or", "; rm", "/etc/", "file:"];
    for writes in [false, true] {
        for name in ["text", "query", "command", "path", "url", "host"] {
            let schema =
                &tool("any", json!({format!("{name}!"): of_type("string")}))["inputSchema"];
            let generator = Generator::new(schema, &ValueConstraints::new("/scratch", writes));
            let (mut cases, mut rng) = (Cases::new(&generator), seeded(1));
            let mut values =
                Vec::from_iter(std::iter::from_fn(|| cases.next(&generator, 0)).take(60));
            values.extend((0..60).filter_map(|_| generator.random(&mut rng)));
            assert!(values.len() > 60, "{name}");
            for text in values.iter().map(|it| it[name].as_str().unwrap().to_lowercase()) {
                assert!(!exploits.iter().any(|exploit| text.contains(exploit)), "{name}: {text}");
                let stays = match name {
                    "path" => text.starts_with("/scratch"),
                    "url" | "host" => text.contains(".invalid"),
                    _ => !text.contains("://"),
                };
                assert!(stays || text.is_empty() && !writes, "{name}: {text}");
            }
        }
    }
}

#[test]
fn a_writers_form_is_declined_if_it_offers_values_or_names_a_tool_that_is_left_out() {
    let tools = json!([{"name": "add_card"}, {"name": "wipe_deck"}]);
    let Launch { policy, catalog, last, .. } =
        Launch::new(&CallPolicy::new(&["add_card".into()]), &tools, &[("add_card", "")]);
    let accepts = |message: &str, field: Value| {
        let params = json!({"message": message, "requestedSchema": {"properties": {"it": field}}});
        let request = json!({"method": ELICITATION, "params": params});
        may_accept(&request, last.as_slice(), &policy, &catalog)
    };
    assert!(accepts("Its title?", of_type("string")));
    assert!(!accepts("In place of which?", json!({"enum": ["rent", "taxes"]})));
    assert!(!accepts("Run wipe_deck first?", of_type("boolean")));
}

#[test]
fn the_client_ticks_no_box_and_offers_no_root_but_the_scratch_folder() {
    let answer = |method, params| Persona::Accepts.answer(method, &params, "/scratch").unwrap();
    let ticked = json!({"properties": {"sure": {"type": "boolean", "default": true}}});
    let form = answer(ELICITATION, json!({"requestedSchema": ticked}));
    assert_eq!(form["content"], json!({"sure": false}));
    let roots = answer(ROOTS, Value::Null);
    assert_eq!(roots["roots"], json!([{"uri": "file:///scratch", "name": "scratch"}]));
}
