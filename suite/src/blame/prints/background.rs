//! What a server prints whatever it is asked: at its start and end, by the clock, or on every request.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::subject::Subject;
use crate::verdict::{Phase, Print};

use super::Experiment;

/// What is printed this long after the last reply is no longer its doing.
const IDLE_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    StartUp,
    Shutdown,
    /// Its text tends to vary with the request.
    EveryRequest,
    Clock,
}

impl Occasion {
    pub fn subject(self) -> Subject {
        match self {
            Self::StartUp => Subject::StartUp,
            Self::Shutdown => Subject::Shutdown,
            Self::EveryRequest | Self::Clock => Subject::Server,
        }
    }

    pub fn note(self) -> Option<&'static str> {
        match self {
            Self::StartUp => None,
            Self::Shutdown => Some(
                "It comes out as the server exits, even if nothing was asked. A buffer may have \
                 held it since the start.",
            ),
            Self::EveryRequest => Some("It comes again and again, whatever the request is."),
            Self::Clock => Some("It comes while no request is under way, as from a timer."),
        }
    }
}

/// Sorts the prints of an experiment that sent nothing but pings, and then nothing for a while.
pub fn occasions(idle: &Experiment) -> Vec<(Occasion, &Print)> {
    let mut by_shape: BTreeMap<&str, Vec<&Print>> = BTreeMap::new();
    for (_, print) in &idle.prints {
        by_shape.entry(&print.shape).or_default().push(print);
    }
    let occasion = |print: &Print| {
        let same = &by_shape[&*print.shape];
        let count = |phase| same.iter().filter(|print| print.phase == phase).count();
        let is_late =
            |it: &&Print| it.phase == Phase::Running && it.after > idle.idle_from + IDLE_AFTER;
        let moments = same.chunk_by(|a, b| a.sent == b.sent).count();
        match (count(Phase::Running), count(Phase::Closing)) {
            _ if same.iter().any(is_late) => Occasion::Clock,
            (2.., _) if moments > 2 => Occasion::EveryRequest,
            (_, 3..) => Occasion::EveryRequest,
            (0, 1..) if count(Phase::Starting) == 0 => Occasion::Shutdown,
            _ => Occasion::StartUp,
        }
    };
    let mut sorted: Vec<_> =
        idle.prints.iter().map(|(_, print)| (occasion(print), print)).collect();
    // A log of every request has lines on the handshake too.
    let every = sorted.iter().filter(|(occasion, _)| *occasion == Occasion::EveryRequest);
    let words: Vec<&str> = every.map(|(_, print)| print.first_word()).collect();
    for (occasion, print) in &mut sorted {
        if words.contains(&print.first_word()) && !print.first_word().is_empty() {
            *occasion = Occasion::EveryRequest;
        }
    }
    sorted
}
