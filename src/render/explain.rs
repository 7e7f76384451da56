//! The ledger for people: one rule in full, the list of all, and the reference in the docs.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use mcp_conform_suite::ledger::{Level, Requirement, Rule, Scope, UNTESTABLE};
use mcp_conform_suite::report::Severity;
use mcp_conform_suite::revision::Revision;
use serde::Serialize;

use super::markdown::{cell, inline};
use super::text::page::{BOLD, CODE, DIM, PLAIN, severity_style};
use super::text::{self, Page};
use super::words;

#[derive(Serialize)]
pub struct RuleEntry {
    id: &'static str,
    area: &'static str,
    title: &'static str,
    /// The worst in any revision.
    severity: Severity,
    /// The severity in each revision that has the rule.
    revisions: BTreeMap<Revision, Severity>,
    transport: Option<&'static str>,
    needs: Option<&'static str>,
    why: &'static str,
    fix: &'static str,
    reach: Option<&'static str>,
    requirements: Vec<RequirementEntry>,
    sources: &'static [&'static str],
}

#[derive(Serialize)]
pub struct RequirementEntry {
    id: &'static str,
    level: Level,
    revisions: Vec<Revision>,
    summary: &'static str,
    link: String,
    /// When breaking it is only a warning, though its rule is an error otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning_if: Option<&'static str>,
    /// Why no rule watches it.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_testable: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Topic {
    Rule(RuleEntry),
    Untestable(RequirementEntry),
    All { rules: Vec<RuleEntry>, not_testable: Vec<RequirementEntry> },
}

impl Topic {
    pub fn all() -> Self {
        let mut rules: Vec<_> = Rule::ALL.into_iter().map(RuleEntry::of).collect();
        rules.sort_by_key(|rule| rule.area == "advice");
        let rows = UNTESTABLE.iter().map(|it| RequirementEntry::of(&it.row, Some(it.reason)));
        Self::All { rules, not_testable: rows.collect() }
    }

    /// The rule of that name, or that watches the requirement of that name.
    pub fn named(name: &str) -> Result<Self> {
        // People paste the head of a finding, such as `error[some-rule]:`.
        let name = name.split(['[', ']']).nth(1).unwrap_or(name).to_lowercase().replace('_', "-");
        let watches = |rule: &Rule| rule.info().requirements.iter().any(|row| row.id == name);
        if let Some(rule) = Rule::from_id(&name).or_else(|| Rule::ALL.into_iter().find(watches)) {
            return Ok(Self::Rule(RuleEntry::of(rule)));
        }
        if let Some(it) = UNTESTABLE.iter().find(|it| it.row.id == name) {
            return Ok(Self::Untestable(RequirementEntry::of(&it.row, Some(it.reason))));
        }
        let ids = Rule::ALL.into_iter().map(Rule::id).chain(requirements().map(|row| row.id));
        bail!("there is no rule or requirement `{name}`; {}", suggestion(&name, ids))
    }

    pub fn text(&self, mut page: Page) -> String {
        match self {
            Self::Rule(rule) => rule.write(&mut page),
            Self::Untestable(row) => row.write(&mut page),
            Self::All { rules, not_testable } => {
                let widest = rules.iter().map(|rule| rule.id.len()).max().unwrap_or(0);
                for area in rules.chunk_by(|a, b| a.area == b.area) {
                    page.line(&[(BOLD, area[0].area)]);
                    for rule in area {
                        let severity = format!("  {:<8}", rule.severity.to_string());
                        let id = format!("{:widest$}  ", rule.id);
                        page.line(&[
                            (severity_style(rule.severity), &severity),
                            (CODE, &id),
                            (PLAIN, rule.title),
                        ]);
                    }
                    page.note_gap();
                }
                page.paragraph(&[], &census(rules, not_testable));
                page.line(&[(
                    PLAIN,
                    "`mcp-conform explain NAME` shows a rule or a requirement in full.",
                )]);
            }
        }
        page.finish()
    }

