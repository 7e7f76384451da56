//! What rules say about one session.

mod print;
mod violation;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use print::{Phase, Print};
pub use violation::Violation;

use crate::ledger::Rule;
use crate::report::ToolStatus;
use crate::script::History;
use crate::session::{Sent, Session, curl};
use crate::subject::Subject;

/// Distinct violations that one session keeps, and how many of them keep a long history.
const MAX_VIOLATIONS: usize = 10_000;
const VIOLATIONS_WITH_HISTORY: usize = 64;

/// What the rules made of one session.
pub struct Verdicts {
    pub(crate) passed: Vec<u64>,
    pub violations: BTreeMap<(Rule, Subject), Violation>,
    /// Stray output on stdout, in order.
    pub prints: Vec<Print>,
    pub(crate) behaviour: BTreeMap<String, String>,
    pub(crate) tools: BTreeMap<String, ToolStatus>,
    pub(crate) gaps: BTreeSet<String>,
    /// The `needs` of rules that are not capabilities, where they are met.
    pub(crate) conditions: BTreeSet<&'static str>,
    /// Texts that give away the server's SDK.
    pub(crate) signs: BTreeSet<&'static str>,
}

/// What a rule can see and say.
pub struct Context<'a> {
    pub session: &'a Session,
    pub(crate) verdicts: &'a mut Verdicts,
}

impl Default for Verdicts {
    fn default() -> Self {
        Self {
            passed: vec![0; Rule::ALL.len()],
            violations: BTreeMap::new(),
            prints: Vec::new(),
            behaviour: BTreeMap::new(),
            tools: BTreeMap::new(),
            gaps: BTreeSet::new(),
            conditions: BTreeSet::new(),
            signs: BTreeSet::new(),
        }
    }
}

impl Verdicts {
    pub(crate) fn merge(&mut self, other: Self) {
        self.add_passes(&other);
        for (identity, violation) in
            other.violations.into_iter().take(MAX_VIOLATIONS.saturating_sub(self.violations.len()))
        {
            self.violations.entry(identity).or_insert(violation);
        }
        self.prints.extend(
            other.prints.into_iter().take(MAX_VIOLATIONS.saturating_sub(self.prints.len())),
        );
        for (probe, reaction) in other.behaviour {
            self.behaviour.entry(probe).or_insert(reaction);
        }
        other.tools.iter().for_each(|(tool, status)| self.set_tool_status(tool, *status));
        self.gaps.extend(other.gaps);
        self.conditions.extend(other.conditions);
        self.signs.extend(other.signs);
    }

    pub fn has_held(&self, rule: Rule) -> bool {
        self.passed[rule as usize] > 0
    }

    pub(crate) fn failed_subjects(&self, rule: Rule) -> impl Iterator<Item = &Subject> {
        let later = self.violations.range((rule, Subject::method(""))..);
        later.map_while(move |((other, subject), _)| (*other == rule).then_some(subject))
    }

    pub(crate) fn add_passes(&mut self, other: &Self) {
        self.passed.iter_mut().zip(&other.passed).for_each(|(sum, count)| *sum += count);
    }

    /// Forgets the violations that are not `kept`. Their rules then count as not observed.
    pub fn retain(&mut self, kept: impl Fn(&(Rule, Subject)) -> bool) {
        for ((rule, _), _) in self.violations.extract_if(.., |identity, _| !kept(identity)) {
            self.passed[rule as usize] = 0;
        }
    }

    /// Notes that a tool got at least this far.
    pub fn set_tool_status(&mut self, tool: &str, status: ToolStatus) {
        match self.tools.get_mut(tool) {
            Some(reached) => *reached = status.max(*reached),
            None => {
                self.tools.insert(tool.to_owned(), status);
            }
        }
    }

    /// Notes something that was left out, in a sentence for the user.
    pub fn note_gap(&mut self, what: impl Into<String>) {
        self.gaps.insert(what.into());
    }
}

