//! Telling a report of ours, which may be replaced, from a file of the user's.

use mcp_conform_suite::report::Verdict;
use serde::Deserialize;
use serde::de::IgnoredAny;

const NAME: &str = "mcp-conform";

/// Whether `text` is the result of a check, `matrix` or `bisect`, in any format and of any release.
pub fn is_report(text: &str) -> bool {
    let mut lines = text.lines();
    let (first, second) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let heading =
        first.strip_prefix("## ").map(|it| it.trim_start_matches(|c: char| !c.is_ascii()));
    is_json(text)
        || first.starts_with("<?xml") && second.starts_with(r#"<testsuites name="mcp-conform""#)
        || first == "<!doctype html>" && text.contains(r#"<p class="brand">mcp-conform "#)
        || heading.is_some_and(|heading| heading.trim_start().starts_with("mcp-conform: "))
            && lines.next().is_some_and(|verdict| verdict.starts_with("**"))
        || is_text(text)
}

fn is_json(text: &str) -> bool {
    #[derive(Deserialize)]
    struct Head {
        format: Option<u64>,
        verdict: Option<Verdict>,
        fail_on: Option<IgnoredAny>,
        command: Option<String>,
        #[serde(default)]
        runs: Vec<SarifRun>,
    }
    #[derive(Deserialize)]
    struct SarifRun {
        tool: serde_json::Value,
    }
    serde_json::from_str(text).is_ok_and(|Head { format, verdict, fail_on, command, runs }| {
        let is_of_versions = matches!(command.as_deref(), Some("matrix" | "bisect"));
        format.is_some() && (verdict.is_some() && fail_on.is_some() || is_of_versions)
            || matches!(&runs[..], [run] if run.tool["driver"]["name"] == NAME)
    })
}

/// Text has no heading. It ends in its verdict, which stands alone below a part that we lay out.
fn is_text(text: &str) -> bool {
    let lines: Vec<_> = text.lines().collect();
    let [first, .., "", last] = lines[..] else { return false };
    let is_summary = |line: &&str| line.starts_with("         run  ");
    let is_matrix = ["versions", "pypi:", "npm:", "cargo:"].iter().any(|it| first.starts_with(it));
    match last.split_once(": ").map(|(kind, _)| kind) {
        Some("untested") if first.starts_with("error: ") => true,
        Some("pass" | "fail" | "untested") => lines.iter().any(is_summary) || is_matrix,
        Some("first bad" | "no answer") => true,
        _ => false,
    }
}
