//! Driving a server: its sessions, the probes of a check, and the investigation of findings.

mod budget;
mod check;
mod client;
mod config;
mod connection;
mod fuzz;
mod investigate;
mod knowledge;
mod launcher;
mod plan;
mod play;
mod probes;
mod replay;
mod scratch;
pub mod settings;
mod tally;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::judge::{Conclusion, Results};
use mcp_conform_suite::report::{CannotTest, Finding, Server};
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;

use self::config::RunConfig;
use self::investigate::investigate;
use self::launcher::Launcher;
use self::settings::Settings;
use crate::monitor::Monitor;
use crate::reproducers::Reproducers;
use crate::server::{Target, installed};

pub enum Job {
    Check,
    Fuzz { duration: Duration },
    Replay(Vec<Script>),
}

#[derive(Default)]
pub struct Tested {
    pub server: Server,
    pub findings: Vec<Finding>,
    pub observations: BTreeMap<String, u64>,
    pub sessions: u64,
    pub requests: u64,
    /// Why a reproducer that was asked for could not be written.
    pub lost_reproducer: Option<String>,
}

impl Tested {
    pub fn untested(label: Option<String>, reason: CannotTest) -> Self {
        Self {
            server: Server { label, untested: Some(reason), ..Server::default() },
            ..Self::default()
        }
    }
}

pub async fn test(
    target: &Target,
    job: &Job,
    settings: &Settings,
    secrets: &Secrets,
    monitor: &Monitor,
) -> Tested {
    monitor.set_status("starting the server".to_owned());
    let launcher =
        async { Launcher::new(RunConfig::new(target, settings, secrets, monitor)?).await };
    let launcher = match launcher.await {
        Ok(launcher) => &Rc::new(launcher),
        Err(reason) => {
            let mut tested = Tested::untested(target.label.clone(), reason);
            tested.server.transport = target.access.transport();
            return tested;
        }
    };
    let (mut results, outcome) = match job {
        Job::Check => check::check(launcher).await,
        Job::Fuzz { duration } => fuzz::fuzz(launcher, *duration).await,
        Job::Replay(scripts) => replay::replay(launcher, scripts).await,
    };
    let outcome = outcome.and(write_transcript(&mut results, settings));
    let reproducers = match job {
        Job::Replay(_) => Reproducers::default(),
        _ => investigate(launcher, &mut results).await,
    };
    let outcome = launcher.shut_down().await.and(outcome);

    let config = &launcher.config;
    let sdk = results.sdk(&|package| installed::version(target.launch()?, package, ""));
    let Conclusion { mut server, mut findings, observations } =
        results.conclude(config.session.transport, &config.policy);
    // A server whose tools do not work must not pass.
    if !matches!(job, Job::Replay(_)) {
        let (unlisted, unusable) = (results.unlisted_tools(), results.unusable_tools());
        (server.unusable, server.unusable_in_shard) = match settings.shard {
            Some(_) => (unlisted, unusable),
            None => (unlisted.or(unusable), None),
        };
    }
    drop(results);
    findings.iter_mut().for_each(|finding| sdk.annotate(finding));
    config.scratch.mask_name(&mut findings);
    let folder = settings.reproducers.as_ref();
    let lost_reproducer =
        folder.and_then(|it| reproducers.write(it, target, &config.session.secrets, &mut findings));
    config.scratch.mask_name(&mut server);
    (server.sdk, server.label, server.untested) = (sdk.name(), target.label.clone(), outcome.err());
    // The caller knows nothing of a token that this run obtained.
    if launcher.http.as_ref().is_some_and(|server| server.token.is_some()) {
        config.session.secrets.mask_server(&mut server, &mut findings);
    }
    let (sessions, requests) = (launcher.counts.sessions.get(), launcher.counts.requests.get());
    Tested { server, findings, observations, sessions, requests, lost_reproducer }
}

fn write_transcript(results: &mut Results, settings: &Settings) -> Result<(), CannotTest> {
    let Some(path) = &settings.transcript else { return Ok(()) };
    std::fs::write(path, results.take_transcript(settings.revision).to_string())
        .map_err(|error| CannotTest::new(format!("cannot write {}: {error}", path.display())))
}
