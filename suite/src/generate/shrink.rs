//! Simpler values to try in place of one that broke a rule.

use serde_json::Value;

use super::constraints::ValueConstraints;
use super::number::from_float;
use crate::made_up::STEM;
use crate::names::Role;
use crate::policy::invented::is_nowhere;

const MOST: usize = 200;

/// Values that are each smaller than `value` in one place, the boldest first, and as harmless as it.
/// They need not be valid. Taking any of them, again and again, comes to an end. For a tool that
/// writes, no number changes, no member goes and no list is emptied: any of that may select more.
pub fn smaller(value: &Value, constraints: &ValueConstraints) -> Vec<Value> {
    candidates(value, Role::Other, constraints)
}

fn candidates(value: &Value, role: Role, constraints: &ValueConstraints) -> Vec<Value> {
    match value {
        Value::Null | Value::Bool(_) => Vec::new(),
        Value::Number(number) => {
            let x = number.as_f64().unwrap_or_default();
            if constraints.writes || role == Role::Timeout {
                return Vec::new();
            }
            let steps =
                [0.0, x.signum(), x.abs().sqrt().copysign(x).trunc(), (x / 2.0).trunc(), x.trunc()];
            let mut steps: Vec<_> = steps.into_iter().filter(|step| step.abs() < x.abs()).collect();
            steps.dedup();
            steps.into_iter().map(from_float).collect()
        }
        Value::String(text) => shorter(text, role, constraints),
        Value::Array(items) => {
            let fewer = without_parts(items).filter(|it| !(constraints.writes && it.is_empty()));
            let simpler = items.iter().enumerate().flat_map(|(index, item)| {
                candidates(item, role, constraints)
                    .into_iter()
                    .map(move |item| replaced(value, index, item))
            });
            fewer.map(Value::Array).chain(simpler).take(MOST).collect()
        }
        Value::Object(members) => {
            let role_of = |name| if role == Role::Filter { role } else { Role::of(name, "", "") };
            let fewer = members.keys().filter(|_| !constraints.writes).map(|name| {
                let mut rest = members.clone();
                rest.shift_remove(name);
                Value::Object(rest)
            });
            let simpler = members.iter().flat_map(|(name, member)| {
                let simpler = candidates(member, role_of(name), constraints).into_iter();
                simpler.map(move |member| replaced(value, name, member))
            });
            fewer.chain(simpler).take(MOST).collect()
        }
    }
}

fn replaced(whole: &Value, index: impl serde_json::value::Index, part: Value) -> Value {
    let mut whole = whole.clone();
    whole[index] = part;
    whole
}

/// Keeps the start that makes a string harmless, and shortens the rest.
fn shorter(text: &str, role: Role, constraints: &ValueConstraints) -> Vec<Value> {
    let kept = match text.find(".invalid") {
        _ if constraints.holds(text) => constraints.scratch.len() + 1,
        Some(at) if is_nowhere(text) => at + ".invalid/".len(),
        _ if is_nowhere(text) || role.is_path() || role.is_address() => return Vec::new(),
        _ if constraints.writes && text.starts_with(STEM) => STEM.len(),
        _ if constraints.writes => return Vec::new(),
        _ => 0,
    };
    let Some((start, rest)) = text.split_at_checked(kept) else { return Vec::new() };
    let rest: Vec<char> = rest.chars().collect();
    let shorter = without_parts(&rest).map(|rest| start.chars().chain(rest).collect::<String>());
    shorter
        .filter(|it| constraints.allows(role, it) && !constraints.may_name_host(it))
        .map(Value::from)
        .collect()
}

/// The sequence without all of it, without each half, each quarter, and so on down to sixteenths.
fn without_parts<T: Clone>(items: &[T]) -> impl Iterator<Item = Vec<T>> {
    let mut sizes = Vec::from([1, 2, 4, 8, 16].map(|parts| items.len().div_ceil(parts).max(1)));
    sizes.dedup();
    sizes.into_iter().flat_map(move |size| {
        let starts = (0..items.len()).step_by(size).rev();
        starts.map(move |start| [&items[..start], &items[items.len().min(start + size)..]].concat())
    })
}
