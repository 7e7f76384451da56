//! Small pieces of English that every format shares.

use mcp_conform_suite::report::{Finding, Severity};
use mcp_conform_suite::revision::{Revision, Revisions};

/// `1 tool`, `2 tools`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b and 5 more`.
pub fn some_of<T: AsRef<str>>(items: &[T], most: usize) -> String {
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The first lines, and then one that counts the rest.
pub fn capped(mut lines: Vec<String>, most: usize) -> Vec<String> {
    if lines.len() > most + 1 {
        let more = lines.drain(most..).len();
        lines.push(format!("… and {more} more"));
    }
    lines
}

/// `2 errors, 1 warning, 3 advice`, without the severities that do not occur.
pub fn tally<'a>(findings: impl Iterator<Item = &'a Finding>) -> String {
    let mut counts = [0; 3];
    findings.for_each(|finding| counts[finding.severity as usize] += 1);
    let part = |severity: Severity| match (counts[severity as usize], severity) {
        (0, _) => None,
        (number, Severity::Advice) => Some(format!("{number} advice")),
        (number, _) => Some(count(number, &severity.to_string())),
    };
    let parts = [Severity::Error, Severity::Warning, Severity::Advice].into_iter().filter_map(part);
    parts.collect::<Vec<_>>().join(", ")
}

/// The revisions, with three or more in a row written as a range.
pub fn revisions(revisions: &[Revision]) -> String {
    let runs = Revision::ALL.split(|revision| !revisions.contains(revision));
    let parts = runs.flat_map(|run| match run {
        [first, _, .., last] => vec![Revisions::between(*first, *last).to_string()],
        short => short.iter().map(Revision::to_string).collect(),
    });
    parts.collect::<Vec<_>>().join(", ")
}

/// `tool get_user (2025-11-25)`.
pub fn place(finding: &Finding) -> String {
    match revisions(&finding.revisions).as_str() {
        "" => finding.subject.clone(),
        revisions => format!("{} ({revisions})", finding.subject),
    }
}

/// Why a finding does not fail the run, whatever its severity.
pub fn excuse(finding: &Finding) -> Option<String> {
    match &finding.waiver {
        Some(waiver) if waiver.off => Some(format!("switched off: {}", waiver.reason)),
        _ => finding.known.then(|| "in the baseline".to_owned()),
    }
}

/// The finding's notes, and what the configuration did to its severity.
pub fn notes(finding: &Finding) -> Vec<String> {
    let changed = finding.waiver.iter().filter(|waiver| !waiver.off).map(|waiver| {
        let (from, to) = (waiver.original_severity, finding.severity);
        format!("the configuration makes this {from} count as {to}: {}", waiver.reason)
    });
    finding.notes.iter().cloned().chain(changed).collect()
}

/// What to call a link: advice cites a host's documentation, not the specification.
pub fn link_label(link: &str) -> &'static str {
    if link.starts_with("https://modelcontextprotocol.io/") { "spec" } else { "see" }
}

/// The parts of a sentence, each with whether it stood between backticks.
pub fn code_spans(text: &str) -> Vec<(&str, bool)> {
    let parts: Vec<_> = text.split('`').zip([false, true].into_iter().cycle()).collect();
    // An empty span, or two with nothing between them, would mean something else in Markdown.
    if parts.len() % 2 == 1 && !text.contains("``") { parts } else { vec![(text, false)] }
}

/// The address in a form that is safe to link to. A stored report may hold anything.
pub fn web_address(link: &str) -> Option<String> {
    let address = url::Url::parse(link).ok().filter(|address| address.scheme() == "https")?;
    Some(crate::escape::line(address.as_str()))
}

/// One word for why a finding does not count.
pub fn legality(finding: &Finding) -> &'static str {
    if finding.is_switched_off() { "off" } else { "known" }
}
