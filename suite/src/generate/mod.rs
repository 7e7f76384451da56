//! Values for a JSON Schema: ordinary, systematic, invalid and random. They keep to their
//! [`ValueConstraints`] where the schema leaves a way, and the same schema and seed always give
//! the same values.

mod build;
mod cases;
mod compile;
mod constraints;
mod containers;
mod explorer;
mod framing;
mod invalid;
mod learn;
mod model;
mod number;
mod pairs;
mod pattern;
mod pool;
mod samples;
mod shrink;
mod slots;
#[cfg(test)]
mod tests;
mod text;

use std::sync::{Arc, OnceLock};

pub use rand::RngExt;
use rand::SeedableRng;
pub use rand_xorshift::XorShiftRng as Rng;
use serde_json::Value;

use self::build::Builder;
pub use self::cases::{CaseCoverage, Cases, Tally};
pub use self::constraints::ValueConstraints;
pub use self::explorer::Explorer;
pub use self::framing::{Corruption, LegalEncoding, WIDE_TEXT};
pub use self::invalid::Invalid;
use self::model::{Model, ValueKind};
pub use self::pool::Pool;
pub use self::shrink::smaller;
use self::slots::Slots;
use crate::revision::Revision;
use crate::schema::{Cost, Schema, Validity};

/// Makes values for one schema.
pub struct Generator {
    model: Model,
    checker: Checker,
    /// Why the schema was set aside.
    refusal: Option<&'static str>,
    constraints: Arc<ValueConstraints>,
    slots: OnceLock<Slots>,
    /// The `dependentRequired` of the schema's root.
    dependents: Value,
}

impl Generator {
    pub fn new(schema: &Value, constraints: &ValueConstraints) -> Self {
        let constraints = Arc::new(constraints.clone());
        let refusal = Cost::of(schema).bars_generation(&constraints.limits);
        let schema = if refusal.is_some() { &Value::Bool(false) } else { schema };
        let model = compile::compile(schema, &constraints);
        let (checker, dependents) = (Checker::new(schema), schema["dependentRequired"].clone());
        Self { model, checker, refusal, constraints, slots: OnceLock::new(), dependents }
    }

    /// What it is about the schema that leaves no value to give, where that is known.
    pub fn unusable_because(&self) -> Option<&'static str> {
        let has_no_value = self.model.nodes[0].shapes.is_empty();
        self.refusal.or(has_no_value.then_some(
            "has a cycle or a contradiction, or demands a value that is too large or could do harm",
        ))
    }

    /// The most ordinary valid value, or `None` if we find no harmless one.
    pub fn plain(&self) -> Option<Value> {
        self.guess(0)
    }

    /// Like `plain`, but each turn takes the next of the examples and known values.
    pub fn guess(&self, turn: usize) -> Option<Value> {
        let mut rng = seeded(0);
        let mut builder = Builder::new(&self.model, &mut rng, 0);
        builder.turn = turn;
        let root = &self.model.nodes[0];
        let valid = |value: &Value| self.checker.accepts(value);
        let ordinary = builder.value(0, 0).filter(valid).or_else(|| {
            root.shapes.iter().find_map(|shape| builder.shaped(shape, false, 0).filter(valid))
        });
        // What the model cannot express is met by chance, with more randomness at each attempt.
        ordinary.or_else(|| self.rejection_sample(&mut rng, (0..300).map(|n| 10 + n / 3)))
    }

    /// A valid value. Some differ from the ordinary in one place, others everywhere.
    pub fn random(&self, rng: &mut Rng) -> Option<Value> {
        let randomness = [35, 70, 100][rng.random_range(0..3)];
        self.rejection_sample(rng, std::iter::repeat_n(randomness, 16))
    }

    /// `base`, with one property as in a random value.
    pub fn vary(&self, base: &Value, rng: &mut Rng) -> Option<Value> {
        let Value::Object(other) = self.random(rng)? else { return None };
        let chosen = rng.random_range(0..other.len().max(1));
        let (name, member) = other.into_iter().nth(chosen)?;
        let mut varied = base.clone();
        varied.as_object_mut()?.insert(name, member);
        self.checker.accepts(&varied).then_some(varied)
    }

    /// An ordinary value that holds `marker` where the schema takes free text.
    pub fn marked(&self, marker: &str) -> Option<Value> {
        let slots = self.slots();
        let takes_it = |&at: &usize| {
            let shape = self.model.nodes[slots.0[at].node].shapes.first();
            matches!(shape, Some(ValueKind::Text(text)) if text.is_free() && text.accepts(marker))
        };
        let at = (0..slots.0.len()).filter(takes_it).take(8).min_by_key(|&at| slots.0[at].gate)?;
        let swap = Some((at, Some(&marker.into())));
        let value = slots.render(
            &mut Builder::new(&self.model, &mut seeded(0), 0),
            &slots.plan(&[(at, 0)])?,
            swap,
        );
        value.filter(|value| self.checker.accepts(value))
    }

    fn slots(&self) -> &Slots {
        self.slots.get_or_init(|| Slots::new(&self.model))
    }

    /// The first valid one of values with these levels of randomness, within a bound on the work.
    fn rejection_sample(&self, rng: &mut Rng, levels: impl Iterator<Item = u32>) -> Option<Value> {
        let mut parts = 0;
        for randomness in levels {
            let mut builder = Builder::new(&self.model, rng, randomness);
            let value = builder.value(0, 0).filter(|value| self.checker.accepts(value));
            parts += builder.parts;
            if value.is_some() || parts > model::LARGEST {
                return value;
            }
        }
        None
    }
}

/// The source of all randomness; it gives the same numbers on every platform.
pub fn seeded(seed: u64) -> Rng {
    // Xorshift needs well-mixed bits to start from.
    let mixed = (u128::from(seed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    Rng::from_seed(mixed.to_le_bytes())
}

pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> Option<&'a T> {
    items.get(rng.random_range(0..items.len().max(1)))
}

/// A validator that objects to nothing when it cannot read the schema or cannot decide.
#[derive(Clone)]
struct Checker(Option<Arc<Schema>>);

impl Checker {
    fn new(schema: &Value) -> Self {
        // What is no 2020-12 may be draft-07, which the oldest revision allows.
        let compile = |revision| Schema::compile(schema, revision).ok();
        Self(compile(Revision::NEWEST).or_else(|| compile(Revision::V20241105)).map(Arc::new))
    }

    fn is_blind(&self) -> bool {
        self.0.is_none()
    }

    fn accepts(&self, value: &Value) -> bool {
        self.0.as_ref().is_none_or(|schema| !matches!(schema.check(value), Validity::Invalid(_)))
    }
}
