//! Turns a JSON Schema into a model. What it cannot express, such as most of `not`, is left to the
//! validator that sees every value.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::constraints::ValueConstraints;
use super::model::{Model, Node, NodeId, ValueKind};
use super::number::Number;
use super::samples::{LONGEST, quoted_examples};
use super::text::Text;
use crate::names::{Role, may_be_path};
use crate::schema::branch::{Branch, allows_type, list, type_of, types, unfold};

/// Bounds the work on one schema. Places that are not reached within it get no value.
const FUEL: usize = 400_000;
const MOST_RECORDS_IN_A_UNION: usize = 96;

pub(super) fn compile(root: &Value, constraints: &Arc<ValueConstraints>) -> Model {
    let mut compiler = Compiler {
        root,
        constraints,
        relaxed: Arc::new(ValueConstraints { writes: false, ..(**constraints).clone() }),
        ids: HashMap::default(),
        waiting: VecDeque::new(),
        fuel: FUEL,
    };
    compiler.place(vec![root], "", Role::Other);
    let mut nodes = Vec::new();
    while let Some(place) = compiler.waiting.pop_front() {
        nodes.push(compiler.node(place, nodes.is_empty()));
    }
    Model::new(nodes)
}

struct Place<'s> {
    schemas: Vec<&'s Value>,
    name: String,
    /// The role of the list that it is in, for items that say nothing themselves.
    inherited: Role,
}

pub(super) struct Compiler<'s> {
    pub root: &'s Value,
    pub constraints: &'s Arc<ValueConstraints>,
    /// For the places that take no cautious value.
    relaxed: Arc<ValueConstraints>,
    ids: HashMap<(Vec<*const Value>, String), NodeId>,
    waiting: VecDeque<Place<'s>>,
    pub fuel: usize,
}

impl<'s> Compiler<'s> {
    /// The node for a place. Places met again share it, which closes cycles.
    pub fn place(&mut self, schemas: Vec<&'s Value>, name: &str, inherited: Role) -> NodeId {
        self.fuel = self.fuel.saturating_sub(1);
        let key = (schemas.iter().map(|&schema| schema as *const Value).collect(), name.to_owned());
        let next = self.ids.len();
        *self.ids.entry(key).or_insert_with(|| {
            self.waiting.push_back(Place { schemas, name: name.to_owned(), inherited });
            next
        })
    }

    fn node(&mut self, place: Place<'s>, is_root: bool) -> Node {
        let branches = unfold(self.root, &place.schemas, &mut self.fuel);
        let said = |keyword| branches.iter().find_map(|b| b.text(keyword)).unwrap_or_default();
        let limits = ["pattern", "format", "maxLength", "enum"];
        let is_free_text = said("type") == "string"
            && branches
                .iter()
                .all(|branch| limits.iter().all(|limit| branch.all(limit).next().is_none()));
        let role = match Role::of(&place.name, said("format"), said("description")) {
            _ if is_root => Role::Other,
            Role::Other
                if self.constraints.writes
                    && is_free_text
                    && may_be_path(&place.name, said("description")) =>
            {
                Role::File
            }
            Role::Other => place.inherited,
            role => role,
        };
        let (constraints, name) = (self.constraints, place.name);
        let mut shapes = self.all_shapes(&branches, &name, role, is_root, constraints);
        let is_forced = constraints.writes && shapes.is_empty();
        if is_forced {
            shapes = self.all_shapes(&branches, &name, role, is_root, &self.relaxed.clone());
            shapes.truncate(1);
            if let Some(ValueKind::Listed(members)) = shapes.first_mut() {
                members.truncate(1);
            }
        }
        // A schema's examples and defaults tend to name real things.
        let hints = match constraints.writes {
            true => Vec::new(),
            false => self.hints(&branches, &shapes, role, said("description")),
        };
        let known = Vec::new();
        Node { name, role, shapes, is_forced, hints, known, proven: None, size: usize::MAX }
    }

