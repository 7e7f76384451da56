//! From options to a report: the servers to test, run side by side.

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Instant, SystemTime};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use mcp_conform_suite::report::{FORMAT, Report, Run, Severity, Verdict};
use mcp_conform_suite::secrets::Secrets;

use super::config::Tables;
use super::options::Options;
use super::signals::Interruption;
use super::unmatched;
use crate::monitor::Monitor;
use crate::repository;
use crate::run::settings::Settings;
use crate::run::{self, Job, Tested};
use crate::server::{Launch, Selection, Target, Unusable, host};
use crate::stderr;

/// More servers side by side would not fit the limit on memory, which they share.
const MOST_AT_ONCE: usize = 4;

pub struct Runner {
    pub selection: Selection,
    pub settings: Settings,
    pub secrets: Secrets,
}

pub struct Finished {
    pub report: Report,
    /// Why a reproducer that was asked for could not be written.
    pub lost_reproducer: Option<String>,
}

impl Runner {
    pub fn new(options: &Options, tables: &Tables) -> Result<Self> {
        let (options, variables) = super::variables::fill_in(options)?;
        let mut selection = options.target.select()?;
        selection.secrets.extend(variables);
        let settings = options.settings(tables)?;
        let secrets = selection.find_secrets(settings.reset.as_ref());
        Ok(Self { selection, settings, secrets })
    }

    /// Where the reproducers of `target` go. Each of several servers has a folder of its own.
    pub fn reproducers(&self, target: &Target) -> Option<PathBuf> {
        let folder = self.settings.reproducers.as_ref()?;
        Some(match &target.label {
            Some(label) if self.selection.servers.len() > 1 => {
                folder.join(label.replace(|c: char| !c.is_alphanumeric() && c != '-', "_"))
            }
            _ => folder.clone(),
        })
    }

    /// Tests every server, to the end or until a signal comes. The report holds no secret.
    pub async fn run(&self, job: &Job, interruption: &mut Interruption) -> Finished {
        for remark in &self.selection.remarks {
            stderr::note(remark);
        }
        let (started, clock) = (SystemTime::now(), Instant::now());
        let monitor = Monitor::new();
        let mut testing = pin!(monitor.show_progress_of(self.test_all(job, &monitor)));
        let (all, interrupted) = tokio::select! {
            all = &mut testing => (all, false),
            () = interruption.arrival() => {
                monitor.interrupt();
                (testing.await, true)
            }
        };
        let mut report = Report {
            format: FORMAT,
            verdict: Verdict::Untested,
            fail_on: Severity::Error,
            findings: self.selection.findings.clone(),
            fixed: Vec::new(),
            servers: Vec::new(),
            run: Run {
                version: env!("CARGO_PKG_VERSION").into(),
                command: command_name(job).into(),
                target: self.selection.description.clone(),
                directory: self.directory(),
                started: humantime::format_rfc3339_seconds(started).to_string(),
                seconds: clock.elapsed().as_millis() as f64 / 1000.0,
                seed: self.settings.seed,
                shard: self.settings.shard,
                interrupted,
                strict_success: true,
                ..Run::default()
            },
        };
        let lost = all.iter().find_map(|tested| tested.lost_reproducer.as_deref());
        let lost_reproducer = lost.map(|cause| self.secrets.mask(cause).into_owned());
        for tested in all {
            let label = tested.server.label.as_deref();
            report.findings.extend(tested.findings.into_iter().map(|f| f.labelled(label)));
            report.servers.push(tested.server);
            report.run.observations.push(tested.observations);
            report.run.sessions += tested.sessions;
            report.run.requests += tested.requests;
        }
        unmatched::note(&mut report.servers, &self.settings);
        report.findings.extend(host::collisions(&report.servers));
        self.secrets.mask_report(&mut report);
        report.conclude();
        Finished { report, lost_reproducer }
    }

    /// Where the files that the target names are.
    fn directory(&self) -> Option<String> {
        let named = self.selection.only().ok().filter(|target| target.label.is_none());
        let directory = named.and_then(Target::launch).map_or(".".into(), Launch::directory);
        let relative = repository::relative(&directory, &repository::root())?;
        Some(if relative.is_empty() { ".".into() } else { relative })
    }

    async fn test_all(&self, job: &Job, monitor: &Monitor) -> Vec<Tested> {
        let servers = &self.selection.servers;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Each server is launched several times side by side, and a starved one looks hung.
        let at_once =
            self.settings.jobs.unwrap_or((cores / 2).clamp(2, MOST_AT_ONCE)).min(servers.len());
        let jobs = self.settings.jobs.map(|jobs| jobs / at_once);
        let tests = servers.iter().enumerate().map(|(index, server)| async move {
            (index, self.test_one(server, job, jobs, monitor).await)
        });
        // Unordered, so that one slow server does not keep the others from starting.
        let mut all: Vec<_> = stream::iter(tests).buffer_unordered(at_once).collect().await;
        all.sort_by_key(|&(index, _)| index);
        all.into_iter().map(|(_, tested)| tested).collect()
    }

    async fn test_one(
        &self,
        server: &Result<Target, Unusable>,
        job: &Job,
        jobs: Option<usize>,
        monitor: &Monitor,
    ) -> Tested {
        match server {
            Ok(target) => {
                let reproducers = self.reproducers(target);
                let settings = Settings { jobs, reproducers, ..self.settings.clone() };
                run::test(target, job, &settings, &self.secrets, monitor).await
            }
            Err(Unusable { label, reason }) => Tested::untested(label.clone(), reason.clone()),
        }
    }
}

fn command_name(job: &Job) -> &'static str {
    match job {
        Job::Check => "check",
        Job::Fuzz { .. } => "fuzz",
        Job::Replay(_) => "replay",
    }
}
