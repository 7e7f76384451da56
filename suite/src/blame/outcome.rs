//! What the confirmations of a run come to: which violations are one, and which did not come again.

use std::collections::BTreeSet;

use super::{Group, Identity, are_one_crash, have_one_stderr, is_crash_or_hang};
use crate::judge::Results;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::script::Script;
use crate::verdict::Violation;

/// What fresh launches showed of one violation.
pub struct Outcome {
    /// The first guess.
    pub identity: Identity,
    pub script: Script,
    /// `None` if not all that had been sent could be sent again.
    pub recurred: Option<bool>,
    /// As the script shows them. For a crash or hang, rule and subject may be new.
    pub rule: Rule,
    pub violation: Violation,
}

#[derive(Default)]
pub struct Outcomes {
    /// Each first guess, with what takes its place.
    corrections: Vec<(Identity, Rule, Violation)>,
    /// One for each violation that remains, under its final identity.
    pub remaining: Vec<Outcome>,
}

impl Outcomes {
    /// Of each of the `groups`, only the first member has an outcome.
    pub fn of(mut outcomes: Vec<Outcome>, groups: &[Group]) -> Self {
        // One that did not come again may belong to any that did.
        outcomes.sort_by_key(|it| it.recurred != Some(true));
        let mut this = Self::default();
        outcomes.into_iter().for_each(|outcome| this.add(outcome, groups));
        this
    }

    fn add(&mut self, mut outcome: Outcome, groups: &[Group]) {
        let Outcome { identity, recurred, rule, violation, .. } = &outcome;
        let mut guesses = vec![identity.clone()];
        let is_same = |(_, its_rule, it): &&(Identity, Rule, Violation)| match recurred {
            Some(true) => its_rule == rule && are_one_crash(it, violation),
            // Its subject is only a guess.
            Some(false) => have_one_stderr(it, violation),
            None => false,
        };
        if let Some(group) = groups.iter().find(|group| group.members[0] == *identity) {
            guesses.clone_from(&group.members);
            outcome.violation = group.merged(outcome.violation);
        } else if let Some((_, rule, same)) = self.corrections.iter().find(is_same).cloned() {
            return self.corrections.push((outcome.identity, rule, same));
        } else if *recurred != Some(true) || !is_crash_or_hang(*rule, violation) {
            return self.remaining.push(outcome);
        }
        let Outcome { rule, violation, .. } = &outcome;
        self.corrections.extend(guesses.into_iter().map(|it| (it, *rule, violation.clone())));
        self.remaining.push(Outcome { identity: (*rule, violation.subject.clone()), ..outcome });
    }

    /// Puts the blame right. `harmless` are the first guesses that a fresh launch did not show
    /// with their own request alone.
    pub fn correct(&self, results: &mut Results, harmless: &BTreeSet<Identity>) {
        let mut corrections = self.corrections.clone();
        for (guess, rule, violation) in &mut corrections {
            if harmless.contains(guess) {
                allow_for_shutdown(*rule, violation);
            }
        }
        for (_, verdicts) in results.settled() {
            let own = verdicts.violations.iter_mut().filter(|(guess, _)| harmless.contains(guess));
            own.for_each(|((rule, _), violation)| allow_for_shutdown(*rule, violation));
        }
        results.correct_blame(&corrections);
    }
}

/// A server may shut down at any time. Where it left with status 0, and the request that it left
/// unanswered is harmless on a new launch, that is all that it is known to have done.
fn allow_for_shutdown(rule: Rule, violation: &mut Violation) {
    if rule == Rule::ServerCrash && violation.history.as_ref().is_some_and(|it| it.shut_down) {
        (violation.at_most, violation.further_rows) = (Some(Severity::Warning), Vec::new());
        let note =
            "A warning only: a server may shut down, and that request alone does not end it.";
        violation.notes.push(note.to_owned());
    }
}
