//! Fresh sealed launches that tell what a tool touches from what the server or another tool does.

use futures_util::future::join_all;
use mcp_conform_suite::blame::{Replay, touches};
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::script::{Body, Script, Step};
use serde_json::Value;

use super::replayer::{Conditions, Replayer};
use crate::run::settings::SandboxMode;
use crate::timing;

pub async fn trace(replayer: &Replayer, results: &mut Results) {
    let config = replayer.config();
    if !config.is_sealed() {
        return;
    }
    let has_found =
        config.settings.sandbox != SandboxMode::Require && rehearse(replayer, results).await;
    let Some(age) = touches::latest_false_annotation(results).or(has_found.then(Default::default))
    else {
        return;
    };
    // A timer may have fired during the calls.
    let steps = vec![Step::ping(), Body::Pause(timing::without_calls(age)).into()];
    if let Some(control) = play(replayer, steps).await {
        results.settled().for_each(|(_, verdicts)| touches::acquit(verdicts, &control));
    }
}

/// A tool that may go live has to be harmless on the data as it is, up to the server's exit. In
/// the check, another may have got there first. Returns whether one changed data.
async fn rehearse(replayer: &Replayer, results: &mut Results) -> bool {
    let readers = touches::refused_readers(results);
    let changes_by = async |calls: Vec<&Value>| {
        let step = |params| Step::request("tools/call", params, &replayer.config().scratch.path);
        let replay = play(replayer, calls.into_iter().map(step).collect()).await;
        replay.as_ref().map(touches::changes).unwrap_or_default()
    };
    if readers.is_empty() || changes_by(readers.values().collect()).await.is_empty() {
        return false;
    }
    let alone = join_all(readers.values().map(|call| changes_by(vec![call]))).await;
    for (_, verdicts) in results.settled() {
        for (tool, changes) in readers.keys().zip(&alone) {
            changes.iter().for_each(|touch| verdicts.note_touch(tool, touch));
        }
    }
    true
}

async fn play(replayer: &Replayer, steps: Vec<Step>) -> Option<Replay> {
    replayer.try_script(&Script { steps, ..Script::default() }, Conditions::default()).await
}
