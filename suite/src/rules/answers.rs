//! What a server makes of the client's answers, and of a client that offers less.
//!
//! A tool may fail for reasons of its own, so most verdicts need the same work to have succeeded
//! with a proper answer.

use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;

use super::questions::Capability;
use super::rate_limit;
use crate::client::QUESTIONS;
use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, MISSING_CAPABILITY};
use crate::json::JsonExt;
use crate::ledger::{Checked, Row, Rule};
use crate::report::{Excerpt, Severity, TransportKind};
use crate::session::{Answer, Exchange, Message, Observation, Sent, ServerExchange, Session};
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
    /// Its first `input_required` result for a client that offered all that it asks for.
    first_round: Option<Rc<Exchange>>,
    /// In a handshake session: the open question, and the worst answer during the running request.
    question: Option<Rc<Message>>,
    answer: Option<(Answer, Excerpt)>,
    /// Its latest outcome that went on after a proper answer, and whether the one before was the same.
    accepted: Option<Rc<Exchange>>,
    is_steady: bool,
    declined: Option<Rc<Exchange>>,
    /// Whether it has heeded a user who declined, and one who dismissed the form.
    heeded: [bool; 2],
    /// How it refused a `requestState` that it had not issued.
    refused_state: Option<Rc<Exchange>>,
    /// Its latest start from a client that offered nothing.
    deprived: Option<Rc<Exchange>>,
}

/// What became of work after an answer of the client.
struct Outcome<'a> {
    exchange: &'a Rc<Exchange>,
    answer: Excerpt,
    text: String,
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
                repeated.for_each(|work| work.answer = None);
            }
            Observation::Exchange(exchange) if exchange.request.is_work() => {
                if exchange.asks_for_input() {
                    self.work_of(&exchange.request);
                }
                let repeated = |work: &&mut Work| work.request.repeats(&exchange.request);
                if let Some(work) = self.work.iter_mut().find(repeated) {
                    work.judge(exchange, cx)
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

impl Outcome<'_> {
    fn says(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.text.contains(word))
    }

    fn went_on(&self) -> bool {
        self.exchange.succeeded()
    }

    fn finished(&self) -> bool {
        self.went_on() && !self.exchange.asks_for_input()
    }

    fn threw(&self) -> bool {
        !self.went_on() && self.says(EXCEPTIONS)
    }

    fn broke(&self) -> bool {
        self.threw() || self.exchange.code() == Some(INTERNAL_ERROR)
    }

    /// Whether it asks once more for all that the retry left out or got wrong.
    fn asks_again(&self, session: &Session) -> bool {
        let retry = &self.exchange.request;
        let is_its_round = |round: &&Rc<Exchange>| {
            round.request.serial < retry.serial
                && round.request.repeats(retry)
                && round.result().field("requestState") == retry.params().field("requestState")
        };
        let Some(round) = session.rounds.asked.iter().rfind(is_its_round) else { return false };
        // The message of a form may now say what was wrong.
        fn gist(request: &Value) -> (&Value, &Value) {
            let params = request.field("params");
            (request.field("method"), params.member("requestedSchema").unwrap_or(params))
        }
        let mut open = round.input_requests().filter(|(key, request)| {
            let answer = retry.params().field("inputResponses").field(key);
            !answer.is_object() || !Answer::to(request, Some(answer), session).is_permitted()
        });
        self.exchange.asks_for_input()
            && open.all(|(_, old)| {
                self.exchange.input_requests().any(|(_, new)| gist(new) == gist(old))
            })
    }

    fn equals(&self, other: &Option<Rc<Exchange>>) -> bool {
        let content = |exchange: &'_ Exchange| {
            let result = exchange.result();
            (
                exchange.reaction(),
                [result.field("structuredContent"), result.field("inputRequests")]
                    .map(Value::clone),
            )
        };
        other
            .as_ref()
            .is_some_and(|it| text_of(it) == self.text && content(it) == content(self.exchange))
    }

    fn violation(&self, after: &str, session: &Session) -> Violation {
        let reaction = self.exchange.reaction();
        let outcome = if self.threw() { "an unhandled exception" } else { &reaction };
        Violation::of(self.exchange, session, format!("it gave {outcome} after {after}"))
            .showing([self.answer.clone(), self.exchange.reply.excerpt()])
    }
}

impl Work {
    fn judge(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let request = &exchange.request;
        let mut answer = self.answer.take().filter(|_| request.asked.get());
        if rate_limit::is_hit(exchange) {
            return;
        }
        if request.is_retry() {
            let kind = Answer::in_retry(request, cx.session);
            if exchange.succeeded() && has_shared_state(request, cx.session) {
                self.judge_foreign_state(exchange, cx);
            }
            answer = answer.or(kind.map(|kind| (kind, request.message.excerpt())));
        } else if cx.session.revision.is_stateless() && request.is_legal() {
            self.judge_start(exchange, cx);
        }
        if let Some((kind, answer)) = answer {
            self.judge_outcome(kind, &Outcome { exchange, answer, text: text_of(exchange) }, cx);
        }
    }

