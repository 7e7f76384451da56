//! Every fault of the fixture server is found, and nothing is found where there is none.
//!
//! A line of `faults/*.txt` names a switch, what it has to bring, and any options that this takes.
//! What it brings is its findings' rules, joined by commas; `untested`; or `-` for none that can be
//! seen.
//!
//! A plain run takes the first line for each rule, and the oddities together. `FAULTS=word` takes
//! each line and oddity whose file or switch has that word in its name, and `FAULTS=.` all of them.

mod support;

use std::collections::BTreeSet;

use mcp_conform_suite::ledger::Rule;
use serde_json::{Value, json};
use support::*;

const SECRET: (&str, &str) = ("NOTES_API_KEY", "nk-5f1e9c2a7b3d4e68");
const TOKEN: &str = "tk-0d6b8a1c9e7f2435";

/// Rules that no server can trip by itself. They have tests with a host's file or a script.
const TRIPPED_ELSEWHERE: [&str; 3] =
    ["tool-name-collision", "host-file-not-json", "expectation-failed"];

#[derive(Clone)]
struct Case {
    file: String,
    switch: String,
    brings: String,
    options: Vec<String>,
}

fn cases() -> Vec<Case> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults")).unwrap();
    let mut cases = Vec::new();
    for path in folder.map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>() {
        for line in std::fs::read_to_string(&path).unwrap().lines() {
            let mut words = line.split('#').next().unwrap().split_whitespace().map(str::to_owned);
            if let (Some(switch), Some(brings)) = (words.next(), words.next()) {
                let file = path.file_stem().unwrap().to_str().unwrap().to_owned();
                cases.push(Case { file, switch, brings, options: words.collect() });
            }
        }
    }
    cases
}

fn switches() -> Vec<Value> {
    let list = std::process::Command::new(fixture()).arg("--list").output().unwrap();
    serde_json::from_slice(&list.stdout).unwrap()
}

/// `None` unless `FAULTS` is set.
fn is_selected(names: &[&str]) -> Option<bool> {
    let word = std::env::var("FAULTS").ok()?;
    Some(word == "." || names.iter().any(|name| name.contains(&word)))
}

/// Checks the fixture with one switch, on the transport and with the set-up that the switch needs.
fn check(switch: &Value, options: &[&str]) -> Value {
    let flag = if switch["kind"] == "oddity" { "--oddity" } else { "--fault" };
    let mut switches = vec![flag, switch["name"].as_str().unwrap()];
    let (secret, header) =
        (format!("{}={}", SECRET.0, SECRET.1), format!("Authorization: Bearer {TOKEN}"));
    let mut options = options.to_vec();
    for default in [["--call", "all"], ["--timeout", "5s"]] {
        if !options.contains(&default[0]) {
            options.extend(default);
        }
    }
    if switch["needs"] == "token" {
        switches.extend(["--token", TOKEN]);
        options.extend(["--header", &header]);
    }
    match switch["transport"].as_str().unwrap() {
        mode @ ("http" | "sse") => {
            let served = Served::fixture(&format!("--{mode}"), &switches, &[SECRET]);
            report(&[&options[..], &["--url", &served.url]].concat())
        }
        _ => check_fixture(&[&options[..], &["--env", &secret]].concat(), &switches),
    }
}

#[test]
fn each_fault_is_found_and_blamed_on_nothing_else() {
    let switches = switches();
    let mut cases = cases();
    // Of the lines for one rule, one that calls no tool in one revision is the quickest.
    cases.sort_by_key(|case| {
        ["--revision", "--call"].map(|flag| !case.options.iter().any(|word| word == flag))
    });
    let mut tripped = BTreeSet::from(["-".to_owned()]);
    let selected = cases.into_iter().filter(|case| {
        let is_first =
            case.brings.split(',').filter(|rule| tripped.insert(rule.to_string())).count() > 0;
        case.brings != "-" && is_selected(&[&case.file, &case.switch]).unwrap_or(is_first)
    });
    for_each(selected.collect(), |case| {
        let switch = switches.iter().find(|switch| switch["name"] == *case.switch);
        let options: Vec<_> = case.options.iter().map(String::as_str).collect();
        let report = check(switch.ok_or(format!("{}: no such switch", case.switch))?, &options);
        let (found, expected): (_, Vec<_>) = (findings(&report), case.brings.split(',').collect());
        let is_of = |finding: &String, rule: &&str| finding.contains(&format!(" {rule}:"));
        let is_met = |rule: &&str| {
            report["verdict"] == *rule || found.iter().any(|finding| is_of(finding, rule))
        };
        let is_expected = |finding: &String| expected.iter().any(|rule| is_of(finding, rule));
        if expected.iter().all(is_met) && errors(&report).iter().all(is_expected) {
            return Ok(());
        }
        Err(format!(
            "{}: expected {}, got {} {found:?}",
            case.switch, case.brings, report["verdict"]
        ))
    });
}

#[test]
fn no_legal_oddity_is_an_error() {
    let is_oddity = |switch: &Value| {
        let name = switch["name"].as_str().unwrap();
        let drops_a_lifecycle =
            ["handshake-only", "stateless-only", "discover-ignored"].contains(&name);
        switch["kind"] == "oddity" && is_selected(&["oddities", name]).unwrap_or(drops_a_lifecycle)
    };
    let together =
        ["stdio", "http"].map(|on| json!({"name": "all", "kind": "oddity", "transport": on}));
    for_each(switches().into_iter().filter(is_oddity).chain(together).collect(), |switch| {
        let report = check(&switch, &["--timeout", "30s"]);
        let complaint =
            || format!("{}: {} {:?}", switch["name"], report["verdict"], errors(&report));
        (report["verdict"] == "pass").then_some(()).ok_or_else(complaint)
    });
}

#[test]
fn a_conforming_server_has_no_finding() {
    assert_eq!(findings(&check_fixture(&["--call", "all"], &[])), [""; 0]);
    assert_eq!(findings(&check_fixture(&[], &[])), [""; 0]);
}

#[test]
fn a_tool_that_is_slow_only_as_pings_are_is_not_cancelled() {
    let options = ["--revision", "2025-11-25", "--call", "none", "--call", "list_tags"];
    let report = check_fixture(&options, &["--fault", "sluggish", "--fault", "cancel-crashes"]);
    assert_eq!(findings(&report), [""; 0]);
}

#[test]
fn the_tables_have_each_fault_and_each_rule() {
    let cases = cases();
    let listed: BTreeSet<_> = cases.iter().map(|case| case.switch.as_str()).collect();
    let tripped: BTreeSet<_> =
        cases.iter().flat_map(|case| case.brings.split(',')).chain(TRIPPED_ELSEWHERE).collect();
    let switches = switches();
    let faults = switches.iter().filter(|switch| switch["kind"] != "oddity");
    let unlisted: Vec<_> = faults
        .map(|switch| switch["name"].as_str().unwrap())
        .filter(|name| !listed.contains(name))
        .collect();
    let untripped: Vec<_> =
        Rule::ALL.map(Rule::id).into_iter().filter(|rule| !tripped.contains(rule)).collect();
    assert_eq!((unlisted, untripped), (vec![], vec![]));
}
