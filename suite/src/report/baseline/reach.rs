//! How far a run got, and so whether the absence of a finding proves anything.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::file::{Identity, Known, without_data};
use crate::json::JsonExt;
use crate::kind::Kind;
use crate::report::{Finding, Outcome, Report, Server, Tool};
use crate::subject::{Subject, stored_kind};

/// What a run says of a known finding that it lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    Fixed,
    /// The server no longer lists what had it.
    Unlisted,
    NotLookedFor,
}

pub struct Reach<'a> {
    report: &'a Report,
    servers: BTreeMap<Option<&'a str>, OfServer<'a>>,
}

struct OfServer<'a> {
    server: &'a Server,
    rules: HashSet<&'a str>,
    /// By their subjects as a baseline has them.
    tools: HashMap<String, &'a Tool>,
    items: HashMap<String, Subject>,
}

impl<'a> Reach<'a> {
    pub fn of(report: &'a Report) -> Self {
        let of_server = |(index, server): (usize, &'a Server)| {
            let held = report.run.observations.get(index).into_iter().flatten();
            let held = held.filter(|(_, count)| **count > 0).map(|(rule, _)| rule);
            let judged = server.requirements.iter().filter_map(|row| {
                let seen = row.outcomes.values().any(|outcome| *outcome >= Outcome::Passed);
                row.rule.as_ref().filter(|_| seen)
            });
            let broken = report.findings.iter().filter(|finding| finding.server == server.label);
            let rules = held.chain(judged).chain(broken.map(|finding| &finding.rule));
            let rules = rules.map(String::as_str).collect();
            let tools = server.tools.iter().map(|it| (Subject::tool(&it.name).to_string(), it));
            let items = items(server).map(|item| (without_data(&item.to_string()), item));
            let (tools, items) = (tools.collect(), items.collect());
            (server.label.as_deref(), OfServer { server, rules, tools, items })
        };
        Self { report, servers: report.servers.iter().enumerate().map(of_server).collect() }
    }

    /// A finding of this run, as a baseline remembers it.
    pub fn remember(&self, finding: &Finding) -> Known {
        let (identity, run) = (Identity::of(finding), &self.report.run);
        let own = self.servers.get(&finding.server.as_deref());
        let tool = own.and_then(|own| own.tools.get(&identity.subject));
        let called = tool.filter(|tool| tool.status.was_called());
        let has_input =
            matches!(stored_kind(&identity.subject), Some(Kind::Prompts | Kind::Templates));
        let command = Some(run.command.clone()).filter(|command| !command.is_empty());
        let is_generated = called.is_some() || has_input || run.command == "fuzz";
        Known {
            identity,
            severity: finding.severity,
            transport: own.map(|own| own.server.transport),
            servers: self
                .servers
                .keys()
                .flatten()
                .filter(|_| own.is_none())
                .map(|it| it.to_string())
                .collect(),
            revisions: finding.revisions.clone(),
            seed: (is_generated && command.is_some()).then_some(run.seed),
            command,
            status: called.map(|tool| tool.status),
            cases: called.and_then(|tool| tool.coverage).map(|coverage| coverage.covered),
        }
    }

    /// The subject of a known finding, with its name in place of a digest if the server lists it.
    pub fn subject(&self, identity: &Identity) -> String {
        let own = self.servers.get(&identity.server.as_deref());
        let item = own.and_then(|own| own.items.get(&identity.subject));
        item.map_or_else(|| identity.subject.clone(), Subject::to_string)
    }

    pub fn absence(&self, known: &Known) -> Absence {
        let run = &self.report.run;
        if !run.is_whole() || known.command.as_ref().is_some_and(|command| *command != run.command)
        {
            return Absence::NotLookedFor;
        }
        let is_tested = |own: &OfServer| own.server.untested.is_none();
        match self.servers.get(&known.identity.server.as_deref()) {
            _ if !known.servers.is_empty() => {
                let is_there = |label: &String| self.servers.contains_key(&Some(label.as_str()));
                let is_whole_file =
                    known.servers.iter().all(is_there) && self.servers.values().all(is_tested);
                if is_whole_file { Absence::Fixed } else { Absence::NotLookedFor }
            }
            Some(own) if is_tested(own) => own.absence(known, run.seed),
            _ => Absence::NotLookedFor,
        }
    }
}

fn items(server: &Server) -> impl Iterator<Item = Subject> {
    let lists = [
        (Kind::Prompts, &server.prompts),
        (Kind::Resources, &server.resources),
        (Kind::Templates, &server.resource_templates),
    ];
    let others = lists.into_iter().flat_map(|(kind, list)| {
        list.iter().filter_map(move |item| Some(Subject::item(kind, item.text(kind.key())?)))
    });
    server.tools.iter().map(|tool| Subject::tool(&tool.name)).chain(others)
}

impl OfServer<'_> {
    fn absence(&self, known: &Known, seed: u64) -> Absence {
        let (server, subject) = (self.server, &known.identity.subject);
        let is_unfinished = |subject: &str| server.unfinished.contains(subject);
        let (kind, item) = (stored_kind(subject), self.items.get(subject));
        if known.transport != Some(server.transport)
            || !known.revisions.iter().all(|revision| server.revisions.contains_key(revision))
            || is_unfinished(&Subject::Server.to_string())
            || kind.is_some_and(|kind| is_unfinished(kind.method()))
            || is_unfinished(&item.map_or_else(|| subject.clone(), Subject::to_string))
        {
            return Absence::NotLookedFor;
        }
        if kind.is_some() && item.is_none() {
            return Absence::Unlisted;
        }
        let got_as_far = |tool: &&Tool| {
            let cases = tool
                .coverage
                .map_or(0, |it| if it.covered < it.total { it.covered } else { usize::MAX });
            Some(tool.status) >= known.status && Some(cases) >= known.cases && !tool.needs_outside
        };
        let has_looked = self.rules.contains(known.identity.rule.as_str())
            && known.seed.is_none_or(|known| known == seed)
            && self.tools.get(subject).is_none_or(got_as_far);
        if has_looked { Absence::Fixed } else { Absence::NotLookedFor }
    }
}
