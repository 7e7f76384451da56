//! Differences in the keywords of two schemas that hold no schema to descend into.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Branch, Difference, Effect};

/// Keywords that bound a number or a size, the types that they apply to, and 1 for a lower bound
/// or -1 for an upper one.
const BOUNDS: [(&str, &[&str], f64); 8] = [
    ("minimum", &["number", "integer"], 1.0),
    ("maximum", &["number", "integer"], -1.0),
    ("minLength", &["string"], 1.0),
    ("maxLength", &["string"], -1.0),
    ("minItems", &["array"], 1.0),
    ("maxItems", &["array"], -1.0),
    ("minProperties", &["object"], 1.0),
    ("maxProperties", &["object"], -1.0),
];
const HANDLED_ELSEWHERE: [&str; 5] =
    ["exclusiveMinimum", "exclusiveMaximum", "items", "prefixItems", "additionalProperties"];
/// They can only take values away, so a new one narrows and a dropped one widens.
const CONSTRAINTS: [&str; 19] = [
    "$ref",
    "pattern",
    "format",
    "multipleOf",
    "uniqueItems",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "minContains",
    "maxContains",
    "propertyNames",
    "patternProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// Generators derive these from names in the code; they tell a client nothing.
const INCIDENTAL: [&str; 4] = ["title", "$id", "$comment", "$schema"];
const LONGEST_SHOWN: usize = 60;
const VALUES_SHOWN: usize = 5;

pub fn differences(old: &Branch, new: &Branch) -> Vec<Difference> {
    let mut found = values(old, new);
    for (keyword, kinds, sign) in BOUNDS {
        if old.kind.or(new.kind).is_none_or(|kind| kinds.contains(&kind)) {
            found.extend(bound(old, new, keyword, sign));
        }
    }
    let keywords: BTreeSet<_> = old.keywords.keys().chain(new.keywords.keys()).collect();
    for keyword in keywords {
        let elsewhere = BOUNDS.iter().any(|(bound, ..)| bound == keyword);
        let [then, now] = [old, new].map(|side| {
            let value = side.keywords.get(keyword).copied();
            value.filter(|value| *keyword != "uniqueItems" || **value != false)
        });
        if then == now
            || elsewhere
            || HANDLED_ELSEWHERE.contains(keyword)
            || INCIDENTAL.contains(keyword)
        {
            continue;
        }
        let divides = |a: Option<&Value>, b: Option<&Value>| {
            let numbers = a.and_then(Value::as_f64).zip(b.and_then(Value::as_f64));
            *keyword == "multipleOf" && numbers.is_some_and(|(a, b)| b % a == 0.0)
        };
        let lost = now.is_some() && !divides(now, then);
        let gained = then.is_some() && !divides(then, now);
        let effect = Effect::of(lost, gained).filter(|_| CONSTRAINTS.contains(keyword));
        found.push(Difference::new(
            effect.unwrap_or(Effect::Neither),
            transition(keyword, then, now),
        ));
    }
    found
}

fn values(old: &Branch, new: &Branch) -> Vec<Difference> {
    let [then, now] = [old, new].map(|side| {
        let values = side.values.as_ref()?.iter();
        Some(values.map(|value| (value.to_string(), *value)).collect::<BTreeMap<_, _>>())
    });
    let only_in = |these: &BTreeMap<String, &Value>, those: &BTreeMap<String, &Value>| {
        let own: Vec<_> = these.iter().filter(|(text, _)| !those.contains_key(*text)).collect();
        let shown =
            own.iter().take(VALUES_SHOWN).map(|(_, value)| brief(value).unwrap_or("…".into()));
        let more = (own.len() > VALUES_SHOWN).then(|| format!("{} more", own.len() - VALUES_SHOWN));
        (!own.is_empty()).then(|| shown.chain(more).collect::<Vec<_>>().join(", "))
    };
    let say = |effect, words: &str, values: Option<String>| {
        values.map(|values| Difference::new(effect, format!("{words} {values}")))
    };
    let found = match (then, now) {
        (None, None) => [None, None],
        (None, Some(now)) => {
            [say(Effect::Fewer, "now limited to", only_in(&now, &[].into())), None]
        }
        (Some(then), None) => {
            [say(Effect::More, "no longer limited to", only_in(&then, &[].into())), None]
        }
        (Some(then), Some(now)) => [
            say(Effect::Fewer, "no longer allows", only_in(&then, &now)),
            say(Effect::More, "now allows", only_in(&now, &then)),
        ],
    };
    found.into_iter().flatten().collect()
}

fn bound(old: &Branch, new: &Branch, keyword: &str, sign: f64) -> Option<Difference> {
    let [then, now] = [old, new].map(|side| tightness(side, keyword, sign));
    let effect = Effect::of(now > then, now < then)?;
    let show = |limit: Option<(f64, bool)>| match limit {
        None => "none".to_owned(),
        Some((limit, false)) => (limit * sign).to_string(),
        Some((limit, true)) => format!("{} (exclusive)", limit * sign),
    };
    Some(Difference::new(effect, format!("`{keyword}` {} → {}", show(then), show(now))))
}

/// A bound as a value that is greater the less it allows, and whether it is exclusive.
fn tightness(branch: &Branch, keyword: &str, sign: f64) -> Option<(f64, bool)> {
    // Some generators put this limit on every integer.
    let safe = crate::json::SAFE_INTEGER as f64;
    let limit = |keyword: &str| Some(branch.keywords.get(keyword)?.as_f64()? * sign);
    let (exclusive, unbounded) = match keyword {
        "minimum" => (limit("exclusiveMinimum"), -safe),
        "maximum" => (limit("exclusiveMaximum"), -safe),
        _ => (None, if sign > 0.0 { 0.0 } else { -safe }),
    };
    let exclusive = exclusive.map(|limit| match branch.kind {
        Some("integer") => (limit.floor() + 1.0, false),
        _ => (limit, true),
    });
    let inclusive = limit(keyword).map(|limit| (limit, false));
    let tightest = if exclusive > inclusive { exclusive } else { inclusive };
    tightest.filter(|(limit, _)| *limit > unbounded)
}

/// `` `name` 1 → 2 ``, or only that it changed where a value is too long to show.
pub fn transition(name: &str, old: Option<&Value>, new: Option<&Value>) -> String {
    let show = |value: Option<&Value>| value.map_or(Some("none".to_owned()), brief);
    match (show(old).zip(show(new)), old, new) {
        (Some((then, now)), ..) => format!("`{name}` {then} → {now}"),
        (_, None, _) => format!("`{name}` added"),
        (_, _, None) => format!("`{name}` removed"),
        _ => format!("`{name}` changed"),
    }
}

fn brief(value: &Value) -> Option<String> {
    Some(value.to_string()).filter(|text| text.chars().count() <= LONGEST_SHOWN)
}
