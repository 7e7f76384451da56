//! A virtual environment for each release of a PyPI package.

mod installer;
mod interpreter;
mod poetry;
mod requirements;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcp_conform_suite::report::CannotTest;
use serde::Deserialize;
use url::Url;

use self::installer::Installer;
pub use self::installer::{Tools, releases};
use self::interpreter::{Interpreter, PROGRAMS, is_python, python_in};
use self::requirements::{Origin, Requirements, manifest_in, name, without};
use super::cache::Filled;
use super::environment::{Environment, Order, Recipe, UNDATED, prefer};
use super::project::Project;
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
    copy: &'a Path,
    /// For the lists that the installer gets, and copies of what the project needs from elsewhere.
    scratch: PathBuf,
    own: &'a Option<Interpreter>,
}

pub async fn build(order: &Order<'_>, recipe: &Recipe) -> Result<Environment> {
    let is_python = is_python(&order.launch.program);
    let tools @ Tools { interpreter: own, pip } = Tools::of(recipe).await?;
    let needs = tools.needs_of(order.project, &order.sdk.name)?;
    let (mut slot, copy) = order.slot((&needs, own)).await?;
    let (folder, scratch) = (slot.path.join("venv"), slot.temporary("scratch"));
    let (programs, python) = (folder.join(PROGRAMS), python_in(&folder));
    let home = order.project.home_in(&copy);
    let venv = Venv { order, needs, folder, python, home, copy: &copy, scratch, own };
    if !venv.python.exists() {
        // The interpreter that it was made from is gone.
        slot.spoil();
    }
    let fill = async || {
        order.project.copy_to(&copy)?;
        let mut outcome = Err(anyhow::anyhow!(installer::NO_PYTHON));
        for installer in Installer::suited_to(&venv.needs, pip.as_ref()).await? {
            outcome = venv.fill(&installer).await;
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
    Ok(Environment { launch, notes, witness: Some(witness), slot })
}

impl Venv<'_> {
    /// First the SDK as of its release. The project's needs then change only what they must.
    async fn fill(&self, installer: &Installer) -> Result<Filled> {
        let Order { sdk, version, with, .. } = self.order;
        let mut notes = Vec::new();
        _ = fs::remove_dir_all(&self.folder);
        fs::create_dir_all(&self.scratch)?;
        let base = self.own.as_ref().map(|own| &*own.path);
        installer.create(&self.folder, base, &self.scratch).await?;
        let pin = format!("{}{}=={version}", sdk.name, self.needs.extras(&sdk.name));
        let pinned = self.write_list("sdk.txt", &[&self.needs.indexes[..], &[pin]].concat())?;
        let install =
            installer.install(&self.python, &self.home, &self.needs).arg("-r").arg(&pinned);
        let is_dated = match installer.cutoff(&self.python, &pinned, &self.home).await {
            Some(cutoff) => install.clone().args(["--exclude-newer", &cutoff]).run().await.is_ok(),
            None => false,
        };
        if !is_dated {
            install.clone().args(with).run().await?;
            notes.push(UNDATED.to_owned());
        }

        let replaced = [std::slice::from_ref(&sdk.name), with].concat();
        let origins = self.origins(&replaced)?;
        let has_local_packages =
            !self.needs.uv_sources.is_empty() || origins.iter().any(|it| it.contains("@ file:"));
        let origins = self.write_list("origins.txt", &origins)?;
        let add = async |replaced: &[String]| {
            let mut add = install.clone().args(with).arg("-c").arg(&origins);
            let mut lines = without(&self.needs.lines, replaced);
            let declared = without(&self.needs.declared, replaced);
            if self.needs.uv_sources.is_empty() {
                lines.extend(declared);
            } else if self.home.join("pyproject.toml").exists() {
                add = add.arg("-r").arg(self.write_manifest(declared)?);
            }
            add.arg("-r").arg(self.write_list("project.txt", &lines)?).run().await
        };
        if add(&replaced).await.is_err() {
            // A frozen list also pins what the SDK brings along, for one release of it.
            add(&[replaced, self.inventory().await?.distributions].concat()).await?;
            notes.push("the project's pins of the SDK's own dependencies had to give way".into());
        }
        if self.needs.package.is_some() {
            self.order.project.copy_to(self.copy)?;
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
        _ = Command::new(&self.python, &self.scratch).args(["-I", "-c", &import]).run().await;
        fs::write(library.join("mcp_conform_witness.py"), include_str!("witness.py"))?;
        let modules = serde_json::to_string(&modules)?;
        let start = format!("import mcp_conform_witness; mcp_conform_witness.watch({modules})\n");
        fs::write(library.join("mcp_conform_witness.pth"), start)?;
        Ok(Filled { notes, has_local_packages })
    }

    fn write_list(&self, name: &str, lines: &[String]) -> Result<PathBuf> {
        let path = self.scratch.join(name);
        fs::write(&path, lines.join("\n"))?;
        Ok(path)
    }

    /// Constraints under which no index is asked for a package that the user has from elsewhere.
    fn origins(&self, replaced: &[String]) -> Result<Vec<String>> {
        let installed = self.own.iter().flat_map(|own| &own.origins);
        let mut origins: BTreeMap<_, _> =
            installed.map(|(package, it)| (name(package), it)).collect();
        origins.extend(self.needs.origins.iter().map(|(package, it)| (package.clone(), it)));
        let located = self.needs.all().filter(|line| line.contains('@'));
        for package in replaced.iter().chain(&self.needs.uv_sources).chain(located) {
            origins.remove(&name(package));
        }
        let constraint = |(package, origin): (String, &Origin)| {
            let is_needed = self.needs.all().any(|line| name(line) == package);
            Ok(match origin {
                Origin::Url(url) => format!("{package} @ {url}"),
                Origin::Path(path)
                    if is_needed || self.order.project.place(path, self.copy).is_some() =>
                {
                    let url = Url::from_file_path(self.copy_of(&package, path)?).ok();
                    format!("{package} @ {}", url.context("the cache has no absolute path")?)
                }
                // It is not worth a copy, and is refused if it is needed after all.
                Origin::Path(_) => format!("{package}<0"),
            })
        };
        origins.into_iter().map(constraint).collect()
    }

    /// Building a package writes into its folder, so that must not be the user's.
    fn copy_of(&self, package: &str, path: &Path) -> Result<PathBuf> {
        ensure!(
            path.exists(),
            "`{package}` is to come from {}, which is not there",
            path.display()
        );
        if let Some(copied) = self.order.project.place(path, self.copy).filter(|it| it.exists()) {
            return Ok(copied);
        }
        if !path.is_dir() {
            return Ok(path.to_owned());
        }
        let copy = self.scratch.join(name(package));
        Project::of_folder(path)?.copy_to(&copy)?;
        Ok(copy)
    }

    /// Gives the copy's `pyproject.toml` these dependencies, for uv to take from their sources.
    fn write_manifest(&self, dependencies: Vec<String>) -> Result<PathBuf> {
        let home = &self.order.project.home;
        let mut manifest = manifest_in(home)?;
        let sources =
            ["tool", "uv", "sources"].iter().try_fold(&mut manifest, |it, key| it.get_mut(key));
        let sources =
            sources.and_then(toml::Value::as_table_mut).into_iter().flat_map(|it| it.iter_mut());
        for (package, source) in sources {
            if dependencies.iter().any(|line| name(line) == name(package))
                && let Some(toml::Value::String(path)) = source.get_mut("path")
            {
                *path = text(self.copy_of(package, &home.join(&path))?);
            }
        }
        if let Some(declared) =
            manifest.get_mut("project").and_then(|it| it.get_mut("dependencies"))
        {
            *declared = dependencies.into();
        }
        let path = self.home.join("pyproject.toml");
        fs::write(&path, toml::to_string(&manifest)?)?;
        Ok(path)
    }

    async fn inventory(&self) -> Result<Inventory> {
        let script = ["-I", "-c", include_str!("inventory.py"), &self.order.sdk.name];
        let printed = Command::new(&self.python, &self.scratch).args(script).run().await?;
        serde_json::from_str(&printed).context("cannot tell what is installed")
    }
}

impl Witness {
    pub fn log(&self) -> PathBuf {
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
