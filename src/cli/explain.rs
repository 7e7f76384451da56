//! `explain`: one rule in full, or the list of all.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::render::explain::Topic;
use crate::render::{self, text::Page};

#[derive(Args, Debug)]
pub struct ExplainArgs {
    /// A rule, or the id of a requirement; without it, all rules are listed
    rule: Option<String>,

    /// What goes to stdout
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

pub fn run(args: &ExplainArgs) -> Result<ExitCode> {
    let topic = args.rule.as_deref().map_or_else(|| Ok(Topic::all()), Topic::named)?;
    render::print(&match args.format {
        Format::Text => topic.text(Page::for_stdout()),
        Format::Json => render::json(&topic)?,
        Format::Markdown => topic.markdown(),
    })?;
    Ok(ExitCode::SUCCESS)
}
