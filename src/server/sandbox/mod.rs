//! A launch that can harm nothing: it sees the user's files, but its writes are thrown away, and it
//! reaches no network, socket or process outside. docs/sandbox.md says how.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::path::PathBuf;
use std::time::Duration;

use mcp_conform_suite::limits::Limits;

#[cfg(target_os = "linux")]
pub use self::linux::{Sandbox, Sandboxes, run_if_helper};
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::{Sandbox, Sandboxes, run_if_helper};
use super::Launch;

/// What the sandboxes of one server are like.
pub struct Options<'a> {
    pub launch: &'a Launch,
    /// The absolute paths of `--allow-write`.
    pub writable: &'a [PathBuf],
    /// The folder that generated paths point into.
    pub scratch: &'a str,
    pub limits: &'a Limits,
    /// How long the server may take to start, once it has been refused something.
    pub patience: Duration,
}
