//! The folder in which environments are kept from run to run.

use std::fs::{self, File, TryLockError};
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fnv::FnvHasher;

use crate::atomic_file::write_atomically;
use crate::stderr;

/// Marks a folder that backups leave out, and our own copies too.
pub const TAG: &str = "CACHEDIR.TAG";
const STAMP: &str = "ready.json";

/// A folder of the cache, which no other run uses while this exists.
pub struct Slot {
    pub path: PathBuf,
    lock: File,
    /// Copies of the user's files, which may hold secrets and do not stay.
    temporary: Vec<PathBuf>,
}

/// What came of filling a slot.
#[derive(Default)]
pub struct Filled {
    pub notes: Vec<String>,
    /// They may have changed by the next run, which therefore starts afresh.
    pub has_local_packages: bool,
}

/// Only its owner can read it, since the copy of a project may hold a `.env` file.
pub fn folder(name: &str) -> Result<PathBuf> {
    let named = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let system = named(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" })
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let root = named("MCP_CONFORM_CACHE").or_else(|| Some(system?.join("mcp-conform")));
    let folder = root.context("there is no home folder; set MCP_CONFORM_CACHE")?.join(name);
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    (builder.recursive(true).create(&folder))
        .and_then(|()| fs::write(folder.join(TAG), "Signature: 8a477f597d28d172789f06886806bc55\n"))
        .and_then(|()| std::path::absolute(&folder))
        .with_context(|| {
            format!("cannot write to the cache {}; set MCP_CONFORM_CACHE", folder.display())
        })
}

impl Slot {
    /// Waits for any other run that has it. `key` is all that its contents depend on.
    pub async fn take(name: &str, key: impl Hash) -> Result<Self> {
        let mut hasher = FnvHasher::default();
        key.hash(&mut hasher);
        let name = format!("{}-{:016x}", name.replace('@', "").replace('/', "-"), hasher.finish());
        let folder = folder("environments")?;
        let (lock, path) = (File::create(folder.join(format!("{name}.lock")))?, folder.join(name));
        let mut waited = false;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => {
                    return Err(error).context("cannot lock the cache");
                }
                Err(TryLockError::WouldBlock) if !std::mem::replace(&mut waited, true) => {
                    stderr::note(&format!("waiting for another run to leave {}", path.display()));
                }
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
            }
        }
        fs::create_dir_all(&path)?;
        Ok(Self { path, lock, temporary: Vec::new() })
    }

    /// The path of a file or folder that is removed when the slot is given up.
    pub fn temporary(&mut self, name: &str) -> PathBuf {
        self.temporary.push(self.path.join(name));
        self.path.join(name)
    }

    /// Lets a temporary folder stay, without the files in which secrets are kept by custom.
    pub fn keep(&mut self, name: &str) {
        let mut pending =
            Vec::from_iter(self.temporary.extract_if(.., |path| path.ends_with(name)));
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(entry.path());
                } else if name.starts_with('.') || name.ends_with(".env") {
                    self.temporary.push(entry.path());
                }
            }
        }
    }

    /// Runs `fill` in the emptied folder, unless an earlier run got to its end. Either way the
    /// result is its notes.
    pub async fn provide(&self, fill: impl AsyncFnOnce() -> Result<Filled>) -> Result<Vec<String>> {
        let stamp = self.path.join(STAMP);
        if let Some(notes) =
            fs::read(&stamp).ok().and_then(|json| serde_json::from_slice(&json).ok())
        {
            return Ok(notes);
        }
        fs::remove_dir_all(&self.path).and_then(|()| fs::create_dir(&self.path))?;
        let Filled { notes, has_local_packages } = fill().await?;
        if !has_local_packages {
            write_atomically(&stamp, &serde_json::to_string(&notes)?)?;
        }
        Ok(notes)
    }

    /// Makes the next [`Self::provide`] start afresh.
    pub fn spoil(&self) {
        _ = fs::remove_file(self.path.join(STAMP));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        for path in &self.temporary {
            _ = fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
        }
        // Closing is not enough while a forked child has the descriptor.
        _ = self.lock.unlock();
    }
}
