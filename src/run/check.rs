//! The plan of a check: which sessions there are, and what runs in each.
//!
//! There is a session for each revision and one for an unknown version, side by side. The newest
//! revision of each lifecycle gets the full run.

use std::time::Duration;

use futures_util::future::join_all;
use mcp_conform_suite::client::{Persona, UNKNOWN_VERSION};
use mcp_conform_suite::report::{Obstacle, Transport};
use mcp_conform_suite::revision::{Feature, Revision};
use tokio::sync::SetOnce;

use super::bench::Bench;
use super::client::{Client, Role};
use super::opening::Unopened;
use super::succession::{self, Known};
use super::units::{self, Stage, utilities};

/// How long, at least, this instance may still be starting after the other has answered.
const DISCOVERY_LAG: Duration = Duration::from_millis(300);
/// From this start-up time on, the brief sessions share one launch.
const COSTLY_START: Duration = Duration::from_millis(150);

struct Plan<'a> {
    bench: &'a Bench<'a>,
    /// The handshake has been answered, one way or the other: `true` if it opened a session.
    greeted: SetOnce<bool>,
    /// The newest handshake was refused, so older ones are tried, each on a launch of its own.
    refused: SetOnce<()>,
    /// Whether the server has answered in the stateless lifecycle.
    discovered: SetOnce<bool>,
    /// The leading session has used everything once.
    surveyed: SetOnce<Option<Survey>>,
    /// Whether the unknown version is left for a session of its own.
    leaves_unknown: SetOnce<bool>,
}

struct Survey {
    known: Known,
    /// Brief sessions are to follow each other in one process.
    shares_launch: bool,
}

pub async fn check<'a>(bench: &'a Bench<'a>) -> Result<(), Obstacle> {
    let plan = Plan {
        bench,
        greeted: SetOnce::new(),
        refused: SetOnce::new(),
        discovered: SetOnce::new(),
        surveyed: SetOnce::new(),
        leaves_unknown: SetOnce::new(),
    };
    let stateless = async {
        let outcome = plan.stateless().await;
        let _ = plan.leaves_unknown.set(false);
        outcome
    };
    let (handshake, stateless, ()) =
        tokio::join!(biased; plan.handshake(), stateless, plan.brief_sessions());
    let spoken: Vec<_> = bench.record.borrow().verdicts.keys().copied().collect();
    match (bench.settings.revision, handshake.and(stateless)) {
        (Some(wanted), _) if !spoken.is_empty() && !spoken.contains(&wanted) => {
            let spoken: Vec<_> = spoken.into_iter().map(Revision::as_str).collect();
            let cause = format!(
                "the server does not speak {wanted}; it answered in {}",
                spoken.join(" and ")
            );
            Err(Obstacle::new(cause)
                .fix("Leave out --revision to test each revision that it speaks."))
        }
        (_, Err(obstacle)) if spoken.is_empty() => Err(obstacle),
        _ => Ok(()),
    }
}

fn full(bench: &Bench, revision: Revision) -> Role {
    Role {
        version: revision.as_str(),
        persona: Persona::Accepts,
        rank: 0,
        full: true,
        few_calls: 3,
        follows: false,
        relaunches: bench.settings.limits.relaunches,
    }
}

fn brief(version: &'static str, persona: Persona) -> Role {
    let few_calls = u32::from(persona == Persona::OffersNothing);
    Role { version, persona, rank: 1, full: false, few_calls, follows: false, relaunches: 3 }
}

impl<'a> Plan<'a> {
    fn wants(&self, revision: Revision) -> bool {
        self.bench.settings.revision.is_none_or(|only| only == revision)
    }

