//! One HTTP request with its response. Its head follows from the message and the session.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::time::Duration;

use super::*;
use crate::client::META_VERSION;
use crate::report::TransportKind;
use crate::revision::Revision;
use crate::session::{Http, Message, Session, Tool};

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

#[derive(Debug)]
pub struct Transfer {
    pub purpose: Purpose,
    /// All but the user's own.
    pub headers: Headers,
    pub overrides: Overrides,
    pub deviation: Option<Deviation>,
    /// It belongs to a session that the server ought to know.
    pub in_session: bool,
    /// The serial numbers of the messages whose replies belong in its response.
    pub span: Range<u64>,
    /// How long the server asked us to wait before making it.
    pub delay: Duration,
    pub response: OnceCell<Response>,
    /// The start of the response's body.
    pub body: RefCell<Vec<u8>>,
}

impl Transfer {
    pub(crate) fn new(
        overrides: Overrides,
        message: &Message,
        tool: Option<&Tool>,
        session: &Session,
        http: &Http,
    ) -> Self {
        let purpose = match overrides.method.as_deref().unwrap_or("POST") {
            _ if overrides.path.is_some() => Purpose::Document,
            "POST" => Purpose::Message,
            "GET" if overrides.sets(LAST_EVENT_ID) => Purpose::Resume,
            "GET" => Purpose::Listen,
            "DELETE" => Purpose::EndSession,
            _ => Purpose::Other,
        };
        let proper = proper_headers(purpose, message, tool, session, http);
        let mut headers = proper.clone();
        for (name, value) in &overrides.headers {
            headers.set(name, value.as_deref());
        }
        let in_session = match session.config.transport {
            TransportKind::Sse => purpose == Purpose::Message,
            _ => {
                !http.ended
                    && headers.get(SESSION_ID).is_some_and(|id| Some(id) == proper.get(SESSION_ID))
            }
        };
        let members = message.value().as_array().map_or(0, Vec::len) as u64;
        let own = session.next_serial..session.next_serial + 1 + members;
        let resumed = headers.get(LAST_EVENT_ID).filter(|_| purpose == Purpose::Resume);
        let (span, delay) =
            resumed.and_then(|id| http.stream_of(id)).unwrap_or((own, Duration::ZERO));
        let (response, body) = Default::default();
        let mut transfer = Self {
            purpose,
            headers,
            overrides,
            deviation: None,
            in_session,
            span,
            delay,
            response,
            body,
        };
        transfer.deviation = Deviation::of(&transfer, &proper, session, http);
        transfer
    }

    pub fn method(&self) -> &str {
        self.overrides.method.as_deref().unwrap_or("POST")
    }

    /// Zero until the response has begun.
    pub fn status(&self) -> u16 {
        self.response.get().map_or(0, |response| response.status)
    }

    pub fn is_served(&self) -> bool {
        self.response.get().is_some_and(Response::is_success)
    }

    pub fn response_header(&self, name: &str) -> Option<&str> {
        self.response.get()?.headers.get(name)
    }

    /// Whether the user's header of this name goes with it.
    pub fn carries(&self, given: &str) -> bool {
        self.purpose != Purpose::Document
            && !self.overrides.sets(given)
            && self.headers.get(given).is_none()
    }

    /// Where it goes, given the URL that it would go to without a path of its own.
    pub fn url(&self, usual: &Url) -> Url {
        let mut url = usual.clone();
        if let Some(target) = &self.overrides.path {
            let (path, query) = target
                .split_once('?')
                .map_or((&**target, None), |(path, query)| (path, Some(query)));
            url.set_path(path);
            url.set_query(query);
        }
        url
    }
}

fn proper_headers(
    purpose: Purpose,
    message: &Message,
    tool: Option<&Tool>,
    session: &Session,
    http: &Http,
) -> Headers {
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
    if session.config.transport == TransportKind::Sse {
        return headers;
    }
    let asked = message.meta(META_VERSION).as_str();
    let revision = session.revision;
    if session.is_open() && !revision.is_stateless() {
        headers.set(VERSION, (revision >= Revision::V20250618).then_some(revision.as_str()));
        headers.set(SESSION_ID, http.session_id.as_deref());
    } else if asked.is_some() || (session.is_open() && message.method() != "initialize") {
        let version = asked.filter(|asked| asked.bytes().all(|byte| byte.is_ascii_graphic()));
        headers.set(VERSION, Some(version.unwrap_or(Revision::NEWEST.as_str())));
        mirror::add(&mut headers, message, tool);
    }
    headers
}
