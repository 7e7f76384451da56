//! Rounds of input, and what kind of answer the client gave, derived from the messages alone.

use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;

use super::{Exchange, Legality, Message, Sent, Session};
use crate::client::{ELICITATION, ROOTS};
use crate::json::JsonExt;
use crate::recent::Recent;
use crate::schema::Validity;

const ROUNDS_KEPT: usize = 64;

/// The latest exchanges of multi-round requests, oldest first.
#[derive(Default)]
pub struct Rounds {
    /// Those with an `input_required` result.
    pub asked: VecDeque<Rc<Exchange>>,
    /// The legal retries, whatever became of them.
    pub retried: VecDeque<Rc<Exchange>>,
}

impl Rounds {
    /// Whether the session may have had rounds that are no longer kept.
    pub fn has_forgotten(&self) -> bool {
        self.asked.len() == ROUNDS_KEPT
    }

    pub(super) fn note_reply(&mut self, exchange: &Rc<Exchange>) {
        if exchange.asks_for_input() {
            self.asked.remember(exchange.clone(), ROUNDS_KEPT);
        }
        if exchange.request.is_retry() && exchange.request.is_legal() {
            self.retried.remember(exchange.clone(), ROUNDS_KEPT);
        }
    }
}

/// How the client took up what it was asked, from the best way to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Proper,
    /// Proper, with answers that nobody asked for.
    Padded,
    NoRoots,
    /// An error in place of roots, a sample or a form.
    RootsError,
    SamplingError,
    ElicitationError,
    Declined,
    Cancelled,
    Incomplete,
    /// Form data that breaks the requested schema.
    WrongData,
    Malformed,
    /// With the state of other work.
    ForeignState,
    AlteredState,
}

impl Answer {
    pub fn is_permitted(self) -> bool {
        self < Self::Incomplete
    }

    /// `None` if the session has no earlier round that the retry could belong to. The client may
    /// have got its questions from another process.
    pub fn in_retry(retry: &Sent, session: &Session) -> Option<Self> {
        let answer = Self::in_message(&retry.message, retry.serial, session)?;
        let is_malformed = retry.legality() == Legality::BadParams;
        Some(if is_malformed { answer.max(Self::Malformed) } else { answer })
    }

    /// Of several mistakes the gravest counts.
    pub(super) fn in_message(retry: &Message, serial: u64, session: &Session) -> Option<Self> {
        let earlier = || session.rounds.asked.iter().filter(|round| round.request.serial < serial);
        let is_own = |round: &&Rc<Exchange>| round.request.message.repeats(retry);
        let state = retry.params().field("requestState");
        let has_state = |round: &&Rc<Exchange>| round.result().field("requestState") == state;
        let Some(round) = earlier().filter(is_own).rfind(has_state) else {
            earlier().find(is_own)?;
            let is_foreign = !state.is_null() && earlier().any(|round| has_state(&round));
            return Some(if is_foreign { Self::ForeignState } else { Self::AlteredState });
        };
        let answers = retry.params().field("inputResponses");
        let each = round.input_requests().map(|(key, request)| match answers.member(key) {
            Some(answer) => Self::to(request, Some(answer), session),
            None => Self::Incomplete,
        });
        let given = answers.as_object().map_or(0, |answers| answers.len());
        let is_padded = given > round.input_requests().count();
        Some(each.fold(if is_padded { Self::Padded } else { Self::Proper }, Self::max))
    }

    /// `result` answers one request of the server, and is `None` for an error.
    pub fn to(request: &Value, result: Option<&Value>, session: &Session) -> Self {
        match (request.text("method").unwrap_or_default(), result) {
            (ROOTS, None) => Self::RootsError,
            (ELICITATION, None) => Self::ElicitationError,
            (_, None) => Self::SamplingError,
            (ROOTS, Some(result)) if result.list("roots").is_empty() => Self::NoRoots,
            (ELICITATION, Some(result)) => match result.text("action") {
                Some("decline") => Self::Declined,
                Some("cancel") => Self::Cancelled,
                _ if breaks_form(request.field("params"), result, session) => Self::WrongData,
                _ => Self::Proper,
            },
            _ => Self::Proper,
        }
    }
}

fn breaks_form(params: &Value, answer: &Value, session: &Session) -> bool {
    let Some(schema) = params.member("requestedSchema") else { return false };
    let schema = session.config.schemas.compile(schema, session.revision);
    let validity = schema.as_ref().as_ref().map(|schema| schema.check(answer.field("content")));
    matches!(validity, Ok(Validity::Invalid(_)))
}

impl Message {
    /// Its method, and the name or URI that it addresses.
    pub fn target(&self) -> (&str, &Value) {
        let params = self.params();
        (self.method(), params.member("name").unwrap_or_else(|| params.field("uri")))
    }

    /// Whether both ask for the same work, whatever input and metadata they add.
    pub fn repeats(&self, other: &Self) -> bool {
        self.target() == other.target()
            && self.params().field("arguments") == other.params().field("arguments")
    }

    /// Whether it is a later round of a multi-round request.
    pub fn is_retry(&self) -> bool {
        ["inputResponses", "requestState"].iter().any(|key| self.params().member(key).is_some())
    }
}

impl Exchange {
    pub fn asks_for_input(&self) -> bool {
        self.result().field("resultType") == "input_required"
    }

    /// The keys and requests of an `input_required` result, or of a task that waits for input.
    pub fn input_requests(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.result().entries("inputRequests")
    }
}
