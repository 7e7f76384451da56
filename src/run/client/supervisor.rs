//! Keeps a server running for one client, over as many launches as its budget allows.

use std::collections::HashMap;
use std::rc::Rc;

use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::session::{Ending, Kind, ListEnd, Session, Tool, ToolObservations};

use crate::monitor::interruption;
use crate::run::connection::{Behaviour, Connection, closing, opening};
use crate::run::launcher::{LaunchSpec, Launcher, Opened};

/// What each kind of failure takes from `--limit relaunches`, by the time that it costs.
const CRASH_COST: u32 = 1;
const OVERDUE_COST: u32 = 3;
const OVERFLOW_COST: u32 = 3;
const TIME_OUT_COST: u32 = 6;

pub struct Supervisor {
    pub launcher: Rc<Launcher>,
    pub spec: LaunchSpec,
    behaviour: Behaviour,
    relaunches: Option<u32>,
    /// `None` once a launch has failed. Probes then see `empty`, which offers nothing.
    opened: Option<Opened>,
    empty: Judge,
    /// What earlier launches showed of each tool.
    observed: HashMap<String, ToolObservations>,
}

impl Supervisor {
    pub fn new(launcher: &Rc<Launcher>, opened: Opened, relaunches: Option<u32>) -> Self {
        Self {
            launcher: launcher.clone(),
            spec: opened.spec,
            behaviour: Behaviour { persona: opened.spec.persona, ..Behaviour::default() },
            relaunches,
            opened: Some(opened),
            empty: Judge::new(launcher.config.session.clone()),
            observed: HashMap::new(),
        }
    }

    /// The present launch, which may have ended.
    pub fn connection(&self) -> Option<&Connection> {
        self.opened.as_ref().map(|opened| &opened.connection)
    }

    pub fn connection_mut(&mut self) -> Option<&mut Connection> {
        self.opened.as_mut().map(|opened| &mut opened.connection)
    }

    pub fn session(&self) -> &Session {
        self.connection().map_or(self.empty.session(), Connection::session)
    }

    pub fn observed(&self, tool: &Tool) -> ToolObservations {
        let now = self.session().catalog.tool(&tool.name).map_or(&tool.observed, |it| &it.observed);
        self.observed.get(&tool.name).map_or_else(|| now.clone(), |earlier| earlier.merged(now))
    }

    pub fn behaviour(&self) -> Behaviour {
        self.behaviour
    }

    /// The change holds for later launches too.
    pub fn behave(&mut self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.behaviour);
        if let Some(opened) = &mut self.opened {
            opened.connection.set_behaviour(self.behaviour);
        }
    }

    pub fn can_relaunch(&self) -> bool {
        self.relaunches > Some(0)
    }

    /// Launches the server again if it has gone down or lost a reply. `None` if it is given up.
    pub async fn ensure_running(&mut self) -> Option<&mut Connection> {
        loop {
            let connection = self.connection()?;
            let cost = match connection.session().ending {
                None if !connection.has_lost_reply() || !self.can_relaunch() => break,
                None | Some(Ending::Hung) => TIME_OUT_COST,
                Some(Ending::Overflowed(..)) => OVERFLOW_COST,
                Some(_) => CRASH_COST,
            };
            if !self.can_relaunch() {
                self.note_given_up();
                return None;
            }
            Box::pin(self.relaunch(cost)).await;
        }
        self.connection_mut()
    }

    /// Goes on with a new launch while the present one waits for a reply. An item that is overdue
    /// gets no more requests, so it cannot do that again and again, and costs nothing.
    pub async fn leave_overdue(&mut self, is_item: bool) {
        self.relaunch(if is_item { 0 } else { OVERDUE_COST }).await;
    }

    async fn relaunch(&mut self, cost: u32) {
        let Some(Opened { connection, permit, .. }) = self.opened.take() else { return };
        self.relaunches = self.relaunches.map(|left| left.saturating_sub(cost));
        let catalog = connection.session().catalog.clone();
        for tool in catalog.tools() {
            self.observed.insert(tool.name.clone(), self.observed(tool));
        }
        self.launcher.retire(connection, self.spec.rank).await;
        drop(permit);
        let Ok(mut opened) = self.launcher.open(self.spec).await else {
            return self.note_given_up();
        };
        opened.connection.set_behaviour(self.behaviour);
        for listing in Kind::ALL.into_iter().filter_map(|kind| catalog.listing(kind)) {
            // No tool can be called unless it is listed, however long that takes.
            if listing.end != ListEnd::Limit || listing.kind == Kind::Tools {
                opened.connection.list(listing.kind).await;
            }
        }
        self.opened = Some(opened);
    }

    fn note_given_up(&self) {
        if self.relaunches.is_some() && !self.launcher.config.monitor.is_interrupted() {
            let gap = "The server went down again and again, or did not come back, so some checks did not run.";
            self.launcher.note_gap(gap.to_owned());
        }
    }

    pub async fn close(self) {
        if let Some(Opened { connection, permit, .. }) = self.opened {
            self.launcher.retire(connection, self.spec.rank).await;
            drop(permit);
        }
    }

    /// If the server went down before it answered anything, that is explained instead.
    pub async fn into_judge(self) -> Result<Judge, CannotTest> {
        let Opened { connection, permit, .. } = self.opened.ok_or_else(interruption)?;
        let failure = (connection.is_over() && !connection.session().has_answered())
            .then(|| opening::explain(&connection, None).reason);
        let judge = closing::close(connection).await;
        drop(permit);
        failure.map_or(Ok(judge), Err)
    }
}
