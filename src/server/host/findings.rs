//! Findings about a host's file as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{Finding, Server, Severity};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::subject::Subject;

pub fn not_json(path: &Path, why: &str) -> Finding {
    let name = path.file_name().unwrap_or_default().display();
    let message = format!("{name} is not strict JSON: {why}");
    finding(Rule::HostFileNotJson, Subject::HostFile, message)
}

/// One finding for each tool name that several of `servers` have.
pub fn collisions(servers: &[Server]) -> Vec<Finding> {
    let mut owners = BTreeMap::<&str, BTreeSet<&str>>::new();
    for server in servers {
        for tool in &server.tools {
            owners.entry(&tool.name).or_default().extend(server.label.as_deref());
        }
    }
    let shared = owners.into_iter().filter(|(_, labels)| labels.len() > 1);
    shared
        .map(|(name, labels)| {
            let labels = Vec::from_iter(labels).join(", ");
            let message = format!("several servers have a tool named {name}: {labels}");
            finding(Rule::ToolNameCollision, Subject::tool(name), message)
        })
        .collect()
}

fn finding(rule: Rule, subject: Subject, message: String) -> Finding {
    Finding {
        rule: rule.id().into(),
        severity: rule.severity(Revision::NEWEST).unwrap_or(Severity::Advice),
        subject: subject.to_string(),
        message,
        server: None,
        revisions: Vec::new(),
        evidence: Vec::new(),
        why: rule.info().why.into(),
        fix: rule.info().fix.into(),
        link: rule.link(&[], Revision::NEWEST),
        sdk: None,
        notes: Vec::new(),
        repeat: None,
        known: false,
        waiver: None,
    }
}
