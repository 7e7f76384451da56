//! GitHub's Markdown, short enough for a comment on a pull request.

use mcp_conform_suite::report::{Excerpt, Finding, Report, Verdict};

use super::summary::{self, Part};
use super::{text, words};
use crate::escape;

/// GitHub refuses a comment of more than 65,536 characters.
const LONGEST: usize = 60_000;
const IN_FULL: usize = 3;
const LISTED: usize = 25;

pub fn report(report: &Report) -> String {
    let sign = match report.verdict {
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Untested => "⚠️",
    };
    let (title, verdict) = (inline(&summary::title(report)), inline(&summary::verdict(report)));
    let mut blocks =
        vec![format!("## {sign} mcp-conform: {title}\n\n**{}**: {verdict}", report.verdict)];
    blocks.extend(overview(report));
    for server in &report.servers {
        let Some(reason) = &server.untested else { continue };
        blocks.push(format!(
            "### Not tested: {}",
            inline(&summary::qualified(server, &reason.cause))
        ));
        blocks.extend(evidence(&reason.evidence));
        blocks.extend(reason.fix.iter().map(|fix| format!("**Fix:** {}", prose(fix))));
    }
    blocks.extend(summary::groups(&report.findings).iter().map(|findings| group(report, findings)));
    let excused = report.findings.iter().filter_map(|finding| {
        Some(format!("{} ({})", entry(finding), inline(&words::excuse(finding)?)))
    });
    blocks.extend(section("Known or switched off", excused.collect()));
    blocks.extend(section("Fixed since the baseline", report.fixed.iter().map(entry).collect()));

    let (mut page, mut left_out) = (String::new(), 0);
    for block in blocks {
        if page.len() + block.len() <= LONGEST {
            page += &(block + "\n\n");
        } else {
            left_out += 1;
        }
    }
    if left_out > 0 {
        let parts = words::count(left_out, "section");
        page += &format!("{parts} did not fit here; `--report FILE.html` shows all.\n\n");
    }
    page.pop();
    page
}

fn overview(report: &Report) -> Option<String> {
    let row = |row: &summary::Row| {
        let part = |part: &Part| match part {
            Part::Prose(text) => inline(text),
            Part::Code(text) => code(text),
        };
        let parts: Vec<_> = row.parts.iter().map(part).collect();
        format!("- **{}:** {}", row.label, parts.join("<br>"))
    };
    // Times and counts of requests would make a committed page change with every run.
    let rows: Vec<_> =
        summary::rows(report).iter().filter(|row| row.label != "run").map(row).collect();
    (!rows.is_empty()).then(|| rows.join("\n"))
}

fn group(report: &Report, findings: &[&Finding]) -> String {
    let first = findings[0];
    let line = |finding: &Finding| {
        format!("**{}**: {}", inline(words::place(finding).trim()), inline(&finding.message))
    };
    let mut details = Vec::new();
    for finding in findings.iter().take(IN_FULL) {
        details.push(line(finding));
        details.extend(evidence(&finding.evidence));
        details.extend(words::notes(finding).iter().map(|note| format!("Note: {}", prose(note))));
        details.extend(finding.repeat.iter().map(|command| format!("Repeat: {}", code(command))));
    }
    details.extend(list(findings.iter().skip(IN_FULL).map(|finding| line(finding)).collect()));
    details.push(explanation(first));
    let subjects: Vec<_> = findings.iter().map(|finding| &finding.subject).collect();
    let caption = html_text(&words::some_of(&subjects, IN_FULL));
    format!(
        "<details{}><summary><b>{}</b> <code>{}</code>: {caption}</summary>\n\n{}\n\n</details>",
        if first.fails(report.fail_on) { " open" } else { "" },
        first.severity,
        html_text(&first.rule),
        details.join("\n\n"),
    )
}

/// Why a finding matters, its fix and its link.
pub fn explanation(finding: &Finding) -> String {
    let mut text = format!("**Why:** {}\n\n**Fix:** {}", prose(&finding.why), prose(&finding.fix));
    if let Some(link) = finding.link.as_deref().and_then(words::web_address) {
        text += &format!("\n\n<{link}>");
    }
    text
}

fn entry(finding: &Finding) -> String {
    format!("{} {}: {}", finding.severity, code(&finding.rule), inline(&finding.subject))
}

fn section(heading: &str, items: Vec<String>) -> Option<String> {
    Some(format!("### {heading}\n\n{}", list(items)?))
}

fn list(items: Vec<String>) -> Option<String> {
    let lines: Vec<_> =
        words::capped(items, LISTED).iter().map(|item| format!("- {item}")).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// No line of evidence can close the fence, since each starts with the gutter.
fn evidence(excerpts: &[Excerpt]) -> Option<String> {
    let lines = text::plain(|page| text::evidence::write(page, excerpts, text::page::PLAIN));
    (!lines.is_empty()).then(|| format!("```text\n{lines}\n```"))
}

fn prose(text: &str) -> String {
    text.lines().map(inline).collect::<Vec<_>>().join("<br>")
}

/// Text that shows as it is, except that what stands between backticks is set as code.
/// It must not start a line.
pub fn inline(text: &str) -> String {
    let safe = escape::line(text);
    let part =
        |(part, is_code): (&str, bool)| if is_code { format!("`{part}`") } else { literal(part) };
    words::code_spans(&safe).into_iter().map(part).collect()
}

/// [`inline`] for a cell of a table, where a bar ends the cell even in code.
pub fn cell(text: &str) -> String {
    inline(text).replace('|', "\\|")
}

fn literal(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
        let in_word =
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        let starts_link = (character == ':' && after.starts_with("//"))
            || (character == '.' && before.ends_with("www"));
        if "\\`*[]<>&~$".contains(character) || (character == '_' && !in_word) || starts_link {
            escaped.push('\\');
        }
        escaped.push(character);
        escaped += unlinker(character);
    }
    escaped
}

/// GitHub finds `@name` and `#12` after Markdown is rendered, so only a character between stops it.
fn unlinker(character: char) -> &'static str {
    if "@#".contains(character) { "&#8288;" } else { "" }
}

fn html_text(text: &str) -> String {
    let escaped = |character| match character {
        '&' | '<' | '>' => format!("&#{};", u32::from(character)),
        _ => format!("{character}{}", unlinker(character)),
    };
    escape::line(text).chars().map(escaped).collect()
}

pub fn code(text: &str) -> String {
    let safe = escape::line(text);
    let longest_run = safe.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{pad}{safe}{pad}{fence}")
}
