//! A place where a value is not what it must be, and the words for it.

use serde_json::Value;

use crate::evidence::shorten;

/// How many characters of a server's text a message quotes.
const QUOTED_CHARACTERS: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// A JSON pointer from the value that was judged. A missing field has the one it would have.
    pub pointer: String,
    pub problem: Problem,
    /// In plain words, such as "`content` is a string, but must be an array".
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    Missing,
    /// A member that the schema does not allow.
    Unexpected,
    /// What would be right there, such as "must be an array".
    Wanted(String),
    Other,
}

impl Mismatch {
    /// `complaint` follows the name of the place, which is `whole` for the empty pointer.
    pub(crate) fn new(pointer: String, whole: &str, complaint: &str) -> Self {
        let message = format!("{} {complaint}", name(&pointer, whole));
        Self { pointer, problem: Problem::Other, message }
    }

    pub(crate) fn missing(pointer: String, whole: &str) -> Self {
        Self { problem: Problem::Missing, ..Self::new(pointer, whole, "is missing") }
    }

    /// `found` and `wanted` each follow the name of the place: "is null", "must be a string".
    pub(crate) fn wrong(pointer: String, whole: &str, found: &str, wanted: String) -> Self {
        let mismatch = Self::new(pointer, whole, &format!("{found}, but {wanted}"));
        Self { problem: Problem::Wanted(wanted), ..mismatch }
    }

    pub fn is_missing(&self) -> bool {
        self.problem == Problem::Missing
    }

    /// The few words that go under the marked value.
    pub fn label(&self) -> String {
        match &self.problem {
            Problem::Missing if self.pointer.is_empty() => "is incomplete".to_owned(),
            Problem::Missing => {
                format!("needs `{}`", self.pointer.rsplit('/').next().unwrap_or_default())
            }
            Problem::Wanted(wanted) => wanted.clone(),
            Problem::Unexpected | Problem::Other => "not valid here".to_owned(),
        }
    }
}

/// `/content/0/text` as `` `content[0].text` ``.
pub fn name(pointer: &str, whole: &str) -> String {
    let mut path = String::new();
    for step in pointer.split('/').skip(1) {
        let key = shorten(&step.replace("~1", "/").replace("~0", "~"), QUOTED_CHARACTERS);
        path += &match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) if path.is_empty() => key,
            Err(_) => format!(".{key}"),
        };
    }
    if pointer.is_empty() { whole.to_owned() } else { format!("`{path}`") }
}

/// The JSON type of a value, as it reads after "is".
pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

/// A scalar as it is written, and a container by its type.
pub fn quote(value: &Value) -> String {
    match value {
        Value::String(text) => Value::from(shorten(text, QUOTED_CHARACTERS)).to_string(),
        Value::Array(_) | Value::Object(_) => type_of(value).to_owned(),
        scalar => scalar.to_string(),
    }
}

/// `a, b or c`
pub fn alternatives(choices: impl Iterator<Item = String>) -> String {
    let mut choices: Vec<String> = choices.collect();
    choices.dedup();
    let last = choices.pop().unwrap_or_default();
    if choices.is_empty() { last } else { format!("{} or {last}", choices.join(", ")) }
}
