//! The part of compiling a schema that deals with arrays and objects.

use foldhash::HashSet;
use serde_json::{Map, Value};

use super::compile::Compiler;
use super::model::{LARGEST, List, Object, Property};
use super::pattern::Pattern;
use super::seeded;
use super::text::Text;
use crate::made_up::STEM;
use crate::names::Role;
use crate::policy::Place;
use crate::schema::branch::{Branch, list, names, unfold};

impl<'s> Compiler<'s> {
    pub fn list(&mut self, branch: &Branch<'s>, name: &str, role: Role) -> Option<List> {
        let tuple = |part: &'s Map<String, Value>| match part.get("items") {
            Some(Value::Array(tuple)) => (&tuple[..], part.get("additionalItems")),
            rest => (part.get("prefixItems").map_or(&[][..], list), rest),
        };
        let tuples: Vec<_> = branch.parts.iter().map(|part| tuple(part)).collect();
        let at = |index: usize| -> Vec<&'s Value> {
            tuples.iter().filter_map(|(leading, rest)| leading.get(index).or(*rest)).collect()
        };
        let fixed = tuples.iter().map(|(leading, _)| leading.len()).max().unwrap_or(0);
        let mut places: Vec<_> = (0..fixed).map(at).collect();
        let mut shortest = branch.least("minItems");
        for wanted in branch.all("contains") {
            for _ in 0..branch.least("minContains").clamp(1, 100) {
                places.push([at(fixed), vec![wanted]].concat());
            }
            shortest = shortest.max(places.len());
        }
        let closed =
            branch.all("unevaluatedItems").any(|rest| rest == false) && at(fixed).is_empty();
        let longest = branch.most("maxItems").min(if closed { places.len() } else { usize::MAX });
        // An empty list may mean "all".
        if self.constraints.writes {
            shortest = shortest.max(longest.min(1));
        }
        (shortest <= longest).then(|| List {
            leading: places.into_iter().map(|schemas| self.place(schemas, name, role)).collect(),
            rest: self.place(at(fixed), name, role),
            shortest,
            longest,
            unique: branch.all("uniqueItems").any(|unique| unique == true),
        })
    }

    pub fn object(&mut self, branch: &Branch<'s>, role: Role, is_root: bool) -> Option<Object> {
        let required = branch.all("required").flat_map(names).chain(branch.present.iter().copied());
        let required: Vec<&str> = required.collect();
        let is_required: HashSet<&str> = required.iter().copied().collect();
        let most = branch.most("maxProperties");
        let filters = self.constraints.writes && role == Role::Filter;
        let fewest = branch.least("minProperties").max(usize::from(filters));
        let clashes = branch.absent.iter().any(|name| is_required.contains(name));
        if clashes || fewest.max(is_required.len()) > most.min(LARGEST) {
            return None;
        }
        let keyed = key_patterns(branch);
        let declared = branch.all("properties").filter_map(Value::as_object).flat_map(Map::keys);
        let declared: Vec<&str> = declared.map(String::as_str).chain(required).collect();
        let is_map = declared.is_empty() && !is_root
            || branch
                .all("additionalProperties")
                .any(|rest| rest.as_object().is_some_and(|r| !r.is_empty()));
        let wanted = fewest.saturating_sub(declared.len()).max(if is_map { 2 } else { 0 });
        let invented = self.invent_keys(branch, wanted);
        let keys = declared.iter().map(|&name| (name, false));
        let keys = keys.chain(invented.iter().map(|name| (name.as_str(), true)));

        let mut seen: HashSet<&str> = branch.absent.iter().copied().collect();
        let mut spare = most - is_required.len();
        let mut missing = fewest.saturating_sub(is_required.len());
        let mut properties = Vec::new();
        let chosen =
            if is_root { self.anchor(branch, &keyed, &declared, &is_required) } else { None };
        for (name, invented) in keys.filter(|(name, _)| seen.insert(name)) {
            let schemas = schemas_of(branch, &keyed, name);
            let mut required = is_required.contains(name);
            if !required && schemas.iter().any(|&schema| schema == false) {
                continue;
            }
            let is_needed = || chosen == Some(name) || self.is_needed(name, &schemas);
            if !required && spare > 0 && (missing > 0 || is_needed()) {
                (required, spare, missing) = (true, spare - 1, missing.saturating_sub(1));
            }
            let is_risky = || {
                !Place::new(self.root, name, &schemas)
                    .takes_harmless_value(&self.constraints.effects)
            };
            if !required && self.constraints.writes && is_risky() {
                continue;
            }
            let node = self.place(schemas, name, if filters { role } else { Role::Other });
            properties.push(Property {
                name: name.into(),
                node,
                required,
                invented,
                proven: false,
            });
        }
        let closed = branch.all("additionalProperties").any(|rest| rest == false);
        Some(Object { properties, most, closed })
    }

    /// Whether to send an optional property always: the gate wants it, or the tool would wait long.
    fn is_needed(&self, name: &str, schemas: &[&Value]) -> bool {
        if self.constraints.writes {
            return Place::new(self.root, name, schemas).must_be_given(&self.constraints.effects);
        }
        let said = |keyword| schemas.iter().find_map(|s| s[keyword].as_str()).unwrap_or_default();
        let waits = |schema: &&Value| schema["default"].as_f64().is_some_and(|wait| wait > 0.1);
        Role::of(name, said("format"), said("description")) == Role::Wait
            && schemas.iter().any(waits)
    }

    /// The property that holds a value of ours in each call of a tool that writes: a required one,
    /// if any will do.
    fn anchor<'n>(
        &self,
        branch: &Branch<'s>,
        keyed: &KeyPatterns<'s>,
        declared: &[&'n str],
        required: &HashSet<&str>,
    ) -> Option<&'n str> {
        let effects = &self.constraints.effects;
        if !self.constraints.writes || effects.seems_to_read && !effects.may_destroy() {
            return None;
        }
        let will_do = |name: &&str| {
            let place = Place::new(self.root, name, &schemas_of(branch, keyed, name));
            place.is_open()
                && !place.is_bound(effects)
                && (!effects.may_destroy() || place.names_victim(effects))
        };
        declared.iter().copied().take(64).filter(will_do).min_by_key(|it| !required.contains(it))
    }

    fn invent_keys(&mut self, branch: &Branch<'s>, wanted: usize) -> Vec<String> {
        let mut rng = seeded(0);
        let mut keys = Vec::new();
        let patterns =
            branch.all("patternProperties").filter_map(Value::as_object).flat_map(Map::keys);
        for pattern in patterns.take(16).filter_map(|pattern| Pattern::new(pattern)) {
            keys.extend((0..wanted.clamp(1, 100)).map(|_| pattern.sample(&mut rng, 4)));
        }
        let rules: Vec<_> = branch.all("propertyNames").collect();
        let rule = unfold(self.root, &rules, &mut self.fuel).into_iter().next().unwrap_or_default();
        let wanted = wanted.saturating_sub(keys.len());
        if let Some(members) = rule.all("enum").next() {
            keys.extend(names(members).take(wanted).map(String::from));
        } else if ["pattern", "format", "minLength", "maxLength"]
            .iter()
            .any(|k| rule.all(k).next().is_some())
        {
            if let Some(text) =
                Text::new(&rule, "", Role::Id, self.constraints).filter(|_| wanted > 0)
            {
                keys.push(text.plain.clone());
                keys.extend((1..wanted).map(|_| text.random(&mut rng)));
            }
        } else {
            keys.extend(
                (0..wanted).map(|n| if n == 0 { STEM.into() } else { format!("{STEM} é{n}") }),
            );
        }
        self.fuel = self.fuel.saturating_sub(keys.iter().map(|key| key.len() / 8).sum());
        keys
    }
}

