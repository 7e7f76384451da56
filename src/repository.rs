//! The user's repository, from whose root code scanning and annotations name files.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the repository that holds `folder`.
pub fn root_of(folder: &Path) -> Option<PathBuf> {
    folder.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned)
}

/// The root of the one that we run in, or else the working directory.
pub fn root() -> PathBuf {
    let here = resolved(Path::new("."));
    // A checkout on a runner without Git has no `.git`.
    let workspace = env::var_os("GITHUB_WORKSPACE").map(|path| resolved(Path::new(&path)));
    root_of(&here).or(workspace.filter(|workspace| here.starts_with(workspace))).unwrap_or(here)
}

/// `path` from `root`, with `/` between its parts, if it lies there.
pub fn relative(path: &Path, root: &Path) -> Option<String> {
    let path = resolved(path);
    let names: Option<Vec<_>> =
        path.strip_prefix(root).ok()?.iter().map(|it| it.to_str()).collect();
    Some(names?.join("/"))
}

pub fn resolved(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}
