//! Stored reports, and what is done with two or more of them.

mod adoption;
mod diff;
mod merge;
mod schema_changes;
mod stored;

use mcp_conform_suite::report::{Finding, Report, Tool};
use serde_json::{Value, json};

const OLD: &str = "2025-11-25";
const NEW: &str = "2026-07-28";

fn from<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn finding(rule: &str, severity: &str, subject: &str) -> Finding {
    from(json!({
        "rule": rule, "severity": severity, "subject": subject, "message": "m",
        "revisions": [OLD], "evidence": [], "why": "w", "fix": "f",
    }))
}

fn tool(name: &str, status: &str) -> Tool {
    from(json!({ "name": name, "status": status, "definition": { "name": name } }))
}

/// A whole run that called the tools `a` and `b`, and saw the rule `r` hold.
fn report(findings: &[Finding]) -> Report {
    let mut report: Report = from(json!({
        "format": 1, "verdict": "pass", "fail_on": "error", "findings": findings,
        "servers": [{
            "name": "notes", "version": "1.2.0",
            "revisions": { OLD: { "tools": {} }, NEW: { "tools": {} } },
            "tools": [tool("a", "succeeded"), tool("b", "succeeded")],
        }],
        "run": { "command": "check", "target": "./server", "strict_success": true, "observations": [{ "r": 3 }] },
    }));
    report.conclude();
    report
}

fn changed(mut report: Report, change: impl FnOnce(&mut Report)) -> Report {
    change(&mut report);
    report.conclude();
    report
}
