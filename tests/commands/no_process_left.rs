//! However mcp-conform ends, a live server and what it started end too.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{PRODUCT, eventually, fixture};
use tempfile::TempDir;

/// Ignores SIGTERM and starts two children, one in a session of its own. All note their ids.
const WRAPPER: &str = r#"trap '' TERM
sleep 600 >&- 2>&- & echo $! >> pids
setsid sleep 600 >&- 2>&- & echo $! >> pids
echo $$ >> pids; : > ready; exec "$@""#;

struct Run {
    product: Child,
    folder: TempDir,
}

impl Run {
    fn start(options: &[&str], server: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(PRODUCT);
        command.args(options).args([
            "--sandbox",
            "off",
            "--report",
            "r.json",
            "--",
            "sh",
            "-c",
            WRAPPER,
            "sh",
        ]);
        command.args(server).current_dir(folder.path()).stdout(Stdio::null());
        Self { product: command.spawn().unwrap(), folder }
    }

    fn signal(&self, signal: Signal) {
        eventually(|| self.folder.path().join("ready").exists());
        kill(Pid::from_raw(self.product.id().cast_signed()), signal).unwrap();
    }

    fn code(&mut self) -> Option<i32> {
        eventually(|| self.product.try_wait().unwrap().is_some());
        self.product.wait().unwrap().code()
    }

    fn living(&self) -> Vec<String> {
        let pids = fs::read_to_string(self.folder.path().join("pids")).unwrap();
        let states = pids.lines().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/stat")));
        states.filter(|state| !state.contains(") Z ")).collect()
    }

    fn report(&self) -> Value {
        serde_json::from_slice(&fs::read(self.folder.path().join("r.json")).unwrap()).unwrap()
    }
}

#[test]
fn after_a_normal_end() {
    let mut run = Run::start(&[], &[fixture()]);
    assert_eq!(run.code(), Some(0));
    assert_eq!(run.living(), [""; 0]);
}

#[test]
fn after_a_time_out() {
    let mut run = Run::start(&["--timeout", "2s"], &["sleep", "600"]);
    assert_eq!(run.code(), Some(2));
    assert_eq!(run.living(), [""; 0]);
}

#[test]
fn after_a_signal_that_leaves_time_for_the_report() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut run = Run::start(&["--timeout", "10m"], &["sleep", "600"]);
        run.signal(signal);
        assert_eq!(run.code(), Some(130), "{signal}");
        assert_eq!(run.living(), [""; 0]);
        assert_eq!(run.report()["run"]["interrupted"], true);
        assert_eq!(run.report()["verdict"], "untested");
    }
}

#[test]
fn after_being_killed() {
    let mut run = Run::start(&["--timeout", "10m", "--jobs", "1"], &["sleep", "600"]);
    // The watchdog is the product's other child, and starts just after the server.
    let children = format!("/proc/{0}/task/{0}/children", run.product.id());
    eventually(|| fs::read_to_string(&children).unwrap().split_whitespace().count() > 1);
    run.signal(Signal::SIGKILL);
    assert_eq!(run.code(), None);
    eventually(|| run.living().is_empty());
}

#[test]
fn a_daemon_that_was_ours_before_the_run_is_spared() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"setsid sh -c 'echo $$ > pids; exec sleep 600' >&- 2>&- &
until [ -s pids ]; do sleep 0.1; done; exec "$@""#;
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh", PRODUCT, "--", fixture()]).current_dir(folder.path());
    let mut run = Run { product: command.stdout(Stdio::null()).spawn().unwrap(), folder };
    assert_eq!(run.code(), Some(0));
    let daemon = run.living().pop().expect("the daemon was ended");
    kill(Pid::from_raw(daemon.split(' ').next().unwrap().parse().unwrap()), Signal::SIGKILL)
        .unwrap();
}

#[test]
fn a_silent_http_server_is_known_by_its_port() {
    let quiet = format!("exec {} --http 0 2>/dev/null", fixture());
    let mut run = Run::start(&["--timeout", "2m"], &["sh", "-c", &quiet]);
    assert_eq!(run.code(), Some(2));
    let fix = &run.report()["servers"][0]["untested"]["fix"];
    assert!(fix.as_str().unwrap().contains("--url http://127.0.0.1:"), "{fix}");
    assert_eq!(run.living(), [""; 0]);
}
