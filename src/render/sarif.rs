//! SARIF 2.1.0, with the parts that GitHub's code scanning needs.

use std::collections::BTreeMap;
use std::hash::Hasher;

use fnv::FnvHasher;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{Finding, Report, Severity, Verdict};
use serde_json::{Value, json};

use super::origin::Origin;
use super::{markdown, summary, text, words};
use crate::escape;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

pub fn report(report: &Report) -> Value {
    let origin = Origin::of(report);
    // GitHub ignores `suppressions`, and would raise an alert for each excused finding.
    let open = || report.findings.iter().filter(|finding| !finding.is_excused());
    let worst_of_each = open().rev().map(|finding| (&finding.rule, finding));
    let rules: BTreeMap<_, _> = worst_of_each.collect();
    let untested = report.servers.iter().filter_map(|server| {
        let cause = summary::qualified(server, &server.untested.as_ref()?.cause);
        Some(json!({ "level": "error", "message": message(&escape::line(&cause)) }))
    });
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "mcp-conform",
                "version": report.run.version,
                "rules": rules.into_values().map(rule).collect::<Value>(),
            } },
            "invocations": [{
                "executionSuccessful": report.verdict != Verdict::Untested,
                "toolExecutionNotifications": untested.collect::<Value>(),
            }],
            "results": open().map(|finding| result(finding, &origin)).collect::<Value>(),
        }],
    })
}

fn rule(finding: &Finding) -> Value {
    let title = Rule::from_id(&finding.rule).map_or(&*finding.rule, |rule| rule.info().title);
    let mut help = message(&escape::lines(&finding.fix));
    help["markdown"] = literal_braces(&markdown::explanation(finding)).into();
    let mut rule = json!({
        "id": finding.rule,
        "shortDescription": message(&escape::line(title)),
        "fullDescription": message(&escape::lines(&finding.why)),
        "help": help,
        "defaultConfiguration": { "level": level(finding.original_severity()) },
    });
    if let Some(link) = finding.link.as_deref().and_then(words::web_address) {
        rule["helpUri"] = link.into();
    }
    rule
}

fn result(finding: &Finding, origin: &Origin) -> Value {
    let mut body = escape::line(&format!("{}: {}", words::place(finding), finding.message));
    body += "\n";
    body += &text::plain(|page| {
        text::evidence::write(page, &finding.evidence, text::page::PLAIN);
        words::notes(finding).iter().for_each(|note| text::remark(page, "note", note));
        text::repeat(page, finding);
    });
    json!({
        "ruleId": finding.rule,
        "level": level(finding.severity),
        "message": message(body.trim_end()),
        "locations": [{
            "physicalLocation": {
                "artifactLocation": { "uri": uri(&origin.file) },
                "region": { "startLine": origin.line(finding) },
            },
            "logicalLocations": [{ "fullyQualifiedName": escape::line(&finding.subject) }],
        }],
        // Left to itself GitHub hashes the line, and many findings share one.
        "partialFingerprints": { "primaryLocationLineHash": fingerprint(finding) },
    })
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Advice => "note",
    }
}

/// Even in a plain message, `[text](target)` is a link.
fn message(text: &str) -> Value {
    json!({ "text": literal_braces(text).replace("](", "] (") })
}

/// Single braces enclose a placeholder.
fn literal_braces(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

fn uri(file: &str) -> String {
    let encoded = |name: &str| url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
    file.split('/').map(encoded).collect::<Vec<String>>().join("/").replace('+', "%20")
}

/// Code scanning knows an alert by this, so it must never change.
fn fingerprint(finding: &Finding) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(format!("{}\0{}", finding.rule, finding.subject).as_bytes());
    format!("{:016x}:1", hasher.finish())
}
