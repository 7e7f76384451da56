//! All that a probe sees of a server. A client keeps to its budget, and when the server goes down
//! or a reply is overdue it goes on with a new launch.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{self, Persona};
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::made_up::MadeUp;
use mcp_conform_suite::policy::{CallGate, Permission};
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::{
    Ending, Exchange, Kind, ListEnd, Message, Outgoing, RequestTemplate, Sent, Session, Tool,
    ToolObservations,
};
use mcp_conform_suite::subject::Subject;
use mcp_conform_suite::verdict::{Context, Verdicts};
use mcp_conform_suite::workload::asks_for_long_work;
use serde_json::{Value, json};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::budget::{Budget, Depth, Stage, TimeShare};
use super::config::RunConfig;
use super::connection::{Behaviour, Connection, Ticket, closing, opening};
use super::knowledge::Knowledge;
use super::launcher::{LaunchSpec, Launcher, Opened};
use super::progress::Progress;
use super::timing::{self, ToolSpeed};

/// What each kind of failure takes from `--limit relaunches`, by the time that it costs.
const CRASH_COST: u32 = 1;
const OVERDUE_COST: u32 = 3;
const OVERFLOW_COST: u32 = 3;
const TIME_OUT_COST: u32 = 6;

pub struct Client {
    pub knowledge: Knowledge,
    launcher: Rc<Launcher>,
    progress: Rc<RefCell<Progress>>,
    gate: Rc<CallGate>,
    budget: Budget,
    /// `None` where the clock cuts nothing short.
    time: Option<TimeShare>,
    charged_until: Instant,
    spec: LaunchSpec,
    seed: u64,
    was_refused: bool,
    /// Nothing is lost when its launch ends.
    needs_one_launch: bool,
    behaviour: Behaviour,
    /// The word that was made up last. Messages that hold it say so.
    made_up: Option<MadeUp>,
    /// `None` once the server is given up. Probes then see `empty`, which offers nothing.
    opened: Option<Opened>,
    empty: Judge,
    revision: Revision,
    /// The tools that have brought the server down, or lost a reply without a wait.
    failing: HashSet<String>,
    /// What earlier launches showed of each tool.
    observed: HashMap<String, ToolObservations>,
}

impl Client {
    pub fn new(
        launcher: &Rc<Launcher>,
        progress: &Rc<RefCell<Progress>>,
        opened: Opened,
        budget: Budget,
        gate: Rc<CallGate>,
    ) -> Self {
        Self {
            knowledge: Knowledge::new(&launcher.config.settings.examples),
            launcher: launcher.clone(),
            progress: progress.clone(),
            gate,
            budget,
            time: None,
            charged_until: Instant::now(),
            spec: opened.spec,
            needs_one_launch: false,
            was_refused: false,
            seed: launcher.config.settings.seed,
            behaviour: Behaviour { persona: opened.spec.persona, ..Behaviour::default() },
            made_up: None,
            empty: Judge::new(launcher.config.session.clone()),
            revision: opened.connection.session().revision,
            opened: Some(opened),
            failing: HashSet::new(),
            observed: HashMap::new(),
        }
    }

    /// A client that ends with its launch, and waits for a slow reply however long it takes.
    pub fn for_one_launch(launcher: &Rc<Launcher>, opened: Opened, gate: Rc<CallGate>) -> Self {
        let mut budget = Budget::new(Depth::Full, &launcher.config.settings.limits);
        budget.relaunches = 0;
        Self { needs_one_launch: true, ..Self::new(launcher, &Rc::default(), opened, budget, gate) }
    }

    /// The same client with other random choices.
    pub fn reseeded(self, number: u64) -> Self {
        Self { seed: xxh3_64_with_seed(&number.to_le_bytes(), self.seed), ..self }
    }

    // What there is to see.

