//! uv and pip, behind one face.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::interpreter::{Interpreter, system_python};
use super::requirements::Requirements;
use crate::versions::cache::{self, Filled, Slot};
use crate::versions::environment::Recipe;
use crate::versions::tool::{Command, cutoff};

pub enum Installer {
    Uv(PathBuf),
    /// The interpreter that has it.
    Pip(PathBuf),
}

/// The pip that the user would install with.
pub struct Pip {
    python: PathBuf,
    /// What `pip config list` prints.
    settings: String,
}

impl Pip {
    pub async fn find(own: Option<&Interpreter>) -> Result<Option<Self>> {
        let at = cache::folder("environments")?;
        for python in own.map(|own| own.path.clone()).into_iter().chain(system_python()) {
            if let Ok(settings) = pip(&python, &at).args(["config", "list"]).run().await {
                return Ok(Some(Self { python, settings }));
            }
        }
        Ok(None)
    }

    /// Where it looks for packages, as lines of a requirements file. uv reads those, but not pip's
    /// settings, and would take a private name from the public index.
    pub fn indexes(&self) -> Vec<String> {
        let values = |option: &str| {
            let lines = || self.settings.lines();
            let of = |section| {
                lines().rev().find_map(|it| it.strip_prefix(&format!("{section}.{option}=")))
            };
            let quoted =
                [":env:", "install", "global"].into_iter().find_map(of).unwrap_or_default();
            let words = quoted.trim_matches(['\'', '"']).replace("\\\\", "/").replace("\\n", " ");
            Vec::from_iter(words.split_whitespace().map(str::to_owned))
        };
        let options = ["index-url", "extra-index-url", "find-links"].into_iter();
        let lines = options
            .flat_map(|it| values(it).into_iter().map(move |value| format!("--{it} {value}")));
        let is_on =
            |value: &String| ["y", "yes", "t", "true", "on", "1"].contains(&&*value.to_lowercase());
        lines.chain(values("no-index").iter().any(is_on).then(|| "--no-index".to_owned())).collect()
    }
}

impl Installer {
    /// Those to try, best first. Only uv tells when a release was published, so pip fetches it
    /// where the user has none. pip is never left with a project whose sources only uv knows.
    pub async fn suited_to(needs: &Requirements, pip: Option<&Pip>) -> Result<Vec<Self>> {
        let (own_uv, pip) = (which::which("uv").ok(), pip.map(|pip| pip.python.clone()));
        let is_pip_enough =
            needs.uv_settings.is_empty() && (own_uv.is_none() || !needs.indexes.is_empty());
        let uv = match own_uv {
            Some(uv) => Ok(Self::Uv(uv)),
            None => fetch_uv(pip.as_ref().context(NO_PYTHON)?).await.map(Self::Uv),
        };
        Ok(match pip {
            Some(pip) if is_pip_enough => uv.into_iter().chain([Self::Pip(pip)]).collect(),
            _ => vec![uv.context("the project has settings for uv, which is not on PATH")?],
        })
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
    pub fn install(&self, python: &Path, at: &Path, needs: &Requirements) -> Command {
        match self {
            Self::Uv(uv) => {
                // uv would otherwise prefer an extra index, which may be the public one.
                let is_like_pip = needs.uv_settings.is_empty()
                    && needs.indexes.iter().any(|it| it.starts_with("--extra"));
                let install = Command::new(uv, at).args(["pip", "install", "-q", "--python"]);
                install
                    .arg(python)
                    .args(is_like_pip.then_some("--index-strategy=unsafe-best-match"))
            }
            Self::Pip(base) => pip(base, at)
                .arg("--python")
                .arg(python)
                .args(["install", "--quiet", "--no-user"])
                // What pip finds there would count as installed.
                .env("PYTHONPATH", ""),
        }
    }

    /// The moment as of which to choose the dependencies of the release in `list`, if the index has dates.
    pub async fn cutoff(&self, python: &Path, list: &Path, at: &Path) -> Option<String> {
        let Self::Uv(uv) = self else { return None };
        let compile = Command::new(uv, at).args(["pip", "compile", "--no-deps"]).arg(list);
        let compile = compile.args(["--format", "pylock.toml", "--python"]).arg(python);
        let lock: toml::Table = compile.run().await.ok()?.parse().ok()?;
        let package = lock.get("packages")?.get(0)?;
        let file =
            package.get("wheels").and_then(|wheels| wheels.get(0)).or(package.get("sdist"))?;
        cutoff(&file.get("upload-time")?.as_datetime()?.to_string())
    }
}

pub const NO_PYTHON: &str = "neither pip nor uv was found";

fn pip(python: &Path, at: &Path) -> Command {
    // Otherwise a module in the project could take the place of one of pip's.
    Command::new(python, at).env("PYTHONSAFEPATH", "1").args([
        "-m",
        "pip",
        "--disable-pip-version-check",
        "--no-input",
    ])
}

async fn fetch_uv(python: &Path) -> Result<PathBuf> {
    let slot = Slot::take("uv", ()).await?;
    let install =
        pip(python, &slot.path).args(["install", "--quiet", "--no-user", "--target", "."]);
    let install = install.args(["--only-binary", ":all:", "uv"]);
    slot.provide(async || install.run().await.map(|_| Filled::default())).await?;
    Ok(which::which_in("uv", Some(slot.path.join("bin")), &slot.path)?)
}

/// Those that the server's Python can run. pip leaves out yanked ones. uv cannot list, but it can
/// run pip.
pub async fn releases(name: &str, recipe: Option<&Recipe>) -> Result<Vec<String>> {
    let (mut at, mut options) = (cache::folder("environments")?, Vec::new());
    let mut own = None;
    if let Some(Recipe { launch, project, .. }) = recipe {
        let indexes = Requirements::of(project, name)?.indexes;
        options.extend(indexes.iter().flat_map(|line| line.split_whitespace()).map(str::to_owned));
        (own, at) = (Interpreter::of(launch, &project.home).await?, project.home.clone());
    }
    options.push(match &own {
        Some(own) => format!("--python-version={}", own.version),
        None => "--ignore-requires-python".to_owned(),
    });
    let pythons = own.map(|own| own.path).into_iter().chain(system_python());
    let own = pythons.map(|python| pip(&python, &at));
    let borrowed =
        which::which("uv").ok().map(|uv| Command::new(uv, &at).args(["tool", "run", "pip"]));
    let mut listing = Err(anyhow::anyhow!(NO_PYTHON));
    for pip in own.chain(borrowed) {
        listing = pip.args(["index", "versions", name]).args(&options).run().await;
        if listing.is_ok() {
            break;
        }
    }
    let listing = listing?;
    let line = listing.lines().find_map(|line| line.strip_prefix("Available versions: "));
    Ok(line.context("pip named no version")?.split(", ").map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::Pip;

    #[test]
    fn the_most_particular_setting_of_pip_holds() {
        let settings = ":env:.index-url='https://a.invalid'\nglobal.index-url='https://b.invalid'\n\
                        global.no-index='false'\ninstall.find-links='\\n/one\\n/two'";
        let lines = Pip { python: "python".into(), settings: settings.into() }.indexes();
        assert_eq!(
            lines,
            ["--index-url https://a.invalid", "--find-links /one", "--find-links /two"]
        );
    }
}
