use serde_json::{Value, json};

use super::*;

const ROUNDS: u64 = 60;
const SCRATCH: &str = "/scratch/run";

fn constraints(writes: bool) -> ValueConstraints {
    ValueConstraints::new(SCRATCH, writes)
}

fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    json!({"type": "object", "properties": properties, "required": required})
}

fn systematic(generator: &Generator, budget: usize) -> (Vec<Value>, CaseCoverage) {
    let mut cases = Cases::new(generator);
    let values = std::iter::from_fn(|| cases.next(generator, 0)).take(budget).collect();
    (values, cases.coverage(generator))
}

fn valid_values(generator: &Generator, each: usize) -> Vec<Value> {
    let mut rng = seeded(7);
    let random = (0..each).filter_map(|_| generator.random(&mut rng));
    let guesses = (0..4).filter_map(|turn| generator.guess(turn));
    guesses.chain(systematic(generator, each).0).chain(random).collect()
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn hard_schemas() -> Vec<Value> {
    let kind = |kind: &str| json!({"properties": {"kind": {"const": kind}}});
    vec![
        json!({"type": "string", "pattern": "^[A-Z]{3}-\\d{4}$"}),
        json!({"type": "string", "pattern": "^(?=.*[A-Z])(?=.*\\d)(?!.*\\s).{12,}$"}),
        json!({"type": "string", "pattern": "^[a-f0-9]+$", "minLength": 40, "maxLength": 40}),
        json!({"type": "string", "pattern": "^=", "minLength": 30}),
        json!({"type": "string", "format": "email", "maxLength": 15}),
        json!({"type": "string", "not": {"enum": ["sample", "mcpconform"]}}),
        json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001}),
        json!({"type": "number", "minimum": 0.25, "maximum": 9, "multipleOf": 0.1}),
        json!({"type": "integer", "minimum": 100, "allOf": [{"multipleOf": 6}, {"multipleOf": 35}]}),
        json!({"type": "integer", "minimum": 9_007_199_254_740_993_i64}),
        json!({"type": "integer", "maximum": -500, "default": 3}),
        json!({"type": ["string", "null"], "enum": ["a", 1, null]}),
        json!({"oneOf": [{"type": "number"}, {"type": "integer"}]}),
        json!({"type": "array", "items": {"enum": [1, 2, 3, 4]}, "minItems": 4, "uniqueItems": true}),
        json!({"type": "array", "items": {"type": "string", "format": "uuid"}, "minItems": 9, "uniqueItems": true}),
        json!({"type": "array", "prefixItems": [{"type": "string"}, {"type": "boolean"}], "items": false, "minItems": 2}),
        json!({"type": "array", "items": {"type": "integer"}, "contains": {"minimum": 50}, "minContains": 2}),
        json!({"type": "object", "minProperties": 3, "additionalProperties": {"type": "integer"}}),
        json!({"type": "object", "minProperties": 1, "patternProperties": {"^x-[a-z]+$": {"type": "boolean"}}, "additionalProperties": false}),
        json!({"type": "object", "minProperties": 1, "propertyNames": {"pattern": "^[A-Z]+$"}}),
        json!({"properties": {"a": {}, "b": {"type": "integer"}}, "required": ["a"], "dependentRequired": {"a": ["b"]}}),
        json!({"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
        json!({"properties": {"a": {}, "b": {}}, "not": {"required": ["a", "b"]}, "minProperties": 1}),
        json!({"properties": {"kind": {"enum": ["a", "b"]}, "x": {}, "y": {}}, "required": ["kind"],
            "allOf": [{"if": kind("a"), "then": {"required": ["x"]}}, {"if": kind("b"), "then": {"required": ["y"]}}]}),
        json!({"$ref": "#/$defs/a%20tree"}),
    ]
}

#[test]
fn hard_schemas_get_valid_and_invalid_values() {
    let tree = object(json!({"next": {"anyOf": [{"$ref": "#/$defs/a%20tree"}, {"type": "null"}]}}));
    for (inner, writes) in hard_schemas().iter().flat_map(|s| [(s, false), (s, true)]) {
        let mut schema = object(json!({"it": inner}));
        schema["$defs"] = json!({"a tree": tree});
        let generator = Generator::new(&schema, &constraints(writes));
        let validator = jsonschema::validator_for(&schema).unwrap();
        assert!(writes || generator.plain().is_some(), "{inner}");
        assert!(
            valid_values(&generator, 60).iter().all(|value| validator.is_valid(value)),
            "{inner}"
        );
        let properties = systematic(&generator, 200).1.properties;
        assert!(writes || properties.covered * 2 > properties.total, "{inner}: {properties:?}");
        let errors: Vec<_> =
            generator.invalid().map(|i| validator.iter_errors(&i.value).count()).collect();
        assert!((writes || !errors.is_empty()) && !errors.contains(&0), "{inner}");
    }
}

#[test]
fn a_tuple_of_draft_7_is_understood() {
    let schema =
        json!({"type": "array", "items": [{"const": 1}, {"const": 2}], "additionalItems": false});
    assert_eq!(Generator::new(&schema, &constraints(false)).plain(), Some(json!([1, 2])));
}

#[test]
fn impossible_and_enormous_schemas_have_no_value() {
    let doubling: serde_json::Map<_, _> = (0..40)
        .map(|n| {
            let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
            (n.to_string(), object(json!({"left": next, "right": next})))
        })
        .chain([("40".into(), json!({}))])
        .collect();
    for schema in [
        json!(false),
        json!({"type": "array", "minItems": 1_000_000_000}),
        json!({"type": "string", "minLength": 1_000_000_000}),
        json!({"type": "object", "minProperties": 1_000_000_000}),
        json!({"type": "integer", "minimum": 1.2, "maximum": 1.8}),
        json!({"type": "array", "items": {"type": "boolean"}, "minItems": 3, "uniqueItems": true}),
        json!({"allOf": [{"type": "string"}, {"type": "integer"}]}),
        object(json!({"again": {"$ref": "#"}})),
        json!({"$ref": "#/$defs/0", "$defs": doubling}),
    ] {
        let generator = Generator::new(&schema, &constraints(false));
        assert_eq!(valid_values(&generator, 3), [] as [Value; 0], "{schema}");
    }
}

fn tangled_schema(rng: &mut Rng, depth: usize) -> Value {
    let mut keywords = vec![
        json!({"type": "string"}),
        json!({"type": ["integer", "null"]}),
        json!({"type": "number"}),
        json!({"type": "array"}),
        json!({"type": "object"}),
        json!({"type": 7}),
        json!({"enum": []}),
        json!({"minimum": 1e308}),
        json!({"exclusiveMaximum": -1e308}),
        json!({"maximum": u64::MAX}),
        json!({"multipleOf": 1e-320}),
        json!({"multipleOf": 3}),
        json!({"minLength": 40}),
        json!({"maxLength": 0}),
        json!({"pattern": "^(a*)*[^\\s\\S]?$"}),
        json!({"format": "uri"}),
        json!({"minItems": 2, "uniqueItems": true}),
        json!({"maxItems": 0}),
        json!({"maxProperties": 1}),
        json!({"required": ["path", "id"]}),
        json!({"minProperties": 2}),
        json!({"default": [1]}),
        json!({"$ref": "#"}),
        json!({"additionalProperties": false}),
        json!({"items": false}),
    ];
    if depth > 0 {
        let (a, b) = (tangled_schema(rng, depth - 1), tangled_schema(rng, depth - 1));
        let nested = [
            json!({"properties": {"id": a, "delay": b}}),
            json!({"oneOf": [a, b]}),
            json!({"allOf": [a, b]}),
            json!({"prefixItems": [a], "items": b}),
            json!({"contains": a}),
            json!({"not": a}),
            json!({"if": a, "then": b}),
            json!({"propertyNames": a, "additionalProperties": b}),
        ];
        keywords.extend(nested.iter().chain(&nested).cloned());
    }
    let chosen = (0..3).flat_map(|_| pick(rng, &keywords).unwrap().as_object().unwrap().clone());
    Value::Object(chosen.collect())
}

#[test]
fn tangled_schemas_get_only_valid_values() {
    let mut satisfied = 0;
    for seed in 0..ROUNDS {
        let mut schema = tangled_schema(&mut seeded(seed), 2);
        schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
        let generator = Generator::new(&schema, &constraints(seed % 2 == 0));
        let values = valid_values(&generator, 6);
        satisfied += u64::from(!values.is_empty());
        let Ok(compiled) = Schema::compile(&schema, Revision::NEWEST) else { continue };
        let is_refused = |value: &Value| matches!(compiled.check(value), Validity::Invalid(_));
        assert!(generator.invalid().take(6).all(|invalid| is_refused(&invalid.value)), "{schema}");
        assert!(!values.iter().any(is_refused), "{schema}");
    }
    assert!(satisfied * 2 > ROUNDS, "{satisfied}");
}

#[test]
fn the_plain_value_is_believable() {
    let mut schema = object(json!({
        "path": {"type": "string"},
        "repo_path": {"type": "string"},
        "url": {"type": "string", "examples": ["https://example.com"]},
        "zone": {"type": "string", "description": "A zone, e.g. 'Asia/Tokyo'"},
        "order": {"enum": ["up", "down"], "default": "down"},
        "user_id": {"type": "integer"},
    }));
    schema["properties"]["spare"] = json!({"type": "string"});
    let expected = json!({
        "path": constraints(false).path("sample.txt"), "repo_path": SCRATCH, "url": "https://example.invalid/sample",
        "zone": "Asia/Tokyo", "order": "down", "user_id": 1,
    });
    assert_eq!(Generator::new(&schema, &constraints(false)).plain(), Some(expected));
}

#[test]
fn a_few_cases_cover_members_and_boundaries_and_more_cover_all_pairs() {
    let schema = json!({"type": "object", "required": ["mode"], "properties": {
        "mode": {"enum": ["a", "b", "c"]},
        "level": {"type": "integer", "minimum": 5, "maximum": 90},
        "note": {"type": ["string", "null"], "maxLength": 8},
        "fast": {"type": "boolean"},
    }});
    let generator = Generator::new(&schema, &constraints(false));
    let (first, _) = systematic(&generator, 6);
    for (name, wanted) in [
        ("mode", json!("c")),
        ("level", json!(5)),
        ("level", json!(90)),
        ("note", json!(null)),
        ("fast", json!(true)),
    ] {
        assert!(first.iter().any(|case| case.get(name) == Some(&wanted)), "{name} {wanted}");
    }
    let (all, coverage) = systematic(&generator, 1_000);
    assert!(all.iter().any(|case| case["mode"] == "b" && case["note"] == ""));
    assert!(all.iter().any(|case| case["level"] == 90 && case.get("fast").is_none()));
    for tally in [coverage.properties, coverage.choices, coverage.pairs] {
        assert!(tally.total > 0 && tally.covered == tally.total, "{coverage:?}");
    }
}

#[test]
fn two_numbers_are_soon_both_huge() {
    let schema = object(json!({"a": {"type": "number"}, "b": {"type": "number"}}));
    let (cases, _) = systematic(&Generator::new(&schema, &constraints(true)), 6);
    assert!(cases.contains(&json!({"a": 1e308, "b": 1e308})));
}

#[test]
fn a_string_meets_every_kind_early_whatever_stands_beside_it() {
    let schema = json!({"type": "object", "required": ["text"], "properties": {
        "extra": {"type": "object"},
        "anything": {},
        "user_id": {"type": "string"},
        "mode": {"enum": (0..30).collect::<Vec<_>>()},
        "text": {"type": "string"},
    }});
    let (cases, _) = systematic(&Generator::new(&schema, &constraints(false)), 40);
    let texts: Vec<_> = cases.iter().filter_map(|case| case["text"].as_str()).collect();
    for sign in ['😀', '\n', '\u{2028}', '\\', '"', '%', '{', '(', '<', '/', '\0'] {
        assert!(texts.iter().any(|text| text.contains(sign)), "{sign:?}");
    }
    assert!(["", " ", "0"].iter().all(|text| texts.contains(text)));
    assert!(texts.iter().any(|text| text.len() > 65_536));
}

#[test]
fn a_list_gets_repeated_items_while_its_items_still_vary() {
    let schema = object(json!({
        "query": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}},
    }));
    let (cases, _) = systematic(&Generator::new(&schema, &constraints(false)), 16);
    assert!(
        cases.iter().any(|case| case["tags"][1].is_string() && case["tags"][0] == case["tags"][1])
    );
}

