//! One message, in either direction, with the bytes that it came as.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use crate::client::{META_CAPABILITIES, META_CLIENT, META_VERSION};
use crate::json::JsonExt;
use crate::report::{Excerpt, Source};
use crate::revision::Revision;
use crate::wire::fast_parse;
use crate::wire::json::{self, Json};

#[derive(Debug)]
pub struct Message {
    pub source: Source,
    /// Time since the session began.
    pub at: Duration,
    pub bytes: Vec<u8>,
    value: OnceCell<Value>,
    /// A reply with the same result, whose value stands in for this one's.
    original: Option<Rc<Message>>,
    pub duplicate_key: Option<String>,
    /// `value` only approximates the bytes, so its details prove nothing.
    pub lossy: bool,
    /// It is a member of a batch.
    pub batched: bool,
    /// Most rules begin by asking for it, so it is found once.
    method: Box<str>,
}

/// A request id, compared as JSON values are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    Integer(i128),
    Text(String),
}

impl Id {
    #[inline]
    pub fn of(value: &Value) -> Option<Self> {
        let text = || value.as_str().map(|text| Self::Text(text.to_owned()));
        value.integer().map(Self::Integer).or_else(text)
    }

    /// Whether the two differ at most in type, as `7` and `"7"` do.
    pub fn resembles(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Integer(number), Self::Text(text))
            | (Self::Text(text), Self::Integer(number)) => text.parse() == Ok(*number),
            _ => self == other,
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if self.source == Source::Received
            && let Some(value) = self.pack()
        {
            fast_parse::recycle(value, self.bytes.len());
        }
    }
}

impl Message {
    pub fn new(source: Source, at: Duration, bytes: Vec<u8>, json: Json) -> Self {
        let Json { value, duplicate_key, lossy } = json;
        let method = value.text("method").unwrap_or_default().into();
        Self {
            source,
            at,
            bytes,
            value: value.into(),
            original: None,
            duplicate_key,
            lossy,
            batched: false,
            method,
        }
    }

    /// `null` when the bytes are not JSON.
    #[inline]
    pub fn value(&self) -> &Value {
        let cell = self.original.as_ref().map_or(&self.value, |original| &original.value);
        cell.get_or_init(|| json::parse(&self.bytes).map_or(Value::Null, |json| json.value))
    }

    /// Gives up the value, which takes ten times the room of the bytes, until it is next needed.
    pub(super) fn pack(&mut self) -> Option<Value> {
        self.value.take()
    }

    /// A copy of a reply that holds no value of its own, since `original` has the same result.
    pub(super) fn sharing(&self, original: &Rc<Self>) -> Self {
        Self {
            bytes: self.bytes.clone(),
            value: OnceCell::new(),
            original: Some(original.original.as_ref().unwrap_or(original).clone()),
            duplicate_key: self.duplicate_key.clone(),
            method: self.method.clone(),
            ..*self
        }
    }

    /// The members of a batch, each as a message of its own.
    pub fn members(&self) -> impl Iterator<Item = Self> {
        self.value().as_array().into_iter().flatten().map(|member| self.part(member))
    }

    /// The messages in a batch, however deep its arrays are nested. Only they are copied.
    pub(super) fn innermost_members(&self) -> impl Iterator<Item = Self> {
        let mut pending = vec![self.value()];
        std::iter::from_fn(move || {
            loop {
                match pending.pop()? {
                    Value::Array(members) => pending.extend(members.iter().rev()),
                    member => return Some(self.part(member)),
                }
            }
        })
    }

    fn part(&self, value: &Value) -> Self {
        let json = Json { value: value.clone(), duplicate_key: None, lossy: self.lossy };
        let mut part = Self::new(self.source, self.at, value.to_string().into(), json);
        part.batched = true;
        part
    }

    #[inline]
    pub fn id(&self) -> Option<Id> {
        Id::of(self.value().field("id"))
    }

    /// Empty for a reply.
    #[inline]
    pub fn method(&self) -> &str {
        &self.method
    }

    #[inline]
    pub fn params(&self) -> &Value {
        self.value().field("params")
    }

    /// The member `key` of `params._meta`, or `null`.
    #[inline]
    pub fn meta(&self, key: &str) -> &Value {
        self.params().field("_meta").field(key)
    }

    pub fn is_reply(&self) -> bool {
        let has = |key| self.value().member(key).is_some();
        !has("method") || has("result") || has("error")
    }

    pub fn excerpt(&self) -> Excerpt {
        match self.routine_meta() {
            Some(span) => {
                let (before, after) = (&self.bytes[..span.start], &self.bytes[span.end..]);
                Excerpt::new(self.source, &[before, "…".as_bytes(), after].concat())
            }
            None => Excerpt::new(self.source, &self.bytes),
        }
    }

    /// Where the metadata stands that is the same in each of our stateless requests.
    fn routine_meta(&self) -> Option<Range<usize>> {
        let keys = self.params().field("_meta").as_object()?.keys().rev().take(3);
        let is_routine = self.source == Source::Sent
            && self.meta(META_VERSION) == Revision::NEWEST.as_str()
            && keys.eq([META_CLIENT, META_CAPABILITIES, META_VERSION]);
        let meta = is_routine.then(|| json::locate(&self.bytes, "/params/_meta"))??;
        let key = memchr::memmem::find(&self.bytes[meta.clone()], META_VERSION.as_bytes())?;
        Some(meta.start + key - 1..meta.end - 1)
    }

    /// An excerpt that marks the value at `pointer` or, if it is absent, where it belongs.
    pub fn excerpt_at(&self, mut pointer: &str, label: &str) -> Excerpt {
        let mut absent = false;
        loop {
            if let Some(span) = json::locate(&self.bytes, pointer) {
                let mark = if absent { span.start..span.start + 1 } else { span };
                return Excerpt::marked(self.source, &self.bytes, mark, label);
            }
            let Some((parent, _)) = pointer.rsplit_once('/') else { return self.excerpt() };
            (pointer, absent) = (parent, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_batch_gives_its_messages_in_order() {
        let bytes = br#"[[[{"id":1}],[],{"id":2}],{"id":3}]"#;
        let json = json::parse(bytes).unwrap();
        let batch = Message::new(Source::Received, Duration::ZERO, bytes.to_vec(), json);
        let members: Vec<_> =
            batch.innermost_members().map(|one| (one.id(), one.batched)).collect();
        assert_eq!(members, [1, 2, 3].map(|id| (Some(Id::Integer(id)), true)));
    }
}
