//! `report`: renders a stored report again, or the shards of one run as a whole.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueHint};
use mcp_conform_suite::report::{Severity, baseline, merge};

use super::options::severity;
use super::signals::Interruption;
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

    /// An earlier JSON report, whose findings don't fail
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    baseline: Option<PathBuf>,
}

pub fn run(args: &ReportArgs) -> Result<ExitCode> {
    let outputs = Outputs::prepare(args.format, &args.report)?;
    let part = |path: &PathBuf| Ok((path.display().to_string(), render::load(path)?));
    let mut report = merge::merge(args.files.iter().map(part).collect::<Result<_>>()?)?;
    report.fail_on = args.fail_on.unwrap_or(report.fail_on);
    if let Some(path) = &args.baseline {
        baseline::apply(&mut report, &render::load(path)?);
    }
    report.conclude();
    Interruption::listen()?.delay();
    outputs.write(&report)?;
    Ok(super::exit_code(report.verdict))
}
