//! Builds one value from a model: an ordinary one, or one with random parts.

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

    fn draw_is_random(&mut self) -> bool {
        self.randomness > 0 && self.rng.random_range(0..100) < self.randomness
    }

    fn is_cramped(&self, depth: usize) -> bool {
        depth > ROOMY_DEPTH || self.parts > ROOMY_PARTS
    }

    pub fn value(&mut self, id: NodeId, depth: usize) -> Option<Value> {
        let model = self.model;
        let node = &model.nodes[id];
        self.parts += 1;
        let is_random = self.draw_is_random();
        if let Some(value) = self.given(node, is_random) {
            return Some(value.clone());
        }
        let shape = if depth > DEEPEST {
            None
        } else if self.is_cramped(depth) {
            node.shapes.iter().min_by_key(|shape| model.size(shape))
        } else if is_random && self.rng.random() {
            pick(self.rng, &node.shapes)
        } else {
            node.shapes.first()
        };
        self.shaped(shape?, is_random, depth)
    }

    fn given(&mut self, node: &'a Node, is_random: bool) -> Option<&'a Value> {
        let mut given = node.proven.iter().chain(&node.known).chain(&node.hints);
        let count = given.clone().count();
        match count {
            0 => None,
            _ if is_random => given.nth(self.rng.random_range(0..count * 3)),
            // One turn in each round goes to the value that we would invent.
            _ => given.nth(self.turn % (count + 1)),
        }
    }

    pub fn shaped(&mut self, shape: &'a ValueKind, is_random: bool, depth: usize) -> Option<Value> {
        match shape {
            ValueKind::Listed(members) if is_random => pick(self.rng, members).cloned(),
            ValueKind::Listed(members) => members.get(self.turn % members.len()).cloned(),
            ValueKind::Text(text) if is_random => Some(text.random(self.rng).into()),
            ValueKind::Text(text) => Some(text.ordinary(self.turn).into()),
            ValueKind::Number(number) if is_random => Some(number.random(self.rng)),
            ValueKind::Number(number) => Some(number.ordinary(self.turn)),
            ValueKind::List(list) => {
                let length = if self.is_cramped(depth) {
                    0
                } else if !is_random {
                    list.leading.len().max(1)
                } else if self.rng.random_ratio(1, 24) {
                    self.rng.random_range(0..40)
                } else {
                    list.shortest + self.rng.random_range(0..4)
                };
                self.list(list, Vec::new(), length.clamp(list.shortest, list.longest), depth)
            }
            ValueKind::Object(object) => self.object(object, depth),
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
    pub fn draw_presence(&mut self, property: &Property) -> bool {
        if self.draw_is_random() { self.rng.random() } else { property.proven }
    }

    fn object(&mut self, object: &Object, depth: usize) -> Option<Value> {
        let required = object.properties.iter().filter(|property| property.required).count();
        let mut spare = object.most.saturating_sub(required);
        let mut members = Map::with_capacity(object.properties.len().min(required + 4));
        for property in &object.properties {
            if property.required {
                members.insert(property.name.clone(), self.value(property.node, depth + 1)?);
            } else if spare > 0 && !self.is_cramped(depth) {
                let wanted = self.draw_presence(property);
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