    async fn open(&self, role: Role) -> Result<Client<'a>, Unopened> {
        Client::open(self.bench, &self.bench.target.access, role).await
    }

    /// The full run in the newest revision that the server agrees to in a handshake.
    async fn handshake(&self) -> Result<(), Obstacle> {
        let opened = self.open_newest_handshake().await;
        let _ = self.greeted.set(opened.is_ok());
        match opened {
            Ok(client) => self.drive(client, true).await,
            Err(unopened) => {
                let _ = self.surveyed.set(None);
                return Err(unopened.into());
            }
        }
        Ok(())
    }

    async fn open_newest_handshake(&self) -> Result<Client<'a>, Unopened> {
        let only = self.bench.settings.revision.filter(|only| !only.is_stateless());
        let newest = self.open(full(self.bench, only.unwrap_or(Revision::NEWEST_HANDSHAKE))).await;
        // A server should offer a revision of its own, but some only refuse those they lack.
        if only.is_none() && matches!(newest, Err(Unopened::Refused(_))) {
            let _ = self.refused.set(());
            for older in Feature::Handshake.revisions().iter().rev().skip(1) {
                if self.discovered.get() == Some(&true) {
                    break;
                }
                if let Ok(client) = self.open(full(self.bench, older)).await {
                    return Ok(client);
                }
            }
        }
        newest
    }

    fn unknown(&self) -> Role {
        // With one revision there are no older sessions, one of which offers nothing.
        let alone = self.bench.settings.revision.is_some();
        brief(UNKNOWN_VERSION, if alone { Persona::OffersNothing } else { Persona::OffersLittle })
    }

    /// The full run in the stateless lifecycle or, failing that, the run with an unknown version.
    async fn stateless(&self) -> Result<(), Obstacle> {
        let (role, unknown) = (full(self.bench, Revision::NEWEST), self.unknown());
        let mut client = Client::launch(self.bench, &self.bench.target.access, role, false).await?;
        if let Err(obstacle) = self.discover(&mut client).await {
            client.close().await;
            return Err(obstacle);
        }
        // A host now falls back on the handshake. Doing so with the unknown version spares a launch,
        // and its reply shows that a server which ignored the discovery is not merely slow.
        let falls_back = !client.session().is_open() && !client.connection.is_over();
        if falls_back {
            client.connection.persona = unknown.persona;
            let greeting = client.connection.greet(unknown.version);
            if client.connection.open(greeting).await.is_ok() && !client.revision().is_stateless() {
                let _ = self.leaves_unknown.set(false);
                client.role = unknown;
                self.drive(client, false).await;
                return Ok(());
            }
        }
        let (is_open, died) = (client.session().is_open(), client.connection.is_over());
        let _ = self.discovered.set(is_open);
        let _ = self.leaves_unknown.set(is_open || died);
        if is_open && !falls_back {
            self.drive(client, false).await;
            return Ok(());
        }
        client.close().await;
        // It was slow and we confused it, or it died, perhaps only beside the other instance.
        if (is_open || (died && *self.greeted.wait().await))
            && let Some(client) = self.open_further(role).await
        {
            self.drive(client, false).await;
        }
        Ok(())
    }

    /// Probes for the stateless lifecycle as a host does, without ever waiting for the time-out.
    async fn discover(&self, client: &mut Client<'a>) -> Result<(), Obstacle> {
        // A client may begin in a version that the server lacks, and need not discover at all.
        // Only on a pipe is the order of these certain.
        if self.bench.setting.transport == Transport::Stdio {
            client.connection.ask_statelessly("server/discover", UNKNOWN_VERSION);
            client.connection.ask_statelessly("tools/list", Revision::NEWEST.as_str());
        }
        let discovery = client.connection.greet(Revision::NEWEST.as_str());
        // Streamable HTTP has a response for every request, so there silence means nothing.
        let lag =
            (self.bench.setting.transport != Transport::StreamableHttp).then_some(DISCOVERY_LAG);
        let began = client.connection.started;
        let other_is_up = async {
            self.greeted.wait().await;
            tokio::time::sleep(DISCOVERY_LAG.max(began.elapsed())).await;
        };
        tokio::select! {
            opened = client.connection.open(discovery) => match opened {
                Err(Unopened::Unreachable(obstacle)) if !client.connection.is_over() => return Err(obstacle),
                Err(Unopened::Refused(_)) => {}
                _ => return Ok(()),
            },
            () = other_is_up, if lag.is_some() => return Ok(()),
        }
        // A server that lacks only discovery still answers other stateless requests.
        let listing = client.connection.ask_statelessly("tools/list", Revision::NEWEST.as_str());
        let answered = |_: &_| listing.as_ref().is_none_or(|ticket| ticket.is_settled());
        client.connection.run_until(lag, answered).await;
        Ok(())
    }

    /// Opens one more session with a server that is known to start. A refusal is for the rules
    /// to judge, but any other failure would lose a revision in silence.
    async fn open_further(&self, role: Role) -> Option<Client<'a>> {
        match self.open(role).await {
            Ok(client) => return Some(client),
            Err(Unopened::Refused(_)) => {}
            Err(Unopened::Exited(_)) if role.version == Revision::NEWEST.as_str() => {}
            Err(unopened) => {
                let (version, cause) = (role.version, Obstacle::from(unopened).cause);
                self.bench
                    .record
                    .borrow_mut()
                    .gap(format!("A client that asked for {version} got no session: {cause}."));
            }
        }
        None
    }

    /// A brief run in each older revision, with another kind of client in turn.
    async fn brief_sessions(&self) {
        let Some(Survey { known, shares_launch }) = self.surveyed.wait().await else { return };
        let older = Feature::Handshake
            .revisions()
            .iter()
            .rev()
            .filter(|older| *older < known.newest && self.wants(*older));
        let personas = [Persona::OffersNothing, Persona::Declines, Persona::Fails];
        let mut older: Vec<_> = older.zip(personas).collect();
        // Batches are what servers most often get wrong here, so they get the fresh process.
        older.sort_by_key(|(revision, _)| !revision.has(Feature::Batches));
        let mut roles: Vec<_> = older
            .into_iter()
            .map(|(revision, persona)| brief(revision.as_str(), persona))
            .collect();
        roles.extend(self.leaves_unknown.wait().await.then(|| self.unknown()));
        if *shares_launch && roles.len() > 1 {
            let first = roles.remove(0);
            if let Some(client) = self.run_briefly(first).await {
                roles = succession::play_in_turn(client, &roles, known).await;
            }
        }
        join_all(roles.into_iter().map(|role| async move {
            if let Some(client) = self.run_briefly(role).await {
                client.close().await;
            }
        }))
        .await;
    }

    async fn run_briefly(&self, role: Role) -> Option<Client<'a>> {
        let mut client = self.open_further(role).await?;
        // A server with one revision meets the client that offers nothing all the same.
        let is_news = role.version.parse().ok().is_none_or(|asked| client.revision() == asked);
        if (is_news || role.persona == Persona::OffersNothing) && self.is_wanted(&client) {
            units::survey(&mut client).await;
        }
        Some(client)
    }

    fn is_wanted(&self, client: &Client) -> bool {
        self.wants(client.revision()) && client.session().capabilities().is_object()
    }

    fn survey_of(&self, client: &Client) -> Survey {
        let judge = &client.connection.judge;
        let shares_launch = self.bench.setting.transport == Transport::Stdio
            && self.bench.settings.reset.is_none()
            && client.connection.start_up() >= COSTLY_START
            && !succession::is_blurred(judge);
        let known = Known {
            newest: client.revision(),
            faults: judge.verdicts.faults.keys().cloned().collect(),
        };
        Survey { known, shares_launch }
    }

    /// The handshake may need this session's seat, so its outcome cannot always be waited for. An
    /// instance that has to run alone counts as opening, and a second try after a refusal does not.
    async fn other_lifecycle_opens(&self) -> bool {
        tokio::select! {
            biased;
            _ = self.refused.wait() => false,
            opened = self.greeted.wait() => *opened,
            _ = self.bench.someone_waits.wait() => true,
        }
    }

    async fn drive(&self, mut client: Client<'a>, leads: bool) {
        let wanted = self.is_wanted(&client);
        if wanted {
            units::survey(&mut client).await;
        }
        if leads {
            let tools = client.session().catalog.tools();
            let slow = tools
                .iter()
                .filter(|tool| client.has_cost_much(tool))
                .map(|tool| tool.name.clone());
            self.bench.slow_tools.get_or_init(|| slow.collect());
            let _ = self.surveyed.set(wanted.then(|| self.survey_of(&client)));
        }
        if wanted && client.role.full {
            let is_second =
                client.revision().is_stateless() && self.bench.settings.revision.is_none();
            client.role.follows = is_second && self.other_lifecycle_opens().await;
            utilities::after_survey(&mut client).await;
            units::run(&mut client, Stage::Features).await;
            units::run(&mut client, Stage::Generated).await;
            utilities::after_valid_input(&mut client).await;
            units::run(&mut client, Stage::Invalid).await;
        }
        client.close().await;
    }
}
