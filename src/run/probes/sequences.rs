//! Requests of all kinds in a random order, some of them overlapping.

use std::collections::VecDeque;
use std::rc::Rc;

use mcp_conform_suite::client::{LOG_LEVELS, META_LOG_LEVEL, ping_method};
use mcp_conform_suite::generate::{Explorer, LegalEncoding, Rng, RngExt, WIDE_TEXT, pick, seeded};
use mcp_conform_suite::made_up::MadeUp;
use mcp_conform_suite::session::{Kind, Outgoing, Tool};
use serde_json::{Value, json};

use super::explorers;
use super::item_cases::completion;
use super::rounds::complete;
use crate::run::budget::Depth;
use crate::run::client::Client;
use crate::run::connection::Ticket;

const MOST_IN_FLIGHT: usize = 4;
/// How many tools and prompts a check takes part with, and how many are tried for overlap.
const MOST_TARGETS: usize = 40;
const MOST_OVERLAPPED: usize = 12;

/// A tool, prompt or template.
pub struct FuzzTarget {
    pub explorer: Explorer,
    pub tool: Option<Rc<Tool>>,
    pub may_overlap: bool,
}

impl FuzzTarget {
    /// At most `most` tools, and as many others.
    pub fn all(client: &mut Client, most: usize) -> Vec<Self> {
        let mut tools = client.tools();
        tools.retain(|tool| client.is_uncapped(tool));
        let mut targets = Vec::new();
        for tool in tools.into_iter().take(most) {
            let may_overlap = client.knowledge.may_overlap(&tool);
            let explorer = explorers::for_tool(client, &tool);
            let is_admitted = |plain: Value| client.admits_arguments(&tool, &plain);
            if !client.may_harm_user(&tool) || explorer.generator.plain().is_some_and(is_admitted) {
                targets.push(Self { explorer, tool: Some(tool), may_overlap });
            }
        }
        let others = explorers::for_prompts_and_templates(client).into_iter().take(most);
        targets.extend(others.map(|explorer| Self { explorer, tool: None, may_overlap: true }));
        targets
    }

    /// See [`Client::admit_call`].
    pub fn admit(&self, client: &mut Client) -> bool {
        self.tool.as_ref().is_none_or(|tool| client.admit_call(tool))
    }

    fn plain(&self) -> Option<Value> {
        self.explorer.params(self.explorer.generator.plain()?)
    }

    /// Params that hold a new marker, and that marker.
    fn marked(&self, client: &mut Client, suffix: &str) -> Option<(Value, MadeUp)> {
        let marker = MadeUp::marker(client.knowledge.next_number());
        client.make_up(marker.clone());
        let arguments = self.explorer.generator.marked(&format!("{}{suffix}", marker.word()))?;
        Some((self.explorer.params(arguments)?, marker))
    }
}

/// Overlapping requests to whatever repeats its input, each with a marker of its own.
pub async fn overlap(client: &mut Client) {
    let mut overlapped = 0;
    for target in FuzzTarget::all(client, MOST_TARGETS).iter().filter(|it| it.may_overlap) {
        let method = target.explorer.method();
        let Some((params, marker)) = target.marked(client, "") else { continue };
        let alone =
            if target.admit(client) { complete(client, method, params).await } else { None };
        if !alone.is_some_and(|it| it.succeeded() && marker.is_in(&it.reply.bytes)) {
            continue;
        }
        if client.knowledge.echo.is_none() && target.explorer.kind != Kind::Templates {
            client.knowledge.echo =
                target.marked(client, WIDE_TEXT).map(|(params, _)| (method, params));
        }
        let mut tickets = VecDeque::new();
        for _ in 0..3 {
            if let Some((params, _)) = target.marked(client, "") {
                tickets.extend(client.send(method, params).await);
            }
        }
        overlapped += 1;
        if !await_all_but(client, &mut tickets, 0).await || overlapped == MOST_OVERLAPPED {
            return;
        }
    }
}

