//! Small conveniences for reading JSON of unknown shape.

use serde_json::{Map, Value};

use crate::evidence::shorten;
use crate::wire::json::pointer_step;

/// The largest integer that a double, and so JavaScript, tells from the next.
pub const SAFE_INTEGER: i128 = (1 << 53) - 1;

pub trait JsonExt {
    /// The member `key`, which tells an absent one from `null`.
    fn member(&self, key: &str) -> Option<&Value>;

    /// The member `key`, or `null`, so that look-ups chain.
    #[inline]
    fn field(&self, key: &str) -> &Value {
        self.member(key).unwrap_or(&Value::Null)
    }

    #[inline]
    fn text(&self, key: &str) -> Option<&str> {
        self.field(key).as_str()
    }

    /// The elements of the array `key`; none if it is anything else.
    #[inline]
    fn list(&self, key: &str) -> &[Value] {
        self.field(key).as_array().map_or(&[], Vec::as_slice)
    }

    /// The members of the object `key`; none if it is anything else.
    #[inline]
    fn entries(&self, key: &'static str) -> impl Iterator<Item = (&String, &Value)> {
        self.field(key).as_object().into_iter().flatten()
    }

    /// The number, if it is whole. `1.0` is as good an integer as `1`.
    fn integer(&self) -> Option<i128>;

    /// JSON text short enough to stand in a sentence.
    fn brief(&self) -> String;
}

impl JsonExt for Value {
    // Inlined, the comparison with a literal key takes a few instructions.
    #[inline]
    fn member(&self, key: &str) -> Option<&Value> {
        let object = self.as_object()?;
        // Comparing a few short keys is several times cheaper than hashing one.
        if object.len() > 12 {
            return hashed_member(object, key);
        }
        object.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    #[inline]
    fn integer(&self) -> Option<i128> {
        let number = self.as_number()?;
        let whole = || number.as_f64().filter(|float| float.fract() == 0.0);
        number.as_i128().or_else(|| whole().map(|float| float as i128))
    }

    fn brief(&self) -> String {
        shorten(&self.to_string(), 60)
    }
}

#[inline(never)]
fn hashed_member<'v>(object: &'v Map<String, Value>, key: &str) -> Option<&'v Value> {
    object.get(key)
}

/// The pointer of the first value that passes a test.
pub fn pointer_where(value: &Value, test: &impl Fn(&Value) -> bool) -> Option<String> {
    let below = |step: &dyn ToString, child| {
        pointer_where(child, test).map(|rest| format!("/{}{rest}", pointer_step(&step.to_string())))
    };
    match value {
        _ if test(value) => Some(String::new()),
        Value::Object(members) => members.iter().find_map(|(key, child)| below(key, child)),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, child)| below(&index, child))
        }
        _ => None,
    }
}
