//! The one flow of the check, `fuzz` and `replay`: from options to a written report.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueHint};
use mcp_conform_suite::report::Verdict;
use mcp_conform_suite::script::Script;

use super::baseline::BaselineFile;
use super::config::Tables;
use super::options::{Options, ReportOptions, duration};
use super::runner::{Finished, Runner};
use super::signals::{INTERRUPTED, Interruption};
use crate::atomic_file;
use crate::render::Outputs;
use crate::run::Job;
use crate::stderr;
use crate::text_file;

#[derive(Args, Debug)]
pub struct CheckArgs {
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    result: ReportOptions,
}

#[derive(Args, Debug)]
pub struct FuzzArgs {
    /// How long to run; Ctrl-C ends it sooner, with a report
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    duration: Duration,
    #[command(flatten)]
    check: CheckArgs,
}

#[derive(Args, Debug)]
pub struct ReplayArgs {
    /// The scripts to run, or folders of them
    #[arg(required = true, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    pub check: CheckArgs,
}

pub async fn check(args: CheckArgs, tables: &Tables) -> Result<ExitCode> {
    run(args, Job::Check, tables).await
}

pub async fn fuzz(mut args: FuzzArgs, tables: &Tables) -> Result<ExitCode> {
    // Short enough to type, and exact in any reader of JSON.
    let drawn = || RandomState::new().hash_one(()) >> 32;
    args.check.options.run.seed.get_or_insert_with(drawn);
    run(args.check, Job::Fuzz { duration: args.duration }, tables).await
}

pub async fn replay(args: ReplayArgs, tables: &Tables) -> Result<ExitCode> {
    let mut scripts = Vec::new();
    for path in &args.files {
        for file in script_files(path)? {
            let script = Script::parse(&text_file::read(&file)?);
            let script = script.map_err(|error| anyhow!("{}: {error}", file.display()))?;
            let is_empty = script.all_steps().next().is_none() && script.reproduces.is_none();
            ensure!(!is_empty, "{} has no steps", file.display());
            let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            scripts.push(Script { name, ..script });
        }
    }
    run(args.check, Job::Replay(scripts), tables).await
}

fn script_files(path: &Path) -> Result<Vec<PathBuf>> {
    let Ok(folder) = std::fs::read_dir(path) else { return Ok(vec![path.to_owned()]) };
    let mut files: Vec<_> = folder.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|end| end == "yaml" || end == "yml"));
    files.sort();
    ensure!(!files.is_empty(), "{} holds no .yaml script", path.display());
    Ok(files)
}

async fn run(args: CheckArgs, job: Job, tables: &Tables) -> Result<ExitCode> {
    let CheckArgs { options, result } = args;
    let runner = Runner::new(&options, tables)?;
    options.run.check_writable_paths()?;
    let baseline = BaselineFile::open(result.baseline.as_deref(), result.update_baseline)?;
    let mut outputs = Outputs::prepare(result.format, &result.report)?;
    if let Some(path) = &result.baseline {
        outputs = outputs.sparing(path, "the baseline")?;
    }
    for folder in runner.selection.servers.iter().flatten().filter_map(|t| runner.reproducers(t)) {
        std::fs::create_dir_all(&folder)
            .map_err(Into::into)
            .and_then(|()| atomic_file::check_writable(&folder.join("reproducer.yaml")))
            .with_context(|| format!("cannot write reproducers to {}", folder.display()))?;
    }
    if let Job::Fuzz { duration } = job {
        let (duration, seed) = (humantime::format_duration(duration), runner.settings.seed);
        stderr::note(&format!("fuzzing for {duration} with --seed {seed}"));
    }

    let mut interruption = Interruption::listen()?;
    let Finished { mut report, lost_reproducer } = runner.run(&job, &mut interruption).await;
    interruption.delay();
    report.fail_on = result.fail_on;
    let updated = baseline.apply(&mut report, &tables.overrides);
    let lost = lost_reproducer.map(|cause| anyhow!("a reproducer is missing: {cause}"));
    let failures = [updated.err(), lost];
    failures.iter().flatten().for_each(stderr::complain);
    outputs.write(&report)?;

    Ok(if failures.iter().any(Option::is_some) {
        ExitCode::from(super::TROUBLE)
    } else if report.run.interrupted && report.verdict == Verdict::Untested {
        ExitCode::from(INTERRUPTED)
    } else {
        super::exit_code(report.verdict)
    })
}
