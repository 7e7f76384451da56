//! Blames a request for stray output only where an experiment shows that it makes the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use mcp_conform_suite::blame::prints::{Blame, Causes, Experiment, Occasion, occasions};
use mcp_conform_suite::script::{Body, Script, Step};
use mcp_conform_suite::session::Kind;
use mcp_conform_suite::subject::Subject;
use mcp_conform_suite::verdict::{Phase, Print};

use crate::run::investigate::replayer::{Conditions, Replayer};
use crate::timing::{DELAYED_PRINT, LONGEST_IDLE, MOST_DELAYED_PRINT};

const LAUNCHES: usize = 80;
/// From this many tools on, a text that all of them print has one cause.
const ALL_TOOLS: usize = 3;
const SUSPECTS_AT_ONCE: usize = 16;

async fn run_experiment(
    replayer: &Replayer,
    script: &Script,
    idle: Duration,
) -> Option<Experiment> {
    let conditions = Conditions { unbuffered: true, ..Conditions::default() };
    Some(Experiment::new(
        script,
        replayer.try_script(&Experiment::script(script, idle), conditions).await?,
    ))
}

pub struct Tracer<'l> {
    replayer: &'l Replayer,
    budget: usize,
    pub causes: Causes,
}

impl<'l> Tracer<'l> {
    pub fn new(replayer: &'l Replayer) -> Self {
        Self { replayer, budget: LAUNCHES, causes: Causes::default() }
    }

    async fn run(&mut self, script: &Script, linger: Duration) -> Option<Experiment> {
        self.budget = self.budget.checked_sub(1)?;
        run_experiment(self.replayer, script, linger).await
    }

    /// Finds the causes of all that `script` makes the server print.
    pub async fn trace(&mut self, script: &Script) -> Option<()> {
        // Any other step lists first, so what the lists print has to be known before.
        let is_listed = |kind: &Kind| {
            script.needed_lists().any(|needed| needed == *kind)
                || script.steps.iter().any(|step| step.body == Body::List(*kind))
        };
        let lists = Kind::ALL.into_iter().filter(is_listed).map(|kind| Body::List(kind).into());
        let lists = script.with_steps(lists.collect());
        self.budget = self.budget.checked_sub(2)?;
        let (whole, of_lists) = tokio::join!(
            run_experiment(self.replayer, script, DELAYED_PRINT),
            run_experiment(self.replayer, &lists, Duration::ZERO)
        );
        let (whole, of_lists) = (whole?, of_lists?);
        self.watch_idle(script, &whole).await?;
        self.blame_all_tools(script, &whole);
        let known = self.causes.count();
        self.hunt(lists, of_lists).await;
        self.causes.ignore_from(known);
        self.hunt(script.clone(), whole).await;
        Some(())
    }

    /// Learns the background from a launch that lasts until each new text of `whole` would have come.
    async fn watch_idle(&mut self, script: &Script, whole: &Experiment) -> Option<()> {
        let mut shapes = self.causes.seen.shapes.clone();
        let news = whole.prints.iter().filter(|(_, print)| shapes.insert(print.shape.clone()));
        let Some(last) = news.map(|(_, print)| print.after).max() else { return Some(()) };
        let linger = (last.mul_f32(1.25) + DELAYED_PRINT).min(LONGEST_IDLE);
        let idle = self.run(&script.with_steps(vec![Step::ping(); 2]), linger).await?;
        for (mut occasion, print) in occasions(&idle) {
            // A banner comes once. This timer ticked early, and then no more while we watched.
            let repeats = whole
                .prints
                .iter()
                .filter(|(_, other)| other.shape == print.shape && other.phase == Phase::Running);
            if occasion == Occasion::StartUp && repeats.count() > 2 {
                occasion = Occasion::Clock;
            }
            match occasion {
                Occasion::EveryRequest if !print.first_word().is_empty() => {
                    self.causes.background.add(print);
                }
                _ => drop(self.causes.background.shapes.insert(print.shape.clone())),
            }
            let mut script = script.with_steps(vec![Step::ping()]);
            let pause =
                (occasion == Occasion::Clock).then(|| Body::Pause(2 * print.after + DELAYED_PRINT));
            script.steps.extend(pause.map(Step::from));
            let (subject, note) = (&occasion.subject(), occasion.note());
            self.causes.add(print, Blame { subject, request: None, note, script: &script });
            self.causes.seen.add(print);
        }
        Some(())
    }

