//! What a server makes of a user who declines or dismisses an elicitation.

use serde_json::Value;

use super::{Outcome, Work};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::names::words;
use crate::session::{Answer, Session};
use crate::verdict::{Context, Violation};

/// How a reply tells of a refusal. These only decide whether the row is earned, and blame nobody.
const REFUSALS: &[&str] =
    &["declin", "cancel", "dismiss", "refus", "reject", "abort", "denied", "skip", "取消", "拒绝"];
const NEGATIONS: &[&str] = &["no", "not", "nothing", "without"];

impl Work {
    /// A tool that replies as if the user had agreed may have gone on without them, or may have
    /// no need of the answer.
    pub(super) fn judge_refusal(&mut self, kind: Answer, outcome: &Outcome, cx: &mut Context) {
        let (session, is_dismissed) = (cx.session, kind == Answer::Cancelled);
        let is_told = self.tells_of_refusal(outcome) || outcome.asks_again(kind, session);
        if !is_told {
            cx.doubt(Rule::RefusalMishandled);
        }
        // Without an answer that works, the tool may be failing for a reason of its own.
        let Some(accepted) = self.accepted.clone() else { return };
        let after = if is_dismissed { "the user dismissed the form" } else { "the user declined" };
        if outcome.broke() {
            return cx.fail(Rule::RefusalMishandled, outcome.violation(after, session));
        }
        if !outcome.equals(&self.accepted) {
            cx.pass_no_row(Rule::RefusalMishandled);
            cx.pass(Rule::RefusalIgnored);
            // A reply that is never the same differs after a refusal too.
            self.heeded[usize::from(is_dismissed)] = self.is_steady && is_told;
            if self.heeded == [true; 2] {
                cx.pass(Rule::RefusalMishandled);
            }
        } else if accepted.is_final() && self.requires_input(session) {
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

    /// Any other text may be the usual one with an empty value in it, or an exception.
    fn tells_of_refusal(&self, outcome: &Outcome) -> bool {
        let said = words(&outcome.text);
        let is_negative = said.iter().any(|word| NEGATIONS.contains(&&**word));
        // An exception, too, says that something is "not" so.
        let is_usual = |word: &str| outcome.usual.as_ref().is_some_and(|it| it.contains(word));
        let refuses = REFUSALS.iter().any(|word| outcome.says(&[word]) && !is_usual(word));
        let tells = refuses || (is_negative && outcome.did_its_job());
        let given = words(&self.accepted_answer.to_lowercase());
        let mut usual = words(outcome.usual.as_deref().unwrap_or_default());
        usual.retain(|word| !given.contains(word));
        let is_usual_report = !usual.is_empty() && usual.iter().all(|word| said.contains(word));
        tells && !outcome.broke() && (!is_usual_report || outcome.equals(&self.accepted))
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
}
