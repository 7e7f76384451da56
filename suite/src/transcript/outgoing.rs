//! What the client hands to a transport.

use std::rc::Rc;

use serde_json::Value;

use super::RequestTemplate;
use crate::http::Overrides;
use crate::made_up::MadeUp;
use crate::wire::json::{self, Json};

/// A line on its way to the server.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub bytes: Vec<u8>,
    pub(crate) json: Option<Json>,
    pub(crate) template: Option<Rc<RequestTemplate>>,
    /// The offsets at which it is cut into separate writes.
    pub split: Vec<usize>,
    /// The client sends it by itself, to learn whether the server is alive or has read this far.
    /// A script that repeats the session leaves it out. No rule looks at this.
    pub automatic: bool,
    pub made_up: Option<MadeUp>,
    /// What the HTTP transport is to change in the head. The transport takes it out.
    pub http: Option<Box<Overrides>>,
}

/// The parsed value only saves work, so it does not count.
impl PartialEq for Outgoing {
    fn eq(&self, other: &Self) -> bool {
        (&self.bytes, &self.split, self.automatic, &self.made_up, &self.http)
            == (&other.bytes, &other.split, other.automatic, &other.made_up, &other.http)
    }
}

impl Outgoing {
    pub fn json(value: Value) -> Self {
        let bytes = serde_json::to_vec(&value).unwrap_or_default();
        Self::written(value, bytes)
    }

    pub(super) fn written(value: Value, bytes: Vec<u8>) -> Self {
        Self::new(Some(Json { value, duplicate_key: None, lossy: false }), bytes)
    }

    /// Bytes that are too many to be worth parsing, and that `value` is near to.
    pub(crate) fn resembling(value: Value, bytes: Vec<u8>) -> Self {
        Self::new(Some(Json { value, duplicate_key: None, lossy: true }), bytes)
    }

    fn new(json: Option<Json>, bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            json,
            template: None,
            split: Vec::new(),
            automatic: false,
            http: None,
            made_up: None,
        }
    }

    pub fn raw(bytes: Vec<u8>) -> Self {
        Self::new(json::parse(&bytes).ok(), bytes)
    }

    /// An HTTP request that holds no message, such as a GET.
    pub fn bodiless(overrides: Overrides) -> Self {
        Self::raw(Vec::new()).over_http(overrides)
    }

    pub fn over_http(self, overrides: Overrides) -> Self {
        Self { http: Some(Box::new(overrides)), ..self }
    }

    /// Says that the client made this word up, if the message holds it.
    pub fn with_made_up(self, word: Option<&MadeUp>) -> Self {
        let held = word.filter(|word| word.is_in(&self.bytes));
        Self { made_up: self.made_up.or_else(|| held.cloned()), ..self }
    }

    /// The same, with other bytes.
    pub fn with_bytes(self, bytes: Vec<u8>) -> Self {
        Self { json: json::parse(&bytes).ok(), template: None, bytes, ..self }
    }

    pub fn automatic(self) -> Self {
        Self { automatic: true, ..self }
    }

    /// `null` when the bytes are not JSON.
    pub fn value(&self) -> &Value {
        self.json.as_ref().map_or(&Value::Null, |json| &json.value)
    }

    /// How many serial numbers it takes: one, and one for each member of a batch.
    pub fn serials(&self) -> u64 {
        1 + self.value().as_array().map_or(0, Vec::len) as u64
    }

    /// The message or, in a batch, each of them.
    pub fn values(&self) -> &[Value] {
        match self.json.as_ref().map(|json| &json.value) {
            Some(Value::Array(members)) => members,
            single => single.map_or(&[], std::slice::from_ref),
        }
    }
}
