//! From bytes to messages, keeping the offsets and the defects.

pub(crate) mod fast_parse;
pub mod json;
pub(crate) mod scan;
pub mod sse;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TransportKind {
    #[default]
    Stdio,
    StreamableHttp,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
}
