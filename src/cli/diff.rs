//! `diff`: what changed between two stored reports.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, ValueHint};
use mcp_conform_suite::diff::diff;
use mcp_conform_suite::report::{Report, Severity};

use super::options::severity;
use crate::render::{self, text::Page};

#[derive(Args, Debug)]
pub struct DiffArgs {
    /// The earlier JSON report
    #[arg(value_hint = ValueHint::FilePath)]
    old: PathBuf,

    /// The later JSON report
    #[arg(value_hint = ValueHint::FilePath)]
    new: PathBuf,

    /// What goes to stdout
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// The least severity at which a new finding is a regression [default: that of the later run]
    #[arg(long, value_name = "SEVERITY", value_parser = severity())]
    fail_on: Option<Severity>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: &DiffArgs) -> Result<ExitCode> {
    let load = |path: &PathBuf| {
        let report = render::load(path)?;
        let name = path.display();
        ensure!(
            !report.run.interrupted,
            "{name} is untested, since its run was interrupted; run it again"
        );
        Ok(report)
    };
    let (old, mut new) = (load(&args.old)?, load(&args.new)?);
    let tested = |report: &Report| report.servers.iter().any(|server| server.untested.is_none());
    ensure!(
        tested(&old) || tested(&new),
        "neither run could test its server, so there is nothing to compare"
    );
    new.fail_on = args.fail_on.unwrap_or(new.fail_on);
    let diff = diff(&old, &new);
    render::print(&match args.format {
        Format::Text => render::diff::text(&old, &new, &diff, Page::for_stdout()),
        Format::Json => render::json(&diff)?,
    })?;
    Ok(if diff.regression { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
