//! Whose doing it is that a sandbox saw something: a tool's, or the server's own.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::Replay;
use crate::judge::Results;
use crate::ledger::Rule;
use crate::subject::Subject;
use crate::touch::{Touch, TouchKind};
use crate::verdict::Verdicts;

const FALSE_ANNOTATIONS: [Rule; 4] = [
    Rule::ReadOnlyToolChangesData,
    Rule::NonDestructiveToolRemovesData,
    Rule::IdempotentToolChangesMore,
    Rule::ClosedWorldToolReachesNetwork,
];

/// How old a session was, at most, when it showed a false annotation.
pub fn latest_false_annotation(results: &mut Results) -> Option<Duration> {
    let all = results.settled().flat_map(|(_, verdicts)| &verdicts.violations);
    let shown = all.filter(|((rule, _), _)| FALSE_ANNOTATIONS.contains(rule));
    shown.filter_map(|(_, it)| Some(it.history.as_ref()?.sent().last()?.message.at)).max()
}

/// What the server touched while no request ran.
pub fn idle_touches(replay: &Replay) -> impl Iterator<Item = &Touch> {
    replay.judge.session().sandbox.iter().flat_map(|sandbox| sandbox.idle_touches.values())
}

/// Takes from each tool what the server also did in a launch with no call, and the findings that
/// rested on it.
pub fn acquit(verdicts: &mut Verdicts, control: &Replay) {
    let mut acquitted = Vec::new();
    for (tool, touches) in &mut verdicts.touched {
        let is_own = |touch: &Touch| idle_touches(control).any(|it| it.target == touch.target);
        let own = Vec::from_iter(touches.extract_if(.., is_own));
        for rule in FALSE_ANNOTATIONS {
            let is_evidence = |touch: &Touch| match rule {
                Rule::ClosedWorldToolReachesNetwork => touch.kind == TouchKind::Contacted,
                // An edit is judged by what readers returned.
                _ => touch.changes_data() && touch.kind != TouchKind::Edited,
            };
            if own.iter().any(is_evidence) && !touches.iter().any(is_evidence) {
                acquitted.push((rule, Subject::tool(tool)));
            }
        }
    }
    verdicts.retain(|identity| !acquitted.contains(identity));
}

/// By tool, the params of a call for each that is marked read-only and was kept from the outside.
pub fn refused_readers(results: &Results) -> BTreeMap<String, Value> {
    let tools = results.sessions().flat_map(|session| session.catalog.tools());
    let calls = tools.filter(|tool| !tool.changes_state).filter_map(|tool| {
        let params = json!({"name": tool.name, "arguments": tool.observed.refused.get()?});
        Some((tool.name.clone(), params))
    });
    calls.collect()
}

/// The changes to data in a launch. Of those between calls and at the exit, only losses count.
pub fn changes(replay: &Replay) -> Vec<Touch> {
    let in_calls = replay.judge.verdicts.touched.values().flatten().filter(|it| it.changes_data());
    in_calls.chain(idle_touches(replay).filter(|it| it.loses_data())).cloned().collect()
}
