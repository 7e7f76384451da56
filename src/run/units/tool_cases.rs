//! Generated calls of each tool: first to find arguments that work, then to vary them.
//! One tool runs at a time on a pipe, so that a crash has one suspect.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::generate::Explorer;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::safety::looks_like_remover;
use mcp_conform_suite::schema::Validity;
use mcp_conform_suite::session::{Exchange, Kind, TaskSupport, Tool};
use serde_json::{Value, json};

use crate::run::client::Client;
use crate::run::connection::Ticket;

const GUESSES: usize = 5;
const BREACHES_SEARCHED: usize = 24;
/// How many calls of a reader overlap, and how quick it must have been for that on a pipe.
const WINDOW: usize = 6;
const QUICK: Duration = Duration::from_millis(20);
/// How many readers take turns so that each follows each other one.
const MOST_PAIRED: usize = 10;

/// The valid calls that each tool gets. A server with very many tools gets a sample.
fn quota(client: &Client) -> usize {
    match client.session().catalog.listing(Kind::Tools).map_or(0, |list| list.keys().len()) {
        count @ 0..=8 => (320 / count.max(1)).min(100),
        count => (2_400 / count).clamp(4, 40),
    }
}

pub fn is_callable(client: &mut Client, tool: &Tool) -> bool {
    client.may_call(tool) && !client.is_slow(tool) && !client.knowledge.of(tool).broke
}

async fn call(client: &mut Client<'_>, tool: &Tool, params: Option<Value>) -> Option<Rc<Exchange>> {
    let params = params.filter(|_| is_callable(client, tool))?;
    client.complete("tools/call", params).await
}

/// Tries the user's examples and values from earlier replies, and sees how a repeat fares.
pub async fn find_footing(client: &mut Client<'_>, tool: &Tool) {
    if !is_callable(client, tool) {
        return;
    }
    let mut explorer =
        Explorer::new(Kind::Tools, &tool.definition, &client.bench.constraints(tool.writes), 0);
    let mut tried = Vec::from_iter(client.bench.plain_arguments(tool));
    let learned = explorer.generator.learn(&tool.name, &client.knowledge.pool);
    let examples = client.bench.settings.examples.get(&tool.name).map_or(&[][..], Vec::as_slice);
    for example in examples.iter().skip(1) {
        call(client, tool, explorer.params(example.clone())).await;
    }
    // Many tools report "not found" as a success, so real values are worth a try even after one.
    let is_settled =
        client.knowledge.of(tool).arguments.is_some() && (!learned || !examples.is_empty());
    let guesses = if is_settled { 0 } else { GUESSES.min(quota(client) / 2) };
    for arguments in (0..guesses).filter_map(|turn| explorer.generator.guess(turn)) {
        if tried.contains(&arguments) {
            continue;
        }
        tried.push(arguments.clone());
        let exchange = call(client, tool, explorer.params(arguments.clone())).await;
        if exchange.is_some_and(|exchange| exchange.succeeded()) {
            client.knowledge.of(tool).arguments = Some(arguments);
            break;
        }
    }
    // A tool with few calls has better uses for them than a repeat.
    let repeats = tool.writes || (client.is_free(tool) && !client.role.follows);
    let Some(arguments) = client.knowledge.of(tool).arguments.clone().filter(|_| repeats) else {
        return;
    };
    let Some(first) = call(client, tool, explorer.params(arguments.clone())).await else { return };
    client.knowledge.of(tool).once_only = tool.writes && !first.succeeded();
    let second = call(client, tool, explorer.params(arguments).filter(|_| first.succeeded())).await;
    let same =
        |second: Rc<Exchange>| second.result().field("content") == first.result().field("content");
    client.knowledge.of(tool).steady = second.is_some_and(same);
}

/// Tools that remove things go last, or the others would find nothing to work on.
pub async fn others(client: &mut Client<'_>, tool: &Tool) {
    if !looks_like_remover(&tool.name) {
        find_footing(client, tool).await;
    }
}

