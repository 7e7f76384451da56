//! From the sessions of a run to a transcript, and from a transcript to the same verdicts.

use std::rc::Rc;

use super::{Judge, Results};
use crate::limits::Limits;
use crate::revision::Revision;
use crate::secrets::Secrets;
use crate::session::{Observation, Schemas, SessionConfig};
use crate::transcript::{Event, Transcript};

impl Results {
    /// Takes the sessions that were recorded, without the user's secrets. `only` is as for `settle`.
    pub fn take_transcript(&mut self, only: Option<Revision>) -> Transcript {
        let sessions = std::mem::take(&mut self.logs);
        let config = self.sessions().next().map(|session| session.config.clone());
        let SessionConfig { transport, limits, secrets, .. } = config.unwrap_or_default();
        let limits = Limits { memory_in_use: 0, ..limits };
        let mut transcript = Transcript { transport, limits, only, secrets: Vec::new(), sessions };
        secrets.mask_transcript(&mut transcript);
        transcript
    }

    /// Judges a transcript, and settles the verdicts. `also` is shown all that the rules are.
    pub fn of(transcript: &Transcript, also: &mut dyn FnMut(&Observation)) -> Self {
        let config = SessionConfig {
            transport: transcript.transport,
            limits: transcript.limits,
            secrets: Rc::new(Secrets::of_transcript(transcript)),
            schemas: Rc::new(Schemas::new(transcript.limits)),
            ..SessionConfig::default()
        };
        let mut results = Self::default();
        for log in &transcript.sessions {
            let address = log.address.clone().map(Rc::new);
            let mut judge = Judge::new(SessionConfig { address, ..config.clone() });
            for (at, event) in &log.events {
                judge.observe(*at, event.clone(), also);
            }
            // It may just stop.
            judge.observe(judge.session.now, Event::Abandoned, also);
            results.add(log.rank, judge);
        }
        results.settle(transcript.only);
        results
    }
}
