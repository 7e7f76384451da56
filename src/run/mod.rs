//! Driving a server: sessions, the units of a check, and the investigation of findings.

mod bench;
mod check;
mod client;
mod closing;
mod complete;
mod connection;
mod fuzz;
mod inbox;
mod investigate;
mod knowledge;
mod leeway;
pub mod monitor;
pub mod nap;
mod opening;
mod over_http;
mod pace;
mod play;
mod replay;
mod reset;
mod role;
pub mod settings;
mod traffic;
mod transcript;
mod units;
mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use mcp_conform_suite::judge::Conclusion;
use mcp_conform_suite::report::{Finding, Server};
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;

use crate::server::{Target, installed};
use bench::Bench;
use monitor::Monitor;
use settings::Settings;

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

pub async fn test(
    target: &Target,
    job: &Job,
    settings: &Settings,
    secrets: &Secrets,
    monitor: &Monitor,
) -> Tested {
    let mut bench = match Bench::new(target, settings, secrets, monitor) {
        Ok(bench) => bench,
        Err(reason) => {
            let server = Server { untested: Some(reason), ..Server::default() };
            return Tested { server, ..Tested::default() };
        }
    };
    let reached = bench.reach().await;
    let outcome = match job {
        _ if reached.is_err() => reached,
        Job::Fuzz { duration } => fuzz::fuzz(&bench, *duration).await,
        Job::Check => check::check(&bench).await,
        Job::Replay(scripts) => replay::replay(&bench, scripts).await,
    };
    if !matches!(job, Job::Replay(_)) {
        bench.examine_lock().await;
    }
    let mut record = bench.record.take();
    let outcome = outcome.and(transcript::write(&mut record, settings));
    let mut reproducers = investigate::Reproducers::default();
    if !matches!(job, Job::Replay(_)) {
        record.settle(settings.revision);
        reproducers = investigate::investigate(&bench, &mut record).await;
    }
    let outcome = bench.leave().await.and(outcome);
    let installed = |package: &str| installed::version(target.launch()?, package, "");
    let sdk = record.sdk(&installed);
    let Conclusion { mut server, mut findings, observations } =
        record.conclude(bench.config.transport, &bench.policy);
    drop(record);
    findings.iter_mut().for_each(|finding| sdk.annotate(finding));
    let lost_reproducer = reproducers.write(&bench, &mut findings);
    bench.disguise_scratch(&mut findings);
    bench.disguise_scratch(&mut server);
    let mut tested = Tested {
        server: Server {
            sdk: sdk.name(),
            label: target.label.clone(),
            untested: outcome.err(),
            ..server
        },
        findings,
        observations,
        sessions: bench.sessions.get(),
        requests: bench.requests.get(),
        lost_reproducer,
    };
    // The caller knows nothing of a token that this run obtained.
    if bench.site.as_ref().is_some_and(|site| site.token.is_some()) {
        bench.config.secrets.mask_server(&mut tested.server, &mut tested.findings);
    }
    tested
}
