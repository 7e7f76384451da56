//! Generated calls of each tool: first to find arguments that work, then to vary them.
//! One tool runs at a time, so that a crash has one suspect.

use std::collections::HashSet;
use std::rc::Rc;

use mcp_conform_suite::generate::Explorer;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::safety::Loss;
use mcp_conform_suite::schema::Validity;
use mcp_conform_suite::session::{Exchange, Kind, TaskSupport, Tool};
use serde_json::{Value, json};

use super::rounds::{complete, next_round};
use super::{explorers, tools_of_shard};
use crate::run::budget::{Depth, ToolBudget};
use crate::run::client::Client;
use crate::timing::ToolSpeed;

const INVALID_VALUES_SEARCHED: usize = 24;
/// How many calls a tool gets before it is the next one's turn.
const CALLS_PER_TURN: usize = 6;
/// How many readers are each called right after each other one.
const MOST_PAIRED: usize = 10;
/// Overlapping replies are held in memory together.
const LARGEST_OVERLAPPED_REPLY: usize = 256 << 10;

fn budget(client: &Client) -> ToolBudget {
    let listed = client.session().catalog.listing(Kind::Tools);
    client.budget().for_each_of(listed.map_or(0, |list| list.keys().len()))
}

fn removes(tool: &Tool) -> bool {
    tool.changes_state && tool.effects().loss == Some(Loss::Removes)
}

pub async fn call(client: &mut Client, tool: &Tool, arguments: Value) -> Option<Rc<Exchange>> {
    if !arguments.is_object() || !client.admit_call(tool) {
        return None;
    }
    complete(client, "tools/call", json!({"name": tool.name, "arguments": arguments})).await
}

/// Tries values from earlier replies, and sees how a repeat fares.
pub async fn find_working_arguments(client: &mut Client, tool: &Tool) {
    if !client.admit_call(tool) {
        return;
    }
    let constraints = client.config().constraints(Some(tool));
    let mut generator = Explorer::new(Kind::Tools, &tool.definition, &constraints, 0).generator;
    let mut tried = Vec::from_iter(client.config().plain_arguments(tool));
    let has_learned = explorers::learn(client, &mut generator, &tool.name);
    let has_examples = !client.config().examples(tool).is_empty();
    // Many tools report "not found" as a success, so real values are worth a try even after one.
    let has_worked = client.knowledge.of(tool).working_arguments.is_some();
    let is_settled = has_worked && (!has_learned || has_examples);
    let guesses = if is_settled { 0 } else { budget(client).guesses };
    for arguments in (0..guesses).filter_map(|turn| generator.guess(turn)) {
        if tried.contains(&arguments) {
            continue;
        }
        tried.push(arguments.clone());
        if call(client, tool, arguments.clone()).await.is_some_and(|it| it.failure().is_none()) {
            client.knowledge.of(tool).working_arguments = Some(arguments);
            break;
        }
    }
    // A tool with few calls has better uses for them than a repeat.
    if tool.changes_state || client.is_uncapped(tool) && client.budget().depth == Depth::Full {
        repeat_working_call(client, tool).await;
    }
}

async fn repeat_working_call(client: &mut Client, tool: &Tool) -> Option<()> {
    let arguments = client.knowledge.of(tool).working_arguments.clone()?;
    let first = call(client, tool, arguments.clone()).await?;
    client.knowledge.of(tool).needs_fresh_values = tool.changes_state && !first.succeeded();
    if first.succeeded() {
        let second = call(client, tool, arguments).await?;
        let is_same = second.result().field("content") == first.result().field("content");
        client.knowledge.of(tool).is_repeatable = is_same;
    }
    Some(())
}

/// Tools that remove things go last, or the others would find nothing to work on.
pub async fn prepare(client: &mut Client, tool: &Tool) {
    if !removes(tool) {
        find_working_arguments(client, tool).await;
    }
}

pub async fn removers(client: &mut Client, tool: &Tool) {
    if removes(tool) {
        find_working_arguments(client, tool).await;
        let cases = ToolCases::new(client, tool);
        take_turns(client, vec![cases]).await;
    }
}

