//! A row passes only on an observation that could have broken it. A case of `../rules/` names the
//! rows that it earns in a comment `# passes`, those that it must not in `# does not pass`, and
//! those that nothing else could earn beside it in `# doubts`.

use std::path::Path;

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::Row;
use mcp_conform_suite::policy::CallPolicy;
use mcp_conform_suite::report::{Outcome, TransportKind};
use mcp_conform_suite::verdict::Verdicts;

#[path = "../rules/cases.rs"]
mod cases;

#[test]
fn a_case_passes_the_rows_that_it_says() {
    let mut surprises = Vec::new();
    for case in cases::of_folder(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules"))) {
        for (start, test, expected) in [
            ("# passes ", Verdicts::has_passed as fn(&Verdicts, Row) -> bool, true),
            ("# does not pass ", Verdicts::has_passed, false),
            ("# doubts ", Verdicts::is_in_doubt, true),
        ] {
            let ids = case.transcript.lines().filter_map(|line| line.strip_prefix(start));
            for id in ids.flat_map(str::split_whitespace) {
                let row = Row::ALL.into_iter().find(|row| row.info().id == id).expect(id);
                let mut results = Results::of(&case.transcript.parse().unwrap(), &mut |_| {});
                if results.settled().any(|(_, verdicts)| test(verdicts, row)) != expected {
                    surprises
                        .push(format!("line {}, {} {:?}: {id}", case.line, case.name, case.rules));
                }
            }
        }
    }
    assert_eq!(surprises, [""; 0]);
}

#[test]
fn what_a_tool_could_break_is_not_observed_until_it_has_run() {
    let all = cases::of_folder(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules")));
    let passed = |name: &str| {
        let case = all.iter().find(|case| case.name == name).unwrap();
        let results = Results::of(&case.transcript.parse().unwrap(), &mut |_| {});
        let rows =
            results.conclude(TransportKind::Stdio, &CallPolicy::default()).server.requirements;
        [
            "stdio.stdout-only-messages",
            "lifecycle.respect-version",
            "tools.result-fits-output-schema",
        ]
        .map(|id| {
            let row = rows.iter().find(|row| row.id == id).unwrap();
            row.outcomes.values().any(|outcome| *outcome == Outcome::Passed)
        })
    };
    assert_eq!(passed("no-tool-called"), [false, false, false]);
    assert_eq!(passed("one-of-two-tools-called"), [true, false, false]);
    assert_eq!(passed("both-tools-called"), [true, true, true]);
}
