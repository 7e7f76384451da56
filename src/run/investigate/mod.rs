//! What follows a run that found faults: stray output is traced to its cause, and faults are shown
//! again on a fresh launch, by scripts that are made as small as a budget allows.

mod confirm;
mod kin;
mod reproducers;
mod shrink;
pub mod stdout;
pub mod trial;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use mcp_conform_suite::judge::{Results, Violation};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{Severity, Source};
use mcp_conform_suite::script::{Reproduces, Script};
use mcp_conform_suite::subject::Subject;

use self::confirm::{Outcome, confirm};
pub use self::reproducers::Reproducers;
use self::trial::{Lab, is_downfall};
use super::bench::Bench;
use super::check::check;

/// How many faults are looked into at once, and how many of the worst are shrunk.
const AT_ONCE: usize = 8;
const SHRUNK: usize = 24;
/// Each costs a time-out, and unless a reproducer is wanted it can only gain a note.
const LOST_REPLIES_CONFIRMED: usize = 2;

const SEEN_ONCE: &str = "This was seen once: a fresh launch that got the same messages did not \
                         show it. It may depend on timing, or on data that has changed since.";

/// A rule and a subject.
pub type Identity = (Rule, Subject);

pub async fn investigate<'a>(bench: &'a Bench<'a>, record: &mut Results) -> Reproducers {
    let lab = Lab::new(bench, false);
    let mut reproducers = Reproducers::default();
    for (subject, script) in stdout::trace_run(&lab, record).await {
        reproducers.add((Rule::StdoutNotProtocol, subject), script);
    }
    let mut cases = cases(bench, record);
    cases.retain(|(identity, _)| !reproducers.has(identity));
    // Confirming may move a fatal fault to another such rule, so those are kept together.
    let (focus, is_fatal) = (&bench.settings.focus, |rule: &Rule| trial::FATAL.contains(rule));
    cases.retain(|((rule, _), _)| {
        focus.is_empty() || focus.contains(rule) || is_fatal(rule) && focus.iter().any(is_fatal)
    });
    if !cases.is_empty() {
        bench.monitor.status(|| "confirming findings on fresh launches".to_owned());
    }
    let kin = kin::find(&lab, &cases).await;
    cases.retain(|(identity, _)| !kin.iter().any(|kin| kin.members[1..].contains(identity)));
    let mut lost_replies = 0;
    cases.retain(|(identity, violation)| {
        let is_optional = identity.0 == Rule::NoReply
            && !is_downfall(identity.0, violation)
            && bench.settings.reproducers.is_none()
            && kin.iter().all(|kin| kin.members[0] != *identity);
        lost_replies += usize::from(is_optional);
        !is_optional || lost_replies <= LOST_REPLIES_CONFIRMED
    });
    let confirmations = cases
        .iter()
        .enumerate()
        .map(|(rank, ((rule, _), violation))| confirm(&lab, *rule, violation, rank < SHRUNK));
    let outcomes: Vec<_> = stream::iter(confirmations).buffered(AT_ONCE).collect().await;

    let (mut corrections, mut unrepeated) = (Vec::new(), Vec::new());
    for ((identity, violation), outcome) in cases.into_iter().zip(outcomes) {
        if let Some(kin) = kin.iter().find(|kin| kin.members[0] == identity) {
            let (script, rule, violation) = match outcome {
                Outcome::Confirmed(script, rule, again) => (script, rule, *again),
                Outcome::NotAgain(script) | Outcome::Untried(script) => {
                    (script, identity.0, violation)
                }
            };
            let violation = kin.merged(violation);
            reproducers.add((rule, violation.subject.clone()), script);
            corrections.extend(kin.members.iter().map(|it| (it.clone(), rule, violation.clone())));
            continue;
        }
        match outcome {
            Outcome::Confirmed(script, rule, again) if is_downfall(identity.0, &violation) => {
                let twin = corrections
                    .iter()
                    .find(|(_, other, it)| *other == rule && are_twins(it, &again));
                let again = twin.map_or(*again, |(.., twin): &(_, _, Violation)| twin.clone());
                reproducers.add((rule, again.subject.clone()), script);
                corrections.push((identity, rule, again));
            }
            Outcome::Confirmed(script, ..) | Outcome::Untried(script) => {
                reproducers.add(identity, script);
            }
            Outcome::NotAgain(script) => unrepeated.push((identity, script)),
        }
    }
    // Some faults lie between sessions, or outside what a script can send.
    let needs_check = unrepeated.iter().any(|((rule, _), _)| !trial::FATAL.contains(rule));
    let recurring = if needs_check { found_by_another_check(bench).await } else { BTreeSet::new() };
    for (identity, script) in unrepeated {
        if recurring.contains(&identity) {
            let (rule, subject) = (identity.0, identity.1.to_string());
            let reproduces = Some(Reproduces { rule, subject, whole_check: true });
            reproducers.add(identity, Script { reproduces, ..Script::default() });
        } else {
            let violations =
                record.settled().filter_map(|(_, it)| it.violations.get_mut(&identity));
            note_rarity(violations.collect());
            reproducers.add(identity, script);
        }
    }
    correct_blame(record, &corrections);
    reproducers
}

