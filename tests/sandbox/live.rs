//! When a launch is live, and what it may then call.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::{PRODUCT, errors, fixture, report};
use crate::{Notes, SERVER, launches, tool};

/// Stands for a database on localhost, and notes who has asked it.
struct Service {
    variable: String,
    callers: Arc<Mutex<Vec<String>>>,
}

impl Service {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let variable = format!("--env=TCP={}", listener.local_addr().unwrap().port());
        let callers = Arc::<Mutex<Vec<_>>>::default();
        let noted = callers.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut name = String::new();
                _ = stream.read_to_string(&mut name);
                noted.lock().unwrap().push(name.trim().to_owned());
            }
        });
        Self { variable, callers }
    }

    fn take_callers(&self) -> Vec<String> {
        std::mem::take(&mut self.callers.lock().unwrap())
    }
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn only_an_allowed_tool_that_needs_the_outside_is_tried_live() {
    let (notes, service) = (Notes::new(), Service::start());
    let tools = "get_row drop_rows get_and_spoil get_and_spoil_too get_and_spoil_later \
        get_and_litter get_page wipe";
    let (before, tools) = (notes.state(), Vec::from_iter(tools.split(' ')));
    let report = notes.test(&[&service.variable], &tools);
    assert_eq!(launches(&report), "mixed");
    let callers = service.take_callers();
    assert!(callers.len() <= 8, "{callers:?}");
    assert_eq!(BTreeSet::from_iter(callers), ["get_row".to_owned()].into());
    assert_eq!(tool(&report, "get_row")["status"], "succeeded");
    assert_eq!(tool(&report, "drop_rows")["needs_outside"], true);
    assert_eq!((errors(&report), notes.state()), (vec![], before));

    let report = notes.test(&[&service.variable, "--sandbox", "require"], &tools);
    assert_eq!((launches(&report), &report["verdict"]), (&"sealed".into(), &"pass".into()));
    assert_eq!(service.take_callers(), [""; 0]);
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn a_server_that_needs_the_outside_to_start_is_live_throughout() {
    let (notes, service) = (Notes::new(), Service::start());
    let options = [&service.variable, "--env=START=service"];
    let report = notes.test(&options, &["get_row", "wipe"]);
    assert_eq!(launches(&report), "live");
    let reason = report["servers"][0]["protection"]["reason"].as_str().unwrap();
    assert!(reason.contains("does not start without localhost:"), "{reason}");
    assert_eq!(tool(&report, "wipe")["status"], "not-allowed");

    service.take_callers();
    let report = notes.test(&[&options[..], &["--sandbox", "require"]].concat(), &["get_row"]);
    assert_eq!((&report["verdict"], service.take_callers()), (&"untested".into(), vec![]));
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn a_launcher_that_only_had_to_download_gets_a_second_sealed_try() {
    let (notes, service) = (Notes::new(), Service::start());
    let before = notes.state();
    let report = notes.test(&[&service.variable, "--env=START=download"], &["wipe"]);
    assert_eq!(
        (launches(&report), service.take_callers()),
        (&"mixed".into(), vec!["start".into()])
    );
    assert_eq!((&tool(&report, "wipe")["status"], notes.state()), (&"succeeded".into(), before));
}

/// The report of a run on a machine that refuses user namespaces.
fn without_namespaces(notes: &Notes, options: &[&str], tools: &[&str]) -> Value {
    // The setting is that of the new namespace alone.
    let refuse = r#"echo 0 >/proc/sys/user/max_user_namespaces && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "sh", "-c", refuse, "sh", PRODUCT]).args(options);
    command.args(["--format", "json", "--", "python3", SERVER]).args(tools);
    serde_json::from_slice(&command.current_dir(notes.path()).output().unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn where_namespaces_are_refused_the_run_is_live_and_says_so() {
    let notes = Notes::new();
    let report = without_namespaces(&notes, &[], &["list_notes", "wipe"]);
    let protection = &report["servers"][0]["protection"];
    assert!(protection["reason"].as_str().unwrap().contains("user namespaces are refused"));
    assert!(protection["launches"] == "live" && protection["remedy"].is_string());
    let statuses = ["list_notes", "wipe"].map(|name| &tool(&report, name)["status"]);
    assert_eq!(statuses, ["succeeded", "not-allowed"]);

    let report = without_namespaces(&notes, &["--sandbox", "require"], &["wipe"]);
    assert_eq!((&report["verdict"], &report["run"]["sessions"]), (&"untested".into(), &0.into()));
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn a_reproducer_that_was_found_sealed_never_runs_live() {
    let (notes, folder) = (Notes::new(), tempfile::tempdir().unwrap());
    let (before, folder) = (notes.state(), folder.path().to_str().unwrap());
    notes.test(&["--reproducers", folder], &["crash"]);
    let script = format!("{folder}/server-crash--tool-crash.yaml");
    let replayed = notes.test(&["replay", &script], &["crash"]);
    assert_eq!(errors(&replayed), ["error server-crash: tool crash"]);
    for refused in [
        notes.test(&["replay", &script, "--sandbox", "off"], &["crash"]),
        without_namespaces(&notes, &["replay", &script], &["crash"]),
    ] {
        let cause = refused["servers"][0]["untested"]["cause"].as_str().unwrap();
        assert!(cause.contains("may only run sealed"), "{cause}");
    }
    assert_eq!(notes.state(), before);

    // The user's own script is live.
    fs::write(&script, "steps: [{request: tools/call, params: {name: wipe}}]").unwrap();
    assert_eq!(launches(&notes.test(&["replay", &script], &["wipe"])), "live");
    assert!(!fs::exists(format!("{}/notes.db", notes.path())).unwrap());
}

#[test]
#[ignore = "needs a sandbox"]
fn a_server_over_http_is_sealed_and_its_port_outside_is_left_alone() {
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = outside.local_addr().unwrap().port().to_string();
    let url = format!("http://localhost:{port}/mcp");
    let report =
        report(&["--url", &url, "--revision", "2025-11-25", "--", fixture(), "--http", &port]);
    assert_eq!((launches(&report), &report["verdict"]), (&"sealed".into(), &"pass".into()));
    assert_eq!(tool(&report, "save_note")["status"], "succeeded");
    outside.set_nonblocking(true).unwrap();
    assert!(outside.accept().is_err());
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn a_reset_is_for_live_launches() {
    let notes = Notes::new();
    let has_reset = |mode| {
        notes.test(&["--reset", "touch was-reset", "--sandbox", mode], &["list_notes"]);
        fs::exists(format!("{}/was-reset", notes.path())).unwrap()
    };
    assert_eq!(["auto", "off"].map(has_reset), [false, true]);
}
