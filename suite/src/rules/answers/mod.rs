//! What a server makes of the client's answers, and of a client that offers less.
//!
//! A tool may fail for reasons of its own, so most verdicts need the same work to have succeeded
//! with a proper answer.

mod offers;
mod outcome;
mod refusal;
mod state;

use std::collections::VecDeque;
use std::rc::Rc;

use super::rate_limit;
use crate::client::QUESTIONS;
use crate::codes::{INVALID_PARAMS, INVALID_REQUEST};
use crate::json::JsonExt;
use crate::ledger::{Checked, Row, Rule};
use crate::report::Excerpt;
use crate::session::{Answer, Exchange, Message, Observation, Sent, ServerExchange};
use crate::verdict::{Context, Violation};
use outcome::Outcome;
use state::Bounds;
pub use state::compare;

const WORK_KEPT: usize = 64;

const COMPLAINTS: &[&str] =
    &["error", "fail", "not ", "no ", "cannot", "declin", "cancel", "reject", "错误", "失败"];
/// The rows on what a server makes of an answer that it cannot use.
const AFTER_ANSWERS: [Row; 4] = [
    Row::RootsHandleUnavailable,
    Row::RoundsAskAgain,
    Row::RoundsValidateResponses,
    Row::ElicitationValidateAnswers,
];

#[derive(Default)]
pub struct Answers {
    work: VecDeque<Work>,
    bounds: Bounds,
}

/// What is known of one piece of work that asks the client for something.
struct Work {
    request: Rc<Sent>,
    /// Its first `input_required` result for a client that offered all that it asks for.
    first_round: Option<Rc<Exchange>>,
    /// In a handshake session: the open question, and the worst answer during the running request.
    question: Option<Rc<Message>>,
    answer: Option<(Answer, Excerpt)>,
    /// Its latest outcome that went on after a proper answer, and whether the one before was the same.
    accepted: Option<Rc<Exchange>>,
    is_steady: bool,
    /// The text of the answer that it had then.
    accepted_answer: String,
    declined: Option<Rc<Exchange>>,
    /// Whether it has heeded a user who declined, and one who dismissed the form.
    heeded: [bool; 2],
    /// How it refused a `requestState` that it had not issued.
    refused_state: Option<Rc<Exchange>>,
    /// Its latest start from a client that offered nothing.
    deprived: Option<Rc<Exchange>>,
}

impl Answers {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::ServerInitiated(call) if QUESTIONS.contains(&call.method()) => {
                if let [cause] = &cx.session.causes_of(call)[..] {
                    self.work_of(cause).question = Some(Rc::clone(call));
                }
            }
            Observation::ServerExchange(exchange) => self.note_answer(exchange, cx),
            Observation::Unanswered(request, _) => {
                let repeated = self.work.iter_mut().filter(|work| work.request.repeats(request));
                let was_answered = repeated.filter_map(|work| work.answer.take()).count() > 0;
                let is_lost = observation.lost_request(cx.session).is_some();
                if is_lost && (was_answered || request.is_retry()) {
                    AFTER_ANSWERS.into_iter().for_each(|row| cx.doubt(row));
                }
            }
            Observation::Exchange(exchange) if exchange.request.is_work() => {
                if exchange.asks_for_input() {
                    self.work_of(&exchange.request);
                }
                let repeated = |work: &&mut Work| work.request.repeats(&exchange.request);
                if let Some(work) = self.work.iter_mut().find(repeated) {
                    work.judge(exchange, &mut self.bounds, cx)
                }
            }
            _ => {}
        }
    }

    fn work_of(&mut self, request: &Rc<Sent>) -> &mut Work {
        let known = self.work.iter().position(|work| work.request.repeats(request));
        if known.is_none() {
            // The earliest work stays, since that is what later probes repeat.
            if self.work.len() == WORK_KEPT {
                self.work.remove(WORK_KEPT / 2);
            }
            self.work.push_back(Work {
                request: request.clone(),
                first_round: None,
                question: None,
                answer: None,
                accepted: None,
                is_steady: false,
                accepted_answer: String::new(),
                declined: None,
                heeded: [false; 2],
                refused_state: None,
                deprived: None,
            });
        }
        let at = known.unwrap_or(self.work.len() - 1);
        &mut self.work[at]
    }

    fn note_answer(&mut self, exchange: &ServerExchange, cx: &Context) {
        let answer = &exchange.answer.message;
        for work in &mut self.work {
            if let Some(question) =
                work.question.take_if(|question| Rc::ptr_eq(question, &exchange.request))
            {
                let result = answer.value().member("result");
                let kind = Answer::to(question.value(), result, cx.session);
                if work.answer.as_ref().is_none_or(|(worst, _)| kind > *worst) {
                    work.answer = Some((kind, answer.excerpt()));
                }
            }
        }
    }
}

impl Work {
    fn judge(&mut self, exchange: &Rc<Exchange>, bounds: &mut Bounds, cx: &mut Context) {
        let request = &exchange.request;
        let mut answer = self.answer.take().filter(|_| request.asked.get());
        if rate_limit::is_hit(exchange) {
            return;
        }
        if request.is_retry() {
            let kind = Answer::in_retry(request, cx.session);
            // One state may also have been given out for several requests.
            if kind == Some(Answer::ForeignState) || exchange.succeeded() {
                self.judge_foreign_state(exchange, bounds, cx);
            }
            answer = answer.or(kind.map(|kind| (kind, request.message.excerpt())));
        } else if cx.session.revision.is_stateless() && request.is_legal() {
            self.judge_start(exchange, cx);
        }
        if let Some((kind, answer)) = answer {
            let outcome = Outcome::new(exchange, answer, self.accepted.as_deref());
            self.judge_outcome(kind, &outcome, cx);
        }
    }

