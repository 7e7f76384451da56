//! A model unrolled into a tree of slots, each with the choices worth trying there.

use serde_json::{Map, Value};

use super::build::Builder;
use super::model::{List, Model, Node, NodeId, Object, ValueKind};
use crate::names::Role;

const MOST_SLOTS: usize = 3_000;
/// Long strings in many slots at once would make a message that servers may refuse.
const MOST_TEXT: usize = 512 * 1024;
const DEEPEST: usize = 12;
/// The members of a long enum past these wait until other things have been tried.
const EARLY_MEMBERS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Absent,
    /// An example, a known value, or the plain value of the first shape.
    Ordinary,
    Hint(usize),
    /// The plain value of this shape; for an object, whatever its slots say.
    ValueKind(usize),
    Edge {
        shape: usize,
        index: usize,
    },
    List {
        shape: usize,
        length: usize,
        alike: bool,
    },
}

pub(super) struct Slot {
    pub node: NodeId,
    pub parent: Option<Parent>,
    pub choices: Vec<Choice>,
    /// How many choices at the start a server should take without complaint.
    pub mild: usize,
    /// A server that does not know this value is likely to look at nothing else.
    pub gate: bool,
    /// It is a property that the schema names.
    pub declared: bool,
    pub optional: bool,
    depth: usize,
    /// For each shape, the slot of its first property or item; the others follow it.
    children: Vec<Option<usize>>,
}

#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub slot: usize,
    /// The parent's first choice that has room for this slot.
    pub opening: usize,
    shape: usize,
    position: usize,
}

/// A choice for some of the slots, by index; the others are left as in an ordinary value.
pub(super) type Choices = Vec<Option<usize>>;

/// A slot, and what to put there instead of a valid value; `None` leaves it out.
pub(super) type Swap<'v> = Option<(usize, Option<&'v Value>)>;

/// Parents come before their children.
pub(super) struct Slots(pub Vec<Slot>);

impl Slots {
    pub fn new(model: &Model) -> Self {
        let mut slots = Self(vec![Slot::new(model, 0, false)]);
        let mut next = 0;
        while next < slots.0.len() {
            for (index, shape) in model.nodes[slots.0[next].node].shapes.iter().enumerate() {
                slots.add_children(model, next, index, shape);
            }
            next += 1;
        }
        slots
    }

    fn add_children(&mut self, model: &Model, slot: usize, shape: usize, form: &ValueKind) {
        let Slot { node, depth, .. } = self.0[slot];
        // A recursive type is unrolled twice.
        let repeats = self.lineage(slot).filter(|&above| self.0[above].node == node).count();
        if depth >= DEEPEST || repeats > 2 || self.0.len() >= MOST_SLOTS {
            return;
        }
        let places: Vec<_> = match form {
            ValueKind::Object(object) => {
                object.properties.iter().map(|p| (p.node, !p.required, !p.invented)).collect()
            }
            ValueKind::List(list) => {
                let count = list.leading.len().max(1).min(list.longest);
                (0..count).map(|index| (list.item(index), false, false)).collect()
            }
            _ => return,
        };
        self.0[slot].children[shape] = Some(self.0.len());
        for (position, (node, optional, declared)) in places.into_iter().enumerate() {
            let mut parent = Parent { slot, opening: 0, shape, position };
            let opening = self.0[slot].choices.iter().position(|&choice| parent.opens(choice));
            parent.opening = opening.unwrap_or_default();
            let child = Slot::new(model, node, optional);
            self.0.push(Slot { parent: Some(parent), depth: depth + 1, declared, ..child });
        }
    }

