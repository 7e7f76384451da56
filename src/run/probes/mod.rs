//! What a check sends, as a list of probes. Straight-line ones are the scripts of `suite/scripts/`;
//! those that need a loop or a condition are here. A probe only sends: the rules judge.

mod annotations;
mod answers;
mod authorization;
mod cancellation;
mod changes;
mod completion;
mod disconnects;
pub mod explorers;
pub mod framing;
mod http;
mod item_cases;
mod logging;
mod mirrored;
mod pagination;
mod progress;
mod reference;
mod refusals;
mod rounds;
pub mod same_lists;
mod sample;
pub mod sequences;
mod subscriptions;
pub mod survey;
mod tasks;
pub mod tool_cases;

use std::rc::Rc;
use std::sync::LazyLock;

use futures_util::future::LocalBoxFuture;
use mcp_conform_suite::script::Script;
use mcp_conform_suite::session::Tool;
use tokio::time::Instant;

pub use self::authorization::probe_auth;
use super::budget::Stage::{self, *};
use super::client::Client;
use super::play::play;

enum Probe {
    /// It prepares for others or cleans up after them, so every shard runs it.
    Always(for<'c> fn(&'c mut Client) -> LocalBoxFuture<'c, ()>),
    /// Its name decides which shard runs it.
    Once(&'static str, for<'c> fn(&'c mut Client) -> LocalBoxFuture<'c, ()>),
    /// It runs for each tool that may be called.
    PerTool(for<'c> fn(&'c mut Client, &'c Tool) -> LocalBoxFuture<'c, ()>),
}

macro_rules! always {
    ($probe:path) => {
        Probe::Always(|client| Box::pin($probe(client)))
    };
}

macro_rules! once {
    ($name:literal, $probe:path) => {
        Probe::Once($name, |client| Box::pin($probe(client)))
    };
}

macro_rules! per_tool {
    ($probe:path) => {
        Probe::PerTool(|client, tool| Box::pin($probe(client, tool)))
    };
}

/// In the order in which they run. Within a stage, those that find most come first, since the
/// time of a slow tool may end before the stage does.
const PROBES: &[(Stage, Probe)] = &[
    (Setup, always!(subscriptions::open)),
    (Setup, always!(pagination::repeat)),
    (Setup, always!(same_lists::compare_processes)),
    (Setup, always!(logging::ask_for_everything)),
    (Survey, always!(survey::note_unseen_tools)),
    (Survey, per_tool!(survey::call_reader)),
    (Survey, once!("resources", survey::read_resources)),
    (Survey, once!("prompts", survey::get_prompts)),
    (Survey, once!("batches", refusals::batches)),
    (Survey, per_tool!(survey::call_with_examples)),
    (Survey, per_tool!(survey::call_writer)),
    (Survey, per_tool!(survey::call_destroyer)),
    (Survey, always!(survey::restore_data)),
    (Features, always!(logging::ask_for_nothing)),
    (Features, always!(changes::list_again)),
    (Features, once!("refused answers", answers::refuse)),
    (Features, once!("accepted links", answers::accept_links)),
    (Features, once!("fewer capabilities", answers::offer_less)),
    (Features, once!("varied retries", answers::vary_retries)),
    (Features, once!("tasks", tasks::run_tasks)),
    (Features, once!("tasks", authorization::other_user)),
    (Features, once!("unknown task", tasks::ask_for_unknown_task)),
    (Features, once!("reference features", reference::use_reference_features)),
    (Features, once!("header spellings", http::spellings)),
    (Features, once!("streams", http::streams)),
    (Features, once!("completion", completion::declared)),
    (Features, per_tool!(logging::raise_level)),
    (Features, per_tool!(progress::vary_tokens)),
    (Features, per_tool!(changes::provoke)),
    (Features, once!("late cancellation", cancellation::late)),
    (Features, once!("missing resources", refusals::missing_resources)),
    (Features, once!("missing prompt arguments", refusals::missing_prompt_arguments)),
    (Features, once!("respelled tool", refusals::respelled_tool)),
    (Features, always!(play_valid_scripts)),
    (Features, once!("completion cases", item_cases::completions)),
    (Features, per_tool!(tool_cases::prepare)),
    (Features, once!("overlap", sequences::overlap)),
    (Features, once!("legal framing", framing::legal)),
    (Generated, always!(tool_cases::valid_cases)),
    (Generated, per_tool!(tool_cases::known_values)),
    (Generated, once!("prompt and template cases", item_cases::prompts_and_templates)),
    (Generated, per_tool!(tool_cases::removers)),
    (Generated, once!("mixed requests", sequences::mixed)),
    (Generated, once!("no arguments", tool_cases::without_arguments)),
    (Generated, always!(subscriptions::unsubscribe)),
    (Generated, always!(changes::list_again)),
    (Concurrency, always!(cancellation::let_others_finish)),
    (Concurrency, once!("dropped stream", disconnects::drop_stream)),
    (Concurrency, per_tool!(cancellation::in_flight)),
    (Concurrency, once!("beside a slow call", sequences::beside_slow_call)),
    (Invalid, once!("wrong answers", answers::answer_wrongly)),
    (Invalid, once!("misused tasks", tasks::misuse_tasks)),
    (Invalid, once!("authorization", authorization::tokens)),
    (Invalid, once!("origins", http::origins)),
    (Invalid, once!("sessions", http::sessions)),
    (Invalid, per_tool!(mirrored::parameter_headers)),
    (Invalid, once!("standard headers", mirrored::standard_headers)),
    (Invalid, once!("invalid cursor", pagination::invalid_cursor)),
    (Invalid, once!("invalid completion", completion::undeclared_or_invalid)),
    (Invalid, once!("unknown log level", logging::unknown_level)),
    (Invalid, once!("prompt argument that is no text", refusals::prompt_argument_not_text)),
    (Invalid, per_tool!(tool_cases::invalid_cases)),
    (Invalid, once!("odd cursors", item_cases::cursors)),
    (Invalid, once!("malformed cancellation", cancellation::unknown_and_malformed)),
    (Invalid, once!("undeclared lists", refusals::undeclared_lists)),
    (Invalid, once!("illegal framing", framing::illegal)),
    (Invalid, once!("second client", http::second_client)),
    (Invalid, always!(play_invalid_scripts)),
    (Invalid, always!(refusals::controls)),
    // These are valid, but end the launch.
    (Invalid, once!("another process", answers::change_process)),
    (Invalid, always!(annotations::test_claims)),
];

static SCRIPTS: LazyLock<Vec<(&str, Script)>> = LazyLock::new(|| Script::embedded().collect());

pub async fn run(client: &mut Client, stages: &[Stage]) {
    let began = Instant::now();
    for &stage in stages {
        run_stage(client, stage, began).await;
        client.await_overdue().await;
    }
}

/// The client's time is counted from `began`.
pub async fn run_stage(client: &mut Client, stage: Stage, began: Instant) {
    let doing = match stage {
        Setup | Survey => "using everything once",
        Features => "trying each feature",
        Generated => "sending generated input",
        Concurrency => "cancelling and overlapping slow calls",
        Invalid => "sending invalid input",
    };
    client.config().monitor.set_status(format!("{}: {doing}", client.revision()));
    client.begin(Some(stage));
    for probe in probes_of(stage) {
        if began.elapsed() > client.budget().total_time() {
            return client.note_cut_short(
                "The server was too slow for --limit call-time, so some checks did not run.",
            );
        }
        if !client.ensure_running().await {
            return;
        }
        client.take_turn_if_writing().await;
        run_probe(client, probe, stage).await;
    }
}

fn probes_of(stage: Stage) -> impl Iterator<Item = &'static Probe> {
    PROBES.iter().filter(move |(its, _)| *its == stage).map(|(_, probe)| probe)
}

