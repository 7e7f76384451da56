//! Blames a request for stray output only where an experiment shows that it makes the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use mcp_conform_suite::judge::SERVER;
use mcp_conform_suite::rules::stdout::{Phase, Print, START_UP};
use mcp_conform_suite::script::{Body, Script, Step};
use mcp_conform_suite::session::Kind;

use super::Traced;
use super::background::{Occasion, occasions};
use super::experiment::Experiment;
use crate::run::investigate::trial::Lab;
use crate::run::play::Turn;

const LAUNCHES: usize = 80;
/// How long a print may lag behind the reply of its request, as a rule and at most.
const LINGER: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_millis(1500);
/// The longest that a server is watched for a timer.
const LONGEST_IDLE: Duration = Duration::from_secs(15);
/// From this many tools on, a text that all of them print has one cause.
const ALL_TOOLS: usize = 3;
const SUSPECTS_AT_ONCE: usize = 16;

pub struct Tracer<'l, 'a> {
    lab: &'l Lab<'a>,
    budget: usize,
    traced: Vec<Traced>,
    /// The shapes, and the first words, of what is printed without any one request's doing.
    background: BTreeSet<String>,
    background_words: BTreeSet<String>,
    /// The shapes and first words of all that the experiments saw.
    seen: BTreeSet<String>,
    seen_words: BTreeSet<String>,
}

impl<'l, 'a> Tracer<'l, 'a> {
    pub fn new(lab: &'l Lab<'a>) -> Self {
        let (traced, background, background_words, seen, seen_words) = Default::default();
        Self { lab, budget: LAUNCHES, traced, background, background_words, seen, seen_words }
    }

    pub fn has_seen(&self, print: &Print) -> bool {
        self.seen.contains(&print.shape) || self.is_background(print)
    }

    fn is_background(&self, print: &Print) -> bool {
        self.background.contains(&print.shape) || self.background_words.contains(print.first_word())
    }

    fn is_blamed(&self, subject: &str) -> bool {
        self.traced.iter().any(|cause| cause.print.fault.subject == subject)
    }

    /// Takes launches from the budget, if it has them.
    fn spend(&mut self, launches: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(launches)?;
        Some(())
    }

    async fn run(&mut self, script: &Script, linger: Duration) -> Option<Experiment> {
        self.spend(1)?;
        Experiment::run(self.lab, script, linger).await
    }

    /// Finds the causes of all that `script` makes the server print.
    pub async fn trace(&mut self, script: &Script) -> Option<()> {
        // Any other step lists first, so what the lists print has to be known before.
        let is_list = |step: &&Step| matches!(step.body, Body::List(_));
        let listed =
            |kind| script.steps.iter().filter(is_list).any(|it| it.body == Body::List(kind));
        let needed: Vec<_> = script.needed_lists().collect();
        let kinds = Kind::ALL.into_iter().filter(|kind| needed.contains(kind) || listed(*kind));
        let lists = script.with_steps(kinds.map(|kind| Body::List(kind).into()).collect());
        self.spend(2)?;
        let (whole, of_lists) = tokio::join!(
            Experiment::run(self.lab, script, LINGER),
            Experiment::run(self.lab, &lists, Duration::ZERO)
        );
        let whole = whole?;
        self.watch_idle(script, &whole).await?;
        self.blame_all_tools(script, &whole);
        if let Some(of_lists) = of_lists {
            self.hunt(lists, of_lists).await;
            self.background.extend(
                self.traced
                    .iter()
                    .filter(|it| it.script.steps.iter().all(|s| is_list(&s)))
                    .flat_map(|it| it.shapes.clone()),
            );
        }
        self.hunt(script.clone(), whole).await
    }

    /// Learns the background from a launch that lasts until each text of `whole` would have come.
    async fn watch_idle(&mut self, script: &Script, whole: &Experiment) -> Option<()> {
        let mut shapes = BTreeSet::new();
        let news =
            whole.prints.iter().filter(|(_, it)| !self.has_seen(it) && shapes.insert(&it.shape));
        let last_new = news.map(|(_, print)| print.after).max()?;
        let linger = (last_new.mul_f32(1.25) + LINGER).min(LONGEST_IDLE);
        let idle = self.run(&script.with_steps(vec![Step::ping(); 2]), linger).await?;
        for (occasion, print) in occasions(&idle) {
            self.background.insert(print.shape.clone());
            if occasion == Occasion::EveryRequest && !print.first_word().is_empty() {
                self.background_words.insert(print.first_word().to_owned());
            }
            let mut steps = vec![Step::ping()];
            steps.extend((occasion == Occasion::Clock).then(|| Body::Pause(2 * linger).into()));
            self.blame(occasion.subject(), print, None, occasion.note(), script.with_steps(steps));
        }
        for (_, print) in whole.prints.iter().chain(&idle.prints) {
            self.seen.insert(print.shape.clone());
            self.seen_words.insert(print.first_word().to_owned());
        }
        Some(())
    }

