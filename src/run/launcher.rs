//! The one way to a session: it waits for room, resets the server's data, starts the server and
//! greets it. Sessions also end here, which puts them in the results.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use mcp_conform_suite::client::Persona;
use mcp_conform_suite::judge::{Judge, Results};
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::{Revision, Revisions};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::config::RunConfig;
use super::connection::opening::{self, Failure, Greeting, Unopened};
use super::connection::{Connection, Counts, closing};
use crate::server::Access;
use crate::server::sandbox::Sandbox;
use crate::timing;
use crate::transport::{HttpServer, HttpTransport, Stdio, Transport};

/// How many more sessions than cores run at once. With many more, each start would take longer.
const SPARE_JOBS: usize = 2;
const MOST_JOBS: usize = 1024;
/// How many sessions may be waiting in the background for a reply.
const MOST_IN_BACKGROUND: u32 = 16;

/// What a session is to be like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchSpec {
    pub greeting: Greeting,
    pub persona: Persona,
    /// Python's `print` reaches the pipe at once. Under a host it does not, nor does a reply that
    /// is not flushed.
    pub unbuffered: bool,
    /// No other session may be at work beside it.
    pub alone: bool,
    /// It must not meet what earlier sessions have left in the process of an HTTP server.
    pub fresh: bool,
    /// Where two sessions show the same, the one of lower rank is quoted.
    pub rank: usize,
}

impl LaunchSpec {
    pub fn new(greeting: Greeting) -> Self {
        let (unbuffered, alone, fresh) = Default::default();
        Self { greeting, persona: Persona::Accepts, unbuffered, alone, fresh, rank: 0 }
    }
}

pub struct Opened {
    pub connection: Connection,
    /// Its place among the sessions that may run at once.
    pub permit: OwnedSemaphorePermit,
    /// How to open the same session again.
    pub spec: LaunchSpec,
}

pub struct Launcher {
    pub config: Rc<RunConfig>,
    pub counts: Rc<Counts>,
    pub results: Rc<RefCell<Results>>,
    pub http: Option<Rc<HttpServer>>,
    pub jobs: u32,
    // Nobody waits for either of these while holding a permit of the first, except to run alone.
    // Sessions in the background wait for nobody, so no two can wait for each other.
    permits: Arc<Semaphore>,
    background: Arc<Semaphore>,
    /// Two instances of the server cannot run side by side.
    is_exclusive: Cell<bool>,
    has_opened: Cell<bool>,
    /// How long the first launch took, which had the machine to itself.
    start_up: Cell<Option<Duration>>,
    /// Why a later launch got no sandbox, and so did not happen.
    no_sandbox: OnceCell<CannotTest>,
}

impl Launcher {
    /// For a server over HTTP, this starts it if need be, and finds its endpoint.
    pub async fn new(mut config: RunConfig) -> Result<Self, CannotTest> {
        let (settings, mut http) = (&config.settings, None);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // A reset must not pull the data from under another session. Sessions over HTTP share one
        // server, so side by side each would be blamed for the others' harm.
        let jobs = match config.target.access {
            _ if settings.reset.is_some() => 1,
            Access::Stdio(_) => settings.jobs.unwrap_or(cores + SPARE_JOBS),
            Access::Http { launch: None, .. } => settings.jobs.unwrap_or(1),
            Access::Http { .. } => 1,
        };
        if let Access::Http { endpoint, launch } = &config.target.access {
            let contact = async {
                let (timeout, limits) = (settings.timeout, settings.limits);
                let mut server = HttpServer::new(
                    endpoint,
                    launch.as_ref(),
                    config.sandboxes.as_ref(),
                    timeout,
                    limits,
                )
                .await?;
                server.locate().await;
                Ok::<_, CannotTest>(server)
            };
            let server = tokio::select! {
                server = contact => server?,
                () = config.monitor.interrupted() => return Err(CannotTest::interruption()),
            };
            config.learn_from(&server);
            http = Some(Rc::new(server));
        }
        let jobs = jobs.clamp(1, MOST_JOBS);
        Ok(Self {
            config: Rc::new(config),
            counts: Rc::default(),
            results: Rc::default(),
            http,
            jobs: jobs as u32,
            permits: Arc::new(Semaphore::new(jobs)),
            background: Arc::new(Semaphore::new(MOST_IN_BACKGROUND as usize)),
            is_exclusive: Cell::new(jobs == 1),
            has_opened: Cell::new(false),
            start_up: Cell::new(None),
            no_sandbox: OnceCell::new(),
        })
    }

