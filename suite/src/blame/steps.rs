//! Which of the steps that led to a violation are worth playing again.

use memchr::memmem;

use crate::report::{Excerpt, Source};
use crate::script::SentScript;
use crate::session::Sent;
use crate::verdict::Violation;

/// How many steps after a lost request may have had a part in its loss.
const STEPS_AFTER_LOSS: usize = 5;

/// The steps that the evidence quotes, or else the last one.
pub fn shown_steps(history: &SentScript, violation: &Violation) -> Vec<usize> {
    let quotes = |excerpt: &Excerpt, sent: &Sent| {
        let quoted = excerpt.text.trim_matches('…').as_bytes();
        let holds = |bytes: &[u8]| memmem::find(bytes, quoted).is_some();
        match excerpt.source {
            Source::Sent => holds(&sent.message.bytes) || sent.message.excerpt() == *excerpt,
            Source::Received => sent.answer.get().is_some_and(|answer| holds(&answer.bytes)),
            Source::Stderr => false,
        }
    };
    let step_of = |excerpt| {
        history.sent.iter().rposition(|pages| pages.iter().any(|sent| quotes(excerpt, sent)))
    };
    let shown: Vec<_> = violation.evidence.iter().filter_map(step_of).collect();
    if shown.is_empty() { history.sent.len().checked_sub(1).into_iter().collect() } else { shown }
}

/// Sets of steps that are likely to be enough, the smallest first.
pub fn guesses(history: &SentScript, shown: &[usize], is_fatal: bool) -> Vec<Vec<usize>> {
    let all = || 0..history.sent.len();
    let sent = |index: usize| &history.sent[index][0];
    let is_akin = |index: &usize| {
        let (this, name) = (sent(*index), |sent: &Sent| sent.params().get("name").cloned());
        shown
            .iter()
            .any(|other| sent(*other).method() == this.method() && name(sent(*other)) == name(this))
    };
    let is_valid = |index: &usize| sent(*index).legality().is_permitted();
    let latest = |count: usize| all().rev().take(count).chain(shown.iter().copied());
    let mut guesses = vec![all().filter(is_akin).collect(), latest(8).collect()];
    if is_fatal {
        // Valid input comes first: if that is enough, the invalid input was a bystander.
        let unanswered = all().find(|index| {
            is_valid(index)
                && sent(*index).answer.get().is_none()
                && !sent(*index).is_notification()
                && !shown.contains(index)
        });
        let lone = unanswered.or(all().rfind(|index| is_valid(index) && !shown.contains(index)));
        guesses = vec![
            lone.into_iter().collect(),
            latest(8).filter(is_valid).collect(),
            all().filter(is_akin).filter(is_valid).collect(),
            all().filter(is_valid).collect(),
            latest(8).collect(),
        ];
    }
    guesses
}

/// A lost request with its neighbours: the one before it, and all that overlapped it. If a new
/// launch answers those, the server may only have been limiting its rate. `None` if it went on
/// answering the same item, which rules that out.
pub fn around_loss(history: &SentScript, shown: &[usize]) -> Option<Vec<usize>> {
    let (sent, at) = (|step: usize| &*history.sent[step][0], *shown.iter().min()?);
    let (lost, later) = (sent(at), at + 1..history.sent.len());
    let disproves = |other: &Sent| {
        other.target() == lost.target() && other.has_succeeded()
            || other.repeats(lost) && other.answer.get().is_some()
    };
    if later.clone().map(sent).any(disproves) {
        return None;
    }
    let was_running = |step: &usize| {
        sent(*step).is_work() && sent(*step).answer.get().is_some_and(|it| it.before > lost.serial)
    };
    let first = (0..at).find(was_running).unwrap_or(at.saturating_sub(1));
    let after = later.take(STEPS_AFTER_LOSS).filter(|step| !sent(*step).repeats(lost));
    Some((first..=at).chain(after).collect())
}
