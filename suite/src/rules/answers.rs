//! What a server makes of the client's answers, and of a client that offers less.
//!
//! A tool may fail for reasons of its own, so most verdicts need the same work to have succeeded
//! with a proper answer.

use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;

use super::questions::{lacks, undeclared};
use super::rounds::{Retry, input_requests};
use crate::client::QUESTIONS;
use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, MISSING_CAPABILITY};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::{Excerpt, Severity};
use crate::session::{Exchange, Message, Observation, Sent, ServerExchange};
use crate::verdict::{Context, Violation};

const WORK_KEPT: usize = 64;
/// What Python, JavaScript, Go, Java and Rust say when code reads what is not there.
const EXCEPTIONS: &[&str] = &[
    "nonetype",
    "keyerror",
    "indexerror",
    "attributeerror",
    "typeerror",
    "traceback",
    "out of range",
    "out of bounds",
    "has no attribute",
    "cannot read propert",
    "cannot destructure",
    "nil pointer",
    "nullpointer",
    "panicked",
];
const COMPLAINTS: &[&str] = &[
    "valid", "error", "fail", "wrong", "must", "expect", "mismatch", "not ", "no ", "cannot",
    "declin", "cancel", "reject", "无效", "错误", "失败",
];

#[derive(Default)]
pub struct Answers {
    work: VecDeque<Work>,
}

/// What is known of one piece of work that asks the client for something.
struct Work {
    request: Rc<Sent>,
    /// Its latest `input_required` result, and the latest to a request that was no retry.
    round: Option<Rc<Exchange>>,
    first_round: Option<Rc<Exchange>>,
    /// In a handshake session: the open question, and the worst answer during the running request.
    question: Option<Rc<Message>>,
    answer: Option<(Retry, Excerpt)>,
    /// It went on after a proper answer.
    served: bool,
    /// It refused a `requestState` that it had not issued.
    checks_state: bool,
    declined: Option<Rc<Exchange>>,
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
            Observation::Exchange(exchange) if exchange.request.is_work() => {
                if exchange.asks_for_input() {
                    self.work_of(&exchange.request);
                }
                let state = exchange.request.params().member("requestState");
                let is_foreign = state.is_some()
                    && self.work.iter().any(|work| {
                        work.request.target() != exchange.request.target()
                            && work
                                .round
                                .as_ref()
                                .is_some_and(|round| round.result().member("requestState") == state)
                    });
                let repeated = |work: &&mut Work| work.request.repeats(&exchange.request);
                if let Some(work) = self.work.iter_mut().find(repeated) {
                    if is_foreign && work.checks_state {
                        judge_foreign_state(exchange, cx)
                    } else {
                        work.judge(exchange, cx)
                    }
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
                round: None,
                first_round: None,
                question: None,
                answer: None,
                served: false,
                checks_state: false,
                declined: None,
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
                let kind = Retry::of_answer(question.value(), result, cx.session);
                if work.answer.as_ref().is_none_or(|(worst, _)| kind > *worst) {
                    work.answer = Some((kind, answer.excerpt()));
                }
            }
        }
    }
}

impl Work {
    fn judge(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let request = &exchange.request;
        if let Some((kind, answer)) = self.answer.take()
            && request.asked.get()
        {
            self.judge_outcome(kind, answer, exchange, cx);
        } else if let Some(round) = self.round.clone()
            && request.is_retry()
        {
            let kind = Retry::of(&round, request, cx.session);
            self.judge_outcome(kind, request.message.excerpt(), exchange, cx);
        } else if cx.session.revision.is_stateless() && request.is_legal() {
            self.judge_start(exchange, cx);
        }
        if exchange.asks_for_input() {
            self.round = Some(exchange.clone());
        }
    }

