//! A long generated run. Workers each hold a session, and give every tool, prompt and template turns
//! of pipelined requests, with mixed traffic between turns and illegal input at a session's end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{CannotTest, Severity};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::Kind;
use mcp_conform_suite::subject::Subject;
use tokio::time::{Instant, timeout};

use super::bench::Bench;
use super::client::Client;
use super::opening::{Unopened, not_spoken};
use super::pace::Pace;
use super::role::Role;
use super::units::sequences::{self, Actor, Walk};
use super::units::{self, Stage, framing, tool_cases};
use crate::escape;

const DEFAULT_WORKERS: usize = 2;
const LONGEST_SESSION: Duration = Duration::from_secs(60);
const WALK_STEPS: usize = 24;
/// Mixed traffic waits for each reply, so it gets only one part in this many of the time.
const WALK_SHARE: u32 = 24;
/// How often progress is written where it cannot be redrawn.
const PROGRESS_LINES: Duration = Duration::from_secs(10);

struct Campaign<'a> {
    bench: &'a Bench<'a>,
    began: Instant,
    end: Instant,
    rounds: Cell<usize>,
    announced: RefCell<BTreeSet<(Rule, Subject)>>,
    last_line: Cell<Instant>,
}

pub async fn fuzz<'a>(bench: &'a Bench<'a>, duration: Duration) -> Result<(), CannotTest> {
    let began = Instant::now();
    let campaign = Campaign {
        bench,
        began,
        end: began + duration.min(Duration::from_secs(u32::MAX.into())),
        rounds: Cell::new(0),
        announced: RefCell::default(),
        last_line: Cell::new(began),
    };
    let mut first = campaign.open_first().await?;
    let launch = began.elapsed();
    units::list_everything(&mut first).await;
    let revision = first.revision();
    // Sessions that write never overlap, so then one worker takes the lifecycles in turn.
    let writes = first.tools().iter().any(|tool| tool.writes);
    let most = if writes { 1 } else { bench.jobs as usize };
    let workers = bench.settings.jobs.unwrap_or(DEFAULT_WORKERS).clamp(1, most);
    let may_be_dual = bench.settings.revision.is_none() && !revision.is_stateless();
    let length =
        LONGEST_SESSION.min(if workers == 1 && may_be_dual { duration / 2 } else { duration });
    let mut first = Some(first);
    let work = (0..workers).map(|worker| {
        let (campaign, mut next) = (&campaign, first.take());
        async move {
            let mut is_dual = may_be_dual;
            for turn in worker.. {
                if next.is_none() && is_dual && turn % 2 == 1 {
                    // A server that lacks the stateless lifecycle may not answer at all.
                    let patience = 3 * launch + Duration::from_secs(1);
                    next = timeout(patience, campaign.open(Revision::NEWEST))
                        .await
                        .ok()
                        .and_then(Result::ok);
                    is_dual = next.is_some();
                }
                match next.take() {
                    Some(client) => campaign.round(client, length).await,
                    None => campaign.round(campaign.open(revision).await?, length).await,
                }
                if campaign.is_over(campaign.end - launch.min(duration)) {
                    break;
                }
            }
            Ok(())
        }
    });
    let outcomes: Vec<Result<(), CannotTest>> = join_all(work).await;
    if let Some(reason) = outcomes
        .iter()
        .map(|outcome| outcome.as_ref().err())
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.first().copied())
        && !campaign.is_over(campaign.end)
        && let Some(verdicts) = bench.record.borrow_mut().verdicts.get_mut(&revision)
    {
        verdicts.note_gap(format!(
            "The run ended early, because no new session could be opened: {}.",
            reason.cause
        ));
    }
    Ok(())
}

impl<'a> Campaign<'a> {
    fn is_over(&self, end: Instant) -> bool {
        Instant::now() >= end || self.bench.monitor.is_interrupted()
    }

