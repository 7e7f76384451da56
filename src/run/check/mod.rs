//! The plan of a check: which sessions there are, and what runs in each.
//!
//! There is a session for each revision and one for an unknown version, side by side. The newest
//! revision of each lifecycle gets the full run.

mod brief;
mod succession;

use std::cell::Cell;
use std::time::Duration;

use mcp_conform_suite::client::UNKNOWN_VERSION;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::revision::{Feature, Revision};
use tokio::sync::SetOnce;

use self::brief::Survey;
use super::bench::Bench;
use super::client::Client;
use super::opening::{Unopened, not_spoken};
use super::role::Role;
use super::units::{self, Stage, utilities};

/// How long, at least, this instance may still be starting after the other has answered.
const DISCOVERY_LAG: Duration = Duration::from_millis(300);

struct Plan<'a> {
    bench: &'a Bench<'a>,
    /// The handshake has been answered. If that opened a session, this is its revision.
    greeted: SetOnce<Option<Revision>>,
    /// The newest handshake was refused, so older ones are tried, each on a launch of its own.
    refused: SetOnce<()>,
    /// Whether the server has answered in the stateless lifecycle.
    discovered: SetOnce<bool>,
    /// The leading session has used everything once.
    surveyed: SetOnce<Option<Survey>>,
    /// Whether the unknown version is left for a session of its own.
    leaves_unknown: SetOnce<bool>,
    /// The stateless session has counted on the one with a handshake.
    is_followed: Cell<bool>,
    /// The first brief session, if it was opened in the process that refused the discovery.
    first_brief: Cell<Option<Client<'a>>>,
}

pub async fn check<'a>(bench: &'a Bench<'a>) -> Result<(), CannotTest> {
    let plan = Plan {
        bench,
        greeted: SetOnce::new(),
        refused: SetOnce::new(),
        discovered: SetOnce::new(),
        surveyed: SetOnce::new(),
        leaves_unknown: SetOnce::new(),
        is_followed: Cell::new(false),
        first_brief: Cell::new(None),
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
            Err(not_spoken(wanted, &spoken))
        }
        (_, Err(reason)) if spoken.is_empty() => Err(reason),
        _ => Ok(()),
    }
}

impl<'a> Plan<'a> {
    fn wants(&self, revision: Revision) -> bool {
        self.bench.settings.revision.is_none_or(|only| only == revision)
    }

    fn full(&self, revision: Revision) -> Role {
        Role::full(revision, self.bench.settings.limits.relaunches)
    }

