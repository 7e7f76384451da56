//! Runs the user's scripts: tests of their own, and reproducers.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use mcp_conform_suite::blame::{Identity, judge_script};
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::Revisions;
use mcp_conform_suite::script::{Reproduces, Script};

use super::check::check;
use super::investigate::replayer::{Conditions, Replayer};
use super::investigate::stdout;
use super::launcher::Launcher;

/// Reproducers do not build on each other, so several run at once.
const AT_ONCE: usize = 4;

enum Outcome {
    /// The findings that the script answers for.
    Ran(Vec<Identity>),
    Skipped,
}

/// Returns what the scripts showed, and why one could not run if so.
pub async fn replay(
    launcher: &Rc<Launcher>,
    scripts: &[Script],
) -> (Results, Result<(), CannotTest>) {
    let is_whole = |script: &&Script| script.reproduces.as_ref().is_some_and(|it| it.whole_check);
    let (by_check, by_steps): (Vec<_>, Vec<_>) = scripts.iter().partition(is_whole);
    let (mut results, checked) =
        if by_check.is_empty() { (Results::default(), Ok(())) } else { check(launcher).await };
    let mut outcomes: Vec<_> = by_check
        .into_iter()
        .map(|script| (script, checked.clone().and_then(|()| judge_check(script, &mut results))))
        .collect();
    launcher.results.replace(results);

    let replayer = &Replayer::for_own_scripts(launcher);
    let at_once = if by_steps.iter().all(|it| it.reproduces.is_some()) { AT_ONCE } else { 1 };
    let runs =
        by_steps.into_iter().map(|script| async move { (script, run(replayer, script).await) });
    outcomes.extend(stream::iter(runs).buffered(at_once).collect::<Vec<_>>().await);

    let mut results = launcher.take_results().await;
    results.settle(launcher.config.settings.revision);
    let (mut findings, mut skipped, mut reason) = (BTreeSet::new(), Vec::new(), None);
    for (script, outcome) in outcomes {
        match outcome {
            Ok(Outcome::Ran(found)) => findings.extend(found),
            Ok(Outcome::Skipped) => {
                skipped.push(format!("The script {} is not for this server.", script.name))
            }
            // `init` has no file to name.
            Err(own) if script.name.is_empty() => reason = Some(own),
            Err(own) => {
                let cause = format!("the script {} could not run: {}", script.name, own.cause);
                reason.get_or_insert(CannotTest { cause, ..own });
            }
        }
    }
    for (_, verdicts) in results.settled() {
        verdicts.retain(|identity| findings.contains(identity));
        skipped.iter().for_each(|gap| verdicts.note_gap(gap));
    }
    if skipped.len() == scripts.len() {
        reason = Some(CannotTest::new(
            "no script is for this server's revision, transport and capabilities",
        ));
    }
    (results, reason.map_or(Ok(()), Err))
}

fn judge_check(script: &Script, results: &mut Results) -> Result<Outcome, CannotTest> {
    let Some(Reproduces { rule, subject, .. }) = &script.reproduces else {
        return Ok(Outcome::Skipped);
    };
    let found = results.settled().find_map(|(_, verdicts)| {
        verdicts.violations.keys().find(|(its, about)| its == rule && *about == **subject).cloned()
    });
    if found.is_some() || results.settled().any(|(_, verdicts)| verdicts.has_held(*rule)) {
        return Ok(Outcome::Ran(Vec::from_iter(found)));
    }
    let fix = rule.info().reach.unwrap_or("Give the same --call as in the run that wrote it.");
    Err(CannotTest::new(format!("nothing in the check put `{}` to the test", rule.id())).fix(fix))
}

async fn run(replayer: &Replayer, script: &Script) -> Result<Outcome, CannotTest> {
    let is_of_print =
        script.reproduces.as_ref().is_some_and(|it| it.rule == Rule::StdoutNotProtocol);
    let keeps_state = script.reproduces.is_none();
    let conditions = Conditions { unbuffered: is_of_print, keeps_state, short_timeout: None };
    let mut replay = replayer.replay(script, conditions).await?;
    let session = replay.judge.session();
    let revision = session.revision;
    let outcome = if script.opening.is_none() && !script.applies_to(session) {
        let cause = format!("it is not for {revision} over {}", session.config.transport);
        script.reproduces.as_ref().map_or(Ok(Outcome::Skipped), |_| Err(CannotTest::new(cause)))
    } else {
        if is_of_print || script.reproduces.is_none() {
            let same = Script { revisions: Some(Revisions::only(revision)), ..script.clone() };
            stdout::trace_script(replayer, &same, &mut replay.judge.verdicts).await;
        }
        judge_script(script, &mut replay).map(Outcome::Ran)
    };
    replayer.launcher.record(0, Some(replay.judge));
    outcome
}
