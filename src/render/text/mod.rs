//! The report for a terminal or a log: findings, worst first, then the summary and the verdict.

pub mod evidence;
pub mod page;

use std::collections::{BTreeSet, HashSet};

use anstyle::Style;
use mcp_conform_suite::report::{CannotTest, Finding, Report, Server, Severity, Verdict};

pub use page::Page;
use page::{BAD, BOLD, CAUTION, CODE, DIM, FRAME, GOOD, PLAIN, severity_style};

use super::summary::{self, Part};
use super::words;

/// Of the findings of one rule, so many are shown with their evidence,
const IN_FULL: usize = 3;
/// and so many more take a line each.
const IN_BRIEF: usize = 10;
const ARROW: &str = "        --> ";
const INDENT: &str = "            ";

pub fn report(report: &Report, mut page: Page) -> String {
    for server in &report.servers {
        if let Some(cause) = &server.untested {
            cannot_test(&mut page, server, cause);
        }
    }
    let is_background = |finding: &Finding| {
        finding.sdk.is_some() && finding.severity < report.fail_on && !finding.is_excused()
    };
    let (background, own): (Vec<_>, Vec<_>) =
        report.findings.iter().cloned().partition(is_background);
    findings(&mut page, &own, report.fail_on);
    sdk_habits(&mut page, &background);
    set_aside(&mut page, &report.findings, &report.fixed);
    for row in summary::rows(report) {
        let mut label = format!("{:>12}  ", row.label);
        for part in &row.parts {
            match part {
                Part::Prose(text) => page.paragraph(&[(BOLD, &label)], text),
                Part::Code(code) => page.line(&[(PLAIN, &label), (PLAIN, "  "), (CODE, code)]),
            }
            label = " ".repeat(label.len());
        }
    }
    page.note_gap();
    let style = match report.verdict {
        Verdict::Pass => GOOD,
        Verdict::Fail => BAD,
        Verdict::Untested => CAUTION,
    };
    headline(&mut page, style, &report.verdict.to_string(), &summary::verdict(report));
    page.finish()
}

/// What `write` puts on a page, for a format that embeds text.
pub fn plain(write: impl FnOnce(&mut Page)) -> String {
    let mut page = Page::for_file();
    write(&mut page);
    page.finish().trim_end().to_owned()
}

pub fn headline(page: &mut Page, style: Style, kind: &str, message: &str) {
    page.line(&[(style, kind), (BOLD, ": "), (BOLD, message)]);
}

pub fn cannot_test(page: &mut Page, server: &Server, reason: &CannotTest) {
    headline(page, BAD, "error", &summary::qualified(server, &reason.cause));
    evidence::write(page, &reason.evidence, BAD);
    if let Some(fix) = &reason.fix {
        remark(page, "fix", fix);
    }
    page.note_gap();
}

/// The findings that count. Advice is kept short unless it fails the run.
pub fn findings(page: &mut Page, findings: &[Finding], fail_on: Severity) {
    for findings in summary::groups(findings) {
        let compact = findings[0].severity == Severity::Advice && fail_on > Severity::Advice;
        if compact {
            advice(page, &findings)
        } else {
            group(page, &findings)
        }
        page.note_gap();
    }
}

/// What an SDK does by itself takes a line each, or the author's own findings would drown in it.
fn sdk_habits(page: &mut Page, findings: &[Finding]) {
    let habits = || findings.iter().filter_map(|finding| Some((finding, finding.sdk.as_ref()?)));
    let packages: BTreeSet<_> = habits().map(|(_, habit)| habit.package.as_str()).collect();
    for package in packages {
        headline(
            page,
            BOLD,
            "note",
            &format!("{package} does these by itself; they are not your code's doing"),
        );
        let mut said = HashSet::new();
        let of_package = habits().filter(|(finding, habit)| {
            habit.package == package && said.insert((&finding.rule, &finding.message))
        });
        for (finding, habit) in of_package.take(2 * IN_BRIEF) {
            let kind = format!("  {}[{}]", finding.severity, finding.rule);
            let fixed = habit
                .fixed
                .as_ref()
                .map(|version| format!(" (fixed in {version})"))
                .unwrap_or_default();
            page.line(&[
                (severity_style(finding.severity), &kind),
                (PLAIN, ": "),
                (PLAIN, &finding.message),
                (DIM, &fixed),
            ]);
        }
        page.line(&[(DIM, "  `--report FILE.html` shows them in full.")]);
        page.note_gap();
    }
}

/// Findings of one rule and severity. What they have in common is said once, at the end.
pub fn group(page: &mut Page, findings: &[&Finding]) {
    let (full, brief) = findings.split_at(findings.len().min(IN_FULL));
    let common = common_notes(findings);
    for (index, finding) in full.iter().enumerate() {
        if index > 0 {
            page.note_gap();
        }
        introduce(page, finding);
        evidence::write(page, &finding.evidence, severity_style(finding.severity));
        let mut own = words::notes(finding);
        own.retain(|note| !common.contains(note));
        if findings.len() > 1 && (!own.is_empty() || finding.repeat.is_some()) {
            own.iter().for_each(|note| remark(page, "note", note));
            repeat(page, finding);
            if index + 1 == full.len() {
                page.line(&[(FRAME, evidence::GUTTER)]);
            }
        }
    }
    further(page, brief, full.last().copied());
    explanation(page, findings, &common);
    if let [only] = findings {
        repeat(page, only);
    }
}