    async fn open(&self, role: Role) -> Result<Client<'a>, Unopened> {
        Client::open(self.bench, &self.bench.target.access, role).await
    }

    /// The full run in the newest revision that the server agrees to in a handshake.
    async fn handshake(&self) -> Result<(), CannotTest> {
        let opened = self.open_newest_handshake().await;
        let _ = self.greeted.set(opened.as_ref().ok().map(Client::revision));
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
        let newest = self.open(self.full(only.unwrap_or(Revision::NEWEST_HANDSHAKE))).await;
        // A server should offer a revision of its own, but some only refuse those they lack.
        if only.is_none() && matches!(newest, Err(Unopened::Refused(_))) {
            let _ = self.refused.set(());
            for older in Feature::Handshake.revisions().iter().rev().skip(1) {
                if self.discovered.get() == Some(&true) {
                    break;
                }
                if let Ok(client) = self.open(self.full(older)).await {
                    return Ok(client);
                }
            }
        }
        newest
    }

    /// The full run in the stateless lifecycle or, failing that, a brief one with a handshake.
    async fn stateless(&self) -> Result<(), CannotTest> {
        let role = self.full(Revision::NEWEST);
        let mut client = Client::launch(self.bench, &self.bench.target.access, role, false).await?;
        if let Err(reason) = self.discover(&mut client).await {
            client.close().await;
            return Err(reason);
        }
        let falls_back = !client.session().is_open() && !client.connection.is_over();
        if falls_back && self.fall_back(&mut client).await {
            if client.role.version == UNKNOWN_VERSION {
                let _ = self.leaves_unknown.set(false);
                self.drive(client, false).await;
            } else {
                client.connection.idle_until(self.surveyed.wait()).await;
                self.first_brief.set(Some(client));
                let _ = self.leaves_unknown.set(true);
            }
            return Ok(());
        }
        let (is_open, died) = (client.session().is_open(), client.connection.is_over());
        let _ = self.discovered.set(is_open);
        let _ = self.leaves_unknown.set(is_open || died);
        let again = if is_open && !falls_back {
            self.drive(client, false).await;
            // It left most cases to a session with a handshake, which then did not open.
            self.is_followed.get() && self.greeted.wait().await.is_none()
        } else {
            client.close().await;
            // It was slow and we confused it, or it died, perhaps only beside the other instance.
            is_open || (died && self.greeted.wait().await.is_some())
        };
        if again && let Some(client) = self.open_further(role).await {
            self.drive(client, false).await;
        }
        Ok(())
    }

    /// Shakes hands after a failed discovery, as a host does, and returns whether that opened a
    /// session. Doing so in a brief role spares a launch, and the reply shows that a server which
    /// ignored the discovery is not merely slow.
    async fn fall_back(&self, client: &mut Client<'a>) -> bool {
        // The unknown version can follow the others in a shared process, but the first cannot.
        let shares = self.is_costly(client.connection.started.elapsed())
            && self.other_lifecycle_opens().await;
        let newest = self.greeted.get().copied().flatten().filter(|_| shares);
        let first = newest.and_then(|newest| self.older(newest).first().copied());
        for role in first.into_iter().chain([self.unknown()]) {
            (client.role, client.connection.persona) = (role, role.persona);
            let greeting = client.connection.greet(role.version);
            if client.connection.open(greeting).await.is_ok() {
                return !client.revision().is_stateless();
            }
        }
        false
    }

    /// Probes for the stateless lifecycle as a host does, without ever waiting for the time-out.
    async fn discover(&self, client: &mut Client<'a>) -> Result<(), CannotTest> {
        // A client may begin in a version that the server lacks, and need not discover at all.
        // Only on a pipe is the order of these certain.
        if self.bench.config.transport == TransportKind::Stdio {
            client.connection.ask_statelessly("server/discover", UNKNOWN_VERSION);
            client.connection.ask_statelessly("tools/list", Revision::NEWEST.as_str());
        }
        let discovery = client.connection.greet(Revision::NEWEST.as_str());
        // Streamable HTTP has a response for every request, so there silence means nothing.
        let lag =
            (self.bench.config.transport != TransportKind::StreamableHttp).then_some(DISCOVERY_LAG);
        let began = client.connection.started;
        let other_is_up = async {
            // The other instance may be waiting for this one's seat.
            tokio::select! {
                _ = self.greeted.wait() => {}
                _ = self.bench.someone_waits.wait() => {}
            }
            tokio::time::sleep(DISCOVERY_LAG.max(began.elapsed())).await;
        };
        tokio::select! {
            opened = client.connection.open(discovery) => match opened {
                Err(Unopened::Unreachable(reason)) if !client.connection.is_over() => return Err(reason),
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
                let (version, cause) = (role.version, CannotTest::from(unopened).cause);
                self.bench.record.borrow_mut().note_gap(format!(
                    "A client that asked for {version} got no session: {cause}."
                ));
            }
        }
        None
    }

    fn is_wanted(&self, client: &Client) -> bool {
        self.wants(client.revision()) && client.session().capabilities().is_object()
    }

    /// The handshake may need this session's seat, so its outcome cannot always be waited for. An
    /// instance that has to run alone counts as opening, and a second try after a refusal does not.
    async fn other_lifecycle_opens(&self) -> bool {
        tokio::select! {
            biased;
            _ = self.refused.wait() => false,
            opened = self.greeted.wait() => opened.is_some(),
            _ = self.bench.someone_waits.wait() => true,
        }
    }

    async fn drive(&self, mut client: Client<'a>, leads: bool) {
        let wanted = self.is_wanted(&client);
        if wanted {
            units::survey(&mut client).await;
        }
        if leads {
            self.note_slow_tools(&client);
            let _ = self.surveyed.set(wanted.then(|| self.survey_of(&client)));
        }
        if wanted && client.role.full {
            let is_second =
                client.revision().is_stateless() && self.bench.settings.revision.is_none();
            client.role.follows = is_second && self.other_lifecycle_opens().await;
            self.is_followed.update(|known| known || client.role.follows);
            utilities::after_survey(&mut client).await;
            units::run(&mut client, Stage::Features).await;
            units::run(&mut client, Stage::Generated).await;
            utilities::after_valid_input(&mut client).await;
            units::run(&mut client, Stage::Invalid).await;
        }
        client.close().await;
    }
}
