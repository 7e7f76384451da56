//! Every fault of the fixture server is found, and nothing is found where there is none.
//!
//! A line of `faults/*.txt` names a switch, what it has to bring, and any options that this takes.
//! What it brings is its findings' rules, joined by commas; `untested`; or `-` for none that can be
//! seen. A rule that ends in `?` may come too. Any other error or warning fails the line.
//! The subject has to be that of the line's transcript, or the one after `=>` where replays put it
//! right.
//!
//! Most lines are covered by a transcript of the same name in `suite/tests/rules/`. A plain run
//! takes the others, and the oddities together. `FAULTS=word` takes each line and oddity whose file
//! or switch has that word in its name, and `FAULTS=.` all of them.

#[path = "../suite/tests/rules/cases.rs"]
#[allow(dead_code, reason = "only the tests of the rules name a line")]
mod cases;
mod support;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::transcript::Transcript;
use serde_json::{Value, json};
use support::*;

const SECRET: (&str, &str) = ("NOTES_API_KEY", "nk-5f1e9c2a7b3d4e68");
const TOKEN: &str = "tk-0d6b8a1c9e7f2435";

/// The files whose point is that the driver finds the input or the cause, or keeps within a limit.
const ABOUT_THE_DRIVER: [&str; 4] = ["blame", "generated", "limits", "stdout"];

struct Line {
    file: String,
    switch: String,
    /// Rules, or the verdict `untested`.
    brings: Vec<String>,
    may_bring: Vec<String>,
    options: Vec<String>,
    subject: Option<String>,
}

fn lines() -> Vec<Line> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults")).unwrap();
    let mut lines = Vec::new();
    for path in folder.map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>() {
        for line in std::fs::read_to_string(&path).unwrap().lines() {
            let mut parts = line.split('#').next().unwrap().split("=>");
            let mut words = parts.next().unwrap().split_whitespace().map(str::to_owned);
            let Some(switch) = words.next() else { continue };
            let rules =
                words.next().unwrap_or_else(|| panic!("{switch} brings nothing, not even `-`"));
            let rules = rules.split(',').filter(|rule| *rule != "-");
            let (may_bring, brings): (Vec<_>, _) = rules.partition(|rule| rule.ends_with('?'));
            let owned = |rules: Vec<&str>| rules.iter().map(|it| it.replace('?', "")).collect();
            lines.push(Line {
                file: path.file_stem().unwrap().to_str().unwrap().to_owned(),
                switch,
                brings: owned(brings),
                may_bring: owned(may_bring),
                options: words.collect(),
                subject: parts.next().map(|subject| subject.trim().to_owned()),
            });
        }
    }
    lines
}

static CASES: LazyLock<Vec<cases::Case>> = LazyLock::new(|| {
    cases::of_folder(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/suite/tests/rules")))
});

impl Line {
    /// The transcript that brings all that the line does.
    fn case(&self) -> Option<&'static cases::Case> {
        let covers = |case: &&cases::Case| {
            !self.brings.is_empty() && self.brings.iter().all(|rule| case.rules.contains(rule))
        };
        CASES.iter().filter(|case| case.name == self.switch).find(covers)
    }

    /// Findings as `rule: subject`, of which one has to come.
    fn subjects(&self) -> Vec<String> {
        if let Some(subject) = &self.subject {
            return self.brings.iter().map(|rule| format!("{rule}: {subject}")).collect();
        }
        let Some(case) = self.case() else { return Vec::new() };
        let transcript: Transcript = case.transcript.parse().unwrap();
        let findings = Results::of(&transcript, &mut |_| {}).findings(transcript.transport);
        let brought = findings.iter().filter(|finding| self.brings.contains(&finding.rule));
        brought.map(|finding| format!("{}: {}", finding.rule, finding.subject)).collect()
    }

    /// What is wrong with the report on its switch.
    fn complaints(&self, report: &Value) -> Vec<String> {
        let found = findings(report);
        let is_of = |finding: &String, rule: &String| finding.contains(&format!(" {rule}:"));
        let is_met = |rule: &&String| {
            report["verdict"] == **rule || found.iter().any(|finding| is_of(finding, rule))
        };
        let is_stray = |finding: &&String| {
            !finding.starts_with("advice")
                && !self.brings.iter().chain(&self.may_bring).any(|rule| is_of(finding, rule))
        };
        let is_found = |wanted: &String| found.iter().any(|it| it.ends_with(&format!(" {wanted}")));
        let missing = self.brings.iter().filter(|rule| !is_met(rule));
        let mut complaints: Vec<_> = missing.map(|rule| format!("no {rule}")).collect();
        let subjects = self.subjects();
        if complaints.is_empty() && !subjects.is_empty() && !subjects.iter().any(is_found) {
            complaints.push(format!("none of {subjects:?}"));
        }
        complaints.extend(found.iter().filter(is_stray).map(|it| format!("a stray {it}")));
        complaints
    }
}