    pub fn config(&self) -> &RunConfig {
        &self.launcher.config
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn session(&self) -> &Session {
        self.opened.as_ref().map_or(self.empty.session(), |opened| opened.connection.session())
    }

    pub fn revision(&self) -> Revision {
        if self.opened.is_some() { self.session().revision } else { self.revision }
    }

    pub fn transport(&self) -> TransportKind {
        self.config().session.transport
    }

    /// Whether the present launch has ended. The next message gets a new one.
    pub fn is_down(&self) -> bool {
        self.opened.as_ref().is_none_or(|opened| opened.connection.is_over())
    }

    /// The seed for one use of randomness, which does not depend on what ran before it.
    pub fn seed(&self, purpose: &str) -> u64 {
        xxh3_64_with_seed(purpose.as_bytes(), self.seed)
    }

    /// The first list that the server declares.
    pub fn first_list(&self) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| self.session().declares(kind.capability()))
    }

    /// All that the user's permission covers, however many they are.
    pub fn allowed_tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
        let all = self.session().catalog.tools().iter();
        all.filter(|tool| self.gate.permission(tool) != Permission::Never)
    }

    /// The tools that may still be called, in the server's order.
    pub fn tools(&self) -> Vec<Rc<Tool>> {
        let first = self.allowed_tools().take(self.config().settings.limits.tools);
        first.filter(|tool| self.gate.allows(tool)).cloned().collect()
    }

    /// Whether there is no cap on the tool's calls.
    pub fn is_uncapped(&self, tool: &Tool) -> bool {
        self.gate.permission(tool) == Permission::Freely
    }

    /// Whether the gate has refused a message.
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    pub fn may_harm_user(&self, tool: &Tool) -> bool {
        self.config().policy.may_harm_user(tool)
    }

    pub fn observed(&self, tool: &Tool) -> ToolObservations {
        let now = self.session().catalog.tool(&tool.name).map_or(&tool.observed, |it| &it.observed);
        self.observed.get(&tool.name).map_or_else(|| now.clone(), |earlier| earlier.merged(now))
    }

    pub fn speed(&self, tool: &Tool) -> ToolSpeed {
        ToolSpeed::of(self.observed(tool).quickest.get())
    }

    /// The params of a call with the tool's plain arguments.
    pub fn plain_call(&self, tool: &Tool) -> Option<Value> {
        Some(json!({"name": tool.name, "arguments": self.config().plain_arguments(tool)?}))
    }

    // How we behave.

    pub fn persona(&self) -> Persona {
        self.behaviour.persona
    }

    /// Who answers these requests of the server, given the user's consent.
    pub fn persona_towards(&self, requests: &Value, cause: &Rc<Sent>) -> Persona {
        let Some(opened) = &self.opened else { return Persona::Declines };
        let requests = requests.as_object().into_iter().flat_map(|requests| requests.values());
        opened.connection.persona_towards(requests, std::slice::from_ref(cause))
    }

    pub fn behave(&mut self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.behaviour);
        if let Some(opened) = &mut self.opened {
            opened.connection.set_behaviour(self.behaviour);
        }
    }

    pub fn make_up(&mut self, word: MadeUp) {
        self.made_up = Some(word);
    }

    // What goes into the report.

    /// Notes something that was left out, in a sentence for the user.
    pub fn note_gap(&self, what: impl Into<String>) {
        self.launcher.results.borrow_mut().note_gap(what.into());
    }

    pub fn progress(&self) -> std::cell::RefMut<'_, Progress> {
        self.progress.borrow_mut()
    }

    /// What the rules have made of the present launch so far.
    pub fn verdicts(&self) -> Option<&Verdicts> {
        Some(self.opened.as_ref()?.connection.verdicts())
    }

    /// For verdicts that no rule can give, such as on what a script expects.
    pub fn context(&mut self) -> Option<Context<'_>> {
        Some(self.connection()?.context())
    }

    // The budget.

    /// Gives the stage its time. With `None`, the clock cuts nothing short.
    pub fn begin(&mut self, stage: Option<Stage>) {
        match stage {
            Some(stage) => {
                self.time.get_or_insert_default().begin_stage(self.budget.time_for(stage))
            }
            None => self.time = None,
        }
    }

    /// Whether the tool is to get a generated call now. If the clock is what says no, that is noted.
    pub fn claim_call(&self, tool: &Tool) -> bool {
        self.gate.allows(tool)
            && !self.failing.contains(&tool.name)
            && self.claim_time(tool.subject())
    }

    /// Lets a tool that has failed get generated calls again.
    pub fn forget_failure(&mut self, tool: &Tool) {
        self.failing.remove(&tool.name);
    }

    fn claim_time(&self, item: Subject) -> bool {
        let mut progress = self.progress();
        if progress.is_overdue(&item) {
            progress.note_held_back(item);
            return false;
        }
        if self.time.as_ref().is_some_and(|time| !time.allows(&item)) {
            progress.note_out_of_time(item);
            return false;
        }
        true
    }

    /// Counts the time since `began` against the item that `request` is for, unless it has been
    /// counted against another.
    pub fn charge(&mut self, request: &Sent, began: Instant) {
        if self.time.is_some()
            && let Some(item) = self.session().catalog.addressed_by(request.message.value())
            && let Some(time) = &mut self.time
        {
            time.charge(item, began.max(self.charged_until).elapsed());
            self.charged_until = Instant::now();
        }
    }

    // Sending. Each of these gives `None` if the server is given up, or the message may not be sent.

    /// A request as the session's revision wants it, with the next id unless one is given.
    pub async fn build(&mut self, id: Option<Value>, method: &str, params: Value) -> Option<Value> {
        Some(self.running().await?.build(id, method, params))
    }

    /// Queues a message as it stands.
    pub async fn write(&mut self, outgoing: Outgoing) -> Option<Ticket> {
        self.running().await?;
        if (self.time.is_some() || self.progress.borrow().has_overdue())
            && let [request] = outgoing.values()
            && let Some(item) = self.session().catalog.addressed_by(request)
            && !self.claim_time(item)
        {
            return None;
        }
        let outgoing = outgoing.with_made_up(self.made_up.as_ref());
        let ticket = self.opened.as_mut()?.connection.write(outgoing, &self.gate);
        self.was_refused |= ticket.is_none();
        ticket
    }

    /// Queues a request. `null` params are left out.
    pub async fn send(&mut self, method: &str, params: Value) -> Option<Ticket> {
        let request = self.build(None, method, params).await?;
        self.write(Outgoing::json(request)).await
    }

    /// Like `send`, for a request of which only the arguments are new.
    pub async fn send_like(
        &mut self,
        template: &Rc<RequestTemplate>,
        arguments: Value,
    ) -> Option<Ticket> {
        let id = self.running().await?.next_id();
        self.write(template.fill(id, arguments)).await
    }

    pub async fn notify(&mut self, method: &str, params: Value) -> Option<Ticket> {
        self.write(Outgoing::json(client::message(None, method, params))).await
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Option<Rc<Exchange>> {
        let ticket = self.send(method, params).await?;
        self.wait(&ticket).await
    }

    /// Sends an HTTP request, and waits until its response has shown how it was taken.
    pub async fn exchange_over_http(&mut self, outgoing: Outgoing) -> Option<Ticket> {
        let ticket = self.write(outgoing).await?;
        self.await_response(&ticket).await;
        Some(ticket)
    }

    /// Walks through all pages of a list. Returns the ticket of the first request.
    pub async fn list(&mut self, kind: Kind) -> Option<Ticket> {
        self.running().await?.list(kind).await
    }

    /// Cancels a request of the present launch, whether or not it has been answered.
    pub fn cancel(&mut self, ticket: &Ticket) {
        let is_ours = |sent: &Rc<Sent>| Rc::ptr_eq(sent, ticket.sent());
        if (self.session().in_flight().any(is_ours)
            || self.session().history.iter().rev().any(is_ours))
            && let Some(connection) = self.connection()
        {
            connection.cancel(ticket);
        }
    }

    /// Keeps the ids up to this one from the requests that are given none.
    pub fn reserve_id(&mut self, id: u64) {
        self.connection().into_iter().for_each(|connection| connection.reserve_id(id));
    }

    pub fn close_input(&mut self) {
        self.connection().into_iter().for_each(closing::close_input);
    }

    // Waiting.

    /// Waits until the server has dealt with a message, but not for long: a reply that comes later
    /// is still judged. Where none is owed, a ping is sent behind it and only that is awaited.
    pub async fn wait(&mut self, ticket: &Ticket) -> Option<Rc<Exchange>> {
        let sent = ticket.sent();
        if sent.is_awaited() && !sent.message.is_reply() && !sent.is_notification() {
            self.wait_or_go_on(ticket, |connection| !connection.expects(ticket)).await;
            self.charge(sent, ticket.sent_at());
        } else if ticket.reply().is_none() {
            self.sync().await;
        }
        let reply = ticket.reply();
        if let Some(tool) = &sent.tool
            && sent.is_awaited()
            && ticket.is_settled()
            && reply.is_none()
        {
            self.failing.insert(tool.name.clone());
        }
        reply
    }

    /// Waits until the server has read all that was sent. Replies may still be on their way.
    /// Returns whether it has.
    pub async fn sync(&mut self) -> bool {
        let Some(connection) = self.connection() else { return false };
        connection.await_responses().await;
        let Some(ping) = connection.ping() else { return false };
        let serial = ping.sent().serial;
        let done = |it: &Connection| ping.is_settled() || it.session().has_read_past(serial);
        self.wait_or_go_on(&ping, done).await && !self.is_down()
    }

    /// Waits for a reply with the full time-out, where there is no going on without it.
    pub async fn await_reply(&mut self, ticket: &Ticket) {
        if let Some(connection) = self.connection() {
            connection.await_reply(ticket).await;
        }
    }

    pub async fn await_response(&mut self, ticket: &Ticket) {
        if let Some(connection) = self.connection() {
            connection.await_response(ticket).await;
        }
    }

    /// Waits until `done`, which it then returns, or until the launch ends or `limit` passes.
    pub async fn wait_for(&mut self, limit: Duration, done: impl Fn(&Connection) -> bool) -> bool {
        let Some(connection) = self.connection() else { return false };
        connection.wait_for(limit, done).await
    }

    /// Gives overdue requests the time to prove merely slow, so that their items miss no more.
    /// The time-out of one that hangs has to pass in any case.
    pub async fn await_overdue(&mut self) {
        let limit = timing::longest_patience(self.config().settings.timeout);
        while !self.is_down() && self.progress.borrow().has_overdue_younger_than(limit) {
            self.wait_for(timing::OVERDUE_POLL, |_| false).await;
        }
    }

    /// Takes the server's next request or notification with this method, if one comes in time.
    pub async fn receive(&mut self, method: &str) -> Option<Rc<Message>> {
        self.wait_for(self.config().settings.timeout, |it| it.has_received(method)).await;
        self.connection()?.take_received(method)
    }

    /// `false` if the request became overdue.
    async fn wait_or_go_on(&mut self, ticket: &Ticket, done: impl Fn(&Connection) -> bool) -> bool {
        if self.opened.as_ref().is_none_or(|opened| done(&opened.connection)) {
            return true;
        }
        let sent = ticket.sent();
        let may_harm_user = sent.tool.as_ref().is_some_and(|tool| self.may_harm_user(tool));
        let least = if may_harm_user { timing::PATIENCE_WITH_WRITER } else { timing::PATIENCE };
        let patience = self.progress.borrow().patience(self.config().settings.timeout).max(least);
        let Some(connection) = self.connection() else { return true };
        if connection.wait_fairly(patience, &done).await || connection.is_over() {
            return true;
        }
        Box::pin(self.go_on_without(ticket, may_harm_user, done)).await;
        false
    }

    /// A process that keeps a request waiting may be blocked, or lose the next ones too. So it is
    /// left to wait out the time-out by itself, and we go on with another.
    async fn go_on_without(
        &mut self,
        ticket: &Ticket,
        may_harm_user: bool,
        done: impl Fn(&Connection) -> bool,
    ) {
        let (sent, can_relaunch) = (ticket.sent(), self.budget.relaunches > 0);
        let subject = sent.subject(self.session());
        let has_moved_on = |it: &Connection| done(it) || it.session().has_read_past(sent.serial);
        if can_relaunch && asks_for_long_work(sent) {
            self.note_gap(format!(
                "{subject} is slow on some arguments, so such a call was cancelled."
            ));
            self.cancel(ticket);
            if !self.wait_for(timing::PATIENCE, has_moved_on).await
                && let Some(connection) = self.connection()
            {
                closing::give_up(connection);
            }
            return;
        }
        if can_relaunch {
            self.progress().note_overdue(subject.clone(), ticket);
        }
        let is_item = subject.kind().is_some();
        let Some(Opened { connection, .. }) = &mut self.opened else { return };
        // If the same request is answered now, the first was lost and not held back by a rate limit.
        if can_relaunch && is_item && !may_harm_user && has_moved_on(connection) {
            let mut params = sent.params().clone();
            params
                .get_mut("_meta")
                .and_then(|meta| meta.as_object_mut()?.shift_remove("progressToken"));
            let again = connection.build(None, sent.method(), params);
            connection.write(Outgoing::json(again), &self.gate);
        }
        if can_relaunch && self.launcher.has_room_in_background() {
            self.relaunch(if is_item { 0 } else { OVERDUE_COST }).await;
        } else {
            connection.wait_out(has_moved_on).await;
        }
    }

    // The life of the server.

    fn connection(&mut self) -> Option<&mut Connection> {
        self.opened.as_mut().map(|opened| &mut opened.connection)
    }

    /// Whether later launches are to wait until no other session is at work.
    pub fn run_alone_if(&mut self, alone: bool) {
        self.spec.alone = alone;
    }

    /// Launches the server again if it has gone down or lost a reply.
    /// `false` if it is given up.
    pub async fn ensure_running(&mut self) -> bool {
        self.running().await.is_some()
    }

    async fn running(&mut self) -> Option<&mut Connection> {
        loop {
            let connection = &self.opened.as_ref()?.connection;
            let cost = match connection.session().ending {
                None if !connection.has_lost_reply() || self.budget.relaunches == 0 => break,
                None | Some(Ending::Hung) => TIME_OUT_COST,
                Some(Ending::Overflowed(..)) => OVERFLOW_COST,
                Some(_) => CRASH_COST,
            };
            if self.config().monitor.is_interrupted() {
                return None;
            }
            if self.budget.relaunches == 0 {
                self.note_lost_server();
                return None;
            }
            Box::pin(self.relaunch(cost)).await;
        }
        self.connection()
    }

    async fn relaunch(&mut self, cost: u32) {
        let Some(Opened { connection, permit, .. }) = self.opened.take() else { return };
        self.budget.relaunches = self.budget.relaunches.saturating_sub(cost);
        let catalog = connection.session().catalog.clone();
        for tool in catalog.tools() {
            let merged = self.observed(tool);
            self.observed.insert(tool.name.clone(), merged);
        }
        self.launcher.retire(connection, self.spec.rank).await;
        drop(permit);
        let Ok(mut opened) = self.launcher.open(self.spec).await else {
            return self.note_lost_server();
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

    fn note_lost_server(&self) {
        if !self.needs_one_launch {
            self.note_gap("The server went down again and again, or did not come back, so some checks did not run.");
        }
    }

    /// Ends the session, and adds it to the results.
    pub async fn close(self) {
        if let Some(Opened { connection, permit, .. }) = self.opened {
            self.launcher.retire(connection, self.spec.rank).await;
            drop(permit);
        }
    }

    /// Ends a session that was never relaunched, and keeps it out of the results. If the server
    /// went down before it answered anything, that is explained instead.
    pub async fn into_judge(self) -> Result<Judge, CannotTest> {
        let Opened { connection, permit, .. } =
            self.opened.ok_or_else(super::monitor::interruption)?;
        let was_heard = connection.session().history.iter().any(|sent| sent.answer.get().is_some());
        if !was_heard && connection.is_over() && !connection.session().is_open() {
            return Err(opening::explain(&connection, None).reason);
        }
        let judge = closing::close(connection).await;
        drop(permit);
        Ok(judge)
    }
}
