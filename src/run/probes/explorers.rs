//! Sources of generated arguments, primed with what the session has learned.

use mcp_conform_suite::generate::{Explorer, Generator};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::Coverage;
use mcp_conform_suite::session::{Exchange, Kind, Tool};
use serde_json::Value;

use crate::run::client::Client;

/// How many prompts and templates get generated arguments.
const MOST_ITEMS: usize = 160;

/// With the values that the server has shown so far.
pub fn new(client: &Client, kind: Kind, definition: &Value, tool: Option<&Tool>) -> Explorer {
    let key = definition.text(kind.key()).unwrap_or_default();
    let mut constraints = client.config().constraints(tool);
    // A template has no mark that could say that it stays at home.
    constraints.is_open_world |= kind == Kind::Templates;
    let mut explorer = Explorer::new(kind, definition, &constraints, client.seed(key));
    learn(client, &mut explorer.generator, key);
    explorer
}

/// Gives the generator of an item the values that suit it, and says whether any were new.
pub fn learn(client: &Client, generator: &mut Generator, key: &str) -> bool {
    client.created().is_some_and(|created| generator.learn(key, &client.knowledge.pool, created))
}

/// It varies the arguments with which the tool succeeded, but not an example for a tool that writes.
pub fn for_tool(client: &mut Client, tool: &Tool) -> Explorer {
    let mut explorer = new(client, Kind::Tools, &tool.definition, Some(tool));
    let known = client.knowledge.of(tool).clone();
    explorer.needs_fresh_values = known.needs_fresh_values;
    let working = if known.needs_fresh_values { None } else { known.working_arguments.as_ref() };
    let examples = client.config().examples(tool);
    if let Some(arguments) = working.or(examples.first())
        && !(client.may_harm_user(tool) && examples.contains(arguments))
        && client.admits_arguments(tool, arguments)
    {
        explorer.generator.settle_on(arguments);
    }
    explorer
}

/// One for each prompt and template that takes something.
pub fn for_prompts_and_templates(client: &Client) -> Vec<Explorer> {
    let catalog = &client.session().catalog;
    let items = catalog.usable(Kind::Prompts).chain(catalog.usable(Kind::Templates));
    let all = items.map(|item| new(client, item.kind, item.value, None));
    let mut taking = all.filter(|explorer| !explorer.parameters.is_empty());
    let explorers = taking.by_ref().take(MOST_ITEMS).collect();
    if taking.next().is_some() {
        client.note_gap(format!(
            "Only the first {MOST_ITEMS} prompts and templates got generated arguments."
        ));
    }
    explorers
}

/// A reply of a new kind steers the explorer, and may hold new values.
pub fn feed_back(client: &mut Client, explorer: &mut Explorer, exchange: &Exchange) {
    if explorer.observe(exchange) && exchange.succeeded() && explorer.kind == Kind::Tools {
        client.knowledge.pool.harvest(&explorer.key, exchange.result());
    }
}

/// Of the explorer's cases, `sent` were sent after the first `skipped`.
pub fn record_coverage(client: &Client, explorer: &Explorer, skipped: usize, sent: usize) {
    if let Some(choices) = explorer.coverage().map(|coverage| coverage.choices) {
        let coverage = Coverage { covered: choices.covered, total: choices.total };
        client.tally().note_cases(&explorer.key, skipped, sent, coverage);
    }
}
