//! The rule on the arguments of a tool that may harm the user. It reads them as they are about to
//! be sent, and refuses whatever it cannot tell to be cautious.
//!
//! A value is *ours* if we invented it so that it matches nothing, or if the server made the thing
//! that it names in this launch. Apart from the user's examples:
//!
//! - Each value is ours. No other text, small number, flag or member of an enum passes.
//! - Nothing is left out that may stand for everything.
//! - Something is ours, unless the tool takes nothing or seems to read. One that seems to read may
//!   also have the first member of a required enum or flag.
//! - A tool that may destroy gets valid arguments, and a victim that is ours.

use serde_json::{Map, Value};

use super::created::Created;
use super::invented::{is_unmatchable_number, is_unmatchable_text, is_unused_id};
use super::place::{Place, Property};
use crate::json::JsonExt;
use crate::made_up::STEM;
use crate::safety::{Effects, is_drastic};
use crate::schema::Validity;
use crate::session::Tool;

pub(super) fn is_cautious(
    tool: &Tool,
    effects: &Effects,
    arguments: &Value,
    scratch: &str,
    created: &Created,
) -> bool {
    let Value::Object(members) = arguments else { return false };
    let schema = tool.definition.field("inputSchema");
    let root = Place::new(schema, "", &[schema]);
    let (review, properties) = (Review { effects, scratch, created }, root.properties(members));
    let Ok(is_ours) = review.object(members, &root, &properties) else { return false };
    if !effects.may_destroy() {
        return is_ours || effects.seems_to_read || properties.is_empty();
    }
    let is_victim = |Property { place, .. }: &Property| {
        let value = arguments.field(place.name);
        let first = value.get(0).unwrap_or(value);
        (first.is_string() || first.is_number())
            && place.choices().next().is_none()
            && place.names_victim(effects)
    };
    properties.iter().any(is_victim)
        && tool.input_schema().is_some_and(|it| matches!(it.check(arguments), Validity::Valid))
}

struct Review<'a> {
    effects: &'a Effects,
    scratch: &'a str,
    created: &'a Created,
}

struct Refused;

/// Whether a value that passes holds anything of ours.
type Reviewed = Result<bool, Refused>;

fn passes_if(holds: bool, is_ours: bool) -> Reviewed {
    if holds { Ok(is_ours) } else { Err(Refused) }
}

impl Review<'_> {
    fn value(&self, value: &Value, place: &Place, is_required: bool) -> Reviewed {
        let destroys = self.effects.may_destroy();
        if !place.is_understood() {
            return Err(Refused);
        } else if value.is_null() {
            return Ok(false);
        }
        let mut choices = place.choices();
        if let Some(first) = choices.next() {
            if value == first {
                // Even an only member may be an approval, or choose one branch of a union.
                let only_reads = self.effects.seems_to_read && !destroys;
                let is_mild = !value.as_str().is_some_and(is_drastic);
                return passes_if(is_required && only_reads && is_mild, false);
            }
            // To a server that does not validate, any text is a yes.
            passes_if(place.is_open() && choices.all(|choice| choice != value), false)?;
        }
        let is_created = || self.created.suits(value, self.effects.object.as_deref(), place.name);
        let is_invented = match value {
            Value::Array(items) => {
                return items.iter().enumerate().try_fold(false, |is_ours, (index, item)| {
                    // To some filters `null` is whatever lacks the field.
                    passes_if(!item.is_null(), false)?;
                    Ok(self.value(item, &place.item(index), is_required)? | is_ours)
                });
            }
            Value::Object(members) => {
                return self.object(members, place, &place.properties(members));
            }
            Value::String(text) => is_unmatchable_text(text, self.scratch, destroys),
            // Any number is a threshold or a count that some data meets.
            Value::Number(number) if destroys => {
                number.as_f64().is_some_and(is_unused_id) && place.takes_id(self.effects)
            }
            Value::Number(number) => number.as_f64().is_some_and(is_unmatchable_number),
            Value::Bool(_) | Value::Null => false,
        };
        // A limit narrows nothing, so it needs another value of ours beside it.
        let is_ours = destroys || !place.is_limit();
        passes_if((is_invented || is_created()) && !place.is_bound(self.effects), is_ours)
    }

    fn object(
        &self,
        members: &Map<String, Value>,
        place: &Place,
        properties: &[Property],
    ) -> Reviewed {
        let mut holds_ours = false;
        for Property { place, is_required } in properties {
            let is_ours = match members.get(place.name) {
                Some(member) => self.value(member, place, *is_required)?,
                None => passes_if(!is_required || self.effects.seems_to_read, false)?,
            };
            holds_ours |= passes_if(is_ours || !place.must_be_given(self.effects), is_ours)?;
        }
        for (key, member) in members {
            if properties.iter().all(|property| property.place.name != key) {
                let is_ours = self.value(member, &place.undeclared(), false)?;
                holds_ours |= passes_if(is_ours && key.contains(STEM), !self.effects.may_destroy())?
                    // A server may ignore a key that it does not know.
                    && properties.is_empty();
            }
        }
        Ok(holds_ours)
    }
}
