//! What rules say about one session.

mod control;
mod print;
mod sighting;
mod turned_away;
mod violation;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

pub use control::Control;
pub use print::{Phase, Print};
pub use sighting::Sighting;
pub use violation::Violation;

use crate::evidence::shorten;
use crate::ledger::{Checked, Row, Rule};
use crate::recent::Recent;
use crate::report::{CannotTest, Severity, ToolStatus};
use crate::revision::Revision;
use crate::script::History;
use crate::session::{Exchange, Sent, Session, curl};
use crate::subject::Subject;
use crate::touch::Touch;

/// Distinct violations that one session keeps, and how many of them keep a long history.
const MAX_VIOLATIONS: usize = 10_000;
const VIOLATIONS_WITH_HISTORY: usize = 64;
const MAX_SIGHTINGS: usize = 256;
const MAX_WAITING: usize = 32;
const TOUCHES_OF_A_KIND: usize = 4;
const LONGEST_TARGET: usize = 200;

/// What speaks for a row that is not known to be broken. A later one outweighs an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Unseen,
    Passed,
    InDoubt,
}

/// What the rules made of one session.
pub struct Verdicts {
    pub(crate) passed: Vec<u64>,
    standings: Vec<Standing>,
    /// The rows that wait for their control, each with the serial number that it has to follow.
    waiting: VecDeque<(Row, Control, u64)>,
    pub violations: BTreeMap<(Rule, Subject), Violation>,
    /// Stray output on stdout, in order.
    pub prints: Vec<Print>,
    pub(crate) sightings: Vec<Sighting>,
    pub(crate) behaviour: BTreeMap<String, String>,
    pub(crate) tools: BTreeMap<String, ToolStatus>,
    /// For each tool that has answered, why its first call was turned away, if it was.
    pub(crate) turned_away: BTreeMap<String, Option<CannotTest>>,
    /// The first error in place of the list of tools.
    pub(crate) failed_list: Option<CannotTest>,
    /// By tool, some of what a sandbox saw it do.
    pub(crate) touched: BTreeMap<String, BTreeSet<Touch>>,
    /// What the sandbox kept from the network or a socket.
    pub(crate) needs_outside: BTreeSet<Subject>,
    /// The sandbox made some request fail.
    pub(crate) was_hindered: bool,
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
            standings: vec![Standing::Unseen; Row::ALL.len()],
            waiting: VecDeque::new(),
            violations: BTreeMap::new(),
            prints: Vec::new(),
            sightings: Vec::new(),
            behaviour: BTreeMap::new(),
            tools: BTreeMap::new(),
            turned_away: BTreeMap::new(),
            failed_list: None,
            touched: BTreeMap::new(),
            needs_outside: BTreeSet::new(),
            was_hindered: false,
            gaps: BTreeSet::new(),
            conditions: BTreeSet::new(),
            signs: BTreeSet::new(),
        }
    }
}

impl Verdicts {
    pub(crate) fn merge(&mut self, other: Self, revision: Revision) {
        self.add_passes(&other);
        self.add_sandbox_notes(&other);
        for ((rule, _), violation) in
            other.violations.into_iter().take(MAX_VIOLATIONS.saturating_sub(self.violations.len()))
        {
            self.add(rule, violation, revision);
        }
        self.prints.extend(
            other.prints.into_iter().take(MAX_VIOLATIONS.saturating_sub(self.prints.len())),
        );
        self.sightings.extend(
            other.sightings.into_iter().take(MAX_SIGHTINGS.saturating_sub(self.sightings.len())),
        );
        for (probe, reaction) in other.behaviour {
            self.behaviour.entry(probe).or_insert(reaction);
        }
        other.tools.iter().for_each(|(tool, status)| self.set_tool_status(tool, *status));
        for (tool, reason) in other.turned_away {
            self.turned_away.entry(tool).or_insert(reason);
        }
        self.failed_list = self.failed_list.take().or(other.failed_list);
        self.gaps.extend(other.gaps);
        self.conditions.extend(other.conditions);
        self.signs.extend(other.signs);
    }

