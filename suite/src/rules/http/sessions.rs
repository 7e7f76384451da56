//! Session ids: their form, what happens without one, and their end.

use std::collections::BTreeSet;

use super::{Case, turned_away};
use crate::http::SESSION_ID;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Deviation, HttpObservation, Observation, Outcome, Purpose, Retry, Session};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

/// Fewer characters than this cannot hold 64 random bits in any usual alphabet.
const SHORTEST_ID: usize = 11;

const ONE_EACH: &str = "Make a transport for each `initialize`, keep them by session id, and end \
                        only the one that a DELETE names.";

#[derive(Default)]
pub struct Sessions {
    /// A request has been served in the session.
    worked: bool,
    /// The methods that were refused without the id.
    requiring_id: BTreeSet<String>,
    /// What another client has done since this session last worked.
    neighbour: Option<Neighbour>,
    /// The client has asked to end the session, so requests that are under way may find it gone.
    is_ending: bool,
    /// That got 202, so it may take a while.
    ends_later: bool,
    /// That got 404, which is right if the session had ended by itself.
    denied_end: Option<Violation>,
}

#[derive(Clone, Copy)]
enum Neighbour {
    Came,
    Left,
}

impl Sessions {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        if let Observation::Sent(sent) = seen
            && let Some(transfer) = &sent.http
        {
            self.is_ending |= transfer.purpose == Purpose::EndSession && sent.is_legal();
        }
        let Some((case, what)) = Case::of(seen, cx) else { return };
        match what {
            HttpObservation::Head if case.transfer.purpose == Purpose::EndSession => {
                self.ends_later |= case.status() == 202;
                if case.transfer.is_served() && !case.transfer.in_session {
                    self.neighbour = Some(Neighbour::Left);
                }
            }
            HttpObservation::Head
                if case.sent.method() == "initialize" && !case.session.is_open() =>
            {
                issued(case, cx)
            }
            HttpObservation::Outcome(outcome) => match &case.transfer.deviation {
                Some(Deviation::NoSession) if case.sent.method() == "initialize" => {
                    self.neighbour(case, outcome, cx)
                }
                Some(_) if case.sent.method() == "initialize" && case.is_granted(outcome) => {
                    self.neighbour = Some(Neighbour::Came)
                }
                None if case.transfer.in_session => self.in_session(case, outcome, cx),
                Some(deviation)
                    if !matches!(case.status(), 0 | 401 | 403)
                        && !case.lacks_method()
                        && !case.failed_anyway(outcome) =>
                {
                    self.outside(case, deviation, outcome, cx);
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn in_session(&mut self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let transfer = case.transfer;
        cx.mark_applicable("session");
        let lost = |message: String| {
            let violation = case.violation(Subject::Server, message, SESSION_ID, "", "");
            violation.note(
                "The likely cause: several workers or instances, each with its own \
             sessions in memory.",
            )
        };
        match transfer.retry.get() {
            Some(Retry::LowerCase) if transfer.is_served() => {
                let message = "the session id is found only if the header's name is in lower case";
                cx.fail(
                    Row::HttpEndpointTakesPost,
                    case.violation(Subject::HeaderNames, message, SESSION_ID, "", ""),
                );
            }
            Some(Retry::Unchanged(status)) if transfer.is_served() => {
                let message = format!(
                    "the session was lost between requests: one got HTTP {status}, \
                     and was served when sent again unchanged"
                );
                cx.fail(Rule::SessionLost, lost(message));
            }
            _ if outcome.session_denied && self.is_ending => {}
            _ if outcome.session_denied && transfer.purpose == Purpose::Message => {
                if self.worked {
                    self.ended_early(case, cx);
                } else if case.session.is_open() {
                    let message = format!(
                        "the session was lost as soon as it was opened: each try of the next \
                         request got HTTP {}",
                        case.status()
                    );
                    cx.fail(Rule::SessionLost, lost(message).at_most(Severity::Warning));
                }
            }
            _ if transfer.is_served() => {
                self.neighbour = None;
                if let Some(violation) = self.denied_end.take() {
                    cx.fail(Rule::SessionDeleteFailed, violation);
                }
                cx.pass(Rule::SessionLost);
            }
            _ => {}
        }
        self.worked |= transfer.is_served() && outcome.messages > 0 || has_worked(case.session);
        if transfer.purpose == Purpose::EndSession && turned_away::reason(case).is_none() {
            self.end(case, outcome, cx);
        }
    }

    /// A server may end a session whenever it likes.
    fn ended_early(&self, case: Case, cx: &mut Context) {
        if case.status() != 404 && case.is_streamable() && case.sent.is_legal() {
            let what = "a request in a session that the server seems to have ended";
            let violation = case.wrong_status(Subject::UnknownSession, what, SESSION_ID, "404");
            cx.fail(Rule::EndedSessionStatus, violation.breaking_no_row());
        }
        let (message, severity) = match self.neighbour {
            Some(Neighbour::Came) => ("another client opened one", Severity::Advice),
            Some(Neighbour::Left) => ("another client ended its own", Severity::Warning),
            None => {
                return cx.note_gap(
                    "The server ended a session before we did, so some requests were not answered.",
                );
            }
        };
        let message = format!("the server ended a session when {message}");
        let violation = case.violation(Subject::Server, message, SESSION_ID, "", "");
        cx.fail(Rule::SessionLost, violation.fix(ONE_EACH).at_most(severity));
    }

    fn end(&mut self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let violation = || match outcome.broken {
            Some(why) => {
                case.server_violation(format!("ending the session got no complete response: {why}"))
            }
            None => case.wrong_status(Subject::Server, "ending the session", "", "200, 204 or 405"),
        };
        if outcome.session_denied && case.status() == 404 {
            self.denied_end = (!cx.has_failed(Rule::SessionLost)).then(violation);
        } else {
            cx.record_reaction("DELETE", || format!("HTTP {}", case.status()));
            let is_right = case.transfer.is_served() || case.status() == 405;
            cx.check(Rule::SessionDeleteFailed, is_right, violation);
        }
    }

    fn neighbour(&mut self, case: Case, outcome: &Outcome, cx: &mut Context) {
        self.neighbour = Some(Neighbour::Came);
        if case.status() != 0 && !case.is_granted(outcome) {
            // A server may limit its sessions. One that is only confused does not say so.
            let is_limit = case.status() == 409 || turned_away::reason(case).is_some();
            let what = "the handshake of a second client";
            let violation = case.wrong_status(Subject::SecondClient, what, "", "a session");
            let severity = if is_limit { Severity::Advice } else { Severity::Warning };
            cx.fail(
                Row::HttpEndpointTakesPost,
                violation.fix(ONE_EACH).at_most(severity).breaking_no_row(),
            );
        }
    }

    fn outside(&mut self, case: Case, deviation: &Deviation, outcome: &Outcome, cx: &mut Context) {
        let (status, served) = (case.status(), case.is_granted(outcome));
        let violation =
            |subject, what, expected| case.wrong_status(subject, what, SESSION_ID, expected);
        match deviation {
            Deviation::NoSession if !case.is_post() && (served || status == 400) => {}
            Deviation::NoSession if !case.is_post() => cx.doubt(Rule::MissingSessionStatus),
            Deviation::NoSession if case.sent.method() != "initialize" => {
                cx.record_reaction("request without a session id", || format!("HTTP {status}"));
                if !served {
                    self.requiring_id.insert(case.sent.method().to_owned());
                    cx.check_once_served(
                        Rule::MissingSessionStatus,
                        case.sent,
                        status == 400,
                        || violation(Subject::Server, "a request without the session id", "400"),
                    );
                }
            }
            Deviation::EndedSession if served && self.ends_later => {}
            // The server may say so of every session, ended or not.
            Deviation::EndedSession if status == 404 && !case.session.has_served => {}
            // Only a POST shows that a host would learn of the end.
            Deviation::EndedSession if !case.is_post() && status == 404 => {
                cx.pass_no_row(Rule::EndedSessionStatus)
            }
            // HTTP lets a DELETE that is repeated succeed again, and a GET may get a mere page.
            Deviation::EndedSession
                if case.transfer.purpose == Purpose::EndSession
                    || !case.is_post() && case.transfer.is_served() && !served =>
            {
                cx.doubt(Rule::EndedSessionStatus)
            }
            Deviation::EndedSession => {
                cx.record_reaction("request in an ended session", || format!("HTTP {status}"));
                cx.check(Rule::EndedSessionStatus, status == 404, || {
                    violation(
                        Subject::Server,
                        "a request in a session that DELETE had ended",
                        "404",
                    )
                });
            }
            // To the server, an id that it never issued is like one that it has forgotten.
            Deviation::UnknownSession if case.is_post() => {
                cx.record_reaction("request with an unknown session id", || {
                    format!("HTTP {status}")
                });
                if status >= 500 || (served && self.requiring_id.contains(case.sent.method())) {
                    let violation = violation(
                        Subject::UnknownSession,
                        "a request with an id that the server never issued",
                        "404",
                    );
                    cx.fail(Rule::EndedSessionStatus, violation.breaking_no_row());
                } else if !served && status != 404 {
                    cx.doubt(Rule::EndedSessionStatus);
                }
            }
            _ => {}
        }
    }
}

fn issued(case: Case, cx: &mut Context) {
    if !case.transfer.is_served() {
        return;
    }
    let Some(id) = case.transfer.response_header(SESSION_ID) else { return };
    cx.mark_applicable("session");
    let violation =
        |message: String, label| case.violation(Subject::Server, message, "", SESSION_ID, label);
    cx.check(
        Rule::SessionIdInvalid,
        !id.is_empty() && id.chars().all(|c| c.is_ascii_graphic()),
        || {
            violation(
                "the session id is not made of visible ASCII characters".into(),
                "only 0x21 to 0x7E",
            )
        },
    );
    if (1..SHORTEST_ID).contains(&id.len()) {
        cx.fail(
            Rule::SessionIdGuessable,
            violation("the session id is too short to be hard to guess".into(), ""),
        );
    }
}

/// Whether anything after the greeting has been answered.
fn has_worked(session: &Session) -> bool {
    session.opening.as_ref().is_some_and(|opening| session.has_read_past(opening.request.serial))
}

pub fn compare(all: &[&Session], cx: &mut Context) {
    // One session may end at once by chance, but no host can use a server on which all do.
    if !all.iter().any(|session| !session.revision.is_stateless() && has_worked(session)) {
        cx.revise(Rule::SessionLost, |violation| violation.at_most = None);
    }
    compare_ids(all, cx);
}

/// Ids that differ in few places come from a counter or a clock.
fn compare_ids(all: &[&Session], cx: &mut Context) {
    fn id(session: &Session) -> Option<&str> {
        session.http.as_ref()?.session_id.as_deref()
    }
    let session = cx.session;
    let case = session.opening.as_ref().and_then(|opening| Case::new(&opening.request, session));
    let (Some(own), Some(case)) = (id(session), case) else { return };
    for other in
        all.iter().filter(|other| !std::ptr::eq(**other, session)).filter_map(|other| id(other))
    {
        let differing = own.bytes().zip(other.bytes()).filter(|(a, b)| a != b).count()
            + own.len().abs_diff(other.len());
        let message = match differing {
            0 => "two sessions got the same id",
            1..8 => "the ids of two sessions differ in only a few characters",
            _ => {
                cx.pass_no_row(Rule::SessionIdGuessable);
                continue;
            }
        };
        let violation = case.violation(Subject::Server, message, "", SESSION_ID, "");
        cx.fail(Rule::SessionIdGuessable, violation);
    }
}
