//! The scripts on which stray output is traced: a session of the run, sent again.

use std::collections::BTreeSet;

use mcp_conform_suite::blame::FATAL;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::policy::Permission;
use mcp_conform_suite::script::{History, Script, Step};
use mcp_conform_suite::session::{Kind, Sent, Session};
use mcp_conform_suite::subject::Subject;
use serde_json::{Value, json};

use crate::run::config::RunConfig;
use crate::timing::ToolSpeed;

const RESOURCES_READ: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// The first request for each subject and kind of reply, which is mostly enough.
    Digest,
    Whole,
}

/// What a session sent, less what would only keep us waiting, after one use of all that it left out.
pub fn script_of(
    config: &RunConfig,
    results: &Results,
    history: &History,
    extent: Extent,
) -> Option<Script> {
    let session = results.session_of(history.revision)?;
    let sent_script = history.to_script(&config.scratch.path);
    let sent: Vec<&Sent> = sent_script.sent.iter().map(|pages| &*pages[0]).collect();
    let is_answered = |sent: &&Sent| sent.answer.get().is_some();
    let last_answered = sent.iter().rposition(is_answered);
    let is_quick = |index: &usize| match &sent[*index] {
        _ if Some(*index) > last_answered => !history.hung,
        sent => is_answered(sent) || sent.is_notification() || !sent.legality().is_permitted(),
    };
    let mut kinds = BTreeSet::new();
    let is_wanted = |index: &usize| {
        let (sent, reply) = (sent[*index], sent[*index].reply());
        let failure = [reply.field("error").field("code"), reply.field("result").field("isError")];
        kinds.insert((sent.subject(session), failure.map(Value::to_string)))
            || extent == Extent::Whole
    };
    let script = sent_script.script.keeping((0..sent.len()).filter(is_quick).filter(is_wanted));
    let used: BTreeSet<_> = sent.iter().map(|sent| sent.subject(session)).collect();
    let unused = ordinary_uses(config, results, session, used);
    Some(Script { opening: None, steps: [unused, script.steps].concat(), ..script })
}

/// One request for each tool, prompt and resource that is not `spared`, slow, harmful or known to bring
/// the server down.
fn ordinary_uses(
    config: &RunConfig,
    results: &Results,
    session: &Session,
    mut spared: BTreeSet<Subject>,
) -> Vec<Step> {
    let violations = results.verdicts.values().flat_map(|verdicts| verdicts.violations.keys());
    let fatal = violations.filter(|(rule, _)| FATAL.contains(rule));
    spared.extend(fatal.map(|(_, subject)| subject.clone()));
    let calls = session.catalog.tools().iter().filter_map(|tool| {
        let is_slow = ToolSpeed::of(tool.observed.quickest.get()) == ToolSpeed::Slow;
        if is_slow
            || config.policy.may_harm_user(tool)
            || config.policy.permission(tool) == Permission::Never
        {
            return None;
        }
        let arguments = config.plain_arguments(tool)?;
        Some((tool.subject(), "tools/call", json!({"name": tool.name, "arguments": arguments})))
    });
    let prompts = session.catalog.usable(Kind::Prompts).map(|prompt| {
        let names = prompt.value.list("arguments").iter().filter_map(|it| it.text("name"));
        let arguments: Value = names.map(|name| (name, "1")).collect();
        (prompt.subject(), "prompts/get", json!({"name": prompt.key(), "arguments": arguments}))
    });
    let resources = session.catalog.usable(Kind::Resources).take(RESOURCES_READ);
    let reads = resources.map(|it| (it.subject(), "resources/read", json!({"uri": it.key()})));
    let uses = calls.chain(prompts).chain(reads).filter(|(subject, ..)| !spared.contains(subject));
    uses.map(|(_, method, params)| Step::request(method, &params, &config.scratch.path)).collect()
}
