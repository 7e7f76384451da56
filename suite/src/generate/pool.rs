//! Values that the server has shown us, to get the calls of readers past "not found".

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::names::nouns;

const MOST_NAMES: usize = 2_048;
const MOST_PER_NAME: usize = 12;
const LONGEST_VALUE: usize = 512;
/// How much of one reply is read: this many values, and this many bytes of each text.
const MOST_PER_REPLY: usize = 400;
const MOST_TEXT: usize = 64 * 1024;

struct Entry {
    value: Value,
    /// What it belongs to, such as `note`: from its key, the keys around it, or the tool's name.
    nouns: Vec<String>,
}

/// A bounded store of values, by the last word of their name.
#[derive(Default)]
pub struct Pool {
    entries: BTreeMap<String, Vec<Entry>>,
}

/// A value in a reply.
struct Found {
    name: String,
    around: String,
    value: Value,
}

impl Pool {
    /// A real value for `name`, such as a completion or a part of the user's example for another tool.
    pub fn offer(&mut self, name: &str, value: &Value) {
        self.add(name, Vec::new(), value.clone());
    }

    /// Takes values from the result of a successful call of `tool`.
    pub fn harvest(&mut self, tool: &str, result: &Value) {
        let mut found = Vec::new();
        collect(&result["structuredContent"], "", "", &mut found);
        for block in result["content"].as_array().into_iter().flatten().take(MOST_PER_REPLY) {
            collect_text(block["text"].as_str().unwrap_or_default(), &mut found);
            collect(&block["uri"], "uri", "", &mut found);
        }
        for Found { name, around, value } in found {
            self.add(&name, [stems(&around), stems(tool)].concat(), value);
        }
    }

    /// Takes values from the contents of a resource.
    pub fn harvest_resource(&mut self, uri: &str, result: &Value) {
        let mut found = Vec::new();
        for contents in result["contents"].as_array().into_iter().flatten().take(MOST_PER_NAME) {
            collect_text(contents["text"].as_str().unwrap_or_default(), &mut found);
        }
        for Found { name, around, value } in found {
            self.add(&name, [stems(&around), stems(uri)].concat(), value);
        }
    }

    fn add(&mut self, name: &str, mut nouns: Vec<String>, value: Value) {
        let mut own = stems(name);
        let last = own.pop().unwrap_or_default();
        if !own.is_empty() {
            nouns = own;
        }
        if self.entries.len() >= MOST_NAMES && !self.entries.contains_key(&last) {
            return;
        }
        let entries = self.entries.entry(last).or_default();
        let related = |entry: &&Entry| {
            entry.nouns == nouns || entry.nouns.iter().any(|n| nouns.last() == Some(n))
        };
        let is_known = entries.iter().filter(related).any(|entry| entry.value == value);
        let alike = entries.iter().filter(|entry| entry.nouns == nouns);
        if !is_known && entries.len() < 16 * MOST_PER_NAME && alike.count() < MOST_PER_NAME {
            entries.push(Entry { value, nouns });
        }
    }

    /// The values that may suit a property of `tool`, the likeliest first.
    pub(super) fn matching(&self, tool: &str, property: &str) -> Vec<&Value> {
        let mut own = stems(property);
        let last = own.pop().unwrap_or_default();
        let nouns = if own.is_empty() { stems(tool) } else { own };
        let under = |name: &str| self.entries.get(name).into_iter().flatten();
        let is_about =
            |entry: &Entry, nouns: &[String]| entry.nouns.iter().any(|n| nouns.contains(n));
        let rank = |entry| (if is_about(entry, &nouns) { 1 } else { 3 }, entry);
        let mut ranked: Vec<_> = under(&last).map(rank).collect();
        // A property called `note` takes the id or name of a note.
        let subject = [last.clone()];
        let naming = ["id", "name", "key", "slug", "title"].into_iter().flat_map(under);
        ranked.extend(naming.filter(|entry| is_about(entry, &subject)).map(|entry| (2, entry)));
        // A search finds something when it is given the title of anything.
        if ["query", "q", "keyword", "search", "term"].contains(&last.as_str()) {
            ranked.extend(under("title").chain(under("name")).take(3).map(|entry| (3, entry)));
        }
        // The items of a bare list have no name but the tool's.
        let fits_unnamed = |entry: &&Entry| is_about(entry, &nouns) || is_about(entry, &subject);
        ranked.extend(under("").filter(fits_unnamed).map(|entry| (4, entry)));
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, entry)| &entry.value).collect()
    }
}

/// The nouns of a name that say what it is about.
fn stems(name: &str) -> Vec<String> {
    let mut stems = nouns(name);
    stems.retain(|it| !["result", "item", "data", "get", "list", "api"].contains(&it.as_str()));
    stems
}

fn collect(value: &Value, name: &str, around: &str, found: &mut Vec<Found>) {
    match value {
        _ if found.len() >= MOST_PER_REPLY => {}
        Value::Array(items) => {
            items.iter().take(MOST_PER_NAME).for_each(|item| collect(item, name, around, found));
        }
        Value::Object(members) => {
            let around = if stems(name).is_empty() { around } else { name };
            members.iter().for_each(|(key, member)| collect(member, key, around, found));
        }
        Value::String(text) if text.is_empty() || text.len() > LONGEST_VALUE => {}
        Value::String(_) | Value::Number(_) => {
            found.push(Found { name: name.into(), around: around.into(), value: value.clone() });
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// Reads JSON, or else picks labelled values, ids and paths out of prose.
fn collect_text(text: &str, found: &mut Vec<Found>) {
    static PROSE: LazyLock<Regex> = LazyLock::new(|| {
        let label = r#"\b(?<label>(?:[a-z]+[_-]?)?(?:id|name|key|slug|title))["']?\s*[:=]\s*["'`]?(?<labelled>[\w.@/-]*\w)"#;
        let id = r"(?:\bid\s+|#|\b(?:created|added|saved)\s+[a-z]+\s+)(?<id>[a-z_-]*[0-9][\w-]*)";
        let bare = r"\b(?<bare>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[a-z]+[-_][0-9]+)\b";
        let path = r"(?:^|\s)(?<path>/[\w./-]+)";
        Regex::new(&format!("(?i-u){label}|{id}|{bare}|{path}")).expect("the pattern is valid")
    });
    let text = &text[..text.floor_char_boundary(MOST_TEXT)];
    if let Ok(value) = serde_json::from_str::<Value>(text) {
        return collect(&value, "", "", found);
    }
    let is_one_line = !text.trim().contains('\n');
    for parts in PROSE.captures_iter(text).take(MOST_PER_REPLY.saturating_sub(found.len())) {
        let label = parts.name("label").map_or("", |label| label.as_str());
        for (group, name) in [("labelled", label), ("id", "id"), ("bare", "id"), ("path", "path")] {
            let Some(part) = parts.name(group).map(|part| part.as_str()) else { continue };
            let value = part
                .parse::<u64>()
                .ok()
                .filter(|n| n.to_string() == part)
                .map_or(part.into(), Value::from);
            collect(&value, name, "", found);
        }
    }
    if !is_one_line {
        // A plain list, one name to a line.
        let lines = text.lines().map(|line| line.trim_start_matches(['-', '*', ' ']).trim_end());
        lines.take(MOST_PER_NAME).for_each(|line| collect(&line.into(), "", "", found));
    }
}
