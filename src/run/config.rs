//! What stays the same for all sessions with one server.

use std::hash::Hasher;
use std::rc::Rc;

use fnv::FnvHasher;
use mcp_conform_suite::generate::{Generator, ValueConstraints};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::policy::CallPolicy;
use mcp_conform_suite::report::{CannotTest, Shard, TransportKind};
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::session::{Schemas, SessionConfig, Tool};
use serde_json::Value;

use super::scratch::Scratch;
use super::settings::Settings;
use crate::monitor::Monitor;
use crate::server::sandbox::Sandboxes;
use crate::server::{Target, reset};
use crate::transport::HttpServer;

#[derive(Clone)]
pub struct RunConfig {
    pub target: Target,
    pub settings: Settings,
    pub monitor: Monitor,
    pub session: SessionConfig,
    pub policy: CallPolicy,
    pub scratch: Rc<Scratch>,
    /// With these, every launch is sealed. Without, every launch is live.
    pub sandboxes: Option<Rc<Sandboxes>>,
}

impl RunConfig {
    pub fn new(
        target: &Target,
        settings: &Settings,
        secrets: &Secrets,
        monitor: &Monitor,
    ) -> Result<Self, CannotTest> {
        let scratch = Scratch::create().map_err(|error| {
            CannotTest::new(format!("no scratch folder could be made: {error}"))
        })?;
        let session = SessionConfig {
            transport: target.access.transport(),
            address: None,
            is_recorded: settings.transcript.is_some(),
            limits: settings.limits,
            secrets: Rc::new(secrets.clone()),
            schemas: Rc::new(Schemas::new(settings.limits)),
        };
        let (target, settings, monitor) = (target.clone(), settings.clone(), monitor.clone());
        let policy = CallPolicy::new(&settings.call).with_values(&settings.examples, &scratch.path);
        Ok(Self {
            target,
            settings,
            monitor,
            session,
            policy,
            scratch: Rc::new(scratch),
            sandboxes: None,
        })
    }

    /// The same for sealed launches, which leave nothing to reset.
    pub fn sealed(&self, sandboxes: &Rc<Sandboxes>) -> Self {
        let settings = Settings { reset: None, ..self.settings.clone() };
        let (policy, sandboxes) = (self.policy.clone().sealed(), Some(sandboxes.clone()));
        Self { settings, policy, sandboxes, ..self.clone() }
    }

    pub fn is_sealed(&self) -> bool {
        self.sandboxes.is_some()
    }

    /// Whether a call of the tool could change what another launch sees.
    pub fn disturbs_others(&self, tool: &Tool) -> bool {
        tool.changes_state && !self.is_sealed()
    }

    /// Adds what the first contact with a server over HTTP has shown.
    pub fn learn_from(&mut self, server: &HttpServer) {
        self.session.transport = server.transport;
        if let Some(token) = &server.token {
            self.session.secrets = Rc::new(self.session.secrets.with("ACCESS_TOKEN", token));
        }
    }

    /// Runs the command of `--reset`, if there is one.
    pub async fn reset(&self) -> Result<(), CannotTest> {
        let Some(command) = &self.settings.reset else { return Ok(()) };
        reset(command, self.settings.timeout).await
    }

    pub fn is_stdio(&self) -> bool {
        self.session.transport == TransportKind::Stdio
    }

    /// Whether this shard has the probe, script or tool of this name.
    pub fn is_in_shard(&self, name: &str) -> bool {
        let is_ours = |shard: Shard| {
            stable_hash(0, name) % u64::from(shard.count) + 1 == u64::from(shard.index)
        };
        self.settings.shard.is_none_or(is_ours)
    }

    /// What generated values must keep to, for a tool or else for a prompt or template.
    pub fn constraints(&self, tool: Option<&Tool>) -> ValueConstraints {
        let may_harm_user = tool.is_some_and(|tool| self.policy.may_harm_user(tool));
        let mut constraints = ValueConstraints::new(&self.scratch.path, may_harm_user);
        if let Some(tool) = tool {
            constraints.is_open_world = self.policy.may_reach_hosts(tool);
            constraints.effects = self.policy.effects(tool).into_owned();
        }
        constraints.limits = self.settings.limits;
        constraints.limits.memory_in_use = crate::memory::in_use(&self.settings.limits);
        constraints
    }

    pub fn examples(&self, tool: &Tool) -> &[Value] {
        self.settings.examples.get(&tool.name).map_or(&[], Vec::as_slice)
    }

    pub fn generator(&self, tool: &Tool) -> Generator {
        Generator::new(tool.definition.field("inputSchema"), &self.constraints(Some(tool)))
    }

    /// The user's example for a tool, or else the most ordinary arguments that its schema allows.
    pub fn plain_arguments(&self, tool: &Tool) -> Option<Value> {
        self.examples(tool).first().cloned().or_else(|| self.generator(tool).plain())
    }
}

/// The same on every platform and in every release, as shards and seeds have to be.
pub fn stable_hash(seed: u64, text: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(&seed.to_le_bytes());
    hasher.write(text.as_bytes());
    hasher.finish()
}
