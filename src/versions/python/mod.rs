//! A virtual environment for each release of a PyPI package.

mod installer;
mod requirements;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcp_conform_suite::report::CannotTest;
use serde::Deserialize;

use self::installer::Installer;
pub use self::installer::releases;
use self::requirements::Requirements;
use super::environment::{Environment, Order, UNDATED, prefer};
use super::tool::{Command, text};

/// Reads what `witness.py` wrote down while the server ran.
pub struct Witness {
    sdk: String,
    environment: PathBuf,
}

/// What `inventory.py` prints.
#[derive(Deserialize)]
struct Inventory {
    version: String,
    modules: Vec<String>,
    distributions: Vec<String>,
    library: PathBuf,
}

struct Venv<'a> {
    order: &'a Order<'a>,
    needs: Requirements,
    folder: PathBuf,
    python: PathBuf,
    /// Where the installer runs for the project's own needs, which may be relative paths.
    home: PathBuf,
    slot: &'a Path,
}

pub async fn build(order: &Order<'_>) -> Result<Environment> {
    let is_python = is_python(&order.launch.program);
    let base = order.launch.executable().filter(|_| is_python).or_else(installer::system_python);
    let needs = Requirements::of(order.project)?;
    let (slot, copy) = order.slot((&needs, &base)).await?;
    let folder = slot.path.join("venv");
    let programs = folder.join(if cfg!(windows) { "Scripts" } else { "bin" });
    let python = programs.join(format!("python{}", std::env::consts::EXE_SUFFIX));
    let home = order.project.home_in(&copy);
    let venv = Venv { order, needs, folder, python, home, slot: &slot.path };
    if !venv.python.exists() {
        // The interpreter that it was made from is gone.
        slot.spoil();
    }
    let fill = async || {
        order.project.copy_to(&copy)?;
        let mut outcome = Err(anyhow::anyhow!(installer::NO_PYTHON));
        for installer in Installer::available().await {
            outcome = venv.fill(&installer, base.as_deref()).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    };
    let notes = slot.provide(fill).await?;
    order.project.copy_to(&copy)?;

    let mut launch = order.project.relocate(order.launch, &copy);
    prefer(&mut launch, &programs, |folder| folder.with_file_name("pyvenv.cfg").exists());
    if is_python {
        launch.program = text(&venv.python);
    } else {
        // `uv run` would bring the environment back to the project's own pins.
        let folder = text(&venv.folder);
        launch
            .env
            .extend(["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"].map(|n| (n.into(), folder.clone())));
        launch.env.insert("UV_NO_SYNC".into(), "1".into());
    }
    let witness = Witness { sdk: order.sdk.name.clone(), environment: venv.folder };
    fs::write(witness.log(), "")?;
    Ok(Environment { launch, notes, witness: Some(witness), _slot: slot })
}

fn is_python(program: &str) -> bool {
    let name = Path::new(program).file_name().map(text).unwrap_or_default();
    let name =
        name.trim_end_matches(".exe").trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    matches!(name, "python" | "py")
}

impl Venv<'_> {
    /// First the SDK as of its release. The project's needs then change only what they must.
    async fn fill(&self, installer: &Installer, base: Option<&Path>) -> Result<Vec<String>> {
        let Order { sdk, version, with, .. } = self.order;
        let mut notes = Vec::new();
        _ = fs::remove_dir_all(&self.folder);
        installer.create(&self.folder, base, self.slot).await?;
        let pin = format!("{}{}=={version}", sdk.name, self.needs.extras(&sdk.name));
        let install = installer.install(&self.python, self.slot).arg(&pin);
        let is_dated = match installer.cutoff(&self.python, &pin, self.slot).await {
            Some(cutoff) => install.clone().args(["--exclude-newer", &cutoff]).run().await.is_ok(),
            None => false,
        };
        if !is_dated {
            install.args(with).run().await?;
            notes.push(UNDATED.to_owned());
        }

        let install = installer.install(&self.python, &self.home);
        let add = async |replaced: &[String]| {
            let (list, lines) = (self.slot.join("project.txt"), self.needs.without(replaced));
            if lines.is_empty() && with.is_empty() {
                return Ok(String::new());
            }
            fs::write(&list, lines.join("\n"))?;
            install.clone().arg(&pin).args(with).arg("-r").arg(list).run().await
        };
        let replaced = [std::slice::from_ref(&sdk.name), with].concat();
        if add(&replaced).await.is_err() {
            // A frozen list also pins what the SDK brings along, for one release of it.
            add(&[replaced, self.inventory().await?.distributions].concat()).await?;
            notes.push("the project's pins of the SDK's own dependencies had to give way".into());
        }
        if self.needs.package.is_some() {
            // The copy has no history to take a version from.
            let install = install.env("SETUPTOOLS_SCM_PRETEND_VERSION", "0");
            if let Err(error) = install.args(["--no-deps", "--editable", "."]).run().await {
                notes.push(format!("the project itself is not installed: {error}"));
            }
        }

        let Inventory { version, modules, library, .. } = self.inventory().await?;
        self.order.confirm(Some(&version))?;
        // This compiles the SDK, or the server's first start would look slow.
        let import = format!("import {}", modules.join(", "));
        _ = Command::new(&self.python, self.slot).args(["-I", "-c", &import]).run().await;
        fs::write(library.join("mcp_conform_witness.py"), include_str!("witness.py"))?;
        let modules = serde_json::to_string(&modules)?;
        let start = format!("import mcp_conform_witness; mcp_conform_witness.watch({modules})\n");
        fs::write(library.join("mcp_conform_witness.pth"), start)?;
        Ok(notes)
    }

    async fn inventory(&self) -> Result<Inventory> {
        let script = ["-I", "-c", include_str!("inventory.py"), &self.order.sdk.name];
        let printed = Command::new(&self.python, self.slot).args(script).run().await?;
        serde_json::from_str(&printed).context("cannot tell what is installed")
    }
}

impl Witness {
    fn log(&self) -> PathBuf {
        self.environment.join("imports.txt")
    }

    pub fn verify(&self) -> Result<(), CannotTest> {
        let (log, sdk) = (fs::read_to_string(self.log()).unwrap_or_default(), &self.sdk);
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let is_ours = |origin: &&str| {
            Path::new(origin)
                .parent()
                .is_some_and(|up| real(up).starts_with(real(&self.environment)))
        };
        match log.lines().find(|origin| !is_ours(origin)) {
            Some(origin) => {
                Err(CannotTest::new(format!("the server imported {sdk} from {origin}"))
                    .fix("That hides the installed release. Take it off PYTHONPATH, or rename it."))
            }
            None if log.is_empty() => Err(CannotTest::new(format!(
                "the server never imported {sdk} from the environment that was built for it"
            ))
            .fix("Name the package that it uses in --sdk, and start it as in `python server.py`.")),
            None => Ok(()),
        }
    }
}
