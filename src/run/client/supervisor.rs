//! Keeps a server running for one client, over as many launches as its budget allows.

use std::collections::HashMap;
use std::rc::Rc;

use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::session::{Ending, Kind, ListEnd, Session, Tool, ToolObservations};
use mcp_conform_suite::subject::Subject;

use crate::run::budget::relaunch_cost;
use crate::run::connection::{Behaviour, Connection, Loss, closing, opening};
use crate::run::launcher::{LaunchSpec, Launcher, Opened};
use crate::server::sandbox::Sandbox;

/// How often one message waits for a new launch, where each ends as soon as it has begun.
const LAUNCHES_IN_A_ROW: u32 = 3;

pub struct Supervisor {
    pub launcher: Rc<Launcher>,
    pub launches: u32,
    spec: LaunchSpec,
    behaviour: Behaviour,
    relaunches: Option<u32>,
    /// `None` once a launch has failed. Probes then see `empty`, which offers nothing.
    opened: Option<Opened>,
    empty: Judge,
    /// What earlier launches showed of each tool.
    observed: HashMap<String, ToolObservations>,
    /// The lists that each new launch is asked for.
    lists: Vec<Kind>,
    /// The serial number of the last message that the present launch got before any probe's.
    prepared: u64,
}

impl Supervisor {
    pub fn new(launcher: &Rc<Launcher>, opened: Opened, relaunches: Option<u32>) -> Self {
        Self {
            launcher: launcher.clone(),
            launches: 1,
            spec: opened.spec,
            behaviour: Behaviour { persona: opened.spec.persona, ..Behaviour::default() },
            relaunches,
            prepared: last_serial(&opened),
            opened: Some(opened),
            empty: Judge::new(launcher.config.session.clone()),
            observed: HashMap::new(),
            lists: Vec::new(),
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

    fn can_relaunch(&self) -> bool {
        self.relaunches > Some(0)
    }

    pub fn can_leave_overdue(&self) -> bool {
        self.can_relaunch() && self.launcher.has_room_in_background()
    }

    /// Waits until no other session is at work. Later launches do so too.
    pub async fn run_alone(&mut self) {
        self.spec.alone = true;
        let has_company = |it: &mut Opened| it.permit.num_permits() < self.launcher.jobs as usize;
        if let Some(mut opened) = self.opened.take_if(has_company) {
            // Nothing is read while we wait, so no reply may be owed.
            opened.connection.wait_out(|_| false).await;
            drop(opened.permit);
            self.opened = Some(Opened { permit: self.launcher.permit(true).await, ..opened });
        }
    }

    /// Launches the server again if it has gone down or lost a reply. `None` if it is given up.
    pub async fn ensure_running(&mut self) -> Option<&mut Connection> {
        for _ in 0..LAUNCHES_IN_A_ROW {
            let connection = self.connection()?;
            let cost = match (&connection.session().ending, connection.loss()) {
                (None, loss) if loss.is_none() || !self.can_relaunch() => break,
                (None, Some(Loss::TimedOut)) | (Some(Ending::Hung), _) => relaunch_cost::TIME_OUT,
                (Some(Ending::Overflowed(..)), _) => relaunch_cost::OVERFLOW,
                _ if self.has_expired(connection.session()) => 0,
                _ => relaunch_cost::CRASH,
            };
            if !self.can_relaunch() {
                self.note_given_up();
                return None;
            }
            Box::pin(self.relaunch(cost)).await;
        }
        self.connection_mut()
    }

    /// A server may end a session at any time. If the probes got further in it, that is no failure,
    /// and cannot go on for ever.
    fn has_expired(&self, session: &Session) -> bool {
        session.http.as_ref().is_some_and(|http| http.denied)
            && session.has_read_past(self.prepared)
    }

    /// Goes on with a new launch while the present one waits for a reply. An item that is overdue
    /// gets no more requests, so it cannot do that again and again, and costs nothing.
    pub async fn leave_overdue(&mut self, is_item: bool) {
        self.relaunch(if is_item { 0 } else { relaunch_cost::OVERDUE }).await;
    }

    /// Goes on with another session, which finds the files that the present one leaves.
    pub async fn renew(&mut self) {
        let sandbox = self.connection().and_then(|connection| connection.sandbox.clone());
        self.replace(0, self.spec, sandbox).await;
    }

    /// Goes on with a launch that finds the data as it was at first, if it is sealed.
    pub async fn start_afresh(&mut self) {
        self.replace(0, LaunchSpec { fresh: true, ..self.spec }, None).await;
    }

    async fn relaunch(&mut self, cost: u32) {
        self.replace(cost, self.spec, None).await;
    }

    async fn replace(&mut self, cost: u32, spec: LaunchSpec, sandbox: Option<Rc<Sandbox>>) {
        let Some(Opened { connection, permit, .. }) = self.opened.take() else { return };
        self.relaunches = self.relaunches.map(|left| left.saturating_sub(cost));
        let catalog = connection.session().catalog.clone();
        for tool in catalog.tools() {
            self.observed.insert(tool.name.clone(), self.observed(tool));
        }
        // No tool can be called unless it is listed, however long that takes.
        let is_wanted = |kind: &Kind| match catalog.listing(*kind) {
            Some(listing) => listing.end != ListEnd::Limit || *kind == Kind::Tools,
            None => self.lists.contains(kind),
        };
        self.lists = Kind::ALL.into_iter().filter(is_wanted).collect();
        self.launches += 1;
        self.launcher.retire(connection, self.spec.rank).await;
        drop(permit);
        let Ok(mut opened) = self.launcher.open_in(spec, sandbox.as_ref()).await else {
            return self.note_given_up();
        };
        opened.connection.set_behaviour(self.behaviour);
        for &kind in &self.lists {
            opened.connection.list(kind).await;
            if opened.connection.session().catalog.listing(kind).is_none() {
                let method = kind.method();
                let gap = format!("`{method}` failed on a new launch, so some checks did not run.");
                self.note_cut_short(gap);
            }
        }
        self.prepared = last_serial(&opened);
        self.opened = Some(opened);
    }

    fn note_given_up(&self) {
        if self.relaunches.is_some() && !self.launcher.config.monitor.is_interrupted() {
            let gap = "The server went down or ended its session again and again, or did not come back, so some checks did not run.";
            self.note_cut_short(gap.to_owned());
        }
    }

    /// Notes why some probes did not run.
    pub fn note_cut_short(&self, gap: String) {
        self.launcher.note_gap(gap);
        self.launcher.results.borrow_mut().unfinished.insert(Subject::Server);
    }

    pub async fn close(self) {
        if let Some(Opened { connection, permit, .. }) = self.opened {
            self.launcher.retire(connection, self.spec.rank).await;
            drop(permit);
        }
    }

    /// If the server went down before it answered anything, that is explained instead.
    pub async fn into_judge(self) -> Result<Judge, CannotTest> {
        let Opened { connection, permit, .. } = self.opened.ok_or_else(CannotTest::interruption)?;
        let failure = (connection.is_over() && !connection.session().has_answered())
            .then(|| opening::explain(&connection, None).reason);
        let judge = closing::close(connection).await;
        drop(permit);
        failure.map_or(Ok(judge), Err)
    }
}

fn last_serial(opened: &Opened) -> u64 {
    opened.connection.session().next_serial.saturating_sub(1)
}
