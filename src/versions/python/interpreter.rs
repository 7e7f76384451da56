//! The user's own Python: the one that runs the server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use url::Url;

use super::requirements::Origin;
use crate::server::Launch;
use crate::versions::tool::{Command, text};

pub const PROGRAMS: &str = if cfg!(windows) { "Scripts" } else { "bin" };

#[derive(Hash)]
pub struct Interpreter {
    pub path: PathBuf,
    pub version: String,
    /// Where it got the distributions that came from no index.
    pub origins: BTreeMap<String, Origin>,
}

/// What `origins.py` prints.
#[derive(Deserialize)]
struct Printed {
    version: String,
    origins: BTreeMap<String, DirectUrl>,
}

/// The record of PEP 610.
#[derive(Deserialize)]
struct DirectUrl {
    url: String,
    subdirectory: Option<String>,
    vcs_info: Option<Commit>,
}

#[derive(Deserialize)]
struct Commit {
    vcs: String,
    commit_id: String,
}

impl Interpreter {
    /// `None` where there is only uv, which then chooses one.
    pub async fn of(launch: &Launch, home: &Path) -> Result<Option<Self>> {
        let program = launch.executable();
        let own = program.clone().filter(|_| is_python(&launch.program));
        let environments = program.iter().filter_map(|it| it.parent()?.parent());
        let around = home.ancestors().map(|folder| folder.join(".venv"));
        let mut environments = environments.map(Path::to_owned).chain(around);
        let near = environments.find(|it| it.join("pyvenv.cfg").exists()).map(|it| python_in(&it));
        let Some(path) = own.or(near.filter(|it| it.exists())).or_else(system_python) else {
            return Ok(None);
        };
        let script = ["-I", "-c", include_str!("origins.py")];
        let printed = Command::new(&path, home).args(script).run().await?;
        let Printed { version, origins } =
            serde_json::from_str(&printed).context("cannot tell what is installed")?;
        let origins = origins.into_iter().map(|(name, it)| (name, it.origin())).collect();
        Ok(Some(Self { path, version, origins }))
    }
}

impl DirectUrl {
    fn origin(self) -> Origin {
        let Self { url, subdirectory, vcs_info } = self;
        let address = match (vcs_info, Url::parse(&url).ok().and_then(|it| it.to_file_path().ok()))
        {
            (Some(Commit { vcs, commit_id }), _) => format!("{vcs}+{url}@{commit_id}"),
            (None, Some(path)) if path.is_dir() => {
                return Origin::Path(path.join(subdirectory.unwrap_or_default()));
            }
            _ => url,
        };
        Origin::url(address, subdirectory.as_deref())
    }
}

pub fn python_in(environment: &Path) -> PathBuf {
    environment.join(PROGRAMS).join(format!("python{}", std::env::consts::EXE_SUFFIX))
}

pub fn is_python(program: &str) -> bool {
    let name = Path::new(program).file_name().map(text).unwrap_or_default();
    let name =
        name.trim_end_matches(".exe").trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    matches!(name, "python" | "py")
}

pub fn system_python() -> Option<PathBuf> {
    // On Windows `python3` mostly leads to the Microsoft Store, and so may `python`.
    let names = if cfg!(windows) { ["py", "python"] } else { ["python3", "python"] };
    names.into_iter().find_map(|name| which::which(name).ok())
}
