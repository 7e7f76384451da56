//! The versions that a bisection tried, its answer and its reproducer.

use mcp_conform_suite::report::Severity;

use super::{Document, Remarks, grid};
use crate::render::markdown::inline;
use crate::render::text::page::{BAD, BOLD, CAUTION, CODE, DIM, GOOD, PLAIN};
use crate::render::text::{self, Page};
use crate::versions::bisect::{Bisection, Mark, Step};

impl Document for Bisection {
    fn text(&self, page: &mut Page) {
        for step in &self.steps {
            let style = match step.result {
                Mark::Good => GOOD,
                Mark::Bad => BAD,
                Mark::Skipped => CAUTION,
            };
            page.line(&[(style, &format!("{:>10} ", mark(step))), (PLAIN, &step.version)]);
        }
        page.note_gap();
        self.remarks().for_each(|remarks| remarks.text(page));
        page.note_gap();
        self.regression(page);
        page.note_gap();
        let (kind, message) = self.answer();
        text::headline(page, if self.first_bad.is_some() { BAD } else { CAUTION }, kind, &message);
    }

    fn markdown(&self) -> Vec<String> {
        let (kind, message) = self.answer();
        let steps = self.steps.iter().map(|step| vec![step.version.clone(), mark(step).into()]);
        let table: Vec<_> =
            [vec!["Version".into(), "Result".into()]].into_iter().chain(steps).collect();
        let mut blocks = vec![
            "## mcp-conform: bisect".to_owned(),
            format!("**{kind}**: {}", inline(&message)),
            grid::markdown(&table),
        ];
        blocks.extend(self.remarks().flat_map(|remarks| remarks.markdown().collect::<Vec<_>>()));
        // Indented, so that no line can end the block.
        let shown = text::plain(|page| self.regression(page));
        let lines: Vec<_> = shown.lines().map(|line| format!("    {line}")).collect();
        blocks.extend((!lines.is_empty()).then(|| lines.join("\n")));
        blocks
    }
}

impl Bisection {
    fn remarks(&self) -> impl Iterator<Item = Remarks<'_>> {
        self.steps.iter().map(|Step { version, untested, notes, .. }| Remarks {
            version,
            untested: untested.as_ref(),
            notes,
        })
    }

    fn regression(&self, page: &mut Page) {
        text::findings(page, &self.findings, Severity::Advice);
        text::set_aside(page, &self.findings, &[]);
        for change in &self.changes {
            text::headline(
                page,
                BAD,
                "breaking",
                &format!("{}: {}", change.subject, change.message),
            );
        }
        page.note_gap();
        if let Some(reproducer) = &self.reproducer {
            page.line(&[(BOLD, "Reproducer")]);
            reproducer.script.lines().for_each(|line| page.line(&[(DIM, "  "), (CODE, line)]));
        }
    }

    fn answer(&self) -> (&'static str, String) {
        let Some((bad, good)) = self.first_bad.as_ref().zip(self.last_good.as_ref()) else {
            return ("no answer", self.problem.clone().unwrap_or_default());
        };
        let sdk = self.sdk.as_ref().map(|sdk| format!("{sdk} ")).unwrap_or_default();
        let doubt = match self.untested_between.join(", ").as_str() {
            "" => String::new(),
            versions => format!(", or one that could not be tested: {versions}"),
        };
        ("first bad", format!("{sdk}{bad}{doubt}; the last good is {good}"))
    }
}

fn mark(step: &Step) -> &'static str {
    match step.result {
        Mark::Good => "good",
        Mark::Bad => "bad",
        Mark::Skipped => "skipped",
    }
}