/// Each real id or name that the cases of all tools have brought to light: one record may be odd.
pub async fn known_values(client: &mut Client<'_>, tool: &Tool) {
    if looks_like_remover(&tool.name) || !is_callable(client, tool) {
        return;
    }
    let explorer = client.explorer(Kind::Tools, &tool.definition, tool.writes);
    let mut tried = Vec::from_iter(client.knowledge.of(tool).arguments.clone());
    let turns = explorer
        .generator
        .known_turns()
        .min(quota(client) / if client.role.follows { 16 } else { 4 });
    for arguments in (0..turns).filter_map(|turn| explorer.generator.guess(turn)) {
        if !tried.contains(&arguments) {
            tried.push(arguments.clone());
            call(client, tool, explorer.params(arguments)).await;
        }
    }
}

pub async fn removers(client: &mut Client<'_>, tool: &Tool) {
    if looks_like_remover(&tool.name) {
        find_footing(client, tool).await;
        Course::new(client, tool).finish(client).await;
    }
}

/// Quick readers begin by taking turns, which tries each right after each other one.
pub async fn cases(client: &mut Client<'_>, mut tools: Vec<Rc<Tool>>) {
    tools.retain(|tool| !looks_like_remover(&tool.name));
    let mut paired = Vec::new();
    for tool in tools.iter().filter(|tool| !tool.writes) {
        let takes_part = !client.role.follows
            && paired.len() < MOST_PAIRED
            && client.is_free(tool)
            && !client.takes_a_while(tool);
        if takes_part && is_callable(client, tool) {
            paired.push(Course::new(client, tool));
        }
    }
    let count = paired.len();
    let turns = (0..count).flat_map(|a| (a + 1..count).flat_map(move |b| [a, b]));
    let mut open = Vec::new();
    for turn in turns.chain((count > 1).then_some(0)) {
        let course = &mut paired[turn];
        if !course.step(client, &mut open).await && course.sent < course.quota {
            // It has no cases left, but the others have yet to follow it.
            course.queue.extend(course.explorer.generator.plain());
            course.step(client, &mut open).await;
        }
    }
    if let Some(first) = paired.first_mut() {
        first.collect(client, open).await;
    }
    for tool in &tools {
        let begun = paired.iter().position(|course| course.tool.name == tool.name);
        let course = begun.map_or_else(|| Course::new(client, tool), |at| paired.swap_remove(at));
        course.finish(client).await;
    }
}

/// The generated calls of one tool.
struct Course<'t> {
    tool: &'t Tool,
    explorer: Explorer,
    /// Arguments that go before the explorer's.
    queue: Vec<Value>,
    quota: usize,
    sent: usize,
    overlaps: bool,
}

impl<'t> Course<'t> {
    fn new(client: &mut Client, tool: &'t Tool) -> Self {
        let mut explorer = client.tool_explorer(tool);
        let mut quota = quota(client);
        let mut queue = Vec::new();
        if client.role.follows && is_callable(client, tool) {
            queue.extend(std::iter::from_fn(|| explorer.case()).take(quota));
            queue.truncate(quota / 12);
            quota /= 3;
        }
        let overlaps = client.bench.config.transport != TransportKind::Stdio && !tool.writes;
        Self { tool, explorer, queue, quota, sent: 0, overlaps }
    }

    /// Makes the next call, if there is one. `open` holds those that are still running.
    async fn step(&mut self, client: &mut Client<'_>, open: &mut Vec<Ticket>) -> bool {
        if self.sent == self.quota || !is_callable(client, self.tool) {
            return false;
        }
        let arguments = self.queue.pop().or_else(|| self.explorer.case_or_random());
        let Some(mut params) = arguments.and_then(|it| self.explorer.params(it)) else {
            return false;
        };
        self.sent += 1;
        if client.knowledge.would_trip(&params) {
            return true;
        }
        if self.sent % 4 == 2 {
            params["_meta"] = json!({"progressToken": progress_token(client)});
        }
        if self.overlaps {
            open.extend(client.send("tools/call", params).await);
            if open.len() >= WINDOW {
                self.collect(client, open.drain(..WINDOW / 2)).await;
            }
        } else if let Some(exchange) = client.complete("tools/call", params).await {
            note_novelty(client, &mut self.explorer, &exchange);
        }
        true
    }

