//! One HTML page that needs no network. It reads without scripts; they only add the filters.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use askama::Template;
use mcp_conform_suite::ledger::Requirement;
use mcp_conform_suite::report::{
    Finding, Outcome, Report, RequirementOutcome, Server, Tool, ToolStatus,
};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::subject::Subject;
use serde_json::Value;

use super::summary::{self, Part};
use super::{explain, words};
use crate::escape;

/// Of a tool's definition, the page holds so many characters.
const LONGEST_DEFINITION: usize = 3000;
/// So many findings that fail the run start out unfolded.
const UNFOLDED: usize = 5;

type ByServer<'a, K, T> = HashMap<(Option<&'a str>, K), T>;

#[derive(Template)]
#[template(path = "html/page.html")]
struct Html<'a> {
    report: &'a Report,
    findings: Vec<Card<'a>>,
    /// The anchor of the first finding of each rule.
    by_rule: ByServer<'a, &'a str, usize>,
    by_subject: ByServer<'a, String, Vec<(usize, &'a Finding)>>,
    ledger: HashMap<&'static str, &'static Requirement>,
}

struct Card<'a> {
    finding: &'a Finding,
    /// Its severity, or why it does not count.
    kind: String,
    unfolded: bool,
}

/// A button that shows only the items of one kind.
struct Chip {
    kind: String,
    label: String,
    count: usize,
}

pub fn report(report: &Report) -> Result<String> {
    let cards = report.findings.iter().enumerate().map(|(index, finding)| Card {
        finding,
        kind: if finding.is_excused() {
            words::legality(finding).to_owned()
        } else {
            finding.severity.to_string()
        },
        unfolded: index < UNFOLDED && finding.fails(report.fail_on),
    });
    let fixed =
        report.fixed.iter().map(|finding| Card { finding, kind: "fixed".into(), unfolded: false });
    let mut html = Html {
        report,
        findings: cards.chain(fixed).collect(),
        by_rule: HashMap::new(),
        by_subject: HashMap::new(),
        ledger: explain::requirements().map(|row| (row.id, row)).collect(),
    };
    for (index, finding) in report.findings.iter().enumerate() {
        let server = finding.server.as_deref();
        html.by_rule.entry((server, &finding.rule)).or_insert(index);
        html.by_subject
            .entry((server, finding.own_subject().to_owned()))
            .or_default()
            .push((index, finding));
    }
    Ok(html.render()? + "\n")
}

impl<'a> Html<'a> {
    fn finding_chips(&self) -> Vec<Chip> {
        let kinds = self.findings.chunk_by(|a, b| a.kind == b.kind);
        let mut chips: Vec<Chip> = Vec::new();
        for cards in kinds {
            let kind = &cards[0].kind;
            match chips.iter_mut().find(|chip| chip.kind == *kind) {
                Some(chip) => chip.count += cards.len(),
                None => {
                    chips.push(Chip { kind: kind.clone(), label: kind.clone(), count: cards.len() })
                }
            }
        }
        chips
    }

    fn finding_of(&self, server: &'a Server, row: &'a RequirementOutcome) -> Option<usize> {
        if summary::overall(row) != Outcome::Failed {
            return None;
        }
        let rule = row.rule.as_deref()?;
        self.by_rule.get(&(server.label.as_deref(), rule)).copied()
    }

    fn findings_of(&self, server: &'a Server, tool: &'a Tool) -> &[(usize, &'a Finding)] {
        let subject = Subject::tool(&tool.name).to_string();
        self.by_subject.get(&(server.label.as_deref(), subject)).map_or(&[], Vec::as_slice)
    }

    fn link_of(&self, row: &RequirementOutcome) -> Option<String> {
        Some(self.ledger.get(row.id.as_str())?.link(*row.outcomes.keys().last()?))
    }

    fn times_observed(&self, server: &usize, row: &RequirementOutcome) -> Option<String> {
        let times = self.report.run.observations.get(*server)?.get(row.rule.as_ref()?)?;
        (summary::overall(row) == Outcome::Passed).then(|| words::count(*times as usize, "time"))
    }
}

fn chips<K: Ord + Copy + ToString>(
    kinds: impl Iterator<Item = K>,
    label: impl Fn(K) -> String,
) -> Vec<Chip> {
    let mut counts = BTreeMap::new();
    kinds.for_each(|kind| *counts.entry(kind).or_default() += 1);
    let chip =
        |(kind, count): (K, usize)| Chip { kind: kind.to_string(), label: label(kind), count };
    counts.into_iter().rev().map(chip).collect()
}

fn requirement_chips(server: &Server) -> Vec<Chip> {
    chips(server.requirements.iter().map(summary::overall), summary::outcome)
}

fn tool_chips(server: &Server) -> Vec<Chip> {
    chips(server.tools.iter().map(|tool| tool.status), |status: ToolStatus| {
        summary::status(status).into()
    })
}

fn worst_first(server: &Server) -> Vec<&RequirementOutcome> {
    let mut rows: Vec<_> = server.requirements.iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(summary::overall(row)));
    rows
}

fn sign(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Failed => "✗",
        Outcome::Passed => "✓",
        Outcome::NotObserved => "?",
        Outcome::NotApplicable => "–",
        Outcome::NotTestable => "∅",
    }
}

/// Each distinct reaction to a probe, with the revisions that show it.
fn reactions(by_revision: &BTreeMap<Revision, String>) -> Vec<(&String, String)> {
    let mut revisions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    by_revision.iter().for_each(|(at, reaction)| revisions.entry(reaction).or_default().push(*at));
    revisions.into_iter().map(|(reaction, at)| (reaction, words::revisions(&at))).collect()
}

fn definition(value: &Value) -> String {
    let mut text = format!("{value:#}");
    if let Some((end, _)) = text.char_indices().nth(LONGEST_DEFINITION) {
        text.replace_range(end.., "…");
    }
    escape::lines(&text)
}

/// Sentences as parts to set in the running face or as code, safe but for their markup.
fn spans(text: &str) -> Vec<(String, bool)> {
    let safe = escape::lines(text);
    words::code_spans(&safe).into_iter().map(|(part, code)| (part.to_owned(), code)).collect()
}