/// Each real id or name that the cases of all tools have brought to light: one record may be odd.
pub async fn known_values(client: &mut Client, tool: &Tool) {
    if removes(tool) {
        return;
    }
    let generator = explorers::new(client, Kind::Tools, &tool.definition, Some(tool)).generator;
    let mut tried = Vec::from_iter(client.knowledge.of(tool).working_arguments.clone());
    let turns = generator.known_turns().min(budget(client).known_values);
    for arguments in (0..turns).filter_map(|turn| generator.guess(turn)) {
        if !tried.contains(&arguments) {
            tried.push(arguments.clone());
            call(client, tool, arguments).await;
        }
    }
}

/// Readers begin with one call at a time, which tries each right after each other one.
pub async fn valid_cases(client: &mut Client) {
    let mut tools = tools_of_shard(client);
    tools.retain(|tool| !removes(tool));
    // Tools take turns in groups, since the generator of each takes memory.
    for (group, tools) in tools.chunks(64).enumerate() {
        let mut all: Vec<_> = tools.iter().map(|tool| ToolCases::new(client, tool)).collect();
        if group == 0 && client.budget().depth == Depth::Full {
            call_in_pairs(client, &mut all).await;
        }
        take_turns(client, all).await;
    }
}

async fn call_in_pairs(client: &mut Client, all: &mut [ToolCases<'_>]) {
    let readers =
        all.iter_mut().filter(|cases| !cases.tool.changes_state && client.is_uncapped(cases.tool));
    let mut readers: Vec<_> = readers.take(MOST_PAIRED).collect();
    let count = readers.len();
    let pairs = (0..count).flat_map(|a| (a + 1..count).flat_map(move |b| [a, b]));
    for index in pairs.chain((count > 1).then_some(0)) {
        let cases = &mut *readers[index];
        if !cases.send(client, 1).await && cases.sent < cases.budget.valid {
            // It has no cases left, but the others have yet to follow it.
            cases.queue.extend(cases.explorer.generator.plain());
            cases.send(client, 1).await;
        }
    }
}

/// The first cases of every tool go before the later ones of any, which find less.
async fn take_turns(client: &mut Client, mut all: Vec<ToolCases<'_>>) {
    while !all.is_empty() {
        let mut unfinished = Vec::new();
        for mut cases in all {
            if cases.send(client, CALLS_PER_TURN).await {
                unfinished.push(cases);
            } else if !cases.was_refused {
                explorers::record_coverage(client, &cases.explorer, cases.skipped, cases.sent);
            }
        }
        all = unfinished;
    }
}

/// The valid generated calls of one tool.
struct ToolCases<'t> {
    tool: &'t Tool,
    explorer: Explorer,
    budget: ToolBudget,
    /// Arguments that go before the explorer's.
    queue: Vec<Value>,
    skipped: usize,
    sent: usize,
    /// The gate kept some back, so the explorer's count would say too much.
    was_refused: bool,
    has_large_replies: bool,
    /// The arguments so far, if the tool is too slow to get any twice.
    tried: HashSet<String>,
}

impl<'t> ToolCases<'t> {
    fn new(client: &mut Client, tool: &'t Tool) -> Self {
        let (mut explorer, budget) = (explorers::for_tool(client, tool), budget(client));
        let mut queue: Vec<_> =
            std::iter::from_fn(|| explorer.case()).take(budget.left_to_full).collect();
        let skipped = queue.len();
        queue.truncate(budget.repeated);
        Self {
            tool,
            explorer,
            budget,
            queue,
            skipped,
            sent: 0,
            was_refused: false,
            has_large_replies: true,
            tried: HashSet::new(),
        }
    }

