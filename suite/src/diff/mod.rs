//! What changed between two reports: findings, coverage, and behaviour that breaks no rule.

mod listings;
mod protocol;
mod schema;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::report::{Finding, Outcome, Report, Server, baseline};
use crate::revision::Revision;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Diff {
    /// There is a new finding that fails the newer run, or a breaking change.
    pub regression: bool,
    /// Findings that the older report lacks, or has at a lesser severity. Worst first.
    pub new: Vec<Finding>,
    pub fixed: Vec<Finding>,
    /// Findings of the older report that the newer run did not look for.
    pub unchecked: Vec<Finding>,
    /// Breaking changes first.
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub kind: Kind,
    /// What changed, such as `tool get_user`, behind the server's label if it has one.
    pub subject: String,
    pub message: String,
    /// A client that worked with the older server may fail with the newer.
    pub breaking: bool,
    /// Empty where the change is not tied to revisions.
    pub revisions: Vec<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Server,
    Revision,
    Capability,
    /// The reaction to a fixed probe.
    Behaviour,
    Tool,
    Prompt,
    Resource,
    /// The newer run saw less than the older.
    Coverage,
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.new.is_empty()
            && self.fixed.is_empty()
            && self.unchecked.is_empty()
            && self.changes.is_empty()
    }
}

impl Change {
    fn new(kind: Kind, subject: impl Into<String>, message: impl Into<String>) -> Self {
        let (subject, message) = (subject.into(), message.into());
        Self { kind, subject, message, breaking: false, revisions: Vec::new() }
    }

    fn breaking(self, breaking: bool) -> Self {
        Self { breaking, ..self }
    }
}

pub fn diff(old: &Report, new: &Report) -> Diff {
    let before: HashMap<_, _> =
        old.findings.iter().map(|finding| (finding.identity(), finding.severity)).collect();
    let is_new = |finding: &&Finding| {
        before.get(&finding.identity()).is_none_or(|&was| was < finding.severity)
    };
    let gone = baseline::gone(old, new);
    let is_comparable = old.run.strict_success && old.run.command == new.run.command;
    let mut diff = Diff {
        new: new.findings.iter().filter(is_new).cloned().collect(),
        fixed: gone.fixed.into_iter().cloned().collect(),
        unchecked: gone.unchecked.into_iter().cloned().collect(),
        ..Diff::default()
    };
    let whole = old.run.is_whole() && new.run.is_whole();
    if !whole {
        diff.notes.push("a shard, a replay or an interrupted run saw only part of the server, so revisions, lists and coverage were not compared".to_owned());
    }
    for (label, sides) in paired(&old.servers, &new.servers, |server| server.label.as_deref()) {
        let prefix = label.map(|label| format!("{label}: ")).unwrap_or_default();
        let changes = match sides {
            Sides::Old(_) => vec![Change::new(Kind::Server, "server", "is gone").breaking(true)],
            Sides::New(_) => vec![Change::new(Kind::Server, "server", "is new")],
            Sides::Both(old, new) => {
                let changes = between(old, new, whole, is_comparable);
                let breaks = |change: &Change| change.breaking && change.kind != Kind::Server;
                let note = unannounced(old, new).filter(|_| changes.iter().any(breaks));
                diff.notes.extend(note.map(|note| format!("{prefix}{note}")));
                changes
            }
        };
        let labelled =
            |change: Change| Change { subject: format!("{prefix}{}", change.subject), ..change };
        diff.changes.extend(changes.into_iter().map(labelled));
    }
    diff.changes.sort_by_key(|change| (!change.breaking, change.kind));
    diff.regression = diff.changes.iter().any(|change| change.breaking)
        || diff.new.iter().any(|finding| finding.fails(new.fail_on));
    diff
}

