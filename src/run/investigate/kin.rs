//! Crashes and lost replies that were blamed on several subjects, and are one fault of the server.

use futures_util::{StreamExt, stream};
use mcp_conform_suite::client::ping_methods;
use mcp_conform_suite::judge::Violation;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::subject::Subject;

use super::confirm::is_harmless_alone;
use super::trial::Lab;
use super::{AT_ONCE, Identity};

/// Fewer items than this may well each have a fault of their own that needs some history.
const FEWEST_ITEMS: usize = 3;
const MOST_NAMED: usize = 12;

/// Faults with one cause. The first stands for all.
pub struct Kin {
    pub members: Vec<Identity>,
    note: String,
}

impl Kin {
    /// The one fault that takes the place of the members, made from one of them.
    pub fn merged(&self, mut violation: Violation) -> Violation {
        violation.subject = Subject::Server;
        violation.notes.push(self.note.clone());
        violation
    }
}

pub async fn find(lab: &Lab<'_>, cases: &[(Identity, Violation)]) -> Vec<Kin> {
    let mut all = Vec::new();
    for rule in [Rule::ServerCrash, Rule::NoReply] {
        let cases = cases.iter().filter(|((its, _), _)| *its == rule);
        // These carry the probes of ids and framing.
        let pings = ping_methods().map(|subject| (rule, Subject::method(subject)));
        if pings.iter().all(|ping| cases.clone().any(|(identity, _)| identity == ping)) {
            let note = "Both `ping` and `server/discover` showed this, so look at the request's id \
                        and at how it was written.";
            all.push(Kin { members: pings.into(), note: note.to_owned() });
        }
        let items = cases.filter(|((_, subject), _)| subject.kind().is_some());
        if items.clone().count() < FEWEST_ITEMS {
            continue;
        }
        let mut trials = items.map(|(identity, violation)| async move {
            is_harmless_alone(lab, violation).await.then(|| identity.clone())
        });
        let mut members = Vec::new();
        // Each item that loses its reply alone would cost a time-out, so the first speaks for all.
        if rule == Rule::NoReply
            && let Some(first) = trials.next()
        {
            let Some(harmless) = first.await else { continue };
            members.push(harmless);
        }
        let others: Vec<_> = stream::iter(trials).buffered(AT_ONCE).collect().await;
        members.extend(others.into_iter().flatten());
        if members.len() >= FEWEST_ITEMS {
            let named: Vec<_> =
                members.iter().take(MOST_NAMED).map(|(_, it)| it.to_string()).collect();
            let note = format!(
                "This happened with {} different items, among them {}. None of those requests \
                 does it alone, so it depends on what came before.",
                members.len(),
                named.join(", ")
            );
            all.push(Kin { members, note });
        }
    }
    all
}
