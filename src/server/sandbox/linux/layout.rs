//! What the keeper is told of the sandbox that it is to make.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::server::own_variables;
use crate::server::sandbox::Options;

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// The folders in which the server is likely to write, with no link on the way to them.
    pub places: BTreeSet<PathBuf>,
    /// Of `--allow-write`, what exists and what does not.
    pub writable: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
    pub disk: usize,
    pub processes: usize,
    /// Paths are reported from these.
    pub directory: PathBuf,
    pub home: Option<PathBuf>,
}

impl Layout {
    pub fn of(options: &Options) -> Self {
        let launch = options.launch;
        let inherited = own_variables().filter(|_| launch.inherit_env).map(|(_, value)| value);
        let given = launch.words().map(str::to_owned).chain(launch.env.values().cloned());
        let usual = ["/tmp", "/var/tmp", options.scratch].map(str::to_owned);
        let directory = resolve(&launch.directory());
        let mut places = BTreeSet::from([directory.clone()]);
        // A path may follow an option, be one of a list, or end a URL such as `sqlite:///data/db`.
        for text in inherited.chain(given).chain(usual) {
            let paths = text.split(['=', ':', ',']).filter(|part| part.contains('/'));
            places.extend(paths.map(|path| nearest_folder(&directory.join(path))));
        }
        let writable = Vec::from_iter(options.writable.iter().map(|path| resolve(path)));
        places.extend(writable.iter().map(|path| nearest_folder(path)));
        places.retain(|place| place.parent().is_some() && place.to_str().is_some());
        let home = launch.variable("HOME").map(|home| resolve(home.as_ref()));
        let (disk, processes) = (options.limits.disk, options.limits.processes);
        Self { places, writable, missing: Vec::new(), disk, processes, directory, home }
    }

    /// An earlier launch may have made what was missing.
    pub fn as_of_now(&self) -> Self {
        let (writable, missing) = self.writable.iter().cloned().partition(|path| path.exists());
        Self { writable, missing, ..self.clone() }
    }

    /// Whether a folder leads to one of the places, or lies in one.
    pub fn concerns(&self, folder: &Path) -> bool {
        self.places.iter().any(|place| place.starts_with(folder) || folder.starts_with(place))
    }

    /// A path as the report shows it.
    pub fn shorten(&self, path: &Path) -> String {
        let from_home = || Some(Path::new("~").join(path.strip_prefix(self.home.as_ref()?).ok()?));
        let short = path.strip_prefix(&self.directory).ok().map(Path::to_owned).or_else(from_home);
        short.as_deref().unwrap_or(path).to_string_lossy().into_owned()
    }
}

/// The path without links, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|start| {
        let rest = path.strip_prefix(start).ok()?;
        Some(PathBuf::from_iter(start.canonicalize().ok()?.iter().chain(rest)))
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

fn nearest_folder(path: &Path) -> PathBuf {
    let path = resolve(path);
    resolve(path.ancestors().find(|it| it.is_dir()).unwrap_or(&path))
}
