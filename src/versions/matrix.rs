//! What differs between the checks of one server on several versions.

use std::collections::{BTreeMap, BTreeSet};

use mcp_conform_suite::diff::{Diff, Kind, diff};
use mcp_conform_suite::report::{FORMAT, Report, Server, Severity, TransportKind, Verdict};
use mcp_conform_suite::revision::Revision;
use serde::Serialize;

use super::{Package, Trial, Untested};

#[derive(Serialize)]
pub struct Matrix {
    pub format: u32,
    pub command: &'static str,
    pub sdk: Option<String>,
    pub transport: Option<TransportKind>,
    pub verdict: Verdict,
    pub interrupted: bool,
    pub versions: Vec<Column>,
    pub differences: Vec<Row>,
}

#[derive(Serialize)]
pub struct Column {
    pub version: String,
    pub verdict: Verdict,
    /// `diff` finds a regression since the last version to its left that was tested.
    pub regression: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untested: Option<Untested>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub revisions: Vec<Revision>,
    pub findings: Vec<Brief>,
}

/// A finding without its evidence.
#[derive(Serialize)]
pub struct Brief {
    pub rule: String,
    pub severity: Severity,
    pub subject: String,
    pub message: String,
    pub revisions: Vec<Revision>,
}

#[derive(Serialize)]
pub struct Row {
    /// `finding`, or a kind of change that `diff` knows.
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    pub subject: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
    pub cells: Cells,
}

/// One for each version. `None` where nothing was seen.
type Cells = Vec<Option<String>>;

impl Matrix {
    pub fn of(sdk: Option<&Package>, trials: &[Trial], interrupted: bool) -> Self {
        let reports: Vec<_> = trials.iter().map(Trial::tested).collect();
        let servers: Vec<_> = reports.iter().map(|report| (*report)?.servers.first()).collect();
        let step = |(at, trial): (usize, &Trial)| {
            Some(diff(reports[..at].iter().flatten().next_back()?, trial.outcome.as_ref().ok()?))
        };
        let steps: Vec<_> = trials.iter().enumerate().map(step).collect();
        let versions: Vec<_> = trials.iter().zip(&steps).map(column).collect();
        let verdict = if interrupted || reports.iter().all(Option::is_none) {
            Verdict::Untested
        } else if versions.iter().any(|each| each.regression || each.verdict == Verdict::Fail) {
            Verdict::Fail
        } else {
            Verdict::Pass
        };
        let rows = [findings(&reports), revisions(&servers), behaviour(&servers)];
        let differences = rows.into_iter().flatten().filter(|row| differ(&row.cells));
        Self {
            format: FORMAT,
            command: "matrix",
            sdk: sdk.map(Package::to_string),
            transport: servers.iter().flatten().next().map(|server| server.transport),
            verdict,
            interrupted,
            differences: differences.chain(changes(&reports, &steps)).collect(),
            versions,
        }
    }
}

impl Row {
    fn new(kind: &'static str, subject: impl ToString, cells: Cells) -> Self {
        Self { kind, rule: None, subject: subject.to_string(), revisions: Vec::new(), cells }
    }
}

fn column((trial, step): (&Trial, &Option<Diff>)) -> Column {
    let report = trial.outcome.as_ref().ok();
    let counted = report.iter().flat_map(|report| &report.findings).filter(|f| !f.is_excused());
    let servers = report.iter().flat_map(|report| &report.servers);
    Column {
        version: trial.version.clone(),
        verdict: report.map_or(Verdict::Untested, |report| report.verdict),
        regression: step.as_ref().is_some_and(|step| step.regression),
        untested: trial.untested(),
        notes: trial.notes.clone(),
        revisions: servers.flat_map(|server| server.revisions.keys().copied()).collect(),
        findings: (counted.cloned())
            .map(|finding| Brief {
                rule: finding.rule,
                severity: finding.severity,
                subject: finding.subject,
                message: finding.message,
                revisions: finding.revisions,
            })
            .collect(),
    }
}

fn differ(cells: &Cells) -> bool {
    cells.iter().flatten().collect::<BTreeSet<_>>().len() > 1
}