    /// A text that every tool prints, with at most its own name in it, is the work of one wrapper.
    fn blame_all_tools(&mut self, script: &Script, whole: &Experiment) {
        let tool_of =
            |step: usize| whole.turns[step].sent.as_ref()?.tool.as_ref().map(|tool| &*tool.name);
        let has_run = |step: &usize| whole.turns[*step].has_succeeded();
        let tools: BTreeSet<_> =
            (0..whole.turns.len()).filter(has_run).filter_map(tool_of).collect();
        let mut by_start: BTreeMap<&str, Vec<(usize, &Print)>> = BTreeMap::new();
        for (step, print) in self.causes.unexplained(whole) {
            let Some(step) = step else { continue };
            let before_name = tool_of(step).and_then(|name| print.shape.split_once(name));
            let start = before_name.map_or(&*print.shape, |(start, _)| start);
            by_start.entry(start).or_default().push((step, print));
        }
        for (start, prints) in by_start {
            let calls = prints.iter().rev().filter_map(|(step, _)| Some((tool_of(*step)?, *step)));
            let first_calls: BTreeMap<_, _> = calls.collect();
            if first_calls.len() < ALL_TOOLS || !tools.iter().all(|it| first_calls.contains_key(it))
            {
                continue;
            }
            let is_call = |step: usize| script.steps[step].body.sends("tools/call");
            let subject = &if prints.iter().all(|it| is_call(it.0)) {
                Subject::method("tools/call")
            } else {
                Subject::Server
            };
            let script = &script.keeping(first_calls.into_values().take(ALL_TOOLS));
            let note = Some("Every tool that was called prints this.");
            for (step, print) in prints {
                self.causes.background.shapes.insert(print.shape.clone());
                // What follows the tool's name, such as its arguments, differs from call to call.
                if start.chars().any(char::is_alphabetic) {
                    self.causes.background.add(print);
                }
                self.causes
                    .add(print, Blame { subject, request: whole.turns.get(step), note, script });
            }
        }
    }

    /// Takes the culprits out of `script` until the rest of it prints nothing.
    async fn hunt(&mut self, mut script: Script, mut experiment: Experiment) {
        loop {
            experiment.prints.iter().for_each(|(_, print)| self.causes.seen.add(print));
            if !self.try_suspects(&script, &experiment).await
                && let Some(&(step, print)) = self.causes.unexplained(&experiment).first()
                && self.halve(&script, &experiment, step, print).await.is_none()
            {
                self.causes.add_untraced(print, &script);
            }
            let unexplained = self.causes.unexplained(&experiment);
            // Even if nothing is left to explain, a crash may have left steps that were not reached.
            let done = if unexplained.is_empty() { experiment.turns.len() } else { 0 };
            let is_open = |step: &usize| {
                experiment
                    .turns
                    .get(*step)
                    .and_then(|turn| turn.subject.as_ref())
                    .is_none_or(|it| !self.causes.has(it))
            };
            let rest = script.keeping((done..script.steps.len()).filter(is_open));
            if rest.steps.is_empty() || experiment.turns.is_empty() {
                return;
            }
            let Some(next) = self.run(&rest, DELAYED_PRINT).await else {
                return unexplained
                    .iter()
                    .for_each(|(_, it)| self.causes.add_untraced(it, &script));
            };
            (script, experiment) = (rest, next);
        }
    }

