//! One go at a job, with launches that are all sealed or all live.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::judge::{LiveNeed, Results};
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::transcript::Transcript;

use super::config::RunConfig;
use super::connection::closing;
use super::connection::opening::{Failure, Greeting};
use super::investigate::investigate;
use super::launcher::{LaunchSpec, Launcher};
use super::{Job, check, fuzz, replay};
use crate::reproducers::Reproducers;

pub struct Pass {
    /// With what was learnt at the first contact.
    pub config: Rc<RunConfig>,
    pub results: Results,
    pub transcript: Transcript,
    pub reproducers: Reproducers,
    pub outcome: Result<(), CannotTest>,
    /// Whether the server ever opened a session.
    pub has_started: bool,
    /// Whether it obtained a token, which only its `config` knows for a secret.
    pub has_token: bool,
    pub sessions: u64,
    pub requests: u64,
}

impl Pass {
    pub async fn run(config: &RunConfig, job: &Job) -> Self {
        config.monitor.set_status("starting the server".to_owned());
        let launcher = match Launcher::new(config.clone()).await {
            Ok(launcher) => &Rc::new(launcher),
            Err(reason) => return Self::failed(config, reason),
        };
        let (mut results, outcome) = match job {
            Job::Check => check::check(launcher).await,
            Job::Fuzz { duration } => fuzz::fuzz(launcher, *duration).await,
            Job::Replay(scripts) => replay::replay(launcher, scripts).await,
        };
        let transcript = results.take_transcript(config.settings.revision);
        let has_started = launcher.has_opened() || outcome.is_ok();
        let reproducers = match job {
            Job::Replay(_) => Reproducers::default(),
            _ if config.is_sealed() && !has_started => Reproducers::default(),
            _ => investigate(launcher, &mut results).await,
        };
        Self {
            config: launcher.config.clone(),
            results,
            transcript,
            reproducers: if config.is_sealed() { reproducers.sealed() } else { reproducers },
            outcome: launcher.shut_down().await.and(outcome),
            has_started,
            has_token: launcher.http.as_ref().is_some_and(|server| server.token.is_some()),
            sessions: launcher.counts.sessions.get(),
            requests: launcher.counts.requests.get(),
        }
    }

    pub fn failed(config: &RunConfig, reason: CannotTest) -> Self {
        let (results, transcript, reproducers, has_started, has_token, sessions, requests) =
            Default::default();
        let (config, outcome) = (Rc::new(config.clone()), Err(reason));
        Self {
            config,
            results,
            transcript,
            reproducers,
            outcome,
            has_started,
            has_token,
            sessions,
            requests,
        }
    }

    /// For live launches that follow this sealed pass.
    pub fn passing_on(&self, live: &RunConfig) -> RunConfig {
        let mut config = live.clone();
        config.session.secrets = self.config.session.secrets.clone();
        config
    }

    /// Adds the `live` pass that followed this sealed one, and `tried` what that left.
    pub fn add_live(&mut self, live: Self, tried: &LiveNeed) {
        Rc::make_mut(&mut self.config).session.secrets = live.config.session.secrets.clone();
        self.results.add_live(live.results, tried);
        self.transcript.sessions.extend(live.transcript.sessions);
        self.reproducers.extend(live.reproducers);
        self.outcome = self.outcome.clone().and(live.outcome);
        self.has_token |= live.has_token;
        self.sessions += live.sessions;
        self.requests += live.requests;
    }
}

/// Starts the server and greets it, and no more. Returns how long it took to answer.
pub async fn start_once(config: &RunConfig) -> Option<Duration> {
    let began = tokio::time::Instant::now();
    let launcher = Launcher::new(config.clone()).await.ok()?;
    let only = config.settings.revision.unwrap_or(Revision::NEWEST_HANDSHAKE);
    let outcome = launcher.open(LaunchSpec::new(Greeting::usual(only))).await;
    let has_answered = outcome.as_ref().err().is_none_or(|it| it.how == Failure::Refused);
    let took = has_answered.then(|| began.elapsed());
    if let Ok(opened) = outcome {
        closing::close(opened.connection).await;
    }
    launcher.shut_down().await.ok().and(took)
}
