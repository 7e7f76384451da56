//! Names what printed to stdout. The run only saw when the text came out, which a buffer or a timer
//! can put far from its cause, so the cause is found by experiment.

mod background;
mod experiment;
mod tracer;

use std::collections::BTreeSet;

use mcp_conform_suite::generate::{Generator, Ground};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::{Fault, Record, SERVER, Verdicts};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::revision::Revisions;
use mcp_conform_suite::rules::stdout::{Phase, Print};
use mcp_conform_suite::safety::Permission;
use mcp_conform_suite::script::{LeadUp, Script, Step};
use mcp_conform_suite::session::{Kind, Sent, Session};
use serde_json::{Value, json};

use self::tracer::Tracer;
use super::trial::Lab;
use crate::run::bench::Bench;

/// How many sessions of the run are played again, as long as some text is unexplained.
const ROUNDS: usize = 3;
const RESOURCES_READ: usize = 50;

/// A cause of stray output.
struct Traced {
    /// Its fault has the real subject.
    print: Print,
    /// The shapes of all that this cause was seen to print.
    shapes: BTreeSet<String>,
    script: Script,
}

/// Replaces the run's guesses with findings, and returns the subject and reproducer of each.
pub async fn trace_run(lab: &Lab<'_>, record: &mut Record) -> Vec<(String, Script)> {
    let prints: Vec<Print> = record.settled().flat_map(|(_, it)| it.prints.clone()).collect();
    if prints.is_empty() {
        return Vec::new();
    }
    lab.bench.monitor.status(|| "tracing stray output".to_owned());
    let mut tracer = Tracer::new(lab);
    let mut untried: Vec<(&Print, &LeadUp)> = Vec::new();
    if prints.iter().any(|print| print.phase != Phase::Starting) {
        untried.extend(prints.iter().filter_map(|it| Some((it, it.fault.lead_up.as_ref()?))));
    }
    untried.retain(|(_, lead_up)| lead_up.is_open());
    untried.sort_by_key(|(_, lead_up)| (lead_up.sent().len(), lead_up.revision));
    for _ in 0..ROUNDS {
        let Some((_, lead_up)) = untried.pop() else { break };
        tracer.trace(&script_of(lab.bench, record, lead_up)).await;
        let is_part = |other: &LeadUp| {
            let last = other.sent().last();
            last.is_some_and(|last| {
                lead_up.sent().iter().any(|sent| std::rc::Rc::ptr_eq(sent, last))
            })
        };
        let unexplained = |other: &LeadUp| {
            let same = record.verdicts.get(&other.revision).into_iter().flat_map(|it| &it.prints);
            { same }.any(|print| !tracer.has_seen(print))
        };
        untried.retain(|(_, other)| !is_part(other) && unexplained(other));
    }
    let traced = tracer.finish(&prints);
    for (revision, verdicts) in record.settled() {
        let prints = std::mem::take(&mut verdicts.prints);
        let shows_here = |cause: &&Traced| {
            cause.script.revisions == Some(Revisions::only(revision))
                || prints.iter().any(|print| cause.shapes.contains(&print.shape))
        };
        replace_guesses(lab.bench, verdicts, traced.iter().filter(shows_here));
    }
    let has_own_finding = |subject: &str, record: &mut Record| {
        let mut faults = record
            .settled()
            .filter_map(|(_, it)| it.faults.get(&(Rule::StdoutNotProtocol, subject.to_owned())));
        faults.all(|fault| fault.lead_up.is_none())
    };
    let scripts = traced.into_iter().map(|cause| (cause.print.fault.subject, cause.script));
    scripts.filter(|(subject, _)| has_own_finding(subject, record)).collect()
}

/// The same for one script of the user's.
pub async fn trace_script(lab: &Lab<'_>, script: &Script, verdicts: &mut Verdicts) {
    let prints = std::mem::take(&mut verdicts.prints);
    let mut tracer = Tracer::new(lab);
    if prints.iter().any(|print| print.phase != Phase::Starting) {
        tracer.trace(script).await;
    }
    replace_guesses(lab.bench, verdicts, &tracer.finish(&prints));
}

