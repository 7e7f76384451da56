//! Gathers the sessions of one server into its part of the report.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Judge, LiveNeed, Verdicts, outcomes};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::policy::{CallPolicy, Permission};
use crate::report::quota::{self, Quota};
use crate::report::{CannotTest, Coverage, Finding, Server, Tool, ToolStatus, TransportKind};
use crate::revision::Revision;
use crate::rules;
use crate::sdk::Sdk;
use crate::session::{self, Kind, ListEnd, Session};
use crate::subject::Subject;
use crate::transcript::SessionLog;
use crate::verdict::Violation;

/// How many finished sessions are kept for the rules that compare them.
const SESSIONS_KEPT: usize = 16;

#[derive(Default)]
pub struct Results {
    /// By the revision that their sessions ran in.
    pub verdicts: BTreeMap<Revision, Verdicts>,
    /// Of sessions that never opened, and so have no revision.
    unopened: Verdicts,
    /// The earliest sessions, each with its rank in the plan.
    sessions: Vec<(usize, Session)>,
    /// The sessions that were recorded.
    pub(super) logs: Vec<SessionLog>,
    pub coverage: BTreeMap<String, Coverage>,
    /// What got fewer requests than planned, for want of time or because the server went down.
    pub unfinished: BTreeSet<Subject>,
}

pub struct Conclusion {
    pub server: Server,
    pub findings: Vec<Finding>,
    /// How often each rule was observed to hold.
    pub observations: BTreeMap<String, u64>,
}

impl Results {
    /// Adds a finished session. Sessions end in any order, so where two tell of the same thing,
    /// the one of lower `rank` is quoted.
    pub fn add(&mut self, rank: usize, judge: Judge) {
        let Judge { mut session, mut verdicts, events, .. } = judge;
        if session.config.is_recorded {
            let address = session.config.address.as_deref().cloned();
            self.logs.push(SessionLog { rank, address, events });
        }
        let outranks =
            |(other, kept): &(usize, Session)| kept.revision != session.revision || rank < *other;
        let kept = if session.is_open() {
            self.verdicts.entry(session.revision).or_default()
        } else {
            &mut self.unopened
        };
        if self.sessions.iter().all(outranks) {
            std::mem::swap(kept, &mut verdicts);
        }
        kept.merge(verdicts, session.revision);
        session.history.clear();
        let place = self.sessions.partition_point(|(other, _)| *other <= rank);
        if self.sessions.len() < SESSIONS_KEPT
            || !self.sessions().any(|kept| kept.revision == session.revision)
        {
            self.sessions.insert(place, (rank, session));
        }
    }

    /// Notes something that was left out, and that belongs to no session.
    pub fn note_gap(&mut self, what: String) {
        self.unopened.note_gap(what);
    }

    pub fn sessions(&self) -> impl DoubleEndedIterator<Item = &Session> {
        self.sessions.iter().map(|(_, session)| session)
    }

    /// Applies the rules that compare sessions, and gives each verdict its revision. With `only`,
    /// the other revisions are forgotten.
    pub fn settle(&mut self, only: Option<Revision>) {
        let mut all = Verdicts::default();
        self.verdicts.values().for_each(|verdicts| all.add_sandbox_notes(verdicts));
        for verdicts in self.verdicts.values_mut() {
            verdicts.add_sandbox_notes(&all);
            // The tools that the sandbox stopped might have worked.
            verdicts.turned_away.retain(|_, _| !all.was_hindered);
        }
        let sessions: Vec<&Session> = self.sessions.iter().map(|(_, session)| session).collect();
        for session in &sessions {
            let verdicts = if session.is_open() {
                self.verdicts.entry(session.revision).or_default()
            } else {
                &mut self.unopened
            };
            rules::compare(&sessions, &mut super::Context { session, verdicts });
        }
        self.verdicts.retain(|revision, _| only.is_none_or(|only| only == *revision));
        for ((rule, subject), violation) in std::mem::take(&mut self.unopened.violations) {
            let mut spoken = self.verdicts.iter_mut().rev();
            match spoken.find(|(revision, _)| violation.severity(rule, **revision).is_some()) {
                Some((revision, verdicts)) => verdicts.add(rule, violation, *revision),
                None => {
                    self.unopened.violations.insert((rule, subject), violation);
                }
            }
        }
        if let Some(newest) = self.verdicts.values_mut().next_back() {
            newest.prints.append(&mut self.unopened.prints);
        }
        for (revision, verdicts) in &mut self.verdicts {
            verdicts.violations.retain(|(rule, _), it| it.severity(*rule, *revision).is_some());
            verdicts.add_passes(&self.unopened);
            verdicts.conditions.extend(&self.unopened.conditions);
            verdicts.gaps.extend(self.unopened.gaps.iter().cloned());
        }
    }

    /// What is left to live launches, which have this `policy`.
    pub fn live_need(&self, policy: &CallPolicy) -> LiveNeed {
        let sealed = self.sessions().filter_map(|it| Some((it, self.verdicts.get(&it.revision)?)));
        LiveNeed::of(sealed, policy)
    }