/// The faults to confirm, worst first, each as the revision that its finding quotes showed it.
fn cases(bench: &Bench, record: &mut Results) -> Vec<(Identity, Violation)> {
    let mut cases: BTreeMap<&Identity, (Option<Severity>, &Violation)> = BTreeMap::new();
    for (revision, verdicts) in record.settled() {
        for (identity @ (rule, _), violation) in &verdicts.violations {
            let severity = violation.severity(*rule, revision);
            let is_wanted = bench.settings.reproducers.is_some()
                || *rule == Rule::NoReply
                || is_downfall(*rule, violation);
            if is_wanted
                && rule.info().scope.includes(bench.config.transport)
                && cases.get(identity).is_none_or(|(worst, _)| severity >= *worst)
            {
                cases.insert(identity, (severity, violation));
            }
        }
    }
    let mut cases: Vec<_> = cases.into_iter().collect();
    cases.sort_by_key(|(_, (severity, _))| std::cmp::Reverse(*severity));
    cases
        .into_iter()
        .map(|(identity, (_, violation))| (identity.clone(), violation.clone()))
        .collect()
}

/// Whether two kinds of input bring the server down with the same last words, and so in one place.
/// Each tool, prompt and resource has code of its own, however alike they fail.
fn are_twins(one: &Violation, other: &Violation) -> bool {
    let last_words = |violation: &Violation| -> Vec<String> {
        let stderr = violation.evidence.iter().filter(|excerpt| excerpt.source == Source::Stderr);
        stderr.map(|excerpt| excerpt.text.replace(|c: char| c.is_ascii_digit(), "")).collect()
    };
    let has_crashed =
        |violation: &Violation| violation.history.as_ref().is_some_and(|it| it.crashed);
    let names_error =
        |words: &String| words.to_lowercase().contains("error") || words.contains("panic");
    [one, other]
        .iter()
        .all(|violation| has_crashed(violation) && violation.subject.kind().is_none())
        && last_words(one).iter().any(names_error)
        && last_words(one) == last_words(other)
}

/// Says that a fault did not show again, unless the run itself saw it in several revisions.
fn note_rarity(violations: Vec<&mut Violation>) {
    let note = match violations.len() {
        1 => SEEN_ONCE,
        _ => {
            "Several sessions showed this, but not a fresh launch that got the same messages. It \
              may depend on timing."
        }
    };
    violations.into_iter().for_each(|violation| violation.notes.push(note.to_owned()));
}

async fn found_by_another_check<'a>(bench: &'a Bench<'a>) -> BTreeSet<Identity> {
    bench.record.take();
    let _ = check(bench).await;
    let mut record = bench.record.take();
    record.settle(bench.settings.revision);
    record.settled().flat_map(|(_, verdicts)| verdicts.violations.keys().cloned()).collect()
}

/// Puts each crash or hang as its small script showed it in the place of the first guess. Guesses
/// that come to the same become one finding.
fn correct_blame(record: &mut Results, corrections: &[(Identity, Rule, Violation)]) {
    for (_, verdicts) in record.settled() {
        let mut own = Vec::from_iter(corrections);
        own.retain(|(guess, ..)| verdicts.violations.remove(guess).is_some());
        for (_, rule, violation) in own {
            verdicts
                .violations
                .entry((*rule, violation.subject.clone()))
                .or_insert_with(|| violation.clone());
        }
    }
}
