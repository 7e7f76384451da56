use mcp_conform_suite::revision::Revision::*;
use mcp_conform_suite::schema::{Schema, SchemaError, Validity};
use serde_json::{Map, Value, json};

fn compile(schema: Value) -> Result<Schema, SchemaError> {
    Schema::compile(&schema, V20251125)
}

fn check(schema: Value, instance: Value) -> Validity {
    compile(schema).unwrap().check(&instance)
}

const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";

#[test]
fn names_the_kind_and_place_of_a_fault() {
    let cases = [
        (json!({"type": "str"}), "invalid /properties/a/type"),
        (json!({"required": true}), "invalid /properties/a/required"),
        (json!({"items": [{}]}), "invalid /properties/a/items"),
        (json!(null), "invalid /properties/a"),
        (json!({"$ref": 1}), "invalid /properties/a/$ref"),
        (json!({"$ref": "#/$defs/Gone"}), "dangling /properties/a/$ref"),
        (json!({"$ref": "#gone"}), "dangling /properties/a/$ref"),
        (json!({"$ref": "https://example.invalid/a.json"}), "external /properties/a/$ref"),
        (json!({"$ref": "other.json#/a"}), "external /properties/a/$ref"),
        (json!({"pattern": r"(?P<a>x)\Z"}), "foreign /properties/a/pattern"),
        (json!({"pattern": "(?i)x"}), "foreign /properties/a/pattern"),
        (json!({"pattern": "("}), "foreign /properties/a/pattern"),
    ];
    for (property, expected) in cases {
        for dialect in [None, Some(DRAFT_7)]
            .into_iter()
            .filter(|d| d.is_none() || property.get("items").is_none())
        {
            let mut schema = json!({"properties": {"a": property}});
            schema["$schema"] =
                dialect.unwrap_or("https://json-schema.org/draft/2020-12/schema").into();
            let (kind, found) = match compile(schema) {
                Err(SchemaError::Invalid(found)) => ("invalid", found),
                Err(SchemaError::DanglingRef(found)) => ("dangling", found),
                Err(SchemaError::ExternalRef(found)) => ("external", found),
                Err(SchemaError::ForeignPattern(found)) => ("foreign", found),
                other => panic!("{property}: {other:?}"),
            };
            println!("{}", found.message);
            assert_eq!(format!("{kind} {}", found.pointer), expected, "{property} {dialect:?}");
        }
    }
    let unknown = compile(json!({"$schema": "urn:mine"})).unwrap_err();
    assert_eq!(unknown, SchemaError::UnknownDialect("urn:mine".into()));
}

#[test]
fn accepts_what_real_generators_write() {
    for dialect in [DRAFT_7, "https://json-schema.org/draft/2020-12/schema"] {
        for property in [
            json!({"$ref": "#/definitions/Page[Item]"}),
            json!({"$ref": "#/definitions/用户"}),
            json!({"$ref": "#/definitions/a%20b"}),
            json!({"$ref": "#/definitions/a b"}),
            json!({"$ref": "#"}),
            json!({"pattern": r"^(?!\.)[\w.-]+\@?$"}),
            json!({"pattern": r"^\p{L}{1,64}$"}),
            json!({"format": "email", "default": {"$ref": "nowhere"}}),
            json!({"contentEncoding": "base64", "contentMediaType": "application/json"}),
            json!({"properties": {"$ref": {}, "pattern": {}, "$id": {}}}),
        ] {
            let definitions = json!({"Page[Item]": {}, "用户": {}, "a b": {}});
            let schema = json!({"$schema": dialect, "properties": {"a": property}, "definitions": definitions});
            let validity = compile(schema).map(|schema| schema.check(&json!({"a": "x"})));
            assert_eq!(validity, Ok(Validity::Valid), "{property} {dialect}");
        }
    }
}

