//! Names of tools that the user gave, and that no server has.

use mcp_conform_suite::policy::CallPolicy;
use mcp_conform_suite::report::Server;

use super::config::nearest;
use crate::run::settings::Settings;

/// Adds a gap for each to the first server that listed tools.
pub fn note(servers: &mut [Server], settings: &Settings) {
    let names = || servers.iter().flat_map(|server| &server.tools).map(|tool| tool.name.as_str());
    let matches_nothing = |choice: &&String| {
        let policy = CallPolicy::new(std::slice::from_ref(choice));
        *choice != "none" && !names().any(|name| policy.names(name))
    };
    let calls = settings.call.iter().filter(matches_nothing).map(|choice| ("--call", choice));
    let examples = settings.examples.keys().filter(|tool| names().all(|name| name != *tool));
    let gaps = calls.chain(examples.map(|tool| ("The example for", tool))).map(|(what, name)| {
        format!("{what} {name} matches no tool. The nearest is {}.", nearest(name, names()))
    });
    let gaps = Vec::from_iter(gaps);
    if let Some(server) = servers.iter_mut().find(|server| !server.tools.is_empty()) {
        server.gaps.extend(gaps);
    }
}
