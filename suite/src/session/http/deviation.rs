//! What is wrong with the head of a request, found by comparing it with a host's.

use url::Url;

use super::{HttpSession, Purpose, Transfer};
use crate::http::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, Headers, LAST_EVENT_ID, OTHER_USER, SESSION_ID, VERSION,
    is_loopback, is_media_type, mirror,
};
use crate::revision::Revision;
use crate::session::Session;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deviation {
    NoToken,
    OtherToken,
    /// It has the good token of a second user.
    OtherUser,
    ForeignOrigin,
    ForeignHost,
    NoSession,
    UnknownSession,
    EndedSession,
    /// The version header of a session with a handshake is missing.
    NoVersion,
    UnsupportedVersion,
    /// It names another revision than the session's.
    OtherVersion(Revision),
    /// This header is missing, malformed, or at odds with the body.
    Mismatch(String),
    /// This header spells its integer with a fraction.
    Fraction(String),
    /// What only a client of an earlier revision sends.
    Legacy,
    Other,
}

impl Deviation {
    /// The one that a server would notice first.
    pub(super) fn of(
        transfer: &Transfer,
        proper: &Headers,
        session: &Session,
        http: &HttpSession,
    ) -> Option<Self> {
        let Transfer { purpose, request, overrides, .. } = transfer;
        let headers = &request.headers;
        let stateless = session.revision.is_stateless();
        if *purpose == Purpose::Document {
            return None;
        }
        if overrides.sets(AUTHORIZATION) {
            return Some(match headers.get(AUTHORIZATION) {
                None => Self::NoToken,
                Some(OTHER_USER) => Self::OtherUser,
                Some(_) => Self::OtherToken,
            });
        }
        let is_foreign = |url: &str| {
            Url::parse(url)
                .is_ok_and(|url| !is_loopback(&url) && url.host() != http.address.url.host())
        };
        if let Some(origin) = headers.get("Origin") {
            return Some(if is_foreign(origin) { Self::ForeignOrigin } else { Self::Other });
        }
        if headers.get("Host").is_some_and(|host| is_foreign(&format!("http://{host}"))) {
            return Some(Self::ForeignHost);
        }
        let has = |name| headers.get(name).is_some();
        match (headers.get(SESSION_ID), proper.get(SESSION_ID)) {
            _ if *purpose == Purpose::Other => return Some(Self::Other),
            _ if stateless
                && (*purpose != Purpose::Message
                    || has(SESSION_ID)
                    || has(LAST_EVENT_ID)
                    || proper.get(VERSION).is_none()) =>
            {
                return Some(Self::Legacy);
            }
            (Some(sent), _) if http.ended_other.as_deref() == Some(sent) => {
                return Some(Self::EndedSession);
            }
            (None, Some(_)) => return Some(Self::NoSession),
            (Some(sent), Some(issued)) if sent != issued => return Some(Self::UnknownSession),
            (Some(_), Some(_)) if http.ended => return Some(Self::EndedSession),
            (Some(_), None) => return Some(Self::Other),
            _ => {}
        }
        overrides
            .headers
            .keys()
            .find_map(|name| Self::of_header(name, headers.get(name), proper.get(name), stateless))
    }

    fn of_header(
        name: &str,
        sent: Option<&str>,
        proper: Option<&str>,
        stateless: bool,
    ) -> Option<Self> {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        let lists = |essence: &str| {
            sent.is_some_and(|list| list.split(',').any(|item| is_media_type(item, essence)))
        };
        if sent == proper {
            None
        } else if is(ACCEPT) || is(CONTENT_TYPE) {
            (!proper?.split(", ").all(lists)).then_some(Self::Other)
        } else if is(VERSION) && !stateless {
            Some(match sent.map(str::parse::<Revision>) {
                None => Self::NoVersion,
                Some(Err(_)) => Self::UnsupportedVersion,
                Some(Ok(revision)) => Self::OtherVersion(revision),
            })
        } else if is(VERSION) || is(mirror::METHOD) {
            Some(proper.map_or(Self::Other, |_| Self::Mismatch(name.to_owned())))
        } else if is(mirror::NAME) || mirror::is_parameter(name) {
            let Some(meant) = proper.and_then(mirror::decode) else { return Some(Self::Other) };
            match sent.and_then(mirror::decode) {
                Some(text) if text == meant => None,
                Some(text) if text.strip_suffix(".0") == Some(&meant) => {
                    Some(Self::Fraction(name.to_owned()))
                }
                _ => Some(Self::Mismatch(name.to_owned())),
            }
        } else {
            None
        }
    }
}
