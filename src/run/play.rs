//! Runs a script on a session.

use std::collections::HashMap;
use std::time::Duration;

use mcp_conform_suite::blame::{Played, PlayedStep};
use mcp_conform_suite::client::{self, ping_method};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::judge::Violation;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::script::{self, Body, PING, SCRATCH, Script, Step, Variables};
use mcp_conform_suite::session::{Ending, Message, Outgoing};
use mcp_conform_suite::subject::Subject;
use serde_json::Value;

use super::client::Client;
use super::connection::Ticket;

/// A script's own ids up to here are kept from the requests that it gives none.
const LARGEST_ORDINARY_ID: u64 = 1_000_000;

struct Player<'s, 'c> {
    client: &'c mut Client,
    script: &'s Script,
    captured: HashMap<String, Value>,
    named: HashMap<&'s str, Ticket>,
    /// Steps whose replies are still to be looked at, each with its number.
    unsettled: Vec<(usize, &'s Step, Ticket)>,
    played: Played,
}

/// Sends the script's own opening if it has one, lists what it needs, and takes its steps.
pub async fn play(client: &mut Client, script: &Script) -> Played {
    let (captured, named, unsettled, played) = Default::default();
    let mut player = Player { client, script, captured, named, unsettled, played };
    player.play().await;
    Played { was_refused: player.client.was_refused(), ..player.played }
}

impl<'s> Player<'s, '_> {
    async fn play(&mut self) {
        let script = self.script;
        let opening = script.opening.as_deref().unwrap_or_default();
        for (number, step) in (1..).zip(opening) {
            self.attempt(number, step).await;
        }
        script.all_steps().filter_map(own_id).for_each(|id| self.client.reserve_id(id));
        for kind in script.needed_lists() {
            let session = self.client.session();
            if session.declares(kind.capability()) && session.catalog.listing(kind).is_none() {
                self.client.list(kind).await;
            }
        }
        for (number, step) in (opening.len() + 1..).zip(&script.steps) {
            if !self.client.ensure_running().await {
                break;
            }
            let session = self.client.session();
            let opened =
                session.opening.as_ref().map_or(Duration::ZERO, |opening| opening.reply.at);
            let (serial, after) = (session.next_serial, session.now - opened);
            let sent = self.attempt(number, step).await.map(|ticket| ticket.sent().clone());
            let subject = sent.as_ref().map(|sent| sent.subject(self.client.session()));
            self.played.steps.push(PlayedStep { serial, after, sent, subject });
        }
        self.settle(|_| true).await;
    }

    async fn attempt(&mut self, number: usize, step: &'s Step) -> Option<Ticket> {
        let used = step.body.variables();
        self.settle(|earlier| used.iter().any(|name| earlier.capture.contains_key(name))).await;
        let ticket = self.take(number, step).await.unwrap_or_else(|problem| {
            self.played.problem.get_or_insert(format!("in step {number}, {problem}"));
            None
        })?;
        self.named.extend(step.name.as_deref().map(|name| (name, ticket.clone())));
        if !(step.expect.is_empty() && step.capture.is_empty()) {
            self.unsettled.push((number, step, ticket.clone()));
            self.settle(|this| step.wait && std::ptr::eq(this, step)).await;
        }
        Some(ticket)
    }

    async fn take(&mut self, number: usize, step: &'s Step) -> Result<Option<Ticket>, String> {
        let mut outgoing = match &step.body {
            Body::Request { method, params, id } => {
                let (method, params, id) = self.fill(|variables| {
                    let id = id.as_ref().map(|id| variables.value(id)).transpose()?;
                    Ok((variables.text(method)?, variables.value(params)?, id))
                })?;
                let Some(request) = self.client.build(id, &method, params).await else {
                    return Ok(None);
                };
                Outgoing::json(request)
            }
            Body::Notify { method, params } => Outgoing::json(self.fill(|variables| {
                Ok(client::message(None, &variables.text(method)?, variables.value(params)?))
            })?),
            Body::Message(message) => Outgoing::json(self.fill(|v| v.value(message))?),
            Body::Raw(text) => Outgoing::raw(self.fill(|variables| variables.bytes(text))?),
            Body::Nothing if self.client.config().is_stdio() => {
                return Err("an HTTP request needs a server over HTTP".into());
            }
            Body::Nothing => Outgoing::raw(Vec::new()),
            Body::List(kind) => return Ok(self.client.list(*kind).await),
            Body::Await(what) => return Ok(self.await_either(number, step, what).await),
            Body::Pause(time) => {
                self.client.wait_for(*time, |_| false).await;
                return Ok(None);
            }
            Body::CloseInput => {
                self.client.close_input();
                return Ok(None);
            }
        };
        if self.client.session().input_closed {
            return Err("nothing can be sent after `close`".into());
        }
        outgoing.split.clone_from(&step.split);
        let mut head = step.http.clone();
        for value in head.headers.values_mut().flatten() {
            *value = self.fill(|variables| variables.text(value))?;
        }
        let ticket =
            self.client.write(outgoing.over_http(head).with_made_up(step.made_up.as_ref())).await;
        if let Some(ticket) = ticket.as_ref().filter(|it| step.wait && it.sent().is_bodiless()) {
            self.client.await_response(ticket).await;
        }
        match ticket.as_ref().filter(|_| step.wait) {
            Some(ticket) if self.client.session().is_open() => {
                self.client.wait(ticket).await;
            }
            Some(ticket) => self.client.await_reply(ticket).await,
            None => {}
        }
        Ok(ticket)
    }

