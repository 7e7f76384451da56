//! The older HTTP+SSE: one stream, which names the endpoint for POSTs and carries all replies.

use super::{Case, showing};
use crate::http::Purpose;
use crate::judge::{Context, Fault, SERVER};
use crate::ledger::Rule;
use crate::session::{Ending, Moment, Seen};

#[derive(Default)]
pub struct OldSse {
    /// What is to blame, should the session never open.
    suspicion: Option<(Rule, Fault)>,
}

impl OldSse {
    pub fn watch(&mut self, seen: &Seen, cx: &mut Context) {
        match Case::of(seen, cx) {
            Some((case, moment)) if !case.is_streamable() && case.transfer.deviation.is_none() => {
                self.request(case, moment, cx);
            }
            _ if matches!(seen, Seen::Ending(Ending::Hung | Ending::Crashed(_)))
                && !cx.session.is_open() =>
            {
                self.suspicion.take().into_iter().for_each(|(rule, fault)| cx.fail(rule, fault));
            }
            _ => {}
        }
    }

    fn request(&mut self, case: Case, moment: &Moment, cx: &mut Context) {
        let Some(http) = &case.session.http else { return };
        match moment {
            Moment::Head if case.transfer.purpose == Purpose::Listen && http.endpoint.is_none() => {
                let fault = case.server_fault("the stream gave no `endpoint` event");
                self.suspicion = Some((Rule::SseEndpointInvalid, fault));
            }
            Moment::Event { event, .. } if event.kind == b"endpoint" => {
                self.suspicion = None;
                let data = event.data.as_deref().unwrap_or_default();
                if let Err(why) = http.address.endpoint(data) {
                    cx.fail(
                        Rule::SseEndpointInvalid,
                        showing(case, &format!("the `endpoint` event {why}"), data),
                    );
                }
            }
            Moment::Outcome(outcome)
                if case.sent.method() == "initialize" && case.sent.is_legal() =>
            {
                if memchr::memmem::find(outcome.body, b"\"result\"").is_some() {
                    let message = "the reply came in the response to the POST, and not as an event";
                    let fault = case
                        .server_fault(message)
                        .fix("Send each reply as a `message` event on the stream.");
                    self.suspicion = Some((Rule::HttpBodyNotProtocol, fault));
                }
                cx.check(Rule::SseEndpointInvalid, case.transfer.is_served(), || {
                    case.wrong_status(
                        SERVER,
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
