//! What a client has learned about the server, above all how to call its tools successfully.

use std::collections::BTreeMap;
use std::rc::Rc;

use hashbrown::HashMap;
use mcp_conform_suite::generate::Pool;
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::safety::looks_like_writer;
use mcp_conform_suite::session::{Exchange, Tool};
use serde_json::Value;

use super::plan::Discovered;

/// How many successful calls of one tool are searched for values, besides those of a new kind.
const HARVESTS: u32 = 4;

#[derive(Default)]
pub struct Knowledge {
    /// What the first client of a check saw, for those that follow it.
    pub discovered: Option<Rc<Discovered>>,
    pub pool: Pool,
    tools: HashMap<String, KnownTool>,
    /// A method and params whose reply repeats the marker in them.
    pub echo: Option<(&'static str, Value)>,
    /// The server's parser failed on a legal message, and would on more of the kind.
    pub parser_is_broken: bool,
    /// The server went down after a running request was cancelled.
    pub cancelling_is_fatal: bool,
    last_number: u64,
}

#[derive(Clone, Default)]
pub struct KnownTool {
    /// Arguments with which it succeeded.
    pub working_arguments: Option<Value>,
    /// The same call again gave the same result.
    pub is_repeatable: bool,
    /// The same call again failed, as when a name must be new.
    pub needs_fresh_values: bool,
    harvests: u32,
}

impl Knowledge {
    pub fn new(examples: &BTreeMap<String, Vec<Value>>) -> Self {
        let mut pool = Pool::default();
        let members = examples.values().flatten().filter_map(Value::as_object).flatten();
        for (name, value) in members {
            pool.offer(name, value);
        }
        Self { pool, ..Self::default() }
    }

    pub fn of(&mut self, tool: &Tool) -> &mut KnownTool {
        self.tools.entry_ref(&tool.name).or_default()
    }

    /// For a marker or a token that the session has not used.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Whether a failure of the parser that is already known would be blamed on these params.
    pub fn hits_known_parser_bug(&self, params: &Value) -> bool {
        let is_hard = |text: String| text.len() > 2_000 || text.contains(['\u{2028}', '\u{85}']);
        self.parser_is_broken && is_hard(params.to_string())
    }

    /// Takes what is useful from a finished exchange.
    pub fn learn_from(&mut self, exchange: &Exchange) {
        if !exchange.succeeded() || !exchange.is_final() {
            return;
        }
        let (params, result) = (exchange.request.params(), exchange.result());
        if let Some(tool) = &exchange.request.tool {
            let known = self.of(tool);
            if known.harvests < HARVESTS && exchange.failure().is_none() {
                known.harvests += 1;
                if known.working_arguments.is_none() {
                    known.working_arguments = params.member("arguments").cloned();
                }
                self.pool.harvest(&tool.name, result);
            }
        } else if let Some(uri) = params.text("uri") {
            self.pool.harvest_resource(uri, result);
        } else if let Some(name) = params.field("argument").text("name") {
            let values = result.field("completion").list("values");
            values.iter().for_each(|value| self.pool.offer(name, value));
        }
    }

    /// Whether calls of a tool may overlap. A race between writes could damage the user's data, so
    /// a tool without marks must both sound and act as if it changed nothing.
    pub fn may_overlap(&self, tool: &Tool) -> bool {
        let (name, marks) = (&tool.name, tool.definition.field("annotations"));
        let is_marked = marks.field("readOnlyHint") == false || tool.effects().may_destroy();
        let is_repeatable = self.tools.get(name).is_some_and(|known| known.is_repeatable);
        let seems_pure = tool.effects().seems_to_read || is_repeatable && !looks_like_writer(name);
        !tool.changes_state || !is_marked && seems_pure
    }
}