    /// Adds the settled results of the live launches that followed these sealed ones.
    pub fn add_live(&mut self, live: Self, tried: &LiveNeed) {
        let is_tried = |it: &Subject| tried.tools.keys().any(|name| *it == Subject::tool(name));
        for (revision, verdicts) in live.verdicts {
            self.verdicts.entry(revision).or_default().merge(verdicts, revision);
        }
        self.verdicts.values_mut().for_each(|it| it.needs_outside.retain(|it| !is_tried(it)));
        self.unopened.merge(live.unopened, Revision::NEWEST_HANDSHAKE);
        self.sessions.extend(live.sessions);
        for (tool, coverage) in live.coverage {
            self.coverage.entry(tool).and_modify(|it| *it = coverage.max(*it)).or_insert(coverage);
        }
        self.unfinished.extend(live.unfinished);
    }

    /// The verdicts that findings are made from, once settled, oldest revision first.
    pub fn settled(&mut self) -> impl Iterator<Item = (Revision, &mut Verdicts)> {
        let unopened = (Revision::NEWEST_HANDSHAKE, &mut self.unopened);
        let unopened = self.verdicts.is_empty().then_some(unopened);
        self.verdicts.iter_mut().map(|(revision, verdicts)| (*revision, verdicts)).chain(unopened)
    }

    /// Puts each crash or hang as a replay showed it in the place of the first guess. Guesses that
    /// come to the same become one finding.
    pub fn correct_blame(&mut self, corrections: &[((Rule, Subject), Rule, Violation)]) {
        for (revision, verdicts) in self.settled() {
            let mut own = Vec::from_iter(corrections);
            own.retain(|(guess, ..)| verdicts.violations.remove(guess).is_some());
            for (_, rule, violation) in own {
                verdicts.add(*rule, violation.clone(), revision);
            }
        }
    }

    /// Says that a replay did not show a violation again.
    pub fn note_unrepeated(&mut self, identity: &(Rule, Subject)) {
        let all: Vec<_> =
            self.settled().filter_map(|(_, it)| it.violations.get_mut(identity)).collect();
        let note = if all.len() == 1 {
            "This was seen once: a fresh launch that got the same messages did not show it. It may \
             depend on timing, or on data that has changed since."
        } else {
            "Several sessions showed this, but not a fresh launch that got the same messages. It \
             may depend on timing."
        };
        all.into_iter().for_each(|violation| violation.notes.push(note.to_owned()));
    }

    /// The session that says most about a revision.
    pub fn session_of(&self, revision: Revision) -> Option<&Session> {
        self.sessions().find(|session| session.is_open() && session.revision == revision)
    }

    /// Why the tools were not tested, if they could not be listed in some revision.
    pub fn unlisted_tools(&self) -> Option<CannotTest> {
        self.verdicts.iter().find_map(|(revision, verdicts)| {
            let mut own = self.sessions().filter(|session| session.revision == *revision);
            let has_list = own.any(|session| session.catalog.listing(Kind::Tools).is_some());
            verdicts.failed_list.clone().filter(|_| !has_list)
        })
    }

    /// The same if none did its job and our arguments do not explain that, or if one lifecycle
    /// turned them all away.
    pub fn unusable_tools(&self) -> Option<CannotTest> {
        let has_success = |verdicts: &[&Verdicts]| {
            verdicts.iter().flat_map(|it| it.tools.values()).any(|it| *it == ToolStatus::Succeeded)
        };
        let reasons = |verdicts: &[&Verdicts]| {
            Vec::from_iter(verdicts.iter().flat_map(|it| it.turned_away.values()).cloned())
        };
        let all = Vec::from_iter(self.verdicts.values().rev());
        if !has_success(&all) {
            return reasons(&all).into_iter().flatten().next();
        }
        [true, false].into_iter().find_map(|is_stateless| {
            let own = self.verdicts.iter().rev().filter(|it| it.0.is_stateless() == is_stateless);
            let own = Vec::from_iter(own.map(|(_, verdicts)| verdicts));
            // The other lifecycle may have used up all the calls that the server grants.
            if own.iter().any(|verdicts| rules::rate_limit::was_met(verdicts)) {
                return None;
            }
            let reasons: Vec<_> = reasons(&own).into_iter().collect::<Option<_>>()?;
            reasons.into_iter().next().filter(|_| !has_success(&own))
        })
    }

    /// `installed` gives the version of a package that the server could import.
    pub fn sdk(&self, installed: &dyn Fn(&str) -> Option<String>) -> Sdk {
        let signs = self.verdicts.values().flat_map(|verdicts| &verdicts.signs).copied().collect();
        Sdk::identify(&signs, &Vec::from_iter(self.sessions()), installed)
    }

