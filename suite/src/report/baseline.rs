//! Setting a run against an earlier report: which findings are known, and which are fixed.

use crate::subject::Subject;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Finding, Outcome, Report, Server, Tool};

/// Marks the findings that `baseline` has at the same severity or a worse one as known, and lists
/// those that are fixed.
pub fn apply(report: &mut Report, baseline: &Report) {
    let before: HashMap<_, _> =
        baseline.findings.iter().map(|finding| (finding.identity(), finding.severity)).collect();
    for finding in &mut report.findings {
        finding.known = before.get(&finding.identity()).is_some_and(|&was| was >= finding.severity);
    }
    let fixed = gone(baseline, report).fixed.into_iter();
    report.fixed = fixed.map(|finding| Finding { known: false, ..finding.clone() }).collect();
    report.conclude();
}

/// The findings of an earlier report that a later one lacks.
pub struct Gone<'a> {
    pub fixed: Vec<&'a Finding>,
    /// The later run did not look where these were, so their absence proves nothing.
    pub unchecked: Vec<&'a Finding>,
}

pub fn gone<'a>(old: &'a Report, new: &Report) -> Gone<'a> {
    let still: HashSet<_> = new.findings.iter().map(Finding::identity).collect();
    let (before, after) = (Reach::of_each_server(old), Reach::of_each_server(new));
    let whole = new.run.is_whole();
    let as_deep = new.run.command == old.run.command || old.run.command.is_empty();
    let same_servers = before.keys().all(|label| after.contains_key(label))
        && new.servers.iter().all(|server| server.untested.is_none());
    let looked = |finding: &&Finding| {
        let label = finding.server.as_deref();
        let reached = match after.get(&label) {
            Some(reach) => reach.covers(finding, before.get(&label)),
            None => same_servers && old.is_of_host_file(finding),
        };
        whole && as_deep && reached
    };
    let lacking = old.findings.iter().filter(|finding| !still.contains(&finding.identity()));
    let (fixed, unchecked) = lacking.partition(looked);
    Gone { fixed, unchecked }
}

/// How far a run got with one server.
struct Reach<'a> {
    server: &'a Server,
    rules: HashSet<&'a str>,
    /// By the text of their subjects.
    tools: HashMap<String, &'a Tool>,
}

impl<'a> Reach<'a> {
    fn of_each_server(report: &'a Report) -> BTreeMap<Option<&'a str>, Self> {
        let reach = |(index, server): (usize, &'a Server)| {
            let held = report.run.observations.get(index).into_iter().flatten();
            let held = held.filter(|(_, count)| **count > 0).map(|(rule, _)| rule);
            let judged = server.requirements.iter().filter_map(|row| {
                let seen = row.outcomes.values().any(|outcome| *outcome >= Outcome::Passed);
                row.rule.as_ref().filter(|_| seen)
            });
            let broken = report.findings.iter().filter(|finding| finding.server == server.label);
            let rules = held.chain(judged).chain(broken.map(|finding| &finding.rule));
            let rules = rules.map(String::as_str).collect();
            let tools = server
                .tools
                .iter()
                .map(|tool| (Subject::tool(&tool.name).to_string(), tool))
                .collect();
            (server.label.as_deref(), Self { server, rules, tools })
        };
        report.servers.iter().enumerate().map(reach).collect()
    }

    fn covers(&self, finding: &Finding, before: Option<&Reach>) -> bool {
        let spoke = |revision| self.server.revisions.contains_key(revision);
        if self.server.untested.is_some()
            || !finding.revisions.iter().all(spoke)
            || before.is_some_and(|before| before.server.transport != self.server.transport)
        {
            return false;
        }
        let rule_observed = self.rules.contains(finding.rule.as_str());
        let subject = finding.own_subject();
        let Some(then) = before.and_then(|before| before.tools.get(subject)) else {
            return rule_observed;
        };
        // A tool that is no longer listed took its findings with it.
        self.tools.get(subject).is_none_or(|now| {
            rule_observed && (now.status >= then.status || !then.status.was_called())
        })
    }
}
