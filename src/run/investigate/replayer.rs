//! Plays a script on a launch of its own.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::blame;
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::policy::{CallGate, Permission};
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::Revisions;
use mcp_conform_suite::script::{Body, Script, Step};
use mcp_conform_suite::session::Tool;
use mcp_conform_suite::verdict::Violation;
use tokio::sync::OnceCell;

use crate::run::budget::CAPPED_CALLS_IN_REPLAYS;
use crate::run::client::Client;
use crate::run::config::RunConfig;
use crate::run::connection::opening::Greeting;
use crate::run::launcher::{LaunchSpec, Launcher, Opened};
use crate::run::play::{Played, play};

/// The most launches of a whole investigation.
const LAUNCHES: u32 = 1000;

pub struct Replay {
    pub judge: Judge,
    pub played: Played,
}

/// How a launch differs from a host's.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Conditions {
    pub unbuffered: bool,
    pub short_timeout: Option<Duration>,
}

type SharedReplay = Rc<OnceCell<Option<Rc<Replay>>>>;

/// It keeps to the user's permissions, and to a budget.
pub struct Replayer {
    pub launcher: Rc<Launcher>,
    gate: Rc<CallGate>,
    /// The tools that are known to change nothing. A script that calls any other runs alone.
    readers: Vec<String>,
    launches: Cell<u32>,
    /// Scripts that only list and ping are the same for many findings.
    shared: RefCell<Vec<(Script, SharedReplay)>>,
}

impl Replayer {
    /// For scripts that are made of a run's own traffic, in which the server listed `tools`.
    pub fn new<'t>(launcher: &Rc<Launcher>, tools: impl Iterator<Item = &'t Rc<Tool>>) -> Self {
        let gate = CallGate::new(&launcher.config.policy, CAPPED_CALLS_IN_REPLAYS);
        let readers = tools.filter(|tool| !tool.changes_state).map(|tool| tool.name.clone());
        Self { gate: Rc::new(gate), readers: readers.collect(), ..Self::for_own_scripts(launcher) }
    }

    pub fn for_own_scripts(launcher: &Rc<Launcher>) -> Self {
        let (readers, launches, shared) = Default::default();
        Self {
            launcher: launcher.clone(),
            gate: Rc::new(CallGate::for_own_scripts()),
            readers,
            launches,
            shared,
        }
    }

    pub fn config(&self) -> &RunConfig {
        &self.launcher.config
    }

    pub fn is_capped(&self, tool: &Tool) -> bool {
        self.gate.permission(tool) == Permission::Capped
    }

    /// `None` if the script could not be tried in full, which says nothing about what it would show.
    pub async fn try_script(&self, script: &Script, conditions: Conditions) -> Option<Replay> {
        if self.launches.replace(self.launches.get() + 1) >= LAUNCHES {
            return None;
        }
        self.replay(script, conditions).await.ok().filter(|replay| !replay.played.was_refused)
    }

    /// The same, but a script that only lists and pings is played once for all who ask.
    pub async fn try_shared(&self, script: &Script, conditions: Conditions) -> Option<Rc<Replay>> {
        let replay = || async { self.try_script(script, conditions).await.map(Rc::new) };
        let is_plain = |step: &Step| {
            matches!(step.body, Body::List(_) | Body::Pause(_)) || *step == Step::ping()
        };
        if conditions != Conditions::default() || !script.steps.iter().all(is_plain) {
            return replay().await;
        }
        let known = self.shared.borrow().iter().find(|(other, _)| other == script).cloned();
        let (_, shared) = known.unwrap_or_else(|| {
            self.shared.borrow_mut().push_mut((script.clone(), SharedReplay::default())).clone()
        });
        shared.get_or_init(replay).await.clone()
    }

    pub async fn replay(
        &self,
        script: &Script,
        conditions: Conditions,
    ) -> Result<Replay, CannotTest> {
        let mut opened = self.open(script, conditions).await?;
        conditions.short_timeout.inspect(|timeout| opened.connection.shorten_timeout(*timeout));
        let mut client = Client::for_one_launch(&self.launcher, opened, self.gate.clone());
        let only = self.config().settings.revision;
        if let Some(only) =
            only.filter(|only| script.opening.is_none() && *only != client.revision())
        {
            client.into_judge().await?;
            return Err(CannotTest::new(format!("the server does not speak {only}")));
        }
        let applies = script.opening.is_some() || script.applies_to(client.session());
        let played = if applies { play(&mut client, script).await } else { Played::default() };
        let judge = client.into_judge().await?;
        self.config().monitor.fail_if_interrupted()?;
        Ok(Replay { judge, played })
    }

    async fn open(&self, script: &Script, conditions: Conditions) -> Result<Opened, CannotTest> {
        let may_write = |step: &Step| {
            step.body.sends("tools/call")
                && !self.readers.iter().any(|reader| step.body.params()["name"] == **reader)
        };
        let spec = |greeting| LaunchSpec {
            persona: script.client,
            unbuffered: conditions.unbuffered,
            alone: script.all_steps().any(may_write),
            ..LaunchSpec::new(greeting)
        };
        if script.opening.is_some() {
            return self.launcher.open(spec(Greeting::None)).await.map_err(|it| it.reason);
        }
        let allowed = script.revisions.unwrap_or(Revisions::ALL);
        let allowed = match self.config().settings.revision {
            Some(only) if allowed.contains(only) => Revisions::only(only),
            Some(_) => return Err(CannotTest::new("it is not for the chosen --revision")),
            None => allowed,
        };
        self.launcher.open_best(allowed, |revision| spec(Greeting::usual(revision))).await
    }
}

impl Replay {
    /// The crash or hang that ended it, blamed on the steps that `script` has of it.
    pub fn crash_or_hang(&self, script: &Script) -> Option<(Rule, Violation)> {
        let mut violations = self.judge.verdicts.violations.iter();
        let ((rule, _), violation) =
            violations.find(|((rule, _), it)| blame::is_crash_or_hang(*rule, it))?;
        let steps =
            self.played.steps.iter().zip(&script.steps).filter(|(_, step)| **step != Step::ping());
        let inputs: Vec<_> =
            steps.filter_map(|(it, _)| Some((&**it.sent()?, it.subject.as_ref()?))).collect();
        Some(blame::among(&inputs, *rule, violation.clone()))
    }
}