    pub fn markdown(&self) -> String {
        let (rules, not_testable) = match self {
            Self::Rule(rule) => return rule.markdown(),
            Self::Untestable(row) => return table(std::slice::from_ref(row)),
            Self::All { rules, not_testable } => (rules, not_testable),
        };
        let mut page = format!(
            "# Rules\n\n<!-- Written by `mcp-conform explain --format markdown` from suite/requirements/. -->\n\n\
             {} `mcp-conform explain NAME` shows any of them in the terminal.\n",
            census(rules, not_testable)
        );
        for area in rules.chunk_by(|a, b| a.area == b.area) {
            page += &format!(
                "\n## {}\n\n| Rule | Severity | Finds |\n| --- | --- | --- |\n",
                area[0].area
            );
            for RuleEntry { id, severity, title, .. } in area {
                page += &format!("| [`{id}`](#{id}) | {severity} | {} |\n", cell(title));
            }
            area.iter().for_each(|rule| page += &format!("\n{}", rule.markdown()));
        }
        page += &mild_musts(rules);
        page + "\n## Not testable from outside\n\n" + &table(not_testable)
    }
}

/// Every requirement of the ledger.
pub fn requirements() -> impl Iterator<Item = &'static Requirement> + Clone {
    let watched = Rule::ALL.into_iter().flat_map(|rule| rule.info().requirements);
    watched.chain(UNTESTABLE.iter().map(|it| &it.row))
}

/// What to tell someone who named a rule that is not among `ids`.
pub fn suggestion(name: &str, ids: impl Iterator<Item = &'static str> + Clone) -> String {
    let mut near: Vec<_> =
        ids.clone().filter(|id| name.len() > 2 && id.contains(name)).take(5).collect();
    if near.is_empty() {
        let rated = ids.map(|id| (strsim::normalized_damerau_levenshtein(name, id), id));
        let nearest =
            rated.filter(|(likeness, _)| *likeness >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0));
        near.extend(nearest.map(|(_, id)| id));
    }
    if near.is_empty() {
        return "`mcp-conform explain` lists all rules".to_owned();
    }
    format!("did you mean `{}`?", near.join("` or `"))
}

/// The section on each MUST whose breach is not an error, or not always.
fn mild_musts(rules: &[RuleEntry]) -> String {
    let mut section =
        "\n## MUSTs that are no error\n\n| Requirement | Rule | Severity |\n| --- | --- | --- |\n"
            .to_owned();
    for rule in rules {
        for row in rule.requirements.iter().filter(|row| row.level.severity() == Severity::Error) {
            let severity = match row.warning_if {
                _ if rule.severity < Severity::Error => rule.severity.to_string(),
                Some(case) => format!("warning if {}", cell(case)),
                None => continue,
            };
            section += &format!(
                "| [`{}`]({}) | [`{2}`](#{2}) | {severity} |\n",
                row.id, row.link, rule.id
            );
        }
    }
    section
}

fn census(rules: &[RuleEntry], not_testable: &[RequirementEntry]) -> String {
    let watched: usize = rules.iter().map(|rule| rule.requirements.len()).sum();
    format!(
        "{} watch {watched} requirements of the specification; {} more cannot be tested from outside.",
        words::count(rules.len(), "rule"),
        not_testable.len()
    )
}