#[test]
fn numbers_are_soon_awkward_and_huge_with_each_member() {
    let schema = object(json!({
        "value": {"type": "number"},
        "digits": {"type": "integer", "minimum": 0, "maximum": 10},
        "unit": {"enum": ["m", "km", "mi", "ft"]},
    }));
    let (cases, _) = systematic(&Generator::new(&schema, &constraints(false)), 40);
    assert!(cases.iter().any(|case| case["value"] == -0.5));
    assert!(cases.iter().any(|case| case["digits"].is_f64()));
    for unit in ["m", "km", "mi", "ft"] {
        assert!(cases.iter().any(|case| case["value"] == 1e308 && case["unit"] == unit), "{unit}");
    }
}

#[test]
fn keywords_that_draft_7_lacks_are_broken_too() {
    let schema = json!({"type": "object", "dependentRequired": {"from": ["until"]}, "properties": {
        "range": {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "boolean"}]},
        "from": {"type": "string"},
        "until": {"type": "string"},
    }});
    let compiled = Schema::compile(&schema, Revision::NEWEST).unwrap();
    let generator = Generator::new(&schema, &constraints(false));
    for keyword in ["prefixItems", "dependentRequired"] {
        let invalid = generator.invalid().find(|it| it.keyword == keyword).expect(keyword);
        assert!(compiled.fits_draft_7(&invalid.value), "{invalid:?}");
    }
}

