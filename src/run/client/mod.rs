//! All that a probe sees of a server. A client keeps to its budget, and when the server goes down
//! or a reply is overdue it goes on with a new launch.

mod examples;
mod supervisor;

use std::cell::{RefCell, RefMut};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{self, Persona};
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::made_up::MadeUp;
use mcp_conform_suite::policy::{CallGate, Created, Permission};
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::session::{
    Exchange, Kind, Message, Outgoing, RequestTemplate, Sent, Session, Tool, ToolObservations,
};
use mcp_conform_suite::subject::Subject;
use mcp_conform_suite::verdict::{Context, Verdicts};
use mcp_conform_suite::workload::has_demanding_argument;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::supervisor::Supervisor;
use super::budget::{Budget, Depth, Stage, TimeShare};
use super::config::{RunConfig, stable_hash};
use super::connection::{Behaviour, Connection, Ticket, closing};
use super::knowledge::Knowledge;
use super::launcher::{LaunchSpec, Launcher, Opened};
use super::tally::Tally;
use crate::timing::{self, ToolSpeed};

pub struct Client {
    pub knowledge: Knowledge,
    server: Supervisor,
    tally: Rc<RefCell<Tally>>,
    gate: Rc<CallGate>,
    was_refused: bool,
    budget: Budget,
    /// `None` where the clock cuts nothing short.
    time: Option<TimeShare>,
    charged_until: Instant,
    /// The tools that have brought the server down, or lost a reply without a wait.
    failing: HashSet<String>,
    seed: u64,
    /// The word that was made up last. Messages that hold it say so.
    made_up: Option<MadeUp>,
}

impl Client {
    pub fn new(
        launcher: &Rc<Launcher>,
        tally: &Rc<RefCell<Tally>>,
        opened: Opened,
        budget: Budget,
        gate: Rc<CallGate>,
    ) -> Self {
        Self {
            knowledge: Knowledge::new(&launcher.config.settings.examples),
            server: Supervisor::new(launcher, opened, budget.relaunches),
            tally: tally.clone(),
            gate,
            was_refused: false,
            budget,
            time: None,
            charged_until: Instant::now(),
            failing: HashSet::new(),
            seed: launcher.config.settings.seed,
            made_up: None,
        }
    }

    /// A client that ends with its launch.
    pub fn for_one_launch(launcher: &Rc<Launcher>, opened: Opened, gate: Rc<CallGate>) -> Self {
        let mut budget = Budget::new(Depth::Full, &launcher.config.settings.limits);
        budget.relaunches = None;
        Self::new(launcher, &Rc::default(), opened, budget, gate)
    }

    /// The same client with other random choices.
    pub fn reseeded(self, number: u64) -> Self {
        Self { seed: stable_hash(self.seed, &number.to_string()), ..self }
    }

    // What there is to see.

    pub fn config(&self) -> &RunConfig {
        &self.server.launcher.config
    }

    pub fn launcher(&self) -> &Rc<Launcher> {
        &self.server.launcher
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn stages(&self) -> &'static [Stage] {
        self.budget.stages(self.transport())
    }

    pub fn session(&self) -> &Session {
        self.server.session()
    }

    pub fn revision(&self) -> Revision {
        self.session().revision
    }

    pub fn transport(&self) -> TransportKind {
        self.config().session.transport
    }

    /// Whether the present launch has ended. The next message gets a new one.
    pub fn is_down(&self) -> bool {
        self.server.connection().is_none_or(Connection::is_over)
    }

