//! A schema as a graph of the shapes that its values can take.

use serde_json::Value;

use super::number::Number;
use super::text::Text;
use crate::names::Role;

/// The most parts that a value may need. A schema that demands more counts as unsatisfiable.
pub(super) const LARGEST: usize = 20_000;

pub(super) type NodeId = usize;

/// The root is node 0.
pub(super) struct Model {
    pub nodes: Vec<Node>,
}

/// One place in a schema.
pub(super) struct Node {
    /// The property's name; the items of a list share the list's.
    pub name: String,
    pub role: Role,
    pub shapes: Vec<ValueKind>,
    /// The schema leaves no cautious value, so the shapes are those for a reader. The gate decides.
    pub is_forced: bool,
    /// The schema's harmless examples and default.
    pub hints: Vec<Value>,
    /// Values from the pool.
    pub known: Vec<Value>,
    /// Its value in a call that succeeded.
    pub proven: Option<Value>,
    /// The number of parts in its smallest value.
    pub size: usize,
}

pub(super) enum ValueKind {
    /// An enum's members, the booleans, or null; never empty.
    Listed(Vec<Value>),
    Text(Box<Text>),
    Number(Box<Number>),
    List(List),
    Object(Object),
}

pub(super) struct List {
    /// The places of a tuple, or of the items that `contains` asks for.
    pub leading: Vec<NodeId>,
    pub rest: NodeId,
    pub shortest: usize,
    pub longest: usize,
    pub unique: bool,
}

pub(super) struct Object {
    pub properties: Vec<Property>,
    pub most: usize,
    pub closed: bool,
}

pub(super) struct Property {
    pub name: String,
    pub node: NodeId,
    /// By the schema, or because a call without it could do harm or take long.
    pub required: bool,
    /// A key of our own for a map, which the schema does not name.
    pub invented: bool,
    /// It was there in a call that succeeded.
    pub proven: bool,
}

impl List {
    pub fn item(&self, index: usize) -> NodeId {
        self.leading.get(index).copied().unwrap_or(self.rest)
    }
}

impl ValueKind {
    /// Whether a single value from elsewhere looks valid in this shape.
    pub fn takes(&self, value: &Value) -> bool {
        match self {
            Self::Listed(members) => members.contains(value),
            Self::Text(text) => value.as_str().is_some_and(|value| text.resembles(value)),
            Self::Number(number) => number.fits(value),
            Self::List(_) | Self::Object(_) => false,
        }
    }
}

impl Model {
    /// Works out each node's size, and drops whatever can have no value.
    pub fn new(nodes: Vec<Node>) -> Self {
        let mut model = Self { nodes };
        // Children mostly follow their parents, so a few rounds from the back settle it.
        for _ in 0..32 {
            let mut settled = true;
            for id in (0..model.nodes.len()).rev() {
                let sizes = model.nodes[id].shapes.iter().map(|shape| model.size(shape));
                let size = sizes.min().unwrap_or(usize::MAX);
                settled &= std::mem::replace(&mut model.nodes[id].size, size) == size;
            }
            if settled {
                break;
            }
        }
        for id in 0..model.nodes.len() {
            let mut shapes = std::mem::take(&mut model.nodes[id].shapes);
            shapes.retain(|shape| model.size(shape) <= LARGEST);
            for shape in &mut shapes {
                if let ValueKind::List(list) = shape {
                    let possible = |&index: &usize| model.nodes[list.item(index)].size <= LARGEST;
                    let end = (0..=list.leading.len()).find(|index| !possible(index));
                    list.longest = list.longest.min(end.unwrap_or(usize::MAX));
                }
            }
            model.nodes[id].shapes = shapes;
        }
        model.drop_forced_options();
        model
    }

    /// An optional property that takes no cautious value is left out.
    fn drop_forced_options(&mut self) {
        let forced: Vec<bool> = (0..self.nodes.len()).map(|id| self.is_forced(id, 2)).collect();
        for shape in self.nodes.iter_mut().flat_map(|node| &mut node.shapes) {
            if let ValueKind::Object(object) = shape {
                object.properties.retain(|property| property.required || !forced[property.node]);
            }
        }
    }

    fn is_forced(&self, id: NodeId, depth: usize) -> bool {
        let below = |id| depth > 0 && self.is_forced(id, depth - 1);
        let holds_forced = |shape: &ValueKind| match shape {
            ValueKind::List(list) => below(list.item(0)),
            ValueKind::Object(object) => {
                object.properties.iter().take(32).any(|it| it.required && below(it.node))
            }
            _ => false,
        };
        self.nodes[id].is_forced || self.nodes[id].shapes.first().is_some_and(holds_forced)
    }

    pub fn size(&self, shape: &ValueKind) -> usize {
        let of = |id: NodeId| self.nodes[id].size;
        let size = match shape {
            ValueKind::Listed(_) | ValueKind::Number(_) => 1,
            ValueKind::Text(text) => 1 + text.shortest / 64,
            ValueKind::List(list) => {
                let rest = list.shortest.saturating_sub(list.leading.len());
                let leading = list.leading.iter().take(list.shortest).map(|&id| of(id));
                leading
                    .fold(of(list.rest).saturating_mul(rest), usize::saturating_add)
                    .saturating_add(1)
            }
            ValueKind::Object(object) => {
                let required = object.properties.iter().filter(|property| property.required);
                required.map(|property| of(property.node)).fold(1, usize::saturating_add)
            }
        };
        if size > LARGEST { usize::MAX } else { size }
    }
}
