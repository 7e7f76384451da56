//! Names what printed to stdout. The run only saw when the text came out, which a buffer or a timer
//! can put far from its cause, so the cause is found by experiment.

mod material;
mod tracer;

use mcp_conform_suite::blame::prints::Cause;
use mcp_conform_suite::judge::{Results, Verdicts, Violation};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::revision::Revisions;
use mcp_conform_suite::script::{History, Script};
use mcp_conform_suite::subject::Subject;
use mcp_conform_suite::verdict::{Phase, Print};

use self::material::{Extent, script_of};
use self::tracer::Tracer;
use super::replayer::Replayer;
use crate::run::config::RunConfig;

const RULE: Rule = Rule::StdoutNotProtocol;
/// How many other sessions of the run are sent again, as long as some text is unexplained.
const FURTHER_SESSIONS: usize = 2;

/// Replaces the run's guesses with findings, and returns the subject and reproducer of each.
pub async fn trace_run(replayer: &Replayer, results: &mut Results) -> Vec<(Subject, Script)> {
    let prints: Vec<Print> = results.settled().flat_map(|(_, it)| it.prints.clone()).collect();
    let mut tracer = Tracer::new(replayer);
    if needs_tracing(&prints) {
        replayer.config().monitor.set_status("tracing stray output".to_owned());
        trace_sessions(&mut tracer, replayer.config(), results, &prints).await;
    }
    let causes = tracer.causes.finish(&prints, &replayer.config().scratch.path);
    // A violation of the code that writes messages keeps its subject, and is confirmed like any other.
    let of_writer = (RULE, Subject::Server);
    let is_taken =
        results.settled().any(|(_, verdicts)| verdicts.violations.contains_key(&of_writer));
    for (revision, verdicts) in results.settled() {
        let prints = std::mem::take(&mut verdicts.prints);
        let shows_here = |cause: &&Cause| {
            cause.script.revisions == Some(Revisions::only(revision))
                || prints.iter().any(|print| cause.shapes.contains(&print.shape))
        };
        replace_guesses(replayer.config(), verdicts, causes.iter().filter(shows_here));
    }
    let scripts = causes.into_iter().map(|cause| (cause.print.violation.subject, cause.script));
    scripts.filter(|(subject, _)| !(is_taken && *subject == Subject::Server)).collect()
}

/// The same for one script of the user's.
pub async fn trace_script(replayer: &Replayer, script: &Script, verdicts: &mut Verdicts) {
    let prints = std::mem::take(&mut verdicts.prints);
    let mut tracer = Tracer::new(replayer);
    if needs_tracing(&prints) {
        tracer.trace(script).await;
    }
    replace_guesses(
        replayer.config(),
        verdicts,
        &tracer.causes.finish(&prints, &replayer.config().scratch.path),
    );
}

/// What came before the first reply can only be a banner.
fn needs_tracing(prints: &[Print]) -> bool {
    prints.iter().any(|print| print.phase != Phase::Starting)
}

/// Sends the longest session again, in brief and then in full, and then those with other texts.
async fn trace_sessions(
    tracer: &mut Tracer<'_>,
    config: &RunConfig,
    results: &Results,
    prints: &[Print],
) {
    let mut sightings: Vec<(&Print, &History)> = prints
        .iter()
        .filter_map(|print| Some((print, print.violation.history.as_ref()?)))
        .collect();
    sightings.retain(|(_, history)| history.is_open());
    sightings.sort_by_key(|(_, history)| (history.sent().len(), history.revision));
    let Some((_, longest)) = sightings.pop() else { return };
    for extent in [Extent::Digest, Extent::Whole] {
        let causes = &tracer.causes;
        let is_new = |it: &Print| {
            !causes.seen.shapes.contains(&it.shape) && !causes.background.resembles(it)
        };
        if prints.iter().any(is_new)
            && let Some(script) = script_of(config, results, longest, extent)
        {
            tracer.trace(&script).await;
        }
    }
    for _ in 0..FURTHER_SESSIONS {
        let is_new = |print: &Print| !tracer.causes.seen.resembles(print);
        // Text that a buffer held until the exit has no history of its own, but its session has one.
        let has_news = |(print, history): &(&Print, &History)| {
            let of_revision = results.verdicts.get(&history.revision).map(|it| &it.prints[..]);
            is_new(print)
                || history.revision != longest.revision
                    && of_revision.unwrap_or_default().iter().any(is_new)
        };
        let Some(index) = sightings.iter().rposition(has_news) else { return };
        if let Some(script) = script_of(config, results, sightings.remove(index).1, Extent::Whole) {
            tracer.trace(&script).await;
        }
    }
}

fn replace_guesses<'c>(
    config: &RunConfig,
    verdicts: &mut Verdicts,
    causes: impl IntoIterator<Item = &'c Cause>,
) {
    verdicts.violations.retain(|(rule, subject), _| *rule != RULE || *subject == Subject::Server);
    for Cause { print, .. } in causes {
        let language =
            if print.is_text { config.target.launch().and_then(|it| it.language()) } else { None };
        let fix = language.map(|it| it.stderr_fix().to_owned()).or(print.violation.fix.clone());
        let violation = Violation { fix, history: None, ..print.violation.clone() };
        verdicts.violations.entry((RULE, violation.subject.clone())).or_insert(violation);
    }
}
