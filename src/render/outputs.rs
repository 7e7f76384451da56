//! Where reports go, and where stored ones come from.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use mcp_conform_suite::report::{Report, stored};

use super::text::{self, Page};
use super::{Format, github};
use crate::atomic_file::{check_writable, write_atomically};

/// The outputs that the user asked for, known to be writable.
#[derive(Debug)]
pub struct Outputs {
    stdout: Format,
    files: Vec<(PathBuf, Format)>,
}

impl Outputs {
    /// Call it before the run, so that a bad path does not cost the run's results.
    pub fn prepare(stdout: Format, paths: &[PathBuf]) -> Result<Self> {
        let file = |path: &PathBuf| {
            check_writable(path)?;
            Ok((path.clone(), Format::of_path(path)?))
        };
        Ok(Self { stdout, files: paths.iter().map(file).collect::<Result<_>>()? })
    }

    pub fn write(&self, report: &Report) -> Result<()> {
        let outcome = self.write_each(|format, page| match format {
            Format::Text => Ok(text::report(report, page)),
            format => format.render(report),
        });
        if github::is_running_us() {
            github::publish(report, self.stdout != Format::Github);
        }
        outcome
    }

    /// Writes every output that can be written, and then names each that could not. The files
    /// come first, since a reader of stdout may never read on.
    pub(super) fn write_each(&self, render: impl Fn(Format, Page) -> Result<String>) -> Result<()> {
        let files = self
            .files
            .iter()
            .map(|(path, format)| write_atomically(path, &render(*format, Page::for_file())?));
        let stdout = std::iter::once_with(|| print(&render(self.stdout, Page::for_stdout())?));
        let failures = files.chain(stdout).filter_map(Result::err);
        let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
        if failures.is_empty() { Ok(()) } else { bail!(failures.join("; ")) }
    }
}

/// Reads a stored report.
pub fn load(path: &Path) -> Result<Report> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    stored::parse(&bytes).map_err(|problem| anyhow!("{} {problem}", path.display()))
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no failure.
pub fn print(rendered: &str) -> Result<()> {
    // The page has already chosen whether to use colour. This only prepares a Windows console.
    let mut stdout = anstream::AutoStream::always(io::stdout().lock());
    match stdout.write_all(rendered.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}
