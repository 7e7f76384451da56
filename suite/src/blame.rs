//! Which input a crash, a hang or a lost reply is put down to: first by the order of events, and
//! then by what a replay of a few steps showed.

use std::rc::Rc;

use crate::client::ping_method;
use crate::ledger::Rule;
use crate::report::Source;
use crate::session::{Legality, Sent, Session};
use crate::subject::Subject;
use crate::verdict::Violation;

/// A server may die a little after the input that kills it. This many messages stay under suspicion.
const SUSPECTS: usize = 6;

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

fn is_invalid(sent: &Sent) -> bool {
    !sent.legality().is_permitted() && sent.legality() != Legality::Premature
}

fn is_unusually_written(sent: &Sent) -> bool {
    let message = &sent.message;
    !sent.split.is_empty()
        || message.bytes.len() > 1024
        || message.bytes != message.value().to_string().as_bytes()
}

/// The message that most likely brought the server down. Invalid input is suspected first, since
/// that gives the milder verdict.
pub fn culprit(session: &Session) -> Option<&Rc<Sent>> {
    let latest = || session.history.iter().rev();
    let unread_count = latest().take_while(|sent| !session.has_read_past(sent.serial)).count();
    let unread = || session.history.iter().skip(session.history.len() - unread_count);
    let recent = || latest().take(unread_count + SUSPECTS);
    let is_ping = |sent: &Sent| sent.method() == ping_method(session.revision);
    let is_suspect = |sent: &&Rc<Sent>| {
        let unanswered = session.is_in_flight(sent.serial)
            || sent.is_notification()
            || sent.message.value().is_array();
        unanswered
            && (!is_ping(sent) || is_unusually_written(sent))
            && sent.method() != "notifications/initialized"
    };
    let first_invalid = unread().find(|sent| is_invalid(sent)).filter(is_suspect);
    if let Some(invalid) = first_invalid.or_else(|| unread().rfind(|sent| is_invalid(sent))) {
        return Some(invalid);
    }
    let suspect = unread().find(is_suspect);
    if suspect.is_some_and(|sent| sent.tool.is_some()) {
        return suspect;
    }
    let invalid = recent().find(|sent| is_invalid(sent));
    invalid.or(suspect).or_else(|| recent().find(|sent| !is_ping(sent))).or(session.history.back())
}

/// Blames a crash or hang on one of `inputs`, which were all that it took. Any invalid one is then
/// a cause, whatever was sent last.
pub fn among(
    inputs: &[(&Sent, &Subject)],
    mut rule: Rule,
    mut violation: Violation,
) -> (Rule, Violation) {
    let invalid = inputs.iter().rfind(|(sent, _)| is_invalid(sent));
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
