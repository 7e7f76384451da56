//! A row passes only on an observation that could have broken it. A case of `../rules/` names the
//! rows that it earns in a comment `# passes`, and those that it must not in `# does not pass`.

use std::path::Path;

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::Row;

#[path = "../rules/cases.rs"]
mod cases;

#[test]
fn a_case_passes_the_rows_that_it_says() {
    let mut surprises = Vec::new();
    for case in cases::of_folder(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rules"))) {
        for (start, is_earned) in [("# passes ", true), ("# does not pass ", false)] {
            let ids = case.transcript.lines().filter_map(|line| line.strip_prefix(start));
            for id in ids.flat_map(str::split_whitespace) {
                let row = Row::ALL.into_iter().find(|row| row.info().id == id).expect(id);
                let mut results = Results::of(&case.transcript.parse().unwrap(), &mut |_| {});
                if results.settled().any(|(_, verdicts)| verdicts.has_passed(row)) != is_earned {
                    surprises
                        .push(format!("line {}, {} {:?}: {id}", case.line, case.name, case.rules));
                }
            }
        }
    }
    assert_eq!(surprises, [""; 0]);
}
