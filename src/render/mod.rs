//! All output. Every format is rendered from the one stored report.

pub mod diff;
pub mod explain;
mod github;
mod html;
mod junit;
pub mod markdown;
mod origin;
mod ours;
mod outputs;
mod sarif;
mod summary;
pub mod text;
pub(crate) mod versions;
pub mod words;

use std::path::Path;

use anyhow::{Result, bail};
use mcp_conform_suite::report::Report;
use serde::{Deserialize, Serialize};

pub use outputs::{Outputs, load, print, write_report};

use crate::escape;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// The stored report, from which the other formats can be rendered again
    Json,
    /// JUnit XML, for the test view of a CI system
    Junit,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// For a pull request
    Markdown,
    /// One page that needs no network
    Html,
    /// Text, with annotations for GitHub Actions
    Github,
}

impl Format {
    /// The format that a file's extension stands for.
    pub fn of_path(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension)) {
            Some(&(_, format)) => Ok(format),
            None => bail!(
                "cannot tell the format of the report {} from its name; end it in one of {}",
                path.display(),
                EXTENSIONS.map(|(extension, _)| extension).join(", ")
            ),
        }
    }

    /// The report as a file holds it: without colour, and at a fixed width.
    pub fn render(self, report: &Report) -> Result<String> {
        match self {
            Self::Text => Ok(text::report(report, text::Page::for_file())),
            Self::Json => json(report),
            Self::Junit => junit::report(report),
            Self::Sarif => json(&sarif::report(report)),
            Self::Markdown => Ok(markdown::report(report)),
            Self::Html => html::report(report),
            Self::Github => Ok(github::annotations(report) + &Self::Text.render(report)?),
        }
    }
}

const EXTENSIONS: [(&str, Format); 8] = [
    (".sarif", Format::Sarif),
    (".sarif.json", Format::Sarif),
    (".json", Format::Json),
    (".xml", Format::Junit),
    (".md", Format::Markdown),
    (".html", Format::Html),
    (".htm", Format::Html),
    (".txt", Format::Text),
];

/// Indented JSON that is safe to print.
pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(escape::json(serde_json::to_string_pretty(value)?) + "\n")
}
