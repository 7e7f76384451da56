//! What follows a run that saw violations: stray output is traced to its cause, and the others are
//! shown again on a fresh launch, by scripts that are made as small as a budget allows.

mod confirm;
pub mod replayer;
mod shrink;
pub mod stdout;
mod touches;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use mcp_conform_suite::blame::{
    FATAL, Identity, Outcome, Outcomes, is_crash_or_hang, with_one_cause,
};
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::Severity;
use mcp_conform_suite::script::{Reproduces, Script};
use mcp_conform_suite::subject::list_of;
use mcp_conform_suite::verdict::Violation;

use self::confirm::Confirmation;
use self::replayer::Replayer;
use super::check::check;
use super::config::RunConfig;
use super::launcher::Launcher;
use crate::reproducers::Reproducers;

/// How many violations are looked into at once, and how many of the worst are shrunk.
const AT_ONCE: usize = 8;
const SHRUNK: usize = 24;

pub async fn investigate(launcher: &Rc<Launcher>, results: &mut Results) -> Reproducers {
    let replayer = Replayer::new(launcher, results);
    let mut reproducers = Reproducers::default();
    for (subject, script) in stdout::trace_run(&replayer, results).await {
        reproducers.add((Rule::StdoutNotProtocol, subject), script);
    }
    touches::trace(&replayer, results).await;
    let mut cases = cases(&launcher.config, results);
    cases.retain(|(identity, _)| !reproducers.has(identity));
    launcher.config.monitor.set_status("confirming findings on fresh launches".to_owned());

    let begun = cases.into_iter().map(|((rule, _), it)| Confirmation::begin(&replayer, rule, it));
    let all: Vec<_> = stream::iter(begun).buffered(AT_ONCE).collect().await;
    let (rate_limited, mut all): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| it.may_be_rate_limited);
    withdraw(results, rate_limited.iter().map(Confirmation::identity).collect());
    let harmless = all.iter().filter(|it| it.is_harmless_alone).map(Confirmation::identity);
    let harmless: BTreeSet<_> = harmless.collect();
    let groups =
        with_one_cause(&Vec::from_iter(all.iter().map(|it| (it.identity(), it.is_harmless_alone))));
    all.retain(|it| !groups.iter().any(|group| group.members[1..].contains(&it.identity())));
    let finished = all.into_iter().enumerate().map(|(rank, it)| it.finish(rank < SHRUNK));
    let outcomes = Outcomes::of(stream::iter(finished).buffered(AT_ONCE).collect().await, &groups);
    outcomes.correct(results, &harmless);

    // Some defects lie between sessions, or outside what a script can send.
    let needs_check = launcher.config.settings.reproducers.is_some()
        && outcomes.remaining.iter().any(|it| it.recurred != Some(true));
    let recurring =
        if needs_check { found_by_another_check(launcher).await } else { BTreeSet::new() };
    for Outcome { identity, mut script, recurred, .. } in outcomes.remaining {
        if recurred != Some(true) && recurring.contains(&identity) {
            let (rule, subject) = (identity.0, identity.1.to_string());
            let reproduces = Some(Reproduces { rule, subject, whole_check: true });
            script = Script { reproduces, ..Script::default() };
        } else if recurred == Some(false) && !groups.iter().any(|it| it.identity() == identity) {
            results.note_unrepeated(&identity);
        }
        reproducers.add(identity, script);
    }
    reproducers
}

/// The violations to confirm, worst first, each as the revision that its finding quotes showed it.
fn cases(config: &RunConfig, results: &mut Results) -> Vec<(Identity, Violation)> {
    // Confirming may move a fatal violation to another such rule, so those are kept together.
    let focus = &config.settings.focus;
    let is_in_focus = |rule: &Rule| {
        focus.is_empty()
            || focus.contains(rule)
            || FATAL.contains(rule) && focus.iter().any(|it| FATAL.contains(it))
    };
    let mut cases: BTreeMap<&Identity, (Option<Severity>, &Violation)> = BTreeMap::new();
    for (revision, verdicts) in results.settled() {
        for (identity @ (rule, _), violation) in &verdicts.violations {
            let severity = violation.severity(*rule, revision);
            // What comes of comparing sessions has had its second witness, and has no messages.
            let has_messages = violation.history.as_ref().is_some_and(|it| !it.sent().is_empty());
            let is_wanted = config.settings.reproducers.is_some()
                || has_messages && (*rule == Rule::NoReply || is_crash_or_hang(*rule, violation));
            if is_wanted
                && is_in_focus(rule)
                && rule.info().scope.includes(config.session.transport)
                && cases.get(identity).is_none_or(|(worst, _)| severity >= *worst)
            {
                cases.insert(identity, (severity, violation));
            }
        }
    }
    let mut cases: Vec<_> = cases.into_iter().collect();
    cases.sort_by_key(|(_, (severity, _))| std::cmp::Reverse(*severity));
    cases.into_iter().map(|(identity, (_, it))| (identity.clone(), it.clone())).collect()
}

/// A server may hold a reply back to limit its rate, as the specification asks of it.
fn withdraw(results: &mut Results, rate_limited: Vec<Identity>) {
    if rate_limited.is_empty() {
        return;
    }
    let gap = format!(
        "No reply came in time from {}, but a new launch answered the same request. The server may limit its rate.",
        list_of(rate_limited.iter().map(|(_, subject)| subject))
    );
    for (_, verdicts) in results.settled() {
        verdicts.retain(|identity| !rate_limited.contains(identity));
        verdicts.note_gap(&gap);
    }
}

async fn found_by_another_check(launcher: &Rc<Launcher>) -> BTreeSet<Identity> {
    launcher.take_results().await;
    launcher.forget_state().await;
    let (mut results, _) = check(launcher).await;
    results.settled().flat_map(|(_, verdicts)| verdicts.violations.keys().cloned()).collect()
}
