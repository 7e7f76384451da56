//! The clocks of the requests in flight: when a ping has to follow one, and when its time is up.

use std::time::Duration;

use mcp_conform_suite::session::{Kind, Sent, Session};
use tokio::time::Instant;

use crate::server::process::MOST_EXTENSIONS;
use crate::timing;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alarm {
    LivenessPing,
    /// For the request with this serial number.
    TimeOut(u64),
}

pub struct Watchdog {
    started: Instant,
    timeout: Duration,
    /// Stands in for `timeout` once the session is open, except for lists.
    pub short_timeout: Option<Duration>,
    /// When the oldest request was last answered. The wait behind it is not the next one's.
    pub queue_moved: Instant,
    /// The serial number of the latest request that was sent because a ping went unanswered.
    pub second_ping: Option<u64>,
    extended: Option<(u64, Extension)>,
}

impl Watchdog {
    pub fn new(started: Instant, timeout: Duration) -> Self {
        let (short_timeout, second_ping, extended) = Default::default();
        Self { started, timeout, short_timeout, queue_moved: started, second_ping, extended }
    }

    /// The earliest alarm. No clock runs before `not_before`, the end of a rate limit.
    pub fn next(&self, session: &Session, not_before: Option<Instant>) -> Option<(Instant, Alarm)> {
        let sent_at =
            |sent: &Sent| (self.started + sent.message.at).max(not_before.unwrap_or(self.started));
        let oldest = session.in_flight().find(|sent| is_timed(sent, session))?;
        let extension = self.extended.filter(|(serial, _)| *serial == oldest.serial);
        let time_out = sent_at(oldest).max(self.queue_moved)
            + self.timeout_of(oldest, session)
            + extension.map_or(Duration::ZERO, |(_, extension)| extension.granted);
        let ping = unconfirmed(session).map(|sent| {
            let is_second = self.second_ping == Some(sent.serial);
            let first = timing::LIVENESS_PING_AFTER.min(self.timeout / 4);
            sent_at(sent) + if is_second { timing::LIVENESS_PING_AGAIN_AFTER } else { first }
        });
        Some(match ping {
            Some(ping) if ping <= time_out => (ping, Alarm::LivenessPing),
            _ => (time_out, Alarm::TimeOut(oldest.serial)),
        })
    }

    fn timeout_of(&self, sent: &Sent, session: &Session) -> Duration {
        match self.short_timeout {
            Some(short) if session.is_open() && Kind::listed_by(sent.method()).is_none() => short,
            _ => self.timeout,
        }
    }

    /// Gives a request whose time is up some more, if the server has earned it. `fresh` stands for
    /// a request that has had none.
    pub fn extend(
        &mut self,
        sent: &Sent,
        session: &Session,
        fresh: Extension,
        cpu_wait: Duration,
    ) -> bool {
        let timeout = self.timeout_of(sent, session);
        let earlier = self.extended.filter(|(serial, _)| *serial == sent.serial);
        let (_, extension) = self.extended.insert(earlier.unwrap_or((sent.serial, fresh)));
        extension.grant(cpu_wait, timeout).is_some()
    }
}

/// Whether a request has a time-out. Before a session is open, any may be the one that opens it.
pub fn is_timed(sent: &Sent, session: &Session) -> bool {
    sent.is_awaited() || !session.is_open()
}

/// The latest awaited request, unless the server has shown since that it is alive.
pub fn unconfirmed(session: &Session) -> Option<&Sent> {
    let latest = session.in_flight().rfind(|sent| sent.is_awaited())?;
    let can_ping = session.is_open() && !session.input_closed;
    (can_ping && !session.has_read_past(latest.serial)).then_some(latest)
}

/// Time beyond a limit, for what the server spent waiting for a processor.
#[derive(Clone, Copy)]
pub struct Extension {
    granted: Duration,
    /// The server's whole wait so far when the silence began, or when time was last granted.
    cpu_wait: Duration,
}

impl Extension {
    pub fn since(cpu_wait: Duration) -> Self {
        Self { granted: Duration::ZERO, cpu_wait }
    }

    /// As much again as the server has since waited, if that is much.
    pub fn grant(&mut self, cpu_wait: Duration, limit: Duration) -> Option<Duration> {
        let waited = cpu_wait.saturating_sub(std::mem::replace(&mut self.cpu_wait, cpu_wait));
        let more = waited.min(limit * MOST_EXTENSIONS - self.granted);
        if more <= limit / 8 {
            return None;
        }
        self.granted += more;
        Some(more)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_wait_for_a_processor_earns_time_and_only_so_much() {
        let (mut extension, seconds) = (Extension::since(Duration::ZERO), Duration::from_secs);
        let granted = [1, 25, 50, 90, 120]
            .map(|waited| extension.grant(seconds(waited), seconds(30)).map(|more| more.as_secs()));
        assert_eq!(granted, [None, Some(24), Some(25), Some(11), None]);
    }
}
