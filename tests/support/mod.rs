//! What the end-to-end tests share: the product, the fixture server and the SDK servers.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use assert_cmd::Command;
use serde_json::Value;

pub const PRODUCT: &str = env!("CARGO_BIN_EXE_mcp-conform");

/// The product, kept from the configuration and the CI of whoever runs the tests.
pub fn product() -> Command {
    let mut command = Command::new(PRODUCT);
    command.current_dir(env!("CARGO_TARGET_TMPDIR")).timeout(Duration::from_secs(180));
    command.env("NO_PROXY", "*");
    command.env_remove("GITHUB_ACTIONS").env_remove("GITHUB_STEP_SUMMARY");
    command.env_remove("PYTHONUNBUFFERED").env_remove("PYTHONDONTWRITEBYTECODE");
    command
}

/// The path of the fixture server, which is built on first use.
pub fn fixture() -> &'static str {
    static BUILT: LazyLock<String> =
        LazyLock::new(|| built(&["--package", "fixture-server"], "fixture-server"));
    &BUILT
}

/// Builds the program that `choice` names to Cargo, and gives its path.
pub fn built(choice: &[&str], name: &str) -> String {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet"]).args(choice);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    assert!(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
    let name = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    Path::new(PRODUCT).with_file_name(name).to_str().unwrap().to_owned()
}

/// The JSON report of a run with these arguments. Its exit code has to agree with its verdict.
pub fn report(args: &[&str]) -> Value {
    let at = args.iter().position(|arg| *arg == "--").unwrap_or(args.len());
    let output =
        product().args(&args[..at]).args(["--format", "json"]).args(&args[at..]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{args:?}: {stderr}"));
    let code =
        ["pass", "fail", "untested"].iter().position(|verdict| report["verdict"] == *verdict);
    assert_eq!(output.status.code(), code.map(|code| code as i32), "{args:?}: {stderr}");
    report
}

/// The report on the fixture server, over stdio.
pub fn check_fixture(options: &[&str], switches: &[&str]) -> Value {
    report(&[options, &["--", fixture()], switches].concat())
}

/// The same with no sandbox, so that what it writes stays.
pub fn check_live(options: &[&str], switches: &[&str]) -> Value {
    check_fixture(&[options, &["--sandbox", "off"]].concat(), switches)
}

/// Each finding as `severity rule: subject`.
pub fn findings(report: &Value) -> Vec<String> {
    let line = |finding: &Value| {
        let [severity, rule, subject] =
            ["severity", "rule", "subject"].map(|key| finding[key].as_str().unwrap());
        format!("{severity} {rule}: {subject}")
    };
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

pub fn errors(report: &Value) -> Vec<String> {
    findings(report).into_iter().filter(|finding| finding.starts_with("error")).collect()
}

/// The fixture server on a port of its own, until this is dropped.
pub struct Served {
    pub url: String,
    process: Child,
}

impl Served {
    /// `mode` is `--http` or `--sse`.
    pub fn fixture(mode: &str, switches: &[&str], env: &[(&str, &str)]) -> Self {
        let mut command = std::process::Command::new(fixture());
        command.args([mode, "0"]).args(switches).envs(env.iter().copied());
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = lines.find_map(|line| Some(line[line.find("http://")?..].to_owned())).unwrap();
        std::thread::spawn(move || lines.count());
        Self { url, process }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The folder that `fixtures/sdk/install` filled. A test that needs it is marked `#[ignore]`.
pub fn sdks() -> PathBuf {
    let folder = std::env::var_os("MCP_CONFORM_SDKS");
    folder
        .expect("this test needs MCP_CONFORM_SDKS, a folder that fixtures/sdk/install filled")
        .into()
}

/// The entries of `servers.json`: `name`, `argv`, `http` and `sse`.
pub fn sdk_servers() -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(sdks().join("servers.json")).unwrap()).unwrap()
}

pub fn sdk_server(name: &str) -> Value {
    sdk_servers().into_iter().find(|server| server["name"] == name).unwrap()
}

pub fn argv(server: &Value) -> Vec<&str> {
    server["argv"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

/// Runs `test` on each case, several at once since they mostly wait, and fails with all complaints.
pub fn for_each<T: Send>(cases: Vec<T>, test: impl Fn(T) -> Result<(), String> + Sync) {
    let (cases, complaints) = (Mutex::new(cases.into_iter()), Mutex::new(Vec::new()));
    let next = || cases.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let complaint = test(case).err();
                    complaints.lock().unwrap().extend(complaint);
                }
            });
        }
    });
    let complaints = complaints.into_inner().unwrap();
    assert!(complaints.is_empty(), "{} failed:\n{}", complaints.len(), complaints.join("\n"));
}

pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
