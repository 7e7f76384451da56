//! `report`: renders a stored report again, or the shards of one run as a whole.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use mcp_conform_suite::report::{Severity, merge};

use super::baseline::BaselineFile;
use super::options::severity;
use super::signals::Interruption;
use crate::atomic_file;
use crate::render::{self, Format, Outputs};

#[derive(Args, Debug)]
pub struct ReportArgs {
    /// One JSON report, or that of each shard of a run
    #[arg(required = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,

    /// What goes to stdout
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Also write a report, in the format of its extension
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    report: Vec<PathBuf>,

    /// The least severity that fails [default: that of the stored run]
    #[arg(long, value_name = "SEVERITY", value_parser = severity())]
    fail_on: Option<Severity>,

    /// A file of known findings, which don't fail
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    baseline: Option<PathBuf>,

    /// Write the findings to the baseline, so that they count as known
    #[arg(long)]
    update_baseline: bool,
}

pub fn run(args: &ReportArgs) -> Result<ExitCode> {
    let baseline = BaselineFile::open(args.baseline.as_deref(), args.update_baseline)?;
    let mut outputs = Outputs::prepare(args.format, &args.report)?;
    for path in args.files.iter().chain(&args.baseline) {
        outputs = outputs.sparing(path, "read by this command")?;
    }
    for path in args.files.iter().filter(|_| args.update_baseline) {
        let is_baseline = args.baseline.as_ref().is_some_and(|it| atomic_file::is_same(it, path));
        ensure!(
            !is_baseline,
            "{} is the report, so --baseline must name another file",
            path.display()
        );
    }
    let part = |path: &PathBuf| Ok((path.display().to_string(), render::load(path)?));
    let mut report = merge::merge(args.files.iter().map(part).collect::<Result<_>>()?)?;
    report.fail_on = args.fail_on.unwrap_or(report.fail_on);
    Interruption::listen()?.delay();
    let updated = baseline.apply(&mut report, &[]);
    outputs.write(&report).and(updated)?;
    Ok(super::exit_code(report.verdict))
}
