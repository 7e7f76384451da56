//! Completion is served exactly when it is declared, and bad requests for it are refused.

use std::rc::Rc;

use super::expect_invalid_params;
use crate::codes::METHOD_NOT_FOUND;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::session::{Exchange, Kind, Legality, Observation};
use crate::verdict::{Context, Violation};

const METHOD: &str = "completion/complete";

/// One reference may have no completions where another has, so a refusal counts only if no
/// request at all was served.
#[derive(Default)]
pub struct Completion {
    served: bool,
    refusal: Option<(Rule, Violation)>,
}

impl Completion {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Exchange(exchange) if exchange.method() == METHOD => {
                self.reply(exchange, cx)
            }
            Observation::Ending(_) if !self.served => {
                if let Some((rule, violation)) = self.refusal.take() {
                    cx.fail(rule, violation);
                }
            }
            _ => {}
        }
    }

    fn reply(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let (catalog, params) = (&cx.session.catalog, exchange.request.params());
        let reference = params.field("ref");
        let prompt = reference.text("name").filter(|_| reference.field("type") == "ref/prompt");
        let is_listed = match prompt {
            Some(name) => catalog.has(Kind::Prompts, name),
            None => reference.text("uri").is_some_and(|uri| catalog.has(Kind::Templates, uri)),
        };
        let is_served = (self.served || cx.session.declares("completions"))
            && exchange.code() != Some(METHOD_NOT_FOUND);
        let rule = Rule::CompletionErrorMishandled;
        match exchange.request.legality() {
            Legality::Undeclared => self.undeclared(exchange, is_listed, cx),
            Legality::Legal if is_listed => self.declared(exchange, cx),
            Legality::Legal
                if is_served && prompt.is_some_and(|name| catalog.lacks(Kind::Prompts, name)) =>
            {
                expect_invalid_params(rule, exchange, "an unknown prompt", cx);
            }
            Legality::Legal if exchange.code() == Some(METHOD_NOT_FOUND) => {
                self.declared(exchange, cx);
            }
            Legality::BadParams if is_served && params.member("argument").is_none() => {
                expect_invalid_params(rule, exchange, "no argument", cx);
            }
            _ => {}
        }
    }

    fn declared(&mut self, exchange: &Exchange, cx: &mut Context) {
        if exchange.code() == Some(METHOD_NOT_FOUND) {
            self.refusal.get_or_insert_with(|| {
                let message = "`completions` is declared, but the method is not found";
                let violation = Violation::of_method(METHOD, message).in_reply(
                    exchange,
                    "/error/code",
                    "unknown",
                );
                (Rule::CompletionsNotServed, violation)
            });
        }
        if exchange.error().is_some() {
            return;
        }
        self.served = true;
        cx.pass(Rule::CompletionsNotServed);
        cx.pass(Rule::CompletionsUndeclared);
        let completion = exchange.result().field("completion");
        let count = completion.list("values").len() as i128;
        if let Some(total) = completion.field("total").integer().filter(|total| *total < count) {
            let violation = Violation::of_method(
                METHOD,
                format!("{count} values come with a total of {total}"),
            )
            .in_reply(exchange, "/result/completion/total", "less than was sent")
            .fix("Set total to the number of all matches, or leave it out.");
            cx.fail(Rule::CompletionResultInvalid, violation.at_most(Severity::Warning));
        }
    }

    fn undeclared(&mut self, exchange: &Exchange, is_listed: bool, cx: &mut Context) {
        if exchange.code() == Some(METHOD_NOT_FOUND) {
            cx.record_reaction("undeclared completion", || exchange.reaction());
            cx.pass(Rule::UnsupportedCompletionCode);
            cx.pass(Rule::CompletionsUndeclared);
        } else if !exchange.result().field("completion").list("values").is_empty() {
            self.served = true;
            let message = "the server suggested values, though it does not declare `completions`";
            let violation = Violation::of_method(METHOD, message);
            let violation =
                violation.in_reply(exchange, "/result/completion/values", "no host asks for these");
            cx.fail(Rule::CompletionsUndeclared, violation);
        } else if is_listed {
            cx.record_reaction("undeclared completion", || exchange.reaction());
            self.refusal.get_or_insert_with(|| {
                let message = format!(
                    "`completions` is not declared, and a request got {}",
                    exchange.reaction()
                );
                let violation =
                    Violation::of_method(METHOD, message).expecting(exchange, METHOD_NOT_FOUND);
                (Rule::UnsupportedCompletionCode, violation)
            });
        }
    }
}
