//! HTTP as the protocol uses it: the head that goes with a message, and what comes back.

pub mod challenge;
pub mod mirror;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Host, Url};

use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND};
use crate::json::JsonExt;

pub const ACCEPT: &str = "Accept";
pub const ACCEPT_ENCODING: &str = "Accept-Encoding";
pub const AUTHORIZATION: &str = "Authorization";
pub const CONTENT_ENCODING: &str = "Content-Encoding";
pub const CONTENT_TYPE: &str = "Content-Type";
pub const LAST_EVENT_ID: &str = "Last-Event-Id";
pub const SESSION_ID: &str = "Mcp-Session-Id";
pub const VERSION: &str = "Mcp-Protocol-Version";

/// In an `Authorization` header it stands for the token of a second user, which only the transport
/// knows.
pub const OTHER_USER: &str = "Bearer mcp-conform-other-user";

/// The one encoding that we accept, as hosts do.
pub const GZIP: &str = "gzip";
pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";
pub const JSON_OR_STREAM: &str = "application/json, text/event-stream";

/// Where a server is, as far as the rules may know. It holds no credential.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub url: Url,
    /// The URL that the user gave, if that redirects to `url`.
    pub redirected_from: Option<Url>,
    /// A proxy of the user's stands in between.
    pub proxied: bool,
    /// The names of the headers that the user adds to each request.
    pub given: Vec<String>,
    /// Before the session began, the server had refused a request for its credentials.
    pub wants_token: bool,
    /// Where a server that the client started listens on the URL's port, as the system tells.
    pub bound_to: Vec<IpAddr>,
}

impl Address {
    /// The URL that an `endpoint` event names, which may be of another origin.
    pub fn endpoint(&self, data: &[u8]) -> Option<Url> {
        let text = str::from_utf8(data).ok()?.trim();
        self.url.join(text).ok().filter(|_| !text.is_empty() && !text.starts_with(['{', '"']))
    }

    pub fn is_local(&self) -> bool {
        is_loopback(&self.url)
    }

    pub fn has_token(&self) -> bool {
        self.given.iter().any(|name| name.eq_ignore_ascii_case(AUTHORIZATION))
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

/// Names and values in order. In a value, each character up to U+00FF stands for one byte.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(other, _)| other.eq_ignore_ascii_case(name))?;
        Some(value.trim_matches([' ', '\t']))
    }

    /// Replaces the header or, with `None`, removes it.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        self.0.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.0.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    }

    pub fn is_of_type(&self, essence: &str) -> bool {
        self.get(CONTENT_TYPE).is_some_and(|value| is_media_type(value, essence))
    }
}

pub(crate) fn is_media_type(value: &str, essence: &str) -> bool {
    value.split(';').next().is_some_and(|bare| bare.trim().eq_ignore_ascii_case(essence))
}

/// Whether it may name a method or a header.
pub(crate) fn is_token(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    !name.is_empty() && name.chars().all(allowed)
}

pub fn header_text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// The bytes of a value. Text that [`header_text`] cannot have made is sent as UTF-8.
pub fn header_bytes(text: &str) -> Vec<u8> {
    let bytes: Result<_, _> = text.chars().map(u8::try_from).collect();
    bytes.unwrap_or_else(|_| text.into())
}

/// The head of a request, but for what HTTP itself adds to each, such as `Host`.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    /// With its query, where it is not for the protocol's endpoint.
    pub path: Option<String>,
    pub headers: Headers,
    /// The names of the user's headers that go with it. Their values may be credentials.
    pub given: Vec<String>,
    /// All names are sent in lower case.
    pub lower_case: bool,
}

impl Request {
    /// Where it goes, given the URL that it would go to without a path of its own.
    pub fn url(&self, usual: &Url) -> Url {
        let mut url = usual.clone();
        if let Some(target) = &self.path {
            let (path, query) = target
                .split_once('?')
                .map_or((&**target, None), |(path, query)| (path, Some(query)));
            url.set_path(path);
            url.set_query(query);
        }
        url
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn is_stream(&self) -> bool {
        self.headers.is_of_type(EVENT_STREAM)
    }

    /// Where it sends a request for `url`, if the same request may be made there.
    pub fn redirect(&self, method: &str, url: &Url) -> Option<Url> {
        let keeps_method = matches!((self.status, method), (307 | 308, _) | (301..=303, "GET"));
        url.join(self.headers.get("Location").filter(|_| keeps_method)?).ok()
    }

    /// The coding of its body, by its usual name, unless it has none.
    pub fn encoding(&self) -> Option<String> {
        match &*self.headers.get(CONTENT_ENCODING)?.to_ascii_lowercase() {
            "" | "identity" => None,
            "x-gzip" => Some(GZIP.to_owned()),
            other => Some(other.to_owned()),
        }
    }
}

/// Whether a response says that the session is unknown, and so that nothing was done.
pub fn denies_session(status: u16, body: &[u8], request: &Value) -> bool {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    let names_session = || String::from_utf8_lossy(body).to_lowercase().contains("session");
    let answers = reply.member("id").is_some_and(|id| Some(id) == request.member("id"));
    let is_about_request = [METHOD_NOT_FOUND, INVALID_PARAMS, RESOURCE_NOT_FOUND].map(Some);
    match status {
        _ if is_about_request.contains(&reply.field("error").field("code").integer()) => false,
        404 => !answers || names_session(),
        400 => !answers && names_session(),
        _ => false,
    }
}

/// How a request differs from the one that a host would make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Overrides {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Another path of the same origin, which gets none of the user's headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// `None` leaves a header out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Option<String>>,
    /// The connection is closed as soon as the response has begun.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub close: bool,
}

impl Overrides {
    pub fn method(method: &str) -> Self {
        Self { method: Some(method.to_owned()), ..Self::default() }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_owned(), Some(value.to_owned()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.insert(name.to_owned(), None);
        self
    }

    /// Whether HTTP can say it.
    pub fn check(&self) -> Result<(), String> {
        if let Some(word) =
            self.method.iter().chain(self.headers.keys()).find(|word| !is_token(word))
        {
            return Err(format!("{word:?} is not the name of an HTTP method or header"));
        }
        if self
            .headers
            .values()
            .flatten()
            .any(|value| value.contains(|c: char| c.is_ascii_control() && c != '\t'))
        {
            return Err("the value of a header has no line break or control character".into());
        }
        match &self.path {
            Some(path) if !path.starts_with('/') => Err("a `path` starts with a slash".into()),
            _ => Ok(()),
        }
    }

    pub fn sets(&self, name: &str) -> bool {
        self.headers.keys().any(|other| other.eq_ignore_ascii_case(name))
    }
}
