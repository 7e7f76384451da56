//! Runs the user's scripts. A test of their own is judged by every rule. A reproducer is about one
//! finding: it fails while that is there, and passes only if it got to where the violation was.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use mcp_conform_suite::blame::FATAL;
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::Revisions;
use mcp_conform_suite::script::{Reproduces, Script};
use mcp_conform_suite::session::{Ending, Kind};
use mcp_conform_suite::subject::Subject;

use super::check::check;
use super::investigate::replayer::{Conditions, Replay, Replayer};
use super::investigate::{Identity, stdout};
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
    let conditions = Conditions { unbuffered: is_of_print, ..Conditions::default() };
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
        judge(script, &mut replay).map(Outcome::Ran)
    };
    replayer.launcher.record(0, Some(replay.judge));
    outcome
}

fn judge(script: &Script, replay: &mut Replay) -> Result<Vec<Identity>, CannotTest> {
    let crash_or_hang = replay.crash_or_hang(script);
    let found: Vec<Identity> = match (&script.reproduces, &crash_or_hang) {
        (Some(wanted), Some((rule, violation))) if FATAL.contains(&wanted.rule) => {
            let identity = (*rule, violation.subject.clone());
            replay.judge.verdicts.violations.insert(identity.clone(), violation.clone());
            vec![identity]
        }
        (wanted, _) => {
            let is_wanted =
                |it: &&Identity| wanted.as_ref().is_none_or(|wanted| is_same(wanted, it));
            replay.judge.verdicts.violations.keys().filter(is_wanted).cloned().collect()
        }
    };
    // A step that lacks what an earlier one should have captured is explained by that one's failure.
    let has_failed =
        found.iter().any(|(rule, _)| *rule == Rule::ExpectationFailed || FATAL.contains(rule));
    if has_failed || (script.reproduces.is_some() && !found.is_empty()) {
        return Ok(found);
    }
    if let Some(Ending::Overflowed(what, evidence)) = &replay.judge.session().ending {
        return Err(CannotTest { evidence: evidence.clone(), ..CannotTest::new(what) });
    }
    if let Some(problem) = &replay.played.problem {
        return Err(CannotTest::new(problem).fix(
            "A variable gets its value from a `capture` of an earlier step, from --env or from the \
             environment.",
        ));
    }
    match (&script.reproduces, crash_or_hang) {
        (Some(_), Some((_, violation))) => {
            Err(CannotTest { evidence: violation.evidence, ..CannotTest::new(violation.message) })
        }
        (Some(wanted), None) => {
            match missed(wanted, script, replay) {
                Some(why) => Err(CannotTest::new(why)
                    .fix("Edit the script, or write it anew with --reproducers.")),
                None => Ok(found),
            }
        }
        (None, _) => Ok(found),
    }
}

fn is_same(wanted: &Reproduces, (rule, subject): &Identity) -> bool {
    // Text that many requests printed is still there while one of them does.
    let is_of_server = Subject::Server == *wanted.subject;
    let is_part = || match subject {
        Subject::StartUp | Subject::Shutdown => false,
        Subject::Item(Kind::Tools, _) => {
            is_of_server || Subject::method("tools/call") == *wanted.subject
        }
        _ => is_of_server,
    };
    let is_any_loss = *rule == Rule::NoReply && is_of_server;
    *rule == Rule::ExpectationFailed
        || *rule == wanted.rule
            && (*subject == *wanted.subject
                || *rule == Rule::StdoutNotProtocol && is_part()
                || is_any_loss)
}

/// Why the absence of a violation does not show that it is fixed, if it does not.
fn missed(wanted: &Reproduces, script: &Script, replay: &Replay) -> Option<String> {
    let (session, turns, subject) = (replay.judge.session(), &replay.played.steps, &wanted.subject);
    if turns.len() < script.steps.len() {
        return Some("the session ended before the script did".to_owned());
    }
    let lost = replay.judge.verdicts.violations.keys().find(|(rule, _)| *rule == Rule::NoReply);
    if let Some((_, subject)) = lost {
        return Some(format!("{subject} gave no reply"));
    }
    let kind = wanted.kind()?;
    if session.catalog.listing(kind).is_none() {
        return Some(format!("the server gave no list that could have {subject}"));
    }
    if !script.needed_lists().any(|needed| needed == kind) {
        return None;
    }
    let own = turns.iter().filter(|turn| turn.subject.as_ref().is_some_and(|it| *it == **subject));
    let replies: Vec<_> = own.map(|turn| turn.ticket.as_ref().and_then(|it| it.reply())).collect();
    let succeeded = replies.iter().flatten().any(|exchange| exchange.succeeded());
    if replies.is_empty() {
        Some(format!("no step reaches {subject}, which the server may no longer have"))
    } else if !succeeded && !replay.judge.verdicts.has_held(wanted.rule) {
        Some(format!("{subject} now fails before `{}` is put to the test", wanted.rule.id()))
    } else {
        None
    }
}