#[test]
fn each_invalid_value_breaks_one_keyword() {
    let mut schema = object(json!({
        "word": {"type": "string", "minLength": 2, "maxLength": 9, "pattern": "^[a-z]*$"},
        "level": {"type": "integer", "minimum": 0, "maximum": 50, "multipleOf": 5},
        "tags": {"type": "array", "minItems": 1, "maxItems": 3, "uniqueItems": true},
        "mode": {"enum": ["a", "b"]},
    }));
    schema["additionalProperties"] = false.into();
    let validator = jsonschema::validator_for(&schema).unwrap();
    let mut keywords = std::collections::BTreeSet::new();
    for invalid in
        Generator::new(&schema, &constraints(false)).invalid().filter(|i| i.keyword != "type")
    {
        let broken: Vec<_> =
            validator.iter_errors(&invalid.value).map(|e| e.schema_path().to_string()).collect();
        assert!(
            broken.len() == 1 && broken[0].ends_with(invalid.keyword),
            "{invalid:?} {broken:?}"
        );
        keywords.insert(invalid.keyword);
    }
    assert_eq!(keywords.len(), 12, "{keywords:?}");
}

#[test]
fn a_tool_that_writes_gets_nothing_that_could_reach_real_data() {
    let schema = json!({"type": "object", "required": ["id", "target"], "properties": {
        "id": {"type": "integer", "minimum": 1, "default": 1},
        "target": {"type": "string", "examples": ["/etc/hosts", "../up", "notes.db"]},
        "directory": {"type": ["string", "null"], "default": "."},
        "filter": {"type": "string", "default": "*"},
        "url": {"type": "string", "default": "http://localhost:8080"},
        "seconds": {"type": "number", "default": 30, "maximum": 600},
    }});
    let generator = Generator::new(&schema, &constraints(true));
    let mut values = valid_values(&generator, 400);
    let shrunk: Vec<_> =
        values.iter().step_by(20).flat_map(|v| smaller(v, &constraints(true))).collect();
    values.extend(shrunk.into_iter().chain(generator.invalid().map(|invalid| invalid.value)));
    for value in &values {
        for text in strings(value) {
            assert!(!["", ".", "..", "*", "notes.db", "../up"].contains(&text.trim()), "{value}");
            assert!(!text.starts_with('/') || text.starts_with(SCRATCH), "{value}");
            assert!(!text.contains("://") || text.contains(".invalid"), "{value}");
        }
        assert!(value["id"].as_f64().is_none_or(|id| id > 1e8), "{value}");
        assert!(value["seconds"].as_f64().is_none_or(|seconds| seconds < 0.1), "{value}");
        assert!(["id", "directory", "filter"].iter().all(|name| !value[name].is_null()), "{value}");
        assert!(
            strings(&value["directory"]).iter().all(|path| path.starts_with(SCRATCH)),
            "{value}"
        );
        assert!(strings(&value["filter"]).iter().all(|f| f.starts_with("mcpconform")), "{value}");
    }
}

