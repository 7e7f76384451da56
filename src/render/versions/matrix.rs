//! The grid of what differs between versions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mcp_conform_suite::report::{Severity, Verdict};

use super::{Document, Remarks, grid};
use crate::render::markdown::{code, inline};
use crate::render::text::page::{BAD, BOLD, CAUTION, GOOD};
use crate::render::text::{self, Page};
use crate::render::words;
use crate::versions::matrix::{Brief, Column, Matrix, Row};

/// The most subjects that are named where several share a row.
const NAMED: usize = 3;

impl Document for Matrix {
    fn text(&self, page: &mut Page) {
        page.line(&[(BOLD, &self.title())]);
        page.note_gap();
        grid::text(page, &self.table());
        page.note_gap();
        self.remarks().for_each(|remarks| remarks.text(page));
        let in_all = self.by_rule().into_iter().filter(|(_, found)| found.len() == self.tested());
        for ((Reverse(severity), rule), found) in
            in_all.filter(|((s, _), _)| s.0 > Severity::Advice)
        {
            let lead = format!("in every version tested: {severity}[{rule}]: ");
            page.line(&[
                (text::page::severity_style(severity), &lead),
                (text::page::PLAIN, &subjects(&found)),
            ]);
        }
        page.note_gap();
        let style = match self.verdict {
            Verdict::Pass => GOOD,
            Verdict::Fail => BAD,
            Verdict::Untested => CAUTION,
        };
        text::headline(page, style, &self.verdict.to_string(), &self.summary());
    }

    fn markdown(&self) -> Vec<String> {
        let mut blocks = vec![
            format!("## mcp-conform: {}", inline(&self.title())),
            format!("**{}**: {}", self.verdict, inline(&self.summary())),
            grid::markdown(&self.table()),
        ];
        blocks.extend(self.remarks().flat_map(|remarks| remarks.markdown().collect::<Vec<_>>()));
        let entry = |((Reverse(severity), rule), found): (RuleKey, Found)| {
            let versions: Vec<_> = found.iter().map(|(version, _)| *version).collect();
            let place = inline(&format!("{} ({})", subjects(&found), versions.join(", ")));
            let newest = found.last().map(|(_, findings)| inline(&findings[0].message));
            format!("- {severity} {}, {place}: {}", code(rule), newest.unwrap_or_default())
        };
        let entries: Vec<_> = self.by_rule().into_iter().map(entry).collect();
        if !entries.is_empty() {
            blocks.extend(["### Findings".to_owned(), entries.join("\n")]);
        }
        blocks
    }
}

type RuleKey<'a> = (Reverse<Severity>, &'a str);
/// The versions that break a rule, each with its findings.
type Found<'a> = Vec<(&'a str, Vec<&'a Brief>)>;

impl Matrix {
    fn title(&self) -> String {
        let transport = self.transport.map(|transport| format!(" over {transport}"));
        format!("{}{}", self.sdk.as_deref().unwrap_or("versions"), transport.unwrap_or_default())
    }

    fn tested(&self) -> usize {
        self.versions.iter().filter(|column| column.untested.is_none()).count()
    }

    fn remarks(&self) -> impl Iterator<Item = Remarks<'_>> {
        self.versions.iter().map(|column| Remarks {
            version: &column.version,
            untested: column.untested.as_ref(),
            notes: &column.notes,
        })
    }

    fn summary(&self) -> String {
        let named = |test: fn(&Column) -> bool| {
            let versions = self.versions.iter().filter(|column| test(column));
            words::some_of(&versions.map(|column| &column.version).collect::<Vec<_>>(), 5)
        };
        let mut parts = vec![match (self.tested(), self.differences.len()) {
            (0, _) => "no version could be tested".to_owned(),
            (1, _) => "one version was tested, so there is nothing to compare".to_owned(),
            (tested, 0) => format!("no difference between {tested} versions"),
            (tested, rows) => {
                format!("{} between {tested} versions", words::count(rows, "difference"))
            }
        }];
        let lists = [
            ("a regression in", named(|column| column.regression)),
            ("findings fail", named(|column| column.verdict == Verdict::Fail)),
            ("not tested:", named(|column| column.untested.is_some())),
        ];
        let lists = lists.into_iter().filter(|(_, versions)| !versions.is_empty());
        parts.extend(lists.map(|(label, versions)| format!("{label} {versions}")));
        parts.extend(self.interrupted.then(|| "interrupted".to_owned()));
        parts.join("; ")
    }

    fn table(&self) -> Vec<Vec<String>> {
        let line = |name: &str, cell: fn(&Column) -> String| {
            [name.to_owned()].into_iter().chain(self.versions.iter().map(cell)).collect()
        };
        let result = |column: &Column| match &column.untested {
            Some(untested) => untested.stage.to_string(),
            None => column.verdict.to_string(),
        };
        let mut table = vec![line("", |column| column.version.clone()), line("result", result)];
        // Rows that differ only in their subject are one row, or a thousand tools fill the page.
        let mut groups: Vec<Vec<&Row>> = Vec::new();
        let mut places = BTreeMap::new();
        for row in &self.differences {
            let alone = matches!(row.kind, "behaviour" | "revision").then_some(groups.len());
            let at =
                *places.entry((row.kind, &row.rule, &row.cells, alone)).or_insert(groups.len());
            groups.resize_with(groups.len().max(at + 1), Vec::new);
            groups[at].push(row);
        }
        for rows in groups {
            let first = rows[0];
            let subjects =
                words::some_of(&rows.iter().map(|row| &row.subject).collect::<Vec<_>>(), NAMED);
            let is_split = || {
                self.differences
                    .iter()
                    .filter(|row| (row.kind, &row.subject) == (first.kind, &first.subject))
                    .count()
                    > 1
            };
            let name = match &first.rule {
                Some(rule) => format!("{rule}: {subjects}"),
                None if !first.revisions.is_empty() && is_split() => {
                    format!("{subjects} ({})", words::revisions(&first.revisions))
                }
                None => subjects,
            };
            let cells = first.cells.iter().map(|cell| cell.as_deref().unwrap_or("?").to_owned());
            table.push([name].into_iter().chain(cells).collect());
        }
        table
    }

    fn by_rule(&self) -> BTreeMap<RuleKey<'_>, Found<'_>> {
        let mut rules: BTreeMap<_, Found> = BTreeMap::new();
        for column in self.versions.iter().filter(|column| column.untested.is_none()) {
            let same = |a: &Brief, b: &Brief| (a.severity, &a.rule) == (b.severity, &b.rule);
            for findings in column.findings.chunk_by(same) {
                let key = (Reverse(findings[0].severity), findings[0].rule.as_str());
                rules.entry(key).or_default().push((&column.version, findings.iter().collect()));
            }
        }
        rules
    }
}

fn subjects(found: &Found) -> String {
    let all = found.iter().flat_map(|(_, findings)| findings).map(|finding| &finding.subject);
    words::some_of(&Vec::from_iter(std::collections::BTreeSet::from_iter(all)), NAMED)
}
