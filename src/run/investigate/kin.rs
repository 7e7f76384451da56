//! Crashes and lost replies that were blamed on several subjects, and are one fault of the server.

use futures_util::{StreamExt, stream};
use mcp_conform_suite::judge::{Fault, SERVER};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::session::Kind;

use super::confirm::is_harmless_alone;
use super::trial::Lab;
use super::{AT_ONCE, Identity};

/// Fewer items than this may well each have a fault of their own that needs some history.
const FEWEST_ITEMS: usize = 3;
const MOST_NAMED: usize = 12;
/// The requests that carry probes of ids and framing, one in each lifecycle.
const PINGS: [&str; 2] = ["ping", "server/discover"];

/// Faults with one cause. The first stands for all.
pub struct Kin {
    pub members: Vec<Identity>,
    note: String,
}

impl Kin {
    /// The one fault that takes the place of the members, made from one of them.
    pub fn merged(&self, mut fault: Fault) -> Fault {
        fault.subject = SERVER.to_owned();
        fault.notes.push(self.note.clone());
        fault
    }
}

pub async fn find(lab: &Lab<'_>, cases: &[(Identity, Fault)]) -> Vec<Kin> {
    let mut all = Vec::new();
    for rule in [Rule::ServerCrash, Rule::NoReply] {
        let cases = cases.iter().filter(|((its, _), _)| *its == rule);
        let pings = PINGS.map(|subject| (rule, subject.to_owned()));
        if pings.iter().all(|ping| cases.clone().any(|(identity, _)| identity == ping)) {
            let note = "Both `ping` and `server/discover` showed this, so look at the request's id \
                        and at how it was written.";
            all.push(Kin { members: pings.into(), note: note.to_owned() });
        }
        let items = cases.filter(|((_, subject), _)| Kind::of_subject(subject).is_some());
        if items.clone().count() < FEWEST_ITEMS {
            continue;
        }
        // Each item that loses its reply alone would cost a time-out, so the first speaks for all.
        if let Some((_, first)) = items.clone().next().filter(|_| rule == Rule::NoReply)
            && !is_harmless_alone(lab, first).await
        {
            continue;
        }
        let trials = items.map(|(identity, fault)| async move {
            is_harmless_alone(lab, fault).await.then(|| identity.clone())
        });
        let members: Vec<_> = stream::iter(trials).buffered(AT_ONCE).collect().await;
        let members: Vec<_> = members.into_iter().flatten().collect();
        if members.len() >= FEWEST_ITEMS {
            let named: Vec<_> = members.iter().take(MOST_NAMED).map(|(_, it)| &it[..]).collect();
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
