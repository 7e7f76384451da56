//! The stored report, from which every output format is rendered.
//!
//! What differs between two runs of an unchanged server is in [`Run`] and the evidence. Text from
//! a server is stored as it came: each renderer escapes it for its own medium.

pub mod baseline;
pub mod merge;
pub mod quota;
pub mod stored;
pub mod waiver;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::evidence::{Excerpt, Source};
pub use crate::ledger::Severity;
use crate::ledger::{Level, Rule};
use crate::revision::Revision;
pub use crate::touch::Touch;
pub use crate::wire::TransportKind;

/// The number of the report format that this release writes.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub verdict: Verdict,
    /// The least severity that fails the run.
    pub fail_on: Severity,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// Findings of the baseline that this run looked for and no longer found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixed: Vec<Finding>,
    /// One server, or each server of a host's file.
    pub servers: Vec<Server>,
    /// A snapshot may have dropped it.
    #[serde(default)]
    pub run: Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Untested,
}

/// One defect. Its identity is its rule and subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub severity: Severity,
    /// What has the defect, such as `tool get_user`. It holds no generated value, id or revision.
    /// For a server of a host's file it starts with that server's label.
    pub subject: String,
    pub message: String,
    /// The label of the server, when it came from a host's file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    pub revisions: Vec<Revision>,
    #[serde(default)]
    pub evidence: Vec<Excerpt>,
    pub why: String,
    pub fix: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// Set when the server's SDK is known to do this by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sdk: Option<SdkHabit>,
    /// More to know: that an SDK is the cause, or that it showed only once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// A shell command that shows it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<String>,
    /// The baseline has this finding, so it does not fail the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub known: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SdkHabit {
    /// Such as `pypi:mcp 1.30.0`.
    pub package: String,
    /// The first release without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed: Option<String>,
}

/// What the configuration changed about a finding, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiver {
    /// The rule is switched off, so the finding does not fail the run.
    pub off: bool,
    pub original_severity: Severity,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    /// Its key in the host's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The name and version that the server gave for itself.
    pub name: Option<String>,
    pub version: Option<String>,
    /// The SDK that it was seen to run on, such as `pypi:mcp 1.30.0`.
    pub sdk: Option<String>,
    pub transport: TransportKind,
    /// What kept the user's data safe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection: Option<Protection>,
    /// Why the server could not be tested, or not to the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untested: Option<CannotTest>,
    /// Why none of its tools could be tested. That makes it untested, unless an error fails it and so
    /// says more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable: Option<CannotTest>,
    /// Why none of the tools of this shard worked. Those of another may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable_in_shard: Option<CannotTest>,
    /// The revisions that it spoke, oldest first, each with the capabilities declared in it.
    pub revisions: BTreeMap<Revision, Value>,
    pub tools: Vec<Tool>,
    /// Definitions as listed, in the newest revision.
    pub prompts: Vec<Value>,
    pub resources: Vec<Value>,
    pub resource_templates: Vec<Value>,
    /// How it reacts to fixed probes, right or wrong: `unknown method` → revision → `error -32601`.
    pub behaviour: BTreeMap<String, BTreeMap<Revision, String>>,
    /// What the run left out or went easy on, and why.
    pub gaps: Vec<String>,
    /// The subjects that got fewer requests than a run is meant to send. `server` stands for all, and
    /// the method of a list for all of its items.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unfinished: BTreeSet<String>,
    pub requirements: Vec<RequirementOutcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    pub launches: Launches,
    /// `--allow-write` was given.
    #[serde(default)]
    pub allows_writes: bool,
    /// Why some or all were live, and how to have them sealed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// Whether the launches of a run were in a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launches {
    Sealed,
    Mixed,
    Live,
}

/// Why a server could not be tested, in plain words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct CannotTest {
    pub cause: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Excerpt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    /// As listed, in the newest revision.
    pub definition: Value,
    pub status: ToolStatus,
    /// How many of the cases that its schema calls for were sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    /// What a sandbox saw it do: up to four of each kind.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub touched: BTreeSet<Touch>,
    /// It did not succeed without the network or a socket, and was not tried in a live launch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_outside: bool,
}

/// How far a tool got, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolStatus {
    /// Not called: `--call` does not name it, and the default does not cover it.
    NotAllowed,
    /// Allowed, but the run ended first or left it to another shard.
    NotReached,
    /// Not called: it may change data, and no arguments were found that could not match the user's.
    Withheld,
    /// Not called: no arguments were found that satisfy its schema.
    Unsatisfiable,
    NeverSucceeded,
    Succeeded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Coverage {
    pub covered: usize,
    pub total: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequirementOutcome {
    pub id: String,
    pub level: Level,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// For each revision that has the requirement and that the server spoke.
    pub outcomes: BTreeMap<Revision, Outcome>,
    /// Why it was not observed and how to reach it, or why it does not apply or cannot be tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Ordered so that the greatest of several partial outcomes is the outcome of the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    NotTestable,
    NotApplicable,
    NotObserved,
    Passed,
    Failed,
}

/// The details of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The version of mcp-conform.
    pub version: String,
    /// `check`, `fuzz` or `replay`.
    pub command: String,
    /// The command line, URL or host's file that was tested, with `…` for what may be private.
    pub target: String,
    /// Where the command ran, from the root of the repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<String>,
    /// RFC 3339.
    pub started: String,
    pub seconds: f64,
    pub seed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// The user ended the run early.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// A failure in plain text was no success. Without this, `succeeded` proves nothing.
    pub strict_success: bool,
    /// Processes launched, or HTTP sessions opened.
    pub sessions: u64,
    pub requests: u64,
    /// For each of `servers`, in order: how often each rule was observed to hold.
    pub observations: Vec<BTreeMap<String, u64>>,
}

