//! Writing a file so that nobody sees half of it, and nothing of the user's is lost.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

const LARGEST_OF_OURS: u64 = 512 << 20;

/// Fails unless [`write_atomically`] could write to `path` now. It leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<()> {
    stage(path).map(drop).with_context(|| cannot_write(path))
}

/// Whether writing to `path` loses nothing: it is missing, empty or no regular file, or `is_ours`
/// says so of its text.
pub fn is_replaceable(path: &Path, is_ours: impl FnOnce(&str) -> bool) -> bool {
    let mut bytes = Vec::new();
    let read = |file: File| file.take(LARGEST_OF_OURS).read_to_end(&mut bytes);
    if path.is_file() && File::open(path).and_then(read).is_err() {
        return false;
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    text.trim().is_empty() || is_ours(&text)
}

/// Whether two paths lead to one regular file, or would once it is written.
pub fn is_same(one: &Path, other: &Path) -> bool {
    let place = |path: &Path| match path.canonicalize() {
        Ok(path) => path.is_file().then_some(path),
        Err(_) => {
            let path = std::path::absolute(path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        }
    };
    place(one).is_some_and(|one| Some(one) == place(other))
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
