//! Tells breaking changes of a tool's schema from compatible ones.
//!
//! Clients write the input and read the output. So an input schema breaks them when it allows less
//! than before, and an output schema when it allows more.

mod branch;
mod keywords;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ptr;

use serde_json::Value;

use super::{Sides, paired};
use branch::{Branch, branches};
pub use keywords::transition;

const MOST_REPORTED: usize = 50;
const MOST_STEPS: usize = 50_000;
const DEEPEST: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Input,
    Output,
}

/// What a change does to the set of values that a schema allows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    Neither,
    Fewer,
    More,
    /// Some values are no longer allowed, and others are.
    Others,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Difference {
    /// From the schema at hand, such as `.tags[]`.
    path: String,
    what: String,
    effect: Effect,
}

impl Difference {
    fn new(effect: Effect, what: impl Into<String>) -> Self {
        Self { path: String::new(), what: what.into(), effect }
    }

    fn under(self, step: &str) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }

    fn breaks(&self, flow: Flow) -> bool {
        let harmful = if flow == Flow::Input { Effect::Fewer } else { Effect::More };
        self.effect == harmful || self.effect == Effect::Others
    }
}

/// Each difference in words, and whether it is breaking.
pub fn compare(old: &Value, new: &Value, flow: Flow) -> Vec<(String, bool)> {
    if old == new {
        return Vec::new();
    }
    let mut comparison = Comparison { roots: (old, new), flow, seen: HashMap::new(), steps: 0 };
    let side = if flow == Flow::Input { "input" } else { "output" };
    let describe = |difference: Difference| {
        let message = match difference.path.trim_start_matches('.') {
            "" => format!("{side}: {}", difference.what),
            path => format!("{side} `{path}`: {}", difference.what),
        };
        (message, difference.breaks(flow))
    };
    comparison.schemas(old, new, 0).into_iter().map(describe).collect()
}

struct Comparison<'a> {
    roots: (&'a Value, &'a Value),
    flow: Flow,
    /// By the addresses of two subschemas. It ends cycles, and keeps shared definitions cheap.
    seen: HashMap<(*const Value, *const Value), Vec<Difference>>,
    steps: usize,
}

/// Stands for a subschema that is left out.
static ANYTHING: Value = Value::Bool(true);

impl<'a> Comparison<'a> {
    fn schemas(&mut self, old: &'a Value, new: &'a Value, depth: usize) -> Vec<Difference> {
        let key = (ptr::from_ref(old), ptr::from_ref(new));
        if let Some(known) = self.seen.get(&key) {
            return known.clone();
        }
        self.seen.insert(key, Vec::new());
        let affordable = depth <= DEEPEST && self.steps <= MOST_STEPS;
        let sides =
            affordable.then(|| branches(old, self.roots.0).zip(branches(new, self.roots.1)));
        let mut found = match sides.flatten() {
            Some((then, now)) => self.alternatives(&then, &now, depth),
            None => vec![Difference::new(Effect::Neither, "too intricate to compare")],
        };
        found.sort_by(|a, b| b.breaks(self.flow).cmp(&a.breaks(self.flow)).then_with(|| a.cmp(b)));
        found.dedup();
        found.truncate(MOST_REPORTED);
        self.seen.insert(key, found.clone());
        found
    }

