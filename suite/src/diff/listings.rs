//! Tools, prompts and resources that came, went or changed.

use std::collections::HashSet;

use serde_json::Value;

use super::schema::{self, Flow};
use super::{Change, Kind, Sides, paired};
use crate::report::Server;

/// A message, and whether it tells of a breaking change.
type Detail = (String, bool);

pub fn changes(old: &Server, new: &Server) -> Vec<Change> {
    let [then, now] = [old, new].map(|server| server.tools.iter().map(|tool| &tool.definition));
    let mut changes = list(Kind::Tool, "tool", paired(then, now, name), tool);
    changes.extend(list(Kind::Prompt, "prompt", paired(&old.prompts, &new.prompts, name), prompt));
    let templates = paired(&old.resource_templates, &new.resource_templates, |template| {
        text(template, "uriTemplate")
    });
    changes.extend(list(Kind::Resource, "resource template", templates, resource));
    changes.extend(resources(old, new));
    changes
}

fn text<'a>(definition: &'a Value, member: &str) -> &'a str {
    definition[member].as_str().unwrap_or_default()
}

fn name(definition: &Value) -> &str {
    text(definition, "name")
}

fn list<'a>(
    kind: Kind,
    noun: &str,
    pairs: impl IntoIterator<Item = (&'a str, Sides<&'a Value>)>,
    compare: fn(&Value, &Value) -> Vec<Detail>,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for (name, sides) in pairs {
        let details = match sides {
            Sides::Old(_) => vec![("removed".to_owned(), true)],
            Sides::New(_) => vec![("added".to_owned(), false)],
            Sides::Both(then, now) if then == now => continue,
            Sides::Both(then, now) => compare(then, now),
        };
        changes.extend(details.into_iter().map(|(message, breaking)| {
            Change::new(kind, format!("{noun} {name}"), message).breaking(breaking)
        }));
    }
    changes
}

fn tool(old: &Value, new: &Value) -> Vec<Detail> {
    let mut details = schema::compare(&old["inputSchema"], &new["inputSchema"], Flow::Input);
    match (&old["outputSchema"], &new["outputSchema"]) {
        (Value::Null, Value::Null) => {}
        (Value::Null, _) => details.push(("now has an output schema".to_owned(), false)),
        (_, Value::Null) => details.push(("no longer has an output schema".to_owned(), true)),
        (then, now) => details.extend(schema::compare(then, now, Flow::Output)),
    }
    details.extend(members(&old["annotations"], &new["annotations"], &[]));
    let support =
        |tool: &Value| tool["execution"]["taskSupport"].as_str().unwrap_or("forbidden").to_owned();
    let (then, now) = (support(old), support(new));
    if then != now {
        details.push((format!("`taskSupport` {then} → {now}"), now != "optional"));
    }
    details.extend(members(old, new, &["inputSchema", "outputSchema", "annotations", "execution"]));
    details
}

fn prompt(old: &Value, new: &Value) -> Vec<Detail> {
    fn arguments(prompt: &Value) -> &[Value] {
        prompt["arguments"].as_array().map_or(&[], Vec::as_slice)
    }
    let required = |argument: &Value| argument["required"] == true;
    let mut details = members(old, new, &["arguments"]);
    for (name, sides) in paired(arguments(old), arguments(new), name) {
        let mut add =
            |what: &str, breaking| details.push((format!("argument `{name}`: {what}"), breaking));
        match sides {
            Sides::Old(_) => add("removed", true),
            Sides::New(now) if required(now) => add("added, and required", true),
            Sides::New(_) => add("added", false),
            Sides::Both(then, now) => {
                match (required(then), required(now)) {
                    (false, true) => add("now required", true),
                    (true, false) => add("no longer required", false),
                    _ => {}
                }
                members(then, now, &["required"]).iter().for_each(|(what, _)| add(what, false));
            }
        }
    }
    details
}

fn resource(old: &Value, new: &Value) -> Vec<Detail> {
    // Size and the annotation `lastModified` follow the content, which is data.
    members(old, new, &["size", "annotations"])
}

/// A list of resources is partly the server's data, which comes and goes with no change to the
/// server: those that a template covers, and those whose URIs differ only in numbers or ids.
fn resources(old: &Server, new: &Server) -> Vec<Change> {
    fn uri(resource: &Value) -> &str {
        text(resource, "uri")
    }
    let shapes = |server: &Server| -> HashSet<String> {
        server.resources.iter().map(|resource| shape(uri(resource))).collect()
    };
    let (old_shapes, new_shapes) = (shapes(old), shapes(new));
    let stems = new.resource_templates.iter().map(|template| text(template, "uriTemplate"));
    let stems: Vec<_> = stems.filter_map(|template| Some(template.split_once('{')?.0)).collect();
    let is_data = |uri: &str, shapes: &HashSet<String>| {
        shapes.contains(&shape(uri)) || stems.iter().any(|stem| uri.starts_with(stem))
    };
    let mut pairs = paired(&old.resources, &new.resources, uri);
    pairs.retain(|uri, sides| match sides {
        Sides::Old(_) => !is_data(uri, &new_shapes),
        Sides::New(_) => !is_data(uri, &old_shapes),
        Sides::Both(..) => true,
    });
    let mut changes = list(Kind::Resource, "resource", pairs, resource);
    let (then, now) = (old.resources.len(), new.resources.len());
    if then != now && changes.is_empty() {
        changes.push(Change::new(Kind::Resource, "resources", format!("{then} → {now} listed")));
    }
    changes
}

/// A URI without the words that are numbers or ids.
fn shape(uri: &str) -> String {
    let is_id = |word: &str| {
        word.bytes().any(|byte| byte.is_ascii_digit())
            || word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let words = uri.split(|character: char| !character.is_alphanumeric());
    words.map(|word| if is_id(word) { "#" } else { word }).collect::<Vec<_>>().join("/")
}

/// Differences in members that only describe. `_meta` may hold anything, a time included.
fn members(old: &Value, new: &Value, except: &[&str]) -> Vec<Detail> {
    let names = [old, new].into_iter().flat_map(|side| side.as_object().into_iter().flatten());
    let mut seen: HashSet<_> = except.iter().copied().chain(["_meta"]).collect();
    let names = names.map(|(name, _)| name.as_str()).filter(|name| seen.insert(name));
    let differing = names.filter(|name| old[name] != new[name]);
    differing.map(|name| (schema::transition(name, old.get(name), new.get(name)), false)).collect()
}
