//! What a Python project needs, as lines of a requirements file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

use crate::text_file;
use crate::versions::project::Project;

const DEEPEST_INCLUDE: usize = 10;

#[derive(Hash)]
pub struct Requirements {
    pub lines: Vec<String>,
    /// The `pyproject.toml` of a project that has to be installed itself.
    pub package: Option<String>,
}

impl Requirements {
    pub fn of(project: &Project) -> Result<Self> {
        let (mut lines, mut package) = (Vec::new(), None);
        if let Some(text) = project.read("pyproject.toml")? {
            let manifest = Value::Table(text.parse().context("cannot read pyproject.toml")?);
            let at = |path: &str| path.split('.').try_fold(&manifest, |value, key| value.get(key));
            lines.extend(strings(at("project.dependencies")));
            // Poetry's own ranges are not pip's, so only the names carry over.
            let poetry = at("tool.poetry.dependencies").and_then(Value::as_table);
            lines.extend(
                poetry.into_iter().flat_map(Table::keys).filter(|n| *n != "python").cloned(),
            );
            package = at("build-system").or(at("project.scripts")).map(|_| text);
        }
        let listed = project.home.join("requirements.txt");
        if listed.is_file() {
            read_list(&listed, 0, &mut lines)?;
        }
        let source = project.script.as_deref().and_then(|script| text_file::read(script).ok());
        let inline = source.as_deref().and_then(inline_metadata);
        lines.extend(strings(inline.as_ref().and_then(|table| table.get("dependencies"))));
        Ok(Self { lines, package })
    }

    /// What the project asks for in brackets behind `package`, as in `[cli]`.
    pub fn extras(&self, package: &str) -> String {
        let own = self.lines.iter().filter(|line| name(line) == name(package));
        let each = own.filter_map(|line| Some(line.split_once('[')?.1.split_once(']')?.0));
        match each.collect::<Vec<_>>().join(",").as_str() {
            "" => String::new(),
            extras => format!("[{extras}]"),
        }
    }

    pub fn without(&self, packages: &[String]) -> Vec<String> {
        let names: Vec<_> = packages.iter().map(|package| name(package)).collect();
        let is_kept = |line: &&String| name(line).is_empty() || !names.contains(&name(line));
        self.lines.iter().filter(is_kept).cloned().collect()
    }
}

/// The normalised name that a requirement starts with. An option or a path has none.
fn name(requirement: &str) -> String {
    if !requirement.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return String::new();
    }
    let mut parts = requirement.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    parts.next().unwrap_or_default().to_lowercase().replace(['.', '_'], "-")
}

fn strings(list: Option<&Value>) -> impl Iterator<Item = String> {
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
        if let Some(included) = option(["--requirement", "-r"]) {
            let included = included.trim_start_matches([' ', '=']);
            read_list(&path.parent().unwrap_or(path).join(included), depth + 1, lines)?;
        } else if !(matches!(line, "" | "." | "-e ." | "--require-hashes")
            || line.starts_with('#')
            || option(["--constraint", "-c"]).is_some())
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
