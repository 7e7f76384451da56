//! What all sessions with one server share.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use mcp_conform_suite::generate::{Generator, ValueConstraints};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::safety::CallPolicy;
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::session::{Kind, Schemas, SessionConfig, Tool};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, SetOnce};

use super::monitor::Monitor;
use super::settings::Settings;
use crate::server::{Access, Target};
use crate::transport::HttpServer;

/// How many more sessions than cores run at once. With many more, each start would take longer.
const SPARE_JOBS: usize = 2;

pub struct Bench<'a> {
    pub target: &'a Target,
    pub settings: &'a Settings,
    pub monitor: &'a Monitor,
    pub config: SessionConfig,
    pub site: Option<Rc<HttpServer>>,
    pub policy: CallPolicy,
    pub scripts: Vec<(&'static str, Script)>,
    pub record: RefCell<Results>,
    /// The tools that the leading session found slow.
    pub slow_tools: OnceCell<HashSet<String>>,
    /// The lists that some session has followed up to a limit.
    pub endless_lists: RefCell<Vec<Kind>>,
    /// Held from a session's first call of a writing tool to its end.
    pub writer: Mutex<()>,
    /// Two instances of the server cannot run side by side.
    pub one_at_a_time: Cell<bool>,
    /// Some session has opened, so the server is able to start.
    pub has_opened: Cell<bool>,
    /// A session is waiting until it can run alone.
    pub someone_waits: SetOnce<()>,
    pub sessions: Cell<u64>,
    pub requests: Cell<u64>,
    /// How many sessions may be open at once.
    pub jobs: u32,
    seats: Semaphore,
    scratch: TempDir,
}

impl<'a> Bench<'a> {
    pub fn new(
        target: &'a Target,
        settings: &'a Settings,
        secrets: &Secrets,
        monitor: &'a Monitor,
    ) -> Result<Self, CannotTest> {
        let scratch = scratch_folder().map_err(|error| {
            CannotTest::new(format!("no scratch folder could be made: {error}"))
        })?;
        // A reset must not pull the data from under another session.
        let most = if settings.reset.is_some() { 1 } else { 1024 };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Sessions over HTTP share one server, so side by side each would be blamed for the others' harm.
        let jobs = match target.access {
            Access::Stdio(_) => settings.jobs.unwrap_or(cores + SPARE_JOBS).clamp(1, most),
            Access::Http { launch: None, .. } => settings.jobs.unwrap_or(1).clamp(1, most),
            Access::Http { .. } => 1,
        };
        Ok(Self {
            target,
            settings,
            monitor,
            config: SessionConfig {
                transport: TransportKind::Stdio,
                address: None,
                is_recorded: settings.transcript.is_some(),
                limits: settings.limits,
                secrets: Rc::new(secrets.clone()),
                schemas: Rc::new(Schemas::new(settings.limits)),
            },
            site: None,
            policy: CallPolicy::new(&settings.call),
            scripts: Script::embedded().collect(),
            record: RefCell::default(),
            slow_tools: OnceCell::new(),
            endless_lists: RefCell::default(),
            writer: Mutex::new(()),
            one_at_a_time: Cell::new(false),
            has_opened: Cell::new(false),
            someone_waits: SetOnce::new(),
            sessions: Cell::new(0),
            requests: Cell::new(0),
            seats: Semaphore::new(jobs),
            jobs: jobs as u32,
            scratch,
        })
    }

    /// The only folder that generated paths point into.
    pub fn scratch(&self) -> String {
        self.scratch.path().to_string_lossy().into_owned()
    }

    pub fn constraints(&self, writes: bool) -> ValueConstraints {
        let mut constraints = ValueConstraints::new(self.scratch(), writes);
        constraints.limits = self.settings.limits;
        constraints
    }

    /// The user's example for a tool, or else the most ordinary arguments that its schema allows.
    pub fn plain_arguments(&self, tool: &Tool) -> Option<Value> {
        let example = self.settings.examples.get(&tool.name).and_then(|examples| examples.first());
        let generated = || {
            Generator::new(tool.definition.field("inputSchema"), &self.constraints(tool.writes))
                .plain()
        };
        example.cloned().or_else(generated)
    }

    /// Replaces the random part of the scratch folder's name, so that two runs give the same
    /// report. Its length stays, and with it the marks in evidence.
    pub fn disguise_scratch<T: Serialize + DeserializeOwned>(&self, part: &mut T) {
        let scratch = self.scratch();
        let (_, random) = scratch.rsplit_once('-').unwrap_or_default();
        let Ok(text) = serde_json::to_string(part) else { return };
        let mut disguised = text.replace(random, &"X".repeat(random.len()));
        // Evidence may be cut in the middle of it.
        for (start, end) in (1..random.len()).map(|cut| random.split_at(cut)) {
            let [no_start, no_end] = [start, end].map(|piece| "X".repeat(piece.len()));
            disguised = disguised
                .replace(&format!("conform-{start}…"), &format!("conform-{no_start}…"))
                .replace(&format!("…{end}/"), &format!("…{no_end}/"));
        }
        if disguised != text
            && let Ok(same) = serde_json::from_str(&disguised)
        {
            *part = same;
        }
    }

    /// Waits until one more session may run or, if `alone`, until no other does.
    pub async fn seat(&self, alone: bool) -> SemaphorePermit<'_> {
        if alone {
            let _ = self.someone_waits.set(());
        }
        let seats = if alone || self.one_at_a_time.get() { self.jobs } else { 1 };
        self.seats.acquire_many(seats).await.expect("the semaphore is never closed")
    }
}

fn scratch_folder() -> std::io::Result<TempDir> {
    let folder = TempDir::with_prefix("mcp-conform-")?;
    std::fs::write(folder.path().join("sample.txt"), "A sample file.\n")?;
    Ok(folder)
}
