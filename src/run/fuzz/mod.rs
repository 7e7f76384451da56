//! A long generated run. Workers each hold a session, and give every tool, prompt and template
//! batches of requests in turn, with mixed traffic between them and illegal input at the end.

mod batch;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use mcp_conform_suite::judge::{LiveNeed, Results};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::policy::{CallGate, CallPolicy, Permission};
use mcp_conform_suite::report::{CannotTest, Severity};
use mcp_conform_suite::revision::Revisions;
use mcp_conform_suite::session::Kind;
use mcp_conform_suite::subject::Subject;
use tokio::time::Instant;

use self::batch::Batches;
use super::budget::{Budget, Depth, Stage};
use super::check::probe_lockout;
use super::client::Client;
use super::connection::opening::{Greeting, not_spoken};
use super::launcher::{LaunchSpec, Launcher, Opened};
use super::probes::sequences::{self, FuzzTarget, RandomWalk};
use super::probes::{self, explorers, framing, tool_cases};
use super::settings::SandboxMode;
use super::tally::Tally;
use crate::escape;
use crate::timing;

const DEFAULT_WORKERS: usize = 2;
const WALK_STEPS: usize = 24;
/// Mixed traffic waits for each reply, so it gets only one part in this many of the time.
const WALK_SHARE: u32 = 24;

struct Campaign<'a> {
    launcher: &'a Rc<Launcher>,
    tally: Rc<RefCell<Tally>>,
    /// One for all sessions, so that a tool with a cap does not get more calls as time goes on.
    gate: Rc<CallGate>,
    budget: Budget,
    began: Instant,
    duration: Duration,
    /// Half of the time is left to live launches.
    is_shared: Cell<bool>,
    sessions: Cell<u64>,
    announced: RefCell<BTreeSet<(Rule, Subject)>>,
}

/// Returns what the sessions showed, and why there was none if so.
pub async fn fuzz(
    launcher: &Rc<Launcher>,
    duration: Duration,
) -> (Results, Result<(), CannotTest>) {
    let (config, began) = (&launcher.config, Instant::now());
    let mut budget = Budget::new(Depth::Full, &config.settings.limits);
    budget.relaunches = Some(u32::MAX);
    let campaign = Campaign {
        launcher,
        tally: Rc::default(),
        gate: Rc::new(CallGate::new(&config.policy, budget.capped_calls)),
        budget,
        began,
        duration: duration.min(Duration::from_secs(u32::MAX.into())),
        is_shared: Cell::new(false),
        sessions: Cell::new(0),
        announced: RefCell::default(),
    };
    let outcome = campaign.run().await;
    probe_lockout(launcher).await;
    let mut results = launcher.take_results().await;
    campaign.tally.borrow().report_to(&mut results);
    results.settle(config.settings.revision);
    (results, outcome)
}

