//! Unfolds references, `allOf`, unions and conditions into branches of plain keywords.

use std::collections::VecDeque;

use foldhash::HashSet;
use serde_json::{Map, Value};

const MOST_BRANCHES: usize = 512;

/// One way to satisfy a schema: the keywords of all its parts hold at once.
#[derive(Clone, Default)]
pub(crate) struct Branch<'s> {
    pub parts: Vec<&'s Map<String, Value>>,
    /// Properties that this way needs, and those that it rules out.
    pub present: Vec<&'s str>,
    pub absent: Vec<&'s str>,
}

impl<'s> Branch<'s> {
    pub fn all(&self, keyword: &'static str) -> impl Iterator<Item = &'s Value> + Clone {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    pub fn text(&self, keyword: &'static str) -> Option<&'s str> {
        self.all(keyword).find_map(Value::as_str)
    }

    pub fn least(&self, keyword: &'static str) -> usize {
        self.all(keyword).filter_map(Value::as_f64).map(|n| n as usize).max().unwrap_or(0)
    }

    pub fn most(&self, keyword: &'static str) -> usize {
        self.all(keyword).filter_map(Value::as_f64).map(|n| n as usize).min().unwrap_or(usize::MAX)
    }
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn names(value: &Value) -> impl Iterator<Item = &str> {
    list(value).iter().filter_map(Value::as_str)
}

#[derive(Clone)]
enum Demand<'s> {
    Schema(&'s Value),
    Present(&'s str),
    Absent(&'s str),
    /// Any one of these lists of demands.
    Either(Vec<Vec<Demand<'s>>>),
}

#[derive(Clone, Default)]
struct Partial<'s> {
    branch: Branch<'s>,
    demands: VecDeque<Demand<'s>>,
    seen: HashSet<*const Value>,
}

/// The branches that satisfy all of `schemas`. Those that stray least from the first member of each
/// union come first, so every member is met before any combination. Each step costs `fuel`.
pub(crate) fn unfold<'s>(
    root: &'s Value,
    schemas: &[&'s Value],
    fuel: &mut usize,
) -> Vec<Branch<'s>> {
    let demands = schemas.iter().map(|schema| Demand::Schema(schema)).collect();
    let mut waiting = VecDeque::from([Partial { demands, ..Partial::default() }]);
    let mut branches = Vec::new();
    let mut started = 1;
    'partials: while let Some(mut partial) = waiting.pop_front() {
        while let Some(demand) = partial.demands.pop_front() {
            if *fuel == 0 {
                return branches;
            }
            *fuel -= 1;
            match demand {
                Demand::Schema(Value::Bool(false)) => continue 'partials,
                Demand::Schema(schema) => partial.take_in(root, schema),
                Demand::Present(name) => partial.branch.present.push(name),
                Demand::Absent(name) => partial.branch.absent.push(name),
                Demand::Either(members) => {
                    let mut members = members.into_iter();
                    let Some(first) = members.next() else { continue 'partials };
                    for member in members.take(MOST_BRANCHES - started) {
                        *fuel = fuel.saturating_sub(partial.seen.len() + partial.demands.len());
                        if *fuel == 0 {
                            break;
                        }
                        let mut other = partial.clone();
                        other.demands.extend(member);
                        waiting.push_back(other);
                        started += 1;
                    }
                    partial.demands.extend(first);
                }
            }
        }
        branches.push(partial.branch);
    }
    branches
}

impl<'s> Partial<'s> {
    fn take_in(&mut self, root: &'s Value, schema: &'s Value) {
        use Demand::{Absent, Either, Present, Schema};
        let Some(part) = schema.as_object() else { return };
        if !self.seen.insert(schema) {
            return;
        }
        self.branch.parts.push(part);
        for (keyword, value) in part {
            match keyword.as_str() {
                "$ref" | "$dynamicRef" | "$recursiveRef" => {
                    self.demands
                        .extend(value.as_str().and_then(|to| resolve(root, to)).map(Schema));
                }
                "allOf" => self.demands.extend(list(value).iter().map(Schema)),
                "anyOf" | "oneOf" => {
                    let members = list(value).iter().map(|member| vec![Schema(member)]);
                    self.demands.push_back(Either(members.collect()));
                }
                "if" => {
                    let met = [Some(value), part.get("then")].into_iter().flatten().map(Schema);
                    let unmet = part.get("else").map(Schema).into_iter();
                    self.demands.push_back(Either(vec![unmet.collect(), met.collect()]));
                }
                "not" if value.as_object().is_some_and(|not| not.len() == 1) => {
                    let ways: Vec<_> = names(&value["required"]).map(|n| vec![Absent(n)]).collect();
                    self.demands.extend((!ways.is_empty()).then_some(Either(ways)));
                }
                "not" if value == true || value.as_object().is_some_and(Map::is_empty) => {
                    self.demands.push_back(Either(Vec::new()));
                }
                "dependentSchemas" | "dependentRequired" | "dependencies" => {
                    for (name, then) in value.as_object().into_iter().flatten() {
                        let met = [Present(name), Schema(then)].into_iter();
                        let met = met.chain(names(then).map(Present)).collect();
                        self.demands.push_back(Either(vec![vec![Absent(name)], met]));
                    }
                }
                _ => {}
            }
        }
    }
}

/// Follows a reference within the document, by pointer, anchor or the `$id` of a definition.
fn resolve<'s>(root: &'s Value, reference: &str) -> Option<&'s Value> {
    let (base, fragment) = reference.split_once('#').unwrap_or((reference, ""));
    let definitions = ["$defs", "definitions"].into_iter().filter_map(|key| root[key].as_object());
    let mut named = std::iter::once(root).chain(definitions.flat_map(Map::values));
    if !fragment.is_empty() && !fragment.starts_with('/') {
        let is_it = |s: &Value| s["$anchor"] == fragment || s["$dynamicAnchor"] == fragment;
        return named.find(|schema| is_it(schema) || schema["$id"] == reference);
    }
    let document = if base.is_empty() { root } else { named.find(|s| s["$id"] == base)? };
    document.pointer(&percent_encoding::percent_decode_str(fragment).decode_utf8_lossy())
}

/// The types to generate. Without `type`, the other keywords show which is meant.
pub(crate) fn types(branch: &Branch, is_root: bool) -> Vec<&'static str> {
    const SIGNS: [(&str, &[&str]); 7] = [
        ("string", &["minLength", "maxLength", "pattern", "format"]),
        ("integer", &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]),
        ("number", &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]),
        ("object", &["properties", "required", "additionalProperties", "patternProperties"]),
        ("array", &["items", "prefixItems", "minItems", "contains"]),
        ("boolean", &[]),
        ("null", &[]),
    ];
    let allowed = SIGNS.iter().filter(|(name, _)| allows_type(branch, name));
    let typed = branch.all("type").next().is_some();
    let meant = allowed.clone().filter(|(name, signs)| {
        is_root && *name == "object" || signs.iter().any(|sign| branch.all(sign).next().is_some())
    });
    if typed || meant.clone().next().is_none() {
        allowed.map(|(name, _)| *name).collect()
    } else {
        meant.map(|(name, _)| *name).collect()
    }
}

pub(crate) fn allows_type(branch: &Branch, name: &str) -> bool {
    let covers = |given: &str| given == name || given == "number" && name == "integer";
    let admits = |given: &Value| given.as_str().into_iter().chain(names(given)).any(covers);
    let only_a_type = |not: &&Value| not.as_object().is_some_and(|not| not.len() == 1);
    // A type that JSON Schema does not have, such as `any`, rules nothing out.
    let real = ["string", "integer", "number", "object", "array", "boolean", "null"];
    let mut given = branch.all("type").filter(|t| t.as_str().is_none_or(|t| real.contains(&t)));
    given.all(admits) && !branch.all("not").filter(only_a_type).any(|not| admits(&not["type"]))
}

pub(crate) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(n) if n.as_f64().is_some_and(|x| x.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