    /// Makes up to `count` calls, and returns whether it made them all.
    async fn send(&mut self, client: &mut Client, count: usize) -> bool {
        let (mut running, mut left) = (Vec::new(), count);
        while left > 0
            && let Some(params) = self.next_params(client)
        {
            left -= 1;
            if !client.admits_arguments(self.tool, &params["arguments"]) {
                self.was_refused = true;
                continue;
            }
            if client.knowledge.hits_known_parser_bug(&params)
                || client.speed(self.tool) == ToolSpeed::Slow
                    && !self.tried.insert(params["arguments"].to_string())
            {
                continue;
            }
            if count > 1 && !self.has_large_replies && is_quick_reader(client, self.tool) {
                running.extend(client.send("tools/call", params).await);
            } else if let Some(exchange) = complete(client, "tools/call", params).await {
                self.feed_back(client, &exchange);
            }
        }
        for ticket in running {
            let Some(exchange) = client.wait(&ticket).await else { continue };
            client.knowledge.learn_from(&exchange);
            self.feed_back(client, &exchange);
            if let Some(params) = next_round(client, &exchange) {
                complete(client, "tools/call", params).await;
            }
        }
        left == 0
    }

    fn next_params(&mut self, client: &mut Client) -> Option<Value> {
        if self.sent == self.budget.valid || !client.admit_call(self.tool) {
            return None;
        }
        let arguments = self.queue.pop().or_else(|| self.explorer.case_or_random())?;
        let mut params = self.explorer.params(arguments)?;
        self.sent += 1;
        if self.sent % 4 == 2 {
            params["_meta"] = json!({"progressToken": progress_token(client)});
        }
        Some(params)
    }

    fn feed_back(&mut self, client: &mut Client, exchange: &Exchange) {
        self.has_large_replies = exchange.reply.bytes.len() > LARGEST_OVERLAPPED_REPLY;
        explorers::feed_back(client, &mut self.explorer, exchange);
    }
}

/// Whether the tool seems to change nothing, and has answered at once with no question and no task. Over
/// HTTP the time may be that of the network, which overlapping calls share.
fn is_quick_reader(client: &Client, tool: &Tool) -> bool {
    let session = client.session();
    client.knowledge.may_overlap(tool)
        && !client.knowledge.parser_is_broken
        && (client.speed(tool) == ToolSpeed::Instant || !client.config().is_stdio())
        && session.task_support(tool) != TaskSupport::Required
        && !session.tasks.has_made_task(tool)
        && session.server_requests.causes.iter().all(|cause| cause.target().1 != tool.name.as_str())
}

/// A token of some legal kind. A cancelled call may go on reporting, so none is used twice.
fn progress_token(client: &mut Client) -> Value {
    let number = 5_000_000 + client.knowledge.next_number() as i64;
    match number % 4 {
        0 => json!(number << 20),
        1 => json!(format!("qzé \"鑫\" 😀 {number}")),
        2 => json!(-number),
        _ => json!(number.to_string()),
    }
}

/// Arguments that break one constraint each, and then good ones, which must still work.
pub async fn invalid_cases(client: &mut Client, tool: &Tool) {
    if client.config().policy.may_destroy(tool) || !client.admit_call(tool) {
        return;
    }
    let generator = explorers::for_tool(client, tool).generator;
    let (count, is_full) = (budget(client).invalid, client.budget().depth == Depth::Full);
    let (mut has_sent, mut keywords) = (false, HashSet::new());
    for (turn, invalid) in generator.invalid().take(INVALID_VALUES_SEARCHED).enumerate() {
        // A validator tends to lack whole keywords, so each is broken at least once.
        let is_new_keyword = keywords.insert(invalid.keyword);
        if turn < count || is_full && is_new_keyword {
            let exchange = call(client, tool, invalid.value).await;
            has_sent |=
                exchange.is_some_and(|it| matches!(it.request.arguments(), Validity::Invalid(_)));
        }
    }
    if has_sent && let Some(good) = generator.plain() {
        call(client, tool, good).await;
    }
}

/// `arguments` is optional, and servers forget that. The failure would be the same in every tool.
pub async fn without_arguments(client: &mut Client) {
    let needs_none = |tool: &Rc<Tool>| client.config().plain_arguments(tool) == Some(json!({}));
    let (bare, others): (Vec<_>, Vec<_>) =
        client.tools().into_iter().take(50).partition(needs_none);
    let harmless = others.iter().find(|tool| !client.may_harm_user(tool));
    for tool in bare.iter().take(12).chain(harmless) {
        if client.admit_call(tool)
            && complete(client, "tools/call", json!({"name": tool.name})).await.is_none()
        {
            return;
        }
    }
}