/// The `patternProperties` of each part.
type KeyPatterns<'s> = Vec<Vec<(regex::Regex, &'s Value)>>;

fn key_patterns<'s>(branch: &Branch<'s>) -> KeyPatterns<'s> {
    let of_part = |part: &&'s Map<String, Value>| {
        let patterns =
            part.get("patternProperties").and_then(Value::as_object).into_iter().flatten();
        patterns
            .take(16)
            .filter_map(|(key, schema)| Some((regex::Regex::new(key).ok()?, schema)))
            .collect()
    };
    branch.parts.iter().map(of_part).collect()
}

/// Every schema that applies to the property `name`.
fn schemas_of<'s>(branch: &Branch<'s>, keyed: &KeyPatterns<'s>, name: &str) -> Vec<&'s Value> {
    let mut schemas = Vec::new();
    for (part, patterns) in branch.parts.iter().zip(keyed) {
        let before = schemas.len();
        schemas.extend(part.get("properties").and_then(|properties| properties.get(name)));
        schemas.extend(patterns.iter().filter(|(key, _)| key.is_match(name)).map(|(_, s)| *s));
        if schemas.len() == before {
            schemas.extend(part.get("additionalProperties"));
        }
    }
    if schemas.is_empty() {
        schemas.extend(branch.all("unevaluatedProperties"));
    }
    schemas
}
