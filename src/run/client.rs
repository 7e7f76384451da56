//! What drives a server. It outlives a crash by launching the server again, and it is the one
//! place through which a tool is called, so it is where the user's permissions are enforced.

use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;
use mcp_conform_suite::client;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::made_up::MadeUp;
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::rules::asks_for_long_work;
use mcp_conform_suite::safety::Permission;
use mcp_conform_suite::session::{
    Ending, Exchange, Kind, Outgoing, RequestTemplate, Sent, Session, Tool,
};
use serde_json::{Value, json};
use tokio::sync::{MutexGuard, SemaphorePermit};
use tokio::time::Instant;

use super::bench::Bench;
use super::connection::{Connection, Ticket};
use super::knowledge::Knowledge;
use super::opening::Unopened;
use super::role::Role;
use super::usage::Usage;
use crate::server::Access;

/// How long a tool call holds up the run before we go on without its reply.
pub const PATIENCE: Duration = Duration::from_secs(2);

pub struct Client<'a> {
    pub bench: &'a Bench<'a>,
    pub role: Role,
    pub connection: Connection<'a>,
    pub knowledge: Knowledge,
    /// It may call any tool, since the user's own script names it.
    pub is_trusted: bool,
    /// The word that was made up last. Messages that hold it say so.
    pub made_up: Option<MadeUp>,
    access: Access,
    usage: HashMap<String, Usage>,
    /// The server went down and was not brought back.
    lost: bool,
    writer: Option<MutexGuard<'a, ()>>,
    _seat: SemaphorePermit<'a>,
}

impl<'a> Client<'a> {
    /// Launches the server, once there is room for it. No message is sent yet.
    pub async fn launch(
        bench: &'a Bench<'a>,
        access: &Access,
        role: Role,
        alone: bool,
    ) -> Result<Self, CannotTest> {
        let _seat = bench.seat(alone).await;
        bench.monitor.may_go_on()?;
        if let Some(command) = &bench.settings.reset {
            super::reset::reset(command, bench.settings.timeout).await?;
        }
        // Full sessions run as under a host, where a reply that is not flushed never comes.
        let access = if role.full { access.clone() } else { access.unbuffered() };
        let connection = Connection::new(bench, &access, role.persona)?;
        Ok(Self {
            bench,
            role,
            connection,
            access,
            knowledge: Knowledge::new(&bench.settings.examples),
            usage: HashMap::new(),
            is_trusted: false,
            made_up: None,
            lost: false,
            writer: None,
            _seat,
        })
    }

    /// Launches the server and opens a session. An instance that fails beside another one gets a
    /// second chance alone: it may need a port, a lock or the processor.
    pub async fn open(bench: &'a Bench<'a>, access: &Access, role: Role) -> Result<Self, Unopened> {
        let mut alone = false;
        loop {
            let mut client =
                Self::launch(bench, access, role, alone).await.map_err(Unopened::Unreachable)?;
            let greeting = client.connection.greet(role.version);
            match client.connection.open(greeting).await {
                Ok(()) => {
                    bench.one_at_a_time.update(|known| known || alone);
                    bench.has_opened.set(true);
                    return Ok(client);
                }
                Err(Unopened::Exited(_)) if !alone && bench.sessions.get() > 1 => alone = true,
                Err(Unopened::Unreachable(_)) if !alone && bench.has_opened.get() => alone = true,
                Err(unopened) => {
                    client.close().await;
                    return Err(unopened);
                }
            }
        }
    }

    /// Takes another role with the same process, and returns the session so far.
    pub async fn start_anew(&mut self, role: Role) -> Judge {
        self.role = role;
        self.usage.clear();
        self.connection.start_anew(role.persona).await
    }

    /// Ends the session and adds it to the record.
    pub async fn close(self) {
        let judge = self.connection.close().await;
        self.bench.record.borrow_mut().add(self.role.rank, judge);
    }

    /// Ends the session and keeps it out of the record.
    pub async fn close_apart(self) -> Judge {
        self.connection.close().await
    }

    pub fn session(&self) -> &Session {
        self.connection.session()
    }

    pub fn revision(&self) -> Revision {
        self.session().revision
    }

    /// Notes something that was left out, in a sentence for the user.
    pub fn note_gap(&mut self, what: impl Into<String>) {
        self.connection.judge.verdicts.note_gap(what);
    }

    /// Whether there is a session to send to. A server that went down is launched again.
    pub async fn is_alive(&mut self) -> bool {
        if !self.connection.is_over() {
            return true;
        }
        if self.lost || self.bench.monitor.is_interrupted() {
            return false;
        }
        self.lost = self.role.relaunches == 0 || !Box::pin(self.relaunch()).await;
        if self.lost {
            self.note_gap("The server went down again and again, or did not come back, so some checks did not run.");
        }
        !self.lost
    }

