//! The ledger: each thing that the specification asks of a server, and the rule that watches it.
//! The data is in `requirements/`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::revision::{Revision, Revisions};
use crate::wire::TransportKind;

include!(concat!(env!("OUT_DIR"), "/ledger.rs"));

#[derive(Debug)]
pub struct RuleInfo {
    pub id: &'static str,
    /// The file of `requirements/` that declares the rule.
    pub area: &'static str,
    pub title: &'static str,
    pub why: &'static str,
    pub fix: &'static str,
    /// What has to happen before the rule can be observed.
    pub reach: Option<&'static str>,
    pub scope: Scope,
    /// The capability, as a dotted path, without which the rule does not apply.
    pub needs: Option<&'static str>,
    severity: Option<Severity>,
    revisions: Revisions,
    pub sources: &'static [&'static str],
    pub requirements: &'static [Requirement],
}

#[derive(Debug)]
pub struct Requirement {
    pub id: &'static str,
    pub level: Level,
    pub revisions: Revisions,
    pub summary: &'static str,
    link: &'static str,
    moved: &'static [(Revision, &'static str)],
}

/// A requirement that no client can see from outside.
#[derive(Debug)]
pub struct Untestable {
    pub row: Requirement,
    pub scope: Scope,
    pub reason: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    #[serde(rename = "MUST")]
    Must,
    #[serde(rename = "MUST NOT")]
    MustNot,
    #[serde(rename = "SHOULD")]
    Should,
    #[serde(rename = "SHOULD NOT")]
    ShouldNot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Advice,
    Warning,
    Error,
}

/// The transports on which something applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    #[default]
    Any,
    Stdio,
    Http,
    StreamableHttp,
    Sse,
}

impl Rule {
    pub fn info(self) -> &'static RuleInfo {
        &RULES[self as usize]
    }

    pub fn id(self) -> &'static str {
        self.info().id
    }

    pub fn from_id(id: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|rule| rule.id() == id)
    }

    /// What breaking the rule costs in `revision`, or `None` where the revision does not ask it.
    pub fn severity(self, revision: Revision) -> Option<Severity> {
        let info = self.info();
        if info.requirements.is_empty() {
            return info.severity.filter(|_| info.revisions.contains(revision));
        }
        let strongest = self.rows(revision).map(|row| row.level.severity()).max()?;
        Some(info.severity.unwrap_or(strongest))
    }

    /// Where to read about the rule as `revision` has it.
    pub fn link(self, revision: Revision) -> Option<String> {
        let in_specification = self.rows(revision).next().map(|row| row.link(revision));
        in_specification.or_else(|| self.info().sources.first().map(|&url| url.to_owned()))
    }

    fn rows(self, revision: Revision) -> impl Iterator<Item = &'static Requirement> {
        self.info().requirements.iter().filter(move |row| row.revisions.contains(revision))
    }
}

impl Requirement {
    pub fn link(&self, revision: Revision) -> String {
        let moved = self.moved.iter().rfind(|(since, _)| *since <= revision);
        match moved.map_or(self.link, |(_, page)| page) {
            url if url.starts_with("https://") => url.to_owned(),
            page => format!("https://modelcontextprotocol.io/specification/{revision}/{page}"),
        }
    }
}

impl Level {
    pub fn severity(self) -> Severity {
        match self {
            Self::Must | Self::MustNot => Severity::Error,
            Self::Should | Self::ShouldNot => Severity::Warning,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Scope {
    pub fn includes(self, transport: TransportKind) -> bool {
        match self {
            Self::Any => true,
            Self::Stdio => transport == TransportKind::Stdio,
            Self::Http => transport != TransportKind::Stdio,
            Self::StreamableHttp => transport == TransportKind::StreamableHttp,
            Self::Sse => transport == TransportKind::Sse,
        }
    }
}
