//! Findings about a host's file as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{Finding, Server};
use mcp_conform_suite::subject::Subject;

pub fn not_json(path: &Path, why: &str) -> Finding {
    let name = path.file_name().unwrap_or_default().display();
    let message = format!("{name} is not strict JSON: {why}");
    Finding::without_evidence(Rule::HostFileNotJson.id(), Subject::HostFile.to_string(), message)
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
            Finding::without_evidence(
                Rule::ToolNameCollision.id(),
                Subject::tool(name).to_string(),
                message,
            )
        })
        .collect()
}