/// Part `index` of `count`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Report {
    /// Whether a finding is about a host's file as a whole, and so about none of its servers.
    pub fn is_of_host_file(&self, finding: &Finding) -> bool {
        finding.server.is_none() && self.servers.iter().all(|server| server.label.is_some())
    }

    /// Orders the findings and derives the verdict. Call it after any change to them.
    pub fn conclude(&mut self) {
        self.findings.sort_by(|a, b| {
            let rank = |finding: &Finding| (!finding.is_excused(), finding.severity);
            rank(b).cmp(&rank(a)).then_with(|| a.identity().cmp(&b.identity()))
        });
        for server in &mut self.servers {
            let mut own = self.findings.iter().filter(|finding| finding.server == server.label);
            let has_failed = own.any(|finding| finding.fails(Severity::Error));
            let other = server.untested.take().filter(|why| Some(why) != server.unusable.as_ref());
            server.untested = other
                .or_else(|| self.run.interrupted.then(CannotTest::interruption))
                .or_else(|| server.unusable.clone().filter(|_| !has_failed));
        }
        let fails = self.findings.iter().any(|finding| finding.fails(self.fail_on));
        // Ctrl-C is a usual end of `fuzz`, and what it had found by then stands.
        let is_decided = fails && self.run.interrupted && self.run.command == "fuzz";
        let is_untested = self.servers.iter().any(|server| server.untested.is_some());
        self.verdict = if is_untested && !is_decided {
            Verdict::Untested
        } else if fails {
            Verdict::Fail
        } else {
            Verdict::Pass
        };
    }
}

impl Finding {
    /// One that no message shows, in the words of its rule if this release has that rule.
    pub fn without_evidence(id: &str, subject: String, message: String) -> Self {
        let rule = Rule::from_id(id);
        Self {
            rule: id.into(),
            severity: rule.and_then(|it| it.severity(Revision::NEWEST)).unwrap_or(Severity::Advice),
            subject,
            message,
            server: None,
            revisions: Vec::new(),
            evidence: Vec::new(),
            why: rule.map_or("", |rule| rule.info().why).into(),
            fix: rule.map_or("", |rule| rule.info().fix).into(),
            link: rule.and_then(|rule| rule.link(&[], Revision::NEWEST)),
            sdk: None,
            notes: Vec::new(),
            repeat: None,
            known: false,
            waiver: None,
        }
    }

    /// The same, of the server that has this label in a host's file.
    pub fn labelled(self, label: Option<&str>) -> Self {
        let Some(label) = label else { return self };
        Self { subject: format!("{label}: {}", self.subject), server: Some(label.into()), ..self }
    }

    pub fn identity(&self) -> (&str, &str) {
        (&self.rule, &self.subject)
    }

    /// The subject without the label of its server.
    pub fn own_subject(&self) -> &str {
        let rest = self.server.as_deref().and_then(|label| self.subject.strip_prefix(label));
        rest.map_or(&self.subject, |rest| rest.trim_start_matches([':', ' ']))
    }

    /// The severity before the configuration changed it.
    pub fn original_severity(&self) -> Severity {
        self.waiver.as_ref().map_or(self.severity, |waiver| waiver.original_severity)
    }

    /// Whether the baseline or the configuration keeps it from failing the run.
    pub fn is_excused(&self) -> bool {
        self.known || self.is_switched_off()
    }

    pub fn is_switched_off(&self) -> bool {
        self.waiver.as_ref().is_some_and(|waiver| waiver.off)
    }

    pub fn fails(&self, fail_on: Severity) -> bool {
        self.severity >= fail_on && !self.is_excused()
    }
}

impl ToolStatus {
    pub fn was_called(self) -> bool {
        self >= Self::NeverSucceeded
    }
}

impl Run {
    /// Whether it went over all of the server, so that what it lacks is really not there.
    pub fn is_whole(&self) -> bool {
        self.shard.is_none_or(|shard| shard.count == 1)
            && !self.interrupted
            && self.command != "replay"
    }
}

impl CannotTest {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }

    pub fn interruption() -> Self {
        Self::new("the run was interrupted")
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_serialized!(Verdict, Severity, Source, TransportKind, ToolStatus, Outcome);
