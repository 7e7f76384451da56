//! What users get besides the program: its packages, its GitHub Action and its manual.
#![cfg(unix)]

mod action;
mod manual;
mod packages;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Options that keep a check short, since its depth is not the point here.
const SHORT: [&str; 4] = ["--revision", "2025-11-25", "--call", "none"];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn path_with(first: &[&Path]) -> OsString {
    let path = std::env::var_os("PATH").unwrap();
    let first = first.iter().map(PathBuf::from);
    std::env::join_paths(first.chain(std::env::split_paths(&path))).unwrap()
}