/// The lines that a plain run takes, given the rules that the probes are known to reach.
fn end_to_end(mut reached: BTreeSet<String>) -> Vec<Line> {
    let (mut taken, mut rest): (Vec<_>, Vec<_>) = lines()
        .into_iter()
        .partition(|line| ABOUT_THE_DRIVER.contains(&&*line.file) || line.case().is_none());
    reached.extend(taken.iter().flat_map(|line| line.brings.clone()));
    // Of the lines for one rule, one that calls no tool in one revision is the quickest.
    rest.sort_by_key(|line| {
        ["--revision", "--call"].map(|flag| !line.options.iter().any(|word| word == flag))
    });
    for line in rest {
        if !line.brings.iter().all(|rule| reached.contains(rule)) {
            reached.extend(line.brings.clone());
            taken.push(line);
        }
    }
    taken
}

/// The reports on the server without a fault, over stdio and over HTTP.
static CONFORMING: LazyLock<[Value; 2]> = LazyLock::new(|| {
    let served = Served::fixture("--http", &[], &[]);
    [check_fixture(&["--call", "all"], &[]), report(&["--call", "all", "--url", &served.url])]
});

/// The rules that were put to the test on that server, and held.
fn reached_without_a_fault() -> BTreeSet<String> {
    let counts = CONFORMING.iter().map(|report| &report["run"]["observations"][0]);
    counts.flat_map(|counts| counts.as_object().unwrap().keys().cloned()).collect()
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
    let selected = if is_selected(&[]).is_some() {
        let is_named = |line: &Line| is_selected(&[&line.file, &line.switch]) == Some(true);
        lines().into_iter().filter(is_named).collect()
    } else {
        end_to_end(reached_without_a_fault())
    };
    for_each(selected, |line| {
        let switch = switches.iter().find(|switch| switch["name"] == *line.switch);
        let options: Vec<_> = line.options.iter().map(String::as_str).collect();
        let report = check(switch.ok_or(format!("{}: no such switch", line.switch))?, &options);
        match &line.complaints(&report)[..] {
            [] => Ok(()),
            all => Err(format!("{}: {}; got {:?}", line.switch, all.join("; "), findings(&report))),
        }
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
    assert_eq!(CONFORMING.iter().flat_map(findings).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(findings(&check_fixture(&[], &[])), [""; 0]);
}

#[test]
fn a_tool_that_is_slow_only_as_pings_are_is_not_cancelled() {
    let options = ["--revision", "2025-11-25", "--call", "none", "--call", "list_tags"];
    let report = check_fixture(&options, &["--fault", "sluggish", "--fault", "cancel-crashes"]);
    assert_eq!(findings(&report), [""; 0]);
}

#[test]
fn a_task_is_polled_no_more_often_than_it_asks() {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("journal");
    let switches = ["--oddity", "task-polls-rationed", "--journal", journal.to_str().unwrap()];
    let report = check_live(&["--call", "none", "--call", "analyze_tag"], &switches);
    let rows = report["servers"][0]["requirements"].as_array().unwrap();
    for id in ["tasks.final-status-stays", "tasks.outcome-inlined"] {
        let outcomes = &rows.iter().find(|row| row["id"] == id).unwrap()["outcomes"];
        assert!(outcomes.as_object().unwrap().values().all(|it| it == "passed"), "{id}");
    }
    assert!(!std::fs::read_to_string(journal).unwrap().contains("early poll"));
}

#[test]
fn each_fault_has_a_line() {
    let (lines, switches) = (lines(), switches());
    let faults = switches.iter().filter(|switch| switch["kind"] != "oddity");
    let names = faults.map(|switch| switch["name"].as_str().unwrap());
    let unlisted = names.filter(|name| lines.iter().all(|line| line.switch != *name));
    assert_eq!(Vec::from_iter(unlisted), [""; 0]);
}

/// A line without a transcript is run end to end, which is slow.
#[test]
fn each_line_has_a_transcript_or_needs_a_process() {
    let needs_process = |line: &Line| {
        ABOUT_THE_DRIVER.contains(&&*line.file)
            || line.brings.is_empty()
            || line.brings.iter().any(|it| it == "untested")
    };
    let uncovered =
        lines().into_iter().filter(|line| line.case().is_none() && !needs_process(line));
    assert_eq!(Vec::from_iter(uncovered.map(|line| line.switch)), [""; 0]);
}
