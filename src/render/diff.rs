//! The comparison of two reports, as text.

use mcp_conform_suite::diff::{Change, Diff, Kind};
use mcp_conform_suite::report::{Finding, Report};

use super::text::page::{BAD, BOLD, CAUTION, DIM, GOOD, PLAIN};
use super::text::{self, Page};
use super::{summary, words};

/// More changes of one kind than this are only counted, unless they are breaking.
const LISTED: usize = 40;

pub fn text(old: &Report, new: &Report, diff: &Diff, mut page: Page) -> String {
    for (side, report) in [("old", old), ("new", new)] {
        let about = match report.servers.as_slice() {
            [only] => summary::identity(only),
            _ => summary::title(report),
        };
        page.line(&[
            (BOLD, side),
            (PLAIN, ": "),
            (PLAIN, &about),
            (DIM, &format!(" ({})", report.verdict)),
        ]);
    }
    page.note_gap();
    if !diff.new.is_empty() {
        page.line(&[(BOLD, "New findings")]);
        page.note_gap();
        text::findings(&mut page, &diff.new, new.fail_on);
        text::set_aside(&mut page, &diff.new, &[]);
    }
    let with =
        |test: fn(&Change) -> bool| diff.changes.iter().filter(|c| test(c)).collect::<Vec<_>>();
    let breaking = with(|change| change.breaking);
    let other = with(|change| !change.breaking && change.kind != Kind::Coverage);
    let coverage = with(|change| change.kind == Kind::Coverage);
    let changes = |changes: &[&Change]| changes.iter().map(|change| describe(change)).collect();
    let findings = |findings: &[Finding]| {
        let line = |finding: &Finding| {
            (format!("{}[{}]", finding.severity, finding.rule), finding.subject.clone())
        };
        findings.iter().map(line).collect()
    };
    let sections: [(_, _, Vec<(String, String)>, _); 5] = [
        (BAD, "Breaking changes", changes(&breaking), usize::MAX),
        (GOOD, "Fixed findings", findings(&diff.fixed), LISTED),
        (BOLD, "Other changes", changes(&other), LISTED),
        (CAUTION, "Lost coverage", changes(&coverage), LISTED),
        (CAUTION, "Findings that the new run did not look for", findings(&diff.unchecked), LISTED),
    ];
    for (style, heading, lines, most) in
        sections.iter().filter(|(_, _, lines, _)| !lines.is_empty())
    {
        page.line(&[(*style, heading)]);
        for (subject, message) in lines.iter().take(*most) {
            page.line(&[(PLAIN, "  "), (BOLD, subject), (PLAIN, ": "), (PLAIN, message)]);
        }
        if lines.len() > *most {
            page.line(&[(
                DIM,
                &format!("  … and {} more; `--format json` has all", lines.len() - most),
            )]);
        }
        page.note_gap();
    }
    for note in &diff.notes {
        page.paragraph(&[(BOLD, "note"), (PLAIN, ": ")], note);
    }
    page.note_gap();
    let counts = [
        (diff.new.len(), "new finding"),
        (breaking.len(), "breaking change"),
        (diff.fixed.len(), "fixed finding"),
        (other.len(), "other change"),
        (coverage.len() + diff.unchecked.len(), "new gap"),
    ];
    let counts = counts.into_iter().filter(|(number, _)| *number > 0);
    let counts =
        counts.map(|(number, noun)| words::count(number, noun)).collect::<Vec<_>>().join(", ");
    match diff {
        _ if diff.regression => text::headline(&mut page, BAD, "regression", &counts),
        _ if diff.is_empty() => page.line(&[(GOOD, "no difference")]),
        _ => text::headline(&mut page, GOOD, "no regression", &counts),
    }
    page.finish()
}

fn describe(change: &Change) -> (String, String) {
    let message = match words::revisions(&change.revisions).as_str() {
        "" => change.message.clone(),
        revisions => format!("{} ({revisions})", change.message),
    };
    (change.subject.clone(), message)
}
