//! Sends one thing at a time to a server whose buffers are off, and notes what it prints when.

use std::time::Duration;

use mcp_conform_suite::script::{Body, Script, Step};
use mcp_conform_suite::verdict::{Phase, Print};

use crate::run::investigate::replayer::{Conditions, Replayer};
use crate::run::play::PlayedStep;

pub struct Experiment {
    /// One for each step that was reached.
    pub turns: Vec<PlayedStep>,
    /// Each with the step that was under way, if any.
    pub prints: Vec<(Option<usize>, Print)>,
    /// When the last step was over, counted from the opening.
    pub idle_from: Duration,
}

impl Experiment {
    /// After the last step the server is left alone for the time to `linger`.
    pub async fn run(replayer: &Replayer, script: &Script, linger: Duration) -> Option<Self> {
        let conditions = Conditions { unbuffered: true, ..Conditions::default() };
        // The ping gives what is printed just after a reply the time to come before the next step.
        let alone = |step: &Step| [Step { wait: true, ..step.clone() }, Step::ping()];
        let steps = script.steps.iter().flat_map(alone).chain([Body::Pause(linger).into()]);
        let replay = replayer.try_script(&script.with_steps(steps.collect()), conditions).await?;
        let idle_from = replay.played.steps.last().map_or(Duration::ZERO, |turn| turn.after);
        let turns: Vec<_> =
            replay.played.steps.into_iter().step_by(2).take(script.steps.len()).collect();
        let step_of = |print: &Print| {
            let begun = turns.partition_point(|turn| turn.serial < print.sent);
            begun.checked_sub(1).filter(|_| print.phase == Phase::Running)
        };
        let prints =
            replay.judge.verdicts.prints.into_iter().map(|it| (step_of(&it), it)).collect();
        Some(Self { turns, prints, idle_from })
    }
}