    fn judge_outcome(&mut self, kind: Answer, outcome: &Outcome, cx: &mut Context) {
        let (session, exchange) = (cx.session, outcome.exchange);
        let after = |what| move || outcome.violation(what, session);
        if kind == Answer::Declined {
            self.declined = Some(exchange.clone());
        }
        // A server that asks the same after a proper answer has not looked at this one.
        let asks_again = || outcome.asks_again(kind, session) && !outcome.equals(&self.accepted);
        match kind {
            Answer::Proper => self.judge_proper(outcome, cx),
            Answer::AlteredState => self.judge_altered_state(outcome, cx),
            Answer::Declined | Answer::Cancelled => self.judge_refusal(kind, outcome, cx),
            _ if self.accepted.is_none() => {}
            Answer::Padded => {
                let violation = after("a retry with more answers than it had asked for");
                // Where results vary, their words must at least be unlike those of a refusal.
                let may_be_refusal = self.declined.is_none() || outcome.resembles(&self.declined);
                let is_served = outcome.equals(&self.accepted)
                    || (outcome.resembles(&self.accepted) && !self.is_steady && !may_be_refusal);
                weigh(
                    Row::RoundsIgnoreExtraResponses,
                    is_served,
                    !outcome.went_on(),
                    violation,
                    cx,
                );
            }
            Answer::NoRoots => {
                let violation = after("an empty list of roots");
                weigh(
                    Row::RootsHandleUnavailable,
                    outcome.did_its_job(),
                    outcome.broke(),
                    violation,
                    cx,
                );
            }
            Answer::RootsError => {
                let violation = after("an error for `roots/list`");
                weigh(
                    Row::RootsHandleUnavailable,
                    outcome.did_its_job(),
                    outcome.threw(),
                    violation,
                    cx,
                );
            }
            // Only a handshake has errors for answers, and its text does not speak of them.
            Answer::SamplingError | Answer::ElicitationError if outcome.threw() => {
                let violation = after("the client answered with an error");
                cx.fail(Rule::RefusalMishandled, violation().breaking_no_row());
            }
            // It may not have needed the answer that is missing.
            Answer::Incomplete if !outcome.did_its_job() => {
                let violation = after("a retry that lacks an answer");
                weigh(Row::RoundsAskAgain, asks_again(), !outcome.went_on(), violation, cx);
            }
            Answer::WrongData => self.judge_wrong_data(outcome, asks_again(), cx),
            Answer::Malformed => {
                let violation = after("malformed `inputResponses`");
                // A tool's report of failure may be an exception that the SDK has caught.
                let is_noticed =
                    (exchange.error().is_some() && outcome.finds_fault()) || asks_again();
                let is_used = outcome.finished() && !outcome.equals(&self.declined);
                weigh(Row::RoundsValidateResponses, is_noticed, is_used, violation, cx);
            }
            _ => {}
        }
    }

    fn judge_proper(&mut self, outcome: &Outcome, cx: &mut Context) {
        let exchange = outcome.exchange;
        if outcome.went_on() {
            self.is_steady = outcome.equals(&self.accepted);
            self.accepted = Some(exchange.clone());
            self.accepted_answer.clone_from(&outcome.answer.text);
        } else if exchange.request.changes_state() {
            // What it makes may exist by now, so later failures say nothing of their answers.
            self.accepted = None;
        }
        let blames_retry = matches!(exchange.code(), Some(INVALID_PARAMS | INVALID_REQUEST))
            && outcome.says(&["state", "inputresponses", "input responses"]);
        if exchange.request.is_retry() && blames_retry {
            let violation = outcome.violation("a retry with all that it had asked for", cx.session);
            cx.fail(Rule::InputRetryRefused, violation.breaking_no_row());
        }
    }

    fn judge_wrong_data(&self, outcome: &Outcome, asks_again: bool, cx: &mut Context) {
        // Finishing as it does without an answer shows that the answer was not used.
        let is_refused = !outcome.finished()
            || outcome.equals(&self.declined)
            || outcome.says(COMPLAINTS)
            || outcome.says(outcome::FAULTS);
        let is_dropped =
            outcome.finished() && outcome.equals(&self.declined) && !outcome.equals(&self.accepted);
        let is_noticed = asks_again || is_dropped || outcome.finds_fault();
        let session = cx.session;
        let violation = || outcome.violation("form data that breaks its schema", session);
        weigh(Row::ElicitationValidateAnswers, is_noticed, !is_refused, violation, cx);
    }
}

/// For an outcome that may show neither that the row is kept nor that it is broken.
fn weigh(
    row: Row,
    is_kept: bool,
    is_broken: bool,
    violation: impl FnOnce() -> Violation,
    cx: &mut Context,
) {
    if is_kept || is_broken {
        cx.check(row, !is_broken, violation);
    } else {
        cx.pass_no_row(row.rule());
        cx.doubt(row);
    }
}
