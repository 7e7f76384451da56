//! What `matrix` and `bisect` share: checking the server on one version after another.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{CannotTest, Report, Severity, waiver};

use super::config::Tables;
use super::options::{Options, severity};
use super::runner::Runner;
use super::signals::Interruption;
use crate::atomic_file;
use crate::escape;
use crate::render::{self, versions::Format};
use crate::run::Job;
use crate::server::Access;
use crate::versions::environment::{Environment, Recipe};
use crate::versions::{PLACEHOLDER, Package, Stage, Trial, Untested};

#[derive(Args, Debug)]
#[command(next_help_heading = "Versions")]
pub struct TrialOptions {
    /// The package to vary: pypi:NAME, npm:NAME or cargo:NAME. Or put {version} in the command
    #[arg(long, value_name = "PACKAGE")]
    pub sdk: Option<Package>,

    /// Also install this package or pin, as in "pydantic<2.13" or zod@3; repeatable
    #[arg(long, value_name = "SPEC")]
    with: Vec<String>,

    #[command(flatten)]
    pub options: Options,

    /// The least severity that fails a version
    #[arg(long, value_name = "SEVERITY", default_value = "error", value_parser = severity())]
    #[arg(help_heading = "Result", hide_short_help = true)]
    fail_on: Severity,

    /// What goes to stdout
    #[arg(long, value_enum, default_value = "text", help_heading = "Result")]
    pub format: Format,

    /// Also write the result, as .json, .md or .txt
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath, help_heading = "Result")]
    pub report: Vec<PathBuf>,

    /// Write each version's whole report into this folder, as VERSION.json
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Result")]
    #[arg(hide_short_help = true)]
    save: Option<PathBuf>,
}

pub struct Trials<'a> {
    given: &'a TrialOptions,
    tables: &'a Tables,
    /// There is none where the command itself chooses the version.
    pub recipe: Option<Recipe>,
    interruption: Interruption,
    pub is_interrupted: bool,
}

impl<'a> Trials<'a> {
    /// Refuses wrong usage before anything is installed.
    pub fn new(given: &'a TrialOptions, tables: &'a Tables) -> Result<Self> {
        let mut options = given.options.clone();
        let is_templated = fill_in(&mut options, "0");
        let runner = Runner::new(&options, tables)?;
        options.run.check_writable_paths()?;
        ensure!(options.run.shard.is_none(), "--shard would hide differences; leave it out");
        let launch = runner.selection.only()?.launch();
        let recipe = match (&given.sdk, launch) {
            _ if is_templated => {
                ensure!(
                    given.with.is_empty(),
                    "with {PLACEHOLDER} nothing is installed; drop --with"
                );
                None
            }
            (Some(sdk), Some(launch)) => Some(Recipe::new(sdk, &given.with, launch)?),
            (Some(_), None) => {
                bail!("a running server keeps its SDK; add the --cmd that starts it")
            }
            (None, _) => bail!(
                "name the package to vary, as in --sdk pypi:mcp, or put {PLACEHOLDER} in the command"
            ),
        };
        for spec in &given.with {
            ensure!(!spec.starts_with('-') && !spec.is_empty(), "--with takes a package or a pin");
        }
        for folder in [&given.save, &options.run.reproducers].into_iter().flatten() {
            (std::fs::create_dir_all(folder))
                .with_context(|| format!("cannot write to {}", folder.display()))?;
            atomic_file::check_writable(&folder.join("0.json"))?;
        }
        let interruption = Interruption::listen()?;
        Ok(Self { given, tables, recipe, interruption, is_interrupted: false })
    }

