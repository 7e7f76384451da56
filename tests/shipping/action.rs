//! The shell steps of action.yml, run as a runner would run them.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::source;
use crate::support::{PRODUCT, fixture};

fn action() -> Value {
    serde_saphyr::from_str(include_str!("../../action.yml")).unwrap()
}

/// The exit status of a step, and its outputs.
fn run(id: &str, here: &Path, inputs: &[(&str, &str)]) -> (Option<i32>, String) {
    let action = action();
    let step = action["runs"]["steps"].as_array().unwrap().iter().find(|step| step["id"] == id);
    let (step, outputs) = (step.unwrap(), here.join("outputs"));
    let mut bash = Command::new("bash");
    bash.args(["--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"].as_str().unwrap()]);
    for (variable, expression) in step["env"].as_object().into_iter().flatten() {
        let given =
            inputs.iter().find(|(name, _)| *expression == format!("${{{{ inputs.{name} }}}}"));
        bash.env(variable, given.map_or("", |(_, value)| value));
    }
    fs::write(&outputs, "").unwrap();
    bash.env("GITHUB_ACTIONS", "true").env("GITHUB_ACTION_PATH", source(""));
    bash.env("GITHUB_OUTPUT", &outputs).env("GITHUB_STEP_SUMMARY", here.join("summary"));
    let status = bash.env("RUNNER_TEMP", here).current_dir(here).output().unwrap().status;
    (status.code(), fs::read_to_string(outputs).unwrap())
}

#[test]
fn no_expression_is_pasted_into_a_script() {
    for step in action()["runs"]["steps"].as_array().unwrap() {
        assert!(!step["run"].as_str().unwrap_or_default().contains("${{"), "{step}");
    }
}

#[test]
fn the_cache_is_keyed_by_the_source() {
    let (code, outputs) = run("source", tempfile::tempdir().unwrap().path(), &[]);
    let hash = outputs.trim().rsplit('-').next().unwrap();
    assert!(code == Some(0) && outputs.starts_with("key=") && hash.len() >= 40, "{outputs}");
}

#[test]
fn the_check_takes_inputs_as_text_and_publishes_its_summary() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    fs::write(here.join("mcp-conform.toml"), "revision = '2025-11-25'").unwrap();
    let noisy = format!("'{}' --plain\n  --fault stdout-banner\n", fixture());
    let odd = "$(touch expanded) `id`; \"a\\b\" *.json";
    let reports = format!("{odd}\r\n\nr.sarif\n");
    let inputs = [("cmd", noisy.as_str()), ("call", "none"), ("report", &reports)];
    let given = [&inputs[..], &[("binary", PRODUCT)]].concat();
    assert_eq!(run("check", here, &given), (Some(1), "verdict=fail\n".into()));
    assert!(here.join(odd).exists() && here.join("r.sarif").exists());
    assert!(!here.join("expanded").exists());
    assert!(fs::read_to_string(here.join("summary")).unwrap().contains("stdout-not-protocol"));

    // Where the step that builds it leaves the program.
    fs::create_dir_all(here.join("mcp-conform/bin")).unwrap();
    std::os::unix::fs::symlink(PRODUCT, here.join("mcp-conform/bin/mcp-conform")).unwrap();
    let known = [&inputs[..2], &[("baseline", odd)]].concat();
    assert_eq!(run("check", here, &known), (Some(0), "verdict=pass\n".into()));
    assert_eq!(run("check", here, &[("cmd", "absent")]), (Some(2), "verdict=untested\n".into()));
}

#[test]
fn only_a_hosted_runner_has_its_settings_changed() {
    let action = action();
    let steps = action["runs"]["steps"].as_array().unwrap().iter();
    let mut changing =
        steps.filter(|step| step["run"].as_str().is_some_and(|it| it.contains("sudo")));
    let condition = "runner.os == 'Linux' && runner.environment == 'github-hosted'";
    assert_eq!((&changing.next().unwrap()["if"], changing.next()), (&condition.into(), None));
}
