//! Which sessions a check has. That follows from what the first one discovered, with no I/O.

use mcp_conform_suite::client::{Persona, UNKNOWN_VERSION};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::Kind;

use super::budget::Depth;
use super::connection::opening::Greeting;
use super::launcher::LaunchSpec;

/// The older revisions meet these kinds of client in turn.
const PERSONAS: [Persona; 3] = [Persona::OffersNothing, Persona::Declines, Persona::Fails];

/// What the first session has shown.
#[derive(Clone, Debug)]
pub struct Discovered {
    /// The newest revision with a handshake or, if the server has none, the newest without.
    pub revision: Revision,
    /// Whether a tool that may be called changes the server's state.
    pub has_writers: bool,
    /// The lists that went on past a limit, and those whose request was never answered.
    pub endless_lists: Vec<Kind>,
    pub lost_lists: Vec<Kind>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionSpec {
    pub launch: LaunchSpec,
    pub depth: Depth,
    /// A host whose discovery fails shakes hands with the same process, and then plays this
    /// session. Otherwise it gets a launch of its own.
    pub fallback: Option<Box<SessionSpec>>,
}

/// The sessions that follow the first. `known` has all revisions, oldest first, and `only` is the
/// user's choice among them.
pub fn plan(
    discovered: &Discovered,
    known: &[Revision],
    only: Option<Revision>,
) -> Vec<SessionSpec> {
    let first = discovered.revision;
    let is_wanted = |revision: Revision| only.is_none_or(|only| only == revision);
    let spec = |greeting, persona, depth| {
        // Sessions that write take turns, or one's changes would be inexplicable to another.
        let (alone, unbuffered) = (discovered.has_writers, depth == Depth::Smoke);
        let launch = LaunchSpec { greeting, persona, unbuffered, alone, rank: 0 };
        SessionSpec { launch, depth, fallback: None }
    };
    let others = known.iter().rev().copied().filter(|revision| *revision != first);
    let (stateless, handshake): (Vec<_>, Vec<_>) = others.partition(|it| it.is_stateless());
    // Each lifecycle has its own code in an SDK, but they share the handlers.
    let depth = if is_wanted(first) { Depth::Reduced } else { Depth::Full };
    let discovery =
        |revision| spec(Greeting::Discovery { revision, fallback: None }, Persona::Accepts, depth);
    if first.is_stateless() {
        let older = stateless.into_iter().filter(|older| *older < first && is_wanted(*older));
        return ranked(older.map(discovery).collect());
    }
    let mut sessions: Vec<_> = stateless.into_iter().map(discovery).collect();
    let older = handshake.into_iter().filter(|older| *older < first && is_wanted(*older));
    for (revision, persona) in older.zip(PERSONAS.into_iter().cycle()) {
        sessions.push(spec(Greeting::usual(revision), persona, Depth::Smoke));
    }
    // With one revision there are no older sessions, one of which offers nothing.
    let persona = if only.is_some() { Persona::OffersNothing } else { Persona::OffersLittle };
    sessions.push(spec(Greeting::Handshake(UNKNOWN_VERSION), persona, Depth::Smoke));
    let mut sessions = ranked(sessions);
    if let Greeting::Discovery { revision, .. } = sessions[0].launch.greeting {
        sessions[0].launch.greeting = Greeting::Discovery { revision, fallback: Some(persona) };
        sessions[0].fallback = sessions.pop().map(Box::new);
    }
    sessions
}

fn ranked(mut sessions: Vec<SessionSpec>) -> Vec<SessionSpec> {
    sessions.iter_mut().zip(1..).for_each(|(session, rank)| session.launch.rank = rank);
    sessions
}

#[cfg(test)]
mod tests {
    use mcp_conform_suite::revision::Revision::*;

    use super::*;

    fn sessions(first: Revision, known: &[Revision], only: Option<Revision>) -> Vec<String> {
        let (endless_lists, lost_lists) = Default::default();
        let discovered =
            Discovered { revision: first, has_writers: false, endless_lists, lost_lists };
        let line = |it: &SessionSpec| format!("{} {:?}", it.launch.greeting.version(), it.depth);
        let with_fallback = |session: SessionSpec| match &session.fallback {
            Some(fallback) => format!("{}, or {}", line(&session), line(fallback)),
            None => line(&session),
        };
        plan(&discovered, known, only).into_iter().map(with_fallback).collect()
    }

    #[test]
    fn each_older_revision_and_the_other_lifecycle_get_a_session() {
        let expected =
            ["2026-07-28 Reduced, or 1999-01-01 Smoke", "2025-03-26 Smoke", "2024-11-05 Smoke"];
        assert_eq!(sessions(V20250618, &Revision::ALL, None), expected);
        assert_eq!(sessions(V20260728, &Revision::ALL, None), [""; 0]);
    }

    #[test]
    fn a_chosen_revision_gets_the_full_run() {
        let expected = ["2026-07-28 Full, or 1999-01-01 Smoke"];
        assert_eq!(sessions(V20251125, &Revision::ALL, Some(V20260728)), expected);
    }

    #[test]
    fn no_revision_is_dropped_however_many_there_are() {
        let known = [[V20241105; 7], [V20260728; 7]].concat();
        assert_eq!(sessions(V20251125, &known, None).len(), 14);
        assert_eq!(sessions(V20251125, &[], None), ["1999-01-01 Smoke"]);
    }
}