impl RuleEntry {
    fn of(rule: Rule) -> Self {
        let info = rule.info();
        let severities = Revision::ALL.into_iter().filter_map(|at| Some((at, rule.severity(at)?)));
        let revisions: BTreeMap<_, _> = severities.collect();
        Self {
            id: info.id,
            area: info.area,
            title: info.title,
            severity: revisions.values().copied().max().unwrap_or(Severity::Advice),
            revisions,
            transport: match info.scope {
                Scope::Any => None,
                Scope::Stdio => Some("stdio"),
                Scope::Http => Some("HTTP"),
                Scope::StreamableHttp => Some("Streamable HTTP"),
                Scope::Sse => Some("HTTP+SSE"),
            },
            needs: info.needs,
            why: info.why,
            fix: info.fix,
            reach: info.reach,
            requirements: info
                .requirements
                .iter()
                .map(|row| RequirementEntry::of(row, None))
                .collect(),
            sources: info.sources,
        }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let mut applies = Vec::new();
        for severity in [Severity::Error, Severity::Warning, Severity::Advice] {
            let at = self.revisions.iter().filter(|(_, given)| **given == severity);
            let at: Vec<_> = at.map(|(revision, _)| *revision).collect();
            applies.extend(
                (!at.is_empty()).then(|| format!("{severity} in {}", words::revisions(&at))),
            );
        }
        applies.extend(self.transport.map(|transport| format!("over {transport} only")));
        applies.extend(self.needs.map(|capability| format!("with the capability `{capability}`")));
        let mut facts = vec![
            ("applies", applies.join("; ")),
            ("why", self.why.into()),
            ("fix", self.fix.into()),
        ];
        facts.extend(self.reach.map(|reach| ("to reach", reach.to_owned())));
        facts
    }

    fn write(&self, page: &mut Page) {
        let kind = format!("{}[{}]", self.severity, self.id);
        text::headline(page, severity_style(self.severity), &kind, self.title);
        page.note_gap();
        self.facts()
            .iter()
            .for_each(|(label, text)| page.paragraph(&[(BOLD, &format!("{label:>10}  "))], text));
        for source in self.sources {
            page.line(&[(BOLD, "    source  "), (PLAIN, source)]);
        }
        for row in &self.requirements {
            page.note_gap();
            row.write(page);
        }
    }

    fn markdown(&self) -> String {
        let mut page = format!("### {}\n\n{}\n\n", self.id, inline(self.title));
        for (label, text) in self.facts() {
            page += &format!("- **{label}:** {}\n", inline(&text.replace('\n', " ")));
        }
        self.sources.iter().for_each(|source| page += &format!("- **source:** <{source}>\n"));
        if !self.requirements.is_empty() {
            page += &format!("\n{}", table(&self.requirements));
        }
        page
    }
}

impl RequirementEntry {
    fn of(row: &Requirement, not_testable: Option<&'static str>) -> Self {
        let (revisions, link) = (row.revisions.iter().collect(), row.link(row.revisions.last));
        let &Requirement { id, level, summary, warning_if, .. } = row;
        Self { id, level, revisions, summary, link, warning_if, not_testable }
    }

    fn write(&self, page: &mut Page) {
        let (level, revisions) =
            (format!("{:>10}  ", self.level.to_string()), words::revisions(&self.revisions));
        let indent = " ".repeat(level.len());
        page.line(&[(BOLD, &level), (CODE, self.id), (DIM, &format!(" ({revisions})"))]);
        page.paragraph(&[(PLAIN, &indent)], self.summary);
        if let Some(case) = self.warning_if {
            page.paragraph(&[(PLAIN, &indent)], &format!("Only a warning if {case}."));
        }
        if let Some(reason) = self.not_testable {
            page.paragraph(&[(PLAIN, &indent)], &format!("Not testable from outside: {reason}"));
        }
        page.line(&[(PLAIN, &indent), (PLAIN, &self.link)]);
    }
}

fn table(rows: &[RequirementEntry]) -> String {
    let mut table =
        "| Requirement | Level | Revisions | Summary |\n| --- | --- | --- | --- |\n".to_owned();
    for RequirementEntry { id, level, revisions, summary, link, not_testable, .. } in rows {
        let reason =
            not_testable.map(|reason| format!("<br>Why not: {}", cell(reason))).unwrap_or_default();
        let (revisions, summary) = (words::revisions(revisions), cell(summary));
        table += &format!("| [`{id}`]({link}) | {level} | {revisions} | {summary}{reason} |\n");
    }
    table
}
