//! What a session has learned about how to call the server's tools successfully.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use mcp_conform_suite::generate::{Explorer, Pool};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::names::{word_in, words};
use mcp_conform_suite::report::Coverage;
use mcp_conform_suite::safety::{looks_like_reader, looks_like_writer};
use mcp_conform_suite::session::{Exchange, Kind, Tool};
use serde_json::Value;

use super::client::Client;
use super::units;

/// How many successful calls of one tool are searched for values, besides those of a new kind.
const HARVESTS: u32 = 4;

#[derive(Default)]
pub struct Knowledge {
    pub pool: Pool,
    tools: HashMap<String, Footing>,
    /// A method and params whose reply repeats the marker in them.
    pub echo: Option<(&'static str, Value)>,
    /// Counts the markers and tokens that were made, so that each is new.
    pub markers: u64,
    /// The server's reader failed on a legal message, and would on more of the kind.
    pub fragile: bool,
}

/// What is known of one tool.
#[derive(Clone, Default)]
pub struct Footing {
    /// Arguments with which it succeeded.
    pub arguments: Option<Value>,
    /// The same call again gave the same result.
    pub steady: bool,
    /// The same call again failed, as when a name must be new.
    pub once_only: bool,
    /// A call got no reply, so further ones would each cost a launch or a time-out.
    pub broke: bool,
    harvests: u32,
}

impl Knowledge {
    pub fn new(examples: &BTreeMap<String, Vec<Value>>) -> Self {
        let mut pool = Pool::default();
        // An example names real data, so of the tools that write, only its own may be given it.
        let members = examples.values().flatten().filter_map(Value::as_object).flatten();
        for (name, value) in members {
            pool.offer(name, value);
        }
        Self { pool, ..Self::default() }
    }

    pub fn of(&mut self, tool: &Tool) -> &mut Footing {
        self.tools.entry_ref(&tool.name).or_default()
    }

    /// Whether a fault of the reader that is already known would be blamed on these params.
    pub fn would_trip(&self, params: &Value) -> bool {
        let trips = |text: String| text.len() > 2_000 || text.contains(['\u{2028}', '\u{85}']);
        self.fragile && trips(params.to_string())
    }

    /// Takes what is useful from a finished exchange.
    pub fn note(&mut self, exchange: &Exchange) {
        if !exchange.succeeded() || !exchange.is_final() {
            return;
        }
        let (request, result) = (&exchange.request, exchange.result());
        if let Some(tool) = &request.tool {
            let footing = self.of(tool);
            if footing.harvests < HARVESTS {
                footing.harvests += 1;
                footing.arguments =
                    footing.arguments.take().or(request.params().member("arguments").cloned());
                self.pool.harvest(&tool.name, result);
            }
        } else if let Some(uri) = request.params().text("uri") {
            self.pool.harvest_resource(uri, result);
        } else if let Some(name) = request.params().field("argument").text("name") {
            let values = result.field("completion").list("values");
            values.iter().for_each(|value| self.pool.offer(name, value));
        }
    }

    /// Whether calls of a tool may overlap. A race between writes could damage the user's data, so
    /// a tool without marks must both sound and act as if it changed nothing.
    pub fn may_overlap(&mut self, tool: &Tool) -> bool {
        const ACTIONS: [&str; 9] =
            ["add", "mark", "change", "run", "exec", "execute", "make", "new", "apply"];
        let marks = tool.definition.field("annotations");
        let acts = words(&tool.name).len() > 1 && word_in(&tool.name, &ACTIONS).is_some();
        let marked = marks.field("readOnlyHint") == false || marks.field("destructiveHint") == true;
        let seems_pure = looks_like_reader(&tool.name)
            || self.of(tool).steady && !acts && !looks_like_writer(&tool.name);
        !tool.writes || !marked && seems_pure
    }
}

impl Client<'_> {
    /// An explorer for a list's entry, with the values that the server has shown so far.
    pub fn explorer(&self, kind: Kind, definition: &Value, writes: bool) -> Explorer {
        let key = definition.text(kind.key()).unwrap_or_default();
        let seed = units::seed(self, key).wrapping_add(self.role.rank as u64);
        let mut explorer = Explorer::new(kind, definition, &self.bench.constraints(writes), seed);
        explorer.generator.learn(key, &self.knowledge.pool);
        explorer
    }

    /// An explorer that varies the arguments with which the tool succeeded.
    pub fn tool_explorer(&mut self, tool: &Tool) -> Explorer {
        let mut explorer = self.explorer(Kind::Tools, &tool.definition, tool.writes);
        let example = self.bench.settings.examples.get(&tool.name).and_then(|all| all.first());
        let footing = self.knowledge.of(tool);
        explorer.needs_fresh_values = footing.once_only;
        if let Some(arguments) =
            footing.arguments.as_ref().filter(|_| !footing.once_only).or(example)
        {
            explorer.generator.settle_on(arguments);
        }
        explorer
    }

    /// Reports how much of a tool's schema was covered, if no other session covered more.
    pub fn record_coverage(&self, explorer: &Explorer) {
        let Some(choices) = explorer.coverage().map(|coverage| coverage.choices) else { return };
        let coverage = Coverage { covered: choices.covered, total: choices.total };
        let mut record = self.bench.record.borrow_mut();
        let best = record.coverage.entry(explorer.key.clone()).or_insert(coverage);
        *best = coverage.max(*best);
    }
}