fn advice(page: &mut Page, findings: &[&Finding]) {
    let [first, others @ ..] = findings else { return };
    introduce(page, first);
    evidence::write_briefly(page, &first.evidence, severity_style(first.severity));
    further(page, others, Some(first));
    explanation(page, findings, &common_notes(findings));
}

fn introduce(page: &mut Page, finding: &Finding) {
    let kind = format!("{}[{}]", finding.severity, finding.rule);
    headline(page, severity_style(finding.severity), &kind, &finding.message);
    page.line(&[(FRAME, ARROW), (PLAIN, &words::place(finding))]);
}

/// A line for each finding. A message that only repeats the one above is left out.
fn further<'a>(page: &mut Page, findings: &[&'a Finding], mut above: Option<&'a Finding>) {
    for &finding in findings.iter().take(IN_BRIEF) {
        let repeated = above.replace(finding).is_some_and(|above| above.message == finding.message);
        let message = if repeated { String::new() } else { format!(": {}", finding.message) };
        page.line(&[(FRAME, ARROW), (PLAIN, &finding.subject), (PLAIN, &message)]);
    }
    and_more(page, INDENT, findings.len(), IN_BRIEF);
}

fn and_more(page: &mut Page, indent: &str, all: usize, shown: usize) {
    if all > shown {
        let more = format!("… and {} more; `--report FILE.html` shows all", all - shown);
        page.line(&[(PLAIN, indent), (DIM, &more)]);
    }
}

fn common_notes(findings: &[&Finding]) -> Vec<String> {
    let mut each = findings.iter().map(|finding| words::notes(finding));
    let mut common = each.next().unwrap_or_default();
    each.for_each(|notes| common.retain(|note| notes.contains(note)));
    common
}

fn explanation(page: &mut Page, findings: &[&Finding], notes: &[String]) {
    // Servers in different languages get different fixes for one rule.
    let mut say_each = |label: &str, text: fn(&Finding) -> &str| {
        let mut said = HashSet::from([""]);
        let texts = findings.iter().map(|finding| text(finding)).filter(|text| said.insert(text));
        texts.take(IN_FULL).for_each(|text| remark(page, label, text));
    };
    say_each("why", |finding| &finding.why);
    say_each("fix", |finding| &finding.fix);
    notes.iter().for_each(|note| remark(page, "note", note));
    if let Some(link) = findings.iter().find_map(|finding| finding.link.as_ref()) {
        verbatim(page, words::link_label(link), PLAIN, link);
    }
}

pub fn repeat(page: &mut Page, finding: &Finding) {
    if let Some(command) = &finding.repeat {
        verbatim(page, "repeat", CODE, command);
    }
}

const EQUALS: &str = "         = ";

pub fn remark(page: &mut Page, label: &str, text: &str) {
    page.paragraph(&[(FRAME, EQUALS), (BOLD, label), (PLAIN, ": ")], text);
}

pub fn verbatim(page: &mut Page, label: &str, style: Style, text: &str) {
    page.line(&[(FRAME, EQUALS), (BOLD, label), (PLAIN, ": "), (style, text)]);
}

/// Findings that do not count: known, switched off or fixed.
pub fn set_aside(page: &mut Page, findings: &[Finding], fixed: &[Finding]) {
    let excused: Vec<_> = findings.iter().filter(|finding| finding.is_excused()).collect();
    for findings in excused.chunk_by(|a, b| a.rule == b.rule) {
        for finding in findings.iter().take(IN_BRIEF) {
            let kind = format!("{}[{}]", words::legality(finding), finding.rule);
            let excuse = words::excuse(finding).unwrap_or_default();
            let excuse = format!(" ({}, {excuse})", finding.severity);
            page.line(&[(DIM, &kind), (PLAIN, ": "), (PLAIN, &finding.subject), (DIM, &excuse)]);
        }
        and_more(page, "", findings.len(), IN_BRIEF);
    }
    for findings in fixed.chunk_by(|a, b| a.rule == b.rule) {
        for finding in findings.iter().take(IN_BRIEF) {
            let kind = format!("fixed[{}]", finding.rule);
            page.line(&[(GOOD, &kind), (PLAIN, ": "), (PLAIN, &finding.subject)]);
        }
        and_more(page, "", findings.len(), IN_BRIEF);
    }
    if !fixed.is_empty() {
        page.line(&[(
            PLAIN,
            "Run with --update-baseline, so that a fixed finding fails the run if it returns.",
        )]);
    }
    page.note_gap();
}