impl Campaign<'_> {
    async fn run(&self) -> Result<(), CannotTest> {
        let settings = &self.launcher.config.settings;
        let allowed = settings.revision.map_or(Revisions::ALL, Revisions::only);
        let usual = |revision| LaunchSpec::new(Greeting::usual(revision));
        let first = self.client(self.launcher.open_best(allowed, usual).await?).await;
        let (revision, launch) = (first.revision(), self.began.elapsed());
        if let Some(wanted) = settings.revision.filter(|wanted| *wanted != revision) {
            first.close().await;
            return Err(not_spoken(wanted, &[revision]));
        }
        // Sessions that write never overlap, so then one worker takes the revisions in turn.
        let has_writers = first.tools().iter().any(|tool| first.config().disturbs_others(tool));
        let most = if has_writers { 1 } else { self.launcher.jobs as usize };
        let workers = settings.jobs.unwrap_or(DEFAULT_WORKERS).clamp(1, most);
        let others =
            allowed.iter().rev().filter(|other| other.is_stateless() && *other != revision);
        let discovery = |revision| Greeting::Discovery { revision, fallback: None };
        let greetings: Vec<_> =
            [Greeting::usual(revision)].into_iter().chain(others.map(discovery)).collect();
        let count = greetings.len();
        let turns = count.div_ceil(workers) as u32;
        let length = timing::LONGEST_FUZZ_SESSION.min(self.duration / turns);
        let mut first = Some(first);
        let work = (0..workers).map(|worker| {
            let mut greetings = greetings.clone();
            greetings.rotate_left(worker % count);
            self.work(first.take(), greetings, length, launch)
        });
        let outcomes = join_all(work).await;
        if let [Err(reason), ..] = &outcomes[..]
            && outcomes.iter().all(Result::is_err)
            && !self.is_past(self.end())
        {
            let gap = format!(
                "The run ended early, because no new session could be opened: {}.",
                reason.cause
            );
            self.launcher.note_gap(gap);
        }
        Ok(())
    }

    /// Holds one session after another, with each of the `greetings` in turn that opens one.
    async fn work(
        &self,
        mut next: Option<Client>,
        mut greetings: Vec<Greeting>,
        length: Duration,
        launch: Duration,
    ) -> Result<(), CannotTest> {
        loop {
            let client = match next.take() {
                Some(client) => client,
                None => match self.launcher.open(LaunchSpec::new(greetings[0])).await {
                    Ok(opened) => self.client(opened).await,
                    Err(_) if matches!(greetings[0], Greeting::Discovery { .. }) => {
                        greetings.remove(0);
                        continue;
                    }
                    Err(unopened) => return Err(unopened.reason),
                },
            };
            self.fuzz_session(client, length).await;
            greetings.rotate_left(1);
            if self.is_past(self.end().checked_sub(launch).unwrap_or(self.began)) {
                return Ok(());
            }
        }
    }

    fn end(&self) -> Instant {
        self.began + if self.is_shared.get() { self.duration / 2 } else { self.duration }
    }

    fn is_past(&self, end: Instant) -> bool {
        Instant::now() >= end || self.launcher.config.monitor.is_interrupted()
    }

    async fn client(&self, mut opened: Opened) -> Client {
        let number = self.sessions.replace(self.sessions.get() + 1);
        opened.spec.rank = number as usize;
        let client =
            Client::new(self.launcher, &self.tally, opened, self.budget, self.gate.clone());
        let mut client = client.reseeded(number);
        for kind in Kind::ALL {
            if client.session().declares(kind.capability()) {
                client.list(kind).await;
            }
        }
        client
    }

    async fn fuzz_session(&self, mut client: Client, length: Duration) {
        let began = Instant::now();
        probes::run_stage(&mut client, Stage::Survey, began).await;
        client.begin(Some(Stage::Features));
        for tool in client.tools() {
            tool_cases::find_working_arguments(&mut client, &tool).await;
        }
        sequences::overlap(&mut client).await;
        framing::legal(&mut client).await;

        self.is_shared.update(|was| was || has_work_for_live_launches(&client));
        // A last session that would be too short to be worth a launch is added to this one.
        let end =
            if began + length + length / 4 < self.end() { began + length } else { self.end() };
        client.begin(None);
        let targets = FuzzTarget::all(&mut client, usize::MAX);
        self.send_batches(&mut client, targets, end).await;

        client.begin(Some(Stage::Invalid));
        for tool in client.tools() {
            tool_cases::known_values(&mut client, &tool).await;
        }
        framing::illegal(&mut client).await;
        client.close().await;
        self.show_progress(None);
    }

    async fn send_batches(&self, client: &mut Client, mut targets: Vec<FuzzTarget>, end: Instant) {
        let mut batches = vec![Batches::default(); targets.len()];
        let mut walk = RandomWalk::new(client, true);
        let (began, mut walked) = (Instant::now(), Duration::ZERO);
        for index in (0..targets.len().max(1)).cycle() {
            if self.is_past(end) || !client.ensure_running().await {
                break;
            }
            let has_sent = index < targets.len()
                && batches[index].send_next(client, &mut targets[index]).await;
            if walked * WALK_SHARE < began.elapsed() || !has_sent && index == 0 {
                let start = Instant::now();
                walk.take(client, &mut targets, WALK_STEPS).await;
                walked += start.elapsed();
            }
            self.show_progress(Some(client));
        }
        for target in targets.iter().filter(|target| target.tool.is_some()) {
            explorers::record_coverage(client, &target.explorer, 0, usize::MAX);
        }
    }

    fn show_progress(&self, client: Option<&Client>) {
        let (config, results) = (&self.launcher.config, self.launcher.results.borrow());
        let mut announced = self.announced.borrow_mut();
        let ended = results.verdicts.iter().map(|(revision, verdicts)| (*revision, verdicts));
        let running = client.and_then(|client| Some((client.revision(), client.verdicts()?)));
        for (revision, verdicts) in ended.chain(running) {
            for (identity @ (rule, subject), violation) in &verdicts.violations {
                if let Some(severity) = violation.severity(*rule, revision)
                    && severity > Severity::Advice
                    && !announced.contains(identity)
                {
                    let line = format!("found {severity}[{}]: {subject}", rule.id());
                    config.monitor.say(&escape::line(&config.session.secrets.mask(&line)));
                    announced.insert(identity.clone());
                }
            }
        }
        let (requests, found) = (self.launcher.counts.requests.get(), announced.len());
        let rate = requests as f64 / self.began.elapsed().as_secs_f64();
        let left = self.end().saturating_duration_since(Instant::now()).as_secs();
        config.monitor.set_status(format!(
            "{requests} requests, {rate:.0} a second; {found} found; {left} s left"
        ));
    }
}

/// A tool with a cap on its live calls needs no time to speak of.
fn has_work_for_live_launches(client: &Client) -> bool {
    let (settings, session) = (&client.config().settings, client.session());
    let live = CallPolicy::new(&settings.call);
    let need = LiveNeed::of(client.verdicts().map(|verdicts| (session, verdicts)), &live);
    let mut tools = need.tools.keys().filter_map(|name| session.catalog.tool(name));
    settings.sandbox == SandboxMode::Auto
        && (need.is_whole || tools.any(|tool| live.permission(tool) == Permission::Freely))
}