#[test]
fn a_word_boundary_knows_only_ascii() {
    assert_eq!(check(json!({"pattern": r"\bcaf\b"}), json!("écafé")), Validity::Valid);
    assert!(matches!(check(json!({"pattern": r"\bcaf\b"}), json!("cafe")), Validity::Invalid(_)));
    assert_eq!(check(json!({"pattern": r"(?!x)\bcaf\b"}), json!("écafé")), Validity::Inconclusive);
}

#[test]
fn rounding_a_huge_integer_breaks_no_schema() {
    let check = |schema: &str, value: &str| {
        check(serde_json::from_str(schema).unwrap(), serde_json::from_str(value).unwrap())
    };
    let (huge, next) = ("1180591620717411303424", "1180591620717411303425");
    for (schema, value) in [
        (&*format!(r#"{{"exclusiveMinimum": {huge}}}"#), next),
        (r#"{"multipleOf": 5}"#, next),
        (r#"{"uniqueItems": true}"#, &format!("[{huge}, {next}]")),
    ] {
        assert!(!matches!(check(schema, value), Validity::Invalid(_)), "{schema}");
    }
    assert!(matches!(check(r#"{"exclusiveMaximum": 10}"#, huge), Validity::Invalid(_)));
}

/// `ajv-formats` sorts these values in the same way.
#[test]
fn formats_are_read_as_the_common_client_reads_them() {
    for (format, good, bad) in
        FORMATS.map(|text| serde_json::from_str::<(String, Vec<Value>, Vec<Value>)>(text).unwrap())
    {
        let schema = compile(json!({"format": format})).unwrap();
        for value in good.iter().chain(&bad) {
            assert_eq!(schema.check(value), Validity::Valid);
            let fits = schema.check_formats(value).is_none_or(|outcome| outcome.is_ok());
            assert_eq!(fits, good.contains(value), "{value} as {format}");
        }
    }
}

const FORMATS: [&str; 15] = [
    r#"["date", ["2028-02-29", 7], ["2027-02-29", "2027-1-4", "2027-01-04T09:30:00Z", ""]]"#,
    r#"["time", ["09:30:00.5z", "09:30:00-05"], ["09:30:00", "24:00:00Z"]]"#,
    r#"["date-time", ["2027-01-04 09:30:00+0100"], ["2027-01-04T09:30:00", "2027-01-04"]]"#,
    r#"["iso-date-time", ["2027-01-04T09:30:00"], ["2027-01-04T09:30"]]"#,
    r#"["duration", ["P1Y2D", "PT5S", "P2W"], ["P", "P1DT", "PT1.5S", "0:00:05"]]"#,
    r#"["email", ["a.b+c@example.org"], ["a@localhost", "a..b@example.org", "é@example.org"]]"#,
    r#"["hostname", ["localhost", "example.org."], ["a_b", "-a", ""]]"#,
    r#"["uuid", ["urn:uuid:3F2B8C1E-5d47-4a90-b6e3-0c9d7a1f4e28"], ["3f2b8c1e5d474a90"]]"#,
    r#"["uri", ["urn:a:b", "file:///a%20b"], ["/a", "https://example.org/a b", ""]]"#,
    r#"["url", ["https://example.org/é"], ["http://localhost:8000", "http://10.0.0.1"]]"#,
    r#"["byte", ["", "QQ==", "QUJD\nQQ=="], ["QQ", "-_8="]]"#,
    r#"["ipv4", ["192.0.2.1"], ["192.0.2", "192.0.2.256"]]"#,
    r#"["int32", [-2147483648, "x"], [2147483648, 0.5]]"#,
    r#"["iri", ["not one"], []]"#,
    r#"["uint8", [-1], []]"#,
];

#[test]
fn older_revisions_leave_the_dialect_open() {
    let older = |schema| Schema::compile(&schema, V20250618).unwrap();
    let tuple = older(json!({"items": [{"type": "string"}]}));
    assert!(matches!(tuple.check(&json!([1])), Validity::Invalid(_)));
    let newer = older(json!({"type": "array", "prefixItems": [{"type": "string"}]}));
    assert_eq!(newer.check(&json!([1])), Validity::Inconclusive);
    assert!(matches!(newer.check(&json!(1)), Validity::Invalid(_)));
}

#[test]
fn explains_a_mismatch_in_the_branch_that_was_meant() {
    let user = json!({"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}, "additionalProperties": false});
    let schema = json!({"properties": {"user": {"anyOf": [{"$ref": "#/$defs/user"}, {"type": "null"}]}}, "$defs": {"user": user}});
    for (user, message) in [
        (json!({}), "`user.id` is missing"),
        (json!({"id": "1"}), "`user.id` is a string, but must be an integer"),
        (json!({"id": 1, "x": 1}), "`user.x` is not allowed by the schema"),
        (json!([]), "`user` is an array, but must be an object or null"),
    ] {
        let Validity::Invalid(found) = check(schema.clone(), json!({"user": user})) else {
            panic!("{user}")
        };
        assert_eq!(found.message, message);
    }
}

/// A schema of so many definitions, each made from a reference to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value) -> Value {
    let to = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
    let mut definitions: Map<_, _> =
        (0..length).map(|n| (n.to_string(), link(to(n + 1)))).collect();
    definitions.insert(length.to_string(), json!({"type": "string"}));
    json!({"$ref": "#/$defs/0", "$defs": definitions})
}

fn nested(depth: usize, wrap: impl Fn(Value) -> Value) -> Value {
    (0..depth).fold(json!(1), |inner, _| wrap(inner))
}

#[test]
fn refuses_schemas_that_cost_too_much() {
    for schema in [
        json!({"$ref": "#"}),
        chain(30, |next| json!({"anyOf": [next, next]})),
        chain(5_000, |next| next),
        chain(20, |next| json!({"anyOf": [next], "unevaluatedProperties": false})),
        nested(
            24,
            |inner| json!({"anyOf": [{"properties": {"a": inner}}], "unevaluatedProperties": false}),
        ),
        json!({"allOf": Value::from_iter((0..99).map(|n| json!({"pattern": format!(r"^(\p{{L}}|{n}){{200}}")})))}),
        nested(200, |inner| json!({"not": inner})),
    ] {
        assert!(matches!(compile(schema), Err(SchemaError::TooCostly(_))));
    }
}

#[test]
fn survives_long_chains_through_members() {
    let schema = chain(5_000, |next| json!({"type": "object", "properties": {"a": next}}));
    assert!(matches!(check(schema, json!({"a": 1})), Validity::Invalid(_)));
}

#[test]
fn gives_up_on_values_that_cost_too_much() {
    let list = |depth| nested(depth, |inner| Value::Array(vec![inner]));
    let branch = json!({"type": "array", "items": {"$ref": "#"}});
    assert_eq!(check(json!({"anyOf": [branch, branch]}), list(60)), Validity::Inconclusive);
    assert_eq!(check(branch.clone(), list(500)), Validity::Inconclusive);
    assert!(matches!(check(branch, list(120)), Validity::Invalid(_)));

    let pattern = json!({"pattern": r"^(a*)*\1(?=b)c$"});
    for schema in [json!({"anyOf": [pattern, {"type": "null"}]}), json!({"not": pattern}), pattern]
    {
        assert_eq!(check(schema, json!("a".repeat(60))), Validity::Inconclusive);
    }
}

#[test]
#[ignore = "needs MCP_CONFORM_SHARED"]
fn published_tool_schemas_compile() {
    for file in std::fs::read_dir(crate::shared().join("tool-schemas")).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "json") {
            let tools: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            for tool in tools {
                assert_eq!(compile(tool["inputSchema"].clone()).err(), None, "{}", tool["name"]);
            }
        }
    }
}
