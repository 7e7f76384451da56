//! Which clients a check has. That follows from what the first one discovered, with no I/O.

use mcp_conform_suite::client::{Persona, UNKNOWN_VERSION};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::Kind;

use super::budget::Depth;
use super::connection::opening::Greeting;
use super::launcher::LaunchSpec;

/// The older revisions meet these kinds of client in turn.
const PERSONAS: [Persona; 3] = [Persona::OffersNothing, Persona::Declines, Persona::Fails];

/// What the first client has seen.
#[derive(Clone, Debug)]
pub struct Discovered {
    /// The newest revision with a handshake or, if the server has none, the newest without.
    pub revision: Revision,
    /// Whether a tool that may be called changes the server's state.
    pub has_writers: bool,
    /// The lists that went on past a limit, and those whose request was never answered.
    pub endless_lists: Vec<Kind>,
    pub lost_lists: Vec<Kind>,
    /// By kind, the keys that it was given.
    pub lists: [Vec<String>; Kind::ALL.len()],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientSpec {
    pub launch: LaunchSpec,
    pub depth: Depth,
    /// A host whose discovery fails shakes hands with the same process, and goes on as this
    /// client. Otherwise this one gets a launch of its own.
    pub fallback: Option<Box<ClientSpec>>,
}

/// The clients that follow the first. `all` has all revisions, oldest first, and `only` is the
/// user's choice among them.
pub fn plan(discovered: &Discovered, all: &[Revision], only: Option<Revision>) -> Vec<ClientSpec> {
    let first = discovered.revision;
    let is_wanted = |revision: Revision| only.is_none_or(|only| only == revision);
    let spec = |greeting, persona, depth| {
        // Sessions that write take turns, or one's changes would be inexplicable to another.
        let (alone, unbuffered) = (discovered.has_writers, depth == Depth::Smoke);
        let launch = LaunchSpec { persona, unbuffered, alone, ..LaunchSpec::new(greeting) };
        ClientSpec { launch, depth, fallback: None }
    };
    let others = all.iter().rev().copied().filter(|revision| *revision != first);
    let (stateless, handshake): (Vec<_>, Vec<_>) = others.partition(|it| it.is_stateless());
    // Each lifecycle has its own code in an SDK, but they share the handlers.
    let depth = if is_wanted(first) { Depth::Reduced } else { Depth::Full };
    let discovery =
        |revision| spec(Greeting::Discovery { revision, fallback: None }, Persona::Accepts, depth);
    if first.is_stateless() {
        let older = stateless.into_iter().filter(|older| *older < first && is_wanted(*older));
        return ranked(older.map(discovery).collect());
    }
    let mut clients: Vec<_> = stateless.into_iter().map(discovery).collect();
    let older = handshake.into_iter().filter(|older| *older < first && is_wanted(*older));
    for (revision, persona) in older.zip(PERSONAS.into_iter().cycle()) {
        clients.push(spec(Greeting::usual(revision), persona, Depth::Smoke));
    }
    // With one revision there are no older clients, one of which offers nothing.
    let persona = if only.is_some() { Persona::OffersNothing } else { Persona::OffersLittle };
    clients.push(spec(Greeting::Handshake(UNKNOWN_VERSION), persona, Depth::Smoke));
    let mut clients = ranked(clients);
    if let Greeting::Discovery { revision, .. } = clients[0].launch.greeting {
        clients[0].launch.greeting = Greeting::Discovery { revision, fallback: Some(persona) };
        clients[0].fallback = clients.pop().map(Box::new);
    }
    clients
}

fn ranked(mut clients: Vec<ClientSpec>) -> Vec<ClientSpec> {
    clients.iter_mut().zip(1..).for_each(|(client, rank)| client.launch.rank = rank);
    clients
}

#[cfg(test)]
mod tests {
    use mcp_conform_suite::revision::Revision::*;

    use super::*;

    fn clients(first: Revision, all: &[Revision], only: Option<Revision>) -> Vec<String> {
        let (endless_lists, lost_lists, lists) = Default::default();
        let discovered =
            Discovered { revision: first, has_writers: false, endless_lists, lost_lists, lists };
        let line = |it: &ClientSpec| format!("{} {:?}", it.launch.greeting.version(), it.depth);
        let with_fallback = |client: ClientSpec| match &client.fallback {
            Some(fallback) => format!("{}, or {}", line(&client), line(fallback)),
            None => line(&client),
        };
        plan(&discovered, all, only).into_iter().map(with_fallback).collect()
    }

    #[test]
    fn each_older_revision_and_the_other_lifecycle_get_a_session() {
        let expected =
            ["2026-07-28 Reduced, or 1999-01-01 Smoke", "2025-03-26 Smoke", "2024-11-05 Smoke"];
        assert_eq!(clients(V20250618, &Revision::ALL, None), expected);
        assert_eq!(clients(V20260728, &Revision::ALL, None), [""; 0]);
    }

    #[test]
    fn a_chosen_revision_gets_the_full_run() {
        let expected = ["2026-07-28 Full, or 1999-01-01 Smoke"];
        assert_eq!(clients(V20251125, &Revision::ALL, Some(V20260728)), expected);
    }

    #[test]
    fn no_revision_is_dropped_however_many_there_are() {
        let all = [[V20241105; 7], [V20260728; 7]].concat();
        assert_eq!(clients(V20251125, &all, None).len(), 14);
        assert_eq!(clients(V20251125, &[], None), ["1999-01-01 Smoke"]);
    }
}
