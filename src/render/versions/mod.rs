//! The results of `matrix` and `bisect`, as text, Markdown and JSON.

mod bisect;
mod grid;
mod matrix;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::text::page::{CAUTION, PLAIN};
use super::text::{self, Page};
use super::{Outputs, markdown};
use crate::versions::Untested;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}

pub trait Document: Serialize {
    fn text(&self, page: &mut Page);
    /// Blocks, which an empty line keeps apart.
    fn markdown(&self) -> Vec<String>;
}

impl Outputs {
    /// As [`Outputs::prepare`], for the formats that a [`Document`] has.
    pub fn prepare_for_versions(stdout: Format, paths: &[PathBuf]) -> Result<Self> {
        use super::Format::{self as Any, Json, Markdown, Text};
        for path in paths {
            ensure!(
                matches!(Any::of_path(path), Ok(Text | Json | Markdown)),
                "end {} in .json, .md or .txt; for the other formats, --save each version's \
                 report and give it to `mcp-conform report`",
                path.display()
            );
        }
        let stdout = match stdout {
            Format::Text => Text,
            Format::Json => Json,
            Format::Markdown => Markdown,
        };
        Self::prepare(stdout, paths)
    }

    pub fn write_document(&self, document: &impl Document) -> Result<()> {
        self.write_each(|format, mut page| match format {
            super::Format::Json => super::json(document),
            super::Format::Markdown => Ok(document.markdown().join("\n\n") + "\n"),
            _ => {
                document.text(&mut page);
                Ok(page.finish())
            }
        })
    }
}

/// What is to be said of one version besides its result.
struct Remarks<'a> {
    version: &'a str,
    untested: Option<&'a Untested>,
    notes: &'a [String],
}

impl Remarks<'_> {
    fn text(&self, page: &mut Page) {
        if let Some(Untested { stage, reason }) = self.untested {
            page.note_gap();
            let lead = format!("{} {stage}", self.version);
            page.paragraph(&[(CAUTION, &lead), (PLAIN, ": ")], &reason.cause);
            // Evidence of one line is mostly the cause over again.
            if reason.evidence.iter().any(|line| !reason.cause.contains(line.text.trim())) {
                text::evidence::write(page, &reason.evidence, CAUTION);
            }
            reason.fix.iter().for_each(|fix| text::remark(page, "fix", fix));
            page.note_gap();
        }
        for note in self.notes {
            page.paragraph(&[(PLAIN, &format!("note on {}: ", self.version))], note);
        }
    }

    fn markdown(&self) -> impl Iterator<Item = String> {
        let untested = self.untested.map(|why| format!("{}: {}", why.stage, why.reason));
        let lines = untested.into_iter().chain(self.notes.iter().cloned());
        lines.map(|line| {
            format!("**{}**: {}", markdown::inline(self.version), markdown::inline(&line))
        })
    }
}
