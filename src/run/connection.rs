//! One session: a link to the server, with the judge listening in.

use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{self, FIRST_PING_ID, Persona, ping_method};
use mcp_conform_suite::consent;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::session::{Kind, Message, Outgoing, Sent, Session, SessionConfig};
use mcp_conform_suite::transcript::Event;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::bench::Bench;
use super::inbox::Inbox;
pub use super::inbox::Ticket;
use super::leeway::Leeway;
use super::traffic::Traffic;
use crate::memory;
use crate::server::Access;
use crate::transport::Transport;

/// After this long without a reply a cheap request follows, to tell a slow call from a stuck server.
const NUDGE_AFTER: Duration = Duration::from_millis(250);
const LONG_SILENCE: Duration = Duration::from_millis(900);
/// A dying server often lingers until its reader gets another line.
const NUDGE_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub struct Connection<'a> {
    bench: &'a Bench<'a>,
    pub transport: Transport,
    pub judge: Judge,
    pub persona: Persona,
    /// The log level that stateless requests ask for, where they name none.
    pub log_level: Option<&'static str>,
    /// The server's requests wait, as they do while a user thinks.
    pub holds_answers: bool,
    pub started: Instant,
    /// The serial number before which HTTP responses have been waited for.
    pub responses_awaited: u64,
    earlier_start_up: Duration,
    inbox: Inbox,
    traffic: Traffic,
    last_id: u64,
    last_ping_id: u64,
    /// The serial number of the latest nudge that was no ping.
    last_nudge: Option<u64>,
    last_output: Instant,
    /// Whether the present silence has had a nudge.
    is_nudged: bool,
    leeway: Leeway,
    /// When the oldest request was last answered. The wait behind it is not the next one's.
    queue_moved: Instant,
}

impl<'a> Connection<'a> {
    pub fn new(
        bench: &'a Bench<'a>,
        access: &Access,
        persona: Persona,
    ) -> Result<Self, CannotTest> {
        let transport = Transport::open(access, bench.site.as_ref())?;
        bench.sessions.update(|count| count + 1);
        let mut connection = Self {
            bench,
            judge: Judge::new(SessionConfig {
                address: transport.address(),
                ..bench.config.clone()
            }),
            transport,
            persona,
            log_level: None,
            holds_answers: false,
            started: Instant::now(),
            responses_awaited: 0,
            earlier_start_up: Duration::ZERO,
            inbox: Inbox::default(),
            traffic: Traffic::of_session(bench.sessions.get()),
            last_id: 0,
            last_ping_id: FIRST_PING_ID,
            last_nudge: None,
            last_output: Instant::now(),
            is_nudged: false,
            leeway: Leeway::default(),
            queue_moved: Instant::now(),
        };
        if bench.config.transport == TransportKind::Sse {
            connection.listen();
        }
        Ok(connection)
    }

    pub fn session(&self) -> &Session {
        self.judge.session()
    }

    pub fn is_over(&self) -> bool {
        self.session().ending.is_some()
    }

    /// The server's latest requests and notifications, oldest first.
    pub fn calls(&mut self) -> &mut VecDeque<Rc<Message>> {
        &mut self.inbox.calls
    }

    /// The oldest of those with this method.
    pub fn call_of(&self, method: &str) -> Option<&Rc<Message>> {
        self.inbox.calls.iter().find(|call| call.method() == method)
    }

    /// Keeps [`Self::next_id`] from giving `id` or any below it.
    pub fn reserve_id(&mut self, id: u64) {
        self.last_id = self.last_id.max(id);
    }

    pub fn next_id(&mut self) -> Value {
        self.last_id += 1;
        self.last_id.into()
    }

    /// A request as the session's revision wants it.
    pub fn request(&mut self, id: Option<Value>, method: &str, mut params: Value) -> Value {
        let revision = self.session().revision;
        if revision.is_stateless() {
            self.persona.add_meta(&mut params, revision);
            if let Some(level) = self.log_level
                && let Some(Value::Object(meta)) = params.get_mut("_meta")
            {
                meta.entry(client::META_LOG_LEVEL).or_insert(level.into());
            }
        }
        client::message(Some(id.unwrap_or_else(|| self.next_id())), method, params)
    }