    /// Opens a session in the best of the `allowed` revisions. The handshake comes first, since a
    /// server may ignore what precedes one. `spec_for` says how to greet in a revision.
    pub async fn open_best(
        &self,
        allowed: Revisions,
        spec_for: impl Fn(Revision) -> LaunchSpec,
    ) -> Result<Opened, CannotTest> {
        let (stateless, mut handshake): (Vec<_>, Vec<_>) =
            allowed.iter().rev().partition(|revision| revision.is_stateless());
        // A server should offer a revision of its own, but some only refuse those they lack.
        let older = handshake.split_off(handshake.len().min(1));
        let mut first: Option<Unopened> = None;
        for revision in [handshake, stateless, older.clone()].concat() {
            let is_hopeless = |it: &Unopened| {
                it.how == Failure::Blocked
                    || older.contains(&revision) && it.how != Failure::Refused
            };
            if first.as_ref().is_some_and(is_hopeless) {
                break;
            }
            match self.open(spec_for(revision)).await {
                Ok(opened) => return Ok(opened),
                Err(unopened) => first = first.or(Some(unopened)),
            }
        }
        Err(first
            .map_or_else(|| CannotTest::new("it is not for the chosen --revision"), |it| it.reason))
    }

    pub async fn open(&self, spec: LaunchSpec) -> Result<Opened, Unopened> {
        self.open_in(spec, None).await
    }

    /// A launch that fails beside another gets a second try alone, since it may need a port or a
    /// lock. So does one that exits, since the rules want two witnesses of that.
    ///
    /// With a `sandbox` it finds the files that another launch has left there.
    pub async fn open_in(
        &self,
        spec: LaunchSpec,
        sandbox: Option<&Rc<Sandbox>>,
    ) -> Result<Opened, Unopened> {
        let permit = self.permit(spec.alone).await;
        let has_company = self.has_opened.get()
            && (permit.num_permits() < self.jobs as usize
                || self.background.available_permits() < MOST_IN_BACKGROUND as usize);
        let is_discovery = matches!(spec.greeting, Greeting::Discovery { .. });
        let usual_start = |is_hurried: bool| if is_hurried { self.start_up.get() } else { None };
        let (first, first_judge) =
            match self.attempt(spec, sandbox, usual_start(has_company || is_discovery)).await {
                Ok(connection) => return Ok(self.opened(connection, permit, spec)),
                Err(failed) => failed,
            };
        // A server that answered at first may have failed at the requests that go before a discovery.
        if let Greeting::Discovery { revision, .. } = spec.greeting
            && matches!(first.how, Failure::Exited | Failure::Silent)
            && first_judge.as_ref().is_some_and(|judge| judge.session().has_answered())
        {
            self.record(spec.rank, first_judge);
            drop(permit);
            return Box::pin(
                self.open_in(
                    LaunchSpec { greeting: Greeting::Stateless(revision), ..spec },
                    sandbox,
                ),
            )
            .await;
        }
        let tries_again = match first.how {
            Failure::Refused | Failure::Blocked => false,
            Failure::Exited => self.has_opened.get(),
            Failure::Silent | Failure::Unreachable => has_company,
            Failure::Late => true,
        };
        if !tries_again {
            self.record(spec.rank, first_judge);
            return Err(first);
        }
        drop(permit);
        let permit = self.permit(true).await;
        self.await_background().await;
        let is_late = first.how == Failure::Late;
        match self.attempt(spec, sandbox, usual_start(is_discovery && !is_late)).await {
            Ok(connection) => {
                self.is_exclusive.update(|was| was || has_company && !is_late);
                Ok(self.opened(connection, permit, spec))
            }
            Err((second, second_judge)) => {
                if first.how == second.how {
                    self.record(spec.rank, first_judge);
                }
                self.record(spec.rank, second_judge);
                Err(second)
            }
        }
    }

    /// A second process beside a session that keeps its place, if the server can run twice at once.
    pub async fn open_beside(
        &self,
        spec: LaunchSpec,
        sandbox: Option<&Rc<Sandbox>>,
    ) -> Option<Connection> {
        if !self.has_room_in_background() {
            return None;
        }
        self.attempt(spec, sandbox, self.start_up.get()).await.ok()
    }

    /// Waits until one more session may run or, if `alone`, until no other does.
    pub async fn permit(&self, alone: bool) -> OwnedSemaphorePermit {
        loop {
            let wanted = || if alone || self.is_exclusive.get() { self.jobs } else { 1 };
            let permit = self.permits.clone().acquire_many_owned(wanted()).await;
            let permit = permit.expect("the semaphore is never closed");
            // Meanwhile the server may have turned out to be exclusive.
            if permit.num_permits() == wanted() as usize {
                return permit;
            }
        }
    }

    async fn attempt(
        &self,
        spec: LaunchSpec,
        sandbox: Option<&Rc<Sandbox>>,
        usual_start: Option<Duration>,
    ) -> Result<Connection, (Unopened, Option<Judge>)> {
        let launched = self.launch(spec, sandbox).await;
        let mut connection =
            launched.map_err(|reason| (Failure::Unreachable.because(reason), None))?;
        let began = Instant::now();
        let outcome = opening::open(&mut connection, spec.greeting, usual_start).await;
        if self.start_up.get().is_none() && spec.greeting != Greeting::None {
            let guess = began.elapsed().min(timing::PATIENCE);
            self.start_up.set(opening::start_up(&connection).or(Some(guess)));
        }
        match outcome {
            Ok(()) => Ok(connection),
            Err(unopened) if unopened.how == Failure::Refused => {
                Err((unopened, Some(closing::close(connection).await)))
            }
            Err(mut unopened) => {
                let judge = closing::abandon(connection).await;
                let was_refused =
                    self.config.sandboxes.as_ref().is_some_and(|it| it.first_refusal().is_some());
                if was_refused && !self.has_opened.get() {
                    unopened.how = Failure::Blocked;
                }
                Err((unopened, Some(judge)))
            }
        }
    }

