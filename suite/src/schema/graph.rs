//! Which subschema applies to which part of a value, with references followed. It bounds the
//! validator's work from above, since the validator itself cannot be stopped.

use std::ptr;

use foldhash::{HashMap, HashSet};
use referencing::{Draft, Resolver};
use serde_json::Value;

use super::reference::{BASE_URI, registry, unresolved};
use super::{Cost, SCHEMA, SchemaError, format, pattern};
use crate::json::pointer_where;
use crate::limits::Limits;

const NESTING_LIMIT: usize = 100;
/// Each `unevaluated` keyword around a combination of subschemas doubles the work beneath it.
const DOUBLING_LIMIT: usize = 6;
/// Through how long a chain subschemas may apply to one value.
const CHAIN_LIMIT: usize = 64;
/// How many subschemas one validation may apply for each that a schema may have, and how deep
/// within each other.
const STEPS_PER_SUBSCHEMA: usize = 200;
const STACK_LIMIT: usize = 256;
/// The error of each failed alternative holds a copy of the value.
const EXPLANATION_BYTES: usize = 16 << 20;
const ERROR_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct Graph {
    /// The root is first.
    nodes: Vec<Node>,
    /// The limit on their number.
    most: usize,
    /// A subschema may meet one part of a value more than once.
    revisits: bool,
    pub backtracks: bool,
    pub has_boundaries: bool,
    pub has_formats: bool,
    /// It has keywords that 2020-12 enforces and draft-07 ignores.
    pub depends_on_dialect: bool,
}

/// A subschema, with the indices of those that it applies.
#[derive(Debug, Default)]
struct Node {
    to_itself: Vec<usize>,
    to_member: HashMap<String, usize>,
    to_any_child: Vec<usize>,
    has_alternatives: bool,
    backtracks: bool,
}

pub fn check_size(schema: &Value, limits: &Limits) -> Result<(), SchemaError> {
    fn check(value: &Value, depth: usize, doublings: usize) -> Result<(), SchemaError> {
        let combines = || IN_PLACE.iter().any(|keyword| value.get(keyword).is_some());
        let doublings = doublings + usize::from(has_unevaluated(value) && combines());
        if depth > NESTING_LIMIT || doublings > DOUBLING_LIMIT {
            return Err(too_costly(format_args!("is nested too deeply")));
        }
        children(value).try_for_each(|child| check(child, depth + 1, doublings))
    }
    check(schema, 0, 0)?;
    let fits = Cost::of(schema).fits_memory(limits);
    fits.then_some(()).ok_or_else(|| too_costly(format_args!("is too large for --limit memory")))
}

fn has_unevaluated(schema: &Value) -> bool {
    schema.get("unevaluatedProperties").or(schema.get("unevaluatedItems")).is_some()
}

impl Graph {
    pub fn of(root: &Value, draft: Draft, most: usize) -> Result<Self, SchemaError> {
        let at_root = |error| unresolved(&error, String::new());
        let registry = registry(root, draft)?;
        let resolver = registry.resolver(referencing::uri::from_str(BASE_URI).map_err(at_root)?);
        let mut builder = Builder {
            root,
            draft,
            graph: Self { most, ..Self::default() },
            found: Vec::new(),
            indices: HashMap::default(),
            patterns: HashSet::default(),
        };
        builder.subschema(root, &resolver);
        while let Some((schema, resolver)) = builder.found.get(builder.graph.nodes.len()).cloned() {
            if builder.found.len() > most {
                return Err(too_costly(format_args!(
                    "has more than the {most} of --limit subschemas"
                )));
            }
            let node = builder.node(schema, &resolver)?;
            builder.graph.backtracks |= node.backtracks;
            builder.graph.nodes.push(node);
        }
        if builder.patterns.into_iter().map(pattern::weight).sum::<usize>()
            > pattern::weight_limit(most)
        {
            return Err(too_costly(format_args!(
                "has too many large patterns for --limit subschemas"
            )));
        }
        let graph = builder.graph;
        let mut known = vec![None; graph.nodes.len()];
        (0..known.len()).try_for_each(|node| graph.expansion(node, 0, &mut known).map(drop))?;
        Ok(graph)
    }

    /// How many subschemas a node applies to the value itself, and the longest chain of them.
    fn expansion(
        &self,
        node: usize,
        depth: usize,
        known: &mut [Option<(usize, usize)>],
    ) -> Result<(usize, usize), SchemaError> {
        if depth + known[node].map_or(0, |(_, chain)| chain) > CHAIN_LIMIT {
            let complaint =
                format_args!("has references in a loop, or over {CHAIN_LIMIT} in a row");
            return Err(too_costly(complaint));
        }
        if let Some(expansion) = known[node] {
            return Ok(expansion);
        }
        let (mut breadth, mut chain) = (1, 0);
        for next in &self.nodes[node].to_itself {
            let (more, rest) = self.expansion(*next, depth + 1, known)?;
            (breadth, chain) = (more.saturating_add(breadth), chain.max(rest + 1));
        }
        if breadth > self.most / 2 {
            let complaint = format_args!(
                "applies over {} subschemas to one value, half of --limit subschemas",
                self.most / 2
            );
            return Err(too_costly(complaint));
        }
        Ok(*known[node].insert((breadth, chain)))
    }

    pub fn can_decide(&self, instance: &Value) -> bool {
        let bounded = !self.revisits && !self.backtracks;
        let steps =
            |node: &Node, _: &Value| if node.backtracks { pattern::BACKTRACK_LIMIT } else { 1 };
        bounded
            || self
                .spend(0, instance, 0, self.most.saturating_mul(STEPS_PER_SUBSCHEMA), &steps)
                .is_some()
    }

