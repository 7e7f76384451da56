//! Changes in how a server speaks the protocol: revisions, capabilities and reactions to probes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Change, Kind, Sides, paired};
use crate::report::Server;
use crate::revision::Revision;

pub fn revisions(old: &Server, new: &Server) -> Vec<Change> {
    let pairs = paired(old.revisions.keys(), new.revisions.keys(), |revision| revision);
    let changes = pairs.into_iter().filter_map(|(revision, sides)| {
        let change = |message| Change::new(Kind::Revision, format!("revision {revision}"), message);
        match sides {
            Sides::Old(_) => Some(change("no longer spoken").breaking(true)),
            Sides::New(_) => Some(change("now spoken")),
            Sides::Both(..) => None,
        }
    });
    changes.collect()
}

pub fn behaviour(old: &Server, new: &Server) -> Vec<Change> {
    let mut changes = Vec::new();
    for (probe, then) in &old.behaviour {
        let Some(now) = new.behaviour.get(probe) else { continue };
        for (revision, then, now) in comparable(then, now).filter(|(_, then, now)| then != now) {
            changes
                .push((revision, Change::new(Kind::Behaviour, probe, format!("{then} → {now}"))));
        }
    }
    across_revisions(changes)
}

pub fn capabilities(old: &Server, new: &Server) -> Vec<Change> {
    let mut changes = Vec::new();
    for (revision, then, now) in comparable(&old.revisions, &new.revisions) {
        let (then, now) = (declared(then), declared(now));
        // What came or went with its parent is not news of its own.
        let only_in = |these: &BTreeSet<Vec<&str>>, those: &BTreeSet<Vec<&str>>| -> Vec<String> {
            let outermost =
                |path: &&Vec<&str>| path.len() == 1 || those.contains(&path[..path.len() - 1]);
            these.difference(those).filter(outermost).map(|path| path.join(".")).collect()
        };
        let change = |path: &str, message| {
            Change::new(Kind::Capability, format!("capability {path}"), message)
        };
        for path in only_in(&then, &now) {
            changes
                .push((revision, change(&path, "no longer declared").breaking(of_use(old, &path))));
        }
        for path in only_in(&now, &then) {
            changes.push((revision, change(&path, "now declared")));
        }
    }
    across_revisions(changes)
}

/// The paths of all that is switched on. `false` and `null` say the same as absence.
fn declared(capabilities: &Value) -> BTreeSet<Vec<&str>> {
    let (mut paths, mut pending) = (BTreeSet::new(), vec![(Vec::new(), capabilities)]);
    while let Some((parent, value)) = pending.pop() {
        for (name, member) in value.as_object().into_iter().flatten() {
            if !matches!(member, Value::Null | Value::Bool(false)) {
                let path = [&parent[..], &[name.as_str()]].concat();
                paths.insert(path.clone());
                pending.push((path, member));
            }
        }
    }
    paths
}

/// Whether a client could depend on a capability. SDKs declare some with nothing behind them.
fn of_use(server: &Server, path: &str) -> bool {
    match path.split('.').next() {
        _ if path.ends_with(".listChanged") => false,
        Some("experimental") => false,
        Some("tools") => !server.tools.is_empty(),
        Some("prompts") => !server.prompts.is_empty(),
        Some("resources") => !(server.resources.is_empty() && server.resource_templates.is_empty()),
        _ => true,
    }
}

/// The values of each revision that both sides have, or, if they share none, the newest of each.
fn comparable<'a, T>(
    old: &'a BTreeMap<Revision, T>,
    new: &'a BTreeMap<Revision, T>,
) -> impl Iterator<Item = (Revision, &'a T, &'a T)> {
    let shared =
        new.iter().filter_map(|(revision, now)| Some((*revision, old.get(revision)?, now)));
    let newest = old.values().last().zip(new.last_key_value());
    let fallback = newest.filter(|_| shared.clone().next().is_none());
    shared.chain(fallback.map(|(then, (revision, now))| (*revision, then, now)))
}

/// One change for each that several revisions show alike.
fn across_revisions(changes: Vec<(Revision, Change)>) -> Vec<Change> {
    let mut merged = BTreeMap::new();
    for (revision, change) in changes {
        let key = (change.subject.clone(), change.message.clone());
        merged.entry(key).or_insert(change).revisions.push(revision);
    }
    merged.into_values().collect()
}