    /// `null` comes last.
    fn all_shapes(
        &mut self,
        branches: &[Branch<'s>],
        name: &str,
        role: Role,
        is_root: bool,
        constraints: &Arc<ValueConstraints>,
    ) -> Vec<ValueKind> {
        let (mut shapes, mut records) = (Vec::new(), 0);
        for branch in branches {
            if self.fuel == 0 || records >= MOST_RECORDS_IN_A_UNION {
                break;
            }
            for shape in self.shapes(branch, name, role, is_root, constraints) {
                records += usize::from(matches!(shape, ValueKind::Object(_)));
                shapes.push(shape);
            }
        }
        shapes.sort_by_key(|it| matches!(it, ValueKind::Listed(all) if all[..] == [Value::Null]));
        shapes
    }

    fn hints(
        &self,
        branches: &[Branch],
        shapes: &[ValueKind],
        role: Role,
        said: &str,
    ) -> Vec<Value> {
        let given = branches.iter().flat_map(|branch| {
            let examples = branch.all("examples").flat_map(list);
            examples.chain(branch.all("example")).chain(branch.all("default"))
        });
        let suits = |hint: &Value, shape: &ValueKind| match (hint, shape) {
            (Value::Null, _) => false,
            (Value::String(text), ValueKind::Text(_)) => {
                !text.is_empty() && shape.takes(hint) && self.constraints.allows(role, text)
            }
            (_, ValueKind::Number(number)) => number.accepts(hint),
            (Value::Array(items), ValueKind::List(_)) => {
                !items.is_empty() && self.allows_whole(hint, role)
            }
            (Value::Object(members), ValueKind::Object(_)) => {
                !members.is_empty() && self.allows_whole(hint, role)
            }
            _ => shape.takes(hint),
        };
        let mut hints = Vec::new();
        for hint in given.take(16).cloned().chain(quoted_examples(said).map(Value::from)) {
            if !hints.contains(&hint) && shapes.iter().any(|shape| suits(&hint, shape)) {
                hints.push(hint);
            }
        }
        hints
    }

    fn allows_whole(&self, hint: &Value, role: Role) -> bool {
        match hint {
            Value::String(text) => self.constraints.allows(role, text),
            Value::Number(_) => !matches!(role, Role::Wait | Role::Timeout),
            Value::Array(items) => items.iter().all(|item| self.allows_whole(item, role)),
            Value::Object(members) => {
                members.iter().all(|(name, value)| self.allows_whole(value, Role::of(name, "", "")))
            }
            _ => true,
        }
    }

    fn shapes(
        &mut self,
        branch: &Branch<'s>,
        name: &str,
        role: Role,
        is_root: bool,
        constraints: &Arc<ValueConstraints>,
    ) -> Vec<ValueKind> {
        // No member of a list of choices is cautious.
        let refused = |value: &Value| {
            let rules_out =
                |not: &Value| not.get("const") == Some(value) || list(&not["enum"]).contains(value);
            constraints.writes || branch.all("not").any(rules_out)
        };
        let listed = |mut members: Vec<Value>| {
            members.retain(|member| !refused(member));
            (!members.is_empty()).then_some(ValueKind::Listed(members))
        };
        let mut sets =
            branch.all("const").map(std::slice::from_ref).chain(branch.all("enum").map(list));
        if let Some(first) = sets.next() {
            let sets: Vec<HashSet<&Value>> = sets.map(|set| set.iter().collect()).collect();
            let members = first.iter().filter(|member| {
                sets.iter().all(|set| set.contains(member)) && allows_type(branch, type_of(member))
            });
            let (nulls, others) = members.cloned().partition(Value::is_null);
            let shapes = [others, nulls].into_iter().filter_map(listed).collect();
            self.fuel = self.fuel.saturating_sub(first.len() / 16);
            return shapes;
        }
        let (booleans, null) = (listed(vec![false.into(), true.into()]), listed(vec![Value::Null]));
        let types = types(branch, is_root);
        let has = |name| types.contains(&name);
        self.fuel =
            self.fuel.saturating_sub(if branch.text("pattern").is_some() { 400 } else { 10 });
        self.fuel = self.fuel.saturating_sub(branch.least("minLength").min(LONGEST) / 32);
        let text = || Text::new(branch, name, role, constraints).map(Box::new).map(ValueKind::Text);
        let number = || Number::new(branch, !has("number"), name, role, constraints).map(Box::new);
        let shapes = [
            has("string").then(text).flatten(),
            has("integer").then(number).flatten().map(ValueKind::Number),
            has("object")
                .then(|| self.object(branch, role, is_root))
                .flatten()
                .map(ValueKind::Object),
            has("array").then(|| self.list(branch, name, role)).flatten().map(ValueKind::List),
            booleans.filter(|_| has("boolean")),
            null.filter(|_| has("null")),
        ];
        shapes.into_iter().flatten().collect()
    }
}
