//! The part that a session plays in a run.

use mcp_conform_suite::client::Persona;
use mcp_conform_suite::revision::Revision;

#[derive(Clone, Copy, Debug)]
pub struct Role {
    /// The protocol version that it asks for.
    pub version: &'static str,
    pub persona: Persona,
    /// Its place in the plan, which decides whose evidence is quoted.
    pub rank: usize,
    /// Whether it runs every unit, or only those that differ between revisions and clients.
    pub full: bool,
    /// The calls that a read-only tool gets if it may reach the outside world.
    pub few_calls: u32,
    /// A full session in the other lifecycle tests the same handlers, so this one takes up where
    /// that one ends.
    pub follows: bool,
    pub relaunches: u32,
}

impl Role {
    pub fn full(revision: Revision, relaunches: u32) -> Self {
        let (version, persona) = (revision.as_str(), Persona::Accepts);
        Self { version, persona, rank: 0, full: true, few_calls: 3, follows: false, relaunches }
    }

    pub fn brief(version: &'static str, persona: Persona) -> Self {
        let few_calls = u32::from(persona == Persona::OffersNothing);
        Self { version, persona, rank: 1, full: false, few_calls, follows: false, relaunches: 3 }
    }
}
