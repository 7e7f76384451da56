//! Plays a script on a launch of its own.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::blame::{Played, Replay};
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::policy::{CallGate, Permission};
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::Revisions;
use mcp_conform_suite::script::{Script, Step};
use mcp_conform_suite::session::Tool;

use crate::run::budget::{CAPPED_CALLS_IN_REPLAYS, REPLAY_LAUNCHES};
use crate::run::client::Client;
use crate::run::config::RunConfig;
use crate::run::connection::opening::Greeting;
use crate::run::launcher::{LaunchSpec, Launcher, Opened};
use crate::run::play::play;

/// How a launch differs from a host's.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    pub unbuffered: bool,
    /// The user's own tests may build on each other, where one process serves them all.
    pub keeps_state: bool,
    pub short_timeout: Option<Duration>,
}

/// It keeps to the user's permissions, and to a budget.
pub struct Replayer {
    pub launcher: Rc<Launcher>,
    gate: Rc<CallGate>,
    launches: Cell<u32>,
}

impl Replayer {
    /// For scripts that are made of the traffic of the sessions in `results`.
    pub fn new(launcher: &Rc<Launcher>, results: &Results) -> Self {
        let catalogs = results.sessions().map(|session| session.catalog.clone()).collect();
        let gate =
            CallGate::new(&launcher.config.policy, CAPPED_CALLS_IN_REPLAYS).knowing(catalogs);
        Self { gate: Rc::new(gate), ..Self::for_own_scripts(launcher) }
    }

    pub fn for_own_scripts(launcher: &Rc<Launcher>) -> Self {
        let gate = Rc::new(CallGate::for_own_scripts());
        Self { launcher: launcher.clone(), gate, launches: Cell::new(0) }
    }

    pub fn config(&self) -> &RunConfig {
        &self.launcher.config
    }

    pub fn is_capped(&self, tool: &Tool) -> bool {
        self.gate.permission(tool) == Permission::Capped
    }

    /// `None` if the script could not be tried, which says nothing about what it would show.
    pub async fn try_script(&self, script: &Script, conditions: Conditions) -> Option<Replay> {
        if self.launches.replace(self.launches.get() + 1) >= REPLAY_LAUNCHES {
            return None;
        }
        self.replay(script, conditions).await.ok()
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
            let name = step.body.params()["name"].as_str().unwrap_or_default();
            step.body.sends("tools/call") && !self.gate.knows_as_reader(name)
        };
        let spec = |greeting| LaunchSpec {
            persona: script.client,
            unbuffered: conditions.unbuffered,
            fresh: !conditions.keeps_state,
            alone: !self.config().is_sealed() && script.all_steps().any(may_write),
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
