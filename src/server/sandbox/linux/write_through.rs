//! Paths of `--allow-write` that were missing when a launch began. Only what exists can be mounted,
//! and we cannot tell whether a file or a folder is meant. So we copy out what the server makes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::{beneath, entries};

pub struct WriteThrough {
    root: PathBuf,
    paths: Vec<PathBuf>,
    /// How many bytes of each file have been copied.
    copied: HashMap<PathBuf, u64>,
}

impl WriteThrough {
    pub fn new(root: PathBuf, paths: Vec<PathBuf>) -> Self {
        Self { root, paths, copied: HashMap::new() }
    }

    /// Appends the new lines of each log, to which other launches may be adding too.
    pub fn copy_lines(&mut self) {
        self.copy(false);
    }

    /// Also copies the files that are no logs.
    pub fn copy_all(&mut self) {
        self.copy(true);
    }

    fn copy(&mut self, is_last: bool) {
        let mut paths = self.paths.clone();
        while let Some(path) = paths.pop() {
            let Ok(metadata) = fs::symlink_metadata(beneath(&self.root, &path)) else { continue };
            if metadata.is_dir() {
                _ = fs::create_dir_all(&path);
                paths.extend(entries(&self.root, &path));
            } else if metadata.is_file() && self.copied.get(&path) != Some(&metadata.len()) {
                _ = self.copy_file(&path, is_last);
            }
        }
    }

    fn copy_file(&mut self, path: &Path, is_last: bool) -> io::Result<()> {
        let copied = self.copied.entry(path.to_owned()).or_default();
        let (mut file, mut new) = (File::open(beneath(&self.root, path))?, Vec::new());
        file.seek(SeekFrom::Start(*copied))?;
        file.read_to_end(&mut new)?;
        let is_log = new.ends_with(b"\n") && str::from_utf8(&new).is_ok();
        if !is_log && !is_last {
            return Ok(());
        }
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        if !is_log && *copied == 0 {
            return fs::write(path, new);
        }
        *copied += new.len() as u64;
        File::options().create(true).append(true).open(path)?.write_all(&new)
    }
}
