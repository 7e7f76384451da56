//! uv and pip, behind one face.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Context, Result};
use url::Url;

use super::interpreter::{Interpreter, system_python};
use super::requirements::Requirements;
use crate::versions::cache::{self, Filled, Slot};
use crate::versions::environment::Recipe;
use crate::versions::project::Project;
use crate::versions::tool::{Command, cutoff};

pub enum Installer {
    Uv(PathBuf),
    /// The interpreter that has it.
    Pip(PathBuf),
}

/// What the user runs and installs the server with.
pub struct Tools {
    pub interpreter: Option<Interpreter>,
    pub pip: Option<Pip>,
}

impl Tools {
    pub async fn of(recipe: &Recipe) -> Result<&Self> {
        let find = async || {
            let interpreter = Interpreter::of(&recipe.launch, &recipe.project.home).await?;
            Ok(Self { pip: Pip::find(interpreter.as_ref()).await?, interpreter })
        };
        recipe.python.get_or_try_init(find).await
    }

    /// What the project needs, with the indexes that pip is set to.
    pub fn needs_of(&self, project: &Project, sdk: &str) -> Result<Requirements> {
        let mut needs = Requirements::of(project, sdk)?;
        needs.add_indexes(self.pip.iter().flat_map(Pip::indexes).collect());
        Ok(needs)
    }
}

/// The pip that the user would install with.
pub struct Pip {
    python: PathBuf,
    /// What `pip config list` prints.
    settings: String,
}

impl Pip {
    async fn find(own: Option<&Interpreter>) -> Result<Option<Self>> {
        let at = cache::folder("environments")?;
        for python in own.map(|own| own.path.clone()).into_iter().chain(system_python()) {
            if let Ok(settings) = pip(&python, &at).args(["config", "list"]).run().await {
                return Ok(Some(Self { python, settings }));
            }
        }
        Ok(None)
    }

    /// The value that `pip install` has for an option. To pip, an empty one is not set.
    fn setting(&self, option: &str) -> Option<String> {
        [":env:", "install", "global"].into_iter().find_map(|section| {
            let start = format!("{section}.{option}=");
            let quoted = self.settings.lines().rev().find_map(|it| it.strip_prefix(&start))?;
            Some(unquoted(quoted)).filter(|value| !value.is_empty())
        })
    }

    /// Where it looks for packages, as lines of a requirements file. uv reads those, but not pip's
    /// settings, and would take a private name from the public index.
    fn indexes(&self) -> Vec<String> {
        let line = |option: &str, place: &str| format!("--{option} {}", as_one_word(place));
        let mut lines = Vec::from_iter(self.setting("index-url").map(|it| line("index-url", &it)));
        for option in ["extra-index-url", "find-links"] {
            // pip splits a list at any white space, and heeds no quotes.
            let list = self.setting(option).unwrap_or_default();
            lines.extend(list.split_whitespace().map(|place| line(option, place)));
        }
        let is_on =
            |it: String| ["y", "yes", "t", "true", "on", "1"].contains(&&*it.to_lowercase());
        lines.extend(self.setting("no-index").is_some_and(is_on).then(|| "--no-index".to_owned()));
        lines
    }
}

/// The text of a string that Python's `repr` wrote.
fn unquoted(quoted: &str) -> String {
    let mut letters = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default().chars();
    let next = || match letters.next()? {
        '\\' => letters.next().map(|it| if "nrt".contains(it) { ' ' } else { it }),
        letter => Some(letter),
    };
    std::iter::from_fn(next).collect()
}

/// In a requirements file, pip takes a space, a quote or a backslash as a shell does.
fn as_one_word(place: &str) -> String {
    let place = Url::from_file_path(place).map_or(place.trim().into(), String::from);
    let place = place.replace(MAIN_SEPARATOR, "/");
    if place.contains("://") {
        place.replace(' ', "%20").replace('\'', "%27")
    } else {
        shell_words::quote(&place).into_owned()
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
    // Otherwise a module in the project could take the place of one of pip's, and a pip that is set
    // to be quiet would list no settings and no releases.
    Command::new(python, at).env("PYTHONSAFEPATH", "1").env("PIP_QUIET", "0").args([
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
    let without_project;
    let Tools { interpreter, pip: own } = match recipe {
        Some(recipe) => {
            let tools = Tools::of(recipe).await?;
            // `pip index` does not read the settings of `pip install`.
            for line in tools.needs_of(&recipe.project, name)?.indexes {
                options.extend(shell_words::split(&line).context("an index has an open quote")?);
            }
            at.clone_from(&recipe.project.home);
            tools
        }
        None => {
            without_project = Tools { interpreter: None, pip: Pip::find(None).await? };
            &without_project
        }
    };
    options.push(match interpreter {
        Some(interpreter) => format!("--python-version={}", interpreter.version),
        None => "--ignore-requires-python".to_owned(),
    });
    let own = own.iter().map(|own| pip(&own.python, &at));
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
                        global.no-index='false'\ninstall.find-links='\\none\\ttwo three'";
        assert_eq!(
            indexes(settings),
            "--index-url https://a.invalid|--find-links one|--find-links two|--find-links three"
        );
    }

    #[test]
    fn an_empty_setting_hides_no_index() {
        let settings = ":env:.index-url=''\nglobal.index-url='https://b.invalid'";
        assert_eq!(indexes(settings), "--index-url https://b.invalid");
    }

    #[test]
    #[cfg(unix)]
    fn a_path_stays_one_word() {
        let settings = r#"global.index-url="/Jo's wheels/a\\new""#;
        assert_eq!(indexes(settings), "--index-url file:///Jo%27s%20wheels/a%5Cnew");
    }

    fn indexes(settings: &str) -> String {
        Pip { python: "python".into(), settings: settings.into() }.indexes().join("|")
    }
}
