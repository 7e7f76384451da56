//! What a Python project needs, and from where.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toml::{Table, Value};

use super::poetry;
use crate::text_file;
use crate::versions::project::Project;

const DEEPEST_INCLUDE: usize = 10;
const INDEX_OPTIONS: [&str; 7] = [
    "--index-url",
    "-i",
    "--extra-index-url",
    "--no-index",
    "--find-links",
    "-f",
    "--trusted-host",
];
/// The tables in which tools other than pip and uv name their indexes.
const FOREIGN_INDEXES: [&str; 3] = ["tool.poetry.source", "tool.pdm.source", "tool.rye.sources"];

#[derive(Default, Hash)]
pub struct Requirements {
    /// `project.dependencies`, which uv reads for itself where the project uses uv.
    pub declared: Vec<String>,
    /// The others, as lines of a requirements file.
    pub lines: Vec<String>,
    /// The lines of such files that say where to look for packages.
    pub indexes: Vec<String>,
    /// By [`name`], where a package comes from that is in no index.
    pub origins: BTreeMap<String, Origin>,
    /// The packages that uv's settings give a source.
    pub uv_sources: Vec<String>,
    /// uv's settings, if the project has any.
    pub uv_settings: Vec<String>,
    /// The `pyproject.toml` of a project that has to be installed itself.
    pub package: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Origin {
    Path(PathBuf),
    Url(String),
}

impl Origin {
    pub fn url(address: String, subdirectory: Option<&str>) -> Self {
        Self::Url(subdirectory.map_or(address.clone(), |it| format!("{address}#subdirectory={it}")))
    }
}

impl Requirements {
    /// Fails where a package would come from another place than it does for the user.
    pub fn of(project: &Project, sdk: &str) -> Result<Self> {
        let mut needs = Self::default();
        for folder in project.folders_with_settings() {
            needs.uv_settings.extend(text_file::read(&folder.join("uv.toml")).ok());
            needs.read_settings(&manifest_in(folder)?, sdk)?;
        }
        let manifest = manifest_in(&project.home)?;
        needs.declared.extend(strings(at(&manifest, "project.dependencies")));
        needs.read_poetry(&manifest, &project.home)?;
        let is_package =
            at(&manifest, "build-system").or(at(&manifest, "project.scripts")).is_some();
        needs.package = is_package.then(|| manifest.to_string());

        let (listed, mut lines) = (project.home.join("requirements.txt"), Vec::new());
        if listed.is_file() {
            read_list(&listed, 0, &mut lines)?;
        }
        needs.indexes.extend(lines.extract_if(.., |line| is_index(line)));
        needs.lines.extend(lines);

        let source = project.script.as_deref().and_then(|script| text_file::read(script).ok());
        if let Some(inline) = source.as_deref().and_then(inline_metadata).map(Value::Table) {
            needs.lines.extend(strings(inline.get("dependencies")));
            let own = at(&inline, "tool.uv").and_then(Value::as_table).into_iter().flatten();
            for (key, value) in own {
                ensure!(
                    !["sources", "index", "links"].iter().any(|word| key.contains(word)),
                    "the script sets tool.uv.{key} = {value}, which only `uv run` reads there; \
                     move its dependencies to a pyproject.toml"
                );
            }
        }
        Ok(needs)
    }

    fn read_settings(&mut self, manifest: &Value, sdk: &str) -> Result<()> {
        let indexes =
            FOREIGN_INDEXES.iter().filter_map(|path| Some((path, at(manifest, path)?.as_array()?)));
        for (path, indexes) in indexes {
            if let Some(index) = indexes.iter().find(|index| index.get("url").is_some()) {
                let index = index.get("name").and_then(Value::as_str).unwrap_or_default();
                bail!(
                    "[[{path}]] has the index `{index}`, which neither uv nor pip reads; build the environments yourself, and put {} in the command",
                    crate::versions::PLACEHOLDER
                );
            }
        }
        self.uv_settings.extend(at(manifest, "tool.uv").map(Value::to_string));
        for (package, source) in
            at(manifest, "tool.uv.sources").and_then(Value::as_table).into_iter().flatten()
        {
            ensure!(
                name(package) != name(sdk)
                    || each_of(source).iter().all(|it| it.get("index").is_none()),
                "[tool.uv.sources] gives `{package}` an index of its own, from which no other release can be chosen"
            );
            self.uv_sources.push(name(package));
        }
        Ok(())
    }

