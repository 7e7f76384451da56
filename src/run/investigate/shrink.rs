//! Finds a small script that still shows a violation: fewer steps first, then smaller values.

use std::rc::Rc;

use futures_util::future::join_all;
use mcp_conform_suite::blame::{Replay, is_crash_or_hang, simpler_steps};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::script::{Body, Script, Step};
use mcp_conform_suite::session::Tool;
use mcp_conform_suite::verdict::Violation;

use super::replayer::{Conditions, Replayer};
use crate::timing;

/// How many candidates are tried side by side.
const WAVE: usize = 3;

/// A script, and the violation as it showed it.
pub struct Shown {
    pub script: Script,
    pub rule: Rule,
    pub violation: Violation,
    /// Whether the session lasted until the closing steps.
    pub needs_tail: bool,
}

pub struct Search<'a> {
    pub replayer: &'a Replayer,
    /// What is looked for.
    pub rule: Rule,
    pub violation: Violation,
    conditions: Conditions,
    /// How many more it may make.
    pub launches: usize,
    pub best: Option<Shown>,
    /// The candidates that ran, and did not show it.
    pub clean: Vec<Script>,
}

impl<'a> Search<'a> {
    pub fn new(
        replayer: &'a Replayer,
        rule: Rule,
        violation: Violation,
        conditions: Conditions,
        launches: usize,
    ) -> Self {
        Self { replayer, rule, violation, conditions, launches, best: None, clean: Vec::new() }
    }

    /// The script with closing steps that give a crash or a late message the time to show.
    pub fn with_tail(&self, script: &Script) -> Script {
        let mut script = script.clone();
        if is_crash_or_hang(self.rule, &self.violation) || self.violation.is_unawaited {
            script.steps.extend([Body::Pause(timing::DELAYED_EFFECT).into(), Step::ping()]);
        }
        script
    }

    fn shown_in(&self, replay: &Replay, script: &Script) -> Option<(Rule, Violation)> {
        if is_crash_or_hang(self.rule, &self.violation) {
            // Once valid input has been enough, a smaller script that is invalid shows something else.
            let is_of_valid_input = |rule| matches!(rule, Rule::ServerCrash | Rule::NoReply);
            let was_valid = self.best.as_ref().is_some_and(|best| is_of_valid_input(best.rule));
            let shown = replay.crash_or_hang(script);
            return shown.filter(|(rule, _)| is_of_valid_input(*rule) || !was_valid);
        }
        let again =
            replay.judge.verdicts.violations.get(&(self.rule, self.violation.subject.clone()))?;
        let is_as_grave = again.at_most.is_none() || again.at_most >= self.violation.at_most;
        is_as_grave.then(|| (self.rule, again.clone()))
    }

    /// Plays the script so many times, and returns whether each ran and showed nothing.
    pub async fn play_repeatedly(&mut self, script: Script, times: usize) -> bool {
        for _ in 0..times {
            let clean = std::mem::take(&mut self.clean);
            self.launches += 1;
            self.adopt_first([script.clone()]).await;
            if std::mem::replace(&mut self.clean, clean).is_empty() {
                return false;
            }
        }
        true
    }

    /// Takes the first of `candidates` that shows the violation, and says whether there was one.
    pub async fn adopt_first(&mut self, candidates: impl IntoIterator<Item = Script>) -> bool {
        let mut candidates = candidates.into_iter();
        loop {
            let mut wave = Vec::new();
            while wave.len() < WAVE.min(self.launches)
                && let Some(mut script) = candidates.next()
            {
                script.steps.last_mut().into_iter().for_each(|last| last.wait = true);
                if !self.clean.contains(&script) && !wave.contains(&script) {
                    wave.push(script);
                }
            }
            if wave.is_empty() {
                return false;
            }
            self.launches -= wave.len();
            let replays = join_all(wave.iter().map(|script| async {
                self.replayer.try_script(&self.with_tail(script), self.conditions).await
            }));
            for (replay, script) in replays.await.into_iter().zip(wave) {
                // A step that the gate refused must not reach a reproducer, which has no gate.
                let Some(replay) = replay.filter(|it| !it.played.was_refused) else { continue };
                let Some((rule, violation)) = self.shown_in(&replay, &script) else {
                    self.clean.push(script);
                    continue;
                };
                let needs_tail = replay.played.steps.len() > script.steps.len();
                self.best = Some(Shown { script, rule, violation, needs_tail });
                return true;
            }
        }
    }

    pub fn script(&self) -> Option<Script> {
        self.best.as_ref().map(|best| best.script.clone())
    }

    /// A step lists what it needs first, and that alone may be what shows the violation.
    pub async fn try_lists_alone(&mut self) {
        if let Some(script) = self.script() {
            let lists: Vec<Step> =
                script.needed_lists().map(|kind| Body::List(kind).into()).collect();
            self.adopt_first((!lists.is_empty()).then(|| script.with_steps(lists))).await;
        }
    }

    /// Leaves out halves, then quarters, and so on down to single steps.
    pub async fn drop_steps(&mut self) {
        let mut size = usize::MAX;
        while let Some(script) = self.script().filter(|_| size > 0 && self.launches > 0) {
            let length = script.steps.len();
            size = size.min(length.div_ceil(2)).max(1);
            let without = |start: usize| script.keeping((0..start).chain(start + size..length));
            let shorter = (0..length).step_by(size).map(without);
            if !self.adopt_first(shorter.filter(|it| it.steps.len() < length)).await {
                size /= 2;
            }
        }
    }

    /// Makes each step plainer, and its arguments smaller. `tools` are those that may be called
    /// for that.
    pub async fn simplify(&mut self, tools: &[Rc<Tool>]) {
        let mut index = 0;
        while let Some(script) = self.script().filter(|it| index < it.steps.len()) {
            let in_place = |simpler: Step| {
                let mut script = script.clone();
                script.steps[index] = simpler;
                script
            };
            let candidates =
                simpler_steps(&script.steps[index], tools, &self.replayer.config().policy)
                    .into_iter()
                    .map(in_place);
            if self.launches == 0 || !self.adopt_first(candidates).await {
                index += 1;
            }
        }
    }
}
