//! What a script showed when it was played. A test of the user's is judged by every rule. A
//! reproducer is about one finding: it fails while that is there, and passes only if it got to
//! where the violation was.

use std::rc::Rc;
use std::time::Duration;

use super::{FATAL, Identity, among, is_crash_or_hang};
use crate::judge::Judge;
use crate::ledger::Rule;
use crate::report::CannotTest;
use crate::script::{Reproduces, Script, Step};
use crate::session::{Ending, Kind, Sent};
use crate::subject::Subject;
use crate::verdict::Violation;

/// A script that has had a session to itself.
pub struct Replay {
    pub judge: Judge,
    pub played: Played,
}

#[derive(Default)]
pub struct Played {
    /// One for each step after the opening that was begun.
    pub steps: Vec<PlayedStep>,
    /// Why the first step that could not be taken could not.
    pub problem: Option<String>,
    /// The gate kept a step from being sent.
    pub was_refused: bool,
}

pub struct PlayedStep {
    /// How many messages had been sent before it.
    pub serial: u64,
    /// The time since the session opened.
    pub after: Duration,
    /// Its message, if it has one, and what a finding about that would be about.
    pub sent: Option<Rc<Sent>>,
    pub subject: Option<Subject>,
}

impl PlayedStep {
    pub fn has_succeeded(&self) -> bool {
        self.sent.as_deref().is_some_and(Sent::has_succeeded)
    }
}

impl Replay {
    /// The crash or hang that ended it, blamed on the steps that `script` has of it.
    pub fn crash_or_hang(&self, script: &Script) -> Option<(Rule, Violation)> {
        let mut violations = self.judge.verdicts.violations.iter();
        let ((rule, _), violation) =
            violations.find(|((rule, _), it)| is_crash_or_hang(*rule, it))?;
        let steps =
            self.played.steps.iter().zip(&script.steps).filter(|(_, step)| **step != Step::ping());
        let inputs: Vec<_> =
            steps.filter_map(|(it, _)| Some((it.sent.as_deref()?, it.subject.as_ref()?))).collect();
        Some(among(&inputs, *rule, violation.clone()))
    }
}

/// The violations that a script answers for, or why it tells nothing.
pub fn judge_script(script: &Script, replay: &mut Replay) -> Result<Vec<Identity>, CannotTest> {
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
    let succeeded = own.clone().any(PlayedStep::has_succeeded);
    if own.count() == 0 {
        Some(format!("no step reaches {subject}, which the server may no longer have"))
    } else if !succeeded && !replay.judge.verdicts.has_held(wanted.rule) {
        Some(format!("{subject} now fails before `{}` is put to the test", wanted.rule.id()))
    } else {
        None
    }
}
