//! Where reports go, and where stored ones come from.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcp_conform_suite::report::{Report, stored};

use super::text::{self, Page};
use super::{Format, github, ours};
use crate::atomic_file::{self, check_writable, write_atomically};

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
            let format = Format::of_path(path)?;
            check_replaceable(path).map(|()| (path.clone(), format))
        };
        Ok(Self { stdout, files: paths.iter().map(file).collect::<Result<_>>()? })
    }

    /// Refuses to write over a file that the command reads, even a report of ours.
    pub fn sparing(self, input: &Path, role: &str) -> Result<Self> {
        let is_input = self.files.iter().any(|(path, _)| atomic_file::is_same(path, input));
        ensure!(!is_input, "{} is {role}, so --report must name another file", input.display());
        Ok(self)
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
            .map(|(path, format)| write_report(path, &render(*format, Page::for_file())?));
        let stdout = std::iter::once_with(|| print(&render(self.stdout, Page::for_stdout())?));
        let failures = files.chain(stdout).filter_map(Result::err);
        let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
        if failures.is_empty() { Ok(()) } else { bail!(failures.join("; ")) }
    }
}

fn check_replaceable(path: &Path) -> Result<()> {
    ensure!(
        atomic_file::is_replaceable(path, ours::is_report),
        "cannot write {}: it holds something other than a report of mcp-conform; name another \
         file, or delete it",
        path.display()
    );
    Ok(())
}

/// Writes a report, but not over a file of the user's, such as one that came up during the run.
pub fn write_report(path: &Path, rendered: &str) -> Result<()> {
    check_replaceable(path).and_then(|()| write_atomically(path, rendered))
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
