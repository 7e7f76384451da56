//! What Python compiled to start the first launch. Compiling it in each would take seconds.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::{beneath, entries};

pub const FOLDER: &str = "__pycache__";

type Files = Vec<(PathBuf, Vec<u8>)>;

#[derive(Clone, Default)]
pub struct Bytecode(Arc<OnceLock<Files>>);

impl Bytecode {
    /// Takes the files in `folders` of the `layer`, unless that has been done.
    pub fn keep(&self, layer: &Path, folders: &[PathBuf]) {
        self.0.get_or_init(|| {
            // From outside, a link in a sandbox leads to the user's own files.
            let has_no_link = |folder: &&PathBuf| {
                let is_plain = |parent: &Path| parent.canonicalize().is_ok_and(|it| it == parent);
                !folder.is_symlink() && folder.parent().is_some_and(is_plain)
            };
            let files =
                folders.iter().filter(has_no_link).flat_map(|folder| entries(layer, folder));
            let files = files.filter(|file| !file.is_symlink() && beneath(layer, file).is_file());
            files
                .filter_map(|file| Some((file.clone(), fs::read(beneath(layer, &file)).ok()?)))
                .collect()
        });
    }

    /// Puts them in a sandbox in which nothing has run yet. Python makes any that is missing.
    pub fn restore(&self, root: &Path) {
        let files = self.0.get().map_or(&[][..], Vec::as_slice);
        for of_folder in files.chunk_by(|(one, _), (other, _)| one.parent() == other.parent()) {
            _ = fs::create_dir(beneath(root, of_folder[0].0.parent().unwrap_or(root)));
            for (file, bytes) in of_folder {
                _ = fs::write(beneath(root, file), bytes);
            }
        }
    }
}
