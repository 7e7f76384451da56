//! One session with one process: a transport, with the judge listening in.

pub mod closing;
mod inbox;
pub mod opening;
mod watchdog;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{self, FIRST_PING_ID, Persona, ping_method};
use mcp_conform_suite::http::Overrides;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::policy::{self, CallGate, Created};
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::session::{
    HttpSession, Kind, Message, Outgoing, Sent, Session, SessionConfig,
};
use mcp_conform_suite::transcript::Event;
use mcp_conform_suite::verdict::{Context, Verdicts};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use self::inbox::Inbox;
pub use self::inbox::{Loss, Ticket};
use self::watchdog::{Alarm, Extension, Watchdog};
use super::config::RunConfig;
use crate::memory;
use crate::monitor::Traffic;
use crate::server::sandbox::Sandbox;
use crate::timing;
use crate::transport::Transport;

/// How we behave as a client. It may change in the course of a session.
#[derive(Clone, Copy, Default)]
pub struct Behaviour {
    pub persona: Persona,
    /// The log level that stateless requests ask for, where they name none.
    pub log_level: Option<&'static str>,
    /// The server's requests wait, as they do while a user thinks.
    pub holds_answers: bool,
}

/// How much a run has done so far.
#[derive(Default)]
pub struct Counts {
    pub sessions: Cell<u64>,
    pub requests: Cell<u64>,
    /// When its first session began.
    began: OnceCell<Instant>,
}

pub struct Connection {
    config: Rc<RunConfig>,
    counts: Rc<Counts>,
    transport: Transport,
    pub sandbox: Option<Rc<Sandbox>>,
    judge: Judge,
    behaviour: Behaviour,
    inbox: Inbox,
    pub created: Created,
    traffic: Traffic,
    watchdog: Watchdog,
    started: Instant,
    last_id: u64,
    last_ping_id: u64,
    /// The serial number before which HTTP responses have been waited for.
    responses_awaited: u64,
    last_output: Instant,
    /// How long the server had waited for a processor when a silence was last noticed.
    cpu_wait_before_silence: Duration,
    /// Whether that silence still lasts.
    is_silent: bool,
}

impl Connection {
    pub fn new(
        config: &Rc<RunConfig>,
        counts: &Rc<Counts>,
        transport: Transport,
        persona: Persona,
    ) -> Self {
        counts.sessions.update(|count| count + 1);
        let started = Instant::now();
        let session = SessionConfig { address: transport.address(), ..config.session.clone() };
        let mut connection = Self {
            config: config.clone(),
            counts: counts.clone(),
            sandbox: transport.sandbox(),
            transport,
            judge: Judge::new(session),
            behaviour: Behaviour { persona, ..Behaviour::default() },
            inbox: Inbox::default(),
            created: config.policy.nothing_created(),
            traffic: Traffic::of_session(counts.sessions.get()),
            watchdog: Watchdog::new(started, config.settings.timeout),
            started,
            last_id: 0,
            last_ping_id: FIRST_PING_ID,
            responses_awaited: 0,
            last_output: started,
            cpu_wait_before_silence: Duration::ZERO,
            is_silent: false,
        };
        connection.judge_event(Event::Began(started - *counts.began.get_or_init(|| started)));
        for event in connection.sandbox.as_ref().map(|it| it.past_events()).unwrap_or_default() {
            connection.judge_event(event);
        }
        if config.session.transport == TransportKind::Sse {
            connection.open_event_stream();
        }
        connection
    }

    pub fn session(&self) -> &Session {
        self.judge.session()
    }

    pub fn verdicts(&self) -> &Verdicts {
        &self.judge.verdicts
    }