async fn run_probe(client: &mut Client, probe: &Probe, stage: Stage) {
    match probe {
        Probe::Always(probe) => {
            let launches = client.launches();
            probe(client).await;
            set_up_again(client, stage, launches).await;
        }
        Probe::Once(name, probe) if client.config().is_in_shard(name) => probe(client).await,
        Probe::Once(..) => {}
        Probe::PerTool(probe) => {
            for tool in tools_of_shard(client) {
                client.ensure_running().await;
                let launches = client.launches();
                probe(client, &tool).await;
                set_up_again(client, stage, launches).await;
            }
        }
    }
}

/// The survey may have left us a launch beyond the `launches` so far, in which as much must be seen.
async fn set_up_again(client: &mut Client, stage: Stage, launches: u32) {
    if stage == Survey && client.stages().contains(&Setup) && client.launches() > launches {
        for setup in probes_of(Setup) {
            Box::pin(run_probe(client, setup, Setup)).await;
        }
    }
}

/// All probes of one tool run in one shard.
fn tools_of_shard(client: &Client) -> Vec<Rc<Tool>> {
    let mut tools = client.tools();
    tools.retain(|tool| client.config().is_in_shard(&tool.name));
    tools
}

async fn play_valid_scripts(client: &mut Client) {
    play_scripts(client, false).await;
}

async fn play_invalid_scripts(client: &mut Client) {
    play_scripts(client, true).await;
}

async fn play_scripts(client: &mut Client, invalid: bool) {
    for (name, script) in SCRIPTS.iter().filter(|(_, script)| script.invalid == invalid) {
        if script.applies_to(client.session()) && client.config().is_in_shard(name) {
            play(client, script).await;
        }
    }
}
