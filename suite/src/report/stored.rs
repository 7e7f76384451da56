//! Reading a report that an earlier run stored, and making sure that it can be read.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::error::Category;

use super::{FORMAT, Report, baseline};

/// Why some bytes are not a report that this release can use. Each reads on from a file's name.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is not a report of mcp-conform: {0}; `--report FILE.json` writes one")]
    Foreign(&'static str),
    #[error(
        "is a baseline, which holds only the names of findings; this needs a whole report, which \
         `--report FILE.json` writes"
    )]
    Baseline,
    #[error(
        "comes from a newer mcp-conform: it has format {0}, and this release reads format {FORMAT}; \
         upgrade mcp-conform"
    )]
    Newer(u64),
    #[error(
        "comes from a newer mcp-conform, {release}, and holds something that this one does not know ({violation}); upgrade mcp-conform"
    )]
    NewerRelease { release: String, violation: String },
}

/// What every format has, read alone to learn why the whole could not be.
#[derive(Deserialize)]
struct Head {
    format: u64,
    verdict: Option<IgnoredAny>,
    findings: Option<IgnoredAny>,
    #[serde(default)]
    run: Value,
}

pub fn parse(bytes: &[u8]) -> Result<Report, Unreadable> {
    // A byte order mark overrides the encoding: Windows PowerShell redirects output as UTF-16.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    match text.trim_start().chars().next() {
        Some('{') => {}
        Some(_) => return Err(Unreadable::Foreign("it is not a JSON object")),
        None => return Err(Unreadable::Damaged("it is empty".to_owned())),
    }
    let violation = match serde_json::from_str::<Report>(&text) {
        Ok(report) if report.format == FORMAT => return Ok(report),
        Ok(report) => format!("there is no report format {}", report.format),
        Err(error) => error.to_string(),
    };
    Err(match serde_json::from_str::<Head>(&text) {
        _ if baseline::format_of(&text).is_some() => Unreadable::Baseline,
        Ok(Head { format, .. }) if format > FORMAT.into() => Unreadable::Newer(format),
        Ok(Head { verdict: None, findings: None, .. }) => {
            Unreadable::Foreign("it has neither a verdict nor findings")
        }
        Ok(Head { run, .. }) => match run["version"].as_str() {
            Some(release) if numbers(release) > numbers(env!("CARGO_PKG_VERSION")) => {
                Unreadable::NewerRelease { release: release.to_owned(), violation }
            }
            _ => Unreadable::Damaged(violation),
        },
        Err(error) => match error.classify() {
            Category::Data => Unreadable::Foreign("it has no `format` number"),
            Category::Eof => Unreadable::Damaged(format!("it is cut off at line {}", error.line())),
            _ => Unreadable::Damaged(error.to_string()),
        },
    })
}

fn numbers(release: &str) -> Vec<u64> {
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}