    async fn collect(
        &mut self,
        client: &mut Client<'_>,
        tickets: impl IntoIterator<Item = Ticket>,
    ) {
        for ticket in tickets {
            let Some(exchange) = client.wait_patiently(&ticket).await else { continue };
            if exchange.request.target().1 == self.tool.name.as_str() {
                client.knowledge.note(&exchange);
                note_novelty(client, &mut self.explorer, &exchange);
            }
            if let Some(retry) = client.retry_of(&exchange) {
                client.complete("tools/call", retry).await;
            }
        }
    }

    async fn finish(mut self, client: &mut Client<'_>) {
        self.overlaps |= is_plain_reader(client, self.tool);
        let mut open = Vec::new();
        while self.step(client, &mut open).await {}
        self.collect(client, open).await;
        if client.is_slow(self.tool) {
            client.note_gap(format!(
                "{} is slow, so it got few generated calls.",
                self.tool.subject()
            ));
        }
        // Those cases are the other session's to count, unless this one went on from them.
        if is_callable(client, self.tool) || !client.role.follows {
            client.record_coverage(&self.explorer);
        }
    }
}

/// Whether the tool changes nothing, and has answered at once with no question and no task.
fn is_plain_reader(client: &Client, tool: &Tool) -> bool {
    let session = client.session();
    !tool.writes
        && !client.knowledge.fragile
        && tool.observed.quickest.get().is_some_and(|time| time < QUICK)
        && !client.takes_a_while(tool)
        && session.task_support(tool) != TaskSupport::Required
        && !session.tasks.has_made_task(tool)
        && session.server_requests.causes.iter().all(|asker| asker.target().1 != tool.name.as_str())
}

pub fn note_novelty(client: &mut Client, explorer: &mut Explorer, exchange: &Exchange) {
    if explorer.observe(exchange) && exchange.succeeded() && explorer.kind == Kind::Tools {
        client.knowledge.pool.harvest(&explorer.key, exchange.result());
    }
}

/// A token of some legal kind. A cancelled call may go on reporting, so none is used twice.
fn progress_token(client: &mut Client) -> Value {
    client.knowledge.markers += 1;
    let number = 5_000_000 + client.knowledge.markers as i64;
    match number % 4 {
        0 => json!(number << 20),
        1 => json!(format!("qzé \"鑫\" 😀 {number}")),
        2 => json!(-number),
        _ => json!(number.to_string()),
    }
}

/// Arguments that break one constraint each, and then good ones, which must still work.
pub async fn invalid_cases(client: &mut Client<'_>, tool: &Tool) {
    if !is_callable(client, tool) {
        return;
    }
    let explorer = client.tool_explorer(tool);
    let count = quota(client) / if client.role.follows { 16 } else { 6 };
    let (mut sent, mut keywords) = (false, HashSet::new());
    for (turn, invalid) in explorer.generator.invalid().take(BREACHES_SEARCHED).enumerate() {
        // A validator tends to lack whole keywords, so each is broken at least once.
        let is_new = !client.role.follows && keywords.insert(invalid.keyword);
        if turn >= count.max(1) && !is_new {
            continue;
        }
        let exchange = call(client, tool, explorer.params(invalid.value)).await;
        sent |= exchange.is_some_and(|e| matches!(e.request.arguments(), Validity::Invalid(_)));
    }
    let good = explorer.generator.plain().and_then(|arguments| explorer.params(arguments));
    call(client, tool, good.filter(|_| sent)).await;
}

/// `arguments` is optional, and servers forget that. The fault would be the same in every tool.
pub async fn without_arguments(client: &mut Client<'_>) {
    let tools = client.tools().into_iter();
    let (bare, others): (Vec<_>, Vec<_>) =
        tools.take(50).partition(|tool| client.bench.plain_arguments(tool) == Some(json!({})));
    let reader = others.iter().find(|tool| !tool.writes);
    for tool in bare.iter().take(12).chain(reader) {
        if is_callable(client, tool)
            && call(client, tool, Some(json!({"name": tool.name}))).await.is_none()
        {
            return;
        }
    }
}
