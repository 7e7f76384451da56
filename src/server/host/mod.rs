//! The servers in the file of Claude Desktop, Claude Code, Cursor or VS Code.

mod entry;
mod file;
mod findings;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::Value;

use self::file::HostFile;
pub use self::findings::collisions;
use self::variables::Variables;
use super::{Selection, Target, Unusable};

/// A host's file, and what the command line adds to it.
pub struct HostRequest<'a> {
    pub path: &'a Path,
    /// The entries to test; all that are enabled if there is none.
    pub only: &'a [String],
    pub cwd: Option<&'a Path>,
    pub env: &'a BTreeMap<String, String>,
    pub inputs: &'a BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Host {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    /// A file of the common form, under a name that no host gives it.
    Other,
}

impl Host {
    fn name(self) -> &'static str {
        match self {
            Self::ClaudeDesktop => "Claude Desktop",
            Self::ClaudeCode => "Claude Code",
            Self::Cursor => "Cursor",
            Self::VsCode => "VS Code",
            Self::Other => "the host",
        }
    }
}

/// Fails for wrong usage only. What is wrong in the file becomes part of the selection.
pub fn select(request: &HostRequest) -> Result<Selection> {
    let description = request.path.display().to_string();
    let mut selection = Selection { description, ..Selection::default() };
    let file = match HostFile::read(request) {
        Ok(file) => file,
        Err(reason) => {
            selection.servers.push(Err(Unusable { label: None, reason }));
            return Ok(selection);
        }
    };
    let labels = || file.entries.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    if let Some(unknown) = request.only.iter().find(|&label| !file.entries.contains_key(label)) {
        bail!("{} has no server {unknown}; it has {}", selection.description, labels());
    }
    for (label, entry) in &file.entries {
        if !request.only.is_empty() && !request.only.contains(label) {
            continue;
        }
        if request.only.is_empty() && is_disabled(entry) {
            selection.remarks.push(format!("{label} is disabled, and was skipped"));
            continue;
        }
        let mut variables = Variables::new(&file, request);
        let access = entry::access(entry, &mut variables);
        selection.secrets.extend(variables.secrets);
        selection.remarks.extend(variables.remarks.iter().map(|text| format!("{label}: {text}")));
        let label = Some(label.clone());
        selection.servers.push(match access {
            Ok(access) => Ok(Target { label, access }),
            Err(reason) => Err(Unusable { label, reason }),
        });
    }
    if selection.servers.is_empty() {
        selection.servers.push(Err(Unusable { label: None, reason: file.nothing_to_test() }));
    }
    selection.findings.extend(file.not_json);
    Ok(selection)
}

fn is_disabled(entry: &Value) -> bool {
    entry["disabled"] == true || entry["enabled"] == false
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}