    pub fn conclude(&self, transport: TransportKind, policy: &CallPolicy) -> Conclusion {
        let spoken = || self.verdicts.keys().filter_map(|revision| self.session_of(*revision));
        let identity = |key| spoken().rev().find_map(|session| session.server_info().text(key));
        let fullest = |kind| spoken().rev().find(|session| session.catalog.listing(kind).is_some());
        let limits = self
            .sessions()
            .map(|session| session.config.limits)
            .max_by_key(|limits| limits.memory_in_use);
        let quota = Quota::new(&limits.unwrap_or_default());
        let definitions = |kind: Kind| -> Vec<Value> {
            let items =
                fullest(kind).into_iter().flat_map(|session| session.catalog.original_items(kind));
            items.map(|item| quota.copy(item.value, kind.key())).collect()
        };
        let tools = fullest(Kind::Tools).map(|session| session.catalog.tools()).unwrap_or_default();
        let mut server = Server {
            name: identity("name").map(quota::name),
            version: identity("version").map(quota::name),
            transport,
            revisions: spoken()
                .map(|session| (session.revision, quota.copy(session.capabilities(), "")))
                .collect(),
            tools: tools.iter().map(|tool| self.tool(tool, policy, &quota)).collect(),
            prompts: definitions(Kind::Prompts),
            resources: definitions(Kind::Resources),
            resource_templates: definitions(Kind::Templates),
            requirements: outcomes::of_every_requirement(self, transport),
            ..Server::default()
        };
        server.gaps.extend(quota.gap());
        let is_partly_used = |kind: &Kind| {
            let most =
                if *kind == Kind::Tools { usize::MAX } else { limits.unwrap_or_default().sample };
            let listing = fullest(*kind).and_then(|session| session.catalog.listing(*kind));
            listing.is_some_and(|it| it.end == ListEnd::Limit || it.keys().len() > most)
        };
        let lists = Kind::ALL.into_iter().filter(is_partly_used).map(|it| it.method().to_owned());
        server.unfinished = self.unfinished.iter().map(Subject::to_string).chain(lists).collect();
        let mut observations = BTreeMap::new();
        for (revision, verdicts) in &self.verdicts {
            for (probe, reaction) in &verdicts.behaviour {
                server
                    .behaviour
                    .entry(probe.clone())
                    .or_default()
                    .insert(*revision, reaction.clone());
            }
            server.gaps.extend(verdicts.gaps.iter().cloned());
            for (rule, count) in Rule::ALL.into_iter().zip(&verdicts.passed) {
                if *count > 0 && rule.severity(*revision).is_some() {
                    *observations.entry(rule.id().to_owned()).or_default() += count;
                }
            }
        }
        server.gaps.sort();
        server.gaps.dedup();
        Conclusion { server, findings: self.findings(transport), observations }
    }

    fn tool(&self, tool: &session::Tool, policy: &CallPolicy, quota: &Quota) -> Tool {
        let (name, definition) = (&tool.name, &tool.definition);
        let reached = self.verdicts.values().filter_map(|verdicts| verdicts.tools.get(name)).max();
        let status = reached.copied().unwrap_or(match policy.permission(tool) {
            Permission::Never => ToolStatus::NotAllowed,
            _ => ToolStatus::NotReached,
        });
        let coverage = self.coverage.get(name).copied();
        let touched =
            self.verdicts.values().filter_map(|verdicts| verdicts.touched.get(name)).next();
        Tool {
            touched: touched.cloned().unwrap_or_default(),
            needs_outside: status != ToolStatus::Succeeded
                && self.verdicts.values().any(|it| it.needs_outside.contains(&tool.subject())),
            name: quota::name(name),
            definition: quota.copy(definition, "name"),
            status,
            coverage,
        }
    }

    /// One finding for each defect, told as the newest revision in which it is worst shows it.
    pub fn findings(&self, transport: TransportKind) -> Vec<Finding> {
        let mut findings: BTreeMap<(Rule, &Subject), Finding> = BTreeMap::new();
        let mut by_revision: Vec<_> =
            self.verdicts.iter().map(|(revision, kept)| (*revision, kept)).collect();
        if by_revision.is_empty() {
            by_revision.push((Revision::NEWEST_HANDSHAKE, &self.unopened));
        }
        for (revision, verdicts) in by_revision {
            let violations = verdicts
                .violations
                .iter()
                .filter(|((rule, _), _)| rule.info().scope.includes(transport));
            for ((rule, _), violation) in violations {
                let Some(mut finding) = violation.finding(*rule, revision) else { continue };
                let mut revisions = Vec::new();
                if let Some(mut older) = findings.remove(&(*rule, &violation.subject)) {
                    revisions = std::mem::take(&mut older.revisions);
                    finding = if older.severity > finding.severity { older } else { finding };
                }
                revisions.extend(self.verdicts.contains_key(&revision).then_some(revision));
                findings.insert((*rule, &violation.subject), Finding { revisions, ..finding });
            }
        }
        for (lesser, graver) in rules::SUPERSEDED {
            let keys = findings.keys().filter(|(rule, _)| rule == graver);
            for subject in keys.map(|(_, subject)| *subject).collect::<Vec<_>>() {
                findings.remove(&(*lesser, subject));
            }
        }
        findings.into_values().collect()
    }
}
