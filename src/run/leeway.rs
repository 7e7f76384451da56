//! Time beyond the time-out, for what the server spent waiting for a processor.

use std::time::Duration;

use crate::server::process::MOST_LEEWAY;

#[derive(Default)]
pub struct Leeway {
    /// The request that was granted some, and how much.
    granted: (u64, Duration),
    /// The server's whole wait when the present silence began, or when leeway was last granted.
    pub cpu_wait: Duration,
}

impl Leeway {
    pub fn of(&self, serial: u64) -> Duration {
        if self.granted.0 == serial { self.granted.1 } else { Duration::ZERO }
    }

    /// Gives a request whose time is up as much again as the server has since waited, if that is much.
    pub fn extend(&mut self, serial: u64, cpu_wait: Duration, timeout: Duration) -> bool {
        let waited = cpu_wait.saturating_sub(std::mem::replace(&mut self.cpu_wait, cpu_wait));
        let before = self.of(serial);
        let more = waited.min(timeout * MOST_LEEWAY - before);
        let is_much = more >= timeout / 8;
        if is_much {
            self.granted = (serial, before + more);
        }
        is_much
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_wait_earns_leeway_and_only_so_much() {
        let (mut leeway, seconds) = (Leeway::default(), Duration::from_secs);
        let granted = [1, 25, 50, 90, 120].map(|cpu_wait| {
            leeway.extend(7, seconds(cpu_wait), seconds(30)).then(|| leeway.of(7).as_secs())
        });
        assert_eq!(granted, [None, Some(24), Some(49), Some(60), None]);
        assert_eq!(leeway.of(8), Duration::ZERO);
    }
}