#[test]
fn the_seed_decides_random_values() {
    let generator =
        Generator::new(&object(json!({"a": {}, "b": {"type": "string"}})), &constraints(false));
    let run = |seed| {
        let mut rng = seeded(seed);
        (0..20).map(|_| generator.random(&mut rng).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn any_member_can_be_varied() {
    let names = ["a", "b", "c", "d", "e", "f", "g"];
    let schema = object(names.iter().map(|name| (*name, json!({"type": "integer"}))).collect());
    let (generator, mut rng) = (Generator::new(&schema, &constraints(false)), seeded(1));
    let plain = generator.plain().unwrap();
    let varied: Vec<_> = (0..200).map(|_| generator.vary(&plain, &mut rng).unwrap()).collect();
    assert!(names.iter().all(|name| varied.iter().any(|value| value[name] != plain[name])));
}

#[test]
fn shrinking_ends_at_the_cause() {
    let fails = |value: &Value| strings(value).iter().any(|text| text.contains('\n'));
    let mut value =
        json!({"n": 1e308, "rows": [{"text": "one"}, {"text": "a long line\nand more", "x": 1}]});
    while let Some(next) = smaller(&value, &constraints(false)).into_iter().find(fails) {
        value = next;
    }
    assert_eq!(value, json!({"rows": [{"text": "\n"}]}));
}

fn learned(pool: &Pool, tool: &str, property: &str, kind: &str, writes: bool) -> Value {
    let mut generator =
        Generator::new(&object(json!({property: {"type": kind}})), &constraints(writes));
    generator.learn(tool, pool, &Default::default());
    generator.plain().unwrap()[property].clone()
}

#[test]
fn readers_get_values_from_replies() {
    let mut pool = Pool::default();
    pool.harvest(
        "overview",
        &json!({"structuredContent": {"teams": [{"id": 4}], "users": [{"id": 17}]}}),
    );
    pool.harvest("find_orders", &text_result(r#"[{"orderId": "o-9"}]"#));
    pool.harvest("list_tickets", &text_result("Open:\n- TCK-42 printer\n- TCK-43 door"));
    pool.offer("topic", &json!("travel"));
    assert_eq!(learned(&pool, "show", "user_id", "integer", false), 17);
    assert_eq!(learned(&pool, "get_team", "id", "string", false), "4");
    assert_eq!(learned(&pool, "track", "order_id", "string", false), "o-9");
    assert_eq!(learned(&pool, "show", "ticket", "string", false), "TCK-42");
    assert_eq!(learned(&pool, "summarize", "topic", "string", false), "travel");
}

#[test]
fn writers_get_no_value_from_replies() {
    let mut pool = Pool::default();
    pool.harvest("list_notes", &text_result(r#"[{"id": 1}, {"id": 2}]"#));
    pool.offer("user_id", &json!(5));
    assert_eq!(learned(&pool, "pin_note", "id", "integer", true), 987_654_321);
    assert_eq!(learned(&pool, "pin_note", "user_id", "integer", true), 987_654_321);
}

#[test]
fn cases_vary_around_a_value_that_worked() {
    let schema = object(json!({"id": {"type": "string"}, "text": {"type": "string"}}));
    let mut generator = Generator::new(&schema, &constraints(false));
    generator.settle_on(&json!({"id": "real", "text": "hello"}));
    assert!(systematic(&generator, 8).0.contains(&json!({"id": "real", "text": ""})));
}

#[test]
#[ignore = "needs MCP_CONFORM_SHARED"]
fn published_tools_get_valid_arguments_for_nearly_all_properties() {
    let shared =
        std::env::var_os("MCP_CONFORM_SHARED").expect("this test needs MCP_CONFORM_SHARED");
    let (mut covered, mut total) = (0, 0);
    for file in std::fs::read_dir(std::path::Path::new(&shared).join("tool-schemas")).unwrap() {
        let tools: Vec<Value> =
            serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        for tool in tools {
            let schema = &tool["inputSchema"];
            let generator =
                Generator::new(schema, &constraints(tool["annotations"]["readOnlyHint"] != true));
            let validator =
                jsonschema::options().should_validate_formats(true).build(schema).unwrap();
            assert!(generator.plain().is_some(), "{}", tool["name"]);
            for value in valid_values(&generator, 20) {
                assert!(validator.is_valid(&value), "{}: {value}", tool["name"]);
            }
            let properties = systematic(&generator, 20).1.properties;
            (covered, total) = (covered + properties.covered, total + properties.total);
        }
    }
    assert!(total > 500 && covered * 100 >= total * 99, "{covered} of {total}");
}

#[test]
fn no_word_for_a_tool_that_reaches_out_could_be_the_name_of_a_host() {
    let constraints = ValueConstraints { is_open_world: true, ..constraints(false) };
    let text = json!({"type": "string"});
    let slug = json!({"type": "string", "pattern": "^[a-z0-9-]+$"});
    for (name, schema) in [("site", &text), ("lang", &text), ("city", &text), ("team", &slug)] {
        let generator = Generator::new(&object(json!({name: schema})), &constraints);
        let values = valid_values(&generator, 200);
        let shrunk = values.iter().take(9).flat_map(|value| smaller(value, &constraints));
        for value in shrunk.chain(values.clone()) {
            let word = value[name].as_str().unwrap_or_default();
            let is_label = word.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
            assert!(word.is_empty() || !is_label || word.contains("mcpconform"), "{word}");
        }
    }
}
