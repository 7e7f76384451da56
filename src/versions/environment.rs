//! The server's command, moved into an environment that holds one release of its SDK.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mcp_conform_suite::report::CannotTest;
use tokio::sync::OnceCell;

use super::cache::Slot;
use super::project::Project;
use super::tool::text;
use super::{PLACEHOLDER, Package, Registry, cargo, node, python};
use crate::server::Launch;

const COPY: &str = "project";

/// What all environments of one command have in common.
pub struct Recipe {
    sdk: Package,
    with: Vec<String>,
    pub(super) launch: Launch,
    pub(super) project: Project,
    pub(super) python: OnceCell<python::Tools>,
}

/// One environment to build.
pub(super) struct Order<'a> {
    pub sdk: &'a Package,
    pub version: &'a str,
    pub with: Vec<String>,
    pub launch: &'a Launch,
    pub project: &'a Project,
}

pub struct Environment {
    pub launch: Launch,
    pub notes: Vec<String>,
    pub(super) witness: Option<python::Witness>,
    /// Held while the server runs, so that another run does not replace its files.
    pub(super) slot: Slot,
}

impl Recipe {
    pub fn new(sdk: &Package, with: &[String], launch: &Launch) -> Result<Self> {
        let project = Project::of(launch, sdk.registry)?;
        Ok(Self {
            sdk: sdk.clone(),
            with: with.to_vec(),
            launch: launch.clone(),
            project,
            python: OnceCell::new(),
        })
    }

    pub async fn build(&self, version: &str) -> Result<Environment, CannotTest> {
        let Self { sdk, launch, project, .. } = self;
        let with = self.with.iter().map(|spec| spec.replace(PLACEHOLDER, version)).collect();
        let order = Order { sdk, version, with, launch, project };
        let built = match sdk.registry {
            Registry::Pypi => python::build(&order, self).await,
            Registry::Npm => node::build(&order).await,
            Registry::Cargo => cargo::build(&order).await,
        };
        built.map_err(|error| CannotTest {
            cause: format!("{error:#}"),
            ..error.downcast().unwrap_or_default()
        })
    }
}

impl Environment {
    /// Lets the copy of the project stay, for a reproducer to be played on.
    pub fn keep(&mut self) {
        self.slot.keep(COPY);
    }

    /// An empty file that the server has to write for [`Self::verify`].
    pub fn log(&self) -> Option<PathBuf> {
        self.witness.as_ref().map(python::Witness::log)
    }

    /// Once the server has run: fails unless it loaded the SDK from here.
    pub fn verify(&self) -> Result<(), CannotTest> {
        self.witness.as_ref().map_or(Ok(()), python::Witness::verify)
    }
}

impl Order<'_> {
    /// The slot for this order, and the place of the project's copy in it. `needs` is what the
    /// project asks to have installed.
    pub async fn slot(&self, needs: impl std::hash::Hash) -> Result<(Slot, PathBuf)> {
        let key = (env!("CARGO_PKG_VERSION"), self.sdk, &self.with, &self.project.home, needs);
        let mut slot = Slot::take(&format!("{}-{}", self.sdk.name, self.version), key).await?;
        let copy = slot.temporary(COPY);
        Ok((slot, copy))
    }

    pub fn confirm(&self, installed: Option<&str>) -> Result<()> {
        let Self { sdk, version, .. } = self;
        anyhow::ensure!(
            installed.is_some_and(|installed| sdk.is_same(installed, version)),
            "{} {version} was asked for, but the server gets {}",
            sdk.name,
            installed.unwrap_or("none")
        );
        Ok(())
    }
}

pub(super) const UNDATED: &str =
    "its dependencies are today's, since they could not be chosen as of its release";

/// Puts `programs` first on the server's PATH. A program that the command takes from the user's own
/// folder of that kind is taken from there too.
pub(super) fn prefer(launch: &mut Launch, programs: &Path, is_users_own: impl Fn(&Path) -> bool) {
    let program = launch.directory().join(&launch.program);
    if program.parent().is_some_and(is_users_own) {
        launch.program = program.file_name().map(text).unwrap_or_default();
    }
    let path = launch.variable("PATH").unwrap_or_default();
    let folders = std::iter::once(programs.to_owned()).chain(std::env::split_paths(&path));
    launch.set_variable("PATH", Some(text(std::env::join_paths(folders).unwrap_or(path))));
}
