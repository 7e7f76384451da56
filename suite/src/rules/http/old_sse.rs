//! The older HTTP+SSE: one stream, which names the endpoint for POSTs and carries all replies.

use super::{Case, showing, turned_away};
use crate::ledger::Row;
use crate::revision::Revision;
use crate::session::{Ending, HttpObservation, Observation, Purpose};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

#[derive(Default)]
pub struct OldSse {
    /// What is to blame, should the session never open.
    suspicion: Option<(Row, Violation)>,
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
                    .for_each(|(row, violation)| cx.fail(row, violation));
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
                self.suspicion = Some((Row::HttpSseEndpointEvent, violation));
            }
            HttpObservation::Event { event, .. } if event.kind == b"endpoint" => {
                self.suspicion = None;
                let data = event.data.as_deref().unwrap_or_default();
                let violation = |why| showing(case, &format!("the `endpoint` event {why}"), data);
                let problem = match http.address.endpoint(data) {
                    None => Some(violation("holds no URI")),
                    // The text allows it, but the SDKs' clients refuse it.
                    Some(url) if url.origin() != http.address.url.origin() => {
                        Some(violation("names another origin").breaking_no_row())
                    }
                    Some(_) => None,
                };
                match problem {
                    Some(violation) => cx.fail(Row::HttpSseEndpointEvent, violation),
                    None => cx.pass_once_served(Row::HttpSseEndpointEvent, case.sent, Control::Any),
                }
            }
            HttpObservation::Outcome(outcome)
                if case.sent.method() == "initialize"
                    && case.sent.is_legal()
                    && turned_away::reason(case).is_none() =>
            {
                if memchr::memmem::find(outcome.body, b"\"result\"").is_some() {
                    let message = "the reply came in the response to the POST, and not as an event";
                    let violation = case
                        .server_violation(message)
                        .fix("Send each reply as a `message` event on the stream.");
                    let is_first = case.session.revision == Revision::V20241105;
                    let row =
                        if is_first { Row::HttpSseMessageEvents } else { Row::HttpUtf8Messages };
                    self.suspicion = Some((row, violation));
                }
                // An endpoint that refuses this very greeting is there all the same.
                let is_there = case.transfer.is_served() || outcome.unanswered.is_none();
                cx.check_once_served(Row::HttpSseTwoEndpoints, case.sent, is_there, || {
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
