//! Drops lines of output, and members and items of messages.

use mcp_conform_suite::transcript::Event;
use serde_json::Value;

use crate::events::places;
use crate::goal::Goal;
use crate::without_needless;

/// A shorter string is left as it is, so that the case reads well.
const SHORT: usize = 24;

type Holds<'a, T> = &'a mut dyn FnMut(&T) -> bool;

pub fn shorten_messages(goal: &mut Goal) {
    let bytes_at = |goal: &Goal, (session, place): (usize, usize)| {
        let mut event = goal.best.sessions[session].events[place].1.clone();
        event.outgoing().map(|it| it.bytes.clone()).or_else(|| event.output_mut().cloned())
    };
    // The long ones go first, since each try then costs less.
    let mut places = places(&goal.best);
    places.sort_by_cached_key(|at| std::cmp::Reverse(bytes_at(goal, *at).map(|it| it.len())));
    for (session, place) in places {
        let Some(bytes) = bytes_at(goal, (session, place)) else { continue };
        shorten_lines(&bytes, &mut |bytes| {
            let mut candidate = goal.best.clone();
            match &mut candidate.sessions[session].events[place].1 {
                Event::Sent(outgoing) | Event::Request(_, outgoing) => {
                    let shorter = outgoing.clone().with_bytes(bytes.into());
                    // Later events go by serial numbers, which a shorter batch would shift.
                    if bytes.is_empty() || shorter.serials() != outgoing.serials() {
                        return false;
                    }
                    *outgoing = shorter;
                }
                event => event.output_mut().into_iter().for_each(|output| *output = bytes.into()),
            }
            goal.offer(candidate)
        });
    }
}

fn shorten_lines(bytes: &[u8], holds: Holds<[u8]>) {
    let mut lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').map(Vec::from).collect();
    if lines.len() > 1 {
        lines = without_needless(lines, |lines| !lines.is_empty() && holds(&lines.concat()));
    }
    for index in 0..lines.len() {
        let line = lines[index].clone();
        let Some(start) = line.iter().position(|byte| b"{[".contains(byte)) else { continue };
        let mut values = serde_json::Deserializer::from_slice(&line[start..]).into_iter::<Value>();
        let Some(Ok(value)) = values.next() else { continue };
        let rest = &line[start + values.byte_offset()..];
        shorten(value, &mut |value| {
            let mut shorter = lines.clone();
            shorter[index] = [&line[..start], value.to_string().as_bytes(), rest].concat();
            let is_taken = holds(&shorter.concat());
            if is_taken {
                lines = shorter;
            }
            is_taken
        });
    }
}

/// Gives the last value for which `holds` was true.
fn shorten(value: Value, holds: Holds<Value>) -> Value {
    match value {
        Value::Array(items) => shorten_parts(items, Value::Array, |item| item, holds),
        Value::Object(members) => shorten_parts(
            members.into_iter().collect(),
            |members| Value::Object(members.into_iter().collect()),
            |(_, member)| member,
            holds,
        ),
        Value::String(text) if text.len() > SHORT => {
            let start: String = text.chars().take(SHORT / 2).collect();
            // Where only the length matters, a run of one letter is written briefly.
            let shorter = [start, "x".repeat(text.len())].map(Value::from);
            shorter.into_iter().find(|value| holds(value)).unwrap_or(text.into())
        }
        value => value,
    }
}

fn shorten_parts<T: Clone>(
    parts: Vec<T>,
    whole: fn(Vec<T>) -> Value,
    value_of: fn(&mut T) -> &mut Value,
    holds: Holds<Value>,
) -> Value {
    let mut parts = without_needless(parts, |parts| holds(&whole(parts.into())));
    for index in 0..parts.len() {
        let shorter = shorten(value_of(&mut parts[index]).clone(), &mut |value| {
            let mut parts = parts.clone();
            *value_of(&mut parts[index]) = value.clone();
            holds(&whole(parts))
        });
        *value_of(&mut parts[index]) = shorter;
    }
    whole(parts)
}