    /// A slot, and those above it.
    fn lineage(&self, slot: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(slot), |&slot| self.0[slot].parent.map(|parent| parent.slot))
    }

    /// Whether neither slot holds the other, and one value can have both.
    pub fn are_independent(&self, a: usize, b: usize) -> bool {
        let (earlier, later) = (a.min(b), a.max(b));
        match (self.0[earlier].parent, self.0[later].parent) {
            _ if a == b => false,
            (Some(one), Some(other)) if one.slot == other.slot => one.shape == other.shape,
            (_, parent) => parent.is_some_and(|parent| self.are_independent(earlier, parent.slot)),
        }
    }

    /// Whether the plan's choice for the slot's parent has room for the slot.
    pub fn is_open(&self, plan: &Choices, slot: usize) -> bool {
        self.0[slot].parent.is_none_or(|parent| {
            plan[parent.slot]
                .is_some_and(|choice| parent.opens(self.0[parent.slot].choices[choice]))
        })
    }

    /// The plan that makes these choices and what they need above them, unless they clash.
    pub fn plan(&self, targets: &[(usize, usize)]) -> Option<Choices> {
        let mut plan = vec![None; self.0.len()];
        targets.iter().for_each(|&(slot, choice)| plan[slot] = Some(choice));
        for slot in targets.iter().flat_map(|&(slot, _)| self.lineage(slot)) {
            if let Some(parent) = self.0[slot].parent {
                plan[parent.slot].get_or_insert(parent.opening);
            }
            if !self.is_open(&plan, slot) {
                return None;
            }
        }
        Some(plan)
    }

    pub fn render(&self, builder: &mut Builder, plan: &Choices, swap: Swap) -> Option<Value> {
        let mut renderer = Renderer { slots: &self.0, builder, plan, swap, room: MOST_TEXT };
        renderer.value(0).filter(|_| renderer.room > 0)
    }
}

impl Parent {
    fn opens(self, choice: Choice) -> bool {
        match choice {
            Choice::ValueKind(shape) => shape == self.shape,
            Choice::List { shape, length, .. } => shape == self.shape && length > self.position,
            _ => false,
        }
    }
}

impl Slot {
    fn new(model: &Model, id: NodeId, optional: bool) -> Self {
        let node = &model.nodes[id];
        let (mut choices, mut awkward) = (Vec::new(), Vec::new());
        for (shape, form) in node.shapes.iter().enumerate() {
            let (edges, mild) = match form {
                ValueKind::Listed(members) => (members.len(), EARLY_MEMBERS),
                ValueKind::Text(text) => (text.edges().0.len(), text.edges().1),
                ValueKind::Number(number) => (number.edges.0.len(), number.edges.1),
                ValueKind::List(list) => {
                    list_choices(model, shape, list, &mut choices, &mut awkward);
                    continue;
                }
                ValueKind::Object(_) => (0, 0),
            };
            match form {
                ValueKind::Listed(_) => {}
                ValueKind::Text(_) | ValueKind::Number(_) if shape == 0 => {
                    choices.push(Choice::Ordinary)
                }
                _ => choices.push(Choice::ValueKind(shape)),
            }
            for index in 0..edges {
                let choice = Choice::Edge { shape, index };
                if index < mild {
                    choices.push(choice)
                } else {
                    awkward.push((index - mild, choice))
                }
            }
        }
        let is_listed = |hint| {
            node.shapes.iter().any(|s| matches!(s, ValueKind::Listed(m) if m.contains(hint)))
        };
        let hints = node.hints.iter().enumerate().filter(|(_, hint)| !is_listed(hint));
        choices.extend(hints.map(|(index, _)| Choice::Hint(index)));
        if optional {
            choices.push(Choice::Absent);
        }
        let mild = choices.len();
        // The shapes of a union take turns.
        awkward.sort_by_key(|&(rank, _)| rank);
        choices.extend(awkward.into_iter().map(|(_, choice)| choice));
        let children = vec![None; node.shapes.len()];
        let gate = is_gate(node);
        Self {
            node: id,
            parent: None,
            choices,
            mild,
            gate,
            declared: false,
            optional,
            depth: 0,
            children,
        }
    }
}

