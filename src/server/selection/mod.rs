//! The servers that one command tests.

pub(super) mod secrets;

use anyhow::{Result, anyhow, bail};
use mcp_conform_suite::report::{CannotTest, Finding};

use super::{Access, Target};

#[derive(Debug, Default)]
pub struct Selection {
    /// The command line, URL or host's file, without what may be private.
    pub description: String,
    pub servers: Vec<Result<Target, Unusable>>,
    /// Findings about the host's file itself.
    pub findings: Vec<Finding>,
    /// What was skipped, or may differ from the host.
    pub remarks: Vec<String>,
    /// Names and values that the user gave to be passed on.
    pub secrets: Vec<(String, String)>,
}

/// An entry of a host's file, or with no label the whole file, from which nothing can be started.
#[derive(Clone, Debug)]
pub struct Unusable {
    pub label: Option<String>,
    pub reason: CannotTest,
}

impl Selection {
    pub fn of(target: Target) -> Self {
        let description = match &target.access {
            Access::Stdio(launch) => launch.without_values(),
            Access::Http { endpoint, .. } => endpoint.without_values(),
        };
        Self { description, servers: vec![Ok(target)], ..Self::default() }
    }

    /// For commands that work on one server.
    pub fn only(&self) -> Result<&Target> {
        match &self.servers[..] {
            [server] => server.as_ref().map_err(|unusable| anyhow!(unusable.reason.clone())),
            _ => bail!("{} has several servers; choose one with --server", self.description),
        }
    }
}