    async fn launch(
        &self,
        spec: LaunchSpec,
        sandbox: Option<&Rc<Sandbox>>,
    ) -> Result<Connection, CannotTest> {
        let RunConfig { target, monitor, .. } = &*self.config;
        monitor.fail_if_interrupted()?;
        if spec.fresh {
            self.forget_state().await;
        }
        self.config.reset().await?;
        let access = if spec.unbuffered { &target.access.unbuffered() } else { &target.access };
        let transport = match (access, &self.http) {
            (Access::Stdio(launch), _) => {
                Transport::Stdio(Stdio::launch(launch, self.sandbox(sandbox).await?)?)
            }
            (Access::Http { .. }, Some(server)) => {
                server.ensure_running().await?;
                Transport::Http(HttpTransport::open(server)?)
            }
            (Access::Http { .. }, None) => {
                return Err(CannotTest::new("the server was not reached"));
            }
        };
        Ok(Connection::new(&self.config, &self.counts, transport, spec.persona))
    }

    /// The `given` one, or a new one if launches are sealed.
    async fn sandbox(
        &self,
        given: Option<&Rc<Sandbox>>,
    ) -> Result<Option<Rc<Sandbox>>, CannotTest> {
        let (None, Some(sandboxes)) = (given, &self.config.sandboxes) else {
            return Ok(given.cloned());
        };
        let made = sandboxes.create().await;
        made.map(Some).inspect_err(|reason| _ = self.no_sandbox.set(reason.clone()))
    }

    /// Stops an HTTP server that we started, so that the next session gets a new process. That is
    /// not done where a token of ours may be known to the present one alone.
    pub async fn forget_state(&self) {
        let is_ours = self.config.target.launch().is_some();
        if let Some(server) = self.http.as_ref().filter(|it| is_ours && it.token.is_none()) {
            server.stop().await;
        }
    }

    fn opened(
        &self,
        connection: Connection,
        permit: OwnedSemaphorePermit,
        mut spec: LaunchSpec,
    ) -> Opened {
        let session = connection.session();
        self.has_opened.update(|was| was || session.is_open());
        if let Greeting::Discovery { revision, .. } = spec.greeting {
            spec.greeting = Greeting::Stateless(revision);
        }
        Opened { connection, permit, spec }
    }

    /// Whether the server has ever answered a greeting with a session.
    pub fn has_opened(&self) -> bool {
        self.has_opened.get()
    }

    /// Notes something that was left out, in a sentence for the user.
    pub fn note_gap(&self, what: String) {
        self.results.borrow_mut().note_gap(what);
    }

    pub fn record(&self, rank: usize, judge: Option<Judge>) {
        judge.into_iter().for_each(|judge| self.results.borrow_mut().add(rank, judge));
    }

    /// Whether a session that waits for a reply can be left to do so while another is launched.
    pub fn has_room_in_background(&self) -> bool {
        self.http.is_none() && !self.is_exclusive.get() && self.background.available_permits() > 0
    }

    /// Closes a session and records it. If it still waits for a reply, that is done in the
    /// background where there is room.
    pub async fn retire(&self, connection: Connection, rank: usize) {
        let is_left = connection.is_waiting() && self.has_room_in_background();
        let results = self.results.clone();
        let close = async move {
            let judge = closing::close(connection).await;
            results.borrow_mut().add(rank, judge);
        };
        if is_left && let Ok(permit) = self.background.clone().try_acquire_owned() {
            tokio::task::spawn_local(async move {
                close.await;
                drop(permit);
            });
        } else {
            close.await;
        }
    }

    /// The results of all sessions so far, once those in the background have ended.
    pub async fn take_results(&self) -> Results {
        if self.background.available_permits() < MOST_IN_BACKGROUND as usize {
            let timeout = humantime::format_duration(self.config.settings.timeout);
            self.config.monitor.set_status(format!("waiting up to {timeout} for overdue replies"));
        }
        self.await_background().await;
        self.results.take()
    }

    async fn await_background(&self) {
        let _all = self.background.acquire_many(MOST_IN_BACKGROUND).await;
    }

    /// Stops an HTTP server that we started and puts the data back, also after an interruption.
    /// Tells what cut the run short, if anything did.
    pub async fn shut_down(&self) -> Result<(), CannotTest> {
        self.await_background().await;
        if let Some(server) = &self.http {
            server.stop().await;
        }
        let reset = self.config.reset().await;
        let halt = self.http.as_ref().and_then(|server| server.halted());
        halt.or_else(|| self.no_sandbox.get().cloned()).map_or(reset, Err)
    }
}
