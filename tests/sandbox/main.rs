//! The sandbox: what it holds in, what it shows, and when a launch is live.
//! These need python3 and user namespaces, so a plain run ignores them.
#![cfg(target_os = "linux")]

mod annotations;
mod escape;
mod live;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/sandboxed.py");

/// A folder with the data of `sandboxed.py`.
struct Notes(tempfile::TempDir);

impl Notes {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let filled = Command::new("python3").args([SERVER, "fill"]).current_dir(&folder).status();
        assert!(filled.unwrap().success());
        Self(folder)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn test(&self, options: &[&str], tools: &[&str]) -> Value {
        support::report(
            &[options, &["--cwd", self.path(), "--", "python3", SERVER], tools].concat(),
        )
    }

    fn state(&self) -> State {
        state(self.0.path())
    }
}

/// The mode, time of change and content of each path.
type State = BTreeMap<PathBuf, (u32, (i64, i64), Vec<u8>)>;

fn state(folder: &Path) -> State {
    let (mut state, mut paths) = (State::new(), vec![folder.to_owned()]);
    while let Some(path) = paths.pop() {
        let it = fs::symlink_metadata(&path).unwrap();
        if it.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        let content = if it.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
        state.insert(path, (it.mode(), (it.ctime(), it.ctime_nsec()), content));
    }
    state
}

fn tool<'r>(report: &'r Value, name: &str) -> &'r Value {
    let tools = report["servers"][0]["tools"].as_array().unwrap();
    tools.iter().find(|tool| tool["name"] == name).unwrap_or_else(|| panic!("{report:#}"))
}

fn launches(report: &Value) -> &Value {
    &report["servers"][0]["protection"]["launches"]
}