    async fn open(&self, revision: Revision) -> Result<Client<'a>, Unopened> {
        let rank = self.rounds.replace(self.rounds.get() + 1);
        let first = Role::full(revision, u32::MAX);
        let role = if rank == 0 { first } else { Role { rank, few_calls: 0, ..first } };
        Client::open(self.bench, &self.bench.target.access, role).await
    }

    /// A session in the chosen revision, or else in the first that the server accepts.
    async fn open_first(&self) -> Result<Client<'a>, CannotTest> {
        let wanted = self.bench.settings.revision;
        let first = self.open(wanted.unwrap_or(Revision::NEWEST_HANDSHAKE)).await;
        let was_refused = wanted.is_none() && matches!(first, Err(Unopened::Refused(_)));
        for revision in Revision::ALL
            .into_iter()
            .rev()
            .filter(|r| was_refused && *r != Revision::NEWEST_HANDSHAKE)
        {
            self.rounds.set(0);
            if let Ok(client) = self.open(revision).await {
                return Ok(client);
            }
        }
        match (first?, wanted) {
            (client, Some(wanted)) if client.revision() != wanted => {
                let reason = not_spoken(wanted, &[client.revision()]);
                client.close().await;
                Err(reason)
            }
            (client, _) => Ok(client),
        }
    }

    async fn round(&self, mut client: Client<'a>, length: Duration) {
        let began = Instant::now();
        // A last session that would be too short to be worth a launch is added to this one.
        let end = if began + length + length / 4 < self.end { began + length } else { self.end };
        if client.session().catalog.listing(Kind::Tools).is_none() {
            units::list_everything(&mut client).await;
        }
        units::run(&mut client, Stage::Survey).await;
        for tool in client.tools() {
            tool_cases::find_footing(&mut client, &tool).await;
        }
        sequences::overlap(&mut client).await;
        framing::legal(&mut client).await;
        let mut actors = Actor::all(&mut client, usize::MAX);
        let mut paces = vec![Pace::FIRST; actors.len()];
        let seed = units::seed(&client, "fuzz").wrapping_add(client.role.rank as u64);
        let mut walk = Walk::new(&client, seed, true);
        let mut walked = Duration::ZERO;
        for turn in 0.. {
            if self.is_over(end) || !client.is_alive().await {
                break;
            }
            let index = turn % actors.len().max(1);
            let acted = index < actors.len()
                && paces[index].take_turn(&mut client, &mut actors[index]).await;
            if walked * WALK_SHARE < began.elapsed() || !acted && index == 0 {
                let start = Instant::now();
                walk.take(&mut client, &mut actors, WALK_STEPS).await;
                walked += start.elapsed();
            }
            self.show_progress(&client);
        }
        for tool in client.tools() {
            tool_cases::known_values(&mut client, &tool).await;
        }
        actors
            .iter()
            .filter(|actor| actor.tool.is_some())
            .for_each(|actor| client.record_coverage(&actor.explorer));

        framing::illegal(&mut client).await;
        self.show_progress(&client);
        client.close().await;
    }

    fn show_progress(&self, client: &Client) {
        let (monitor, record) = (self.bench.monitor, self.bench.record.borrow());
        let mut announced = self.announced.borrow_mut();
        let ended = record.verdicts.iter().map(|(revision, verdicts)| (*revision, verdicts));
        for (revision, verdicts) in
            ended.chain([(client.revision(), &client.connection.judge.verdicts)])
        {
            for (identity, violation) in &verdicts.violations {
                let severity = violation
                    .severity(identity.0, revision)
                    .filter(|_| !announced.contains(identity));
                if let Some(severity) = severity.filter(|severity| *severity > Severity::Advice) {
                    let line =
                        format!("found {severity}[{}]: {}", identity.0.id(), violation.subject);
                    monitor.say(&escape::line(&self.bench.config.secrets.mask(&line)));
                    announced.insert(identity.clone());
                }
            }
        }
        let status = || {
            let (requests, elapsed) = (self.bench.requests.get(), self.began.elapsed());
            let left = self.end.saturating_duration_since(Instant::now()).as_secs();
            let rate = requests as f64 / elapsed.as_secs_f64();
            format!(
                "{requests} requests, {rate:.0} a second; {} found; {left} s left",
                announced.len()
            )
        };
        monitor.status(status);
        if !monitor.is_live() && self.last_line.get().elapsed() >= PROGRESS_LINES {
            self.last_line.set(Instant::now());
            monitor.say(&status());
        }
    }
}
