//! What a server makes of a client that offers less than the work needs.

use std::rc::Rc;

use super::Work;
use super::outcome::are_alike;
use crate::codes::MISSING_CAPABILITY;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::rules::questions::Capability;
use crate::session::Exchange;
use crate::verdict::{Context, Violation};

impl Work {
    /// Compares the starts of the same work by clients that declare more and less.
    pub(super) fn judge_start(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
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
        // It may have no need to ask, since it has kept an earlier answer.
        let is_remembered = self.accepted.as_ref().is_some_and(|it| are_alike(it, exchange));
        if !oversteps
            && !is_remembered
            && exchange.code().is_none_or(|code| code == MISSING_CAPABILITY)
        {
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