fn findings(reports: &[Option<&Report>]) -> Vec<Row> {
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (at, report) in reports.iter().enumerate() {
        for finding in report.iter().flat_map(|r| &r.findings).filter(|f| !f.is_excused()) {
            let severities = found.entry(finding.identity()).or_insert(vec![None; reports.len()]);
            severities[at] = Some(finding.severity);
        }
    }
    let mut found = Vec::from_iter(found);
    found.sort_by_key(|(_, severities)| std::cmp::Reverse(severities.iter().copied().max()));
    let row = |((rule, subject), severities): ((&str, &str), Vec<Option<Severity>>)| {
        let cells = reports.iter().zip(severities).map(|(report, severity)| {
            report.map(|_| severity.map_or("not found".into(), |severity| severity.to_string()))
        });
        Row { rule: Some(rule.into()), ..Row::new("finding", subject, cells.collect()) }
    };
    found.into_iter().map(row).collect()
}

fn revisions(servers: &[Option<&Server>]) -> Vec<Row> {
    let row = |revision: Revision| {
        let word = |server: &Server| {
            if server.revisions.contains_key(&revision) {
                "spoken".to_owned()
            } else {
                "not spoken".to_owned()
            }
        };
        let cells = servers.iter().map(|server| server.map(word)).collect();
        Row::new("revision", format!("revision {revision}"), cells)
    };
    Revision::ALL.into_iter().map(row).collect()
}

/// Reactions are compared within a revision. Revisions that tell the same story share a row.
fn behaviour(servers: &[Option<&Server>]) -> Vec<Row> {
    let probes: BTreeSet<_> = servers.iter().flatten().flat_map(|s| s.behaviour.keys()).collect();
    let mut rows = Vec::new();
    for probe in probes {
        let reactions: Vec<_> = servers.iter().map(|s| (*s)?.behaviour.get(probe)).collect();
        let within = |revision: Revision| -> Cells {
            reactions.iter().map(|each| (*each)?.get(&revision).cloned()).collect()
        };
        let mut own: Vec<Row> = Vec::new();
        for revision in Revision::ALL.into_iter().rev().filter(|&each| differ(&within(each))) {
            let cells = within(revision);
            let agrees = |row: &&mut Row| {
                let mut pairs = row.cells.iter().zip(&cells);
                pairs.all(|(one, other)| one.is_none() || other.is_none() || one == other)
            };
            match own.iter_mut().find(agrees) {
                Some(row) => {
                    row.revisions.insert(0, revision);
                    row.cells = row.cells.iter().zip(cells).map(|(a, b)| a.clone().or(b)).collect();
                }
                None => own
                    .push(Row { revisions: vec![revision], ..Row::new("behaviour", probe, cells) }),
            }
        }
        // A version that shares no revision with the others is shown in its newest.
        let is_alone = |at: usize| {
            let mut revisions = reactions[at].into_iter().flat_map(BTreeMap::keys);
            revisions.all(|&revision| within(revision).iter().flatten().count() == 1)
        };
        let newest = |at: usize| reactions[at]?.values().next_back().cloned();
        if own.is_empty() && (0..servers.len()).any(|at| reactions[at].is_some() && is_alone(at)) {
            own.push(Row::new("behaviour", probe, (0..servers.len()).map(newest).collect()));
        }
        for row in &mut own {
            for (at, cell) in row.cells.iter_mut().enumerate().filter(|(at, _)| is_alone(*at)) {
                *cell = newest(at);
            }
        }
        rows.extend(own);
    }
    rows
}

/// Capabilities and definitions are too large for a cell, which tells what changed at that version.
fn changes(reports: &[Option<&Report>], steps: &[Option<Diff>]) -> Vec<Row> {
    let mut rows: BTreeMap<_, Vec<Vec<String>>> = BTreeMap::new();
    for (at, step) in steps.iter().enumerate().filter(|(at, _)| reports[*at].is_some()) {
        for change in step.iter().flat_map(|step| &step.changes) {
            let name = match change.kind {
                Kind::Server => "server",
                Kind::Capability => "capability",
                Kind::Tool => "tool",
                Kind::Prompt => "prompt",
                Kind::Resource => "resource",
                Kind::Revision | Kind::Behaviour | Kind::Coverage => continue,
            };
            let cells = rows.entry((change.kind, name, &change.subject));
            let mark = if change.breaking { " (breaking)" } else { "" };
            cells.or_insert(vec![Vec::new(); steps.len()])[at].push(change.message.clone() + mark);
        }
    }
    let row = |((_, kind, subject), changes): ((Kind, _, &String), Vec<Vec<String>>)| {
        let cells = reports.iter().zip(changes).map(|(report, all)| report.map(|_| all.join("; ")));
        Row::new(kind, subject, cells.collect())
    };
    rows.into_iter().map(row).collect()
}
