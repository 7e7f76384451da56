//! Where reports go, and where stored ones come from.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use mcp_conform_suite::report::{Report, stored};
use tempfile::NamedTempFile;

use super::text::{self, Page};
use super::{Format, github};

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

/// Fails unless [`write_atomically`] could write to `path` now. It leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<()> {
    stage(path).map(drop).with_context(|| cannot_write(path))
}

/// Replaces the file in one step: a reader, or a crash, sees all of the old or all of the new.
pub fn write_atomically(path: &Path, contents: &str) -> Result<()> {
    let write = || -> Result<()> {
        let Some((mut staged, destination)) = stage(path)? else {
            return Ok(fs::write(path, contents)?);
        };
        staged.as_file_mut().write_all(contents.as_bytes())?;
        staged.as_file().sync_data()?;
        staged.persist(destination).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// An empty file beside the one that `path` leads to, or `None` for a pipe or a device, which must
/// not be replaced.
fn stage(path: &Path) -> Result<Option<(NamedTempFile, PathBuf)>> {
    let existing = fs::metadata(path).ok();
    let destination = match &existing {
        None => std::path::absolute(path)?,
        Some(metadata) if metadata.is_dir() => bail!("it is a folder"),
        Some(metadata) if !metadata.is_file() => return Ok(None),
        Some(_) => File::options().append(true).open(path).and_then(|_| path.canonicalize())?,
    };
    let folder = destination.parent().context("it names no file")?;
    if !folder.is_dir() {
        bail!("there is no folder {}", folder.display());
    }
    let create = |path: &Path| File::create_new(path);
    let staged = tempfile::Builder::new().prefix(".mcp-conform-").make_in(folder, create)?;
    if let Some(metadata) = existing {
        staged.as_file().set_permissions(metadata.permissions())?;
    }
    Ok(Some((staged, destination)))
}
