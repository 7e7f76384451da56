//! Putting the reports of shards together into that of one whole run.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::{
    Finding, Launches, Outcome, Protection, Report, RequirementOutcome, Run, Server, Tool,
    ToolStatus, TransportKind,
};

/// Why some reports are not the parts of one run.
#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("there is no report to render")]
    Nothing,
    #[error("{0} is the report of a whole run, not of a shard, so it cannot be merged")]
    NotAShard(String),
    #[error("{name} is not a part of the same run as {first}: {difference}")]
    Foreign { name: String, first: String, difference: String },
    #[error("{first} and {second} are both shard {index}/{count}")]
    Repeated { first: String, second: String, index: u32, count: u32 },
    #[error("a part is missing: there is no report of shard {0}")]
    Missing(String),
}

/// Takes each report with the name to call it by. The report of a whole run passes through.
pub fn merge(mut parts: Vec<(String, Report)>) -> Result<Report, MergeError> {
    if !matches!(parts.as_slice(), [(_, only)] if only.run.shard.is_none()) {
        check(&parts)?;
    }
    parts.sort_by_key(|(_, part)| part.run.shard.map(|shard| shard.index));
    let mut whole =
        parts.into_iter().map(|(_, part)| part).reduce(add).ok_or(MergeError::Nothing)?;
    whole.run.shard = None;
    for server in &mut whole.servers {
        server.unusable = server.unusable.take().or(server.unusable_in_shard.take());
    }
    whole.conclude();
    Ok(whole)
}

fn check(parts: &[(String, Report)]) -> Result<(), MergeError> {
    let (first_name, first) = parts.first().ok_or(MergeError::Nothing)?;
    let (mut seen, mut count) = (BTreeMap::new(), 0);
    for (name, part) in parts {
        let shard = part.run.shard.ok_or_else(|| MergeError::NotAShard(name.clone()))?;
        if let Some(difference) = difference(first, part) {
            return Err(MergeError::Foreign {
                name: name.clone(),
                first: first_name.clone(),
                difference,
            });
        }
        count = shard.count;
        if let Some(first) = seen.insert(shard.index, name).cloned() {
            return Err(MergeError::Repeated {
                first,
                second: name.clone(),
                index: shard.index,
                count,
            });
        }
    }
    let missing = (1..=count).filter(|index| !seen.contains_key(index));
    let missing: Vec<_> = missing.take(20).map(|index| format!("{index}/{count}")).collect();
    if missing.is_empty() { Ok(()) } else { Err(MergeError::Missing(missing.join(", "))) }
}

fn difference(first: &Report, part: &Report) -> Option<String> {
    let traits = |report: &Report| {
        let run = &report.run;
        let labels = report.servers.iter().filter_map(|server| server.label.as_deref());
        [
            ("number of shards", run.shard.map_or(1, |shard| shard.count).to_string()),
            ("version of mcp-conform", run.version.clone()),
            ("command", run.command.clone()),
            // Each job of a long run may draw a seed of its own.
            ("seed", if run.command == "fuzz" { String::new() } else { run.seed.to_string() }),
            ("--fail-on", report.fail_on.to_string()),
            ("list of servers", labels.collect::<Vec<_>>().join(", ")),
            ("target", target(report)),
        ]
    };
    let identity = |server: &Server| {
        Some(format!("{} {}", server.name.as_ref()?, server.version.as_deref().unwrap_or_default()))
    };
    let servers = first.servers.iter().zip(&part.servers);
    let servers = servers.filter_map(|(a, b)| Some((("server", identity(a)?), ("", identity(b)?))));
    let mut pairs = traits(first).into_iter().zip(traits(part)).chain(servers);
    let ((what, expected), (_, found)) = pairs.find(|((_, a), (_, b))| a != b)?;
    Some(format!("its {what} is `{found}`, not `{expected}`"))
}

/// The target without its port, which each job may choose for itself.
fn target(report: &Report) -> String {
    let target = &report.run.target;
    if report.servers.iter().all(|server| server.transport == TransportKind::Stdio) {
        return target.clone();
    }
    let is_port = |word: &str| word.len() >= 4 && word.parse::<u16>().is_ok();
    let ports = target.split(|character: char| !character.is_ascii_alphanumeric());
    ports.filter(|word| is_port(word)).fold(target.clone(), |text, port| text.replace(port, "PORT"))
}

fn add(mut whole: Report, part: Report) -> Report {
    let identity = |finding: &Finding| (finding.rule.clone(), finding.subject.clone());
    unite(&mut whole.findings, part.findings, identity, add_finding);
    unite(&mut whole.servers, part.servers, |server| server.label.clone(), add_server);
    add_run(&mut whole.run, part.run);
    whole
}

