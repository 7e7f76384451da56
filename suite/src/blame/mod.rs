//! What replays show about the causes of violations. The driver plays the scripts, and this says
//! which to play and what follows from them.

mod outcome;
pub mod prints;
mod replay;
mod same_cause;
mod simplify;
pub mod steps;
pub mod touches;

pub use self::outcome::{Outcome, Outcomes};
pub use self::replay::{Played, PlayedStep, Replay, judge_script};
pub use self::same_cause::{Group, with_one_cause};
pub use self::simplify::simpler_steps;
use crate::ledger::Rule;
use crate::report::Source;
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

/// Whether two kinds of input bring the server down in one place. Each tool, prompt and resource
/// has code of its own, however alike they fail.
fn are_one_crash(one: &Violation, other: &Violation) -> bool {
    let names_error =
        |text: String| text.to_lowercase().contains("error") || text.contains("panic");
    have_one_stderr(one, other)
        && [one, other].iter().all(|it| it.subject.kind().is_none())
        && stderr(one).any(names_error)
}

/// Whether both are crashes, and the server's last words were the same.
fn have_one_stderr(one: &Violation, other: &Violation) -> bool {
    [one, other].iter().all(|it| it.history.as_ref().is_some_and(|it| it.crashed))
        && stderr(one).next().is_some()
        && stderr(one).eq(stderr(other))
}

/// Without the digits, which differ from launch to launch.
fn stderr(violation: &Violation) -> impl Iterator<Item = String> {
    let excerpts = violation.evidence.iter().filter(|excerpt| excerpt.source == Source::Stderr);
    excerpts.map(|excerpt| excerpt.text.replace(|c: char| c.is_ascii_digit(), ""))
}
