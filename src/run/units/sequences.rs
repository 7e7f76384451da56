//! Requests of all kinds in a random order, some of them overlapping.

use std::collections::VecDeque;
use std::rc::Rc;

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL, ping_method};
use mcp_conform_suite::generate::{Explorer, LegalEncoding, Rng, RngExt, WIDE_TEXT, pick, seeded};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::made_up::MadeUp;
use mcp_conform_suite::session::{Kind, Outgoing, Tool};
use mcp_conform_suite::subject::Subject;
use serde_json::{Value, json};

use super::item_cases::{self, completion};
use super::tool_cases::is_callable;
use crate::run::client::Client;
use crate::run::connection::Ticket;

const STEPS: usize = 48;
const WINDOW: usize = 4;
/// How many tools and prompts a check takes part with, and how many are tried for overlap.
const MOST_ACTORS: usize = 40;
const MOST_OVERLAPPED: usize = 12;

/// A tool, prompt or template.
pub struct Actor {
    pub explorer: Explorer,
    pub tool: Option<Rc<Tool>>,
    pub may_overlap: bool,
}

impl Actor {
    pub fn all(client: &mut Client, most_tools: usize) -> Vec<Self> {
        let mut actors = Vec::new();
        for tool in client.tools() {
            if actors.len() < most_tools && client.is_free(&tool) && is_callable(client, &tool) {
                let (explorer, may_overlap) =
                    (client.tool_explorer(&tool), client.knowledge.may_overlap(&tool));
                actors.push(Self { explorer, tool: Some(tool), may_overlap });
            }
        }
        let others = item_cases::explorers(client).into_iter().take(most_tools);
        actors.extend(others.map(|explorer| Self { explorer, tool: None, may_overlap: true }));
        actors
    }

    pub fn is_ready(&self, client: &mut Client) -> bool {
        self.tool.as_ref().is_none_or(|tool| is_callable(client, tool))
    }

    fn marked(&self, client: &mut Client, suffix: &str) -> Option<Value> {
        client.knowledge.markers += 1;
        let marker = client.made_up.insert(MadeUp::marker(client.knowledge.markers));
        let text = format!("{}{suffix}", marker.word());
        self.explorer.params(self.explorer.generator.marked(&text)?)
    }
}

/// Overlapping requests to whatever repeats its input, each with a marker of its own.
pub async fn overlap(client: &mut Client<'_>) {
    let actors = Actor::all(client, MOST_ACTORS);
    let mut overlapped = 0;
    for actor in actors.iter().filter(|actor| actor.may_overlap) {
        let method = actor.explorer.method();
        let Some(params) = actor.marked(client, "").filter(|_| actor.is_ready(client)) else {
            continue;
        };
        let Some(alone) = client.complete(method, params).await else { continue };
        let own = MadeUp::marker(client.knowledge.markers);
        if !own.is_in(&alone.reply.bytes) || !alone.succeeded() {
            continue;
        }
        if client.knowledge.echo.is_none() && actor.explorer.kind != Kind::Templates {
            client.knowledge.echo = actor.marked(client, WIDE_TEXT).map(|params| (method, params));
        }
        let mut tickets = VecDeque::new();
        for _ in 0..3 {
            if let Some(params) = actor.marked(client, "") {
                tickets.extend(client.send(method, params).await);
            }
        }
        overlapped += 1;
        if !settle(client, &mut tickets, 0).await || overlapped == MOST_OVERLAPPED {
            return;
        }
    }
}

/// Other requests while the slowest tool is at work, which gives a race time to happen.
pub async fn beside_slow_call(client: &mut Client<'_>) {
    let unhurried = client
        .tools()
        .into_iter()
        .filter(|tool| client.takes_a_while(tool) || tool.observed.is_unhurried());
    let Some(slow) = unhurried.min_by_key(|tool| tool.writes) else { return };
    let footing = client.knowledge.of(&slow).clone();
    let Some(arguments) = footing.arguments.filter(|_| !footing.broke && !client.role.follows)
    else {
        return;
    };
    let actors = Actor::all(client, MOST_OVERLAPPED);
    let params = json!({"name": slow.name, "arguments": arguments});
    let mut tickets = VecDeque::from_iter(client.send("tools/call", params.clone()).await);
    if client.knowledge.may_overlap(&slow) && !client.is_slow(&slow) {
        tickets.extend(client.send("tools/call", params).await);
    }
    for actor in actors.iter().filter(|actor| actor.may_overlap) {
        let is_quick = actor.tool.as_ref().is_none_or(|tool| !client.takes_a_while(tool));
        let params =
            actor.explorer.generator.plain().and_then(|plain| actor.explorer.params(plain));
        if let Some(params) = params.filter(|_| is_quick && !client.connection.is_over()) {
            tickets.extend(client.send(actor.explorer.method(), params).await);
        }
    }
    settle(client, &mut tickets, 0).await;
}

/// Waits until only `left` requests are open. False if a reply was lost.
async fn settle(client: &mut Client<'_>, tickets: &mut VecDeque<Ticket>, left: usize) -> bool {
    let mut answered = true;
    while let Some(ticket) = (tickets.len() > left).then(|| tickets.pop_front()).flatten() {
        answered &= client.wait_patiently(&ticket).await.is_some() || ticket.sent().cancelled.get();
    }
    answered
}

pub async fn mixed(client: &mut Client<'_>) {
    let mut actors = Actor::all(client, MOST_ACTORS);
    let mut walk = Walk::new(client, super::seed(client, "sequences"), false);
    let steps = if client.role.follows { STEPS / 2 } else { STEPS };
    walk.take(client, &mut actors, steps).await;
}

