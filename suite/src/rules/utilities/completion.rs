//! Completion is served exactly when it is declared, and bad requests for it are refused.

use std::rc::Rc;

use super::not_refused;
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Exchange, Kind, Legality, Observation};
use crate::shape;
use crate::verdict::{Context, Control, Violation};

const METHOD: &str = "completion/complete";
const MOST_VALUES: i128 = 100;

#[derive(Clone, Copy, PartialEq)]
enum Mistake {
    UnknownPrompt,
    MissingMember,
    WrongValue,
}

/// Each row, with the mistakes that it is about.
const ROWS: [(Row, [Mistake; 2]); 2] = [
    (Row::CompletionInvalidParamsCode, [Mistake::UnknownPrompt, Mistake::MissingMember]),
    (Row::CompletionValidateInputs, [Mistake::MissingMember, Mistake::WrongValue]),
];

/// One reference may have no completions where another has, so a refusal counts only if no
/// request at all was served.
#[derive(Default)]
pub struct Completion {
    served: bool,
    refusal: Option<(Rule, Violation)>,
    /// The mistakes that have been refused as they should.
    refused: Vec<Mistake>,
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
            _ if observation.lost_request(cx.session).is_some_and(|it| it.method() == METHOD) => {
                cx.doubt(ROWS.map(|(row, _)| row));
                cx.doubt(Rule::UnsupportedCompletionCode);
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
        let is_unknown =
            |name| exchange.request.is_made_up(name) || catalog.lacks(Kind::Prompts, name);
        match exchange.request.legality() {
            Legality::Undeclared => self.undeclared(exchange, is_listed, cx),
            Legality::Legal if is_listed => self.declared(exchange, Severity::Error, cx),
            Legality::Legal if is_served && prompt.is_some_and(is_unknown) => {
                self.mistaken(Mistake::UnknownPrompt, "an unknown prompt", exchange, cx);
            }
            Legality::Legal if exchange.code() == Some(METHOD_NOT_FOUND) => {
                // The server may have completions only for what it lists.
                self.declared(exchange, Severity::Warning, cx);
            }
            Legality::BadParams if is_served => {
                let found = shape::client_call(METHOD, cx.session.revision, Some(params));
                let mut found =
                    found.iter().flatten().filter(|it| !it.pointer.starts_with("/_meta"));
                let Some(first) = found.next() else { return };
                let member = first.pointer.rsplit('/').next().unwrap_or_default();
                if first.is_missing() {
                    self.mistaken(Mistake::MissingMember, &format!("no {member}"), exchange, cx);
                } else {
                    let what = format!("a malformed {member}");
                    self.mistaken(Mistake::WrongValue, &what, exchange, cx);
                }
            }
            _ => {}
        }
    }

    fn mistaken(&mut self, mistake: Mistake, what: &str, exchange: &Exchange, cx: &mut Context) {
        cx.record_reaction(&format!("{METHOD} with {what}"), || exchange.reaction());
        let is_right = exchange.code() == Some(INVALID_PARAMS);
        if is_right && self.served && !self.refused.contains(&mistake) {
            self.refused.push(mistake);
        }
        for (row, mistakes) in ROWS.into_iter().filter(|(_, its)| its.contains(&mistake)) {
            if is_right && mistakes.iter().all(|it| self.refused.contains(it)) {
                cx.pass(row);
            } else if is_right {
                cx.pass_no_row(row);
            } else if row == Row::CompletionValidateInputs && exchange.error().is_some() {
                // The handler may only have tripped over it.
                cx.doubt(row);
            } else {
                cx.fail(row, not_refused(exchange, what));
            }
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
        if (1..=MOST_VALUES).contains(&count) && has_more {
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
            cx.pass_once_served(Rule::UnsupportedCompletionCode, &exchange.request, Control::Any);
            if is_listed {
                cx.pass_no_row(Rule::CompletionsUndeclared);
            }
        } else if !exchange.result().field("completion").list("values").is_empty() {
            self.served = true;
            cx.doubt(Rule::UnsupportedCompletionCode);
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
        } else {
            cx.doubt(Rule::UnsupportedCompletionCode);
        }
    }
}
