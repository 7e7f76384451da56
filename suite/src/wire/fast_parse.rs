//! The quick way to parse a message that has nothing odd about it.
//!
//! Building a value costs more than reading its text, and a server's messages are much alike. So
//! a message is read over the value of an earlier one, whose keys and buffers stay where they fit.

use std::cell::RefCell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const MOST_SPARES: usize = 256;
const LARGEST_SPARE: usize = 2048;

thread_local! {
    static SPARES: RefCell<Vec<Value>> = const { RefCell::new(Vec::new()) };
}

/// Offers the value of a text of this `length` for a later one to be read over.
pub fn recycle(value: Value, length: usize) {
    let _ = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if length <= LARGEST_SPARE && spares.len() < MOST_SPARES {
            spares.push(value);
        }
    });
}

/// `None` at a repeated key, and at whatever else serde_json refuses.
pub(super) fn parse(text: &str) -> Option<Value> {
    let mut value = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
    let mut reader = serde_json::Deserializer::from_str(text);
    Overwrite(&mut value).deserialize(&mut reader).and_then(|()| reader.end()).ok()?;
    Some(value)
}

struct Overwrite<'v>(&'v mut Value);

impl<'de> DeserializeSeed<'de> for Overwrite<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<(), E> {
            *self.0 = scalar.into();
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Overwrite<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<(), E> {
        *self.0 = Value::Null;
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        match self.0 {
            Value::String(old) => text.clone_into(old),
            old => *old = text.into(),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut reader: A) -> Result<(), A::Error> {
        let Value::Array(items) = self.0 else {
            *self.0 = Value::Array(Vec::new());
            return self.visit_seq(reader);
        };
        for index in 0..items.len() {
            if reader.next_element_seed(Overwrite(&mut items[index]))?.is_none() {
                items.truncate(index);
                return Ok(());
            }
        }
        let mut item = Value::Null;
        while reader.next_element_seed(Overwrite(&mut item))?.is_some() {
            items.push(item.take());
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut reader: A) -> Result<(), A::Error> {
        let Value::Object(members) = self.0 else {
            *self.0 = Value::Object(Map::new());
            return self.visit_map(reader);
        };
        let (mut old, mut kept) = (members.iter_mut(), 0);
        let mut next = loop {
            let Some((key, value)) = old.next() else { break reader.next_key()? };
            match reader.next_key_seed(OtherThan(key))? {
                Some(None) => reader.next_value_seed(Overwrite(value))?,
                other => break other.flatten(),
            }
            kept += 1;
        };
        if kept < members.len() {
            let mut places = 0..kept;
            members.retain(|_, _| places.next().is_some());
        }
        while let Some(key) = next {
            let mut value = Value::Null;
            reader.next_value_seed(Overwrite(&mut value))?;
            if members.insert(key, value).is_some() {
                return Err(de::Error::custom("a repeated key"));
            }
            next = reader.next_key()?;
        }
        Ok(())
    }
}

/// Reads a key, and gives it unless it is this one.
struct OtherThan<'k>(&'k str);

impl<'de> DeserializeSeed<'de> for OtherThan<'_> {
    type Value = Option<String>;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_str(self)
    }
}

impl Visitor<'_> for OtherThan<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok((key != self.0).then(|| key.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_an_earlier_value_is_left_in_a_later_one() {
        let texts = [
            r#"{"a":1,"b":[1,"x",{"c":null}],"d":{"e":"long text"}}"#,
            r#"{"a":"1","b":[[]],"d":{}}"#,
            r#"{"a":1,"d":{"e":"é","f":2.5},"b":[1,2,3,4]}"#,
            r#"{"b":{"a":true}}"#,
            r#"[{"a":1},null]"#,
            "{}",
            "null",
        ];
        for (earlier, later) in texts.iter().flat_map(|one| texts.map(|other| (one, other))) {
            recycle(serde_json::from_str(earlier).unwrap(), earlier.len());
            assert_eq!(parse(later).unwrap().to_string(), later, "over {earlier}");
        }
    }

    #[test]
    fn a_key_that_repeats_a_kept_one_is_noticed() {
        recycle(serde_json::json!({"a": 1, "b": 2}), 13);
        assert_eq!(parse(r#"{"a":1,"a":2}"#), None);
    }
}
