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
mod pass;
mod plan;
mod play;
mod probes;
mod protection;
mod replay;
mod scratch;
pub mod settings;
mod tally;

use std::collections::BTreeMap;
use std::time::Duration;

use mcp_conform_suite::judge::Conclusion;
use mcp_conform_suite::report::{CannotTest, Finding, Server};
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::transcript::Transcript;

use self::config::RunConfig;
use self::pass::Pass;
use self::settings::Settings;
use crate::monitor::Monitor;
use crate::server::{Target, installed};

#[derive(Clone)]
pub enum Job {
    Check,
    Fuzz { duration: Duration },
    Replay(Vec<Script>),
}

impl Job {
    /// What is left of it once this much time has gone into another pass.
    fn after(&self, spent: Duration) -> Self {
        match self {
            Self::Fuzz { duration } => Self::Fuzz { duration: duration.saturating_sub(spent) },
            whole => whole.clone(),
        }
    }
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
    let live = match RunConfig::new(target, settings, secrets, monitor) {
        Ok(config) => config,
        Err(reason) => return Tested::untested(target.label.clone(), reason),
    };
    let (pass, protection) = protection::run(&live, job).await;
    let Pass {
        config,
        results,
        transcript,
        reproducers,
        outcome,
        has_token,
        sessions,
        requests,
        ..
    } = pass;
    let outcome = outcome.and(write_transcript(&transcript, settings));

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
    server.protection = protection;
    config.scratch.mask_name(&mut server);
    (server.sdk, server.label, server.untested) = (sdk.name(), target.label.clone(), outcome.err());
    // The caller knows nothing of a token that this run obtained.
    if has_token {
        config.session.secrets.mask_server(&mut server, &mut findings);
    }
    Tested { server, findings, observations, sessions, requests, lost_reproducer }
}

fn write_transcript(transcript: &Transcript, settings: &Settings) -> Result<(), CannotTest> {
    let Some(path) = &settings.transcript else { return Ok(()) };
    std::fs::write(path, transcript.to_string())
        .map_err(|error| CannotTest::new(format!("cannot write {}: {error}", path.display())))
}