    fn blame(
        &mut self,
        subject: &str,
        print: &Print,
        turn: Option<&Turn>,
        note: Option<&str>,
        script: Script,
    ) {
        let shape = print.shape.clone();
        if let Some(known) = self.traced.iter_mut().find(|it| it.print.fault.subject == subject) {
            known.shapes.insert(shape);
            return;
        }
        let mut print = print.clone();
        print.fault.subject = subject.to_owned();
        print.fault.evidence.splice(..0, turn.and_then(Turn::sent).map(|it| it.message.excerpt()));
        print.fault.notes.extend(note.map(str::to_owned));
        self.traced.push(Traced { print, shapes: [shape].into(), script });
    }

    /// A text that every tool prints, with at most its own name in it, is the work of one wrapper.
    fn blame_all_tools(&mut self, script: &Script, whole: &Experiment) {
        let tool_of = |step: usize| whole.turns[step].sent()?.tool.as_ref().map(|tool| &*tool.name);
        let tools: BTreeSet<_> = (0..whole.turns.len()).filter_map(tool_of).collect();
        let mut by_start: BTreeMap<&str, Vec<(usize, &Print)>> = BTreeMap::new();
        for (step, print) in self.foreground(whole) {
            let Some(step) = step else { continue };
            let before_name = tool_of(step).and_then(|name| print.shape.split_once(name));
            let start = before_name.map_or(&*print.shape, |(start, _)| start);
            by_start.entry(start).or_default().push((step, print));
        }
        for prints in by_start.into_values() {
            let first_calls =
                prints.iter().rev().filter_map(|(step, _)| Some((tool_of(*step)?, *step)));
            let first_calls: BTreeMap<_, _> = first_calls.collect();
            if first_calls.len() < tools.len().max(ALL_TOOLS) {
                continue;
            }
            let is_call = |step: usize| script.steps[step].body.sends("tools/call");
            let subject = if prints.iter().all(|it| is_call(it.0)) { "tools/call" } else { SERVER };
            let calls = script.keeping(first_calls.into_values().take(ALL_TOOLS));
            for (step, print) in prints {
                self.background.insert(print.shape.clone());
                let note = Some("Every tool that was called prints this.");
                self.blame(subject, print, Some(&whole.turns[step]), note, calls.clone());
            }
        }
    }

