//! What the clients of a run know together of each item: what is overdue, sent and left out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::Coverage;
use mcp_conform_suite::subject::{Subject, list_of};

use super::connection::Ticket;
use crate::timing;

#[derive(Default)]
pub struct Tally {
    /// The latest request for each subject that a session has stopped waiting for.
    overdue: HashMap<Subject, Ticket>,
    /// The items that missed requests while one was overdue, and for want of time.
    skipped_as_overdue: BTreeSet<Subject>,
    out_of_time: BTreeSet<Subject>,
    cases: BTreeMap<String, SentCases>,
    /// For each of the user's examples that was answered, whether it ever worked.
    examples: BTreeMap<Subject, BTreeMap<usize, bool>>,
}

/// The generated cases of one tool.
#[derive(Default)]
struct SentCases {
    /// How many were sent from the first on, and what they covered.
    from_start: Option<(usize, Coverage)>,
    /// How many a reduced session left out, and what all up to its last one cover.
    continued: Option<(usize, Coverage)>,
}

impl Tally {
    pub fn note_overdue(&mut self, subject: Subject, ticket: &Ticket) {
        self.overdue.insert(subject, ticket.clone());
    }

    pub fn has_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    pub fn has_overdue_younger_than(&self, age: Duration) -> bool {
        let mut of_items = self.overdue.iter().filter(|(subject, _)| subject.kind().is_some());
        of_items.any(|(_, ticket)| !ticket.is_settled() && ticket.sent_at().elapsed() < age)
    }

    /// Whether a request for it is still unanswered, so that another would likely hang too.
    pub fn is_overdue(&self, item: &Subject) -> bool {
        self.overdue.get(item).is_some_and(|ticket| ticket.reply().is_none())
    }

    /// How long a reply is waited for. That grows once overdue ones have turned out to be only slow.
    pub fn patience(&self, timeout: Duration) -> Duration {
        let late = self.overdue.values().filter_map(Ticket::reply);
        let longest = late.map(|it| it.reply.at.saturating_sub(it.request.message.at)).max();
        (2 * longest.unwrap_or_default()).clamp(timing::PATIENCE, timing::longest_patience(timeout))
    }

    pub fn note_skipped_as_overdue(&mut self, item: Subject) {
        self.skipped_as_overdue.insert(item);
    }

    pub fn note_out_of_time(&mut self, item: Subject) {
        self.out_of_time.insert(item);
    }

    /// Returns whether the example has worked, now or before.
    pub fn note_example(&mut self, tool: Subject, index: usize, has_worked: bool) -> bool {
        let ever = self.examples.entry(tool).or_default().entry(index).or_default();
        *ever |= has_worked;
        *ever
    }

    /// Of a tool's cases, `sent` were sent after the first `skipped`.
    pub fn note_cases(&mut self, tool: &str, skipped: usize, sent: usize, coverage: Coverage) {
        let cases = self.cases.entry(tool.to_owned()).or_default();
        let (best, count) = if skipped == 0 {
            (&mut cases.from_start, sent)
        } else {
            (&mut cases.continued, skipped)
        };
        if best.is_none_or(|(_, covered)| covered < coverage) {
            *best = Some((count, coverage));
        }
    }

    /// Adds what was covered, and what was not sent.
    pub fn report_to(&self, results: &mut Results) {
        let all_worked = |tool: &Subject| {
            self.examples.get(tool).is_some_and(|examples| examples.values().all(|it| *it))
        };
        for verdicts in results.verdicts.values_mut() {
            verdicts
                .violations
                .retain(|(rule, tool), _| *rule != Rule::ExampleFailed || !all_worked(tool));
        }
        for (tool, cases) in &self.cases {
            let Some((sent, coverage)) = cases.from_start else { continue };
            let continued = cases.continued.filter(|(skipped, _)| *skipped <= sent);
            results
                .coverage
                .insert(tool.clone(), continued.map_or(coverage, |it| it.1.max(coverage)));
        }
        results.unfinished.extend(self.skipped_as_overdue.union(&self.out_of_time).cloned());
        if !self.skipped_as_overdue.is_empty() {
            let items = list_of(&self.skipped_as_overdue);
            results
                .note_gap(format!("While a reply was overdue, no more requests went to {items}."));
        }
        if !self.out_of_time.is_empty() {
            let items = list_of(&self.out_of_time);
            results.note_gap(format!(
                "Slow replies used up --limit call-time, so some requests were not sent to {items}."
            ));
        }
    }
}
