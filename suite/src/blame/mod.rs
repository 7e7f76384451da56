//! What replays show about the causes of violations. The driver plays the scripts, and this says
//! which to play and what follows from them.

pub mod prints;
mod replay;
mod same_cause;
mod simplify;
pub mod steps;

pub use self::replay::{Played, PlayedStep, Replay, judge_script};
pub use self::same_cause::{Group, with_one_cause};
pub use self::simplify::simpler_steps;
use crate::ledger::Rule;
use crate::report::{Severity, Source};
use crate::session::{Legality, Sent};
use crate::subject::Subject;
use crate::verdict::Violation;

/// What makes two violations one finding.
pub type Identity = (Rule, Subject);

/// The rules that blame some input for a server's going down or silent.
pub const FATAL: [Rule; 5] = [
    Rule::ServerCrash,
    Rule::CrashOnInvalidInput,
    Rule::NoReply,
    Rule::UnresponsiveAfterInvalidInput,
    Rule::ExtremeInputMishandled,
];

/// Whether the violation ended its session, as a single lost reply does not.
pub fn is_crash_or_hang(rule: Rule, violation: &Violation) -> bool {
    FATAL.contains(&rule) && violation.history.as_ref().is_some_and(|it| it.crashed || it.hung)
}

/// A server may shut down at any time. Where it left with status 0, and the request that it left
/// unanswered is harmless on a new launch, that is all that it is known to have done.
pub fn allow_for_shutdown(violation: &mut Violation) {
    if violation.history.as_ref().is_some_and(|it| it.shut_down) {
        (violation.at_most, violation.further_rows) = (Some(Severity::Warning), Vec::new());
        let note =
            "A warning only: a server may shut down, and that request alone does not end it.";
        violation.notes.push(note.to_owned());
    }
}

/// Blames a crash or hang on one of `inputs`, which were all that it took. Any invalid one is then
/// a cause, whatever was sent last.
fn among(
    inputs: &[(&Sent, &Subject)],
    mut rule: Rule,
    mut violation: Violation,
) -> (Rule, Violation) {
    let invalid = inputs.iter().rfind(|(sent, _)| sent.is_invalid());
    let guessed = || inputs.iter().rfind(|(_, subject)| **subject == violation.subject);
    let Some(&(sent, subject)) = invalid.or_else(guessed).or(inputs.last()) else {
        return (rule, violation);
    };
    if invalid.is_some() && matches!(rule, Rule::ServerCrash | Rule::NoReply) {
        rule = match (sent.legality(), rule) {
            (Legality::Extreme, _) => Rule::ExtremeInputMishandled,
            (_, Rule::ServerCrash) => Rule::CrashOnInvalidInput,
            _ => Rule::UnresponsiveAfterInvalidInput,
        };
        (violation.rows, violation.further_rows) = Default::default();
        violation.message.push_str(" that followed invalid input");
        violation.evidence.insert(0, sent.message.excerpt());
    } else if violation.subject != *subject {
        violation.evidence.retain(|excerpt| excerpt.source != Source::Sent);
        violation.evidence.insert(0, sent.message.excerpt());
    }
    let is_split = invalid.is_none() && !sent.split.is_empty();
    violation.subject = if is_split { Subject::SplitMessage } else { subject.clone() };
    (rule, violation)
}

/// Whether two kinds of input bring the server down with the same end of stderr, and so in one
/// place. Each tool, prompt and resource has code of its own, however alike they fail.
pub fn are_one_crash(one: &Violation, other: &Violation) -> bool {
    let stderr = |violation: &Violation| -> Vec<String> {
        let excerpts = violation.evidence.iter().filter(|excerpt| excerpt.source == Source::Stderr);
        excerpts.map(|excerpt| excerpt.text.replace(|c: char| c.is_ascii_digit(), "")).collect()
    };
    let is_crash_of_no_item = |violation: &Violation| {
        violation.history.as_ref().is_some_and(|it| it.crashed)
            && violation.subject.kind().is_none()
    };
    let names_error =
        |text: &String| text.to_lowercase().contains("error") || text.contains("panic");
    is_crash_of_no_item(one)
        && is_crash_of_no_item(other)
        && stderr(one).iter().any(names_error)
        && stderr(one) == stderr(other)
}
