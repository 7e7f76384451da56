//! Which launches of a run are sealed and which are live, and why.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::http::is_loopback;
use mcp_conform_suite::judge::LiveNeed;
use mcp_conform_suite::report::{CannotTest, Launches, Protection, TransportKind};
use mcp_conform_suite::script::Script;
use mcp_conform_suite::touch::Touch;
use tokio::time::Instant;

use super::Job;
use super::config::RunConfig;
use super::pass::{Pass, start_once};
use super::settings::SandboxMode;
use crate::server::sandbox::{Options, Sandboxes};
use crate::server::{Access, Launch};
use crate::timing;

/// With these, uv and npm make do with what they have downloaded before.
const OFFLINE: [(&str, &str); 2] = [("UV_OFFLINE", "1"), ("npm_config_offline", "true")];
const STAY_SEALED: &str = "--sandbox require allows no live launch.";

/// A sealed pass that worked.
struct Sealed {
    pass: Pass,
    /// Why a live launch went before it.
    warm_up: Option<String>,
}

/// `live` is the config of live launches. There is no protection to tell of where no launch was allowed.
pub async fn run(live: &RunConfig, job: &Job) -> (Pass, Option<Protection>) {
    let is_required = live.settings.sandbox == SandboxMode::Require;
    if let Job::Replay(scripts) = job
        && !is_required
    {
        return replay(live, scripts).await;
    }
    let began = Instant::now();
    let Sealed { mut pass, warm_up } = match sealed(live, job).await {
        Ok(sealed) => sealed,
        Err(reason) if is_required => return refuse(live, "--sandbox require was given", reason),
        Err(reason) => return all_live(live, &job.after(began.elapsed()), reason).await,
    };
    let need = pass.results.live_need(&live.policy);
    if need.is_none() || is_required || pass.outcome.is_err() || live.monitor.is_interrupted() {
        return (pass, Some(mixed_if(live, warm_up)));
    }
    let mut config = pass.passing_on(live);
    config.policy = config.policy.only(&need.tools);
    let mut second = Pass::run(&config, &job.after(began.elapsed())).await;
    if !second.has_started
        && let Err(reason) = std::mem::replace(&mut second.outcome, Ok(()))
    {
        // It did start sealed, so there is something to report.
        for (_, verdicts) in pass.results.settled() {
            verdicts
                .note_gap(format!("What needed the outside was not tried live: {}.", reason.cause));
        }
        return (pass, Some(mixed_if(live, Some(what_needed(&need)))));
    }
    pass.add_live(second, &need);
    (pass, Some(mixed_if(live, Some(what_needed(&need)))))
}

/// Scripts run live unless they ask to be sealed.
async fn replay(live: &RunConfig, scripts: &[Script]) -> (Pass, Option<Protection>) {
    let (asking, others): (Vec<_>, Vec<_>) = scripts.iter().cloned().partition(|it| it.sealed);
    let why_live = "a script is sealed only if it says `sealed: true`";
    let Some(first) = asking.first().map(|script| script.name.clone()) else {
        let reason = CannotTest::new(why_live).fix("--sandbox require seals all scripts.");
        return all_live(live, &Job::Replay(others), seals(live).err().unwrap_or(reason)).await;
    };
    let Sealed { mut pass, warm_up } = match sealed(live, &Job::Replay(asking)).await {
        Ok(sealed) => sealed,
        Err(reason) => {
            return refuse(live, &format!("the script {first} may only run sealed"), reason);
        }
    };
    if others.is_empty() || live.monitor.is_interrupted() {
        return (pass, Some(mixed_if(live, warm_up)));
    }
    let second = Pass::run(&pass.passing_on(live), &Job::Replay(others)).await;
    pass.add_live(second, &LiveNeed::default());
    (pass, Some(mixed_if(live, Some(why_live.into()))))
}

