//! One HTTP request with its response. What it is for, and what is unusual about it, follow from
//! its head.

use std::cell::{Ref, RefCell};
use std::ops::Range;

use serde_json::Value;

use super::{Deviation, HttpSession};
use crate::client::META_VERSION;
use crate::http::{
    ACCEPT, AUTHORIZATION, Address, CONTENT_TYPE, EVENT_STREAM, Headers, JSON, JSON_OR_STREAM,
    LAST_EVENT_ID, Overrides, Request, Response, SESSION_ID, VERSION, mirror,
};
use crate::json::JsonExt;
use crate::revision::Revision;
use crate::session::Session;
use crate::session::cell::{ReadOnlyCell, ReadOnlyOnce};
use crate::wire::TransportKind;

/// Bytes of a body that are kept as evidence: a little more than an excerpt shows.
const BODY_KEPT: usize = 420;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Message,
    /// A GET for the server's own messages.
    Listen,
    /// A GET that goes on with an earlier stream.
    Resume,
    EndSession,
    /// A request for another path.
    Document,
    Other,
}

impl Purpose {
    pub fn of(request: &Request) -> Self {
        match &*request.method {
            _ if request.path.is_some() => Self::Document,
            "POST" => Self::Message,
            "GET" if request.headers.get(LAST_EVENT_ID).is_some() => Self::Resume,
            "GET" => Self::Listen,
            "DELETE" => Self::EndSession,
            _ => Self::Other,
        }
    }
}

/// How the latest try of a request differs from the first, which was told that the session is
/// unknown.
#[derive(Clone, Copy, Debug)]
pub enum Retry {
    /// After this status.
    Unchanged(u16),
    /// With the names of its headers in lower case.
    LowerCase,
}

#[derive(Debug)]
pub struct Transfer {
    /// The head of its first try.
    pub request: Request,
    pub purpose: Purpose,
    /// How that head differs from a host's.
    pub overrides: Overrides,
    pub deviation: Option<Deviation>,
    /// It belongs to a session that the server ought to know.
    pub in_session: bool,
    /// The serial numbers of the messages whose replies belong in its response.
    pub span: Range<u64>,
    pub retry: ReadOnlyCell<Option<Retry>>,
    pub response: ReadOnlyOnce<Response>,
    /// The client closed the connection while it still had something to expect from it.
    pub closed_early: ReadOnlyCell<bool>,
    body: RefCell<Vec<u8>>,
}

impl Transfer {
    /// `own` are the serial numbers of `message` and its members.
    pub(in crate::session) fn new(
        request: Request,
        message: &Value,
        own: Range<u64>,
        session: &Session,
        http: &HttpSession,
    ) -> Self {
        let (purpose, headers) = (Purpose::of(&request), &request.headers);
        let proper = session.proper_headers(purpose, message);
        let in_session = match session.config.transport {
            TransportKind::Sse => purpose == Purpose::Message,
            _ => {
                !http.ended
                    && headers.get(SESSION_ID).is_some_and(|id| Some(id) == proper.get(SESSION_ID))
            }
        };
        let resumed = if purpose == Purpose::Resume { headers.get(LAST_EVENT_ID) } else { None };
        let mut transfer = Self {
            span: resumed.and_then(|id| http.event_ids.stream(id).cloned()).unwrap_or(own),
            overrides: differences(&request, &proper, &http.address),
            request,
            purpose,
            deviation: None,
            in_session,
            retry: ReadOnlyCell::default(),
            response: ReadOnlyOnce::new(),
            closed_early: ReadOnlyCell::default(),
            body: RefCell::default(),
        };
        transfer.deviation = Deviation::of(&transfer, &proper, session, http);
        // A server does well not to know one user's session when another names it.
        transfer.in_session &= transfer.deviation != Some(Deviation::OtherUser);
        transfer
    }

    pub fn method(&self) -> &str {
        &self.request.method
    }