    /// For verdicts that no rule can give, such as on what a script expects.
    pub fn context(&mut self) -> Context<'_> {
        self.judge.context()
    }

    pub fn is_over(&self) -> bool {
        self.session().ending.is_some()
    }

    /// Whether a reply is owed.
    pub fn is_waiting(&self) -> bool {
        self.session().in_flight().any(|sent| sent.is_awaited())
    }

    pub fn loss(&self) -> Option<Loss> {
        self.inbox.loss
    }

    /// Whether the ticket is this session's, and its reply is worth waiting for.
    pub fn expects(&self, ticket: &Ticket) -> bool {
        self.inbox.expects(ticket)
            && !(ticket.sent().is_ping() && self.inbox.ignores_pings(self.session()))
    }

    /// Whether a request of the server waits for its answer.
    pub fn is_asked(&self) -> bool {
        !self.inbox.unanswered.is_empty()
    }

    pub fn has_received(&self, method: &str) -> bool {
        self.inbox.server_initiated.iter().any(|message| message.method() == method)
    }

    /// Takes the oldest request or notification of the server with this method.
    pub fn take_received(&mut self, method: &str) -> Option<Rc<Message>> {
        let received = &mut self.inbox.server_initiated;
        received.remove(received.iter().position(|message| message.method() == method)?)
    }

    pub fn set_behaviour(&mut self, behaviour: Behaviour) {
        self.behaviour = behaviour;
        self.answer_server();
    }

    pub fn shorten_timeout(&mut self, timeout: Duration) {
        self.watchdog.short_timeout = Some(timeout);
    }

    /// Keeps [`Self::next_id`] from giving `id` or any below it.
    pub fn reserve_id(&mut self, id: u64) {
        self.last_id = self.last_id.max(id);
    }

    pub fn next_id(&mut self) -> Value {
        self.last_id += 1;
        self.last_id.into()
    }

    /// A request as the session's revision wants it. `null` params are left out.
    pub fn build(&mut self, id: Option<Value>, method: &str, mut params: Value) -> Value {
        let revision = self.session().revision;
        if revision.is_stateless() {
            self.behaviour.persona.add_meta(&mut params, revision);
            if let Some(level) = self.behaviour.log_level
                && let Some(Value::Object(meta)) = params.get_mut("_meta")
            {
                meta.entry(client::META_LOG_LEVEL).or_insert(level.into());
            }
        }
        client::message(Some(id.unwrap_or_else(|| self.next_id())), method, params)
    }

    /// Queues a message. `None` if the gate refuses it, or the session is over.
    pub fn write(&mut self, outgoing: Outgoing, gate: &CallGate) -> Option<Ticket> {
        if self.is_over() || !gate.admit(&outgoing, &self.session().catalog, &self.created) {
            return None;
        }
        self.write_own(outgoing)
    }

    /// For the messages that this module makes, none of which calls a tool.
    fn write_own(&mut self, outgoing: Outgoing) -> Option<Ticket> {
        if self.is_over() {
            return None;
        }
        let event = self.transport.send(outgoing, self.judge.session());
        self.observe(event);
        let ticket = self.inbox.ticket(self.judge.session())?;
        self.counts.requests.update(|count| count + u64::from(!ticket.is_settled()));
        Some(ticket)
    }

    pub fn cancel(&mut self, ticket: &Ticket) {
        let params = json!({"requestId": ticket.sent().message.value().field("id")});
        self.write_own(Outgoing::json(client::message(None, "notifications/cancelled", params)));
    }

    /// Opens the HTTP stream on which a server sends what no request of ours asks for.
    fn open_event_stream(&mut self) {
        self.write_own(Outgoing::bodiless(Overrides::method("GET")));
    }

    /// Sends the cheapest request that the server answers.
    pub fn ping(&mut self) -> Option<Ticket> {
        self.ping_by(self.inbox.ignores_pings(self.session()))
    }

    fn ping_by(&mut self, asks_for_list: bool) -> Option<Ticket> {
        let session = self.session();
        // A first page would start a slow walk over, so the list must not be under way.
        let suits = |kind: &Kind| {
            asks_for_list
                && session.declares(kind.capability())
                && session.in_flight().all(|sent| sent.method() != kind.method())
        };
        let method =
            Kind::ALL.into_iter().find(suits).map_or(ping_method(session.revision), Kind::method);
        self.last_ping_id += 1;
        let request = self.build(Some(self.last_ping_id.into()), method, Value::Null);
        self.write_own(Outgoing::json(request).automatic())
    }

    /// Walks through all pages of a list, which puts it in the session's catalog. Returns the
    /// ticket of the first request.
    pub async fn list(&mut self, kind: Kind) -> Option<Ticket> {
        let first = self.ask_for_page(kind, Value::Null)?;
        // Nothing can be tested without the list, so a request that seems lost is made once more.
        let is_passed_over = !self.wait_fairly(timing::PATIENCE, |_| first.is_settled()).await
            && self.session().has_read_past(first.sent().serial);
        let second = if is_passed_over { self.ask_for_page(kind, Value::Null) } else { None };
        self.wait_out(|_| first.is_settled() || second.as_ref().is_some_and(Ticket::is_settled))
            .await;
        let mut reply = first.reply().or_else(|| second?.reply());
        while let Some(page) = reply {
            // The session follows no page that it was not fit to ask for.
            let has_moved = |cursor: &&str| {
                page.request.is_legal() || page.request.params().field("cursor") != *cursor
            };
            let params = match self.session().next_cursor(kind).filter(has_moved) {
                Some(cursor) => json!({"cursor": cursor}),
                // Some servers insist on params, which must not keep us from all that they list.
                None if page.error().is_some() && page.request.params().is_null() => json!({}),
                None => break,
            };
            let Some(ticket) = self.ask_for_page(kind, params) else { break };
            self.await_reply(&ticket).await;
            reply = ticket.reply();
        }
        Some(first)
    }

    fn ask_for_page(&mut self, kind: Kind, params: Value) -> Option<Ticket> {
        let request = self.build(None, kind.method(), params);
        self.write_own(Outgoing::json(request))
    }

    /// Handles events until `done`, which it then returns, or until the session ends or `limit` passes.
    pub async fn wait_for(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        if done(self) {
            return true;
        }
        let end = Instant::now() + limit;
        while !self.is_over() && Instant::now() < end {
            self.advance(end).await;
            if done(self) {
                return true;
            }
        }
        false
    }

    /// Like [`Self::wait_for`], where passing the limit speaks against the server. So the time
    /// that it spends waiting for a processor, or that we are held back by its rate limit, is added.
    pub async fn wait_fairly(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let (mut left, mut extension) = (limit, None);
        while !self.wait_for(left, &done).await {
            let paused = self.transport.paused_until().map(|until| until + limit);
            let unpaused = paused.and_then(|end| end.checked_duration_since(Instant::now()));
            let extension = extension.get_or_insert(Extension::since(self.cpu_wait_before_silence));
            match unpaused.or_else(|| extension.grant(self.transport.cpu_wait()?, limit)) {
                Some(more) if !self.is_over() => left = more,
                _ => return false,
            }
        }
        true
    }

    /// Handles events until `done`, or until all that was sent so far is answered or has timed out.
    pub async fn wait_out(&mut self, done: impl Fn(&Self) -> bool) {
        let sent_so_far = self.session().next_serial;
        let is_owed = |session: &Session| {
            let mut earlier = session.in_flight().take_while(|sent| sent.serial < sent_so_far);
            earlier.any(|sent| watchdog::is_timed(sent, session))
        };
        while !done(self) && !self.is_over() && is_owed(self.session()) {
            self.advance(Instant::now() + self.config.settings.timeout).await;
        }
    }

    /// A reply that is owed gets the full time-out. Any other may never come.
    pub async fn await_reply(&mut self, ticket: &Ticket) {
        let is_settled = |this: &Self| !this.expects(ticket);
        if watchdog::is_timed(ticket.sent(), self.session()) {
            self.wait_out(is_settled).await;
        } else {
            self.wait_for(timing::PATIENCE, is_settled).await;
        }
    }

    /// Over HTTP, waits until the response to a request has shown how it was taken.
    pub async fn await_response(&mut self, ticket: &Ticket) {
        self.await_http(|http| http.is_pending(ticket.sent().serial)).await;
    }

    /// The same for all requests in which no reply is owed.
    pub async fn await_responses(&mut self) {
        let next = self.session().next_serial;
        let since = std::mem::replace(&mut self.responses_awaited, next);
        self.await_http(|http| http.is_pending_since(since)).await;
    }

    async fn await_http(&mut self, is_pending: impl Fn(&HttpSession) -> bool) {
        let done = |this: &Self| !this.session().http.as_ref().is_some_and(&is_pending);
        self.wait_fairly(timing::HTTP_RESPONSE, done).await;
    }

    /// Handles one event or alarm, unless none comes before `end`.
    async fn advance(&mut self, end: Instant) {
        let alarm = self.watchdog.next(self.session(), self.transport.paused_until());
        match alarm.filter(|(time, _)| *time <= Instant::now()) {
            Some((_, Alarm::LivenessPing)) => return self.send_liveness_ping(),
            Some((_, Alarm::TimeOut(serial))) => return self.time_out(serial),
            None => {}
        }
        tokio::select! {
            biased;
            () = self.config.monitor.interrupted() => self.observe(Event::Abandoned),
            event = self.transport.next() => self.receive(event),
            () = sleep_until(alarm.map_or(end, |(time, _)| time.min(end))) => {}
        }
    }

    fn receive(&mut self, event: Event) {
        if matches!(event, Event::Stdout(_) | Event::Http(..)) {
            self.is_silent = false;
            let silence = std::mem::replace(&mut self.last_output, Instant::now()).elapsed();
            if silence >= timing::LONG_SILENCE
                && let Some(cpu_wait) = self.transport.cpu_wait()
            {
                self.observe(Event::CpuWait(cpu_wait));
            }
        }
        let oldest = |session: &Session| {
            session.in_flight().find(|sent| watchdog::is_timed(sent, session)).map(|it| it.serial)
        };
        let before = oldest(self.session());
        self.observe(event);
        if before.is_some_and(|serial| !self.session().is_in_flight(serial)) {
            self.watchdog.queue_moved = Instant::now();
        }
        self.answer_server();
    }

    /// If a ping is what goes unanswered, another method is tried, in case only pings are lost.
    fn send_liveness_ping(&mut self) {
        if !std::mem::replace(&mut self.is_silent, true) {
            self.cpu_wait_before_silence = self.transport.cpu_wait().unwrap_or_default();
        }
        if watchdog::unconfirmed(self.session()).is_some_and(Sent::is_ping) {
            self.watchdog.second_ping = self.ping_by(true).map(|ticket| ticket.sent().serial);
        } else {
            self.ping();
        }
    }

    fn time_out(&mut self, serial: u64) {
        // A silence that has ended may have begun long after the request.
        let before = if self.is_silent { self.cpu_wait_before_silence } else { Duration::ZERO };
        let (session, fresh) = (self.judge.session(), Extension::since(before));
        let request = session.in_flight().find(|sent| sent.serial == serial);
        let is_extended = request
            .zip(self.transport.cpu_wait())
            .is_some_and(|(sent, cpu_wait)| self.watchdog.extend(sent, session, fresh, cpu_wait));
        if !is_extended {
            self.observe(Event::Deadline(serial));
        }
    }

    /// Judges an event, after what it may depend on, and then whatever the transport does about it.
    fn observe(&mut self, event: Event) {
        if self.session().persona != self.behaviour.persona {
            self.judge_event(Event::Persona(self.behaviour.persona));
        }
        if let Some(reading) = memory::news(&self.session().config.limits) {
            self.judge_event(reading);
        }
        self.hear_from_sandbox(&event);
        self.judge_event(event);
        while let Some(event) = self.transport.react(self.judge.session()) {
            self.judge_event(event);
        }
    }

    /// What the server has touched goes before any event that begins or ends its work.
    fn hear_from_sandbox(&mut self, next: &Event) {
        let Some(sandbox) = &self.sandbox else { return };
        if let Event::Sent(outgoing) | Event::Request(_, outgoing) = next {
            if !outgoing.automatic && self.is_waiting() {
                return;
            }
            if self.session().is_open() {
                sandbox.note_started();
            }
        }
        for event in sandbox.take_events() {
            self.judge_event(event);
        }
    }

    fn judge_event(&mut self, event: Event) {
        if self.config.settings.verbose {
            self.traffic.show(&event, &self.config.session.secrets, &self.config.monitor);
        }
        self.judge.observe(self.started.elapsed(), event, &mut |seen| {
            self.transport.watch(seen);
            self.inbox.watch(seen);
            self.created.watch(seen);
        });
    }

    fn answer_server(&mut self) {
        let holds = self.behaviour.holds_answers;
        let is_due = |request: &mut Rc<Message>| !holds || request.method() == "ping";
        for request in self.inbox.unanswered.extract_if(.., is_due).collect::<Vec<_>>() {
            let session = self.session();
            if session.revision.is_stateless() || session.input_closed {
                continue;
            }
            let persona = self.persona_towards([request.value()], &session.causes_of(&request));
            let id = request.value().field("id");
            let answer =
                persona.answer(request.method(), request.params(), &self.config.scratch.path);
            self.write_own(Outgoing::json(match answer {
                Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
                Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
            }));
        }
    }

    /// Who answers these requests, which one of `causes` led to: a client that declines, where
    /// accepting could approve what the user did not.
    pub fn persona_towards<'r>(
        &self,
        requests: impl IntoIterator<Item = &'r Value>,
        causes: &[Rc<Sent>],
    ) -> Persona {
        let persona = self.behaviour.persona;
        let refuses = matches!(persona, Persona::Cancels | Persona::Fails | Persona::OffersNothing);
        let is_allowed = |request| {
            policy::may_accept(request, causes, &self.config.policy, &self.session().catalog)
        };
        if refuses || requests.into_iter().all(is_allowed) { persona } else { Persona::Declines }
    }
}
