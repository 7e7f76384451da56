//! `.env` files, which a host or the server itself loads.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// Files that end so show what the real one should hold.
const TEMPLATES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

/// Those of one folder, such as `.env`, `.env.local` and `prod.env`.
pub fn in_folder(folder: &Path) -> Vec<PathBuf> {
    let is_env_file = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        (name.starts_with(".env") || name.ends_with(".env") || name == ".dev.vars")
            && !TEMPLATES.iter().any(|ending| name.ends_with(ending))
    };
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = paths.filter(is_env_file).collect();
    files.sort();
    files
}

/// Each name with its value. One in quotes may go over several lines.
pub fn assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(?mR)^[ \t]*(?:export[ \t]+)?([^#=\r\n \t]+)[ \t]*=[ \t]*";
        let value = r#"(?:"((?:\\.|[^"\\])*)"|'([^']*)'|`([^`]*)`|(.*))"#;
        Regex::new(&format!("{name}{value}")).expect("a valid pattern")
    });
    ASSIGNMENT.captures_iter(text).map(|found| {
        let value = match (found.get(2), found.get(3).or(found.get(4))) {
            (Some(inner), _) => inner.as_str().replace("\\n", "\n").replace("\\\"", "\""),
            (_, Some(inner)) => inner.as_str().to_owned(),
            _ => found[5].split(" #").next().unwrap_or_default().trim_end().to_owned(),
        };
        (found[1].to_owned(), value)
    })
}
