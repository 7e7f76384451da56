//! Crashes and lost replies that were blamed on several subjects, and are one defect of the server.

use crate::client::ping_methods;
use crate::ledger::Rule;
use crate::subject::{Subject, list_of};
use crate::verdict::Violation;

use super::Identity;

/// Fewer items than this may well each have a defect of their own that needs some history.
const FEWEST_ITEMS: usize = 3;

/// Violations with one cause. The first stands for all.
pub struct Group {
    pub members: Vec<Identity>,
    note: String,
}

impl Group {
    pub fn identity(&self) -> Identity {
        (self.members[0].0, Subject::Server)
    }

    /// The one violation that takes the place of the members, made from one of them.
    pub fn merged(&self, violation: Violation) -> Violation {
        Violation { subject: Subject::Server, ..violation }.note(&self.note)
    }
}

/// `cases` are the violations of a run, each with whether its request is harmless on a new launch.
pub fn with_one_cause(cases: &[(Identity, bool)]) -> Vec<Group> {
    let mut groups = Vec::new();
    for rule in [Rule::ServerCrash, Rule::NoReply] {
        // These carry the probes of ids and framing.
        let pings = ping_methods().map(|method| (rule, Subject::method(method)));
        if pings.iter().all(|ping| cases.iter().any(|(identity, _)| identity == ping)) {
            let note = "Both `ping` and `server/discover` showed this, so look at the request's id \
                        and at how it was written.";
            groups.push(Group { members: pings.into(), note: note.to_owned() });
        }
        let innocent =
            cases.iter().filter(|(_, is_harmless)| *is_harmless).map(|(it, _)| it.clone());
        let members: Vec<_> =
            innocent.filter(|(its, it)| *its == rule && it.kind().is_some()).collect();
        if members.len() >= FEWEST_ITEMS {
            let note = format!(
                "This happened with {} different items: {}. None of those requests does it alone, \
                 so it depends on what came before.",
                members.len(),
                list_of(members.iter().map(|(_, subject)| subject))
            );
            groups.push(Group { members, note });
        }
    }
    groups
}
