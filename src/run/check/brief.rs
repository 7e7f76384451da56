//! The brief sessions: one for each older revision, and one for a version that does not exist.

use std::time::Duration;

use futures_util::future::join_all;
use mcp_conform_suite::client::{Persona, UNKNOWN_VERSION};
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::revision::{Feature, Revision};
use mcp_conform_suite::session::Ending;

use super::Plan;
use super::succession::{self, Known};
use crate::run::client::Client;
use crate::run::role::Role;
use crate::run::units;

/// From this start-up time on, the brief sessions share one launch.
const COSTLY_START: Duration = Duration::from_millis(150);

pub struct Survey {
    known: Known,
    /// Brief sessions are to follow each other in one process.
    shares_launch: bool,
}

impl<'a> Plan<'a> {
    pub(super) fn unknown(&self) -> Role {
        // With one revision there are no older sessions, one of which offers nothing.
        let alone = self.bench.settings.revision.is_some();
        let persona = if alone { Persona::OffersNothing } else { Persona::OffersLittle };
        Role::brief(UNKNOWN_VERSION, persona)
    }

    /// A role for each revision before `newest`, with another kind of client in turn.
    pub(super) fn older(&self, newest: Revision) -> Vec<Role> {
        let all = Feature::Handshake.revisions().iter().rev();
        let older = all.filter(|older| *older < newest && self.wants(*older));
        let personas = [Persona::OffersNothing, Persona::Declines, Persona::Fails];
        let mut older: Vec<_> = older.zip(personas).collect();
        // Batches are what servers most often get wrong here, so they get the fresh process.
        older.sort_by_key(|(revision, _)| !revision.has(Feature::Batches));
        older.into_iter().map(|(older, persona)| Role::brief(older.as_str(), persona)).collect()
    }

    /// Whether a launch that takes this long is worth sharing, and may be shared.
    pub(super) fn is_costly(&self, start_up: Duration) -> bool {
        self.bench.config.transport == TransportKind::Stdio
            && self.bench.settings.reset.is_none()
            && start_up >= COSTLY_START
    }

    /// Tells the brief sessions which tools to leave out.
    pub(super) fn note_slow_tools(&self, leader: &Client) {
        // Where one call after another went unanswered, each further one would cost a time-out.
        let is_hung = matches!(leader.session().ending, Some(Ending::Hung));
        let is_stuck = is_hung && leader.role.relaunches == 0 || leader.connection.loses_calls();
        let tools = leader.session().catalog.tools().iter();
        let slow = tools.filter(|tool| is_stuck || leader.has_cost_much(tool));
        self.bench.slow_tools.get_or_init(|| slow.map(|tool| tool.name.clone()).collect());
    }

    pub(super) fn survey_of(&self, client: &Client) -> Survey {
        let judge = &client.connection.judge;
        let shares_launch =
            self.is_costly(client.connection.start_up()) && !succession::is_blurred(judge);
        let known = Known {
            newest: client.revision(),
            violations: judge.verdicts.violations.keys().cloned().collect(),
        };
        Survey { known, shares_launch }
    }

    pub(super) async fn brief_sessions(&self) {
        let survey = self.surveyed.wait().await;
        let leaves_unknown = *self.leaves_unknown.wait().await;
        let mut first = self.first_brief.take();
        let Some(Survey { known, shares_launch }) = survey else {
            join_all(first.map(Client::close)).await;
            return;
        };
        let mut roles = self.older(known.newest);
        roles.retain(|role| first.as_ref().is_none_or(|first| first.role.version != role.version));
        roles.extend(leaves_unknown.then(|| self.unknown()));
        if first.is_none() && *shares_launch && roles.len() > 1 {
            first = self.open_further(roles.remove(0)).await;
        }
        if let Some(mut client) = first {
            self.run_briefly(&mut client).await;
            match shares_launch {
                true => roles = succession::play_in_turn(client, &roles, known).await,
                false => client.close().await,
            }
        }
        join_all(roles.into_iter().map(|role| async move {
            if let Some(mut client) = self.open_further(role).await {
                self.run_briefly(&mut client).await;
                client.close().await;
            }
        }))
        .await;
    }

    async fn run_briefly(&self, client: &mut Client<'a>) {
        let role = client.role;
        // A server with one revision meets the client that offers nothing all the same.
        let is_news = role.version.parse().ok().is_none_or(|asked| client.revision() == asked);
        if (is_news || role.persona == Persona::OffersNothing) && self.is_wanted(client) {
            units::survey(client).await;
        }
    }
}