    /// The seed for one use of randomness, which does not depend on what ran before it.
    pub fn seed(&self, purpose: &str) -> u64 {
        stable_hash(self.seed, purpose)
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

    /// What the server has made for us in the present launch, if there is one.
    pub fn created(&self) -> Option<&Created> {
        self.server.connection().map(|connection| &connection.created)
    }

    /// Whether the gate would let the tool have these arguments in the present launch.
    pub fn admits_arguments(&self, tool: &Tool, arguments: &Value) -> bool {
        let policy = &self.config().policy;
        self.created().is_some_and(|created| policy.admits_arguments(tool, arguments, created))
    }

    pub fn observed(&self, tool: &Tool) -> ToolObservations {
        self.server.observed(tool)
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
        self.server.behaviour().persona
    }

    /// Who answers these requests of the server, given the user's consent.
    pub fn persona_towards(&self, requests: &Value, cause: &Rc<Sent>) -> Persona {
        let Some(connection) = self.server.connection() else { return Persona::Declines };
        let requests = requests.as_object().into_iter().flat_map(|requests| requests.values());
        connection.persona_towards(requests, std::slice::from_ref(cause))
    }

    pub fn behave(&mut self, change: impl FnOnce(&mut Behaviour)) {
        self.server.behave(change);
    }

    pub fn make_up(&mut self, word: MadeUp) {
        self.made_up = Some(word);
    }

    // What goes into the report.

    /// Notes something that was left out, in a sentence for the user.
    pub fn note_gap(&self, what: impl Into<String>) {
        self.server.launcher.note_gap(what.into());
    }

    /// Notes why some probes did not run, so that no finding counts as fixed.
    pub fn note_cut_short(&self, why: &str) {
        self.server.note_cut_short(why.to_owned());
    }

    pub fn tally(&self) -> RefMut<'_, Tally> {
        self.tally.borrow_mut()
    }

