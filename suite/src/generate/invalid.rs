//! Values that are ordinary but for one broken constraint.

use serde_json::{Value, json};

use super::build::Builder;
use super::model::{Node, ValueKind};
use super::number::{from_float, from_whole};
use super::samples::LONGEST;
use super::slots::Slot;
use super::{Generator, seeded};
use crate::made_up::STEM;
use crate::names::Role;
use crate::policy::invented::UNUSED_ID;

#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    pub value: Value,
    /// The keyword of JSON Schema that it breaks.
    pub keyword: &'static str,
    /// Where it does; empty for the value as a whole.
    pub property: String,
}

/// A keyword, and what breaks it; `None` leaves the property out.
type Change = (&'static str, Option<Value>);

impl Generator {
    /// Values that the validator refuses. Every place gets its first before any gets its second.
    pub fn invalid(&self) -> impl Iterator<Item = Invalid> {
        let slots = self.slots();
        let places =
            slots.0.iter().enumerate().take(200).filter(|(_, slot)| !slot.choices.is_empty());
        let mut changes: Vec<_> = places
            .flat_map(|(at, slot)| {
                self.changes(slot).into_iter().zip(0..).map(move |(b, rank)| (rank, at, b))
            })
            .collect();
        changes.sort_by_key(|&(rank, ..)| rank);
        let single = changes.into_iter().filter_map(move |(_, at, (keyword, swap))| {
            // The rest of the value must be sound, or it would break a second constraint.
            let value = (0..12).find_map(|attempt: usize| {
                let plan = slots.plan(&[(at, attempt % slots.0[at].choices.len())])?;
                let render = |swap| {
                    let (mut rng, randomness) =
                        (seeded(attempt as u64), if attempt < 6 { 0 } else { 60 });
                    slots.render(&mut Builder::new(&self.model, &mut rng, randomness), &plan, swap)
                };
                render(None).filter(|sound| self.checker.accepts(sound))?;
                render(Some((at, swap.as_ref())))
            });
            let value = value.filter(|value| !self.checker.accepts(value))?;
            let property = self.model.nodes[slots.0[at].node].name.clone();
            Some(Invalid { value, keyword, property })
        });
        self.without_dependent().into_iter().chain(single)
    }

    /// A value that has a property, and lacks another that this one requires.
    fn without_dependent(&self) -> Option<Invalid> {
        let (slots, dependents) =
            (self.slots(), self.dependents.as_object().filter(|_| self.may_lack())?);
        slots.0.iter().enumerate().find_map(|(at, slot)| {
            let needs = dependents.get(&self.model.nodes[slot.node].name)?;
            let property = needs.get(0)?.as_str()?.to_owned();
            let (plan, mut rng) = (slots.plan(&[(at, 0)])?, seeded(0));
            let sound = slots.render(&mut Builder::new(&self.model, &mut rng, 0), &plan, None);
            let mut value = sound.filter(|sound| self.checker.accepts(sound))?;
            value.as_object_mut()?.shift_remove(&property);
            (!self.checker.accepts(&value)).then_some(Invalid {
                value,
                keyword: "dependentRequired",
                property,
            })
        })
    }

    /// A server that does not validate would take a missing id or filter to mean everything.
    fn may_lack(&self) -> bool {
        !self.constraints.writes || self.constraints.effects.seems_to_read
    }

    /// Whether the slot is an item that has a schema for its own position.
    fn is_in_tuple(&self, slot: &Slot) -> bool {
        let holder = slot.parent.map(|parent| &self.model.nodes[self.slots().0[parent.slot].node]);
        let mut shapes = holder.into_iter().flat_map(|node| &node.shapes);
        shapes.any(
            |shape| matches!(shape, ValueKind::List(list) if list.leading.contains(&slot.node)),
        )
    }

    fn changes(&self, slot: &Slot) -> Vec<Change> {
        let node = &self.model.nodes[slot.node];
        let mut changes = Vec::new();
        if node.is_forced {
            return changes;
        }
        let may_lack = self.may_lack();
        if slot.declared && !slot.optional && may_lack {
            changes.push(("required", None));
        }
        let mut values: Vec<_> =
            node.shapes.iter().take(4).flat_map(|shape| self.beyond(node, shape)).collect();
        if slot.parent.is_some() {
            let waits = matches!(node.role, Role::Wait | Role::Timeout | Role::Amount);
            let idle = if self.constraints.writes { -UNUSED_ID } else { 0 };
            let number = from_whole(if waits { idle } else { UNUSED_ID }).unwrap_or_default();
            let word =
                if node.role.is_path() { json!(self.constraints.path(STEM)) } else { json!(STEM) };
            let is_text = matches!(node.shapes.first(), Some(ValueKind::Text(_)));
            let object = json!({STEM: word});
            // A validator of draft-07 passes over the whole of a tuple.
            let keyword = if self.is_in_tuple(slot) { "prefixItems" } else { "type" };
            values.insert(0, (keyword, if is_text { object.clone() } else { word.clone() }));
            values.extend(may_lack.then_some(("type", Value::Null)));
            values
                .extend([("type", if is_text { number } else { object }), ("type", json!([word]))]);
        }
        changes.extend(values.into_iter().map(|(keyword, value)| (keyword, Some(value))));
        changes
    }

    /// Harmless values just outside a shape.
    fn beyond(&self, node: &Node, shape: &ValueKind) -> Vec<(&'static str, Value)> {
        let mut rng = seeded(0);
        let mut builder = Builder::new(&self.model, &mut rng, 0);
        let values = match shape {
            ValueKind::Listed(members) => match &members[0] {
                Value::String(member) => vec![("enum", Some(format!("{member}{STEM}").into()))],
                Value::Number(_) => vec![("enum", from_whole(UNUSED_ID))],
                _ => Vec::new(),
            },
            ValueKind::Text(text) => {
                let sized = |length: Option<usize>| {
                    let length = length.filter(|&length| length <= LONGEST)?;
                    Some(text.of_length(length).into_owned()).filter(|sized| text.matches(sized))
                };
                let unlike = [
                    format!("{} é!", text.plain),
                    format!("é! {}", text.plain),
                    "é".repeat(text.shortest.max(1)),
                ];
                let length = |unlike: &String| {
                    (text.shortest..=text.longest).contains(&unlike.chars().count())
                };
                let values = [
                    ("maxLength", sized(text.longest.checked_add(1))),
                    ("minLength", sized(text.shortest.checked_sub(1))),
                    (
                        "pattern",
                        unlike.into_iter().find(|unlike| length(unlike) && !text.matches(unlike)),
                    ),
                ];
                let harmless = |text: &String| {
                    self.constraints.allows(node.role, text)
                        && !self.constraints.may_name_host(text)
                };
                values
                    .map(|(keyword, text)| (keyword, text.filter(harmless).map(Value::from)))
                    .into()
            }
            ValueKind::Number(number) => {
                let plain = number.plain.as_f64().unwrap_or_default();
                let past = |bound: f64, whole: i128, way: i128| match number.step {
                    _ if bound.is_infinite() => None,
                    Some(step) => Some(from_float(((bound / step).round() + way as f64) * step)),
                    None => from_whole(whole.saturating_add(way)),
                };
                let between =
                    number.step.map(|step| plain + if number.integer { 1.0 } else { step / 2.0 });
                let values = [
                    ("maximum", past(number.high, number.whole.1, 1)),
                    ("minimum", past(number.low, number.whole.0, -1)),
                    ("multipleOf", between.map(from_float)),
                    ("type", number.integer.then(|| from_float(plain + 0.5))),
                ];
                let gentle = |value: &Value| value.as_f64().is_some_and(|x| number.is_gentle(x));
                values.map(|(keyword, value)| (keyword, value.filter(gentle))).into()
            }
            ValueKind::List(list) => {
                let mut sized = |length: usize| {
                    let full = builder.list(list, Vec::new(), length.max(list.shortest), 0);
                    full?.as_array()?.get(..length).map(Value::from)
                };
                let may_shrink = list.shortest > 1 || !self.constraints.writes;
                let twice = |mut items: Value| {
                    let first = items.get(0)?.clone();
                    *items.get_mut(1)? = first;
                    Some(items)
                };
                vec![
                    ("maxItems", (list.longest < 1_000).then(|| sized(list.longest + 1)).flatten()),
                    (
                        "minItems",
                        list.shortest.checked_sub(1).filter(|_| may_shrink).and_then(&mut sized),
                    ),
                    (
                        "uniqueItems",
                        list.unique.then(|| sized(list.shortest.max(2))).flatten().and_then(twice),
                    ),
                ]
            }
            ValueKind::Object(object) => {
                let mut value = object.closed.then(|| builder.shaped(shape, false, 0)).flatten();
                value.iter_mut().for_each(|value| value[STEM] = STEM.into());
                vec![("additionalProperties", value)]
            }
        };
        values.into_iter().filter_map(|(keyword, value)| Some((keyword, value?))).collect()
    }
}
