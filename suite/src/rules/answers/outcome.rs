//! What became of work after an answer of the client, as far as its reply shows.

use std::rc::Rc;

use serde_json::Value;

use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS};
use crate::failure;
use crate::json::JsonExt;
use crate::report::Excerpt;
use crate::session::{Answer, Exchange, Session};
use crate::verdict::Violation;

/// How a reply says that an answer is at fault.
pub const FAULTS: &[&str] = &["valid", "wrong", "must", "expect", "mismatch", "无效"];

pub struct Outcome<'a> {
    pub exchange: &'a Rc<Exchange>,
    pub answer: Excerpt,
    pub text: String,
    /// The text after a proper answer.
    pub usual: Option<String>,
}

impl<'a> Outcome<'a> {
    /// `accepted` is what became of the same work after a proper answer.
    pub fn new(exchange: &'a Rc<Exchange>, answer: Excerpt, accepted: Option<&Exchange>) -> Self {
        Self { exchange, answer, text: text_of(exchange), usual: accepted.map(text_of) }
    }

    pub fn says(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.text.contains(word))
    }

    pub fn went_on(&self) -> bool {
        self.exchange.succeeded()
    }

    pub fn finished(&self) -> bool {
        self.went_on() && !self.exchange.asks_for_input()
    }

    pub fn did_its_job(&self) -> bool {
        let Exchange { request, .. } = &**self.exchange;
        self.finished() && failure::is_success(self.exchange.result(), request.params())
    }

    /// A handler that catches everything may pass the exception on as an ordinary result.
    pub fn threw(&self) -> bool {
        let is_unusual = || self.usual.as_ref().is_some_and(|it| !failure::names_exception(it));
        failure::names_exception(&self.text) && (!self.went_on() || is_unusual())
    }

    pub fn broke(&self) -> bool {
        self.threw() || self.exchange.code() == Some(INTERNAL_ERROR)
    }

    /// Whether it failed, and says that the answer is at fault. An exception does not.
    pub fn finds_fault(&self) -> bool {
        let says_so = self.exchange.code() == Some(INVALID_PARAMS) || self.says(FAULTS);
        says_so && !self.went_on() && !self.broke()
    }

    /// Whether it asks once more for all that the retry left out or got wrong. If the `worst`
    /// answer was a refusal, that counts too.
    pub fn asks_again(&self, worst: Answer, session: &Session) -> bool {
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
            !answer.is_object()
                || Answer::to(request, Some(answer), session) >= worst.min(Answer::Incomplete)
        });
        self.exchange.asks_for_input()
            && open.all(|(_, old)| {
                self.exchange.input_requests().any(|(_, new)| gist(new) == gist(old))
            })
    }

    pub fn equals(&self, other: &Option<Rc<Exchange>>) -> bool {
        other.as_ref().is_some_and(|other| are_alike(other, self.exchange))
    }

    /// Whether it has the same words, apart from those with a digit, such as ids and times.
    pub fn resembles(&self, other: &Option<Rc<Exchange>>) -> bool {
        fn words(text: &str) -> impl Iterator<Item = &str> {
            text.split_whitespace().filter(|word| !word.contains(char::is_numeric))
        }
        other.as_ref().is_some_and(|other| words(&text_of(other)).eq(words(&self.text)))
    }

    pub fn violation(&self, after: &str, session: &Session) -> Violation {
        let reaction = self.exchange.reaction();
        let outcome = if self.threw() { "an unhandled exception" } else { &reaction };
        Violation::of(self.exchange, session, format!("it gave {outcome} after {after}"))
            .showing([self.answer.clone(), self.exchange.reply.excerpt()])
    }
}

pub fn are_alike(one: &Exchange, other: &Exchange) -> bool {
    let has_same = |key: &&str| one.result().field(key) == other.result().field(key);
    one.reaction() == other.reaction()
        && ["structuredContent", "inputRequests"].iter().all(has_same)
        && text_of(one) == text_of(other)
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
