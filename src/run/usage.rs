//! How often a tool was called in a session, and what that cost.

use std::time::Duration;

const SLOW_CALL: Duration = Duration::from_millis(250);
/// What slow calls may take together: when they come in a row, and when they are scattered.
const IN_A_ROW: Duration = Duration::from_millis(900);
const SCATTERED: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub calls: u32,
    waited: Duration,
    /// The time of all slow calls, and of those since the last quick one.
    slow: Duration,
    streak: Duration,
    is_slow: bool,
}

impl Usage {
    pub fn add_wait(&mut self, took: Duration) {
        self.waited += took;
        if took < SLOW_CALL {
            self.streak = Duration::ZERO;
            return;
        }
        // One slow call may be a cold start or a busy machine, and must not cost a tool its tests.
        let again = !self.streak.is_zero();
        self.streak += took;
        self.slow += took;
        self.is_slow |= again && self.streak >= IN_A_ROW
            || self.slow >= SCATTERED.max(SLOW_CALL / 4 * self.calls);
    }

    pub fn is_slow(&self) -> bool {
        self.is_slow
    }

    pub fn has_cost_much(&self) -> bool {
        self.slow >= IN_A_ROW
    }

    pub fn takes_a_while(&self) -> bool {
        self.waited > SLOW_CALL / 4 * self.calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_slow(milliseconds: &[u64]) -> bool {
        let mut usage = Usage::default();
        for &took in milliseconds {
            usage.calls += 1;
            usage.add_wait(Duration::from_millis(took));
        }
        usage.is_slow()
    }

    #[test]
    fn a_stall_does_not_make_a_tool_slow() {
        assert!(!is_slow(&[2_000, 3, 1_000, 2]));
        assert!(is_slow(&[1_000, 1_000, 2]) && is_slow(&[6_000]) && is_slow(&[2_000, 1].repeat(3)));
    }
}
