//! The options that say how to test, and what to do with the result.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::report::{Severity, Shard};
use mcp_conform_suite::revision::Revision;
use serde_json::Value;

use super::config::Tables;
use super::limits::{self, Limit};
use super::target::TargetOptions;
use crate::render::Format;
use crate::run::settings::{SandboxMode, Settings};
use crate::server::Launch;

/// The seed of every command but `fuzz`, so that CI is repeatable.
const FIXED_SEED: u64 = 1;

/// What every command that starts a server takes. Each can also stand in mcp-conform.toml.
#[derive(Args, Clone, Debug)]
pub struct Options {
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub run: RunOptions,
    /// Only the library can set it.
    #[arg(skip)]
    pub transcript: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Run")]
pub struct RunOptions {
    /// Tools to call outside the sandbox, besides the read-only ones; repeatable
    #[arg(long, value_name = "all|none|GLOB")]
    pub call: Vec<String>,

    /// Whether the server runs in a sandbox, where every tool is called
    #[arg(long, value_name = "WHEN", value_enum, default_value_t, hide_short_help = true)]
    pub sandbox: SandboxMode,

    /// A new or empty file or folder that is really written from the sandbox; repeatable
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub allow_write: Vec<PathBuf>,

    /// Only this protocol revision [default: each that the server speaks]
    #[arg(long, value_name = "DATE", hide_short_help = true)]
    pub revision: Option<Revision>,

    /// How long a reply may take before it counts as lost
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    #[arg(hide_short_help = true)]
    pub timeout: Duration,

    /// The seed of generated input [default: fixed; fuzz draws one]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub seed: Option<u64>,

    /// How many sessions may be open at once
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub jobs: Option<NonZeroUsize>,

    /// Run only part I of N; `mcp-conform report` merges the parts
    #[arg(long, value_name = "I/N", value_parser = shard, hide_short_help = true)]
    pub shard: Option<Shard>,

    /// Write a script for each finding into this folder, for `mcp-conform replay`
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, hide_short_help = true)]
    pub reproducers: Option<PathBuf>,

    /// A command that resets the server's data between sessions outside the sandbox
    #[arg(long, value_name = "COMMAND", hide_short_help = true)]
    pub reset: Option<String>,

    /// The largest message that is read
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    #[arg(hide_short_help = true)]
    pub max_message_size: usize,

    /// The most items that are read of one list
    #[arg(long, value_name = "N", default_value = "100000", hide_short_help = true)]
    pub max_list_items: NonZeroUsize,

    /// Move a limit, such as memory=1GiB or list-pages=5000; repeatable
    #[arg(long, value_name = "NAME=VALUE", hide_short_help = true)]
    pub limit: Vec<Limit>,

    /// Read options from this file [default: ./mcp-conform.toml]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub config: Option<PathBuf>,

    /// Show the traffic and the server's stderr as they happen
    #[arg(long, short)]
    pub verbose: bool,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Result")]
pub struct ReportOptions {
    /// The least severity that fails the run
    #[arg(long, value_name = "SEVERITY", default_value = "error", value_parser = severity())]
    #[arg(hide_short_help = true)]
    pub fail_on: Severity,

    /// What goes to stdout
    #[arg(long, value_enum, default_value_t, hide_short_help = true)]
    pub format: Format,

    /// Also write a report, in the format of its extension
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    pub report: Vec<PathBuf>,

    /// A file of known findings, which don't fail the run
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub baseline: Option<PathBuf>,

    /// Write this run's findings to the baseline, so that they count as known
    #[arg(long, hide_short_help = true)]
    pub update_baseline: bool,
}

impl RunOptions {
    /// A sealed server gets any arguments, so what it really writes must hold nothing to lose.
    pub fn check_writable_paths(&self) -> Result<()> {
        for path in self.allow_write.iter().filter(|_| self.sandbox != SandboxMode::Off) {
            let is_empty = match std::fs::metadata(path) {
                Ok(it) if it.is_dir() => path.read_dir().is_ok_and(|mut all| all.next().is_none()),
                Ok(it) => it.is_file() && it.len() == 0,
                Err(error) => error.kind() == std::io::ErrorKind::NotFound && !path.is_symlink(),
            };
            ensure!(
                is_empty,
                "--allow-write takes only what is missing or empty, since any tool may change it; \
                 move {} away first",
                path.display()
            );
        }
        Ok(())
    }
}

impl Options {
    pub fn settings(&self, tables: &Tables) -> Result<Settings> {
        let run = &self.run;
        ensure!(
            !["all", "none"].iter().all(|word| run.call.iter().any(|tools| tools == word)),
            "--call none cannot stand beside --call all"
        );
        let reset = run.reset.as_deref().map(Launch::parse).transpose();
        let (env, cwd) = (self.target.variables()?, self.target.cwd.clone());
        let (message_size, list_items) = (run.max_message_size, run.max_list_items.get());
        let limits = Limits { message_size, list_items, ..Limits::default() };
        Ok(Settings {
            call: run.call.clone(),
            sandbox: run.sandbox,
            writable: run.allow_write.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
            revision: run.revision,
            seed: run.seed.unwrap_or(FIXED_SEED),
            timeout: run.timeout,
            jobs: run.jobs.map(NonZeroUsize::get),
            shard: run.shard,
            reproducers: run.reproducers.clone(),
            transcript: self.transcript.clone(),
            focus: Vec::new(),
            examples: tables.examples.clone(),
            reset: reset.context("cannot use --reset")?.map(|reset| Launch { env, cwd, ..reset }),
            limits: limits::resolve(limits, run.timeout, &run.limit)?,
            verbose: run.verbose,
        })
    }
}

/// `500ms`, `30s` or `2m`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    let seconds = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    let duration = duration.context("write a time such as 500ms, 30s or 2m")?;
    ensure!(!duration.is_zero() && duration <= YEAR, "it must be above zero, and at most a year");
    Ok(duration)
}

pub fn size(text: &str) -> Result<usize> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit: usize = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        _ => bail!("the units are B, KiB, MiB and GiB"),
    };
    let bytes = number.trim().parse().ok().and_then(|number| unit.checked_mul(number));
    bytes.filter(|&bytes| bytes > 0).context("write a whole number above zero, such as 64MiB")
}

fn shard(text: &str) -> Result<Shard> {
    let parts = text.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
    match parts {
        Some((index, count)) if (1..=count).contains(&index) => Ok(Shard { index, count }),
        _ => Err(anyhow!("write a part from 1 to N and the number of parts, such as 1/4")),
    }
}

pub fn severity() -> impl TypedValueParser<Value = Severity> {
    PossibleValuesParser::new(["error", "warning", "advice"])
        .try_map(|name| serde_json::from_value(Value::String(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_with_their_units() {
        assert_eq!(duration("1.5").unwrap(), Duration::from_millis(1500));
        assert_eq!(duration("1m 30s").unwrap(), Duration::from_secs(90));
        assert_eq!(size("2 MiB").unwrap(), 2 << 20);
        assert_eq!(size("3kB").unwrap(), 3000);
        assert_eq!(shard("2/3").unwrap(), Shard { index: 2, count: 3 });
    }

    #[test]
    fn impossible_quantities_are_refused() {
        for text in ["", "0", "-1", "NaN", "1e300", "99999999999999999999GiB", "5 parsecs", "五"] {
            assert!(duration(text).is_err() && size(text).is_err(), "{text}");
        }
        for text in ["0/2", "3/2", "1", "1/0", "a/b"] {
            assert!(shard(text).is_err(), "{text}");
        }
    }
}