    fn judge_outcome(
        &mut self,
        kind: Retry,
        answer: Excerpt,
        exchange: &Rc<Exchange>,
        cx: &mut Context,
    ) {
        let (went_on, reaction) = (exchange.succeeded(), exchange.reaction());
        let text = text_of(exchange);
        let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let threw = !went_on && says(EXCEPTIONS);
        let broke = threw || exchange.code() == Some(INTERNAL_ERROR);
        let finished = went_on && !exchange.asks_for_input();
        // Finishing as it does without an answer shows that the answer was not used.
        let as_if_declined = self.declined.as_ref().is_some_and(|other| text_of(other) == text);
        let used_it = finished && !as_if_declined && !says(COMPLAINTS);
        let (rule, holds, after) = match kind {
            Retry::Proper => {
                self.served |= went_on;
                let blames_retry =
                    matches!(exchange.code(), Some(INVALID_PARAMS | INVALID_REQUEST))
                        && says(&["state", "inputresponses", "input responses"]);
                if !exchange.request.is_retry() || !(went_on || blames_retry) {
                    return;
                }
                (Rule::InputRetryRefused, went_on, "a retry with all that it had asked for")
            }
            _ if !self.served => return,
            Retry::Padded => (Rule::InputRetryRefused, went_on, "a retry with one answer too many"),
            Retry::NoRoots => (Rule::RootsFailureMishandled, !broke, "an empty list of roots"),
            Retry::RootsError => {
                (Rule::RootsFailureMishandled, !threw, "an error for `roots/list`")
            }
            Retry::Declined => {
                self.declined = Some(exchange.clone());
                (Rule::RefusalMishandled, !broke, "the user declined")
            }
            Retry::Cancelled => (Rule::RefusalMishandled, !broke, "the user dismissed the form"),
            Retry::Error => (Rule::RefusalMishandled, !threw, "the client answered with an error"),
            Retry::Incomplete => {
                (Rule::MissingInputNotRequestedAgain, went_on, "a retry that lacks an answer")
            }
            Retry::WrongData => {
                (Rule::InvalidInputResponseAccepted, !used_it, "form data that breaks its schema")
            }
            Retry::Malformed => {
                (Rule::InvalidInputResponseAccepted, !finished, "malformed `inputResponses`")
            }
            Retry::AlteredState if went_on && !finished => return,
            Retry::AlteredState => {
                self.checks_state |= !went_on;
                (
                    Rule::AlteredRequestStateAccepted,
                    !finished,
                    "a `requestState` that it never issued",
                )
            }
        };
        let session = cx.session;
        cx.check(rule, holds, || {
            let outcome = if threw { "an unhandled exception" } else { &reaction };
            let violation =
                Violation::of(exchange, session, format!("it gave {outcome} after {after}"));
            violation.showing([answer, exchange.reply.excerpt()])
        });
    }

    /// Compares the starts of the same work by clients that declare more and less.
    fn judge_start(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let session = cx.session;
        let offered =
            |exchange: &'_ Exchange| session.client_capabilities(Some(&exchange.request)).clone();
        let offer = offered(exchange);
        let lacking = self.first_round.iter().flat_map(|round| input_requests(round));
        let Some(missing) = lacking.filter_map(|(_, request)| lacks(&offer, request)).next() else {
            if exchange.asks_for_input() && self.first_round.is_none() {
                self.first_round = Some(exchange.clone());
            }
            return;
        };
        if offer.as_object().is_some_and(|offer| offer.is_empty())
            && let Some(earlier) = self.deprived.replace(exchange.clone())
        {
            let oversteps = |exchange| undeclared(exchange, &offer).is_some();
            cx.check(Rule::StateCarriedBetweenRequests, oversteps(&earlier) == oversteps(exchange), || {
                let message = format!(
                    "of two equal requests without `{missing}`, only one was asked for it; the requests before them differed"
                );
                Violation::of_server(message).showing([earlier.reply.excerpt(), exchange.reply.excerpt()])
            });
        }
        if self.served && !exchange.succeeded() && exchange.code() != Some(MISSING_CAPABILITY) {
            let message = format!(
                "it works for a client with `{missing}`, and gives {} to one without",
                exchange.reaction()
            );
            let violation =
                Violation::of(exchange, session, message).expecting(exchange, MISSING_CAPABILITY);
            // A tool's own report of failure may count as doing without the capability.
            let bound =
                if exchange.error().is_some() { Severity::Error } else { Severity::Warning };
            cx.fail(Rule::MissingCapabilityErrorInvalid, violation.at_most(bound));
        }
    }
}

/// Only a server that checks its state can be seen to accept that of another request.
fn judge_foreign_state(exchange: &Exchange, cx: &mut Context) {
    if !exchange.asks_for_input() {
        cx.check(Rule::RequestStateUnbound, !exchange.succeeded(), || {
            let violation = Violation::of_server(
                "it accepted a `requestState` that it gave out for another request",
            );
            let state =
                exchange.request.message.excerpt_at("/params/requestState", "of another request");
            violation.showing([state, exchange.reply.excerpt()])
        });
    }
}

/// What a reply says in words, in lower case.
fn text_of(exchange: &Exchange) -> String {
    let result = exchange.result();
    let blocks = ["content", "contents"].iter().flat_map(|key| result.list(key));
    let blocks =
        blocks.chain(result.list("messages").iter().map(|message| message.field("content")));
    let texts = blocks.filter_map(|block| block.text("text"));
    let error = exchange.error().unwrap_or(&Value::Null);
    texts.chain(error.text("message")).collect::<Vec<_>>().join(" ").to_lowercase()
}
