//! A schema as a list of alternatives, so that two ways of writing one thing compare equal.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

const MOST_BRANCHES: usize = 256;
const MOST_STEPS: usize = 4096;
const DEEPEST: usize = 64;

/// One alternative, with its references followed and its `allOf` merged.
#[derive(Clone, Default)]
pub struct Branch<'a> {
    /// `None` allows every type.
    pub kind: Option<&'a str>,
    /// From `enum` or `const`.
    pub values: Option<Vec<&'a Value>>,
    pub properties: BTreeMap<&'a str, &'a Value>,
    pub required: BTreeSet<&'a str>,
    pub keywords: BTreeMap<&'a str, &'a Value>,
}

/// `None` if the schema branches or refers too much to follow.
pub fn branches<'a>(schema: &'a Value, root: &'a Value) -> Option<Vec<Branch<'a>>> {
    let mut merged: Vec<Branch> = Vec::new();
    for branch in (Expansion { root, steps: 0 }).narrow(vec![Branch::default()], schema, 0)? {
        // A choice between constants is an `enum`.
        let alike = merged.iter_mut().filter(|other| other.kind == branch.kind);
        match (alike.filter_map(|other| other.values.as_mut()).next(), &branch.values) {
            (Some(values), Some(more)) => values.extend(more),
            _ => merged.push(branch),
        }
    }
    Some(merged)
}

struct Expansion<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Expansion<'a> {
    /// What is left of `branches` once they also have to satisfy `schema`.
    fn narrow(
        &mut self,
        mut branches: Vec<Branch<'a>>,
        schema: &'a Value,
        depth: usize,
    ) -> Option<Vec<Branch<'a>>> {
        self.steps += 1;
        if self.steps > MOST_STEPS || depth > DEEPEST {
            return None;
        }
        let Value::Object(keywords) = schema else {
            return Some(if *schema == false { Vec::new() } else { branches });
        };
        let target =
            schema["$ref"].as_str().and_then(|to| self.root.pointer(to.strip_prefix('#')?));
        for part in target.into_iter().chain(items(&schema["allOf"])) {
            branches = self.narrow(branches, part, depth + 1)?;
        }
        for (keyword, value) in keywords {
            match keyword.as_str() {
                "$ref" if target.is_some() => {}
                "allOf" | "$defs" | "definitions" => {}
                "anyOf" | "oneOf" => {
                    let shared = std::mem::take(&mut branches);
                    for choice in items(value) {
                        branches.extend(self.narrow(shared.clone(), choice, depth + 1)?);
                        (branches.len() <= MOST_BRANCHES).then_some(())?;
                    }
                }
                "type" => {
                    let kinds = items(value).iter().chain([value]).filter_map(Value::as_str);
                    let kinds: BTreeSet<_> = kinds.collect();
                    branches = split(&branches, |branch| {
                        kinds.iter().filter_map(|kind| branch.of_kind(kind)).collect()
                    })?;
                }
                "enum" => branches = split(&branches, |branch| branch.among(items(value)))?,
                "const" => {
                    branches =
                        split(&branches, |branch| branch.among(std::slice::from_ref(value)))?;
                }
                _ => branches.iter_mut().for_each(|branch| branch.add(keyword, value)),
            }
        }
        Some(branches)
    }
}

fn split<'a>(
    branches: &[Branch<'a>],
    parts: impl Fn(&Branch<'a>) -> Vec<Branch<'a>>,
) -> Option<Vec<Branch<'a>>> {
    let all: Vec<_> = branches.iter().flat_map(parts).take(MOST_BRANCHES + 1).collect();
    (all.len() <= MOST_BRANCHES).then_some(all)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Branch<'a> {
    /// Whether every value of `other`'s type has this one's.
    pub fn spans(&self, other: Option<&str>) -> bool {
        self.kind.is_none()
            || self.kind == other
            || (self.kind, other) == (Some("number"), Some("integer"))
    }

    fn of_kind(&self, kind: &'a str) -> Option<Self> {
        let whole_numbers = (self.kind, kind) == (Some("integer"), "number");
        let kind = if whole_numbers { self.kind } else { Some(kind) };
        self.spans(kind).then(|| Self { kind, ..self.clone() })
    }

    fn among(&self, values: &'a [Value]) -> Vec<Self> {
        let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
        values.iter().for_each(|value| by_kind.entry(kind_of(value)).or_default().push(value));
        let part = |(kind, values)| Some(Self { values: Some(values), ..self.of_kind(kind)? });
        by_kind.into_iter().filter_map(part).collect()
    }

    fn add(&mut self, keyword: &'a str, value: &'a Value) {
        match (keyword, value) {
            ("properties", Value::Object(properties)) => {
                self.properties.extend(properties.iter().map(|(name, of)| (name.as_str(), of)));
            }
            ("required", Value::Array(names)) => {
                self.required.extend(names.iter().filter_map(Value::as_str));
            }
            _ => self.keywords.extend([(keyword, value)]),
        }
    }
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
