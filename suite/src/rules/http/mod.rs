//! The HTTP transports. What a response should be follows from the request's own head and body.

mod disconnects;
mod headers;
mod lost;
mod old_sse;
mod origin;
mod posts;
mod sessions;
mod streams;
mod turned_away;

pub use sessions::compare;

use super::{Watcher, with_memory};
use crate::http::LAST_EVENT_ID;
use crate::json::JsonExt;
use crate::report::{Excerpt, Source, TransportKind};
use crate::session::{
    Deviation, HttpObservation, Observation, Outcome, Purpose, Sent, Session, Transfer, curl,
};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

pub fn watchers() -> [Watcher; 7] {
    [
        with_memory(posts::Posts::watch),
        with_memory(sessions::Sessions::watch),
        with_memory(streams::Streams::watch),
        with_memory(headers::Headers::watch),
        with_memory(old_sse::OldSse::watch),
        with_memory(disconnects::Disconnects::watch),
        Box::new(origin::watch),
    ]
}

/// A request under judgement.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub sent: &'a Sent,
    pub transfer: &'a Transfer,
    pub session: &'a Session,
}

impl<'a> Case<'a> {
    pub fn new(sent: &'a Sent, session: &'a Session) -> Option<Self> {
        Some(Self { sent, transfer: sent.http.as_ref()?, session })
    }

    pub fn of<'s: 'a, 'c: 'a>(
        seen: &Observation<'s>,
        cx: &Context<'c>,
    ) -> Option<(Self, &'a HttpObservation<'a>)> {
        let Observation::Http(sent, what) = *seen else { return None };
        Some((Self::new(sent, cx.session)?, what))
    }

    pub fn status(self) -> u16 {
        self.transfer.status()
    }

    /// Whether it got what it asked for. A refusal may come with status 200.
    pub fn is_granted(self, outcome: &Outcome) -> bool {
        let wants_stream = self.transfer.purpose == Purpose::Listen;
        self.transfer.is_served() && outcome.code.is_none() && (self.has_stream() || !wants_stream)
    }

    /// Whether it was granted, with a message to show for it.
    pub fn has_result(self, outcome: &Outcome) -> bool {
        self.is_granted(outcome) && outcome.messages > 0 && outcome.unanswered.is_none()
    }

    /// Whether both ask for the same thing, whatever their heads.
    pub fn is_like(self, other: &Sent) -> bool {
        let names = |key| self.sent.params().field(key) == other.params().field(key);
        other.http.as_ref().is_some_and(|it| it.purpose == self.transfer.purpose)
            && other.method() == self.sent.method()
            && ["name", "uri", "taskId"].into_iter().all(names)
    }

    /// The latest request like this one that had a host's head, and has had its response.
    pub fn ordinary(self) -> Option<&'a Sent> {
        let is_ordinary = |it: &Transfer| it.deviation.is_none() && it.status() != 0;
        let mut earlier = self.session.history.iter().rev().map(|sent| &**sent);
        earlier.find(|sent| sent.http.as_deref().is_some_and(is_ordinary) && self.is_like(sent))
    }

    /// Whether a request with an unusual head failed for a reason that says nothing of that head:
    /// the server was out of reach, or gives the same error to a host.
    pub fn failed_anyway(self, outcome: &Outcome) -> bool {
        let fails_alike = |sent: &Sent| match outcome.code {
            Some(code) => sent.reply().field("error").field("code").integer() == Some(code),
            None => {
                self.status() >= 400
                    && sent.http.as_ref().is_some_and(|it| it.status() == self.status())
            }
        };
        match self.status() {
            300..400 | 502..=504 => true,
            // The server took the DELETE, so if all fails now, that is what broke it.
            500 if self.transfer.deviation == Some(Deviation::EndedSession) => false,
            _ => self.ordinary().is_some_and(fails_alike),
        }
    }

    /// Whether it is a POST, and so not a GET or DELETE, which a server need not have.
    pub fn is_post(self) -> bool {
        self.transfer.purpose == Purpose::Message
    }

    /// Whether a GET or DELETE has been told that the server has no such method.
    pub fn lacks_method(self) -> bool {
        !self.is_post() && self.status() == 405
    }

    pub fn has_stream(self) -> bool {
        self.transfer.has_stream()
    }

    pub fn is_streamable(self) -> bool {
        self.session.config.transport == TransportKind::StreamableHttp
    }

    /// A fault that shows the request, with the header `asked` marked, and the response, with
    /// `answered` marked: a header, or `HTTP` for the status.
    pub fn violation(
        self,
        subject: Subject,
        message: impl Into<String>,
        asked: &str,
        answered: &str,
        label: &str,
    ) -> Violation {
        let violation =
            Violation { repeat: curl(self.sent, self.session), ..Violation::new(subject, message) };
        violation
            .showing(self.sent.request_excerpts(self.session, asked))
            .showing(self.transfer.response_excerpts(answered, label))
    }

    /// A fault of the server as a whole, with nothing marked.
    pub fn server_violation(self, message: impl Into<String>) -> Violation {
        self.violation(Subject::Server, message, "", "", "")
    }

    /// A fault whose status should have been `expected`, because of the header `asked`.
    pub fn wrong_status(
        self,
        subject: Subject,
        what: &str,
        asked: &str,
        expected: &str,
    ) -> Violation {
        let message = format!("{what} got HTTP {}", self.status());
        self.violation(subject, message, asked, "HTTP", &format!("expected {expected}"))
    }
}

/// A fault that shows `bytes` in place of the start of the body.
fn showing(case: Case, message: &str, bytes: &[u8]) -> Violation {
    let mut violation = case.violation(Subject::Server, message, LAST_EVENT_ID, "", "");
    violation.evidence.pop();
    violation.showing([Excerpt::new(Source::Received, bytes)])
}