/// A random walk through what the server offers.
pub struct Walk {
    rng: Rng,
    /// It also sends odd values and cancels running requests. What that finds may depend on timing.
    wild: bool,
    resources: Vec<String>,
    subscribed: Option<String>,
    open: VecDeque<Ticket>,
    last: Option<Ticket>,
}

impl Walk {
    pub fn new(client: &Client, seed: u64, wild: bool) -> Self {
        let listed = client.session().catalog.usable(Kind::Resources).filter_map(|item| item.key());
        let resources = listed.take(MOST_ACTORS).map(str::to_owned).collect();
        Self {
            rng: seeded(seed),
            wild,
            resources,
            subscribed: None,
            open: VecDeque::new(),
            last: None,
        }
    }

    /// Stops early when a reply is lost.
    pub async fn take(&mut self, client: &mut Client<'_>, actors: &mut [Actor], steps: usize) {
        for _ in 0..steps {
            let left = self.rng.random_range(0..if client.knowledge.fragile { 1 } else { WINDOW });
            if !settle(client, &mut self.open, left).await || client.connection.is_over() {
                break;
            }
            match self.rng.random_range(0..10) {
                0..6 if !actors.is_empty() => {
                    let actor = self.rng.random_range(0..actors.len());
                    self.act(client, &mut actors[actor]).await;
                }
                6 => self.cancel(client).await,
                _ => {
                    let (method, params) = self.errand(client, actors);
                    self.send(client, method, params).await;
                }
            }
        }
        settle(client, &mut self.open, 0).await;
        if let Some(uri) = self.subscribed.take().filter(|_| !client.connection.is_over()) {
            client.request("resources/unsubscribe", json!({"uri": uri})).await;
        }
        self.last = None;
    }

    async fn act(&mut self, client: &mut Client<'_>, actor: &mut Actor) {
        let explorer = &mut actor.explorer;
        let params = match self.rng.random_range(0..4) {
            0 => actor.marked(client, ""),
            1 | 2 if self.wild => {
                explorer.arguments().and_then(|arguments| explorer.params(arguments))
            }
            _ => explorer.generator.plain().and_then(|arguments| explorer.params(arguments)),
        };
        let params = params.filter(|params| !client.knowledge.would_trip(params));
        let Some(mut params) = params.filter(|_| actor.is_ready(client)) else { return };
        if client.revision().is_stateless() && self.rng.random_ratio(1, 4) {
            params["_meta"] = json!({META_LOG_LEVEL: pick(&mut self.rng, &LOG_LEVELS)});
        }
        let alone = !actor.may_overlap;
        if alone {
            settle(client, &mut self.open, 0).await;
        }
        self.send(client, actor.explorer.method(), params).await;
        if alone {
            settle(client, &mut self.open, 0).await;
        }
    }

    async fn send(&mut self, client: &mut Client<'_>, method: &str, params: Value) {
        let request = client.connection.request(None, method, params);
        // The last spellings are large, and would take most of the time.
        let spelling = pick(&mut self.rng, &LegalEncoding::ALL[..8])
            .filter(|_| self.wild && !client.knowledge.fragile && self.rng.random_ratio(1, 12));
        let outgoing = spelling.map(|spelling| spelling.write(&request, &mut self.rng));
        self.last = client.write(outgoing.unwrap_or_else(|| Outgoing::json(request))).await;
        self.open.extend(self.last.clone());
    }

    async fn cancel(&mut self, client: &mut Client<'_>) {
        // Once that is known to bring the server down, doing it again would only cost launches.
        let is_fatal = || {
            let identity = (Rule::ServerCrash, Subject::RunningCancelled);
            let record = client.bench.record.borrow();
            record.verdicts.values().any(|verdicts| verdicts.violations.contains_key(&identity))
        };
        if !self.wild || is_fatal() {
            settle(client, &mut self.open, 0).await;
        }
        if let Some(ticket) = self.last.take() {
            client.cancel(&ticket).await;
        }
    }

    /// A request that is not about one tool or prompt.
    fn errand(&mut self, client: &Client, actors: &[Actor]) -> (&'static str, Value) {
        let (session, rng) = (client.session(), &mut self.rng);
        let keeps_state = !session.revision.is_stateless();
        let resource = pick(rng, &self.resources);
        let completed = pick(rng, actors).map(|actor| &actor.explorer);
        let errand = match rng.random_range(0..6) {
            0 | 1 => resource.map(|uri| ("resources/read", json!({"uri": uri}))),
            2 if keeps_state && session.declares("logging") => {
                Some(("logging/setLevel", json!({"level": pick(rng, &LOG_LEVELS)})))
            }
            3 if keeps_state && session.declares("resources.subscribe") => {
                match self.subscribed.take() {
                    Some(uri) => Some(("resources/unsubscribe", json!({"uri": uri}))),
                    None => resource.map(|uri| {
                        self.subscribed = Some(uri.clone());
                        ("resources/subscribe", json!({"uri": uri}))
                    }),
                }
            }
            4 if session.declares("completions") => completed.and_then(|explorer| {
                let typed = &WIDE_TEXT[..WIDE_TEXT.floor_char_boundary(rng.random_range(0..12))];
                Some((
                    "completion/complete",
                    completion(explorer, pick(rng, &explorer.parameters)?, typed),
                ))
            }),
            // Only a short list is cheap enough, and its walk cannot be left half done.
            _ => pick(rng, &Kind::ALL)
                .filter(|kind| {
                    session.catalog.listing(**kind).is_some_and(|list| {
                        list.pages.len() == 1 && list.pages[0].reply.bytes.len() < 32 << 10
                    })
                })
                .map(|kind| (kind.method(), Value::Null)),
        };
        errand.unwrap_or((ping_method(session.revision), Value::Null))
    }
}
