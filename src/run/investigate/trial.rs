//! One script, on a launch of its own.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use mcp_conform_suite::judge::{Judge, Violation};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{CannotTest, Source};
use mcp_conform_suite::revision::{Revision, Revisions};
use mcp_conform_suite::safety::Permission;
use mcp_conform_suite::script::{Body, Script, Step};
use mcp_conform_suite::session::{Legality, Sent, Tool};
use mcp_conform_suite::subject::Subject;
use tokio::sync::OnceCell;

use crate::run::bench::Bench;
use crate::run::client::Client;
use crate::run::play::Played;
use crate::run::role::Role;
use crate::server::Access;

/// The most launches of a whole investigation.
const LAUNCHES: u32 = 1000;
/// After how many calls in all trials a tool with a cap gets no more.
const FEW_CALLS_IN_ALL: u32 = 12;

/// The rules that blame some input for a server's going down or silent.
pub const FATAL: [Rule; 5] = [
    Rule::ServerCrash,
    Rule::CrashOnInvalidInput,
    Rule::NoReply,
    Rule::UnresponsiveAfterInvalidInput,
    Rule::ExtremeInputMishandled,
];

pub struct Trial {
    pub judge: Judge,
    pub played: Played,
}

type Shared = Rc<OnceCell<Option<Rc<Trial>>>>;

/// Runs trials, within the user's permissions and a budget.
pub struct Lab<'a> {
    pub bench: &'a Bench<'a>,
    /// The scripts are the user's own, so they may call what they name.
    is_trusted: bool,
    launches: Cell<u32>,
    capped_calls: RefCell<HashMap<String, u32>>,
    /// Scripts that only list and ping are the same for many findings.
    shared: RefCell<Vec<(Script, Shared)>>,
}

impl<'a> Lab<'a> {
    pub fn new(bench: &'a Bench<'a>, is_trusted: bool) -> Self {
        let (launches, capped_calls, shared) = Default::default();
        Self { bench, is_trusted, launches, capped_calls, shared }
    }

    /// `None` if the script could not be tried, which says nothing about what it would show.
    pub async fn trial(&self, script: &Script) -> Option<Rc<Trial>> {
        let run = || async { self.trial_on(&self.bench.target.access, script).await.map(Rc::new) };
        let is_plain = |step: &Step| {
            matches!(step.body, Body::List(_) | Body::Pause(_)) || *step == Step::ping()
        };
        if !script.steps.iter().all(is_plain) {
            return run().await;
        }
        let known = self.shared.borrow().iter().find(|(other, _)| other == script).cloned();
        let (_, shared) = known.unwrap_or_else(|| {
            self.shared.borrow_mut().push_mut((script.clone(), Shared::default())).clone()
        });
        shared.get_or_init(run).await.clone()
    }

    pub async fn trial_on(&self, access: &Access, script: &Script) -> Option<Trial> {
        let is_spent = |name: &str| self.capped_calls.borrow().get(name) >= Some(&FEW_CALLS_IN_ALL);
        let mut called = script.steps.iter().filter_map(|step| step.body.params()["name"].as_str());
        if self.launches.get() == LAUNCHES || called.any(is_spent) {
            return None;
        }
        self.launches.update(|count| count + 1);
        let trial = self.perform(access, script).await.ok()?;
        let tools = trial.played.steps.iter().filter_map(|turn| turn.sent()?.tool.as_ref());
        for tool in tools.filter(|tool| self.is_capped(tool)) {
            *self.capped_calls.borrow_mut().entry(tool.name.clone()).or_default() += 1;
        }
        Some(trial)
    }

    pub fn is_capped(&self, tool: &Tool) -> bool {
        let permission = self.bench.policy.permission(tool);
        !self.is_trusted && permission == Permission::FewCalls
    }

    pub async fn perform(&self, access: &Access, script: &Script) -> Result<Trial, CannotTest> {
        self.bench.monitor.may_go_on()?;
        let mut client = self.open(access, script).await?;
        client.is_trusted = self.is_trusted;
        let applies = script.opening.is_some() || script.applies_to(client.session());
        let played = if applies { client.play(script).await } else { Played::default() };
        let was_heard = client.session().history.iter().any(|sent| sent.answer.get().is_some());
        if !was_heard && client.connection.is_over() {
            client.connection.open(None).await?;
        }
        let judge = client.close_apart().await;
        self.bench.monitor.may_go_on().map(|()| Trial { judge, played })
    }