    pub fn can_explain(&self, instance: &Value) -> bool {
        let bytes = |node: &Node, value: &Value| {
            if node.has_alternatives {
                node.to_itself.len().saturating_mul(ERROR_BYTES + weight(value))
            } else {
                1
            }
        };
        self.spend(0, instance, 0, EXPLANATION_BYTES, &bytes).is_some()
    }

    /// What is left of a budget after paying for every subschema that might apply.
    fn spend(
        &self,
        node: usize,
        value: &Value,
        depth: usize,
        budget: usize,
        price: &impl Fn(&Node, &Value) -> usize,
    ) -> Option<usize> {
        let node = &self.nodes[node];
        if depth >= STACK_LIMIT {
            return None;
        }
        let mut budget = budget.checked_sub(price(node, value))?;
        let mut apply = |next: &usize, value: &Value| {
            self.spend(*next, value, depth + 1, budget, price).map(|left| budget = left)
        };
        node.to_itself.iter().try_for_each(|next| apply(next, value))?;
        for next in &node.to_any_child {
            children(value).try_for_each(|child| apply(next, child))?;
        }
        if let Some(members) = value.as_object()
            && !node.to_member.is_empty()
        {
            let mut named = members.iter().filter_map(|(k, v)| Some((node.to_member.get(k)?, v)));
            named.try_for_each(|(next, member)| apply(next, member))?;
        }
        Some(budget)
    }
}

struct Builder<'a> {
    root: &'a Value,
    draft: Draft,
    graph: Graph,
    /// Every subschema met so far, by index. Those past the graph's nodes are yet to be read.
    found: Vec<(&'a Value, Resolver<'a>)>,
    indices: HashMap<*const Value, usize>,
    patterns: HashSet<&'a str>,
}

impl<'a> Builder<'a> {
    fn node(&mut self, schema: &'a Value, resolver: &Resolver<'a>) -> Result<Node, SchemaError> {
        let mut node = Node::default();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let root = self.root;
            let pointer =
                || pointer_where(root, &|other| ptr::eq(other, value)).unwrap_or_default();
            let members = || value.as_object().into_iter().flatten();
            let one_or_many = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let patterns = match keyword.as_str() {
                "pattern" => value.as_str().into_iter().collect(),
                "patternProperties" => members().map(|(pattern, _)| pattern.as_str()).collect(),
                _ => Vec::new(),
            };
            if let Some(foreign) = patterns.iter().find(|pattern| pattern::is_foreign(pattern)) {
                return Err(pattern::unusable(&Value::from(*foreign), pointer()));
            }
            node.backtracks |= patterns.iter().any(|pattern| pattern::may_backtrack(pattern));
            self.graph.has_boundaries |= patterns.iter().any(|it| pattern::has_boundary(it));
            self.graph.has_formats |=
                keyword == "format" && value.as_str().is_some_and(format::is_checked);
            self.patterns.extend(patterns);
            let mut index = |subschema| self.subschema(subschema, resolver);
            match (keyword.as_str(), value.as_str()) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Some(reference)) => {
                    let target = resolver.lookup(reference);
                    let target = target.map_err(|error| unresolved(&error, pointer()))?;
                    node.to_itself.push(self.index(target.contents(), target.resolver().clone()));
                    self.graph.revisits = true;
                }
                ("patternProperties", _) => node.to_any_child.extend(children(value).map(index)),
                ("properties", _) => {
                    node.to_member.extend(members().map(|(key, sub)| (key.clone(), index(sub))));
                }
                ("dependencies" | "dependentSchemas", _) => {
                    node.to_itself.extend(children(value).map(index));
                }
                (keyword, _) if IN_PLACE.contains(&keyword) => {
                    node.has_alternatives |= keyword == "anyOf" || keyword == "oneOf";
                    node.to_itself.extend(one_or_many.iter().map(index));
                }
                (keyword, _) if APPLIED_TO_CHILDREN.contains(&keyword) => {
                    node.to_any_child.extend(one_or_many.iter().map(index));
                }
                _ => {}
            }
            self.graph.depends_on_dialect |= NEWER_THAN_DRAFT_7.contains(&keyword.as_str())
                || (keyword == "$ref" && children(schema).nth(1).is_some());
        }
        // To learn what is unevaluated, the validator goes through these a second time.
        if has_unevaluated(schema) {
            node.to_itself.extend_from_within(..);
            self.graph.revisits = true;
        }
        Ok(node)
    }

    fn subschema(&mut self, schema: &'a Value, outer: &Resolver<'a>) -> usize {
        // A malformed `$id` is for the meta-schema to report.
        let resolver = outer.in_subresource(self.draft.create_resource_ref(schema));
        self.index(schema, resolver.unwrap_or_else(|_| outer.clone()))
    }

    fn index(&mut self, schema: &'a Value, resolver: Resolver<'a>) -> usize {
        *self.indices.entry(schema).or_insert_with(|| {
            self.found.push((schema, resolver));
            self.found.len() - 1
        })
    }
}

const IN_PLACE: [&str; 8] =
    ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"];

const APPLIED_TO_CHILDREN: [&str; 8] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
];

const NEWER_THAN_DRAFT_7: [&str; 8] = [
    "prefixItems",
    "unevaluatedItems",
    "unevaluatedProperties",
    "dependentRequired",
    "dependentSchemas",
    "minContains",
    "maxContains",
    "$dynamicRef",
];

fn too_costly(complaint: std::fmt::Arguments) -> SchemaError {
    SchemaError::TooCostly(format!("{SCHEMA} {complaint}"))
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    value.as_array().into_iter().flatten().chain(members)
}

/// About how many bytes a copy of the value takes.
fn weight(value: &Value) -> usize {
    let own = size_of::<Value>() + value.as_str().map_or(0, str::len);
    own + children(value).map(weight).sum::<usize>()
}
