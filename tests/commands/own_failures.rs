//! Trouble on our own side loses no earlier result, and no output that could still be written.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::Read;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::*;
use tempfile::TempDir;

/// A brief check that finds a fault, in a folder of its own, after a line of `sh`.
fn check(setup: &str, options: &str) -> (Command, TempDir) {
    let (mut command, folder) = (Command::new("sh"), TempDir::new().unwrap());
    command.args(["-c", &format!("{setup}; exec \"$@\""), "sh", PRODUCT]).args(options.split(' '));
    command.args(["--revision", "2025-11-25", "--call", "none", "--", fixture()]);
    command.args(["--fault", "stdout-banner"]).current_dir(&folder).env_remove("GITHUB_ACTIONS");
    (command, folder)
}

fn names(folder: &TempDir) -> Vec<String> {
    let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = files.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_write_that_fails_halfway_keeps_the_earlier_report_and_baseline() {
    let options = "--report r.json --report r.md --baseline known.json --update-baseline";
    let (mut command, folder) = check("ulimit -f 32", options);
    // The baseline keeps what the run did not look for, and so grows past the limit.
    let finding = |number| {
        json!({"rule": format!("r{number}"), "severity": "advice", "subject": "server",
               "message": "", "revisions": [], "why": "", "fix": ""})
    };
    let findings = Vec::from_iter((0..1000).map(finding));
    let earlier = &json!({"format": 1, "verdict": "pass", "fail_on": "error", "findings": findings, "servers": []}).to_string();
    let kept = ["known.json", "r.json"].map(|name| folder.path().join(name));
    kept.iter().for_each(|path| fs::write(path, earlier).unwrap());
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{stderr}");
    assert!(stderr.contains("cannot write known.json") && stderr.contains("cannot write r.json"));
    assert!(kept.iter().all(|path| fs::read_to_string(path).unwrap() == *earlier));
    assert_eq!(names(&folder), ["known.json", "r.json", "r.md"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("stdout-not-protocol"));
}

#[test]
fn a_full_stdout_and_a_lost_reproducer_are_errors_that_spare_the_report() {
    let lost = "ln -s /dev/full stdout-not-protocol--start-up.yaml";
    let (mut command, folder) = check(lost, "--report r.json --reproducers .");
    let output = command.stdout(File::create("/dev/full").unwrap()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{stderr}");
    assert!(stderr.contains("to stdout") && stderr.contains("a reproducer is missing"), "{stderr}");
    assert!(fs::read_to_string(folder.path().join("r.json")).unwrap().contains("\"fail\""));
}

#[test]
fn sigterm_in_the_middle_of_one_write_loses_none() {
    let (mut command, folder) = check(":", "--report slow.json --report r.md");
    let pipe = folder.path().join("slow.json");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut product = command.stdout(Stdio::null()).spawn().unwrap();
    // The report is larger than a pipe holds, so its write has begun and cannot have ended.
    let (mut reader, mut text) = (File::open(pipe).unwrap(), Vec::new());
    kill(Pid::from_raw(product.id().cast_signed()), Signal::SIGTERM).unwrap();
    reader.read_to_end(&mut text).unwrap();
    assert!(text.len() > 64 << 10 && serde_json::from_slice::<serde_json::Value>(&text).is_ok());
    assert_eq!(product.wait().unwrap().code(), Some(1));
    assert_eq!(names(&folder), ["r.md", "slow.json"]);
}