    pub(crate) fn add(&mut self, rule: Rule, violation: Violation, revision: Revision) {
        match self.violations.entry((rule, violation.subject.clone())) {
            Entry::Occupied(known) => known.into_mut().absorb(violation, rule, revision),
            Entry::Vacant(place) => _ = place.insert(violation),
        }
    }

    pub fn has_passed(&self, row: Row) -> bool {
        self.standings[row as usize] == Standing::Passed
    }

    pub fn is_in_doubt(&self, row: Row) -> bool {
        self.standings[row as usize] == Standing::InDoubt
    }

    fn raise(&mut self, rows: &[Row], standing: Standing) {
        for row in rows {
            self.standings[*row as usize] = standing.max(self.standings[*row as usize]);
        }
    }

    pub fn has_broken(&self, row: Row) -> bool {
        self.violations.iter().any(|((rule, _), violation)| violation.breaks(*rule, row))
    }

    pub fn has_held(&self, rule: Rule) -> bool {
        self.passed[rule as usize] > 0
    }

    pub(crate) fn failed_subjects(&self, rule: Rule) -> impl Iterator<Item = &Subject> {
        self.violations_of(rule).map(|violation| &violation.subject)
    }

    fn violations_of(&self, rule: Rule) -> impl Iterator<Item = &Violation> {
        let later = self.violations.range((rule, Subject::method(""))..);
        later.map_while(move |((other, _), violation)| (*other == rule).then_some(violation))
    }

    pub(crate) fn add_passes(&mut self, other: &Self) {
        self.passed.iter_mut().zip(&other.passed).for_each(|(sum, count)| *sum += count);
        self.standings.iter_mut().zip(&other.standings).for_each(|(all, one)| *all = *one.max(all));
    }

    pub(crate) fn add_sandbox_notes(&mut self, other: &Self) {
        for (tool, touches) in &other.touched {
            touches.iter().for_each(|touch| self.note_touch(tool, touch));
        }
        self.needs_outside.extend(other.needs_outside.iter().cloned());
        self.was_hindered |= other.was_hindered;
    }

    /// Of each kind, those that say most are kept. Their order of arrival plays no part.
    pub fn note_touch(&mut self, tool: &str, touch: &Touch) {
        let touches = self.touched.entry(tool.to_owned()).or_default();
        if touches
            .insert(Touch { kind: touch.kind, target: shorten(&touch.target, LONGEST_TARGET) })
        {
            let alike = Vec::from_iter(touches.iter().filter(|other| other.kind == touch.kind));
            let least =
                alike.iter().max_by_key(|it| (!it.changes_data(), it.target.len(), &it.target));
            if let Some(least) =
                least.filter(|_| alike.len() > TOUCHES_OF_A_KIND).map(|it| (*it).clone())
            {
                touches.remove(&least);
            }
        }
    }

