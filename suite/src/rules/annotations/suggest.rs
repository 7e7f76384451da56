//! For tools that have no annotations, those that fit what they were seen to do.

use std::collections::BTreeMap;

use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::ToolStatus;
use crate::safety::Loss;
use crate::session::{Kind, Tool};
use crate::subject::Subject;
use crate::touch::{Touch, TouchKind};
use crate::verdict::{Context, Verdicts, Violation};

const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
const NAMES_SHOWN: usize = 12;

pub fn compare(cx: &mut Context) {
    let Some(sandbox) = &cx.session.sandbox else { return };
    let has_hint = |tool: &Tool| {
        HINTS.iter().any(|hint| tool.definition.field("annotations").member(hint).is_some())
    };
    let tools = cx.session.catalog.tools();
    let mut groups = BTreeMap::<String, Vec<&str>>::new();
    for tool in tools.iter().filter(|tool| !has_hint(tool) && !sandbox.is_unwatched) {
        if let Some(hints) = fitting(tool, cx.verdicts) {
            groups.entry(hints).or_default().push(&tool.name);
        }
    }
    if groups.is_empty() {
        if !tools.is_empty() && tools.iter().all(|tool| has_hint(tool)) {
            cx.pass(Rule::AnnotationsMissing);
        }
        return;
    }
    let message = "some tools have no annotations; these fit what they did in the sandbox";
    let mut violation = Violation::new(Subject::method(Kind::Tools.method()), message);
    for (hints, names) in groups {
        let rest = names.len().checked_sub(NAMES_SHOWN).filter(|rest| *rest > 0);
        let more = rest.map(|rest| format!(" and {rest} more")).unwrap_or_default();
        violation = violation.note(format!(
            "{hints} for {}{more}.",
            names[..names.len().min(NAMES_SHOWN)].join(", ")
        ));
    }
    cx.fail(Rule::AnnotationsMissing, violation);
}

/// A change in memory is not seen, so a tool is taken to read only if it is named like a reader.
fn fitting(tool: &Tool, verdicts: &Verdicts) -> Option<String> {
    let touched = Vec::from_iter(verdicts.touched.get(&tool.name).into_iter().flatten());
    let any = |test: fn(&Touch) -> bool| touched.iter().any(|touch| test(touch));
    let is_seen_whole = verdicts.tools.get(&tool.name) == Some(&ToolStatus::Succeeded)
        && !any(Touch::is_refusal)
        && !verdicts.needs_outside.contains(&tool.subject());
    let effect = if any(Touch::loses_data)
        || any(Touch::changes_data) && tool.effects().loss == Some(Loss::Removes)
    {
        Some("destructiveHint: true")
    } else if any(Touch::changes_data) {
        Some("readOnlyHint: false")
    } else {
        (is_seen_whole && tool.seems_to_read()).then_some("readOnlyHint: true")
    };
    let world = if any(|touch| touch.kind == TouchKind::Contacted) {
        Some("openWorldHint: true")
    } else {
        is_seen_whole.then_some("openWorldHint: false")
    };
    let hints = Vec::from_iter(effect.into_iter().chain(world));
    (!hints.is_empty()).then(|| hints.join(", "))
}
