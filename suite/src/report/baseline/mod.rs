//! Setting a run against an earlier one: which findings are known or fixed, and what stopped working.

mod file;
mod reach;

use std::collections::{BTreeSet, HashMap, HashSet};

pub use self::file::{Baseline, format_of};
use self::file::{Identity, Known, WorkingTool};
use self::reach::{Absence, Reach};
use super::waiver::{self, Override};
use super::{Finding, Report, ToolStatus};
use crate::kind::Kind;
use crate::ledger::Rule;
use crate::subject::{Subject, list_of};

impl Baseline {
    pub fn of(report: &Report) -> Self {
        Self::default().updated(report)
    }

    /// With the findings and working tools of `report`. What that run did not look at stays, and so
    /// does each entry that is still true, lest the file change with the speed of the machine.
    pub fn updated(&self, report: &Report) -> Self {
        let reach = Reach::of(report);
        let mut new = self.clone();
        new.findings.retain(|_, known| reach.absence(known) == Absence::NotLookedFor);
        for finding in report.findings.iter().filter(|finding| !is_regression(finding)) {
            let now = reach.remember(finding);
            let then =
                self.findings.get(&now.identity).filter(|then| then.severity == now.severity);
            new.findings.insert(now.identity.clone(), then.cloned().unwrap_or(now));
        }
        for (tool, _) in self.fates(report).filter(|(_, fate)| fate.is_some()) {
            new.working_tools.remove(tool);
        }
        for server in
            report.servers.iter().filter(|_| report.run.strict_success && is_check(report))
        {
            let working = server.tools.iter().filter(|tool| tool.status == ToolStatus::Succeeded);
            let named = working
                .map(|it| WorkingTool { server: server.label.clone(), name: it.name.clone() });
            new.working_tools.extend(named);
        }
        new
    }

    /// How many of its findings `report` lacks without having looked for them.
    pub fn not_looked_for(&self, report: &Report) -> usize {
        let reach = Reach::of(report);
        self.lacking_in(report).filter(|it| reach.absence(it) == Absence::NotLookedFor).count()
    }

    /// Adds a finding for each tool that stopped working, and applies the overrides. Then it marks the
    /// findings that it has at the same severity or a worse one as known, and lists the fixed ones.
    pub fn apply(&self, report: &mut Report, overrides: &[Override]) {
        self.add_regressions(report);
        waiver::apply(report, overrides);
        for finding in &mut report.findings {
            let known = self.findings.get(&Identity::of(finding));
            finding.known = known.is_some_and(|known| known.severity >= finding.severity);
        }
        let reach = Reach::of(report);
        let fixed = self.lacking_in(report).filter(|known| reach.absence(known) == Absence::Fixed);
        report.fixed = fixed.map(|known| as_finding(known, &reach)).collect();
        report.conclude();
    }

    fn lacking_in(&self, report: &Report) -> impl Iterator<Item = &Known> + use<'_> {
        let still: BTreeSet<_> = report.findings.iter().map(Identity::of).collect();
        self.findings.values().filter(move |known| !still.contains(&known.identity))
    }

    fn add_regressions(&self, report: &mut Report) {
        let (mut stopped, mut uncalled) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (tool, fate) in self.fates(report) {
            let subject = Subject::tool(&tool.name);
            match fate {
                Some(message) => stopped.push(
                    Finding::without_evidence(
                        Rule::ToolStoppedWorking.id(),
                        subject.to_string(),
                        message.into(),
                    )
                    .labelled(tool.server.as_deref()),
                ),
                None => uncalled.entry(&tool.server).or_default().push(subject),
            }
        }
        // A stored report may have them already, of this baseline or of another.
        let is_in =
            |all: &[Finding], one: &Finding| all.iter().any(|it| it.identity() == one.identity());
        report.findings.retain(|finding| !is_regression(finding) || is_in(&stopped, finding));
        stopped.retain(|finding| !is_in(&report.findings, finding));
        report.findings.extend(stopped);
        for server in &mut report.servers {
            let Some(tools) = uncalled.get(&server.label) else { continue };
            let gap = format!("What worked in the baseline was not called: {}.", list_of(tools));
            server.gaps.retain(|earlier| *earlier != gap);
            server.gaps.push(gap);
        }
    }

    /// Each working tool that did not succeed in a whole check: how it stopped working, or `None` if
    /// the run cannot tell.
    fn fates<'a>(
        &'a self,
        report: &Report,
    ) -> impl Iterator<Item = (&'a WorkingTool, Option<&'static str>)> + use<'a> {
        let mut fates = Vec::new();
        let is_whole = report.run.is_whole() && is_check(report);
        for server in report.servers.iter().filter(|it| is_whole && !it.revisions.is_empty()) {
            let statuses: HashMap<_, _> =
                server.tools.iter().map(|it| (&it.name, (it.status, it.needs_outside))).collect();
            let is_list_whole = !server.unfinished.contains(Kind::Tools.method());
            for tool in self.working_tools.iter().filter(|tool| tool.server == server.label) {
                fates.push((
                    tool,
                    match statuses.get(&tool.name) {
                        Some((ToolStatus::Succeeded, _)) => continue,
                        Some((ToolStatus::NeverSucceeded, false)) => {
                            Some("it worked in the baseline, but no call succeeds any more")
                        }
                        None if is_list_whole => {
                            Some("it worked in the baseline, but is no longer listed")
                        }
                        _ => None,
                    },
                ));
            }
        }
        fates.into_iter()
    }
}

/// The other commands do not try all that may make a tool work.
fn is_check(report: &Report) -> bool {
    report.run.command == "check"
}

fn is_regression(finding: &Finding) -> bool {
    finding.rule == Rule::ToolStoppedWorking.id()
}

/// A baseline has no words, so these are the rule's.
fn as_finding(known: &Known, reach: &Reach) -> Finding {
    let Identity { server, rule, .. } = &known.identity;
    let title = Rule::from_id(rule).map_or("", |rule| rule.info().title);
    let finding = Finding {
        severity: known.severity,
        revisions: known.revisions.clone(),
        ..Finding::without_evidence(rule, reach.subject(&known.identity), title.into())
    };
    finding.labelled(server.as_deref())
}

/// The findings of an earlier report that a later one lacks.
pub struct Gone<'a> {
    pub fixed: Vec<&'a Finding>,
    /// The later run did not look where these were, so their absence proves nothing.
    pub unchecked: Vec<&'a Finding>,
}

pub fn gone<'a>(old: &'a Report, new: &Report) -> Gone<'a> {
    let still: HashSet<_> = new.findings.iter().map(Finding::identity).collect();
    let (before, after) = (Reach::of(old), Reach::of(new));
    let lacking =
        old.findings.iter().filter(|it| !still.contains(&it.identity()) && !is_regression(it));
    let (fixed, unchecked) =
        lacking.partition(|it| after.absence(&before.remember(it)) == Absence::Fixed);
    Gone { fixed, unchecked }
}
