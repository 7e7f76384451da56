//! The baseline as it is committed: sorted, with one entry on each line, and without the server's data.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kind::Kind;
use crate::report::stored::{self, Unreadable};
use crate::report::{Finding, Report, Severity, ToolStatus, TransportKind};
use crate::revision::Revision;
use crate::subject::{noun, stored_kind};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    pub(super) findings: BTreeMap<Identity, Known>,
    pub(super) working_tools: BTreeSet<WorkingTool>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Identity {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    pub rule: String,
    /// See [`without_data`].
    pub subject: String,
}

/// A finding, and what a later run must repeat to have looked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Known {
    #[serde(flatten)]
    pub identity: Identity,
    pub severity: Severity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<TransportKind>,
    /// In place of a transport, a finding about a host's file has the servers that were tested.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
    /// Only where generated input may have shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// How far its tool got, if that was called, and with how many of its schema's cases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<ToolStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cases: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct WorkingTool {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    pub name: String,
}

#[derive(Deserialize)]
struct Written {
    findings: Vec<Known>,
    working_tools: BTreeSet<WorkingTool>,
}

impl Identity {
    pub fn of(finding: &Finding) -> Self {
        let subject = without_data(finding.own_subject());
        Self { server: finding.server.clone(), rule: finding.rule.clone(), subject }
    }
}

/// Tools are named by the server's code. Its other items may be named after the user's documents, so
/// a digest stands for each. Baselines hold it, so it must never change.
pub(super) fn without_data(subject: &str) -> String {
    match stored_kind(subject) {
        None | Some(Kind::Tools) => subject.to_owned(),
        Some(kind) => {
            let mut hasher = FnvHasher::default();
            hasher.write(subject.as_bytes());
            format!("{}#{:016x}", noun(kind), hasher.finish())
        }
    }
}

/// What it gives as its format, if the text is that of a baseline.
pub fn format_of(text: &str) -> Option<Value> {
    #[derive(Deserialize)]
    struct Head {
        #[serde(deserialize_with = "Value::deserialize")]
        mcp_conform_baseline: Value,
    }
    serde_json::from_str::<Head>(text).ok().map(|head| head.mcp_conform_baseline)
}

impl Baseline {
    /// Reads a baseline, or a whole report to serve as one.
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
        match format_of(&text).map(|format| format.as_u64()) {
            None => stored::parse(bytes).map(|report: Report| Self::of(&report)),
            Some(Some(format)) if format > FORMAT => Err(Unreadable::Newer(format)),
            Some(None) => {
                Err(Unreadable::Damaged("`mcp_conform_baseline` is no whole number".into()))
            }
            Some(_) => {
                let Written { mut findings, working_tools } = serde_json::from_str(&text)
                    .map_err(|error| Unreadable::Damaged(error.to_string()))?;
                // Of two entries that a merge has left for one finding, the milder excuses less.
                findings.sort_by_key(|known| std::cmp::Reverse(known.severity));
                let findings = findings.into_iter().map(|known| (known.identity.clone(), known));
                Ok(Self { findings: findings.collect(), working_tools })
            }
        }
    }

    pub fn to_json(&self) -> String {
        let (findings, tools) = (list(self.findings.values()), list(&self.working_tools));
        format!(
            "{{\n  \"mcp_conform_baseline\": {FORMAT},\n  \"findings\": {findings},\n  \
             \"working_tools\": {tools}\n}}\n"
        )
    }

    pub fn known_findings(&self) -> usize {
        self.findings.len()
    }
}

fn list(entries: impl IntoIterator<Item = impl Serialize>) -> String {
    let line = |entry| format!("\n    {}", serde_json::json!(entry));
    let lines: Vec<_> = entries.into_iter().map(line).collect();
    if lines.is_empty() { "[]".to_owned() } else { format!("[{}\n  ]", lines.join(",")) }
}
