//! Who printed what to stdout, as experiments show it.

mod background;
mod causes;

use std::time::Duration;

pub use self::background::{Occasion, occasions};
pub use self::causes::{Blame, Cause, Causes};
use super::{PlayedStep, Replay};
use crate::script::{Body, Script, Step};
use crate::verdict::{Phase, Print};

/// One thing at a time was sent to a server whose buffers were off.
pub struct Experiment {
    /// One for each step that was reached.
    pub turns: Vec<PlayedStep>,
    /// Each with the step that was under way, if any.
    pub prints: Vec<(Option<usize>, Print)>,
    /// When the last step was over, counted from the opening.
    pub idle_from: Duration,
}

impl Experiment {
    /// What is played for `script`. After the last step the server is left alone for a time.
    pub fn script(script: &Script, idle: Duration) -> Script {
        // The ping gives what is printed just after a reply the time to come before the next step.
        let alone = |step: &Step| [Step { wait: true, ..step.clone() }, Step::ping()];
        script.with_steps(
            script.steps.iter().flat_map(alone).chain([Body::Pause(idle).into()]).collect(),
        )
    }

    pub fn new(script: &Script, replay: Replay) -> Self {
        let idle_from = replay.played.steps.last().map_or(Duration::ZERO, |turn| turn.after);
        let turns: Vec<_> =
            replay.played.steps.into_iter().step_by(2).take(script.steps.len()).collect();
        let step_of = |print: &Print| {
            let begun = turns.partition_point(|turn| turn.serial < print.sent);
            begun.checked_sub(1).filter(|_| print.phase == Phase::Running)
        };
        let prints =
            replay.judge.verdicts.prints.into_iter().map(|it| (step_of(&it), it)).collect();
        Self { turns, prints, idle_from }
    }
}