    fn alternatives(
        &mut self,
        old: &[Branch<'a>],
        new: &[Branch<'a>],
        depth: usize,
    ) -> Vec<Difference> {
        let mut found = Vec::new();
        let covers = |these: &[Branch], those: &[Branch]| {
            those.iter().all(|other| these.iter().any(|branch| branch.spans(other.kind)))
        };
        if let Some(effect) = Effect::of(!covers(new, old), !covers(old, new)) {
            found.push(Difference::new(effect, format!("type {} → {}", kinds(old), kinds(new))));
        }
        // Each old input has to fit some new alternative, and each new output some old one.
        let input = self.flow == Flow::Input;
        let (bound, candidates) = if input { (old, new) } else { (new, old) };
        let mut matched = HashSet::new();
        for branch in bound {
            let mut fits = Vec::new();
            for (index, other) in candidates.iter().enumerate() {
                if other.spans(branch.kind) || branch.spans(other.kind) {
                    let (then, now) = if input { (branch, other) } else { (other, branch) };
                    fits.push((index, self.branch(then, now, depth)));
                }
            }
            let cost = |(_, differences): &(usize, Vec<Difference>)| {
                (
                    differences.iter().filter(|each| each.breaks(self.flow)).count(),
                    differences.len(),
                )
            };
            if let Some((index, differences)) = fits.into_iter().min_by_key(cost) {
                matched.insert(index);
                found.extend(differences);
            }
        }
        if found.is_empty() && matched.len() < candidates.len() && old.len() != new.len() {
            let what = format!("{} → {} alternatives", old.len(), new.len());
            found.push(Difference::new(Effect::Neither, what));
        }
        found
    }

    fn branch(&mut self, old: &Branch<'a>, new: &Branch<'a>, depth: usize) -> Vec<Difference> {
        self.steps += 1;
        let mut found = keywords::differences(old, new);
        let kind = old.kind.or(new.kind);
        if matches!(kind, None | Some("array")) {
            found.extend(self.nested("items", "[]", old, new, depth));
            let [then, now] = [old, new].map(tuple);
            for index in 0..then.len().max(now.len()) {
                let [then, now] = [then, now].map(|side| side.get(index).unwrap_or(&ANYTHING));
                let differences = self.schemas(then, now, depth + 1).into_iter();
                found.extend(differences.map(|each| each.under(&format!("[{index}]"))));
            }
        }
        if matches!(kind, None | Some("object")) {
            found.extend(self.properties(old, new, depth));
            found.extend(self.other_properties(old, new, depth));
        }
        found
    }

    fn nested(
        &mut self,
        keyword: &str,
        step: &str,
        old: &Branch<'a>,
        new: &Branch<'a>,
        depth: usize,
    ) -> Vec<Difference> {
        let [then, now] = [old, new].map(|side| side.keywords.get(keyword).copied());
        if then.or(now).is_none() {
            return Vec::new();
        }
        let found = self.schemas(then.unwrap_or(&ANYTHING), now.unwrap_or(&ANYTHING), depth + 1);
        found.into_iter().map(|difference| difference.under(step)).collect()
    }

    fn properties(&mut self, old: &Branch<'a>, new: &Branch<'a>, depth: usize) -> Vec<Difference> {
        let names = |side: &Branch<'a>| -> BTreeSet<&'a str> {
            side.properties.keys().chain(&side.required).copied().collect()
        };
        let mut found = Vec::new();
        for (name, sides) in paired(names(old), names(new), |name| name) {
            let required = (old.required.contains(name), new.required.contains(name));
            let differences = match sides {
                // Even where it stays legal, what a client sends is dropped, or what it reads is gone.
                Sides::Old(_) => vec![Difference::new(Effect::Others, "removed")],
                Sides::New(_) if required.1 => {
                    vec![Difference::new(Effect::Fewer, "added, and required")]
                }
                Sides::New(_) => vec![Difference::new(Effect::Neither, "added")],
                Sides::Both(..) => {
                    let [then, now] = [old, new]
                        .map(|side| side.properties.get(name).copied().unwrap_or(&ANYTHING));
                    let mut differences = self.schemas(then, now, depth + 1);
                    differences.extend(match required {
                        (false, true) => Some(Difference::new(Effect::Fewer, "now required")),
                        (true, false) => Some(Difference::new(Effect::More, "no longer required")),
                        _ => None,
                    });
                    differences
                }
            };
            found.extend(differences.into_iter().map(|each| each.under(&format!(".{name}"))));
        }
        found
    }

    fn other_properties(
        &mut self,
        old: &Branch<'a>,
        new: &Branch<'a>,
        depth: usize,
    ) -> Vec<Difference> {
        const KEYWORD: &str = "additionalProperties";
        let closed =
            |side: &Branch| side.keywords.get(KEYWORD).is_some_and(|value| **value == false);
        match (closed(old), closed(new)) {
            (false, true) => {
                vec![Difference::new(Effect::Fewer, "other properties are now refused")]
            }
            // A reader passes over properties that it does not know.
            (true, false) => {
                vec![Difference::new(Effect::Neither, "other properties are now allowed")]
            }
            _ => self.nested(KEYWORD, ".*", old, new, depth),
        }
    }
}

impl Effect {
    fn of(lost: bool, gained: bool) -> Option<Self> {
        match (lost, gained) {
            (true, true) => Some(Self::Others),
            (true, false) => Some(Self::Fewer),
            (false, true) => Some(Self::More),
            (false, false) => None,
        }
    }
}

/// The schemas of the first items, in the spelling of 2020-12 or of earlier drafts.
fn tuple<'a>(branch: &Branch<'a>) -> &'a [Value] {
    let listed = |keyword| branch.keywords.get(keyword)?.as_array();
    listed("prefixItems").or_else(|| listed("items")).map_or(&[], Vec::as_slice)
}

fn kinds(branches: &[Branch]) -> String {
    let kinds: BTreeSet<_> = branches.iter().map(|branch| branch.kind.unwrap_or("any")).collect();
    if kinds.is_empty() { "none".to_owned() } else { Vec::from_iter(kinds).join(" or ") }
}