    /// Sends each request during which something came out to a launch of its own, side by side.
    async fn try_suspects(&mut self, script: &Script, experiment: &Experiment) -> bool {
        let mut subjects = BTreeSet::new();
        let suspects = self.causes.unexplained(experiment).into_iter().filter_map(|(step, _)| step);
        let is_new = |step: &usize| {
            let subject = &experiment.turns[*step].subject;
            subject.as_ref().is_some_and(|it| !self.causes.has(it) && subjects.insert(it))
        };
        let suspects = suspects.filter(is_new).take(SUSPECTS_AT_ONCE.min(self.budget));
        let alone: Vec<_> = suspects.map(|step| script.keeping([step])).collect();
        self.budget -= alone.len();
        let replays =
            join_all(alone.iter().map(|it| run_experiment(self.replayer, it, DELAYED_PRINT))).await;
        let known = self.causes.count();
        for (replay, script) in replays.into_iter().zip(alone) {
            replay.inspect(|replay| self.blame_last_step(replay, script));
        }
        self.causes.count() > known
    }

    /// Blames the last step for what came out during it or later.
    fn blame_last_step(&mut self, replay: &Experiment, mut script: Script) {
        let Some(turn) = replay.turns.get(script.steps.len().wrapping_sub(1)) else { return };
        let prints = self.causes.unexplained(replay).into_iter().map(|(_, print)| print);
        let prints: Vec<_> = prints.filter(|print| print.sent > turn.serial).collect();
        let note = match prints.first() {
            Some(print) if print.phase == Phase::Closing => {
                Some("A buffer holds the text back, so it comes out later, or at the exit.")
            }
            Some(print) if print.after > replay.idle_from => {
                script
                    .steps
                    .push(Body::Pause(2 * (print.after - replay.idle_from) + DELAYED_PRINT).into());
                None
            }
            _ => None,
        };
        let Some(subject) = &turn.subject else { return };
        let blame = Blame { subject, request: Some(turn), note, script: &script };
        prints.into_iter().for_each(|print| self.causes.add(print, blame));
    }

    /// Finds the shortest start of `script` after which `print` comes, at once or by the exit.
    async fn halve(
        &mut self,
        script: &Script,
        experiment: &Experiment,
        step: Option<usize>,
        print: &Print,
    ) -> Option<()> {
        let (mut clean, mut dirty) = (0, step.map_or(experiment.turns.len(), |step| step + 1));
        let linger = |length: usize| match print.phase {
            Phase::Running => {
                let lag = print.after.saturating_sub(experiment.turns[length - 1].after);
                (lag + DELAYED_PRINT / 2).min(MOST_DELAYED_PRINT)
            }
            _ => Duration::ZERO,
        };
        let shows =
            |replay: &Experiment| replay.prints.iter().any(|(_, it)| it.shape == print.shape);
        while clean + 1 < dirty {
            // The first use of everything comes early, and is the likeliest.
            let middle = usize::midpoint(clean, dirty).min(2 * clean + 16);
            match shows(&self.run(&script.keeping(0..middle), linger(middle)).await?) {
                true => dirty = middle,
                false => clean = middle,
            }
        }
        let culprit = experiment.turns.get(dirty.checked_sub(1)?)?.subject.as_ref()?;
        if self.causes.has(culprit) {
            return None;
        }
        let mut cause = script.keeping([clean]);
        let mut replay = self.run(&cause, linger(dirty)).await?;
        if !shows(&replay) {
            // It takes earlier steps too. If another step in this place prints, this one is a bystander.
            let mut control = script.keeping(0..clean);
            let other =
                (0..clean).rfind(|step| experiment.turns[*step].subject.as_ref() != Some(culprit));
            control.steps.push(other.map_or_else(Step::ping, |step| script.steps[step].clone()));
            self.run(&control, linger(dirty)).await.filter(|control| !shows(control))?;
            cause = script.keeping(0..dirty);
            replay = self.run(&cause, linger(dirty)).await?;
            replay.prints.retain(|(_, other)| other.shape == print.shape);
        }
        self.blame_last_step(&replay, cause);
        self.causes.has(culprit).then_some(())
    }
}