    /// Queues a message. `None` once the session is over.
    pub fn write(&mut self, outgoing: Outgoing) -> Option<Ticket> {
        if self.is_over() {
            return None;
        }
        let event = self.transport.send(outgoing, self.judge.session());
        self.observe(event);
        let ticket = self.inbox.ticket(self.judge.session())?;
        self.bench.requests.update(|count| count + u64::from(!ticket.is_settled()));
        Some(ticket)
    }

    /// Sends the cheapest request that the server answers.
    pub fn ping(&mut self) -> Option<Ticket> {
        let list = self.ignores_pings().then(|| self.idle_list()).flatten();
        self.send_cheap(list.unwrap_or(ping_method(self.session().revision)))
    }

    /// Whether waiting for one more ping would only cost another time-out.
    pub fn ignores_pings(&self) -> bool {
        self.inbox.lost_pings >= 2
    }

    /// Whether the next tool, too, is unlikely to answer at all.
    pub fn loses_calls(&self) -> bool {
        self.inbox.lost_calls >= 2
    }

    /// The method of a list that is not under way. A first page would start a slow walk over.
    fn idle_list(&self) -> Option<&'static str> {
        let session = self.session();
        let is_idle = |kind: &Kind| session.in_flight().all(|sent| sent.method() != kind.method());
        let mut idle = Kind::ALL.into_iter().filter(is_idle);
        idle.find(|kind| session.declares(kind.capability())).map(Kind::method)
    }

    fn send_cheap(&mut self, method: &str) -> Option<Ticket> {
        self.last_ping_id += 1;
        let request = self.request(Some(self.last_ping_id.into()), method, Value::Null);
        self.write(Outgoing::json(request).automatic())
    }

    /// Judges an event, after what it may depend on, and then whatever the transport does about it.
    pub fn observe(&mut self, event: Event) {
        if self.session().persona != self.persona {
            self.judge_event(Event::Persona(self.persona));
        }
        if let Some(reading) = memory::news(&self.session().config.limits) {
            self.judge_event(reading);
        }
        self.judge_event(event);
        while let Some(event) = self.transport.react(self.judge.session()) {
            self.judge_event(event);
        }
    }

    fn judge_event(&mut self, event: Event) {
        if self.bench.settings.verbose {
            self.traffic.show(&event, &self.bench.config.secrets, self.bench.monitor);
        }
        self.judge.observe(self.started.elapsed(), event, &mut |seen| {
            self.transport.watch(seen);
            self.inbox.take(seen);
        });
    }

    /// Ends the session with no verdict on whatever is still open.
    pub fn abandon(&mut self) {
        self.observe(Event::Abandoned);
    }

    /// Handles events until `done`, which it then returns, or until the session ends or `limit` passes.
    pub async fn run_until(
        &mut self,
        limit: Option<Duration>,
        done: impl Fn(&Self) -> bool,
    ) -> bool {
        let limit = limit.map(|limit| Instant::now() + limit);
        while !done(self) {
            if self.is_over() || limit.is_some_and(|limit| limit <= Instant::now()) {
                return false;
            }
            self.advance(limit).await;
        }
        true
    }

    /// Handles events while waiting for something else. The wait can outlast the time-out, and a
    /// reply that lay unread would then count as lost.
    pub async fn idle_until<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        tokio::select! {
            biased;
            outcome = &mut other => outcome,
            _ = self.run_until(None, |_| false) => other.await,
        }
    }

    /// Handles one event, nudge or deadline.
    async fn advance(&mut self, limit: Option<Instant>) {
        let paused = self.transport.paused_until().unwrap_or(self.started);
        let due = |sent: &Sent, after: Duration| paused.max(self.started + sent.message.at) + after;
        let timeout = self.bench.settings.timeout;
        let oldest =
            self.session().in_flight().find(|sent| sent.is_awaited() || !self.session().is_open());
        let deadline = oldest.map(|sent| {
            let usual = due(sent, timeout).max(self.queue_moved + timeout);
            (sent.serial, usual + self.leeway.of(sent.serial))
        });
        let nudge = self.needs_nudge().map(|sent| match Some(sent.serial) == self.last_nudge {
            true => due(sent, NUDGE_AGAIN_AFTER),
            false => due(sent, NUDGE_AFTER.min(timeout / 4)),
        });
        let now = Instant::now();
        if nudge.is_some_and(|nudge| nudge <= now) {
            return self.nudge();
        }
        if let Some((serial, _)) = deadline.filter(|(_, deadline)| *deadline <= now) {
            let cpu_wait = self.transport.cpu_wait().unwrap_or_default();
            if !self.leeway.extend(serial, cpu_wait, timeout) {
                self.observe(Event::Deadline(serial));
            }
            return;
        }
        let alarm =
            [limit, nudge, deadline.map(|(_, deadline)| deadline)].into_iter().flatten().min();
        tokio::select! {
            biased;
            () = self.bench.monitor.interrupted() => self.abandon(),
            event = self.transport.next() => {
                self.account_for_silence(&event);
                self.observe(event);
                if deadline.is_some_and(|(serial, _)| !self.session().is_in_flight(serial)) {
                    self.queue_moved = Instant::now();
                }
                self.answer_server();
            }
            () = sleep_until(alarm.unwrap_or(now + timeout)) => {}
        }
    }

    /// Tells the rules how much of a long silence was the machine's doing.
    fn account_for_silence(&mut self, event: &Event) {
        if !matches!(event, Event::Stdout(_) | Event::Http(..)) {
            return;
        }
        self.is_nudged = false;
        if std::mem::replace(&mut self.last_output, Instant::now()).elapsed() >= LONG_SILENCE
            && let Some(cpu_wait) = self.transport.cpu_wait()
        {
            self.observe(Event::CpuWait(cpu_wait));
        }
    }

    /// The latest awaited request, unless the server has shown since that it is alive.
    fn needs_nudge(&self) -> Option<&Rc<Sent>> {
        let session = self.session();
        let latest = session.in_flight().rfind(|sent| sent.is_awaited())?;
        let pointless = session.has_read_past(latest.serial);
        (session.is_open() && !session.input_closed && !pointless).then_some(latest)
    }

    /// Pings. If a ping is what goes unanswered, tries one other method, in case only pings are lost.
    fn nudge(&mut self) {
        if !std::mem::replace(&mut self.is_nudged, true) {
            self.leeway.cpu_wait = self.transport.cpu_wait().unwrap_or_default();
        }
        let ping = ping_method(self.session().revision);
        if self.needs_nudge().is_some_and(|sent| sent.method() != ping) {
            return drop(self.ping());
        }
        let nudge = self.send_cheap(self.idle_list().unwrap_or(ping));
        self.last_nudge = nudge.map(|ticket| ticket.sent().serial);
    }

    /// Whether a request of the server waits for its answer.
    pub fn is_asked(&self) -> bool {
        !self.inbox.unanswered.is_empty()
    }

    pub fn answer_server(&mut self) {
        let holds = self.holds_answers;
        let due = |request: &mut Rc<Message>| !holds || request.method() == "ping";
        for request in self.inbox.unanswered.extract_if(.., due).collect::<Vec<_>>() {
            let session = self.session();
            if session.revision.is_stateless() || session.input_closed {
                continue;
            }
            let persona = self.persona_towards([request.value()], &session.causes_of(&request));
            let id = request.value().field("id");
            self.write(Outgoing::json(
                match persona.answer(request.method(), request.params(), &self.bench.scratch()) {
                    Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
                    Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
                },
            ));
        }
    }

    /// Who answers these requests, which one of `causes` led to: a client that declines, where
    /// accepting could approve what the user did not.
    pub fn persona_towards<'r>(
        &self,
        requests: impl IntoIterator<Item = &'r Value>,
        causes: &[Rc<Sent>],
    ) -> Persona {
        let refuses =
            matches!(self.persona, Persona::Cancels | Persona::Fails | Persona::OffersNothing);
        let allowed = |request| {
            consent::may_accept(request, causes, &self.bench.policy, &self.session().catalog)
        };
        if refuses || requests.into_iter().all(allowed) { self.persona } else { Persona::Declines }
    }

    /// Begins another session with the same process. The earlier one is returned, not yet ended.
    pub async fn start_anew(&mut self, persona: Persona) -> Judge {
        self.drain().await;
        self.bench.sessions.update(|count| count + 1);
        self.traffic = Traffic::of_session(self.bench.sessions.get());
        (self.earlier_start_up, self.started) = (self.start_up(), Instant::now());
        (self.persona, self.inbox) = (persona, Inbox::default());
        std::mem::replace(&mut self.judge, Judge::new(self.bench.config.clone()))
    }

    /// How long the process took to give its first reply.
    pub fn start_up(&self) -> Duration {
        let opening = self.session().opening.as_ref();
        self.earlier_start_up.max(opening.map_or(Duration::ZERO, |opening| opening.reply.at))
    }
}