    /// Forgets the violations that are not `kept`. Their rules then count as not observed.
    pub fn retain(&mut self, kept: impl Fn(&(Rule, Subject)) -> bool) {
        for ((rule, _), _) in self.violations.extract_if(.., |identity, _| !kept(identity)) {
            self.passed[rule as usize] = 0;
            for row in Row::ALL.into_iter().filter(|row| row.rule() == rule) {
                if self.standings[row as usize] == Standing::Passed {
                    self.standings[row as usize] = Standing::Unseen;
                }
            }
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
    pub fn pass(&mut self, checked: impl Checked) {
        self.pass_no_row(checked);
        self.verdicts.raise(checked.rows(), Standing::Passed);
    }

    /// For a test that can show a row to be broken, but not to be kept.
    pub fn pass_no_row(&mut self, checked: impl Checked) {
        self.verdicts.passed[checked.rule() as usize] += 1;
    }

    /// For what may break the rows, though that cannot be proved. Nothing else passes them then.
    pub fn doubt(&mut self, checked: impl Checked) {
        self.verdicts.raise(checked.rows(), Standing::InDoubt);
    }

    /// For a reaction that a broken server has too, such as a refusal. The rows pass once the
    /// `control` is served after `sent`.
    pub fn pass_once_served(&mut self, checked: impl Checked, sent: &Sent, control: Control) {
        self.pass_no_row(checked);
        let Verdicts { waiting, standings, .. } = self.verdicts;
        for row in checked.rows().iter().filter(|it| standings[**it as usize] == Standing::Unseen) {
            if !waiting.iter().any(|(other, its, _)| (other, its) == (row, &control)) {
                waiting.remember((*row, control.clone(), sent.serial), MAX_WAITING);
            }
        }
    }

    /// Like `check`, with a valid request like `sent` as the control.
    pub fn check_once_served(
        &mut self,
        checked: impl Checked,
        sent: &Sent,
        holds: bool,
        violation: impl FnOnce() -> Violation,
    ) -> bool {
        if holds {
            self.pass_once_served(checked, sent, Control::like(sent, self.session))
        } else {
            self.fail(checked, violation())
        }
        holds
    }

    /// Passes the rows for which this exchange is the control.
    pub(crate) fn settle_waiting(&mut self, exchange: &Exchange) {
        let (session, request) = (self.session, &exchange.request);
        let Verdicts { waiting, standings, .. } = self.verdicts;
        if waiting.is_empty() || !request.is_legal() || !exchange.succeeded() {
            return;
        }
        waiting.retain(|(row, control, serial)| {
            let standing = &mut standings[*row as usize];
            if *serial < request.serial && control.is_met_by(exchange, session) {
                *standing = Standing::Passed.max(*standing);
            }
            *standing == Standing::Unseen
        });
    }

    pub fn fail(&mut self, checked: impl Checked, mut violation: Violation) {
        let (rule, revision) = (checked.rule(), self.session.revision);
        violation.rows = checked.rows().to_vec();
        if violation.breaks_no_row && violation.severity(rule, revision) > Some(Severity::Advice) {
            self.doubt(checked);
        }
        let count = self.verdicts.violations.len();
        let known = self.verdicts.violations.get(&(rule, violation.subject.clone()));
        let is_told = known.is_none_or(|known| {
            violation.severity(rule, revision) > known.severity(rule, revision)
        });
        if count >= MAX_VIOLATIONS {
            return;
        }
        if is_told {
            let length = if count < VIOLATIONS_WITH_HISTORY { usize::MAX } else { 4 };
            violation.history = Some(History::of(self.session, length));
            violation.repeat = violation.repeat.take().or_else(|| repeat(&violation, self.session));
        }
        self.verdicts.add(rule, violation, revision);
    }

    /// Whether another failure on this subject would break no further row.
    pub fn has_failed_on(&self, checked: impl Checked, subject: &Subject) -> bool {
        let known = self.verdicts.violations.get(&(checked.rule(), subject.clone()));
        known.is_some_and(|it| checked.rows().iter().all(|row| it.breaks(checked.rule(), *row)))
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
        checked: impl Checked,
        holds: bool,
        violation: impl FnOnce() -> Violation,
    ) -> bool {
        if holds {
            self.pass(checked)
        } else {
            self.fail(checked, violation())
        }
        holds
    }

    /// Like `check`, for one of many parts of a message. Quoting a part reads the whole message,
    /// so the violation is not built if the rule has already failed on its `subject`.
    pub fn check_part(
        &mut self,
        subject: &Subject,
        checked: impl Checked,
        holds: bool,
        violation: impl FnOnce() -> Violation,
    ) {
        if holds || !self.has_failed_on(checked, subject) {
            self.check(checked, holds, violation);
        }
    }

    /// Fails the rule with the violation, or passes it if there is none.
    pub fn judge(&mut self, checked: impl Checked, violation: Option<Violation>) {
        match violation {
            Some(violation) => self.fail(checked, violation),
            None => self.pass(checked),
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
