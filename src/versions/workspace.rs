//! Workspaces, whose root says where the dependencies of their members come from.

use std::path::Path;

use serde_json::Value;

use super::Registry;
use crate::text_file;

pub fn is_root(folder: &Path, registry: Registry) -> bool {
    let has_table = |file: &str, keys: &[&str]| {
        let table = text_file::read(&folder.join(file)).ok().and_then(|text| text.parse().ok());
        let root = toml::Value::Table(table.unwrap_or_default());
        keys.iter().try_fold(&root, |value, key| value.get(key)).is_some()
    };
    match registry {
        Registry::Pypi => {
            folder.join("uv.toml").is_file() || has_table("pyproject.toml", &["tool", "uv"])
        }
        Registry::Npm => !npm_members(folder).is_empty(),
        Registry::Cargo => has_table("Cargo.toml", &["workspace"]),
    }
}

/// The globs that name the members' folders, as npm, Yarn and pnpm write them.
pub fn npm_members(root: &Path) -> Vec<String> {
    let read = |file: &str| text_file::read(&root.join(file)).unwrap_or_default();
    let npm: Value = serde_json::from_str(&read("package.json")).unwrap_or_default();
    let pnpm: Value = serde_saphyr::from_str(&read("pnpm-workspace.yaml")).unwrap_or_default();
    let lists = [&npm["workspaces"], &npm["workspaces"]["packages"], &pnpm["packages"]];
    let globs = lists.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    globs.map(|glob| glob.trim_start_matches("./").trim_end_matches('/').to_owned()).collect()
}
