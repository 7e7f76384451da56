//! A feature that is named as in the official conformance suite does what that suite expects.

use std::rc::Rc;

use serde_json::Value;

use super::questions::offers_everything;
use crate::client::META_LOG_LEVEL;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::reference::{REFERENCES, Reference, unmet};
use crate::report::Severity;
use crate::session::{Answer, Exchange, Message, Observation, Sent, Session};
use crate::verdict::{Context, Violation};

const QUESTIONS_KEPT: usize = 16;

#[derive(Default)]
pub struct References {
    running: Option<Use>,
    /// The client has asked for log messages of every level.
    logs_everything: bool,
}

/// One use of a reference feature, over all its rounds.
struct Use {
    reference: &'static Reference,
    request: Rc<Sent>,
    rounds: Vec<Rc<Exchange>>,
    questions: Vec<Rc<Message>>,
    logs: usize,
    progress: usize,
}

impl References {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match (observation, &mut self.running) {
            (Observation::Sent(sent), _) if sent.method() == "logging/setLevel" => {
                self.logs_everything = sent.params().field("level") == "debug";
            }
            (Observation::Sent(sent), _) if sent.is_work() => self.begin(sent, cx.session),
            // What a feature does after a refusal is its own affair.
            (Observation::Sent(sent), Some(_)) if sent.message.is_reply() => {
                let action = sent.message.value().field("result").text("action");
                if sent.message.value().member("error").is_some()
                    || action.is_some_and(|action| action != "accept")
                {
                    self.running = None;
                }
            }
            (Observation::ServerInitiated(call), Some(running)) => match call.method() {
                "notifications/message" => running.logs += 1,
                "notifications/progress" => running.progress += 1,
                _ if running.questions.len() < QUESTIONS_KEPT => {
                    running.questions.push(Rc::clone(call));
                }
                _ => {}
            },
            (Observation::Exchange(exchange), Some(running))
                if Rc::ptr_eq(&exchange.request, &running.request) =>
            {
                let shortfall = running.shortfall(exchange, self.logs_everything, cx.session);
                let reference = running.reference;
                if shortfall.is_none() && exchange.asks_for_input() {
                    return running.rounds.push(Rc::clone(exchange));
                }
                self.running = None;
                judge(reference, exchange, shortfall, cx);
            }
            _ => {}
        }
    }

    fn begin(&mut self, sent: &Rc<Sent>, session: &Session) {
        let earlier = self.running.take();
        let is_named = sent.target().1.as_str().is_some_and(|name| name.starts_with("test"));
        if !is_named || !sent.is_legal() {
            return;
        }
        if sent.is_retry() {
            let continues = |earlier: &Use| {
                earlier.rounds.last().is_some_and(|round| {
                    round.request.repeats(sent)
                        && round.result().field("requestState")
                            == sent.params().field("requestState")
                        && Answer::in_retry(sent, session) == Some(Answer::Proper)
                })
            };
            self.running =
                earlier.filter(continues).map(|earlier| Use { request: sent.clone(), ..earlier });
            return;
        }
        let offered = session.client_capabilities(Some(sent));
        let is_expected = |reference: &&Reference| {
            reference.is_used_by(sent)
                && reference.is_offered(session)
                && match &reference.capabilities {
                    Some(expected) => offered == expected,
                    None => offers_everything(offered, session.revision),
                }
        };
        self.running = REFERENCES.iter().find(is_expected).map(|reference| Use {
            reference,
            request: sent.clone(),
            rounds: Vec::new(),
            questions: Vec::new(),
            logs: 0,
            progress: 0,
        });
    }
}

impl Use {
    /// How this reply, and what came before it, falls short of the feature's purpose.
    fn shortfall(&self, exchange: &Exchange, logs: bool, session: &Session) -> Option<String> {
        let Self { reference, request, rounds, .. } = self;
        let stateless = session.revision.is_stateless();
        if let Some(patterns) = reference.asks.get(rounds.len()) {
            let questions: Value = if stateless {
                exchange.input_requests().map(|(_, request)| request.clone()).collect()
            } else {
                self.questions.iter().map(|call| call.value().clone()).collect()
            };
            if stateless && !exchange.asks_for_input() {
                return Some(format!("gave {} without asking", exchange.reaction()));
            }
            let patterns = Value::from(patterns.clone());
            if let Some(part) = unmet(&patterns, &questions) {
                let first = questions.get(0).and_then(|question| unmet(part, question));
                return Some(format!("asked for nothing like {}", first.unwrap_or(part).brief()));
            }
            let state = |round: &Exchange| round.result().member("requestState").cloned();
            if reference.stateful && state(exchange) == rounds.last().and_then(|last| state(last)) {
                return Some("gave no new `requestState`".to_owned());
            }
            if stateless {
                return None;
            }
        }
        let logs = logs || request.message.meta(META_LOG_LEVEL) == "debug";
        if logs && self.logs < reference.logs {
            return Some(format!("logged {}", self.logs));
        }
        if !request.message.meta("progressToken").is_null() && self.progress < reference.progress {
            return Some(format!("reported it {} times", self.progress));
        }
        let part = unmet(&reference.reply, exchange.reply.value())?;
        Some(format!("gave {} with nothing like {}", exchange.reaction(), part.brief()))
    }
}

fn judge(reference: &Reference, exchange: &Exchange, shortfall: Option<String>, cx: &mut Context) {
    let Some(shortfall) = shortfall else { return cx.pass(Rule::ReferenceFeatureWrong) };
    let message = format!("by its name it is meant to {}, but it {shortfall}", reference.purpose);
    let violation = Violation::of(exchange, cx.session, message);
    let violation =
        violation.showing([exchange.request.message.excerpt(), exchange.reply.excerpt()]);
    // One such name may be chance.
    let offered = REFERENCES.iter().filter(|other| other.is_offered(cx.session)).count();
    let bound = if offered > 1 { Severity::Warning } else { Severity::Advice };
    cx.fail(Rule::ReferenceFeatureWrong, violation.at_most(bound));
}
