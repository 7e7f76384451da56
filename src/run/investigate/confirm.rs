//! Shows a fault again on a fresh launch, with as little as it takes.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::judge::Violation;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{Excerpt, Source};
use mcp_conform_suite::script::{Body, History, Script, SentScript, Step};
use mcp_conform_suite::session::Sent;
use mcp_conform_suite::subject::Subject;
use memchr::memmem;

use super::shrink::Search;
use super::trial::{FATAL, Lab, Trial, is_downfall};

/// How long after its last input a server may take to die of it.
const DYING: Duration = Duration::from_millis(200);

pub enum Outcome {
    /// The fault as the script shows it. For a crash or hang, rule and subject may be new.
    Confirmed(Script, Rule, Box<Violation>),
    /// All that had been sent was sent again, and the fault did not show.
    NotAgain(Script),
    Untried(Script),
}

/// The launches that one fault gets.
#[derive(Clone, Copy)]
struct Budget {
    confirming: usize,
    steps: usize,
    values: usize,
}

impl Budget {
    fn of(rule: Rule, history: &History, thorough: bool) -> Self {
        // Each launch that shows a hang or a lost reply costs a time-out.
        let (steps, values) = match (history.hung || rule == Rule::NoReply, thorough) {
            (true, false) => (0, 0),
            (true, true) => (6, 3),
            (false, false) => (24, 6),
            (false, true) => (60, 60),
        };
        Self { confirming: 7, steps, values }
    }
}

/// With `shrinks` off, the first script that shows the fault is taken as it is.
pub async fn confirm(lab: &Lab<'_>, rule: Rule, violation: &Violation, shrinks: bool) -> Outcome {
    let Some(history) = &violation.history else { return Outcome::Untried(Script::default()) };
    let sent_script = history.to_script(&lab.bench.scratch());
    let is_fatal = is_downfall(rule, violation);
    let shows = |trial: &Trial, script: &Script| match is_fatal {
        true => trial.downfall(script),
        false => {
            let again = trial.violation(rule, &violation.subject);
            again
                .filter(|again| again.at_most >= violation.at_most || again.at_most.is_none())
                .map(|again| (rule, again.clone()))
        }
    };
    let tail = match is_fatal {
        true => vec![Body::Pause(DYING).into(), Step::ping()],
        false => Vec::new(),
    };
    let thorough = lab.bench.settings.reproducers.is_some();
    let budget = Budget::of(rule, history, thorough);
    let mut search = Search {
        lab,
        shows: &shows,
        tail,
        budget: budget.confirming,
        best: None,
        clean: Vec::new(),
    };

    let shown = shown_steps(&sent_script, violation);
    let whole = &sent_script.script;
    if !search.adopt_first([whole.keeping(shown.iter().copied())]).await {
        let guesses = guesses(&sent_script, &shown, is_fatal).into_iter();
        let guesses = guesses.filter(|_| is_fatal || budget.steps > 0);
        let _ = search.adopt_first(guesses.map(|steps| whole.keeping(steps))).await
            || search.adopt_first([whole.clone()]).await;
    }
    let tools = sent_script.sent.iter().filter_map(|pages| pages[0].tool.clone());
    // Another call of a tool that writes is for confirming only, unless reproducers were asked for.
    let mut tools: Vec<_> =
        tools.filter(|it| !lab.is_capped(it) && (thorough || !it.writes)).collect();
    tools.dedup_by(|a, b| Rc::ptr_eq(a, b));
    // A race needs the most launches to shrink, and it is enough to know that cancelling is to blame.
    if violation.subject == Subject::RunningCancelled
        && !thorough
        && let Some(script) = search.script()
    {
        let mut rest = script.clone();
        rest.steps.retain(|step| !step.body.sends("notifications/cancelled"));
        search.budget = 1;
        if !search.adopt_first([rest]).await {
            return Outcome::Confirmed(script, rule, Box::new(violation.clone()));
        }
    }
    if shrinks {
        search.budget = budget.steps;
        if is_fatal {
            search.try_lists_alone().await;
        }
        search.drop_steps().await;
        search.budget = budget.values;
        search.simplify(&tools).await;
    }
    let Search { best, tail, clean, .. } = search;
    let with_tail = |script: &Script| script.with_steps([&script.steps[..], &tail].concat());
    match best {
        Some(best) => {
            let script = if best.needs_tail { with_tail(&best.script) } else { best.script };
            Outcome::Confirmed(script, best.rule, Box::new(best.violation))
        }
        None if clean.iter().any(|script| script.steps.len() == whole.steps.len()) => {
            Outcome::NotAgain(with_tail(whole))
        }
        None => Outcome::Untried(with_tail(whole)),
    }
}

