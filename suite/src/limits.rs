//! The bounds that keep a broken server from making a run endless, or filling the memory.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::json;

/// About what a parsed JSON value takes in memory.
pub const VALUE_BYTES: usize = 112;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Limits {
    /// Bytes of one message, and of all pages of one list.
    pub message_size: usize,
    /// JSON values of one message, as [`json::count_values`] counts them.
    pub values: usize,
    /// Resident bytes beyond which nothing large is taken in.
    pub memory: usize,
    pub list_items: usize,
    pub list_pages: usize,
    /// For all pages of one list.
    #[serde(with = "seconds")]
    pub list_time: Duration,
    /// Lines and bytes of stderr in a session, beyond an allowance for each of our messages.
    pub lines: usize,
    pub stderr: usize,
    /// Of a schema that is used for validation. The bounds on its other costs grow with it.
    pub subschemas: usize,
    /// How many tools are called.
    pub tools: usize,
    /// How many resources are read, and how many prompts fetched.
    pub sample: usize,
    pub input_rounds: usize,
    pub relaunches: u32,
    /// How long a session of a check waits for its generated calls, all together.
    pub call_time: Duration,
    pub redirects: usize,
    /// How long a rate limit is waited out without a request being served.
    #[serde(with = "seconds")]
    pub rate_wait: Duration,
    /// Bytes of a server's definitions that a report keeps in full.
    pub definitions: usize,
    /// Bytes that a sandboxed launch may write, and how many processes and threads it may have.
    pub disk: usize,
    pub processes: usize,
    /// How much of `memory` is taken. In a session it follows the transcript's readings.
    #[serde(skip)]
    pub memory_in_use: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 32 << 20,
            values: 1_000_000,
            memory: 192 << 20,
            list_items: 100_000,
            list_pages: 2_000,
            list_time: Duration::from_secs(60),
            lines: 100_000,
            stderr: 64 << 20,
            subschemas: 20_000,
            tools: 2_000,
            sample: 100,
            input_rounds: 8,
            relaunches: 12,
            call_time: Duration::from_secs(15),
            redirects: 5,
            rate_wait: Duration::from_secs(120),
            definitions: 48 << 20,
            disk: 2 << 30,
            processes: 2_048,
            memory_in_use: 0,
        }
    }
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(time.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(de::Error::custom)
    }
}

/// The limit that some output has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    Size,
    Values,
    Memory,
}

impl Limits {
    /// Whether the memory may grow by so many bytes.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.memory_in_use.saturating_add(bytes) <= self.memory
    }

    /// Whether the text may be parsed. An ordinary message is never refused for what others hold.
    pub fn admit(&self, text: &[u8]) -> Result<(), Excess> {
        const ORDINARY: usize = 1 << 20;
        // A string with escapes is copied twice on its way into a value.
        let cost =
            |values: usize| values.saturating_mul(VALUE_BYTES).saturating_add(2 * text.len());
        let at_worst = text.len().saturating_mul(json::CONTAINER_VALUES);
        if at_worst <= self.values && cost(at_worst) <= ORDINARY {
            return Ok(());
        }
        match json::count_values(text) {
            values if values > self.values => Err(Excess::Values),
            values if cost(values) > ORDINARY && !self.has_room(cost(values)) => {
                Err(Excess::Memory)
            }
            _ => Ok(()),
        }
    }

    /// Adds to an unfinished message, which grows to no more than a message may be.
    pub fn extend(&self, message: &mut Vec<u8>, bytes: &[u8]) {
        let length = message.len() + bytes.len();
        if length > message.capacity() && !message.is_empty() {
            let capacity = length.next_power_of_two().min(self.message_size).max(length);
            message.reserve_exact(capacity - message.len());
        }
        message.extend_from_slice(bytes);
    }

    /// A clause that says which limit `what` passed, such as a line.
    pub fn passed(&self, what: &str, excess: Excess) -> String {
        match excess {
            Excess::Size => {
                let limit = self.message_size;
                format!("{what} passed {limit} bytes, the limit of --max-message-size")
            }
            Excess::Values => {
                format!("{what} has over {} JSON values, the most of --limit values", self.values)
            }
            Excess::Memory => format!(
                "{what} would take mcp-conform past {} MiB, the most of --limit memory",
                self.memory >> 20
            ),
        }
    }
}