/// Fails with the reason why the job cannot be done sealed.
async fn sealed(live: &RunConfig, job: &Job) -> Result<Sealed, CannotTest> {
    let may_go_live = live.settings.sandbox != SandboxMode::Require;
    let began = Instant::now();
    let (mut first, refusal) = attempt(live, job, timing::BLOCKED_START).await?;
    let is_silent = !first.has_started
        && began.elapsed() >= live.settings.timeout.min(timing::LEAST_HTTP_START);
    // If that is for no reason of ours, it would only keep us waiting once more.
    if is_silent && refusal.is_none() {
        let more =
            "If the command first builds something, do that beforehand: a sandbox keeps nothing.";
        if let Err(reason) = &mut first.outcome {
            reason.fix =
                Some(Vec::from_iter(reason.fix.as_deref().into_iter().chain([more])).join(" "));
        }
        return Ok(Sealed { pass: first, warm_up: None });
    }
    if live.monitor.is_interrupted() || !needs_outside(&first, live, &refusal) {
        return Ok(Sealed { pass: first, warm_up: None });
    }
    let reason = why_not_sealed(&first, refusal.as_ref());
    let Some(refusal) = refusal.filter(|_| !first.has_started) else {
        let is_own_failure = !may_go_live && !first.has_started;
        return if is_own_failure {
            Ok(Sealed { pass: first, warm_up: None })
        } else {
            Err(reason)
        };
    };
    // It may only have had to download something, or be slow.
    let (mut patience, mut warm_up) = (Duration::MAX, None);
    if may_go_live {
        // With no network outside either, what was downloaded before may still do.
        patience = timing::blocked_start(start_once(live).await.unwrap_or_default());
        warm_up = Some(format!("one start with no call, since it first needed {}", refusal.target));
    }
    let mut offline = live.clone();
    if let Some(launch) = offline.target.launch_mut() {
        launch.env.extend(OFFLINE.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    let (second, refusal) = attempt(&offline, &job.after(began.elapsed()), patience).await?;
    if !live.monitor.is_interrupted() && needs_outside(&second, live, &refusal) {
        return Err(reason);
    }
    Ok(Sealed { pass: second, warm_up })
}

/// Also returns what the sandbox first refused.
async fn attempt(
    live: &RunConfig,
    job: &Job,
    patience: Duration,
) -> Result<(Pass, Option<Touch>), CannotTest> {
    let (settings, scratch) = (&live.settings, &live.scratch.path);
    let (writable, limits) = (&settings.writable, &settings.limits);
    let options = Options { launch: seals(live)?, writable, scratch, limits, patience };
    let sandboxes = Rc::new(Sandboxes::new(options).await?);
    let pass = Pass::run(&live.sealed(&sandboxes), job).await;
    Ok((pass, sandboxes.first_refusal()))
}

/// The command to run sealed, if the user's choices leave one.
fn seals(config: &RunConfig) -> Result<&Launch, CannotTest> {
    match &config.target.access {
        Access::Http { launch: None, .. } => Err(CannotTest::new("the server was already running")
            .fix("With --cmd beside --url, it is started in a sandbox.")),
        _ if config.settings.sandbox == SandboxMode::Off => {
            Err(CannotTest::new("--sandbox off was given"))
        }
        Access::Http { endpoint, .. } if !is_loopback(&endpoint.url) => {
            Err(CannotTest::new("its URL is not on this machine's loopback")
                .fix("Put localhost in --url."))
        }
        Access::Stdio(launch) | Access::Http { launch: Some(launch), .. } => Ok(launch),
    }
}

/// Whether the server as a whole did not work, and might outside its sandbox.
fn needs_outside(pass: &Pass, live: &RunConfig, refusal: &Option<Touch>) -> bool {
    let is_halted = pass.outcome.is_err() && pass.config.session.transport != TransportKind::Stdio;
    !pass.has_started
        || refusal.is_some() && (is_halted || pass.results.live_need(&live.policy).is_whole)
}

fn why_not_sealed(pass: &Pass, refusal: Option<&Touch>) -> CannotTest {
    let failure = pass.outcome.clone().err().unwrap_or_default();
    let verb = if pass.has_started { "work" } else { "start" };
    let reason = match refusal {
        Some(touch) => CannotTest::new(format!("the server does not {verb} without {}", touch.target))
            .fix("Have --cmd start what it needs beside it, or let it connect only when a tool is called."),
        None => CannotTest::new(format!("the server does not {verb} in a sandbox: {}", failure.cause))
            .fix("--sandbox require shows what it said there."),
    };
    CannotTest { evidence: failure.evidence, ..reason }
}

fn what_needed(need: &LiveNeed) -> String {
    let what = match Vec::from_iter(need.tools.keys().map(String::as_str))[..] {
        [] => "some requests".to_owned(),
        ref few @ ([_] | [_, _] | [_, _, _]) => few.join(", "),
        ref many => format!("{} allowed tools", many.len()),
    };
    format!("{what} needed the network or a socket")
}

async fn all_live(live: &RunConfig, job: &Job, why: CannotTest) -> (Pass, Option<Protection>) {
    let (launches, allows_writes) = (Launches::Live, !live.settings.writable.is_empty());
    let protection =
        Protection { launches, allows_writes, reason: Some(why.cause), remedy: why.fix };
    (Pass::run(live, job).await, Some(protection))
}

fn refuse(live: &RunConfig, demand: &str, why: CannotTest) -> (Pass, Option<Protection>) {
    let cause = format!("{demand}, but {}", why.cause);
    (Pass::failed(live, CannotTest { cause, ..why }), None)
}

/// All launches were sealed, unless there is a `reason` for a live one.
fn mixed_if(live: &RunConfig, reason: Option<String>) -> Protection {
    let launches = if reason.is_some() { Launches::Mixed } else { Launches::Sealed };
    let allows_writes = !live.settings.writable.is_empty();
    Protection {
        launches,
        allows_writes,
        remedy: reason.as_ref().map(|_| STAY_SEALED.into()),
        reason,
    }
}