    fn fill<T>(&self, fill: impl FnOnce(&Variables) -> Result<T, String>) -> Result<T, String> {
        let config = self.client.config();
        let is_captured =
            |name: &str| self.script.all_steps().any(|s| s.capture.contains_key(name));
        fill(&Variables(&|name| match name {
            _ if is_captured(name) => self.captured.get(name).cloned(),
            PING => Some(ping_method(self.client.revision()).into()),
            SCRATCH => Some(config.scratch.path.as_str().into()),
            _ => {
                let given = config.target.launch().and_then(|launch| launch.env.get(name).cloned());
                given.or_else(|| std::env::var(name).ok()).map(Value::from)
            }
        }))
    }

    /// Waits for the reply to the step named `what`, or else for the server to send that method.
    async fn await_either(&mut self, number: usize, step: &Step, what: &str) -> Option<Ticket> {
        if let Some(ticket) = self.named.get(what).cloned() {
            self.client.await_reply(&ticket).await;
            return Some(ticket);
        }
        match self.client.receive(what).await {
            Some(call) => self.examine(number, step, None, &call),
            None => {
                self.fail_expectation(number, format!("the server sent no `{what}`"), |violation| {
                    violation
                })
            }
        }
        None
    }

    /// Checks the expectations and takes the captures of the steps that are `due`.
    async fn settle(&mut self, due: impl Fn(&Step) -> bool) {
        let due: Vec<_> = self.unsettled.extract_if(.., |(_, step, _)| due(step)).collect();
        for (number, step, ticket) in due {
            self.client.await_reply(&ticket).await;
            let request = &ticket.sent().message;
            match ticket.reply() {
                Some(exchange) => self.examine(number, step, Some(request), &exchange.reply),
                None if step.expect.is_empty() => {}
                None if matches!(self.client.session().ending, Some(Ending::Overflowed(..))) => {}
                None => self.fail_expectation(number, "no reply came".into(), |violation| {
                    violation.showing([request.excerpt()])
                }),
            }
        }
    }

    fn examine(&mut self, number: usize, step: &Step, request: Option<&Message>, reply: &Message) {
        for (name, pointer) in &step.capture {
            self.captured.extend(script::find(reply.value(), pointer).map(|it| (name.clone(), it)));
        }
        for (pointer, expected) in &step.expect {
            let found = script::find(reply.value(), pointer);
            let filled = self.fill(|variables| variables.value(expected));
            let compared = filled.and_then(|it| Ok((script::meets(found.as_ref(), &it)?, it)));
            let (is_met, expected) = match compared {
                Ok(compared) => compared,
                Err(problem) => {
                    self.played.problem.get_or_insert(format!("in step {number}, {problem}"));
                    continue;
                }
            };
            if is_met {
                self.client
                    .context()
                    .into_iter()
                    .for_each(|mut cx| cx.pass(Rule::ExpectationFailed));
                continue;
            }
            let found = found.map_or("absent".into(), |found| found.brief());
            let label = format!("expected {}", expected.brief());
            self.fail_expectation(number, format!("{pointer} is {found}; {label}"), |violation| {
                violation.showing(request.map(Message::excerpt)).at(reply, pointer, &label)
            });
        }
    }

    fn fail_expectation(
        &mut self,
        number: usize,
        message: String,
        show: impl FnOnce(Violation) -> Violation,
    ) {
        if !self.client.config().monitor.is_interrupted()
            && let Some(mut cx) = self.client.context()
        {
            let subject = Subject::script_step(&self.script.name, number);
            cx.fail(Rule::ExpectationFailed, show(Violation::new(subject, message)));
        }
    }
}

fn own_id(step: &Step) -> Option<u64> {
    let id = match &step.body {
        Body::Request { id, .. } => id.as_ref()?.as_u64(),
        Body::Message(message) => message.field("id").as_u64(),
        Body::Raw(text) => serde_json::from_str::<Value>(text).ok()?.field("id").as_u64(),
        _ => None,
    };
    id.filter(|id| *id <= LARGEST_ORDINARY_ID)
}
