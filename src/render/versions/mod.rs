//! The results of `matrix` and `bisect`, as text, Markdown and JSON.

mod bisect;
mod grid;
mod matrix;

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;

use super::text::page::{CAUTION, PLAIN};
use super::text::{self, Page};
use super::{check_writable, markdown, print, write_atomically};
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

/// The outputs that the user asked for, known to be writable.
pub struct Outputs {
    stdout: Format,
    files: Vec<(PathBuf, Format)>,
}

impl Outputs {
    pub fn prepare(stdout: Format, paths: &[PathBuf]) -> Result<Self> {
        let file = |path: &PathBuf| {
            let format = match super::Format::of_path(path) {
                Ok(super::Format::Text) => Format::Text,
                Ok(super::Format::Json) => Format::Json,
                Ok(super::Format::Markdown) => Format::Markdown,
                _ => bail!(
                    "end {} in .json, .md or .txt; for the other formats, --save each version's \
                     report and give it to `mcp-conform report`",
                    path.display()
                ),
            };
            check_writable(path).map(|()| (path.clone(), format))
        };
        Ok(Self { stdout, files: paths.iter().map(file).collect::<Result<_>>()? })
    }

    /// One output that fails does not keep back the others.
    pub fn write(&self, document: &impl Document) -> Result<()> {
        let render = |format, mut page: Page| match format {
            Format::Json => super::json(document),
            Format::Markdown => Ok(document.markdown().join("\n\n") + "\n"),
            Format::Text => {
                document.text(&mut page);
                Ok(page.finish())
            }
        };
        let mut outcome = print(&render(self.stdout, Page::for_stdout())?);
        for (path, format) in &self.files {
            outcome = outcome.and(write_atomically(path, &render(*format, Page::for_file())?));
        }
        outcome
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
        if let Some(Untested { stage, obstacle }) = self.untested {
            page.gap();
            let lead = format!("{} {stage}", self.version);
            page.paragraph(&[(CAUTION, &lead), (PLAIN, ": ")], &obstacle.cause);
            // Evidence of one line is mostly the cause over again.
            if obstacle.evidence.iter().any(|line| !obstacle.cause.contains(line.text.trim())) {
                text::evidence::write(page, &obstacle.evidence, CAUTION);
            }
            obstacle.fix.iter().for_each(|fix| text::remark(page, "fix", fix));
            page.gap();
        }
        for note in self.notes {
            page.paragraph(&[(PLAIN, &format!("note on {}: ", self.version))], note);
        }
    }

    fn markdown(&self) -> impl Iterator<Item = String> {
        let untested = self.untested.map(|why| format!("{}: {}", why.stage, why.obstacle));
        let lines = untested.into_iter().chain(self.notes.iter().cloned());
        lines.map(|line| {
            format!("**{}**: {}", markdown::inline(self.version), markdown::inline(&line))
        })
    }
}