    /// Zero until the response has begun.
    pub fn status(&self) -> u16 {
        self.response.get().map_or(0, |response| response.status)
    }

    pub fn is_served(&self) -> bool {
        self.response.get().is_some_and(Response::is_success)
    }

    pub fn has_stream(&self) -> bool {
        self.response.get().is_some_and(Response::is_stream)
    }

    /// Whether it only asks how the server takes a faulty head, so that the status says it all.
    pub fn only_tests_head(&self) -> bool {
        self.deviation.is_some() && self.purpose != Purpose::Message
    }

    pub fn response_header(&self, name: &str) -> Option<&str> {
        self.response.get()?.headers.get(name)
    }

    /// The start of the response's body.
    pub fn body(&self) -> Ref<'_, Vec<u8>> {
        self.body.borrow()
    }

    pub(super) fn keep_body(&self, bytes: &[u8]) {
        let mut kept = self.body.borrow_mut();
        let room = BODY_KEPT - kept.len();
        kept.extend(bytes.iter().take(room));
    }

    pub(super) fn note_retry(&self, status: u16, again: &Request) {
        let is_respelled = again.lower_case && !self.request.lower_case;
        self.retry.set(Some(if is_respelled {
            Retry::LowerCase
        } else {
            Retry::Unchanged(status)
        }));
    }
}

fn differences(request: &Request, proper: &Headers, address: &Address) -> Overrides {
    let changed = request.headers.0.iter().filter(|header| !proper.0.contains(header));
    let mut expected: Vec<&str> = proper.0.iter().map(|(name, _)| &**name).collect();
    if request.path.is_none() {
        expected.extend(address.given.iter().map(String::as_str));
        expected.extend(address.wants_token.then_some(AUTHORIZATION));
    }
    let is_missing = |name: &&str| {
        request.headers.get(name).is_none()
            && !request.given.iter().any(|given| given.eq_ignore_ascii_case(name))
    };
    let missing = expected.into_iter().filter(is_missing).map(|name| (name.to_owned(), None));
    Overrides {
        method: (request.method != "POST").then(|| request.method.clone()),
        path: request.path.clone(),
        headers: changed.cloned().map(|(name, value)| (name, Some(value))).chain(missing).collect(),
        close: false,
    }
}

impl Session {
    /// The headers that a host would now send with `message`, which may be `null`.
    pub fn proper_headers(&self, purpose: Purpose, message: &Value) -> Headers {
        let mut headers = Headers::default();
        match purpose {
            Purpose::Document => return Headers(vec![(ACCEPT.into(), JSON.into())]),
            Purpose::Listen | Purpose::Resume => headers.set(ACCEPT, Some(EVENT_STREAM)),
            Purpose::EndSession | Purpose::Other => headers.set(ACCEPT, Some(JSON_OR_STREAM)),
            Purpose::Message => {
                headers.set(CONTENT_TYPE, Some(JSON));
                headers.set(ACCEPT, Some(JSON_OR_STREAM));
            }
        }
        if self.config.transport == TransportKind::Sse {
            return headers;
        }
        let asked = message.field("params").field("_meta").text(META_VERSION);
        let revision = self.revision;
        if self.is_open() && !revision.is_stateless() {
            headers.set(VERSION, (revision >= Revision::V20250618).then_some(revision.as_str()));
            headers.set(SESSION_ID, self.http.as_ref().and_then(|http| http.session_id.as_deref()));
        } else if asked.is_some() || (self.is_open() && message.field("method") != "initialize") {
            let version = asked.filter(|asked| asked.bytes().all(|byte| byte.is_ascii_graphic()));
            headers.set(VERSION, Some(version.unwrap_or(Revision::NEWEST.as_str())));
            mirror::add(
                &mut headers,
                message,
                self.tool_called_by(message).map(|tool| &*tool.definition),
            );
        }
        headers
    }
}
