//! The older HTTP+SSE: one stream, which names the endpoint for POSTs and carries all replies.

use super::{Case, showing};
use crate::ledger::Rule;
use crate::session::{Ending, HttpObservation, Observation, Purpose};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

#[derive(Default)]
pub struct OldSse {
    /// What is to blame, should the session never open.
    suspicion: Option<(Rule, Violation)>,
}

impl OldSse {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        match Case::of(seen, cx) {
            Some((case, what)) if !case.is_streamable() && case.transfer.deviation.is_none() => {
                self.request(case, what, cx);
            }
            _ if matches!(seen, Observation::Ending(Ending::Hung | Ending::Crashed(_)))
                && !cx.session.is_open() =>
            {
                self.suspicion
                    .take()
                    .into_iter()
                    .for_each(|(rule, violation)| cx.fail(rule, violation));
            }
            _ => {}
        }
    }

    fn request(&mut self, case: Case, what: &HttpObservation, cx: &mut Context) {
        let Some(http) = &case.session.http else { return };
        match what {
            HttpObservation::Head
                if case.transfer.purpose == Purpose::Listen && http.endpoint.is_none() =>
            {
                let violation = case.server_violation("the stream gave no `endpoint` event");
                self.suspicion = Some((Rule::SseEndpointInvalid, violation));
            }
            HttpObservation::Event { event, .. } if event.kind == b"endpoint" => {
                self.suspicion = None;
                let data = event.data.as_deref().unwrap_or_default();
                if let Err(why) = http.address.endpoint(data) {
                    cx.fail(
                        Rule::SseEndpointInvalid,
                        showing(case, &format!("the `endpoint` event {why}"), data),
                    );
                }
            }
            HttpObservation::Outcome(outcome)
                if case.sent.method() == "initialize" && case.sent.is_legal() =>
            {
                if memchr::memmem::find(outcome.body, b"\"result\"").is_some() {
                    let message = "the reply came in the response to the POST, and not as an event";
                    let violation = case
                        .server_violation(message)
                        .fix("Send each reply as a `message` event on the stream.");
                    self.suspicion = Some((Rule::HttpBodyNotProtocol, violation));
                }
                cx.check(Rule::SseEndpointInvalid, case.transfer.is_served(), || {
                    case.wrong_status(
                        Subject::Server,
                        "a POST to the endpoint that the stream named",
                        "",
                        "202",
                    )
                });
            }
            _ => {}
        }
    }
}