    async fn relaunch(&mut self) -> bool {
        // A hang costs a whole time-out, so a session gets over fewer of those than of crashes.
        let cost = match self.session().ending {
            Some(Ending::Hung) => 6,
            Some(Ending::Overflowed(..)) => 3,
            _ => 1,
        };
        self.role.relaunches = self.role.relaunches.saturating_sub(cost);
        // The old process must be gone first, in case it holds a port or a lock.
        self.connection.stop().await;
        let Ok(fresh) = Connection::new(self.bench, &self.access, self.connection.persona) else {
            return false;
        };
        let judge = std::mem::replace(&mut self.connection, fresh).close().await;
        let listed = Kind::ALL.map(|kind| judge.session().catalog.listing(kind).map(|_| kind));
        self.bench.record.borrow_mut().add(self.role.rank, judge);
        let greeting = self.connection.greet(self.role.version);
        if self.connection.open(greeting).await.is_err() {
            return false;
        }
        for kind in listed.into_iter().flatten() {
            self.list(kind).await;
        }
        true
    }

    /// Queues a message as it stands. `None` if the server is lost, or the message calls a tool
    /// that may not be called.
    pub async fn write(&mut self, outgoing: Outgoing) -> Option<Ticket> {
        if !self.is_alive().await {
            return None;
        }
        for call in
            outgoing.values().iter().filter(|message| message.field("method") == "tools/call")
        {
            let name = call.field("params").text("name");
            let Some(tool) = name.and_then(|name| self.session().catalog.tool(name)).cloned()
            else {
                continue;
            };
            if !self.may_call(&tool) {
                return None;
            }
            self.usage_of(&tool).calls += 1;
            if tool.writes {
                self.become_writer().await;
            }
        }
        self.connection.write(outgoing.with_made_up(self.made_up.as_ref()))
    }

    /// Waits until no other session may write, and keeps it so until this one ends.
    pub async fn become_writer(&mut self) {
        if self.writer.is_none() {
            self.writer = Some(self.connection.idle_until(self.bench.writer.lock()).await);
        }
    }

    /// Queues a request. `null` params are left out.
    pub async fn send(&mut self, method: &str, params: Value) -> Option<Ticket> {
        self.is_alive().await;
        let request = self.connection.request(None, method, params);
        self.write(Outgoing::json(request)).await
    }

    /// Like `send`, for a request of which only the arguments are new.
    pub async fn send_like(
        &mut self,
        template: &Rc<RequestTemplate>,
        arguments: Value,
    ) -> Option<Ticket> {
        self.is_alive().await;
        let outgoing = template.fill(self.connection.next_id(), arguments);
        self.write(outgoing).await
    }

    pub async fn notify(&mut self, method: &str, params: Value) -> Option<Ticket> {
        self.write(Outgoing::json(client::message(None, method, params))).await
    }

    /// Waits until the server has dealt with a message. A reply that is owed gets the full
    /// time-out. For anything else a ping is sent behind it, and only that is awaited.
    pub async fn wait(&mut self, ticket: &Ticket) -> Option<Rc<Exchange>> {
        if ticket.sent().is_awaited()
            && !ticket.sent().message.is_reply()
            && !ticket.sent().is_notification()
            && !self.is_in_vain(ticket)
        {
            self.connection.run_until(None, |_| ticket.is_settled()).await;
        } else if ticket.reply().is_none() {
            self.fence().await;
        }
        ticket.reply()
    }

    /// Whether it is a ping to a server that ignores those.
    fn is_in_vain(&self, ticket: &Ticket) -> bool {
        ticket.sent().is_ping() && self.connection.ignores_pings()
    }

