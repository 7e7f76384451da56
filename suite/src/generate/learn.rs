//! How a generator improves its ordinary values from what the server has said.

use serde_json::Value;

use super::Generator;
use super::model::{Node, NodeId, ValueKind};
use super::pool::Pool;
use crate::names::Role;
use crate::policy::Created;
use crate::policy::invented::names_real_host;
use crate::safety::object_of;

const MOST_KNOWN: usize = 12;
/// What we made is all alike, and must leave room for the user's records.
const MOST_OWN_FOR_READER: usize = 2;

impl Generator {
    /// Takes what suits the properties of `tool`, and says whether anything changed. A tool that
    /// writes gets nothing from the pool, which may hold the user's data.
    pub fn learn(&mut self, tool: &str, pool: &Pool, created: &Created) -> bool {
        let (mut changed, object) = (false, object_of(tool));
        for node in self.model.nodes.iter_mut().skip(1) {
            let mut known = Vec::new();
            let own = created.ids_for(object.as_deref(), &node.name);
            let (read, most_own) = match self.constraints.writes {
                true => (Vec::new(), MOST_KNOWN),
                false => (pool.matching(tool, &node.name), MOST_OWN_FOR_READER),
            };
            let others = read.into_iter().filter(|value| !own.contains(value));
            for value in own.iter().take(most_own).chain(others) {
                let value = converted(node, value).filter(|value| !known.contains(value));
                known.extend(value.filter(|value| own.contains(value) || is_useful(node, value)));
                if known.len() == MOST_KNOWN {
                    break;
                }
            }
            changed |= known != node.known;
            node.known = known;
        }
        changed
    }

    /// How many turns of [`Self::guess`] it takes to use every value that was learned.
    pub fn known_turns(&self) -> usize {
        self.model.nodes.iter().map(|node| node.known.len()).max().unwrap_or(0)
    }

    /// The plain value with one property set to something learned, for each such thing. The
    /// properties take turns.
    pub fn with_each_known(&self) -> Vec<Value> {
        let (Some(ValueKind::Object(object)), Some(Value::Object(plain))) =
            (self.model.nodes[0].shapes.first(), self.plain())
        else {
            return Vec::new();
        };
        let places = (0..MOST_KNOWN).flat_map(|n| object.properties.iter().map(move |p| (n, p)));
        let values = places.filter_map(|(rank, property)| {
            let known = self.model.nodes[property.node].known.get(rank)?;
            let mut members = plain.clone();
            let before = members.insert(property.name.clone(), known.clone());
            (before.as_ref() != Some(known)).then_some(Value::Object(members))
        });
        values.filter(|value| self.checker.accepts(value)).collect()
    }

    /// Makes `value`, which the server took or the user gave, the ordinary one.
    pub fn settle_on(&mut self, value: &Value) {
        self.settle(0, value);
    }

    fn settle(&mut self, id: NodeId, value: &Value) {
        let node = &mut self.model.nodes[id];
        let mut below = Vec::new();
        let opened = node.shapes.iter_mut().any(|shape| match (shape, value) {
            (ValueKind::Object(object), Value::Object(members))
                if !object.properties.is_empty() =>
            {
                let names = |key: &String| object.properties.iter().any(|p| p.name == *key);
                let fits = members.keys().all(names);
                for property in object.properties.iter_mut().filter(|_| fits) {
                    property.proven = members.contains_key(&property.name);
                    below.extend(members.get(&property.name).map(|member| (property.node, member)));
                }
                fits
            }
            (ValueKind::List(list), Value::Array(items)) => {
                below.extend(items.first().map(|item| (list.item(0), item)));
                false
            }
            _ => false,
        });
        node.proven = (!opened || node.shapes.len() > 1).then(|| value.clone());
        below.into_iter().for_each(|(id, value)| self.settle(id, value));
    }
}

/// The value in a type that the node takes: servers return as a number what they take as a string.
fn converted(node: &Node, value: &Value) -> Option<Value> {
    let other = match value {
        Value::Number(number) => Some(number.to_string().into()),
        Value::String(text) => text.parse::<i64>().ok().map(Value::from),
        _ => None,
    };
    let mut forms = std::iter::once(value.clone()).chain(other);
    forms.find(|form| node.shapes.iter().any(|shape| shape.takes(form)))
}

/// Echoes of what we sent teach nothing, and a reply must not lead us to a host or a long wait.
fn is_useful(node: &Node, value: &Value) -> bool {
    match value {
        _ if matches!(node.shapes.first(), Some(ValueKind::Listed(_))) => false,
        _ if matches!(node.role, Role::Host | Role::Email) => false,
        Value::String(text) if node.role == Role::Url => {
            text.contains("://") && !names_real_host(text)
        }
        Value::String(text) => {
            !matches!(node.role, Role::Content | Role::Wait | Role::Timeout)
                && !names_real_host(text)
        }
        _ => node.role == Role::Id || node.name.to_lowercase().ends_with("number"),
    }
}