/// With `is_comparable`, a tool that succeeded in the older run should do so in the newer.
fn between(old: &Server, new: &Server, whole: bool, is_comparable: bool) -> Vec<Change> {
    let change = |message: String| Change::new(Kind::Server, "server", message);
    match (&old.untested, &new.untested) {
        (None, None) => {}
        (None, Some(now)) => {
            return vec![change(format!("can no longer be tested: {now}")).breaking(true)];
        }
        (Some(then), None) => return vec![change(format!("could not be tested before: {then}"))],
        (Some(_), Some(now)) => return vec![change(format!("was tested in neither run: {now}"))],
    }
    let mut changes = protocol::capabilities(old, new);
    changes.extend(protocol::behaviour(old, new));
    if old.transport != new.transport {
        changes.push(change(format!("transport {} → {}", old.transport, new.transport)));
    }
    if whole {
        changes.extend(protocol::revisions(old, new));
        changes.extend(listings::changes(old, new));
        changes.extend(lost_coverage(old, new, is_comparable));
    }
    changes
}

fn lost_coverage(old: &Server, new: &Server, is_comparable: bool) -> Vec<Change> {
    let mut changes = Vec::new();
    for (name, sides) in paired(&old.tools, &new.tools, |tool| &tool.name) {
        let Sides::Both(then, now) = sides else { continue };
        let subject = format!("tool {name}");
        let message = match (then.coverage, now.coverage) {
            _ if then.status.was_called() && !now.status.was_called() => "no longer called".into(),
            _ if then.status.was_called() && now.status < then.status => {
                let kind = if is_comparable { Kind::Tool } else { Kind::Coverage };
                changes.push(
                    Change::new(kind, subject, "no call succeeds any more").breaking(is_comparable),
                );
                continue;
            }
            (Some(then), Some(now)) if then.total == now.total && now.covered < then.covered => {
                format!("{} → {} of {} schema cases sent", then.covered, now.covered, now.total)
            }
            _ => continue,
        };
        changes.push(Change::new(Kind::Coverage, subject, message));
    }
    for (id, sides) in paired(&old.requirements, &new.requirements, |row| &row.id) {
        let Sides::Both(then, now) = sides else { continue };
        let seen = |outcomes: &BTreeMap<Revision, Outcome>| {
            outcomes.values().any(|outcome| *outcome >= Outcome::Passed)
        };
        let missed = now.outcomes.values().any(|outcome| *outcome == Outcome::NotObserved);
        if seen(&then.outcomes) && !seen(&now.outcomes) && missed {
            changes.push(Change::new(
                Kind::Coverage,
                format!("requirement {id}"),
                "no longer observed",
            ));
        }
    }
    changes
}

/// A remark if the server's version does not tell its users to expect a breaking change.
fn unannounced(old: &Server, new: &Server) -> Option<String> {
    let (then, now) = (old.version.as_deref()?, new.version.as_deref()?);
    if then == now {
        return Some(format!(
            "the server's version is still {now}, which announces no breaking change"
        ));
    }
    (compatibility(now)? <= compatibility(then)?).then(|| {
        format!(
            "the server's version went from {then} to {now}, which announces no breaking change"
        )
    })
}

/// The part of a semantic version that a breaking change raises: up to its first number that is
/// not zero. A date promises nothing.
fn compatibility(version: &str) -> Option<Vec<u64>> {
    let core = version.trim_start_matches('v').split(['-', '+']).next()?;
    let mut numbers: Vec<u64> = core.split('.').map_while(|part| part.parse().ok()).collect();
    numbers.truncate(numbers.iter().position(|number| *number > 0)? + 1);
    (numbers[0] < 2000).then_some(numbers)
}

/// Which of two lists has an item.
enum Sides<T> {
    Old(T),
    New(T),
    Both(T, T),
}

fn paired<T: Copy, K: Ord>(
    old: impl IntoIterator<Item = T>,
    new: impl IntoIterator<Item = T>,
    key: impl Fn(T) -> K,
) -> BTreeMap<K, Sides<T>> {
    let mut pairs: BTreeMap<_, _> =
        old.into_iter().map(|item| (key(item), Sides::Old(item))).collect();
    for item in new {
        let sides = pairs.entry(key(item)).or_insert(Sides::New(item));
        *sides = match *sides {
            Sides::Old(then) | Sides::Both(then, _) => Sides::Both(then, item),
            Sides::New(_) => Sides::New(item),
        };
    }
    pairs
}
