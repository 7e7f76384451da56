//! Finds a small script that still shows a fault: fewer steps first, then smaller values.

use std::rc::Rc;

use futures_util::future::join_all;
use mcp_conform_suite::generate::{ValueConstraints, smaller};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Violation;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::schema::Validity;
use mcp_conform_suite::script::{Body, SCRATCH, Script, Step, references};
use mcp_conform_suite::session::Tool;
use serde_json::Value;

use super::trial::{Lab, Trial};

/// How many candidates are tried side by side.
const WAVE: usize = 3;

/// A script, and the fault as it showed it.
pub struct Shown {
    pub script: Script,
    pub rule: Rule,
    pub violation: Violation,
    /// Whether the session lasted until the closing steps.
    pub needs_tail: bool,
}

/// The fault that is looked for, if the trial of a script showed it.
type Shows<'l> = &'l dyn Fn(&Trial, &Script) -> Option<(Rule, Violation)>;

pub struct Search<'l, 'a> {
    pub lab: &'l Lab<'a>,
    pub shows: Shows<'l>,
    /// Closing steps for each candidate, which give the fault time to show.
    pub tail: Vec<Step>,
    /// The launches that are left.
    pub budget: usize,
    pub best: Option<Shown>,
    /// The candidates that ran, and did not show the fault.
    pub clean: Vec<Script>,
}

impl Search<'_, '_> {
    /// Takes the first of `candidates` that shows the fault, and says whether there was one.
    pub async fn adopt_first(&mut self, candidates: impl IntoIterator<Item = Script>) -> bool {
        let mut candidates = candidates.into_iter();
        loop {
            let mut wave = Vec::new();
            while wave.len() < WAVE.min(self.budget)
                && let Some(mut script) = candidates.next()
            {
                script.steps.last_mut().into_iter().for_each(|last| last.wait = true);
                if !self.clean.contains(&script) && !wave.contains(&script) {
                    wave.push(script);
                }
            }
            if wave.is_empty() {
                return false;
            }
            self.budget -= wave.len();
            let trials = join_all(wave.iter().map(|script| async {
                self.lab.trial(&script.with_steps([&script.steps[..], &self.tail].concat())).await
            }));
            for (trial, script) in trials.await.into_iter().zip(wave) {
                let Some(trial) = trial else { continue };
                let Some((rule, violation)) = (self.shows)(&trial, &script) else {
                    self.clean.push(script);
                    continue;
                };
                let needs_tail = trial.played.steps.len() > script.steps.len();
                self.best = Some(Shown { script, rule, violation, needs_tail });
                return true;
            }
        }
    }

    pub fn script(&self) -> Option<Script> {
        self.best.as_ref().map(|best| best.script.clone())
    }

    /// A step lists what it needs first, and that alone may be what shows the fault.
    pub async fn try_lists_alone(&mut self) {
        if let Some(script) = self.script() {
            let lists: Vec<Step> =
                script.needed_lists().map(|kind| Body::List(kind).into()).collect();
            self.adopt_first((!lists.is_empty()).then(|| script.with_steps(lists))).await;
        }
    }

    /// Leaves out halves, then quarters, and so on down to single steps.
    pub async fn drop_steps(&mut self) {
        let mut size = usize::MAX;
        while let Some(script) = self.script().filter(|_| size > 0 && self.budget > 0) {
            let length = script.steps.len();
            size = size.min(length.div_ceil(2)).max(1);
            let without = |start: usize| script.keeping((0..start).chain(start + size..length));
            let shorter = (0..length).step_by(size).map(without);
            if !self.adopt_first(shorter.filter(|it| it.steps.len() < length)).await {
                size /= 2;
            }
        }
    }

    /// Makes each step plainer, and its arguments smaller. `tools` are those that may be called
    /// for that.
    pub async fn simplify(&mut self, tools: &[Rc<Tool>]) {
        let mut index = 0;
        while let Some(script) = self.script().filter(|it| index < it.steps.len()) {
            let in_place = |simpler: Step| {
                let mut script = script.clone();
                script.steps[index] = simpler;
                script
            };
            let candidates = simpler_steps(&script.steps[index], tools).into_iter().map(in_place);
            if self.budget == 0 || !self.adopt_first(candidates).await {
                index += 1;
            }
        }
    }
}

fn simpler_steps(step: &Step, tools: &[Rc<Tool>]) -> Vec<Step> {
    let mut steps = vec![Step { split: Vec::new(), ..step.clone() }];
    if let Body::Request { method, params, id } = &step.body {
        let with = |params: Value, id: Option<&Value>| {
            let body = Body::Request { method: method.clone(), params, id: id.cloned() };
            Step { body, ..step.clone() }
        };
        let mut plain = params.clone();
        plain.as_object_mut().and_then(|members| members.shift_remove("_meta"));
        steps.extend([with(params.clone(), None), with(plain, id.as_ref())]);
        steps.extend(
            smaller_arguments(method, params, tools).into_iter().map(|it| with(it, id.as_ref())),
        );
    }
    steps.retain(|simpler| simpler != step);
    if step.body.sends("tools/call") && called(step.body.params(), tools).is_none() {
        // Whether it matters that a message came in several writes decides the blame.
        steps.truncate(usize::from(!step.split.is_empty()));
    }
    steps
}

fn called<'t>(params: &Value, tools: &'t [Rc<Tool>]) -> Option<&'t Rc<Tool>> {
    tools.iter().find(|tool| *params.field("name") == *tool.name)
}

fn smaller_arguments(method: &str, params: &Value, tools: &[Rc<Tool>]) -> Vec<Value> {
    let tool = match (method, called(params, tools)) {
        ("tools/call", Some(tool)) => Some(tool),
        ("prompts/get", _) => None,
        _ => return Vec::new(),
    };
    let constraints =
        ValueConstraints::new(format!("${{{SCRATCH}}}"), tool.is_some_and(|it| it.writes));
    let arguments = params.field("arguments");
    let is_invalid = |value: &Value| {
        let schema = tool.and_then(|tool| tool.input_schema());
        schema.is_some_and(|schema| matches!(schema.check(value), Validity::Invalid(_)))
    };
    let (was_invalid, variables) =
        (is_invalid(arguments), references(arguments).unwrap_or_default());
    let is_fair = |value: &Value| {
        references(value).is_ok_and(|names| names.iter().all(|name| variables.contains(name)))
            && (was_invalid || !is_invalid(value))
            && !(constraints.writes && empties(value) > empties(arguments))
    };
    let with_arguments = |value: Value| {
        let mut params = params.clone();
        params["arguments"] = value;
        params
    };
    // Most optional arguments are bystanders, and one launch for each would use up the budget.
    let required = tool.filter(|tool| !tool.writes).and_then(|tool| {
        let required = tool.definition.field("inputSchema").list("required");
        let mut members = arguments.as_object()?.clone();
        members.retain(|name, _| required.iter().any(|it| it == name));
        Some(Value::Object(members)).filter(|fewer| fewer != arguments)
    });
    required
        .into_iter()
        .chain(smaller(arguments, &constraints))
        .filter(is_fair)
        .map(with_arguments)
        .collect()
}

/// How many empty texts, arrays and objects a value has. To a tool that writes, one may mean "all".
fn empties(value: &Value) -> usize {
    match value {
        Value::String(text) => usize::from(text.trim().is_empty()),
        Value::Array(items) if !items.is_empty() => items.iter().map(empties).sum(),
        Value::Object(members) if !members.is_empty() => members.values().map(empties).sum(),
        Value::Array(_) | Value::Object(_) => 1,
        _ => 0,
    }
}
