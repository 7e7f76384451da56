//! Plainer forms of a step, which may show a violation just as well.

use std::rc::Rc;

use serde_json::Value;

use crate::generate::{ValueConstraints, smaller};
use crate::json::JsonExt;
use crate::policy::CallPolicy;
use crate::schema::Validity;
use crate::script::{Body, SCRATCH, Step, references};
use crate::session::Tool;

/// `tools` are those that may be called with other arguments.
pub fn simpler_steps(step: &Step, tools: &[Rc<Tool>], policy: &CallPolicy) -> Vec<Step> {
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
            smaller_arguments(method, params, tools, policy)
                .into_iter()
                .map(|it| with(it, id.as_ref())),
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

fn smaller_arguments(
    method: &str,
    params: &Value,
    tools: &[Rc<Tool>],
    policy: &CallPolicy,
) -> Vec<Value> {
    let tool = match (method, called(params, tools)) {
        ("tools/call", Some(tool)) => Some(tool),
        ("prompts/get", _) => None,
        _ => return Vec::new(),
    };
    let constraints = ValueConstraints::new(
        format!("${{{SCRATCH}}}"),
        tool.is_some_and(|it| policy.may_harm_user(it)),
    );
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
    };
    let with_arguments = |value: Value| {
        let mut params = params.clone();
        params["arguments"] = value;
        params
    };
    // Most optional arguments are bystanders, and one launch for each would use up the budget.
    let required = tool.filter(|tool| !policy.may_harm_user(tool)).and_then(|tool| {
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
