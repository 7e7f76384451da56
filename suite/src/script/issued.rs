//! Finds the values that a server issued and the client sent back: cursors, request state, task
//! ids and the ids of its data. On another launch they differ, so a script has to capture them.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use super::pointer::inside;
use super::{Body, Step};
use crate::json::JsonExt;
use crate::names::words;
use crate::session::{Kind, Sent};
use crate::wire::json::pointer_step;

/// The params that can only hold what the server issued, and those that may.
const ISSUED: [&str; 3] = ["cursor", "requestState", "taskId"];
const HARVESTED: [&str; 2] = ["arguments", "uri"];
/// How many values of one reply are considered.
const MOST: usize = 2000;

/// The first place at which the server gave a value.
struct Origin {
    step: usize,
    pointer: String,
    variable: Option<String>,
}

pub(super) fn capture_anew(steps: &mut [Step], sent: &[Vec<Rc<Sent>>]) {
    let mut origins: HashMap<String, Origin> = HashMap::new();
    let (mut invented, mut variables) = (HashSet::new(), 0);
    for (index, request) in sent.iter().map(|pages| &pages[0]).enumerate() {
        let mut captures = Vec::new();
        let mut replace = |key: &str, value: &mut Value| {
            let origin = origins.get_mut(&value.to_string());
            // The same place in a list may hold the user's own data next time.
            let is_safe = |origin: &&mut Origin| {
                let created =
                    sent[origin.step][0].changes_state() && !is_within_list(&origin.pointer);
                created || !request.changes_state() || ISSUED.contains(&key)
            };
            match origin.filter(|_| ISSUED.contains(&key) || is_id(key, value)).filter(is_safe) {
                Some(Origin { step, pointer, variable }) => {
                    let name = variable.get_or_insert_with(|| {
                        variables += 1;
                        let stem: String =
                            key.chars().filter(char::is_ascii_alphanumeric).collect();
                        format!("{stem}_{variables}")
                    });
                    *value = format!("${{{name}}}").into();
                    captures.push((*step, name.clone(), pointer.clone()));
                }
                None => {
                    invented.insert(value.to_string());
                }
            }
        };
        if let Body::Request { params: Value::Object(params), .. } = &mut steps[index].body {
            for (key, value) in params {
                if ISSUED.contains(&key.as_str()) || HARVESTED.contains(&key.as_str()) {
                    each_leaf(key, value, &mut replace);
                }
            }
        }
        for (step, name, pointer) in captures {
            steps[step].capture.insert(name, pointer);
        }
        for (pointer, value) in given_by(request) {
            if !invented.contains(&value) {
                origins.entry(value).or_insert(Origin { step: index, pointer, variable: None });
            }
        }
    }
}

fn is_id_name(key: &str) -> bool {
    let names = ["id", "ids", "uuid", "handle", "token", "cursor"];
    words(key).last().is_some_and(|word| names.contains(&word.as_str()))
}

/// Whether a value looks as if it were made up by a program.
fn is_id(key: &str, value: &Value) -> bool {
    let is_opaque = |text: &str| text.len() >= 6 && text.contains(|c: char| c.is_ascii_digit());
    is_id_name(key) || value.as_str().is_some_and(is_opaque)
}

/// Whether a pointer picks one of several items. The words of a text are not such a list.
fn is_within_list(pointer: &str) -> bool {
    let within = pointer.strip_prefix("/result/content/0/text/");
    let is_index = |segment: &str| segment.parse::<usize>().is_ok();
    !within.is_some_and(is_index) && within.unwrap_or(pointer).split('/').any(is_index)
}

fn each_leaf(key: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_leaf(key, item, visit)),
        Value::Object(members) => {
            members.iter_mut().for_each(|(key, item)| each_leaf(key, item, visit));
        }
        Value::String(_) | Value::Number(_) => visit(key, value),
        _ => {}
    }
}

/// The pointer and spelling of each value in the result that may have been issued, the structured
/// ones before those inside texts.
fn given_by(request: &Sent) -> Vec<(String, String)> {
    let mut result = request.reply().field("result").clone();
    if let Some(members) = result.as_object_mut() {
        // What a list defines is the same on each launch.
        members.retain(|key, _| key == "nextCursor" || Kind::listed_by(request.method()).is_none());
    }
    let mut given = Vec::new();
    let mut pending = std::collections::VecDeque::from([("/result".to_owned(), result, false)]);
    while let Some((pointer, value, in_text)) = pending.pop_front()
        && given.len() < MOST
    {
        let below = |segment: &str, item| (format!("{pointer}/{segment}"), item, in_text);
        let key = pointer.rsplit('/').next().unwrap_or_default();
        match value {
            Value::Array(items) => pending.extend(
                items
                    .into_iter()
                    .take(MOST)
                    .enumerate()
                    .map(|(i, item)| below(&i.to_string(), item)),
            ),
            Value::Object(members) => pending
                .extend(members.into_iter().map(|(key, item)| below(&pointer_step(&key), item))),
            Value::String(ref text) => {
                if key == "text" && !in_text {
                    pending.push_back((pointer.clone(), inside(text), true));
                }
                given.push((pointer, value.to_string()));
            }
            Value::Number(_) if is_id_name(key) => given.push((pointer, value.to_string())),
            _ => {}
        }
    }
    given
}