    /// Waits until the server has read all that was sent. Replies may still be on their way.
    pub async fn fence(&mut self) {
        self.connection.await_responses().await;
        if let Some(ping) = self.connection.ping() {
            let serial = ping.sent().serial;
            self.connection
                .run_until(None, |this| ping.is_settled() || this.session().has_read_past(serial))
                .await;
        }
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Option<Rc<Exchange>> {
        let ticket = self.send(method, params).await?;
        self.wait(&ticket).await
    }

    /// Waits for work that may take long, but not for long. A reply that comes later is still judged.
    pub async fn wait_patiently(&mut self, ticket: &Ticket) -> Option<Rc<Exchange>> {
        let (sent, began) = (ticket.sent(), Instant::now());
        if !sent.is_awaited() || self.is_in_vain(ticket) {
            return self.wait(ticket).await;
        }
        let is_hopeless = self.connection.loses_calls() && sent.tool.is_some() && !sent.writes();
        let patience = if is_hopeless { PATIENCE / 8 } else { PATIENCE };
        if !self.connection.run_until(Some(patience), |_| ticket.is_settled()).await {
            let moved_on = |this: &Connection| {
                ticket.is_settled() || this.session().has_read_past(sent.serial)
            };
            if asks_for_long_work(sent) {
                let subject = sent.subject(self.session());
                self.note_gap(format!(
                    "{subject} is slow on some arguments, so such a call was cancelled."
                ));
                self.cancel(ticket).await;
                if !self.connection.run_until(Some(PATIENCE), moved_on).await {
                    self.connection.abandon();
                }
            }
            self.connection.run_until(None, moved_on).await;
        }
        self.count_wait(sent, began);
        if let Some(tool) = &sent.tool
            && ticket.reply().is_none()
            && !sent.cancelled.get()
        {
            self.knowledge.of(tool).broke = true;
        }
        ticket.reply()
    }

    /// Counts the time since `began` towards the slowness of the tool that `call` calls.
    pub fn count_wait(&mut self, call: &Sent, began: Instant) {
        if let Some(tool) = &call.tool {
            self.usage_of(tool).add_wait(began.elapsed());
        }
    }

    pub async fn cancel(&mut self, ticket: &Ticket) {
        let id = ticket.sent().message.value().field("id");
        let cancellation =
            client::message(None, "notifications/cancelled", json!({"requestId": id}));
        self.connection.write(Outgoing::json(cancellation));
    }

    /// Walks through all pages of a list, which puts it in the session's catalog. Returns the
    /// ticket of the first request.
    pub async fn list(&mut self, kind: Kind) -> Option<Ticket> {
        let first = self.send(kind.method(), Value::Null).await?;
        let mut reply = self.wait(&first).await;
        while let Some(page) = reply {
            // The session follows no page that it was not fit to ask for.
            let is_new = |cursor: &&str| page.request.params().field("cursor") != *cursor;
            let params = match self.session().next_cursor(kind).filter(is_new) {
                Some(cursor) => json!({"cursor": cursor}),
                // Some servers insist on params, which must not keep us from all that they list.
                None if page.error().is_some() && page.request.params().is_null() => json!({}),
                None => break,
            };
            reply = self.request(kind.method(), params).await;
        }
        Some(first)
    }

    /// Whether the user's permission covers one more call.
    pub fn may_call(&self, tool: &Tool) -> bool {
        match self.bench.policy.permission(tool) {
            _ if self.is_trusted => true,
            Permission::Never => false,
            Permission::FewCalls => {
                self.usage.get(&tool.name).map_or(0, |usage| usage.calls) < self.role.few_calls
            }
            Permission::Freely => true,
        }
    }

    /// Whether there is no cap on the tool's calls.
    pub fn is_free(&self, tool: &Tool) -> bool {
        self.bench.policy.permission(tool) == Permission::Freely
    }

    pub fn is_slow(&self, tool: &Tool) -> bool {
        let here = self.usage.get(&tool.name).copied().unwrap_or_default();
        let elsewhere = self.bench.slow_tools.get().filter(|_| !self.role.full);
        here.is_slow() || elsewhere.is_some_and(|slow| slow.contains(&tool.name))
    }

    /// Whether the tool has cost enough that a brief session should leave it out.
    pub fn has_cost_much(&self, tool: &Tool) -> bool {
        self.usage.get(&tool.name).is_some_and(Usage::has_cost_much)
    }

    /// Whether other requests can arrive while a call of the tool is running.
    pub fn takes_a_while(&self, tool: &Tool) -> bool {
        self.usage.get(&tool.name).is_some_and(Usage::takes_a_while)
    }

    fn usage_of(&mut self, tool: &Tool) -> &mut Usage {
        self.usage.entry_ref(&tool.name).or_default()
    }

    /// All that the user's permission covers, however many they are.
    pub fn allowed_tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
        let is_allowed = |tool: &&Rc<Tool>| {
            self.is_trusted || self.bench.policy.permission(tool) != Permission::Never
        };
        self.session().catalog.tools().iter().filter(is_allowed)
    }

    /// The tools that may be called, in the server's order.
    pub fn tools(&self) -> Vec<Rc<Tool>> {
        self.allowed_tools()
            .take(self.bench.settings.limits.tools)
            .filter(|tool| self.may_call(tool))
            .cloned()
            .collect()
    }

    /// The params of a call with the tool's plain arguments.
    pub fn plain_call(&self, tool: &Tool) -> Option<Value> {
        Some(json!({"name": tool.name, "arguments": self.bench.plain_arguments(tool)?}))
    }

    /// The first list that the server declares.
    pub fn first_list(&self) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| self.session().declares(kind.capability()))
    }
}
