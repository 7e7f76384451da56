//! Properties of generated values and of scripts, on inputs from proptest. The seed is fixed, so a
//! failure comes again.

use std::time::Duration;

use mcp_conform_suite::generate::{Cases, Generator, ValueConstraints, seeded};
use mcp_conform_suite::kind::Kind;
use mcp_conform_suite::made_up::MadeUp;
use mcp_conform_suite::revision::{Revision, Revisions};
use mcp_conform_suite::script::{Body, Script, Step, Variables};
use mcp_conform_suite::secrets::Secrets;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Schemas that some value satisfies.
fn schema() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(json!({"type": "boolean"})),
        (-1000..1000_i64, 0..200_i64, 1..8_i64).prop_map(|(low, span, step)| {
            json!({"type": "integer", "minimum": low, "maximum": low + step + span, "multipleOf": step})
        }),
        (-1e6..1e6_f64, 0.01..1e3_f64).prop_map(|(low, span)| {
            json!({"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": low + span})
        }),
        (0..40_u32, 1..40_u32).prop_map(|(shortest, span)| {
            json!({"type": "string", "minLength": shortest, "maxLength": shortest + span})
        }),
        (select(&["[a-f]", "\\d", "[A-Z0-9]"][..]), 1..9_u32).prop_map(|(class, count)| {
            json!({"type": "string", "pattern": format!("^{class}{{{count}}}$")})
        }),
        select(&["date", "date-time", "email", "uuid"][..])
            .prop_map(|format| json!({"type": "string", "format": format})),
        btree_set("v[a-z]{1,4}", 1..4).prop_map(|words| json!({"enum": words})),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            (inner.clone(), 0..3_u32, 0..3_u32).prop_map(|(items, fewest, span)| {
                json!({"type": "array", "items": items, "minItems": fewest, "maxItems": fewest + span})
            }),
            vec(inner.clone(), 2..4).prop_map(|branches| json!({"anyOf": branches})),
            object(inner),
        ]
    })
}

fn object(member: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let members = btree_map("p[0-9]", (member, any::<bool>()), 1..5);
    (members, any::<bool>()).prop_map(|(members, is_open)| {
        let required = members.iter().filter(|(_, (_, is_required))| *is_required);
        let required: Vec<_> = required.map(|(name, _)| name.clone()).collect();
        let properties: Map<_, _> = members.into_iter().map(|(name, (it, _))| (name, it)).collect();
        json!({"type": "object", "properties": properties, "required": required,
            "additionalProperties": is_open})
    })
}

fn generator(schema: &Value, writes: bool) -> (Generator, jsonschema::Validator) {
    let validator = jsonschema::options().should_validate_formats(true).build(schema).unwrap();
    (Generator::new(schema, &ValueConstraints::new("/scratch", writes)), validator)
}

/// Text that YAML or a template could take for something else.
fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        "(?s).{0,12}",
        "[ \n\t#:&*!|>'\"%@`,?{}\\[\\]$~=<.eE0-9+-]{0,6}",
        "(?i)null|true|no|on|\\.inf|\\.nan|0x1f|0o7|1_000|<<|---",
        ("[ab${}笔]{1,3}", 50..200_usize).prop_map(|(part, times)| part.repeat(times)),
    ]
}

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Steps whose texts are plain. `any_params_are_sent_again_as_they_were` has the others.
fn step() -> impl Strategy<Value = Step> {
    let method = || "[a-z]{1,6}/[a-z]{1,6}";
    let params = || btree_map("[a-z]{1,4}", any::<i32>(), 0..3).prop_map(Value::from_iter);
    let body = prop_oneof![
        (method(), params(), option::of(any::<i64>().prop_map(Value::from)))
            .prop_map(|(method, params, id)| Body::Request { method, params, id }),
        (method(), params()).prop_map(|(method, params)| Body::Notify { method, params }),
        params().prop_map(Body::Message),
        "[^$]{0,12}".prop_map(Body::Raw),
        select(&Kind::ALL[..]).prop_map(Body::List),
        method().prop_map(Body::Await),
        (0..600_000_u64).prop_map(|millis| Body::Pause(Duration::from_millis(millis))),
        Just(Body::CloseInput),
    ];
    let made_up =
        prop_oneof!["[a-z0-9]{1,8}".prop_map(MadeUp::Name), any::<u64>().prop_map(MadeUp::marker)];
    (body, option::of("[a-z0-9]{1,4}"), any::<bool>(), vec(0..99_usize, 0..3), option::of(made_up))
        .prop_map(|(body, name, wait, split, made_up)| Step {
            name,
            wait,
            split,
            made_up,
            ..body.into()
        })
}

fn script() -> impl Strategy<Value = Script> {
    let revision = || select(&Revision::ALL[..]);
    let revisions =
        (revision(), revision()).prop_map(|(a, b)| Revisions::between(a.min(b), a.max(b)));
    ("[^$]{0,20}", option::of(revisions), option::of(vec(step(), 0..3)), vec(step(), 0..6))
        .prop_map(|(about, revisions, opening, steps)| Script {
            about,
            revisions,
            opening,
            steps,
            ..Script::default()
        })
}

fn written_and_read(script: &Script) -> Script {
    let yaml = script.to_yaml(&Secrets::default()).unwrap();
    Script::parse(&yaml).unwrap_or_else(|error| panic!("{error} in\n{yaml}"))
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn valid_values_satisfy_their_schema(schema in object(schema()), writes: bool, seed: u64) {
        let (generator, validator) = generator(&schema, writes);
        let (mut rng, mut cases) = (seeded(seed), Cases::new(&generator));
        let plain = generator.plain().expect("the schema can be satisfied");
        let mut values = vec![plain.clone()];
        for _ in 0..10 {
            values.extend(cases.next(&generator, 0));
            values.extend(generator.random(&mut rng));
            values.extend(generator.vary(&plain, &mut rng));
        }
        for value in values {
            prop_assert!(validator.is_valid(&value), "{value}");
        }
    }

    #[test]
    fn invalid_values_break_their_schema(schema in object(schema()), writes: bool) {
        let (generator, validator) = generator(&schema, writes);
        let invalid: Vec<_> = generator.invalid().take(30).collect();
        prop_assert!(!invalid.is_empty() || schema["required"] == json!([]));
        for case in invalid {
            prop_assert!(!validator.is_valid(&case.value), "{}", case.value);
        }
    }

    #[test]
    fn a_script_is_read_as_it_was_written(script in script()) {
        prop_assert_eq!(written_and_read(&script), script);
    }

    #[test]
    fn any_params_are_sent_again_as_they_were(params in json()) {
        let steps = vec![Step::request("a/b", &params, "/scratch")];
        let read = written_and_read(&Script { steps, ..Script::default() });
        prop_assert_eq!(Variables(&|_| None).value(read.steps[0].body.params()), Ok(params));
    }
}
