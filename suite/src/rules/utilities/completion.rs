//! Completion is served exactly when it is declared, and bad requests for it are refused.

use std::rc::Rc;

use super::{expect_invalid_params, not_refused};
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Exchange, Kind, Legality, Observation};
use crate::verdict::{Context, Violation};

const METHOD: &str = "completion/complete";
const MOST_VALUES: i128 = 100;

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
        let row = Row::CompletionInvalidParamsCode;
        match exchange.request.legality() {
            Legality::Undeclared => self.undeclared(exchange, is_listed, cx),
            Legality::Legal if is_listed => self.declared(exchange, Severity::Error, cx),
            Legality::Legal
                if is_served && prompt.is_some_and(|name| catalog.lacks(Kind::Prompts, name)) =>
            {
                expect_invalid_params(row, exchange, "an unknown prompt", self.served, cx);
            }
            Legality::Legal if exchange.code() == Some(METHOD_NOT_FOUND) => {
                // The server may have completions only for what it lists.
                self.declared(exchange, Severity::Warning, cx);
            }
            Legality::BadParams if is_served && params.member("argument").is_none() => {
                expect_invalid_params(row, exchange, "no argument", self.served, cx);
                if exchange.error().is_none() {
                    cx.fail(Row::CompletionValidateInputs, not_refused(exchange, "no argument"));
                } else if self.served && exchange.code() == Some(INVALID_PARAMS) {
                    cx.pass(Row::CompletionValidateInputs);
                }
            }
            _ => {}
        }
    }

    fn declared(&mut self, exchange: &Exchange, bound: Severity, cx: &mut Context) {
        if exchange.code() == Some(METHOD_NOT_FOUND) {
            self.refusal.get_or_insert_with(|| {
                let message = "`completions` is declared, but the method is not found";
                let violation = Violation::of_method(METHOD, message).in_reply(
                    exchange,
                    "/error/code",
                    "unknown",
                );
                (Rule::CompletionsNotServed, violation.at_most(bound))
            });
        }
        if exchange.error().is_some() {
            return;
        }
        self.served = true;
        cx.pass(Rule::CompletionsNotServed);
        let completion = exchange.result().field("completion");
        if !completion.field("values").is_array() {
            return;
        }
        cx.pass(Rule::CompletionsUndeclared);
        let count = completion.list("values").len() as i128;
        let has_more = completion.field("hasMore") == true
            || completion.field("total").integer() > Some(MOST_VALUES);
        if count == MOST_VALUES || (0 < count && count < MOST_VALUES && has_more) {
            cx.pass(Rule::CompletionResultInvalid);
        }
        if let Some(total) = completion.field("total").integer().filter(|total| *total < count) {
            let violation = Violation::of_method(
                METHOD,
                format!("{count} values come with a total of {total}"),
            )
            .in_reply(exchange, "/result/completion/total", "less than was sent")
            .fix("Set total to the number of all matches, or leave it out.");
            cx.fail(Rule::CompletionResultInvalid, violation.breaking_no_row());
        }
    }

    fn undeclared(&mut self, exchange: &Exchange, is_listed: bool, cx: &mut Context) {
        if exchange.code() == Some(METHOD_NOT_FOUND) {
            cx.record_reaction("undeclared completion", || exchange.reaction());
            cx.pass(Rule::UnsupportedCompletionCode);
            if is_listed {
                cx.pass_no_row(Rule::CompletionsUndeclared);
            }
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
