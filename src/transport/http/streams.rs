//! Which responses the client closes before they end, and which streams it resumes.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use mcp_conform_suite::session::{HttpObservation, Purpose, Sent, Transfer};

use crate::timing;

/// How many responses may stay open though nothing more is expected of them.
const LINGERING_KEPT: usize = 32;

/// Responses are known by the serial numbers of their requests.
#[derive(Default)]
pub struct Streams {
    /// To be closed as soon as they begin.
    pub unwanted: BTreeSet<u64>,
    pub to_close: VecDeque<u64>,
    /// The event ids from which to resume.
    pub to_resume: Vec<String>,
    /// Left open, to see whether the server ends them. Oldest first.
    lingering: VecDeque<u64>,
    retry: Option<Duration>,
}

impl Streams {
    pub fn watch(&mut self, sent: &Sent, transfer: &Transfer, what: &HttpObservation) {
        match what {
            HttpObservation::Head => {
                let says_no_more = transfer.only_tests_head() && transfer.has_stream();
                if self.unwanted.remove(&sent.serial) || says_no_more {
                    self.to_close.push_back(sent.serial);
                }
            }
            HttpObservation::Suspended { last_event_id, retry } => {
                self.retry = retry.or(self.retry);
                self.to_resume.push((*last_event_id).to_owned());
            }
            _ => {}
        }
    }

    /// Closes a response whose reply is no longer expected, unless it lingers.
    pub fn give_up(&mut self, serial: u64) {
        if !self.lingering.contains(&serial) {
            self.to_close.push_back(serial);
        }
    }

    pub fn linger(&mut self, serial: u64) {
        if !self.lingering.contains(&serial) {
            self.lingering.push_back(serial);
        }
        let surplus = self.lingering.len().saturating_sub(LINGERING_KEPT);
        self.to_close.extend(self.lingering.drain(..surplus));
    }

    pub fn close_lingering(&mut self) {
        self.to_close.append(&mut self.lingering);
    }

    pub fn forget(&mut self, serial: u64) {
        self.unwanted.remove(&serial);
        self.lingering.retain(|other| *other != serial);
    }

    /// How long to wait before a request. Only one that goes on with an earlier stream waits.
    pub fn delay(&self, sent: &Sent, transfer: &Transfer) -> Duration {
        if transfer.purpose == Purpose::Resume && transfer.span.start != sent.serial {
            self.retry.unwrap_or(timing::STREAM_RETRY)
        } else {
            Duration::ZERO
        }
    }
}