/// Appends each item of `more` whose key is new, and combines each other with its namesake.
fn unite<T, K: Eq + Hash>(
    items: &mut Vec<T>,
    more: Vec<T>,
    key: impl Fn(&T) -> K,
    combine: impl Fn(&mut T, T),
) {
    let places: HashMap<_, _> =
        items.iter().enumerate().map(|(at, item)| (key(item), at)).collect();
    for item in more {
        match places.get(&key(&item)) {
            Some(&at) => combine(&mut items[at], item),
            None => items.push(item),
        }
    }
}

fn add_finding(kept: &mut Finding, mut other: Finding) {
    let rank = |finding: &Finding| (finding.severity, finding.revisions.last().copied());
    if rank(&other) > rank(kept) {
        std::mem::swap(kept, &mut other);
    }
    kept.revisions.extend(other.revisions);
    kept.revisions.sort();
    kept.revisions.dedup();
}

fn add_server(whole: &mut Server, part: Server) {
    let works = |it: &Server| {
        it.unusable_in_shard.is_none()
            && it.tools.iter().any(|it| it.status == ToolStatus::Succeeded)
    };
    let any_works = works(whole) || works(&part);
    whole.unusable_in_shard =
        whole.unusable_in_shard.take().or(part.unusable_in_shard).filter(|_| !any_works);
    whole.name = whole.name.take().or(part.name);
    whole.version = whole.version.take().or(part.version);
    whole.sdk = whole.sdk.take().or(part.sdk);
    whole.protection = match (whole.protection.take(), part.protection) {
        (Some(one), Some(other)) if one.launches != other.launches => {
            let live = if one.reason.is_some() { one } else { other };
            Some(Protection { launches: Launches::Mixed, ..live })
        }
        (one, other) => one.or(other),
    };
    whole.untested = whole.untested.take().or(part.untested);
    whole.unusable = whole.unusable.take().or(part.unusable);
    // Definitions are kept as the newest revision lists them.
    let newer = part.revisions.keys().last() > whole.revisions.keys().last();
    whole.revisions.extend(part.revisions);
    let add_tool = |tool: &mut Tool, other: Tool| {
        tool.status = tool.status.max(other.status);
        tool.touched.extend(other.touched);
        tool.needs_outside |= other.needs_outside;
        tool.coverage = tool.coverage.max(other.coverage);
        if newer {
            tool.definition = other.definition;
        }
    };
    unite(&mut whole.tools, part.tools, |tool| tool.name.clone(), add_tool);
    for (list, other) in [
        (&mut whole.prompts, part.prompts),
        (&mut whole.resources, part.resources),
        (&mut whole.resource_templates, part.resource_templates),
    ] {
        if list.is_empty() || (newer && !other.is_empty()) {
            *list = other;
        }
    }
    for (probe, reactions) in part.behaviour {
        whole.behaviour.entry(probe).or_default().extend(reactions);
    }
    unite(&mut whole.gaps, part.gaps, String::clone, |_, _| {});
    whole.unfinished.extend(part.unfinished);
    unite(&mut whole.requirements, part.requirements, |row| row.id.clone(), add_requirement);
}

fn add_requirement(row: &mut RequirementOutcome, other: RequirementOutcome) {
    let unseen = |row: &RequirementOutcome| {
        row.outcomes.values().copied().filter(|outcome| *outcome < Outcome::Passed).max()
    };
    let reasons = [(unseen(row), row.reason.take()), (unseen(&other), other.reason)];
    for (revision, outcome) in other.outcomes {
        let kept = row.outcomes.entry(revision).or_insert(outcome);
        *kept = outcome.max(*kept);
    }
    let left = unseen(row);
    let fitting = reasons.into_iter().filter(|(explains, _)| left.is_some() && *explains == left);
    row.reason = fitting.filter_map(|(_, reason)| reason).next();
}

fn add_run(whole: &mut Run, part: Run) {
    whole.seconds += part.seconds;
    whole.interrupted |= part.interrupted;
    whole.strict_success &= part.strict_success;
    whole.sessions = whole.sessions.saturating_add(part.sessions);
    whole.requests = whole.requests.saturating_add(part.requests);
    whole
        .observations
        .resize(part.observations.len().max(whole.observations.len()), BTreeMap::new());
    for (totals, counts) in whole.observations.iter_mut().zip(part.observations) {
        for (rule, count) in counts {
            let total = totals.entry(rule).or_default();
            *total = total.saturating_add(count);
        }
    }
}
