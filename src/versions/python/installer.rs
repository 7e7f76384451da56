//! uv and pip, behind one face.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::versions::cache::Slot;
use crate::versions::tool::{Command, cutoff};

pub enum Installer {
    Uv(PathBuf),
    /// The interpreter that has it.
    Pip(PathBuf),
}

impl Installer {
    /// Those to try, best first. Only uv tells when a release was published, so pip fetches it
    /// where the user has none.
    pub async fn available() -> Vec<Self> {
        if let Ok(uv) = which::which("uv") {
            return vec![Self::Uv(uv)];
        }
        let Some(python) = system_python() else { return Vec::new() };
        let fetched = fetch_uv(&python).await.map(Self::Uv);
        fetched.into_iter().chain([Self::Pip(python)]).collect()
    }

    pub async fn create(&self, environment: &Path, python: Option<&Path>, at: &Path) -> Result<()> {
        let tool = match self {
            Self::Uv(uv) => Command::new(uv, at)
                .args(["venv", "--quiet", "--no-project"])
                .args(python.into_iter().flat_map(|python| [Path::new("--python"), python])),
            Self::Pip(base) => {
                Command::new(python.unwrap_or(base), at).args(["-m", "venv", "--without-pip"])
            }
        };
        tool.arg(environment).run().await.map(drop)
    }

    /// The command that installs for `python`, but for its requirements.
    pub fn install(&self, python: &Path, at: &Path) -> Command {
        match self {
            Self::Uv(uv) => {
                Command::new(uv, at).args(["pip", "install", "-q", "--python"]).arg(python)
            }
            Self::Pip(base) => pip(base, at)
                .arg("--python")
                .arg(python)
                .args(["install", "--quiet", "--no-user"])
                // What pip finds there would count as installed.
                .env("PYTHONPATH", ""),
        }
    }

    /// The moment as of which to choose the dependencies of `pin`, if the index has dates.
    pub async fn cutoff(&self, python: &Path, pin: &str, at: &Path) -> Option<String> {
        let Self::Uv(uv) = self else { return None };
        std::fs::write(at.join("sdk.in"), pin).ok()?;
        let compile = Command::new(uv, at).args(["pip", "compile", "sdk.in", "--no-deps"]);
        let compile = compile.args(["--format", "pylock.toml", "--python"]).arg(python);
        let lock: toml::Table = compile.run().await.ok()?.parse().ok()?;
        let package = lock.get("packages")?.get(0)?;
        let file =
            package.get("wheels").and_then(|wheels| wheels.get(0)).or(package.get("sdist"))?;
        cutoff(&file.get("upload-time")?.as_datetime()?.to_string())
    }
}

pub const NO_PYTHON: &str = "neither python3 nor uv is on PATH";

pub fn system_python() -> Option<PathBuf> {
    // On Windows `python3` mostly leads to the Microsoft Store, and so may `python`.
    let names = if cfg!(windows) { ["py", "python"] } else { ["python3", "python"] };
    names.into_iter().find_map(|name| which::which(name).ok())
}

fn pip(python: &Path, at: &Path) -> Command {
    Command::new(python, at).args(["-m", "pip", "--disable-pip-version-check", "--no-input"])
}

async fn fetch_uv(python: &Path) -> Result<PathBuf> {
    let slot = Slot::take("uv", ()).await?;
    // uv would not heed these settings, and would take private names from the public index.
    let settings = pip(python, &slot.path).args(["config", "list"]).run().await?;
    anyhow::ensure!(!settings.contains("index"), "pip is set to another index");
    let install =
        pip(python, &slot.path).args(["install", "--quiet", "--no-user", "--target", "."]);
    let install = install.args(["--only-binary", ":all:", "uv"]);
    slot.provide(async || install.run().await.map(|_| Vec::new())).await?;
    Ok(which::which_in("uv", Some(slot.path.join("bin")), &slot.path)?)
}

/// pip leaves out yanked releases. uv cannot list, but it can run pip.
pub async fn releases(name: &str) -> Result<Vec<String>> {
    let at = crate::versions::cache::folder("environments")?;
    let own = system_python().map(|python| pip(&python, &at));
    let borrowed =
        which::which("uv").ok().map(|uv| Command::new(uv, &at).args(["tool", "run", "pip"]));
    let mut listing = Err(anyhow::anyhow!(NO_PYTHON));
    for pip in own.into_iter().chain(borrowed) {
        listing = pip.args(["index", "versions", name]).run().await;
        if listing.is_ok() {
            break;
        }
    }
    let listing = listing?;
    let line = listing.lines().find_map(|line| line.strip_prefix("Available versions: "));
    Ok(line.context("pip named no version")?.split(", ").map(str::to_owned).collect())
}