fn replace_guesses<'t>(
    bench: &Bench,
    verdicts: &mut Verdicts,
    traced: impl IntoIterator<Item = &'t Traced>,
) {
    let rule = Rule::StdoutNotProtocol;
    verdicts.faults.retain(|(other, subject), _| *other != rule || subject == SERVER);
    for Traced { print, .. } in traced {
        let language = bench.target.launch().filter(|_| print.is_text).and_then(|it| it.language());
        let fix = language.map(|language| language.stderr_fix().to_owned());
        let fault =
            Fault { fix: fix.or(print.fault.fix.clone()), lead_up: None, ..print.fault.clone() };
        verdicts.faults.entry((rule, fault.subject.clone())).or_insert(fault);
    }
}

/// What a session sent, less what would only keep us waiting, after one use of whatever it left out.
fn script_of(bench: &Bench, record: &Record, lead_up: &LeadUp) -> Script {
    let recalled = lead_up.recall(&bench.scratch());
    let is_answered = |sent: &Sent| sent.answer.get().is_some();
    let last_answered = recalled.sent.iter().rposition(|pages| is_answered(&pages[0]));
    let is_quick = |index: &usize| match &recalled.sent[*index][0] {
        _ if Some(*index) > last_answered => !lead_up.hung,
        sent => is_answered(sent) || sent.is_notification() || !sent.standing().is_permitted(),
    };
    let script = recalled.script.keeping((0..recalled.sent.len()).filter(is_quick));
    let addressed = |step: &Step| ["name", "uri"].map(|key| step.body.params().field(key).clone());
    let used: Vec<_> = recalled.script.steps.iter().map(addressed).collect();
    let session = record.session_of(lead_up.revision);
    let mut steps =
        session.map(|session| ordinary_uses(bench, record, session)).unwrap_or_default();
    steps.retain(|step| !used.contains(&addressed(step)));
    steps.extend(script.steps);
    Script { opening: None, steps, ..script }
}

/// One request for each tool, prompt and resource, but for those that are slow or bring the server down.
fn ordinary_uses(bench: &Bench, record: &Record, session: &Session) -> Vec<Step> {
    let faults = record.verdicts.values().flat_map(|verdicts| verdicts.faults.keys());
    let fatal = faults.filter(|(rule, _)| super::trial::FATAL.contains(rule));
    let fatal: BTreeSet<_> = fatal.map(|(_, subject)| subject.as_str()).collect();
    let is_slow = |name: &str| bench.slow_tools.get().is_some_and(|slow| slow.contains(name));
    let calls = session.catalog.tools().into_iter().filter_map(|tool| {
        if is_slow(&tool.name)
            || bench.policy.permission(&tool.name, &tool.definition) == Permission::Never
        {
            return None;
        }
        let ground = Ground { scratch: bench.scratch(), writes: tool.writes };
        let example = bench.settings.examples.get(&tool.name).and_then(|all| all.first().cloned());
        let arguments = example
            .or_else(|| Generator::new(tool.definition.field("inputSchema"), &ground).plain())?;
        Some((tool.subject(), "tools/call", json!({"name": tool.name, "arguments": arguments})))
    });
    let prompts = session.catalog.items(Kind::Prompts).map(|prompt| {
        let names = prompt.value.list("arguments").iter().filter_map(|it| it.text("name"));
        let arguments: Value = names.map(|name| (name, "1")).collect();
        (prompt.subject(), "prompts/get", json!({"name": prompt.key(), "arguments": arguments}))
    });
    let resources = session.catalog.items(Kind::Resources).take(RESOURCES_READ);
    let reads = resources.map(|it| (it.subject(), "resources/read", json!({"uri": it.key()})));
    let uses =
        calls.chain(prompts).chain(reads).filter(|(subject, ..)| !fatal.contains(&**subject));
    uses.map(|(_, method, params)| Step::request(method, &params, &bench.scratch())).collect()
}
