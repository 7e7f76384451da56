//! What the user chose for a run, whether on the command line or in the configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::report::Shard;
use mcp_conform_suite::revision::Revision;
use serde_json::Value;

use crate::server::Launch;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The values of `--call`: `all`, `none` or globs.
    pub call: Vec<String>,
    pub sandbox: SandboxMode,
    /// The absolute paths of `--allow-write`.
    pub writable: Vec<PathBuf>,
    pub revision: Option<Revision>,
    pub seed: u64,
    /// How long a reply may take before it counts as lost.
    pub timeout: Duration,
    /// How many sessions may be open at once.
    pub jobs: Option<usize>,
    pub shard: Option<Shard>,
    pub reproducers: Option<PathBuf>,
    /// If there are any, only the findings of these rules are confirmed and reproduced.
    pub focus: Vec<Rule>,
    /// Arguments that are known to work, by tool name.
    pub examples: BTreeMap<String, Vec<Value>>,
    /// A command that resets the server's data between sessions.
    pub reset: Option<Launch>,
    /// The file to which the judged sessions are written.
    pub transcript: Option<PathBuf>,
    pub limits: Limits,
    pub verbose: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SandboxMode {
    #[default]
    Auto,
    Require,
    Off,
}