    /// Opens a session in the newest revision with a handshake that the script allows, or else
    /// without one. A server may ignore what precedes a handshake, so that order never waits.
    async fn open(&self, access: &Access, script: &Script) -> Result<Client<'a>, CannotTest> {
        let role = |revision| Role { persona: script.client, ..Role::full(revision, 0) };
        if script.opening.is_some() {
            return Client::launch(self.bench, access, role(Revision::NEWEST_HANDSHAKE), false)
                .await;
        }
        let allowed = script.revisions.unwrap_or(Revisions::ALL).iter();
        let chosen =
            |revision: &Revision| self.bench.settings.revision.is_none_or(|it| it == *revision);
        let (stateless, handshake): (Vec<_>, Vec<_>) =
            allowed.filter(chosen).partition(|revision| revision.is_stateless());
        let mut first_reason = None;
        for revision in handshake.last().into_iter().chain(stateless.last()) {
            match Client::open(self.bench, access, role(*revision)).await {
                Ok(client) if chosen(&client.revision()) => return Ok(client),
                Ok(client) => {
                    let cause = format!("the server does not speak {revision}");
                    first_reason.get_or_insert(CannotTest::new(cause));
                    client.close_apart().await;
                }
                Err(unopened) => drop(first_reason.get_or_insert(unopened.into())),
            }
        }
        Err(first_reason.unwrap_or_else(|| CannotTest::new("it is not for the chosen --revision")))
    }
}

impl Trial {
    pub fn violation(&self, rule: Rule, subject: &Subject) -> Option<&Violation> {
        self.judge.verdicts.violations.get(&(rule, subject.to_owned()))
    }

    /// The crash or hang that ended it, blamed as if `script` had only the steps that it takes:
    /// any invalid one is then a cause, whatever was sent last.
    pub fn downfall(&self, script: &Script) -> Option<(Rule, Violation)> {
        let mut violations = self.judge.verdicts.violations.iter();
        let ((rule, _), violation) =
            violations.find(|((rule, _), violation)| is_downfall(*rule, violation))?;
        let (mut rule, mut violation) = (*rule, violation.clone());
        let turns = self.played.steps.iter().zip(&script.steps);
        let turns = turns.filter(|(_, step)| **step != Step::ping());
        let inputs: Vec<_> =
            turns.filter_map(|(turn, _)| Some((turn.sent()?, turn.subject.as_ref()?))).collect();
        let is_invalid =
            |sent: &Sent| !sent.legality().is_permitted() && sent.legality() != Legality::Premature;
        let invalid = inputs.iter().rfind(|(sent, _)| is_invalid(sent));
        let guessed = || inputs.iter().rfind(|(_, subject)| **subject == violation.subject);
        let Some(&(sent, subject)) = invalid.or_else(guessed).or(inputs.last()) else {
            return Some((rule, violation));
        };
        if invalid.is_some() && matches!(rule, Rule::ServerCrash | Rule::NoReply) {
            rule = match (sent.legality(), rule) {
                (Legality::Extreme, _) => Rule::ExtremeInputMishandled,
                (_, Rule::ServerCrash) => Rule::CrashOnInvalidInput,
                _ => Rule::UnresponsiveAfterInvalidInput,
            };
            violation.message.push_str(" that followed invalid input");
            violation.evidence.insert(0, sent.message.excerpt());
        } else if violation.subject != *subject {
            violation.evidence.retain(|excerpt| excerpt.source != Source::Sent);
            violation.evidence.insert(0, sent.message.excerpt());
        }
        let is_split = invalid.is_none() && !sent.split.is_empty();
        violation.subject = if is_split { Subject::SplitMessage } else { subject.clone() };
        Some((rule, violation))
    }
}

pub fn is_downfall(rule: Rule, violation: &Violation) -> bool {
    FATAL.contains(&rule) && violation.history.as_ref().is_some_and(|it| it.crashed || it.hung)
}
