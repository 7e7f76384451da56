//! A `requestState` that was altered, that belongs to another request, or that comes to another
//! process.

use std::rc::Rc;

use super::outcome::are_alike;
use super::{Outcome, Work, weigh};
use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::{Severity, TransportKind};
use crate::rules::rate_limit;
use crate::session::{Answer, Exchange, Session};
use crate::verdict::{Context, Violation};

/// Whose state the server has been seen to refuse.
#[derive(Default)]
pub struct Bounds {
    /// That of another tool, prompt or resource.
    item: bool,
    /// That of the same one with other arguments.
    arguments: bool,
}

impl Work {
    /// A state needs protection only if it decides something, which shows when the result changes
    /// with it.
    pub(super) fn judge_altered_state(&mut self, outcome: &Outcome, cx: &mut Context) {
        let answers = |it: &Exchange| it.request.params().field("inputResponses").clone();
        let has_same_answers = |it: &Option<Rc<Exchange>>| {
            it.as_ref().is_some_and(|it| it.succeeded() && answers(it) == answers(outcome.exchange))
        };
        let is_accepted = has_same_answers(&self.accepted);
        if !is_accepted && !has_same_answers(&self.declined) {
            return;
        }
        let violation = outcome.violation("a `requestState` that it never issued", cx.session);
        if !outcome.went_on() {
            self.refused_state = Some(outcome.exchange.clone());
            // A state with no seal is refused too, once it no longer decodes.
            cx.pass_no_row(Rule::AlteredRequestStateAccepted);
        } else if !outcome.finished() {
            // It has begun anew, or is at a later round.
        } else if is_accepted && self.is_steady && !outcome.equals(&self.accepted) {
            let violation = violation.note("The result differs from that with the true state.");
            cx.fail(Rule::AlteredRequestStateAccepted, violation);
        } else {
            let violation = violation.note("That is legal if the state decides nothing.");
            cx.fail(Rule::AlteredRequestStateAccepted, violation.at_most(Severity::Advice));
        }
    }

    /// Only a server that checks its state can be seen to accept that of another request.
    pub(super) fn judge_foreign_state(
        &self,
        exchange: &Exchange,
        bounds: &mut Bounds,
        cx: &mut Context,
    ) {
        let (retry, row) = (&exchange.request, Row::RoundsStateReplayBounds);
        let Some(state) = retry.params().member("requestState") else { return };
        let Some(refusal) = self.refused_state.as_ref().filter(|_| !exchange.asks_for_input())
        else {
            return;
        };
        let rounds = cx.session.rounds.asked.iter();
        let issuers = rounds.filter(|it| it.result().field("requestState") == state);
        let owners = issuers.clone().filter(|it| !it.request.is_same_call(retry));
        let Some(is_of_other_item) = owners.map(|it| it.request.target() != retry.target()).max()
        else {
            return;
        };
        // A state that is given out for this request too may be a mere label of a step.
        let mut bound = Severity::Error;
        if issuers.into_iter().any(|it| it.request.is_same_call(retry)) {
            bound = Severity::Advice;
            cx.doubt(row);
        }
        // Any other failure may come of acting on the state.
        let blames_state = exchange.code() == Some(INVALID_PARAMS)
            && exchange.complaint().is_some_and(|text| text.to_lowercase().contains("state"));
        let is_refused = blames_state
            || (!exchange.succeeded()
                && exchange.code() != Some(INTERNAL_ERROR)
                && exchange.complaint() == refusal.complaint());
        if is_refused {
            bounds.item |= is_of_other_item;
            bounds.arguments |= !is_of_other_item;
            let has_arguments = |it: &Rc<Exchange>| {
                it.result().member("requestState").is_some()
                    && it.request.params().entries("arguments").next().is_some()
            };
            if bounds.item
                && (bounds.arguments || !cx.session.rounds.asked.iter().any(has_arguments))
            {
                cx.pass(row);
            } else {
                cx.pass_no_row(row);
            }
            return;
        }
        let violation = || {
            let message = "it accepted a `requestState` that it gave out for another request";
            let state = retry.message.excerpt_at("/params/requestState", "of another request");
            Violation::of_server(message).showing([state, exchange.reply.excerpt()]).at_most(bound)
        };
        // Only the author knows which arguments matter.
        weigh(row, false, is_of_other_item && exchange.succeeded(), violation, cx);
    }
}

/// Judges the retries that bring one process the answers to the questions of another. The same
/// answers must have worked in the process that asked.
pub fn compare(all: &[&Session], cx: &mut Context) {
    let session = cx.session;
    if session.config.transport != TransportKind::Stdio || session.rounds.has_forgotten() {
        return;
    }
    let is_moved = |retry: &&Rc<Exchange>| Answer::in_retry(&retry.request, session).is_none();
    for retry in session.rounds.retried.iter().filter(is_moved) {
        let params = retry.request.params();
        let is_its_round = |round: &&Rc<Exchange>| {
            round.request.repeats(&retry.request)
                && round.result().field("requestState") == params.field("requestState")
        };
        let has_worked = |other: &&Rc<Exchange>| {
            other.request.repeats(&retry.request)
                && other.request.params().field("inputResponses") == params.field("inputResponses")
                && other.succeeded()
        };
        let round = all.iter().find_map(|other| {
            let is_witness = !std::ptr::eq(*other, session)
                && other.rounds.retried.iter().any(|it| has_worked(&it));
            other.rounds.asked.iter().rfind(is_its_round).filter(|_| is_witness)
        });
        // Asking again is a way to cope, and shows neither.
        let Some(round) = round.filter(|_| !retry.asks_for_input() && !rate_limit::is_hit(retry))
        else {
            continue;
        };
        let violation = || {
            let message = format!(
                "a retry that works in the process that asked got {} from the next one",
                retry.reaction()
            );
            Violation::of_server(message)
                .showing([round.reply.excerpt()])
                .in_reply(retry, "", "refused")
        };
        // Another result may be that of a process which has lost something.
        let others = all.iter().filter(|other| !std::ptr::eq(**other, session));
        let mut worked = others.flat_map(|other| &other.rounds.retried).filter(has_worked);
        let is_served = retry.failure().is_none() && worked.any(|other| are_alike(other, retry));
        weigh(Row::LifecycleNoConnectionAffinity, is_served, !retry.succeeded(), violation, cx);
    }
}
