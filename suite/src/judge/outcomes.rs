//! What became of each row of the ledger. Silence is never a pass.

use std::collections::BTreeMap;

use super::{Results, Verdicts, uncalled};
use crate::ledger::{Checked, Requirement, Row, Rule, UNTESTABLE};
use crate::report::{Outcome, RequirementOutcome, TransportKind};
use crate::revision::Revision;

const OTHER_TRANSPORT: &str = "It belongs to another transport.";

pub fn of_every_requirement(
    results: &Results,
    transport: TransportKind,
) -> Vec<RequirementOutcome> {
    let ruled = Row::ALL.into_iter().map(|row| {
        tabulate(results, row.info(), Some(row.rule()), |revision, verdicts| {
            of_row(row, results, revision, verdicts, transport)
        })
    });
    let untestable = UNTESTABLE.iter().map(|entry| {
        tabulate(results, &entry.row, None, |_, _| {
            if entry.row.scope.includes(transport) {
                (Outcome::NotTestable, Some(entry.reason.to_owned()))
            } else {
                (Outcome::NotApplicable, Some(OTHER_TRANSPORT.to_owned()))
            }
        })
    });
    ruled.chain(untestable).filter(|row| !row.outcomes.is_empty()).collect()
}

fn tabulate(
    results: &Results,
    row: &Requirement,
    rule: Option<Rule>,
    outcome: impl Fn(Revision, &Verdicts) -> (Outcome, Option<String>),
) -> RequirementOutcome {
    let (mut outcomes, mut reason) = (BTreeMap::new(), None);
    for (revision, verdicts) in results.verdicts.range(row.revisions.first..=row.revisions.last) {
        let (outcome, why) = outcome(*revision, verdicts);
        outcomes.insert(*revision, outcome);
        reason = why.or(reason);
    }
    RequirementOutcome {
        id: row.id.to_owned(),
        level: row.level,
        summary: row.summary.to_owned(),
        rule: rule.map(|rule| rule.id().to_owned()),
        outcomes,
        reason,
    }
}

fn of_row(
    row: Row,
    results: &Results,
    revision: Revision,
    verdicts: &Verdicts,
    transport: TransportKind,
) -> (Outcome, Option<String>) {
    let (info, own) = (row.rule().info(), row.info());
    let is_met = |need: &&str| {
        verdicts.conditions.contains(need)
            || results.session_of(revision).is_some_and(|session| session.declares(need))
    };
    if !info.scope.includes(transport) || !own.scope.includes(transport) {
        (Outcome::NotApplicable, Some(OTHER_TRANSPORT.to_owned()))
    } else if verdicts.has_broken(row) {
        (Outcome::Failed, None)
    } else if let Some(need) = own.needs.or(info.needs).filter(|need| !is_met(need)) {
        (Outcome::NotApplicable, Some(format!("The server has no `{need}`.")))
    } else if verdicts.has_passed(row) {
        let session = results.session_of(revision);
        match session.and_then(|session| uncalled::needed_for(row, session, verdicts)) {
            Some(reach) => (Outcome::NotObserved, Some(reach.to_owned())),
            None => (Outcome::Passed, None),
        }
    } else {
        let seen_elsewhere = results
            .verdicts
            .range(own.revisions.first..=own.revisions.last)
            .any(|(_, other)| other.has_passed(row));
        let why = match own.reach.or(info.reach) {
            _ if verdicts.is_in_doubt(row) => {
                "What the server sent leaves open whether it keeps to this."
            }
            _ if seen_elsewhere => {
                "Observed in another revision; give this one the full run with --revision."
            }
            Some(reach) => reach,
            None => "Nothing that the server did in this run put it to the test.",
        };
        (Outcome::NotObserved, Some(why.to_owned()))
    }
}
