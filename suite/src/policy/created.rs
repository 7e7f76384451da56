//! The ids of the things that the server made for us in one launch.
//!
//! An id in the reply of a tool that makes things may still be the user's: that of a parent, of the
//! one profile, or of a row that was there. So it counts only as a member of JSON, never in prose,
//! and only from a tool that has given a new one for another call.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use memchr::memmem;
use serde_json::{Map, Value};

use crate::failure;
use crate::json::JsonExt;
use crate::made_up::STEM;
use crate::names::nouns;
use crate::session::{Exchange, Observation};

const MOST_OF_A_KIND: usize = 256;
const LONGEST_REPLY: usize = 64 << 10;

/// The tools that have given new ids in any launch, each with the keys of such a reply. A replay
/// then needs only one call to make something.
#[derive(Clone, Debug, Default)]
pub(super) struct Makers(Rc<RefCell<HashMap<String, Vec<String>>>>);

#[derive(Default)]
pub struct Created {
    makers: Makers,
    /// By the noun for what they name.
    ids: HashMap<String, Vec<Value>>,
    /// By tool, the id and the keys of its last reply.
    last: HashMap<String, (Value, Vec<String>)>,
}

impl Created {
    pub(super) fn new(makers: &Makers) -> Self {
        Self { makers: makers.clone(), ..Self::default() }
    }

    pub fn watch(&mut self, seen: &Observation) {
        let Observation::Exchange(exchange) = seen else { return };
        let Some(tool) = exchange.request.tool.as_ref().filter(|it| it.changes_state) else {
            return;
        };
        let Some(kind) = tool.effects().object.as_ref().filter(|_| tool.effects().makes) else {
            return;
        };
        if self.ids.get(kind).is_some_and(|ids| ids.len() >= MOST_OF_A_KIND) {
            return;
        }
        let Some((id, keys)) = id_in(exchange, kind) else { return };
        let mut makers = self.makers.0.borrow_mut();
        let is_new = match self.last.insert(tool.name.clone(), (id.clone(), keys.clone())) {
            Some((last, last_keys)) => last_keys == keys && follows(&last, &id),
            None => makers.get(&tool.name) == Some(&keys),
        };
        if is_new {
            makers.insert(tool.name.clone(), keys);
            let ids = self.ids.entry(kind.clone()).or_default();
            ids.extend((!ids.contains(&id)).then_some(id));
        }
    }

    /// The ids for a property of a tool that acts on `object`. Those of different things overlap,
    /// so only the right kind will do.
    pub fn ids_for(&self, object: Option<&str>, property: &str) -> &[Value] {
        let own = if self.ids.is_empty() { Vec::new() } else { nouns(property) };
        let kind = match &own.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["id"] => object,
            [noun, "id"] => Some(*noun),
            [noun] if !property.ends_with('s') => Some(*noun),
            _ => None,
        };
        kind.and_then(|kind| self.ids.get(kind)).map_or(&[], Vec::as_slice)
    }

    /// Servers return as a number what they take as a string.
    pub(super) fn suits(&self, value: &Value, object: Option<&str>, property: &str) -> bool {
        let is_spelling = |text: &Value, number: &Value| {
            number.is_number() && text.as_str() == Some(&number.to_string())
        };
        let mut ids = self.ids_for(object, property).iter();
        ids.any(|id| id == value || is_spelling(id, value) || is_spelling(value, id))
    }
}

/// Counters only go up.
fn follows(last: &Value, id: &Value) -> bool {
    match (last.as_f64(), id.as_f64()) {
        (Some(last), Some(id)) => id > last,
        _ => id != last,
    }
}

/// The one id of a `kind` of thing in the reply to a call with our values, and the keys beside it.
fn id_in(exchange: &Exchange, kind: &str) -> Option<(Value, Vec<String>)> {
    let (request, result) = (&exchange.request, exchange.result());
    if exchange.reply.bytes.len() > LONGEST_REPLY
        || memmem::find(&request.message.bytes, STEM.as_bytes()).is_none()
        || !(exchange.is_final() && failure::is_success(result, request.params()))
    {
        return None;
    }
    let text = result.list("content").first().and_then(|block| block.text("text"));
    let parsed = text.and_then(|text| serde_json::from_str::<Value>(text).ok()).unwrap_or_default();
    let records = [result.field("structuredContent"), &parsed]
        .into_iter()
        .flat_map(|whole| [whole, whole.field(kind), whole.field("result"), whole.field("data")]);
    records.filter_map(Value::as_object).find_map(|record| own_id(record, kind))
}

fn own_id(record: &Map<String, Value>, kind: &str) -> Option<(Value, Vec<String>)> {
    let is_own = |key: &str| matches!(&nouns(key)[..], own if own == ["id"] || own == [kind, "id"]);
    let mut ids = record.iter().filter(|(key, _)| is_own(key)).map(|(_, id)| id);
    let id = ids.next().filter(|id| id.is_u64() || id.as_str().is_some_and(|it| !it.is_empty()))?;
    ids.all(|other| other == id).then(|| (id.clone(), record.keys().cloned().collect()))
}
