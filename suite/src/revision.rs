//! The protocol revisions, and the one table of which revision has which feature.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A published revision of the protocol. Newer revisions compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum Revision {
    V20241105,
    V20250326,
    V20250618,
    V20251125,
    V20260728,
}

use Revision::*;

impl Revision {
    pub const ALL: [Self; 5] = [V20241105, V20250326, V20250618, V20251125, V20260728];
    pub const NEWEST_HANDSHAKE: Self = V20251125;
    pub const NEWEST: Self = V20260728;

    pub const fn as_str(self) -> &'static str {
        match self {
            V20241105 => "2024-11-05",
            V20250326 => "2025-03-26",
            V20250618 => "2025-06-18",
            V20251125 => "2025-11-25",
            V20260728 => "2026-07-28",
        }
    }

    pub fn has(self, feature: Feature) -> bool {
        feature.revisions().contains(self)
    }

    /// Whether each request carries its own version and capabilities, with no handshake.
    pub fn is_stateless(self) -> bool {
        !self.has(Feature::Handshake)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a protocol revision; they are {all}", all = Revision::ALL.map(Revision::as_str).join(", "))]
pub struct UnknownRevision(String);

/// Whether `version` is the name of no revision.
pub fn is_unknown(version: &str) -> bool {
    version.parse::<Revision>().is_err()
}

impl FromStr for Revision {
    type Err = UnknownRevision;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|revision| revision.as_str() == text);
        known.ok_or_else(|| UnknownRevision(text.to_owned()))
    }
}

impl TryFrom<String> for Revision {
    type Error = UnknownRevision;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Revision> for &str {
    fn from(revision: Revision) -> Self {
        revision.as_str()
    }
}

/// An unbroken run of revisions, written `A`, `A..`, `..B` or `A..B` with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Revisions {
    pub first: Revision,
    pub last: Revision,
}

impl Revisions {
    pub const ALL: Self = Self::since(V20241105);

    pub const fn between(first: Revision, last: Revision) -> Self {
        Self { first, last }
    }

    pub const fn since(first: Revision) -> Self {
        Self::between(first, Revision::NEWEST)
    }

    pub const fn until(last: Revision) -> Self {
        Self::between(V20241105, last)
    }

    pub const fn only(revision: Revision) -> Self {
        Self::between(revision, revision)
    }

    pub fn contains(self, revision: Revision) -> bool {
        (self.first..=self.last).contains(&revision)
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Revision> {
        Revision::ALL.into_iter().filter(move |revision| self.contains(*revision))
    }
}

impl TryFrom<String> for Revisions {
    type Error = UnknownRevision;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(match text.split_once("..") {
            None => Self::only(text.parse()?),
            Some((first, "")) => Self::since(first.parse()?),
            Some(("", last)) => Self::until(last.parse()?),
            Some((first, last)) => Self::between(first.parse()?, last.parse()?),
        })
    }
}

impl fmt::Display for Revisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            return self.first.fmt(f);
        }
        write!(f, "{} to {}", self.first, self.last)
    }
}

/// A part of the protocol that only some revisions have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// `initialize`, and with it `ping`, `logging/setLevel` and requests from the server.
    Handshake,
    Batches,
    CompletionsCapability,
    CompletionContext,
    Elicitation,
    UrlElicitation,
    /// Schemas that name no dialect are JSON Schema 2020-12.
    DefaultDialect,
    CoreTasks,
    TasksExtension,
}

impl Feature {
    pub const fn revisions(self) -> Revisions {
        use Feature::*;
        match self {
            Handshake => Revisions::until(V20251125),
            Batches => Revisions::only(V20250326),
            CompletionsCapability => Revisions::since(V20250326),
            CompletionContext | Elicitation => Revisions::since(V20250618),
            UrlElicitation | DefaultDialect => Revisions::since(V20251125),
            CoreTasks => Revisions::only(V20251125),
            TasksExtension => Revisions::since(V20260728),
        }
    }
}