    /// Fails when the user interrupts, after which it must not be called again. Each version's
    /// reproducers go into a folder of its own in `scripts`.
    pub async fn test(
        &mut self,
        version: &str,
        focus: &[String],
        scripts: Option<&Path>,
    ) -> Result<Trial> {
        let mut options = self.given.options.clone();
        fill_in(&mut options, version);
        let mut runner = Runner::new(&options, self.tables)?;
        runner.settings.focus = focus.iter().filter_map(|id| Rule::from_id(id)).collect();
        runner.settings.reproducers = scripts.map(|folder| folder.join(version));
        runner.settings.reproducers.iter().try_for_each(std::fs::create_dir_all)?;
        let mut trial = self.run(&mut runner, version).await.context("interrupted")?;
        let mask = |text: &mut String| *text = runner.secrets.mask(text).into_owned();
        trial.notes.iter_mut().for_each(mask);
        match (&mut trial.outcome, &self.given.save) {
            (Err(Untested { reason, .. }), _) => {
                mask(&mut reason.cause);
                reason.evidence.iter_mut().for_each(|excerpt| mask(&mut excerpt.text));
            }
            (Ok(report), Some(folder)) => {
                let path = folder.join(format!("{version}.json"));
                render::write_report(&path, &render::json(report)?)?;
            }
            (Ok(_), None) => {}
        }
        Ok(trial)
    }

    async fn run(&mut self, runner: &mut Runner, version: &str) -> Option<Trial> {
        let trial = |outcome, notes| Some(Trial { version: version.to_owned(), outcome, notes });
        let mut environment = None;
        if let Some(recipe) = &self.recipe {
            self.progress("preparing", version);
            let built = tokio::select! {
                built = recipe.build(version) => Some(built),
                () = self.interruption.arrival() => None,
            };
            self.is_interrupted = built.is_none();
            match built? {
                Ok(built) => environment = Some(built),
                Err(reason) => {
                    return trial(Err(Untested { stage: Stage::Install, reason }), Vec::new());
                }
            }
        }
        for (target, built) in runner.selection.servers.iter_mut().flatten().zip(&environment) {
            match &mut target.access {
                Access::Stdio(launch) => *launch = built.launch.clone(),
                Access::Http { launch, .. } => *launch = Some(built.launch.clone()),
            }
        }
        runner.settings.writable.extend(environment.as_ref().and_then(Environment::log));
        self.progress("checking", version);
        let mut report = runner.run(&Job::Check, &mut self.interruption).await.report;
        self.is_interrupted = report.run.interrupted;
        report.fail_on = self.given.fail_on;
        waiver::apply(&mut report, &self.tables.overrides);
        report.conclude();
        let verified = self.verify(&report, version, environment.as_ref());
        let outcome = verified.map_err(|reason| Untested { stage: Stage::Verify, reason });
        if runner.settings.reproducers.is_some() {
            environment.iter_mut().for_each(Environment::keep);
        }
        let notes = environment.map(|built| built.notes).unwrap_or_default();
        if self.is_interrupted { None } else { trial(outcome.map(|()| report), notes) }
    }

    /// Fails if a server that could be tested ran on anything but `version`.
    fn verify(
        &self,
        report: &Report,
        version: &str,
        built: Option<&Environment>,
    ) -> Result<(), CannotTest> {
        let Some(server) = report.servers.iter().find(|server| server.untested.is_none()) else {
            return Ok(());
        };
        built.map_or(Ok(()), Environment::verify)?;
        let Some(sdk) = &self.given.sdk else { return Ok(()) };
        match server.sdk.as_ref().and_then(|seen| seen.strip_prefix(&format!("{sdk} "))) {
            Some(seen) if sdk.number(seen).is_ok() && !sdk.is_same(seen, version) => {
                Err(CannotTest::new(format!("the server ran on {} {seen}", sdk.name)))
            }
            _ => Ok(()),
        }
    }

    fn progress(&self, action: &str, version: &str) {
        let name = self.given.sdk.as_ref().map_or("version", |sdk| &sdk.name);
        _ = writeln!(std::io::stderr(), "{action:>10} {name} {}", escape::line(version));
    }
}

/// Puts `version` for the placeholder, and tells whether there was one.
fn fill_in(options: &mut Options, version: &str) -> bool {
    let target = &mut options.target;
    let mut cwd = target.cwd.as_ref().and_then(|cwd| cwd.to_str()).map(str::to_owned);
    let lists = target.words.iter_mut().chain(&mut target.env);
    let mut was_there = false;
    for text in lists.chain(&mut target.cmd).chain(&mut target.url).chain(&mut cwd) {
        was_there |= text.contains(PLACEHOLDER);
        *text = text.replace(PLACEHOLDER, version);
    }
    target.cwd = cwd.map(PathBuf::from).or(target.cwd.take());
    was_there
}