    fn judge_outcome(&mut self, kind: Answer, outcome: &Outcome, cx: &mut Context) {
        let (session, exchange) = (cx.session, outcome.exchange);
        let after = |what| move || outcome.violation(what, session);
        if kind == Answer::Declined {
            self.declined = Some(exchange.clone());
        }
        // A server that asks the same after a proper answer has not looked at this one.
        let asks_again = || outcome.asks_again(session) && !outcome.equals(&self.accepted);
        match kind {
            Answer::Proper => self.judge_proper(outcome, cx),
            Answer::AlteredState => self.judge_altered_state(outcome, cx),
            Answer::ForeignState => self.judge_foreign_state(exchange, cx),
            _ if self.accepted.is_none() => {}
            Answer::Padded => {
                let violation = after("a retry with one answer too many");
                let is_served =
                    outcome.equals(&self.accepted) || (outcome.finished() && !self.is_steady);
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
                    outcome.finished(),
                    outcome.broke(),
                    violation,
                    cx,
                );
            }
            Answer::RootsError => {
                let violation = after("an error for `roots/list`");
                weigh(
                    Row::RootsHandleUnavailable,
                    outcome.finished(),
                    outcome.threw(),
                    violation,
                    cx,
                );
            }
            Answer::Declined | Answer::Cancelled => self.judge_refusal(kind, outcome, cx),
            // Only a handshake has errors for answers, and its text does not speak of them.
            Answer::SamplingError | Answer::ElicitationError if outcome.threw() => {
                let violation = after("the client answered with an error");
                cx.fail(Rule::RefusalMishandled, violation().breaking_no_row());
            }
            // It may not have needed the answer that is missing.
            Answer::Incomplete if !outcome.finished() => {
                let violation = after("a retry that lacks an answer");
                weigh(Row::RoundsAskAgain, asks_again(), !outcome.went_on(), violation, cx);
            }
            Answer::WrongData => self.judge_wrong_data(outcome, asks_again(), cx),
            Answer::Malformed => {
                let violation = after("malformed `inputResponses`");
                // A tool's report of failure may be an exception that the SDK has caught.
                let is_noticed = (exchange.error().is_some() && !outcome.broke()) || asks_again();
                weigh(Row::RoundsValidateResponses, is_noticed, outcome.finished(), violation, cx);
            }
            _ => {}
        }
    }

    fn judge_proper(&mut self, outcome: &Outcome, cx: &mut Context) {
        let exchange = outcome.exchange;
        if outcome.went_on() {
            self.is_steady = outcome.equals(&self.accepted);
            self.accepted = Some(exchange.clone());
        }
        let blames_retry = matches!(exchange.code(), Some(INVALID_PARAMS | INVALID_REQUEST))
            && outcome.says(&["state", "inputresponses", "input responses"]);
        if exchange.request.is_retry() && blames_retry {
            let violation = outcome.violation("a retry with all that it had asked for", cx.session);
            cx.fail(Rule::InputRetryRefused, violation.breaking_no_row());
        }
    }

    /// A tool that replies as if the user had agreed may have gone on without them, or may have
    /// no need of the answer.
    fn judge_refusal(&mut self, kind: Answer, outcome: &Outcome, cx: &mut Context) {
        let (session, is_dismissed) = (cx.session, kind == Answer::Cancelled);
        let after = if is_dismissed { "the user dismissed the form" } else { "the user declined" };
        if outcome.broke() {
            return cx.fail(Rule::RefusalMishandled, outcome.violation(after, session));
        }
        if !outcome.equals(&self.accepted) {
            cx.pass_no_row(Rule::RefusalMishandled);
            cx.pass(Rule::RefusalIgnored);
            // A reply that is never the same differs after a refusal too.
            self.heeded[usize::from(is_dismissed)] = self.is_steady;
            if self.heeded == [true; 2] {
                cx.pass(Rule::RefusalMishandled);
            }
        } else if let Some(accepted) = self.accepted.as_ref().filter(|it| it.is_final())
            && self.requires_input(session)
        {
            let message = format!("it gave the same result after {after} as after they accepted");
            let evidence = [
                accepted.reply.excerpt(),
                outcome.answer.clone(),
                outcome.exchange.reply.excerpt(),
            ];
            let violation = Violation::of(outcome.exchange, session, message).showing(evidence);
            cx.fail(Rule::RefusalIgnored, violation);
            cx.doubt(Rule::RefusalMishandled);
        }
    }

    /// Whether it has a form that needs more than a tick or a choice. Our client's may mean no.
    fn requires_input(&self, session: &Session) -> bool {
        let own = session.server_requests.questions.iter();
        let asked = own.filter(|(cause, _)| cause.repeats(&self.request));
        let in_round = self.first_round.iter().flat_map(|round| round.input_requests());
        let mut requests = asked.map(|(_, it)| it.value()).chain(in_round.map(|(_, it)| it));
        requests.any(|request| {
            let form = request.field("params").field("requestedSchema");
            form.list("required").iter().filter_map(Value::as_str).any(|name| {
                let field = form.field("properties").field(name);
                field.field("type") != "boolean"
                    && ["enum", "oneOf", "default"].iter().all(|key| field.member(key).is_none())
            })
        })
    }

    fn judge_wrong_data(&self, outcome: &Outcome, asks_again: bool, cx: &mut Context) {
        // Finishing as it does without an answer shows that the answer was not used.
        let is_refused =
            !outcome.finished() || outcome.equals(&self.declined) || outcome.says(COMPLAINTS);
        let is_dropped =
            outcome.finished() && outcome.equals(&self.declined) && !outcome.equals(&self.accepted);
        let is_noticed = asks_again || is_dropped || !(outcome.went_on() || outcome.broke());
        let session = cx.session;
        let violation = || outcome.violation("form data that breaks its schema", session);
        weigh(Row::ElicitationValidateAnswers, is_noticed, !is_refused, violation, cx);
    }

    /// A state needs protection only if it decides something, which shows when the result changes
    /// with it.
    fn judge_altered_state(&mut self, outcome: &Outcome, cx: &mut Context) {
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
    fn judge_foreign_state(&self, exchange: &Exchange, cx: &mut Context) {
        if let Some(refusal) = self.refused_state.as_ref().filter(|_| !exchange.asks_for_input()) {
            // Any other failure may come of acting on the state.
            let is_refused = exchange.code() == Some(INVALID_PARAMS)
                || (exchange.code() != Some(INTERNAL_ERROR)
                    && exchange.complaint() == refusal.complaint());
            let violation = || {
                let message = "it accepted a `requestState` that it gave out for another request";
                let retry = &exchange.request.message;
                let state = retry.excerpt_at("/params/requestState", "of another request");
                Violation::of_server(message).showing([state, exchange.reply.excerpt()])
            };
            weigh(Row::RoundsStateReplayBounds, is_refused, exchange.succeeded(), violation, cx);
        }
    }

    /// Compares the starts of the same work by clients that declare more and less.
    fn judge_start(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let session = cx.session;
        let offer = session.client_capabilities(Some(&exchange.request));
        let lacking = |round: &Exchange| Capability::lacking_in(offer, round);
        let Some(capability) = self.first_round.as_deref().and_then(lacking) else {
            if exchange.asks_for_input() && self.first_round.is_none() {
                self.first_round = Some(exchange.clone());
            }
            return;
        };
        let (missing, oversteps) = (capability.name(), lacking(exchange).is_some());
        if !oversteps && exchange.code().is_none_or(|code| code == MISSING_CAPABILITY) {
            capability.judge(None, cx);
        }
        if offer.as_object().is_some_and(|offer| offer.is_empty())
            && let Some(earlier) = self.deprived.replace(exchange.clone())
        {
            cx.check(Rule::StateCarriedBetweenRequests, lacking(&earlier).is_some() == oversteps, || {
                let message = format!(
                    "of two equal requests without `{missing}`, only one was asked for it; the requests before them differed"
                );
                Violation::of_server(message).showing([earlier.reply.excerpt(), exchange.reply.excerpt()])
            });
        }
        let works = [&self.accepted, &self.declined].into_iter().flatten().any(|it| it.succeeded());
        if works && !exchange.succeeded() && exchange.code() != Some(MISSING_CAPABILITY) {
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

/// Whether the server has also given out the state of a retry for another tool, prompt or resource.
fn has_shared_state(retry: &Sent, session: &Session) -> bool {
    let state = retry.params().member("requestState");
    let mut others = session.rounds.asked.iter().filter(|it| it.request.target() != retry.target());
    state.is_some() && others.any(|round| round.result().member("requestState") == state)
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
        let has_worked = |other: &Rc<Exchange>| {
            other.request.repeats(&retry.request)
                && other.request.params().field("inputResponses") == params.field("inputResponses")
                && other.succeeded()
        };
        let round = all.iter().find_map(|other| {
            let is_witness =
                !std::ptr::eq(*other, session) && other.rounds.retried.iter().any(has_worked);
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
        let is_served = retry.failure().is_none();
        weigh(Row::LifecycleNoConnectionAffinity, is_served, !retry.succeeded(), violation, cx);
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
