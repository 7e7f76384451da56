//! The packages that a Node project takes from the user's disk. No registry may be asked for them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dunce::canonicalize;
use serde_json::{Map, Value};
use wildcard::Wildcard;

use crate::text_file;
use crate::versions::project::Project;
use crate::versions::tool::text;
use crate::versions::workspace;

pub const TABLES: [&str; 4] =
    ["peerDependencies", "devDependencies", "dependencies", "optionalDependencies"];

pub struct LocalPackages<'a> {
    sdk: &'a str,
    /// The folders of the workspace's members, by name.
    members: BTreeMap<String, PathBuf>,
    /// Where the copies go.
    store: PathBuf,
    /// The copy of each folder.
    copies: BTreeMap<PathBuf, PathBuf>,
}

impl<'a> LocalPackages<'a> {
    pub fn new(project: &Project, sdk: &'a str, store: PathBuf) -> Self {
        let mut members = BTreeMap::new();
        if let Some(root) = &project.workspace {
            let globs = workspace::npm_members(root);
            for file in project.files_named("package.json") {
                let folder = file.parent().unwrap_or(root);
                let Ok(inside) = folder.strip_prefix(root) else { continue };
                let inside = text(inside).replace('\\', "/");
                let matches = |glob: &String| {
                    Wildcard::new(glob.as_bytes()).is_ok_and(|it| it.is_match(inside.as_bytes()))
                };
                if (inside.is_empty() || globs.iter().any(matches))
                    && let Some(name) = manifest_in(folder).unwrap_or_default()["name"].as_str()
                {
                    members.insert(name.to_owned(), folder.to_owned());
                }
            }
        }
        Self { sdk, members, store, copies: BTreeMap::new() }
    }

    pub fn are_used(&self) -> bool {
        !self.copies.is_empty()
    }

    /// Makes each local dependency of the package in `home` lead to a copy.
    pub fn redirect(&mut self, manifest: &mut Value, home: &Path) -> Result<()> {
        for table in TABLES {
            let entries = manifest.get_mut(table).and_then(Value::as_object_mut);
            for (name, range) in entries.unwrap_or(&mut Map::new()) {
                if name != self.sdk
                    && let Some(path) = self.find(name, range.as_str().unwrap_or_default(), home)?
                {
                    let copy = self.copy(&path).with_context(|| format!("cannot copy `{name}`"))?;
                    *range = format!("file:{}", text(copy)).into();
                }
            }
        }
        Ok(())
    }

    fn find(&self, name: &str, range: &str, home: &Path) -> Result<Option<PathBuf>> {
        let (protocol, rest) = range.split_once(':').unwrap_or(("", range));
        if matches!(protocol, "file" | "link" | "portal")
            || matches!(protocol, "" | "workspace") && rest.starts_with(['.', '/'])
        {
            return Ok(Some(home.join(rest)));
        }
        if protocol == "workspace" {
            // `workspace:other@*` gives a member another name.
            let member = self.members.get(rest.rsplit_once('@').map_or(name, |it| it.0)).cloned();
            ensure!(member.is_some(), "`{name}` is to come from the workspace, which lacks it");
            return Ok(member);
        }
        // `npm link` leaves no trace but this.
        let installed =
            home.ancestors().find_map(|up| canonicalize(up.join("node_modules").join(name)).ok());
        let linked = installed.filter(|path| path.iter().all(|part| part != "node_modules"));
        Ok(self.members.get(name).cloned().or(linked).filter(|_| protocol.is_empty()))
    }

    /// An archive is used where it is.
    fn copy(&mut self, path: &Path) -> Result<PathBuf> {
        let folder = canonicalize(path).with_context(|| path.display().to_string())?;
        if !folder.is_dir() {
            return Ok(folder);
        }
        if let Some(copy) = self.copies.get(&folder) {
            return Ok(copy.clone());
        }
        let copy = self.store.join(self.copies.len().to_string());
        self.copies.insert(folder.clone(), copy.clone());
        Project::of_folder(&folder)?.copy_to(&copy)?;
        let mut manifest = manifest_in(&folder)?;
        // npm would build it before it installs it, without the tools for that.
        manifest["scripts"]["prepare"] = "".into();
        manifest["devDependencies"] = Map::new().into();
        if let Some(range) =
            manifest.pointer_mut(&format!("/dependencies/{}", self.sdk.replace('/', "~1")))
        {
            *range = "*".into();
        }
        self.redirect(&mut manifest, &folder)?;
        fs::write(copy.join("package.json"), manifest.to_string())?;
        Ok(copy)
    }
}

pub fn manifest_in(folder: &Path) -> Result<Value> {
    let path = folder.join("package.json");
    let members: Map<_, _> = serde_json::from_str(&text_file::read(&path)?)
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(members.into())
}
