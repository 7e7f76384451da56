//! Shows each thing that a session sees to every rule, and keeps the verdicts.

mod live;
mod outcomes;
mod results;
mod stored;
mod uncalled;

use std::time::Duration;

pub use live::LiveNeed;
pub use results::{Conclusion, Results};

use crate::rules::{self, Watcher};
use crate::session::{Observation, Session, SessionConfig};
use crate::transcript::Event;
pub use crate::verdict::{Context, Verdicts, Violation};

pub struct Judge {
    session: Session,
    pub verdicts: Verdicts,
    watchers: Vec<Watcher>,
    /// Empty unless the session is recorded.
    events: Vec<(Duration, Event)>,
}

impl Judge {
    pub fn new(config: SessionConfig) -> Self {
        Self {
            watchers: rules::watchers(config.transport),
            session: Session::new(config),
            verdicts: Verdicts::default(),
            events: Vec::new(),
        }
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Judges an event. `also` is shown all that the rules are.
    pub fn observe(&mut self, at: Duration, event: Event, also: &mut dyn FnMut(&Observation)) {
        let Self { session, verdicts, watchers, events } = self;
        if session.config.is_recorded && session.ending.is_none() {
            events.push((at, event.clone()));
        }
        session.apply(at, event, &mut |session, observation| {
            show(&observation, session, verdicts, watchers, also)
        });
    }

    /// For verdicts that no rule can give, since they depend on what a script expects.
    pub fn context(&mut self) -> Context<'_> {
        Context { session: &self.session, verdicts: &mut self.verdicts }
    }
}

fn show(
    observation: &Observation,
    session: &Session,
    verdicts: &mut Verdicts,
    watchers: &mut [Watcher],
    also: &mut dyn FnMut(&Observation),
) {
    let mut cx = Context { session, verdicts };
    if let Observation::Exchange(exchange) = observation {
        cx.settle_waiting(exchange);
    }
    for watch in watchers {
        watch(observation, &mut cx);
    }
    also(observation);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Rule;
    use crate::subject::Subject;

    #[test]
    fn the_violation_of_a_part_is_built_once_for_each_subject() {
        let mut judge = Judge::new(SessionConfig::default());
        let mut built = Vec::new();
        for (subject, holds) in [("a", false), ("a", false), ("b", false), ("a", true)] {
            judge.context().check_part(&Subject::tool(subject), Rule::MessageShape, holds, || {
                built.push(subject);
                Violation::new(Subject::tool(subject), "")
            });
        }
        assert_eq!(built, ["a", "b"]);
        assert!(judge.verdicts.has_held(Rule::MessageShape));
    }
}