    /// The prints that have no known cause yet.
    fn foreground<'e>(&self, experiment: &'e Experiment) -> Vec<(Option<usize>, &'e Print)> {
        let is_own = |step: usize, print: &Print| {
            self.traced.iter().any(|cause| {
                cause.print.fault.subject == experiment.turns[step].subject
                    && (print.phase == Phase::Running
                        && cause.print.phase == Phase::Running
                        && cause.print.fault.notes.is_empty()
                        || cause.shapes.contains(&print.shape))
            })
        };
        let prints = experiment.prints.iter().map(|(step, print)| (*step, print));
        prints
            .filter(|(step, it)| {
                !self.is_background(it) && !step.is_some_and(|step| is_own(step, it))
            })
            .collect()
    }

    /// Takes the culprits out of `script` until the rest of it prints nothing.
    async fn hunt(&mut self, mut script: Script, mut experiment: Experiment) -> Option<()> {
        loop {
            if !self.try_suspects(&script, &experiment).await
                && let Some(&(step, print)) = self.foreground(&experiment).first()
                && self.halve(&script, &experiment, step, print).await.is_none()
            {
                self.background.insert(print.shape.clone());
                let note = Some("No one request could be shown to cause it.");
                self.blame(SERVER, print, None, note, script.clone());
            }
            // A crash leaves steps that were not reached.
            let done =
                if self.foreground(&experiment).is_empty() { experiment.turns.len() } else { 0 };
            let is_open = |step: &usize| {
                experiment.turns.get(*step).is_none_or(|it| !self.is_blamed(&it.subject))
            };
            script = script.keeping((done..script.steps.len()).filter(is_open));
            if script.steps.is_empty() || experiment.turns.is_empty() {
                return Some(());
            }
            match self.run(&script, LINGER).await {
                Some(next) => experiment = next,
                None => return self.give_up(&experiment),
            }
        }
    }

    /// Leaves what is still unexplained to [`Self::finish`].
    fn give_up(&mut self, experiment: &Experiment) -> Option<()> {
        for (_, print) in self.foreground(experiment) {
            self.seen_words.remove(print.first_word());
        }
        None
    }

    /// Sends each request during which something came out to a launch of its own, side by side.
    async fn try_suspects(&mut self, script: &Script, experiment: &Experiment) -> bool {
        let mut subjects = BTreeSet::new();
        let suspects = self.foreground(experiment).into_iter().filter_map(|(step, _)| step);
        let is_new = |step: &usize| {
            let subject = &experiment.turns[*step].subject;
            !subject.is_empty() && !self.is_blamed(subject) && subjects.insert(subject)
        };
        let suspects = suspects.filter(is_new).take(SUSPECTS_AT_ONCE.min(self.budget));
        let alone: Vec<_> = suspects.map(|step| script.keeping([step])).collect();
        self.budget -= alone.len();
        let trials = join_all(alone.iter().map(|it| Experiment::run(self.lab, it, LINGER))).await;
        let known = self.traced.len();
        for (trial, script) in trials.into_iter().zip(alone) {
            trial.inspect(|trial| self.blame_last_step(trial, script));
        }
        self.traced.len() > known
    }

    /// Blames the last step for what came out during it or later.
    fn blame_last_step(&mut self, trial: &Experiment, mut script: Script) {
        let Some(turn) = trial.turns.get(script.steps.len().wrapping_sub(1)) else { return };
        let prints: Vec<_> =
            self.foreground(trial).into_iter().filter(|(_, it)| it.sent > turn.serial).collect();
        let late = prints.first().map(|(_, print)| print).filter(|it| it.after > trial.idle_from);
        let note = late.map(|print| match print.phase {
            Phase::Closing => {
                "A buffer holds the text back, so it comes out later, or at the exit."
            }
            _ => "It comes after the reply.",
        });
        if let Some(print) = late.filter(|print| print.phase == Phase::Running) {
            script.steps.push(Body::Pause(2 * (print.after - trial.idle_from) + LINGER).into());
        }
        for (_, print) in prints {
            self.blame(&turn.subject, print, Some(turn), note, script.clone());
        }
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
                (lag + LINGER / 2).min(LONGEST_LINGER)
            }
            _ => Duration::ZERO,
        };
        let shows = |trial: &Experiment| trial.prints.iter().any(|(_, it)| it.shape == print.shape);
        while clean + 1 < dirty {
            // The first use of everything comes early, and is the likeliest.
            let middle = usize::midpoint(clean, dirty).min(2 * clean + 16);
            match shows(&self.run(&script.keeping(0..middle), linger(middle)).await?) {
                true => dirty = middle,
                false => clean = middle,
            }
        }
        let culprit = &experiment.turns.get(dirty.checked_sub(1)?)?.subject;
        let alone = script.keeping([clean]);
        let trial = self.run(&alone, linger(dirty)).await?;
        let (trial, script) = if shows(&trial) {
            (trial, alone)
        } else {
            // It takes earlier steps too. If any other step in this place prints, this one is a bystander.
            let mut control = script.keeping(0..clean);
            let other = (0..clean).rfind(|step| experiment.turns[*step].subject != *culprit);
            control.steps.push(other.map_or_else(Step::ping, |step| script.steps[step].clone()));
            let start = script.keeping(0..dirty);
            let trial = self.run(&start, linger(dirty)).await.filter(shows)?;
            self.run(&control, linger(dirty)).await.filter(|control| !shows(control))?;
            (trial, start)
        };
        let mut trial = trial;
        trial.prints.retain(|(_, it)| it.shape == print.shape || script.steps.len() == 1);
        if self.is_blamed(culprit) {
            self.background.insert(print.shape.clone());
        }
        self.blame_last_step(&trial, script);
        self.is_blamed(culprit).then_some(())
    }

    /// All causes, with one more for those of the run's `prints` that no experiment explained.
    pub fn finish(mut self, prints: &[Print]) -> Vec<Traced> {
        let only_at_start = prints.iter().all(|print| print.phase == Phase::Starting);
        for print in prints {
            if self.seen_words.contains(print.first_word()) || self.is_background(print) {
                continue;
            }
            let (subject, note) = match only_at_start {
                true => (START_UP, None),
                false => (
                    SERVER,
                    Some("It did not come again when the requests were sent one at a time."),
                ),
            };
            let lead_up = print.fault.lead_up.as_ref().filter(|it| it.is_open());
            let script = lead_up
                .filter(|_| !only_at_start)
                .map(|it| it.recall(&self.lab.bench.scratch()).script);
            self.blame(subject, print, None, note, script.unwrap_or_default());
        }
        // One handler of errors prints for many kinds of bad request.
        let mut handlers = BTreeSet::new();
        self.traced.retain(|cause| {
            let is_item = Kind::of_subject(&cause.print.fault.subject).is_some();
            let is_request = cause.print.fault.evidence.len() > 1;
            is_item || !is_request || handlers.insert(cause.print.first_word().to_owned())
        });
        self.traced
    }
}