    fn read_poetry(&mut self, manifest: &Value, home: &Path) -> Result<()> {
        let entries = at(manifest, "tool.poetry.dependencies").and_then(Value::as_table);
        for (package, entry) in entries.into_iter().flatten().filter(|it| it.0 != "python") {
            for entry in each_of(entry) {
                let poetry::Dependency { line, origin, is_optional } =
                    poetry::dependency(package, entry, home)?;
                self.origins.extend(origin.map(|origin| (name(package), origin)));
                // Beside `project.dependencies`, the table only says where they come from.
                self.lines.extend((!is_optional && self.declared.is_empty()).then_some(line));
            }
        }
        Ok(())
    }

    /// Adds the indexes of pip's settings, unless the project is uv's or names its own main one.
    pub fn add_indexes(&mut self, mut of_pip: Vec<String>) {
        let is_main = |line: &String| line.starts_with("--index-url") || line.starts_with("-i");
        if self.indexes.iter().any(is_main) {
            of_pip.retain(|line| !is_main(line));
        }
        if self.uv_settings.is_empty() {
            self.indexes.extend(of_pip);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.declared.iter().chain(&self.lines)
    }

    /// What the project asks for in brackets behind `package`, as in `[cli]`.
    pub fn extras(&self, package: &str) -> String {
        let own = self.all().filter(|line| name(line) == name(package));
        let each = own.filter_map(|line| Some(line.split_once('[')?.1.split_once(']')?.0));
        match each.collect::<Vec<_>>().join(",").as_str() {
            "" => String::new(),
            extras => format!("[{extras}]"),
        }
    }
}

/// The lines that are about none of the packages.
pub fn without(lines: &[String], packages: &[String]) -> Vec<String> {
    let names: Vec<_> = packages.iter().map(|package| name(package)).collect();
    let is_kept = |line: &&String| name(line).is_empty() || !names.contains(&name(line));
    lines.iter().filter(is_kept).cloned().collect()
}

/// An empty table where there is no `pyproject.toml`.
pub fn manifest_in(folder: &Path) -> Result<Value> {
    let path = folder.join("pyproject.toml");
    let text = if path.is_file() { text_file::read(&path)? } else { String::new() };
    Ok(Value::Table(text.parse().with_context(|| format!("cannot read {}", path.display()))?))
}

fn at<'a>(table: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(table, |value, key| value.get(key))
}

/// For what may be one table or a list of them.
fn each_of(entry: &Value) -> &[Value] {
    entry.as_array().map_or(std::slice::from_ref(entry), Vec::as_slice)
}

fn is_index(line: &str) -> bool {
    INDEX_OPTIONS.iter().any(|option| line.starts_with(option))
}

/// The normalised name that a requirement starts with. An option or a path has none.
pub fn name(requirement: &str) -> String {
    if !requirement.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return String::new();
    }
    let mut parts = requirement.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    parts.next().unwrap_or_default().to_lowercase().replace(['.', '_'], "-")
}

pub fn strings(list: Option<&Value>) -> impl Iterator<Item = String> {
    let items = list.and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_str).map(|item| item.trim().to_owned())
}

fn read_list(path: &Path, depth: usize, lines: &mut Vec<String>) -> Result<()> {
    ensure!(depth <= DEEPEST_INCLUDE, "{} includes itself", path.display());
    for line in text_file::read(path)?.replace("\\\r\n", " ").replace("\\\n", " ").lines() {
        // One hash would make pip ask for a hash of the SDK too.
        let line =
            [" #", "--hash"].iter().fold(line, |line, end| line.split(end).next().unwrap_or(line));
        let line = line.trim();
        let option = |names: [&str; 2]| names.iter().find_map(|name| line.strip_prefix(name));
        let beside = |file: &str| path.with_file_name(file.trim_start_matches([' ', '=']));
        if let Some(included) = option(["--requirement", "-r"]) {
            read_list(&beside(included), depth + 1, lines)?;
        } else if let Some(constraints) = option(["--constraint", "-c"]).map(beside) {
            // Its pins are for one release of the SDK.
            let mut own = Vec::new();
            if constraints.is_file() {
                read_list(&constraints, depth + 1, &mut own)?;
            }
            lines.extend(own.into_iter().filter(|line| is_index(line)));
        } else if !(matches!(line, "" | "." | "-e ." | "--require-hashes") || line.starts_with('#'))
        {
            lines.push(line.to_owned());
        }
    }
    Ok(())
}

/// The block of PEP 723.
fn inline_metadata(source: &str) -> Option<Table> {
    let block = source.lines().skip_while(|line| *line != "# /// script").skip(1);
    let lines = block.take_while(|line| *line != "# ///").map_while(|line| line.strip_prefix('#'));
    lines.collect::<Vec<_>>().join("\n").parse().ok()
}
