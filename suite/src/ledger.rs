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
    /// Its rows, if no revision has two of them.
    implied: &'static [Row],
}

/// What a verdict is about: rows of one rule, or the rule itself. A rule stands for its rows only if
/// no revision has two of them, since each row needs evidence of its own.
pub trait Checked: Copy {
    fn rule(&self) -> Rule;
    fn rows(&self) -> &[Row];
}

impl Checked for Rule {
    fn rule(&self) -> Rule {
        *self
    }

    fn rows(&self) -> &[Row] {
        self.info().implied
    }
}

impl Checked for Row {
    fn rule(&self) -> Rule {
        PLACES[*self as usize].0
    }

    fn rows(&self) -> &[Row] {
        std::slice::from_ref(self)
    }
}

/// For one requirement that has a row in each of several revisions.
impl<const N: usize> Checked for [Row; N] {
    fn rule(&self) -> Rule {
        self[0].rule()
    }

    fn rows(&self) -> &[Row] {
        self
    }
}

#[derive(Debug)]
pub struct Requirement {
    pub id: &'static str,
    pub level: Level,
    pub revisions: Revisions,
    pub summary: &'static str,
    pub scope: Scope,
    /// Where these are set, they take the place of the rule's.
    pub needs: Option<&'static str>,
    pub reach: Option<&'static str>,
    /// When breaking this MUST is only a warning, though its rule is an error otherwise.
    pub warning_if: Option<&'static str>,
    link: &'static str,
    moved: &'static [(Revision, &'static str)],
}

/// A requirement that no client can see from outside.
#[derive(Debug)]
pub struct Untestable {
    pub row: Requirement,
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
        self.severity_of(&[], revision)
    }

    /// The same for some of its rows. With none, any may be meant.
    pub fn severity_of(self, rows: &[Row], revision: Revision) -> Option<Severity> {
        let info = self.info();
        if info.requirements.is_empty() {
            return info.severity.filter(|_| info.revisions.contains(revision));
        }
        let strongest = self.in_force(rows, revision).map(|row| row.level.severity()).max()?;
        Some(info.severity.unwrap_or(strongest))
    }

    /// Where to read about these rows, or any, as `revision` has them.
    pub fn link(self, rows: &[Row], revision: Revision) -> Option<String> {
        let in_specification = self.in_force(rows, revision).next().map(|row| row.link(revision));
        in_specification.or_else(|| self.info().sources.first().map(|&url| url.to_owned()))
    }

    fn in_force(self, rows: &[Row], revision: Revision) -> impl Iterator<Item = &Requirement> {
        let any = if rows.is_empty() { self.info().requirements } else { &[] };
        let meant = rows.iter().map(|row| row.info()).chain(any);
        meant.filter(move |row| row.revisions.contains(revision))
    }
}

impl Row {
    pub fn info(self) -> &'static Requirement {
        let (rule, index) = PLACES[self as usize];
        &rule.info().requirements[index]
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