    /// What the rules have made of the present launch so far.
    pub fn verdicts(&self) -> Option<&Verdicts> {
        Some(self.server.connection()?.verdicts())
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

    /// Lets a generated call go ahead, or returns `false`. One that the clock stops is noted.
    pub fn admit_call(&mut self, tool: &Tool) -> bool {
        self.gate.allows(tool)
            && !self.failing.contains(&tool.name)
            && self.admit_item(tool.subject())
    }

    /// Lets a tool that has failed get generated calls again.
    pub fn forget_failure(&mut self, tool: &Tool) {
        self.failing.remove(&tool.name);
    }

    fn admit_item(&mut self, item: Subject) -> bool {
        let mut tally = self.tally();
        if tally.is_overdue(&item) {
            tally.note_skipped_as_overdue(item);
            return false;
        }
        if self.time.as_ref().is_some_and(|time| !time.allows(&item)) {
            tally.note_out_of_time(item);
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

    // Sending. Each of these first launches the server again if need be, and gives `None` if it is
    // given up, or the message may not be sent.

    /// A request as the session's revision wants it, with the next id unless one is given.
    pub async fn build(&mut self, id: Option<Value>, method: &str, params: Value) -> Option<Value> {
        Some(self.server.ensure_running().await?.build(id, method, params))
    }

    /// Queues a message as it stands.
    pub async fn write(&mut self, outgoing: Outgoing) -> Option<Ticket> {
        self.server.ensure_running().await?;
        if (self.time.is_some() || self.tally.borrow().has_overdue())
            && let [request] = outgoing.values()
            && let Some(item) = self.session().catalog.addressed_by(request)
            && !self.admit_item(item)
        {
            return None;
        }
        let outgoing = outgoing.with_made_up(self.made_up.as_ref());
        let ticket = self.server.connection_mut()?.write(outgoing, &self.gate);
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
        let id = self.server.ensure_running().await?.next_id();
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
        self.server.ensure_running().await?.list(kind).await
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
        } else if ticket.reply().is_none() {
            self.sync().await;
        }
        let reply = ticket.reply();
        reply.iter().for_each(|exchange| examples::judge(self, exchange));
        if let Some(tool) = &sent.tool
            && sent.is_awaited()
            && ticket.is_settled()
            && reply.is_none()
            && !self.session().http.as_ref().is_some_and(|http| http.denied)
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
        while !self.is_down() && self.tally.borrow().has_overdue_younger_than(limit) {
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
        let sent = ticket.sent();
        let mut is_in_time = self.server.connection().is_none_or(&done);
        if !is_in_time {
            let writes = sent.tool.as_ref().is_some_and(|tool| tool.changes_state);
            let least = if writes { timing::PATIENCE_WITH_WRITER } else { timing::PATIENCE };
            let patience = self.tally.borrow().patience(self.config().settings.timeout).max(least);
            let Some(connection) = self.connection() else { return true };
            is_in_time = connection.wait_fairly(timing::PATIENCE, &done).await
                || !sent.was_refused.get()
                    && connection.wait_fairly(patience - timing::PATIENCE, &done).await
                || connection.is_over();
        }
        self.charge(sent, ticket.sent_at());
        if !is_in_time {
            Box::pin(self.go_on_without(ticket, done)).await;
            // The time that this took is not the other items' to pay.
            self.charged_until = Instant::now();
        }
        is_in_time
    }

    /// A process that keeps a request waiting may be blocked, or lose the next ones too. So it is
    /// left to wait out the time-out by itself, and we go on with another.
    async fn go_on_without(&mut self, ticket: &Ticket, done: impl Fn(&Connection) -> bool) {
        let sent = ticket.sent();
        let has_moved_on = |it: &Connection| done(it) || it.session().has_read_past(sent.serial);
        if self.budget.relaunches.is_some() {
            // It is waiting for what its sandbox will never give it.
            if sent.was_refused.get() {
                self.connection().into_iter().for_each(closing::give_up);
                return self.server.leave_overdue(sent.tool.is_some()).await;
            }
            let (subject, tool) = (sent.subject(self.session()), sent.tool.as_deref());
            let may_harm_user = tool.is_some_and(|tool| self.may_harm_user(tool));
            let has_answered = tool.is_some_and(|tool| self.speed(tool) != ToolSpeed::Unknown);
            if has_answered && has_demanding_argument(sent) {
                self.note_gap(format!(
                    "{subject} is slow on some arguments, so such a call was cancelled."
                ));
                // Ending the process could leave the user's data half written.
                let timeout = self.config().settings.timeout;
                let limit = if may_harm_user { timeout } else { timing::PATIENCE };
                self.cancel(ticket);
                if !self.wait_for(limit, has_moved_on).await {
                    self.connection().into_iter().for_each(closing::give_up);
                }
                return;
            }
            let is_item = subject.kind().is_some();
            self.tally().note_overdue(subject, ticket);
            if is_item && !may_harm_user && self.server.connection().is_some_and(has_moved_on) {
                self.repeat(sent);
            }
            if self.server.can_leave_overdue() {
                return self.server.leave_overdue(is_item).await;
            }
        }
        if let Some(connection) = self.connection() {
            connection.wait_out(has_moved_on).await;
        }
    }

    /// If an overdue request is answered when it comes again, no rate limit held it back.
    fn repeat(&mut self, sent: &Sent) {
        let is_at_work = !sent.at_work_until.get().is_zero();
        let Some(connection) = self.server.connection_mut().filter(|_| !is_at_work) else { return };
        let mut params = sent.params().clone();
        if let Some(token) = params.pointer_mut("/_meta/progressToken") {
            *token = format!("again-{}", sent.serial).into();
        }
        let again = connection.build(None, sent.method(), params);
        connection.write(Outgoing::json(again), &self.gate);
    }

    // The life of the server.

    fn connection(&mut self) -> Option<&mut Connection> {
        self.server.connection_mut()
    }

    /// Waits until no other session is at work, if a tool may be called that changes the server's
    /// state. Such a tool may turn up at any time.
    pub async fn take_turn_if_writing(&mut self) {
        if self.allowed_tools().any(|tool| self.config().disturbs_others(tool)) {
            self.server.run_alone().await;
        }
    }

    pub fn launches(&self) -> u32 {
        self.server.launches
    }

    /// Launches the server again if it has gone down or lost a reply. `false` if it is given up.
    pub async fn ensure_running(&mut self) -> bool {
        self.server.ensure_running().await.is_some()
    }

    /// Ends the session, and opens another when its turn comes. That finds the same files.
    pub async fn renew_session(&mut self) {
        self.server.renew().await;
    }

    /// See [`Supervisor::start_afresh`].
    pub async fn start_afresh(&mut self) {
        self.server.start_afresh().await;
    }

    /// A second process that sees the same files, if the server can run twice at once.
    pub async fn open_beside(&self, spec: LaunchSpec) -> Option<Connection> {
        self.launcher().open_beside(spec, self.server.connection()?.sandbox.as_ref()).await
    }

    /// Ends the session, and adds it to the results.
    pub async fn close(self) {
        self.server.close().await;
    }

    /// Ends the session, and keeps it out of the results.
    pub async fn into_judge(self) -> Result<Judge, CannotTest> {
        self.server.into_judge().await
    }
}
