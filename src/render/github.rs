//! Annotations and the step summary of GitHub Actions.

use std::env;
use std::fs::File;
use std::io::{self, Write};

use mcp_conform_suite::report::{Report, Severity};

use super::origin::Origin;
use super::{markdown, summary, text};
use crate::escape;

pub fn is_running_us() -> bool {
    env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// The runner reads commands from stderr too, which leaves stdout to the format that was asked for.
/// Nobody asked for this output, so trouble with it does not fail the run.
pub fn publish(report: &Report, annotate: bool) {
    let mut messages = if annotate { annotations(report) } else { String::new() };
    if let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let file = File::options().append(true).create(true).open(path);
        if let Err(error) = file.and_then(|mut file| writeln!(file, "{}", markdown::report(report)))
        {
            messages += &format!("warning: cannot write the step summary: {error}\n");
        }
    }
    let _ = io::stderr().write_all(messages.as_bytes());
}

/// One for each rule, since GitHub shows only the first few of a step.
pub fn annotations(report: &Report) -> String {
    let origin = Origin::of(report);
    let command = |level: &str, line: usize, title: &str, body: String| {
        let (file, title, body) = (property(&origin.file), property(title), data(&body));
        format!("::{level} file={file},line={line},title={title}::{body}\n")
    };
    let untested = report.servers.iter().filter_map(|server| {
        let reason = server.untested.as_ref()?;
        let body = text::plain(|page| text::cannot_test(page, server, reason));
        Some(command("error", 1, "The server could not be tested", body))
    });
    let findings = summary::groups(&report.findings).into_iter().map(|findings| {
        let first = findings[0];
        let level = match first.severity {
            _ if first.fails(report.fail_on) => "error",
            Severity::Advice => "notice",
            _ => "warning",
        };
        let body = text::plain(|page| text::group(page, &findings));
        command(level, origin.line(first), &first.rule, body)
    });
    untested.chain(findings).collect()
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&escape::line(text)).replace(':', "%3A").replace(',', "%2C")
}
