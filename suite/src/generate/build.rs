//! Builds one value from a model: an ordinary one, or one that strays at random.

use foldhash::HashSet;
use rand::RngExt;
use serde_json::{Map, Value};

use super::Rng;
use super::model::{List, Model, Node, NodeId, Object, Property, ValueKind};
use super::pick;

/// Past this depth, or this many parts, the rest of a value is as small as it can be.
const ROOMY_DEPTH: usize = 8;
const ROOMY_PARTS: usize = 2_000;
const DEEPEST: usize = 64;

pub(super) struct Builder<'a> {
    pub model: &'a Model,
    rng: &'a mut Rng,
    /// The chance in 100 that a choice is random rather than ordinary.
    pub randomness: u32,
    /// Which of a node's ordinary values to take.
    pub turn: usize,
    /// How many values it has built, counting those inside others.
    pub parts: usize,
}

impl<'a> Builder<'a> {
    pub fn new(model: &'a Model, rng: &'a mut Rng, randomness: u32) -> Self {
        Self { model, rng, randomness, turn: 0, parts: 0 }
    }

    fn strays(&mut self) -> bool {
        self.randomness > 0 && self.rng.random_range(0..100) < self.randomness
    }

    fn is_cramped(&self, depth: usize) -> bool {
        depth > ROOMY_DEPTH || self.parts > ROOMY_PARTS
    }

    pub fn value(&mut self, id: NodeId, depth: usize) -> Option<Value> {
        let model = self.model;
        let node = &model.nodes[id];
        self.parts += 1;
        let strays = self.strays();
        if let Some(value) = self.given(node, strays) {
            return Some(value.clone());
        }
        let shape = match () {
            () if depth > DEEPEST => None,
            () if self.is_cramped(depth) => {
                node.shapes.iter().min_by_key(|shape| model.size(shape))
            }
            () if strays && self.rng.random() => pick(self.rng, &node.shapes),
            () => node.shapes.first(),
        };
        self.shaped(shape?, strays, depth)
    }

    fn given(&mut self, node: &'a Node, strays: bool) -> Option<&'a Value> {
        let mut given = node.proven.iter().chain(&node.known).chain(&node.hints);
        let count = given.clone().count();
        match count {
            0 => None,
            _ if strays => given.nth(self.rng.random_range(0..count * 3)),
            // One turn in each round goes to the value that we would invent.
            _ => given.nth(self.turn % (count + 1)),
        }
    }

    pub fn shaped(&mut self, shape: &'a ValueKind, strays: bool, depth: usize) -> Option<Value> {
        match shape {
            ValueKind::Listed(members) if strays => pick(self.rng, members).cloned(),
            ValueKind::Listed(members) => members.get(self.turn % members.len()).cloned(),
            ValueKind::Text(text) if strays => Some(text.random(self.rng).into()),
            ValueKind::Text(text) => Some(text.ordinary(self.turn).into()),
            ValueKind::Number(number) if strays => Some(number.random(self.rng)),
            ValueKind::Number(number) => Some(number.ordinary(self.turn)),
            ValueKind::List(list) => {
                let length = match () {
                    () if self.is_cramped(depth) => 0,
                    () if !strays => list.leading.len().max(1),
                    () if self.rng.random_ratio(1, 24) => self.rng.random_range(0..40),
                    () => list.shortest + self.rng.random_range(0..4),
                };
                self.list(list, Vec::new(), length.clamp(list.shortest, list.longest), depth)
            }
            ValueKind::Object(record) => self.record(record, depth),
        }
    }

    /// Fills `items` up to `length`, or as far as distinct items can be found.
    pub fn list(
        &mut self,
        list: &List,
        mut items: Vec<Value>,
        length: usize,
        depth: usize,
    ) -> Option<Value> {
        let mut seen: HashSet<Value> = items.iter().filter(|_| list.unique).cloned().collect();
        let (randomness, turn, mut repeats) = (self.randomness, self.turn, 0);
        while items.len() < length && repeats < 100 {
            self.turn = turn + items.len();
            let Some(item) = self.value(list.item(items.len()), depth + 1) else { break };
            if list.unique && !seen.insert(item.clone()) {
                (self.randomness, repeats) = (100, repeats + 1);
            } else {
                items.push(item);
                repeats = 0;
            }
        }
        (self.randomness, self.turn) = (randomness, turn);
        (items.len() >= list.shortest).then_some(Value::Array(items))
    }

    /// Whether to send an optional property.
    pub fn wants(&mut self, property: &Property) -> bool {
        if self.strays() { self.rng.random() } else { property.proven }
    }

    fn record(&mut self, record: &Object, depth: usize) -> Option<Value> {
        let required = record.properties.iter().filter(|property| property.required).count();
        let mut spare = record.most.saturating_sub(required);
        let mut members = Map::with_capacity(record.properties.len().min(required + 4));
        for property in &record.properties {
            if property.required {
                members.insert(property.name.clone(), self.value(property.node, depth + 1)?);
            } else if spare > 0 && !self.is_cramped(depth) {
                let wanted = self.wants(property);
                if let Some(value) = wanted.then(|| self.value(property.node, depth + 1)).flatten()
                {
                    members.insert(property.name.clone(), value);
                    spare -= 1;
                }
            }
        }
        Some(Value::Object(members))
    }
}