fn is_gate(node: &Node) -> bool {
    let is_free = matches!(node.shapes.first(), Some(ValueKind::Text(_) | ValueKind::Number(_)));
    let name = node.name.to_lowercase();
    let is_issued = name.ends_with("cursor") || name.ends_with("token");
    is_free && (is_issued || node.role == Role::Id || node.role.is_path() || node.role.is_address())
}

fn list_choices(
    model: &Model,
    shape: usize,
    list: &List,
    mild: &mut Vec<Choice>,
    awkward: &mut Vec<(usize, Choice)>,
) {
    let affordable = (5_000 / model.nodes[list.rest].size.max(1))
        .max(list.shortest)
        .max(list.leading.len())
        .max(1);
    let of = |length: usize, alike| Choice::List {
        shape,
        length: length.min(affordable).clamp(list.shortest, list.longest),
        alike,
    };
    let longest = if list.longest <= affordable { list.longest } else { 0 };
    for choice in [list.leading.len().max(1), 0, longest, 3].map(|length| of(length, false)) {
        if !mild.contains(&choice) {
            mild.push(choice);
        }
    }
    let repeated = (!list.unique && list.longest > 1).then(|| of(list.leading.len() + 2, true));
    for choice in repeated.into_iter().chain([2, 12, 130].map(|length| of(length, false))) {
        if !mild.contains(&choice) && awkward.iter().all(|(_, other)| *other != choice) {
            awkward.push((0, choice));
        }
    }
}

struct Renderer<'r, 'm> {
    slots: &'r [Slot],
    builder: &'r mut Builder<'m>,
    plan: &'r Choices,
    swap: Swap<'r>,
    room: usize,
}

impl Renderer<'_, '_> {
    fn value(&mut self, at: usize) -> Option<Value> {
        if let Some((_, value)) = self.swap.filter(|&(slot, _)| slot == at) {
            return value.cloned();
        }
        let slot = &self.slots[at];
        let node = &self.builder.model.nodes[slot.node];
        match self.plan[at].map_or(Choice::Ordinary, |choice| slot.choices[choice]) {
            Choice::Absent => None,
            Choice::Ordinary => self.builder.value(slot.node, slot.depth),
            Choice::Hint(index) => Some(node.hints[index].clone()),
            Choice::Edge { shape, index } => match &node.shapes[shape] {
                ValueKind::Listed(members) => Some(members[index].clone()),
                ValueKind::Text(text) => {
                    let edge = text.edges().0[index].as_ref();
                    self.room = self.room.saturating_sub(edge.len());
                    (self.room > 0).then(|| edge.into())
                }
                ValueKind::Number(number) => Some(number.edges.0[index].clone()),
                ValueKind::List(_) | ValueKind::Object(_) => None,
            },
            Choice::ValueKind(shape) => match (&node.shapes[shape], slot.children[shape]) {
                (ValueKind::Object(object), Some(first)) => self.object(object, first),
                (other, _) => self.builder.shaped(other, false, slot.depth),
            },
            Choice::List { shape, length, alike } => {
                let ValueKind::List(list) = &node.shapes[shape] else { return None };
                let planned = list.leading.len().max(1).min(length);
                let children =
                    slot.children[shape].into_iter().flat_map(|first| first..first + planned);
                let mut items =
                    children.map(|child| self.value(child)).collect::<Option<Vec<_>>>()?;
                if alike && list.leading.is_empty() && !items.is_empty() {
                    items.resize(length, items[0].clone());
                }
                self.builder.list(list, items, length, slot.depth)
            }
        }
    }

    fn object(&mut self, object: &Object, first: usize) -> Option<Value> {
        let mut members = Map::new();
        for (property, slot) in object.properties.iter().zip(first..) {
            let swapped = self.swap.is_some_and(|(at, _)| at == slot);
            let wanted = property.required
                || self.plan[slot].is_some()
                || self.builder.draw_presence(property);
            match wanted.then(|| self.value(slot)).flatten() {
                Some(value) => _ = members.insert(property.name.clone(), value),
                None if property.required && !swapped => return None,
                None => {}
            }
        }
        Some(Value::Object(members))
    }
}
