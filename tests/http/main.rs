//! Servers over HTTP: reaching them, sparing them, and the real ones.

mod credentials;
mod mock;
mod reaching;
mod real;
#[path = "../support/mod.rs"]
mod support;
mod traffic;

use serde_json::Value;

/// Options that keep a check short, where its depth is not the point.
const BRIEF: [&str; 4] = ["--call", "none", "--revision", "2025-11-25"];

fn check_briefly(url: &str, options: &[&str]) -> Value {
    support::report(&[&["--url", url], &BRIEF[..], options].concat())
}

/// The cause and the fix of a run that could not test, and so earned no pass.
fn reason(report: &Value) -> String {
    assert_eq!(report["verdict"], "untested", "{:?}", support::findings(report));
    let server = &report["servers"][0];
    assert!(server["requirements"].as_array().unwrap().is_empty());
    format!("{} {}", server["untested"]["cause"], server["untested"]["fix"])
}

fn outcome<'a>(server: &'a Value, row: &str, revision: &str) -> &'a Value {
    let mut rows = server["requirements"].as_array().unwrap().iter();
    &rows.find(|it| it["id"] == row).unwrap()["outcomes"][revision]
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text}");
}
