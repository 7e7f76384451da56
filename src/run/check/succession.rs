//! Brief sessions one after another in one process, for a server that is slow to start.
//!
//! No host shakes hands twice, so such a session can only confirm what is known. One that is
//! refused, or that shows anything new, counts for nothing and gets a launch of its own.

use std::collections::BTreeSet;

use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::Ending;
use mcp_conform_suite::transcript::{Event, ServerExit};
use tokio::time::timeout;

use crate::run::client::Client;
use crate::run::investigate::Identity;
use crate::run::role::Role;
use crate::run::units;

/// After one of these it is unclear which session a piece of output belongs to.
const BLURRING: [Rule; 4] =
    [Rule::ReplyIdMismatch, Rule::DuplicateReply, Rule::EnvelopeInvalid, Rule::StdoutNotProtocol];

/// What the leading session knows of the server.
pub struct Known {
    pub newest: Revision,
    pub violations: BTreeSet<Identity>,
}

pub fn is_blurred(judge: &Judge) -> bool {
    judge.verdicts.violations.keys().any(|(rule, _)| BLURRING.contains(rule))
}

/// Plays each of `roles` after that of `client`, and returns those that still have to be played.
pub async fn play_in_turn(mut client: Client<'_>, roles: &[Role], known: &Known) -> Vec<Role> {
    let (bench, mut playing, mut left) = (client.bench, client.role, roles.iter().copied());
    let (mut played, mut again) = (Vec::new(), Vec::new());
    while !client.connection.is_over()
        && let Some(role) = left.next()
    {
        let ended = client.start_anew(Role { relaunches: 0, ..role }).await;
        played.push((std::mem::replace(&mut playing, role), ended));
        let (patience, greeting) =
            (client.connection.start_up(), client.connection.greet(role.version));
        let opened = timeout(patience, client.connection.open(greeting)).await;
        if !matches!(opened, Ok(Ok(())))
            || client.revision() != role.version.parse().unwrap_or(known.newest)
        {
            again.push(role);
            break;
        }
        units::survey(&mut client).await;
    }
    if played.is_empty() {
        client.close().await;
        return left.collect();
    }
    let last = client.close_apart().await;
    let ending = last.session().ending.clone().unwrap_or(Ending::Abandoned);
    let is_sound = matches!(ending, Ending::Orderly(_) | Ending::Lingered)
        && played.iter().all(|(_, judge)| !is_blurred(judge))
        && !is_blurred(&last);
    played.extend(again.is_empty().then_some((playing, last)));
    let mut violations = known.violations.clone();
    for (turn, (role, mut judge)) in played.into_iter().enumerate() {
        let last_events = match &ending {
            Ending::Orderly(exit) => vec![Event::InputClosed, Event::Gone(exit.clone())],
            Ending::Lingered => {
                vec![Event::Terminated, Event::Gone(ServerExit::Closed("stdout".into()))]
            }
            _ => vec![Event::Abandoned],
        };
        for event in last_events {
            judge.observe(judge.session().now, event, &mut |_| {});
        }
        if turn == 0 {
            violations.extend(judge.verdicts.violations.keys().cloned());
        }
        match is_sound && shows_only(&judge, &violations) {
            true => bench.record.borrow_mut().add(role.rank, judge),
            false => again.push(role),
        }
    }
    again.into_iter().chain(left).collect()
}

fn shows_only(judge: &Judge, known: &BTreeSet<Identity>) -> bool {
    let counts = |(rule, _): &&Identity| rule.severity(judge.session().revision).is_some();
    judge.verdicts.violations.keys().filter(counts).all(|identity| known.contains(identity))
}