impl Context<'_> {
    /// Counts an observation that could have broken the rule, and did not. A verdict on a rule
    /// that the session's revision or transport does not have is dropped later.
    pub fn pass(&mut self, rule: Rule) {
        self.verdicts.passed[rule as usize] += 1;
    }

    pub fn fail(&mut self, rule: Rule, mut violation: Violation) {
        let known = self.verdicts.violations.len();
        if known < MAX_VIOLATIONS {
            self.verdicts.violations.entry((rule, violation.subject.clone())).or_insert_with(
                || {
                    let length = if known < VIOLATIONS_WITH_HISTORY { usize::MAX } else { 4 };
                    violation.history = Some(History::of(self.session, length));
                    violation.repeat =
                        violation.repeat.take().or_else(|| repeat(&violation, self.session));
                    violation
                },
            );
        }
    }

    pub(crate) fn prints(&mut self) -> &mut Vec<Print> {
        &mut self.verdicts.prints
    }

    /// Whether the rule has failed in this session, on any subject.
    pub fn has_failed(&self, rule: Rule) -> bool {
        self.failed_subjects(rule).next().is_some()
    }

    pub fn failed_subjects(&self, rule: Rule) -> impl Iterator<Item = &Subject> {
        self.verdicts.failed_subjects(rule)
    }

    /// Passes or fails the rule, and returns whether it `holds`.
    pub fn check(
        &mut self,
        rule: Rule,
        holds: bool,
        violation: impl FnOnce() -> Violation,
    ) -> bool {
        if holds {
            self.pass(rule)
        } else {
            self.fail(rule, violation())
        }
        holds
    }

    /// Like `check`, for one of many parts of a message. Quoting a part reads the whole message,
    /// so the violation is not built if the rule has already failed on its `subject`.
    pub fn check_part(
        &mut self,
        subject: &Subject,
        rule: Rule,
        holds: bool,
        violation: impl FnOnce() -> Violation,
    ) {
        if holds || !self.verdicts.violations.contains_key(&(rule, subject.clone())) {
            self.check(rule, holds, violation);
        }
    }

    /// Fails the rule with the violation, or passes it if there is none.
    pub fn judge(&mut self, rule: Rule, violation: Option<Violation>) {
        match violation {
            Some(violation) => self.fail(rule, violation),
            None => self.pass(rule),
        }
    }

    /// Changes the violations of a rule in the light of other sessions.
    pub fn revise(&mut self, rule: Rule, change: impl Fn(&mut Violation)) {
        let violations = self.verdicts.violations.iter_mut();
        violations
            .filter(|((broken, _), _)| *broken == rule)
            .for_each(|(_, violation)| change(violation));
    }

    /// Notes how the server reacts to a fixed probe, right or wrong, for `diff`. The first
    /// reaction counts.
    pub fn record_reaction(&mut self, probe: &str, reaction: impl FnOnce() -> String) {
        if !self.verdicts.behaviour.contains_key(probe) {
            self.verdicts.behaviour.insert(probe.to_owned(), reaction());
        }
    }

    pub fn set_tool_status(&mut self, tool: &str, status: ToolStatus) {
        self.verdicts.set_tool_status(tool, status);
    }

    pub fn note_gap(&mut self, what: impl Into<String>) {
        self.verdicts.note_gap(what);
    }

    pub(crate) fn shows_sign(&mut self, sign: &'static str) {
        self.verdicts.signs.insert(sign);
    }

    /// Notes that a `needs` of the ledger that is not a capability is met.
    pub fn mark_applicable(&mut self, condition: &'static str) {
        self.verdicts.conditions.insert(condition);
    }
}

/// A `curl` line for any violation: of the request that it quotes, or else of the latest to be
/// answered.
fn repeat(violation: &Violation, session: &Session) -> Option<String> {
    let current = &session.http.as_ref()?.current_request;
    let is_quoted = |sent: &&Rc<Sent>| violation.evidence.contains(&sent.message.excerpt());
    let quoted = current.iter().chain(session.history.iter().rev()).find(is_quoted);
    curl(quoted.or(current.as_ref())?, session)
}
