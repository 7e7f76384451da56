//! A check is a list of named units. Straight-line ones are the scripts of `suite/scripts/`; those
//! that need a loop or a condition are here.

mod answers;
pub mod framing;
mod http;
mod item_cases;
mod mirrored;
mod reference;
mod refusals;
pub mod sequences;
mod survey;
mod tasks;
pub mod tool_cases;
pub mod utilities;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use mcp_conform_suite::session::Tool;

use super::client::Client;
use utilities::{cancellation, changes, completion, logging, pagination, progress};

/// Units run in this order, so that invalid input cannot be blamed for what valid input does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// One ordinary use of everything. Sessions that are not `full` run only this.
    Survey,
    Features,
    Generated,
    Invalid,
}

enum Drive {
    Once(for<'c> fn(&'c mut Client) -> LocalBoxFuture<'c, ()>),
    /// Run for each tool that may be called.
    PerTool(for<'c> fn(&'c mut Client, &'c Tool) -> LocalBoxFuture<'c, ()>),
    /// Run once, with the tools that `PerTool` would get.
    AllTools(for<'c> fn(&'c mut Client, Vec<Rc<Tool>>) -> LocalBoxFuture<'c, ()>),
}

struct Unit(Stage, &'static str, Drive);

macro_rules! once {
    ($stage:ident, $drive:path) => {
        Unit(Stage::$stage, stringify!($drive), Drive::Once(|client| Box::pin($drive(client))))
    };
}

macro_rules! per_tool {
    ($stage:ident, $drive:path) => {
        Unit(
            Stage::$stage,
            stringify!($drive),
            Drive::PerTool(|client, tool| Box::pin($drive(client, tool))),
        )
    };
}

const UNITS: &[Unit] = &[
    per_tool!(Survey, survey::call_tool),
    once!(Survey, survey::read_resources),
    once!(Survey, survey::get_prompts),
    once!(Survey, refusals::batches),
    once!(Features, answers::refuse),
    once!(Features, answers::accept_links),
    once!(Features, answers::offer_less),
    once!(Features, answers::vary_retries),
    once!(Features, tasks::run_tasks),
    once!(Features, tasks::ask_for_unknown_task),
    once!(Features, reference::use_reference_features),
    once!(Features, http::spellings),
    once!(Features, http::streams),
    once!(Features, completion::declared),
    per_tool!(Features, logging::raise_level),
    per_tool!(Features, progress::vary_tokens),
    per_tool!(Features, changes::provoke),
    once!(Features, cancellation::late_and_unknown),
    once!(Features, refusals::missing_resources),
    once!(Features, refusals::missing_prompt_arguments),
    once!(Features, refusals::respelled_tool),
    once!(Generated, item_cases::completions),
    per_tool!(Generated, tool_cases::others),
    // Only after many calls is it known which tools take time, and which met a busy machine.
    per_tool!(Generated, cancellation::in_flight),
    once!(Generated, sequences::overlap),
    once!(Generated, framing::legal),
    Unit(
        Stage::Generated,
        "tool_cases::cases",
        Drive::AllTools(|client, tools| Box::pin(tool_cases::cases(client, tools))),
    ),
    per_tool!(Generated, tool_cases::known_values),
    once!(Generated, item_cases::prompts_and_templates),
    per_tool!(Generated, tool_cases::removers),
    once!(Generated, sequences::mixed),
    once!(Generated, sequences::beside_slow_call),
    once!(Generated, tool_cases::without_arguments),
    once!(Invalid, answers::answer_wrongly),
    once!(Invalid, tasks::misuse_tasks),
    once!(Invalid, http::authorization),
    once!(Invalid, http::origins),
    once!(Invalid, http::sessions),
    per_tool!(Invalid, mirrored::parameter_headers),
    once!(Invalid, mirrored::standard_headers),
    once!(Invalid, pagination::invalid_cursor),
    once!(Invalid, completion::undeclared_or_invalid),
    once!(Invalid, logging::unknown_level),
    per_tool!(Invalid, tool_cases::invalid_cases),
    once!(Invalid, item_cases::cursors),
    once!(Invalid, cancellation::malformed),
    once!(Invalid, refusals::undeclared_lists),
    once!(Invalid, framing::illegal),
    once!(Invalid, http::neighbour),
];

pub use http::knock;
pub use survey::list_everything;

/// Lists all that the server offers, and uses each thing once.
pub async fn survey(client: &mut Client<'_>) {
    list_everything(client).await;
    if client.role.full {
        utilities::before_survey(client).await;
    }
    run(client, Stage::Survey).await;
}

pub async fn run(client: &mut Client<'_>, stage: Stage) {
    let doing = match stage {
        Stage::Survey => "using everything once",
        Stage::Features => "trying each feature",
        Stage::Generated => "sending generated input",
        Stage::Invalid => "sending invalid input",
    };
    client.bench.monitor.status(|| format!("{}: {doing}", client.revision()));
    for Unit(_, name, drive) in UNITS.iter().filter(|unit| unit.0 == stage) {
        match drive {
            Drive::Once(drive) if is_ours(client, name) => drive(client).await,
            Drive::Once(_) => {}
            Drive::AllTools(drive) => {
                let mut tools = client.tools();
                tools.retain(|tool| is_ours(client, &tool.name));
                drive(client, tools).await;
            }
            Drive::PerTool(drive) => {
                for tool in client.tools() {
                    if is_ours(client, &tool.name) {
                        drive(client, &tool).await;
                    }
                }
            }
        }
    }
    for (name, script) in &client.bench.scripts {
        let its_stage = if script.invalid { Stage::Invalid } else { Stage::Features };
        if its_stage == stage && script.applies_to(client.session()) && is_ours(client, name) {
            client.play(script).await;
        }
    }
}

/// Whether this shard runs a unit. All units of one tool have one `key`, and so one shard.
fn is_ours(client: &Client, key: &str) -> bool {
    let shard = client.bench.settings.shard;
    shard.is_none_or(|shard| hash(key) % u64::from(shard.count) + 1 == u64::from(shard.index))
}

/// A unit's own seed, which does not depend on what ran before it.
pub fn seed(client: &Client, name: &str) -> u64 {
    hash((client.bench.settings.seed, name))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