/// Other requests while a slow tool is at work, which gives a race time to happen.
pub async fn beside_slow_call(client: &mut Client) {
    let is_slow = |client: &Client, tool: &Tool| client.speed(tool).takes_a_while();
    let slow = client.tools().into_iter().filter(|tool| is_slow(client, tool));
    let Some(slow) = slow.min_by_key(|tool| tool.changes_state) else { return };
    let Some(arguments) = client.knowledge.of(&slow).working_arguments.clone() else { return };
    if client.budget().depth != Depth::Full || !client.admit_call(&slow) {
        return;
    }
    let targets = FuzzTarget::all(client, MOST_OVERLAPPED);
    let params = json!({"name": slow.name, "arguments": arguments});
    let mut tickets = VecDeque::from_iter(client.send("tools/call", params.clone()).await);
    if client.knowledge.may_overlap(&slow) {
        tickets.extend(client.send("tools/call", params).await);
    }
    for target in targets.iter().filter(|target| target.may_overlap) {
        let is_quick = target.tool.as_ref().is_none_or(|tool| !is_slow(client, tool));
        if is_quick
            && target.admit(client)
            && let Some(params) = target.plain()
        {
            tickets.extend(client.send(target.explorer.method(), params).await);
        }
    }
    await_all_but(client, &mut tickets, 0).await;
}

/// Waits until only `left` requests are open. `false` if a reply did not come.
async fn await_all_but(client: &mut Client, tickets: &mut VecDeque<Ticket>, left: usize) -> bool {
    let mut is_answered = true;
    for ticket in tickets.drain(..tickets.len().saturating_sub(left)) {
        is_answered &= client.wait(&ticket).await.is_some() || ticket.sent().cancelled.get();
    }
    is_answered
}

pub async fn mixed(client: &mut Client) {
    let mut targets = FuzzTarget::all(client, MOST_TARGETS);
    let steps = client.budget().mixed_requests;
    RandomWalk::new(client, false).take(client, &mut targets, steps).await;
}

/// A random walk through what the server offers.
pub struct RandomWalk {
    rng: Rng,
    /// It also sends odd values and cancels running requests. What that finds may depend on timing.
    is_racy: bool,
    resources: Vec<String>,
    subscribed: Option<String>,
    open: VecDeque<Ticket>,
    last: Option<Ticket>,
    has_cancelled_running: bool,
}

impl RandomWalk {
    pub fn new(client: &Client, is_racy: bool) -> Self {
        let listed = client.session().catalog.usable(Kind::Resources).filter_map(|item| item.key());
        Self {
            rng: seeded(client.seed("sequences")),
            is_racy,
            resources: listed.take(MOST_TARGETS).map(str::to_owned).collect(),
            subscribed: None,
            open: VecDeque::new(),
            last: None,
            has_cancelled_running: false,
        }
    }

    /// Stops early when a reply does not come.
    pub async fn take(&mut self, client: &mut Client, targets: &mut [FuzzTarget], steps: usize) {
        for _ in 0..steps {
            let most = if client.knowledge.parser_is_broken { 1 } else { MOST_IN_FLIGHT };
            let left = self.rng.random_range(0..most);
            if !await_all_but(client, &mut self.open, left).await || client.is_down() {
                break;
            }
            match self.rng.random_range(0..10) {
                0..6 if !targets.is_empty() => {
                    let index = self.rng.random_range(0..targets.len());
                    self.request_of(client, &mut targets[index]).await;
                }
                6 => self.cancel(client).await,
                _ => {
                    let (method, params) = self.other_request(client, targets);
                    self.send(client, method, params).await;
                }
            }
        }
        await_all_but(client, &mut self.open, 0).await;
        client.knowledge.cancelling_is_fatal |= self.has_cancelled_running && client.is_down();
        if let Some(uri) = self.subscribed.take()
            && !client.is_down()
        {
            client.request("resources/unsubscribe", json!({"uri": uri})).await;
        }
        (self.last, self.has_cancelled_running) = (None, false);
    }

