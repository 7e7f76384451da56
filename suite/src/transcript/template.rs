//! Requests that differ only in their id and arguments, made without building the rest each time.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::Value;

use super::Outgoing;
use crate::wire::json;

#[derive(Debug)]
pub struct RequestTemplate {
    pattern: Value,
    /// The text before the id, between it and the arguments, and after those.
    pieces: [Vec<u8>; 3],
    /// The values of earlier requests, which the history no longer holds.
    spares: RefCell<Vec<Value>>,
}

impl RequestTemplate {
    /// `None` if the request has no id that is followed by arguments.
    pub fn new(pattern: Value) -> Option<Rc<Self>> {
        let text = pattern.to_string().into_bytes();
        let (id, arguments) =
            (json::locate(&text, "/id")?, json::locate(&text, "/params/arguments")?);
        let between = text.get(id.end..arguments.start)?;
        let pieces = [&text[..id.start], between, &text[arguments.end..]].map(<[u8]>::to_vec);
        Some(Rc::new(Self { pattern, pieces, spares: RefCell::default() }))
    }

    pub fn fill(self: &Rc<Self>, id: Value, arguments: Value) -> Outgoing {
        const USUAL_FILLING: usize = 96;
        let [before, between, after] = &self.pieces;
        let mut bytes = Vec::with_capacity(between.len() + after.len() + USUAL_FILLING);
        for (piece, filling) in [(before, &id), (between, &arguments)] {
            bytes.extend_from_slice(piece);
            serde_json::to_writer(&mut bytes, filling).expect("memory takes any value");
        }
        bytes.extend_from_slice(after);
        let mut value = self.spares.borrow_mut().pop().unwrap_or_else(|| self.pattern.clone());
        *place(&mut value, "id") = id;
        *place(place(&mut value, "params"), "arguments") = arguments;
        Outgoing { template: Some(self.clone()), ..Outgoing::written(value, bytes) }
    }

    pub(crate) fn take_back(&self, value: Value) {
        self.spares.borrow_mut().push(value);
    }
}

fn place<'v>(holder: &'v mut Value, key: &str) -> &'v mut Value {
    let mut members = holder.as_object_mut().into_iter().flatten();
    members.find(|(name, _)| *name == key).expect("the pattern has it").1
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_filled_template_is_the_request_built_by_hand() {
        let request = |id: &Value, arguments: &Value| {
            let params =
                json!({"name": "\"arguments\":", "arguments": arguments, "_meta": {"id": 0}});
            json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
        };
        let template = RequestTemplate::new(request(&json!(1), &json!({}))).unwrap();
        for (id, arguments) in [(json!(22), json!({"a": ["é\n"]})), (json!(3), json!({"b": 1}))] {
            let (wanted, filled) = (request(&id, &arguments), template.fill(id, arguments));
            assert_eq!(filled.bytes, wanted.to_string().as_bytes());
            assert_eq!(filled.values(), [wanted]);
            template.take_back(filled.values()[0].clone());
        }
    }
}
