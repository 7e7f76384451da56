//! The command line.

mod baseline;
mod bisect;
mod check;
pub mod config;
mod diff;
mod explain;
mod help;
mod init;
mod limits;
mod matrix;
pub mod options;
mod report;
pub mod runner;
pub mod signals;
pub mod target;
mod trials;
mod unmatched;
mod variables;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use mcp_conform_suite::report::Verdict;

use self::config::{ConfigFile, Tables};
use crate::stderr::complain;

/// Test a Model Context Protocol server against the specification.
#[derive(Debug, Parser)]
#[command(name = "mcp-conform", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    check: check::CheckArgs,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Choose the tools to call, and write mcp-conform.toml
    Init(init::InitArgs),
    /// Search for faults with a long generated run
    Fuzz(check::FuzzArgs),
    /// Run scripts: reproducers, or your own
    Replay(check::ReplayArgs),
    /// Compare two JSON reports; exit 1 on a regression
    Diff(diff::DiffArgs),
    /// Check a server on several versions of its SDK
    Matrix(matrix::MatrixArgs),
    /// Find the SDK release that brought a regression
    Bisect(bisect::BisectArgs),
    /// Render a stored report again, or merge shards
    Report(report::ReportArgs),
    /// Show a rule in full, or list all
    Explain(explain::ExplainArgs),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

/// Wrong usage, or a server that could not be tested.
const TROUBLE: u8 = 2;

pub fn main() -> ExitCode {
    main_with(std::env::args_os().collect(), None)
}

/// Runs the command line `words`. A check or a replay also writes its sessions to the file `transcript`.
pub fn main_with(words: Vec<OsString>, transcript: Option<PathBuf>) -> ExitCode {
    let outcome = parse(words).and_then(|(matches, tables)| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let tasks = tokio::task::LocalSet::new();
        let outcome = tasks.block_on(&runtime, run(&matches, &tables, transcript));
        drop(tasks);
        // A name lookup that still hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        complain(&error);
        ExitCode::from(TROUBLE)
    })
}

async fn run(
    matches: &ArgMatches,
    tables: &Tables,
    transcript: Option<PathBuf>,
) -> Result<ExitCode> {
    let mut cli = Cli::from_arg_matches(matches)?;
    match &mut cli.command {
        Some(Command::Replay(args)) => args.check.options.transcript = transcript,
        _ => cli.check.options.transcript = transcript,
    }
    let given = matches.subcommand().map_or(matches, |(_, given)| given);
    match cli.command {
        None => check::check(cli.check, tables).await,
        Some(Command::Init(args)) => init::run(args, given).await,
        Some(Command::Fuzz(args)) => check::fuzz(args, tables).await,
        Some(Command::Replay(args)) => check::replay(args, tables).await,
        Some(Command::Diff(args)) => diff::run(&args),
        Some(Command::Matrix(args)) => matrix::run(args, tables).await,
        Some(Command::Bisect(args)) => bisect::run(args, tables).await,
        Some(Command::Report(args)) => report::run(&args),
        Some(Command::Explain(args)) => explain::run(&args),
        Some(Command::Completions { shell }) => help::completions(shell, definition()),
        Some(Command::Man) => help::manual(definition()),
    }
}

fn definition() -> clap::Command {
    help::dress(Cli::command())
}

/// Reads the command line twice: first to learn which file it goes with, then with that file.
fn parse(typed: Vec<OsString>) -> Result<(ArgMatches, Tables)> {
    let (root, mut words) = (definition(), typed.clone());
    let first = root.clone().ignore_errors(true).get_matches_from(&words);
    let (command, given, position) = match first.subcommand() {
        Some((name, given)) => (root.find_subcommand(name), given, 2),
        None => (Some(&root), &first, 1),
    };
    let mut tables = Tables::default();
    if let Some(command) = command.filter(|command| config::reads_file(command))
        && let Some(file) = ConfigFile::find(given)?
    {
        words.splice(position..position, file.arguments(&root, command, given)?);
        tables = file.tables()?;
    }
    match root.clone().try_get_matches_from(words) {
        Ok(matches) => Ok((matches, tables)),
        Err(error) => help::refuse(error, &root, &typed),
    }
}

pub fn exit_code(verdict: Verdict) -> ExitCode {
    match verdict {
        Verdict::Pass => ExitCode::SUCCESS,
        Verdict::Fail => ExitCode::FAILURE,
        Verdict::Untested => ExitCode::from(TROUBLE),
    }
}