    async fn request_of(&mut self, client: &mut Client, target: &mut FuzzTarget) {
        let params = match self.rng.random_range(0..4) {
            0 => target.marked(client, "").map(|(params, _)| params),
            1 | 2 if self.is_racy => {
                target.explorer.arguments().and_then(|it| target.explorer.params(it))
            }
            _ => target.plain(),
        };
        let Some(mut params) = params else { return };
        if client.revision().is_stateless() && self.rng.random_ratio(1, 4) {
            params["_meta"] = json!({META_LOG_LEVEL: pick(&mut self.rng, &LOG_LEVELS)});
        }
        if client.knowledge.hits_known_parser_bug(&params) || !target.admit(client) {
            return;
        }
        if !target.may_overlap {
            await_all_but(client, &mut self.open, 0).await;
        }
        self.send(client, target.explorer.method(), params).await;
        if !target.may_overlap {
            await_all_but(client, &mut self.open, 0).await;
        }
    }

    async fn send(&mut self, client: &mut Client, method: &str, params: Value) {
        let Some(request) = client.build(None, method, params).await else { return };
        let is_respelled =
            self.is_racy && !client.knowledge.parser_is_broken && self.rng.random_ratio(1, 12);
        let outgoing = match pick(&mut self.rng, LegalEncoding::SMALL) {
            Some(encoding) if is_respelled => encoding.write(&request, &mut self.rng),
            _ => Outgoing::json(request),
        };
        self.last = client.write(outgoing).await;
        self.open.extend(self.last.clone());
    }

    async fn cancel(&mut self, client: &mut Client) {
        // Once that is known to bring the server down, doing it again would only cost launches.
        if !self.is_racy || client.knowledge.cancelling_is_fatal {
            await_all_but(client, &mut self.open, 0).await;
        }
        if let Some(ticket) = self.last.take() {
            self.has_cancelled_running |= !ticket.is_settled();
            client.cancel(&ticket);
        }
    }

    /// A request that is not for one tool or prompt.
    fn other_request(&mut self, client: &Client, targets: &[FuzzTarget]) -> (&'static str, Value) {
        let (session, rng) = (client.session(), &mut self.rng);
        let keeps_state = !session.revision.is_stateless();
        let resource = pick(rng, &self.resources);
        let completed = pick(rng, targets).map(|target| &target.explorer);
        // Only a short list is cheap enough, and its walk cannot be left half done.
        let is_short = |kind: &&Kind| {
            let pages = session.catalog.listing(**kind).map(|list| &list.pages[..]);
            matches!(pages, Some([only]) if only.reply.bytes.len() < 32 << 10)
        };
        let request = match rng.random_range(0..6) {
            0 | 1 => resource.map(|uri| ("resources/read", json!({"uri": uri}))),
            2 if keeps_state && session.declares("logging") => {
                Some(("logging/setLevel", json!({"level": pick(rng, &LOG_LEVELS)})))
            }
            3 if keeps_state && session.declares("resources.subscribe") => {
                match self.subscribed.take() {
                    Some(uri) => Some(("resources/unsubscribe", json!({"uri": uri}))),
                    None => {
                        self.subscribed = resource.cloned();
                        resource.map(|uri| ("resources/subscribe", json!({"uri": uri})))
                    }
                }
            }
            4 if session.declares("completions") => completed.and_then(|explorer| {
                let typed = &WIDE_TEXT[..WIDE_TEXT.floor_char_boundary(rng.random_range(0..12))];
                let params = completion(explorer, pick(rng, &explorer.parameters)?, typed);
                Some(("completion/complete", params))
            }),
            _ => pick(rng, &Kind::ALL).filter(is_short).map(|kind| (kind.method(), Value::Null)),
        };
        request.unwrap_or((ping_method(session.revision), Value::Null))
    }
}
