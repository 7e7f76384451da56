//! One server on several releases of its SDK: their environments, and what differs between them.

pub mod bisect;
pub mod cache;
mod cargo;
pub mod environment;
pub mod matrix;
mod node;
mod project;
mod python;
pub mod releases;
mod tool;
mod workspace;

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use mcp_conform_suite::report::{CannotTest, Report};
use serde::Serialize;

/// What stands for the version in a command.
pub const PLACEHOLDER: &str = "{version}";

/// A package of a registry, written as `pypi:mcp`.
#[derive(Clone, Debug, Hash)]
pub struct Package {
    pub registry: Registry,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Registry {
    Pypi,
    Npm,
    Cargo,
}

/// What came of checking the server on one version.
#[derive(Clone, Debug)]
pub struct Trial {
    pub version: String,
    /// There is no report where the version is not known to have run.
    pub outcome: Result<Report, Untested>,
    /// Where the environment differs from what was asked for.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Untested {
    pub stage: Stage,
    #[serde(flatten)]
    pub reason: CannotTest,
}

/// How far an untested version got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Install,
    Start,
    /// The server ran, but on something else.
    Verify,
}

impl Trial {
    pub fn untested(&self) -> Option<Untested> {
        match &self.outcome {
            Ok(report) => (report.servers.iter().find_map(|server| server.untested.clone()))
                .map(|reason| Untested { stage: Stage::Start, reason }),
            Err(untested) => Some(untested.clone()),
        }
    }

    /// The report of a check that went to its end.
    pub fn tested(&self) -> Option<&Report> {
        if self.untested().is_some() { None } else { self.outcome.as_ref().ok() }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Install => "won't install",
            Self::Start => "won't start",
            Self::Verify => "did not run",
        })
    }
}

impl Registry {
    fn prefix(self) -> &'static str {
        match self {
            Self::Pypi => "pypi",
            Self::Npm => "npm",
            Self::Cargo => "cargo",
        }
    }
}

impl FromStr for Package {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORMS: &str = "write pypi:NAME, npm:NAME or cargo:NAME";
        let (prefix, name) = text.split_once(':').context(FORMS)?;
        let registries = [Registry::Pypi, Registry::Npm, Registry::Cargo];
        let Some(registry) = registries.into_iter().find(|known| known.prefix() == prefix) else {
            bail!("{FORMS}; for any other package, put {PLACEHOLDER} in the command");
        };
        let scoped = name.strip_prefix('@').filter(|_| registry == Registry::Npm);
        let is_plain = match scoped.and_then(|scoped| scoped.split_once('/')) {
            Some((scope, name)) => is_word(scope, "._-") && is_word(name, "._-"),
            None => is_word(name, "._-"),
        };
        ensure!(is_plain, "give the package's name alone, with no version or extras");
        Ok(Self { registry, name: name.to_owned() })
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.registry.prefix(), self.name)
    }
}

/// Whether `text` can be neither an option nor a path, and has no signs but these.
fn is_word(text: &str, signs: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}
