//! Stray output, as it is noted for the investigation that finds its cause.

use std::time::Duration;

use super::Violation;

/// One piece of stray output.
#[derive(Clone, Debug)]
pub struct Print {
    /// Its text with `#` for the words that hold a digit, which differ from run to run.
    pub shape: String,
    pub phase: Phase,
    /// How many messages the client had sent by then.
    pub sent: u64,
    /// The time since the session opened.
    pub after: Duration,
    /// It is text that the server's code printed, and no damaged message.
    pub is_text: bool,
    pub violation: Violation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Running,
    Closing,
}

impl Print {
    /// The first word that does not vary, which the lines of one `print` mostly share.
    pub fn first_word(&self) -> &str {
        self.shape.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty()).unwrap_or("")
    }
}
