//! Every rule judges every transcript of this folder, and the findings are snapshotted.
//! docs/transcripts.md says how to add a case.

mod cases;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use mcp_conform_suite::evidence::shorten;
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::{Checked, Row, Rule};
use mcp_conform_suite::report::{Finding, Severity};
use mcp_conform_suite::transcript::Transcript;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules");

/// Rules that no server can trip by itself. They have tests with a baseline, a host's file or a script.
const TRIPPED_ELSEWHERE: [&str; 5] = [
    "example-failed",
    "tool-stopped-working",
    "tool-name-collision",
    "host-file-not-json",
    "expectation-failed",
];

macro_rules! areas {
    ($($area:ident)*) => {
        const AREAS: &[&str] = &[$(stringify!($area)),*];
        $(
            #[test]
            fn $area() {
                check(&stringify!($area).replace('_', "-"));
            }
        )*
    };
}

areas!(
    advice annotations authorization client_features conforming content http jsonrpc lifecycle
    prompts resources stdio subscriptions tasks tools utilities
);

fn check(area: &str) {
    let (mut shown, mut surprises) = (String::new(), Vec::new());
    for case in cases::of_file(&Path::new(FOLDER).join(format!("{area}.txt"))) {
        let transcript: Transcript = match case.transcript.parse() {
            Ok(transcript) => transcript,
            Err(error) => panic!("{area}.txt:{}: {}", case.line + error.line, error.cause),
        };
        let mut results = Results::of(&transcript, &mut |_| {});
        let findings = results.findings(transcript.transport);
        let tripped: BTreeSet<_> = findings.iter().map(|finding| &finding.rule).collect();
        if tripped != case.rules.iter().collect() {
            surprises.push(format!("{area}.txt:{}: {} trips {tripped:?}", case.line, case.name));
        }
        writeln!(shown, "=== {}", case.name).unwrap();
        shown.extend(findings.iter().map(show));
        shown.extend(
            broken_rows(&mut results).iter().map(|it| format!("breaks {}\n", it.info().id)),
        );
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(area, shown);
    });
}

fn broken_rows(results: &mut Results) -> BTreeSet<Row> {
    let in_each_revision = results.settled().flat_map(|(revision, verdicts)| {
        let in_force =
            Row::ALL.into_iter().filter(move |it| it.info().revisions.contains(revision));
        in_force.filter(|row| verdicts.has_broken(*row)).collect::<Vec<_>>()
    });
    in_each_revision.collect()
}

/// Of the evidence only what is marked is shown. The rest is in the transcript.
fn show(finding: &Finding) -> String {
    let Finding { severity, rule, subject, message, .. } = finding;
    let mut lines = vec![format!("{severity} {rule}: {subject}"), format!("  {message}")];
    lines.extend(finding.evidence.iter().filter_map(|excerpt| {
        let marked = shorten(&excerpt.text[excerpt.mark.clone()?], 60);
        let label = excerpt.label.as_ref().map(|label| format!(" <- {label}"));
        Some(format!("  {}: {marked}{}", excerpt.source, label.unwrap_or_default()))
    }));
    lines.extend(finding.notes.iter().map(|note| format!("  note: {note}")));
    lines
        .iter()
        .map(|line| line.replace(char::is_control, "?").trim_end().to_owned() + "\n")
        .collect()
}

#[test]
fn each_rule_has_a_case() {
    let cases = cases::of_folder(Path::new(FOLDER));
    let tripped = cases.iter().flat_map(|case| &case.rules).map(String::as_str);
    let tripped: BTreeSet<_> = tripped.chain(TRIPPED_ELSEWHERE).collect();
    let missing = Rule::ALL.map(Rule::id).into_iter().filter(|rule| !tripped.contains(rule));
    assert_eq!(Vec::from_iter(missing), [""; 0]);
}

#[test]
fn each_row_has_a_case_that_tells_it_from_the_others_of_its_rule() {
    let judged = |case: &cases::Case| Results::of(&case.transcript.parse().unwrap(), &mut |_| {});
    let cases = cases::of_folder(Path::new(FOLDER));
    let broken: Vec<_> = cases.iter().map(|case| broken_rows(&mut judged(case))).collect();
    let in_cases = |row: Row| Vec::from_iter(broken.iter().map(|rows| rows.contains(&row)));
    let mut faults = Vec::new();
    for row in Row::ALL {
        let (area, id) = (row.rule().info().area, row.info().id);
        let is_twin =
            |it: &Row| it.rule() == row.rule() && *it < row && in_cases(*it) == in_cases(row);
        if !in_cases(row).contains(&true) {
            faults.push(format!("{area}: no case breaks {id}"));
        } else if let Some(twin) = Row::ALL.into_iter().find(is_twin) {
            faults.push(format!("{area}: no case tells {id} from {}", twin.info().id));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_ledger_tells_when_a_broken_must_is_no_error() {
    let mut untold = BTreeSet::new();
    for case in cases::of_folder(Path::new(FOLDER)) {
        let mut results = Results::of(&case.transcript.parse().unwrap(), &mut |_| {});
        for (revision, verdicts) in results.settled() {
            let is_error =
                |row: Row| row.rule().severity_of(&[row], revision) == Some(Severity::Error);
            for row in
                Row::ALL.into_iter().filter(|it| is_error(*it) && it.info().warning_if.is_none())
            {
                let breaking =
                    verdicts.violations.iter().filter(|((rule, _), it)| it.breaks(*rule, row));
                let worst =
                    breaking.filter_map(|((rule, _), it)| it.severity(*rule, revision)).max();
                if worst.is_some_and(|worst| worst < Severity::Error) {
                    untold.insert(format!(
                        "{} needs `warning_if`, for {}",
                        row.info().id,
                        case.name
                    ));
                }
            }
        }
    }
    assert!(untold.is_empty(), "{}", Vec::from_iter(untold).join("\n"));
}

#[test]
fn each_file_is_judged() {
    for entry in Path::new(FOLDER).read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if let Some(area) = name.strip_suffix(".txt") {
            assert!(AREAS.contains(&&*area.replace('-', "_")), "add {name} to `areas!`");
        }
    }
}
