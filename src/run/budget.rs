//! How much a session sends. It is counted in requests, so that one seed always gives the same ones
//! in the same order. The clock only decides where a slow item's share of them ends.

use std::collections::HashMap;
use std::time::Duration;

use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::subject::Subject;

use crate::timing;

/// The calls that a tool with a cap gets in all the replays of a run together.
pub const CAPPED_CALLS_IN_REPLAYS: u32 = 12;
/// The most launches of all replays together, and to show that one violation comes again.
pub const REPLAY_LAUNCHES: u32 = 1000;
pub const CONFIRMING_LAUNCHES: usize = 7;

/// The launches for leaving out steps, and for making values smaller. Each one that shows a hang or
/// a lost reply costs a time-out.
pub fn shrinking_launches(is_silence: bool, wants_reproducers: bool) -> (usize, usize) {
    match (is_silence, wants_reproducers) {
        (true, false) => (0, 0),
        (true, true) => (6, 3),
        (false, false) => (24, 6),
        (false, true) => (60, 60),
    }
}

/// What each kind of failure takes from `--limit relaunches`, by the time that it costs.
pub mod relaunch_cost {
    pub const CRASH: u32 = 1;
    pub const OVERDUE: u32 = 3;
    pub const OVERFLOW: u32 = 3;
    pub const TIME_OUT: u32 = 6;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Full,
    /// Each probe, but with fewer cases. They go on from where those of the full client end.
    Reduced,
    /// One ordinary use of everything.
    Smoke,
}

/// In each session valid input comes first, so that invalid input cannot be blamed for what it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Turns on all that a client can be told of.
    Setup,
    /// One ordinary use of everything.
    Survey,
    Features,
    Generated,
    /// What can be tested only while a slow call runs.
    Concurrency,
    Invalid,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub depth: Depth,
    /// The calls of a read-only tool that may reach the outside world.
    pub capped_calls: u32,
    /// `None` for a client that is meant to end with its launch.
    pub relaunches: Option<u32>,
    /// How many resources are read, and how many prompts fetched.
    pub sample: usize,
    /// Generated requests for all prompts and templates together.
    pub item_cases: usize,
    /// Requests of all kinds in a random order.
    pub mixed_requests: usize,
    call_time: Duration,
}

/// The generated calls of one tool.
#[derive(Clone, Copy, Debug)]
pub struct ToolBudget {
    /// Tries to find arguments that work.
    pub guesses: usize,
    pub valid: usize,
    /// How many of the first valid cases are the full client's, and how many of those are repeated.
    pub left_to_full: usize,
    pub repeated: usize,
    /// Calls with ids and names that the server has shown.
    pub known_values: usize,
    pub invalid: usize,
}

impl Budget {
    pub fn new(depth: Depth, limits: &Limits) -> Self {
        let full = Self {
            depth,
            capped_calls: 3,
            relaunches: Some(limits.relaunches),
            sample: limits.sample,
            item_cases: 160,
            mixed_requests: 48,
            call_time: limits.call_time,
        };
        let call_time = limits.call_time / 4;
        match depth {
            Depth::Full => full,
            Depth::Reduced => Self { item_cases: 20, mixed_requests: 24, call_time, ..full },
            Depth::Smoke => {
                let sample = limits.sample.min(10);
                Self {
                    capped_calls: 0,
                    relaunches: Some(limits.relaunches.min(3)),
                    sample,
                    call_time,
                    ..full
                }
            }
        }
    }

    pub fn stages(&self, transport: TransportKind) -> &'static [Stage] {
        use Stage::*;
        match (self.depth, transport) {
            (Depth::Smoke, _) => &[Survey],
            (_, TransportKind::Stdio) => {
                &[Setup, Survey, Features, Generated, Concurrency, Invalid]
            }
            // All sessions share one server, which a race can break for good.
            _ => &[Setup, Survey, Features, Generated, Invalid, Concurrency],
        }
    }

    /// A server with very many tools gets fewer calls for each.
    pub fn for_each_of(&self, tools: usize) -> ToolBudget {
        let valid = match tools {
            0..=8 => (320 / tools.max(1)).min(100),
            _ => (2_400 / tools).clamp(4, 40),
        };
        let full = ToolBudget {
            guesses: (valid / 2).min(5),
            valid,
            left_to_full: 0,
            repeated: 0,
            known_values: valid / 4,
            invalid: (valid / 6).max(1),
        };
        if self.depth == Depth::Full {
            return full;
        }
        ToolBudget {
            valid: valid / 3,
            left_to_full: valid,
            repeated: valid / 12,
            known_values: valid / 16,
            invalid: (valid / 16).max(1),
            ..full
        }
    }

    /// How long a stage may wait for tools, prompts and resources in all.
    pub fn time_for(&self, stage: Stage) -> Duration {
        match stage {
            Stage::Survey => self.call_time.saturating_mul(4),
            Stage::Setup | Stage::Features => self.call_time / 3,
            Stage::Generated | Stage::Concurrency => self.call_time,
            Stage::Invalid => self.call_time / 6,
        }
    }

    /// After this no further probe begins, whatever the server is slow at.
    pub fn total_time(&self) -> Duration {
        self.call_time.saturating_mul(20)
    }
}

/// Shares the time of a stage among items, so that a slow one leaves some to the others.
#[derive(Default)]
pub struct TimeShare {
    left: Duration,
    spent: HashMap<Subject, Duration>,
    /// What the latest request for each item took, in this stage or an earlier one.
    latest: HashMap<Subject, Duration>,
}

impl TimeShare {
    pub fn begin_stage(&mut self, time: Duration) {
        self.left = time;
        self.spent.clear();
    }

    /// An item may use twice as much as it leaves: two thirds if it is the only slow one.
    pub fn allows(&self, item: &Subject) -> bool {
        let spent = self.spent.get(item).copied().unwrap_or_default();
        match self.latest.get(item) {
            Some(latest) => *latest < timing::FREE_REPLY || spent / 2 + *latest < self.left,
            None => !self.left.is_zero(),
        }
    }

    pub fn charge(&mut self, item: Subject, took: Duration) {
        if took >= timing::FREE_REPLY {
            self.left = self.left.saturating_sub(took);
            *self.spent.entry(item.clone()).or_default() += took;
        }
        self.latest.insert(item, took);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 40 calls each tool gets in 15 s, when they take turns.
    fn calls<const N: usize>(milliseconds: [u64; N]) -> [u32; N] {
        let (mut time, mut calls) = (TimeShare::default(), [0; N]);
        time.begin_stage(Duration::from_secs(15));
        for tool in (0..N).cycle().take(40 * N) {
            let subject = Subject::tool(&tool.to_string());
            if time.allows(&subject) {
                time.charge(subject, Duration::from_millis(milliseconds[tool]));
                calls[tool] += 1;
            }
        }
        calls
    }

    #[test]
    fn a_slow_tool_does_not_use_up_the_time_of_the_others() {
        assert_eq!(calls([2_000, 50, 1]), [5, 40, 40]);
        assert_eq!(calls([20_000, 1]), [1, 0], "nothing is known of a tool that was never called");
        assert_eq!(calls([1, 20_000]), [40, 1]);
    }

    #[test]
    fn tools_that_are_alike_get_the_same() {
        assert_eq!(calls([250; 6]).map(|count| count.abs_diff(9) <= 1), [true; 6]);
    }
}
