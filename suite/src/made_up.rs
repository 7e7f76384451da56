//! Words that the client made up. Their bytes cannot tell a rule that, so the message says so.

use memchr::memmem;
use serde::{Deserialize, Serialize};

/// No data of the user's holds this, so neither does a search for a text that has it.
pub const STEM: &str = "mcpconform";
/// Part of each name, URI and id that we make up not to exist.
pub const MISSING: &str = "mcp-conform-missing";
const MARKER_START: &str = "mcpconformz";
const MARKER_DIGITS: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MadeUp {
    /// No tool, prompt, resource or task has this in its name. A server may serve more than it
    /// lists, so absence from a list does not prove that.
    Name(String),
    /// No other request holds this, so a reply that repeats it can be traced to its request.
    Marker(String),
}

impl MadeUp {
    pub fn missing() -> Self {
        Self::Name(MISSING.to_owned())
    }

    pub fn marker(number: u64) -> Self {
        let number = number % 10_u64.pow(MARKER_DIGITS as u32);
        Self::Marker(format!("{MARKER_START}{number:0MARKER_DIGITS$}"))
    }

    pub fn word(&self) -> &str {
        let (Self::Name(word) | Self::Marker(word)) = self;
        word
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        !self.word().is_empty() && memmem::find(bytes, self.word().as_bytes()).is_some()
    }

    /// What a step of a script means by holding one of our words. Scripts of the first release
    /// have no other way to say it.
    pub(crate) fn in_stored_step(text: &str) -> Option<Self> {
        if text.contains(MISSING) {
            return Some(Self::missing());
        }
        let digits = text.split_once(MARKER_START)?.1.get(..MARKER_DIGITS)?;
        digits.parse().ok().map(Self::marker)
    }
}