/// Whether a fresh launch answers the request that a crash or silence was blamed on, and lives.
pub async fn is_harmless_alone(lab: &Lab<'_>, violation: &Violation) -> bool {
    let Some(history) = &violation.history else { return false };
    let sent_script = history.to_script(&lab.bench.scratch());
    let mut script = sent_script.script.keeping(shown_steps(&sent_script, violation));
    script.steps.iter_mut().for_each(|step| step.wait = true);
    script.steps.extend([Body::Pause(DYING).into(), Step::ping()]);
    let trial = lab.trial(&script).await;
    trial.is_some_and(|it| {
        !it.judge.verdicts.violations.keys().any(|(rule, _)| FATAL.contains(rule))
    })
}

/// The steps that the evidence quotes, or else the last one.
fn shown_steps(sent_script: &SentScript, violation: &Violation) -> Vec<usize> {
    let quotes = |excerpt: &Excerpt, sent: &Sent| {
        let quoted = excerpt.text.trim_matches('…').as_bytes();
        let holds = |bytes: &[u8]| memmem::find(bytes, quoted).is_some();
        match excerpt.source {
            Source::Sent => holds(&sent.message.bytes) || sent.message.excerpt() == *excerpt,
            Source::Received => sent.answer.get().is_some_and(|answer| holds(&answer.bytes)),
            Source::Stderr => false,
        }
    };
    let step_of = |excerpt| {
        sent_script.sent.iter().rposition(|pages| pages.iter().any(|sent| quotes(excerpt, sent)))
    };
    let shown: Vec<_> = violation.evidence.iter().filter_map(step_of).collect();
    if shown.is_empty() {
        sent_script.sent.len().checked_sub(1).into_iter().collect()
    } else {
        shown
    }
}

/// Sets of steps that are likely to be enough, the smallest first.
fn guesses(sent_script: &SentScript, shown: &[usize], is_fatal: bool) -> Vec<Vec<usize>> {
    let all = || 0..sent_script.sent.len();
    let sent = |index: usize| &sent_script.sent[index][0];
    let is_akin = |index: &usize| {
        let (this, name) = (sent(*index), |sent: &Sent| sent.params().get("name").cloned());
        shown
            .iter()
            .any(|other| sent(*other).method() == this.method() && name(sent(*other)) == name(this))
    };
    let is_valid = |index: &usize| sent(*index).legality().is_permitted();
    let latest = |count: usize| all().rev().take(count).chain(shown.iter().copied());
    let mut guesses = vec![all().filter(is_akin).collect(), latest(8).collect()];
    if is_fatal {
        // Valid input comes first: if that is enough, the invalid input was a bystander.
        let unanswered = all().find(|index| {
            is_valid(index)
                && sent(*index).answer.get().is_none()
                && !sent(*index).is_notification()
                && !shown.contains(index)
        });
        let lone = unanswered.or(all().rfind(|index| is_valid(index) && !shown.contains(index)));
        guesses = vec![
            lone.into_iter().collect(),
            latest(8).filter(is_valid).collect(),
            all().filter(is_akin).filter(is_valid).collect(),
            all().filter(is_valid).collect(),
            latest(8).collect(),
        ];
    }
    guesses
}
