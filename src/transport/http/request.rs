//! One request and its response, as bytes.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Incoming;
use mcp_conform_suite::http::{
    ACCEPT_ENCODING, GZIP, Headers, Response, header_bytes, header_text,
};
use mcp_conform_suite::report::CannotTest;
use url::{Position, Url};

use super::dialer::{Dialer, Sender};
use super::unpack::Unpacker;

/// Compressed bytes are unpacked this many at a time, which gives a megabyte at most.
const PACKED_STEP: usize = 1024;

pub struct HttpRequest {
    pub method: String,
    pub url: Url,
    pub headers: Headers,
    pub body: Bytes,
    /// It gets a connection of its own, and so is never sent twice.
    pub alone: bool,
    pub lower_case: bool,
}

pub enum Failure {
    Unreachable(CannotTest),
    /// The connection failed before a response began.
    Broken(String),
    /// HTTP has no way to say it.
    Unsendable(CannotTest),
}

impl From<Failure> for CannotTest {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unreachable(reason) | Failure::Unsendable(reason) => reason,
            Failure::Broken(why) => {
                Self::new(format!("the connection gave no HTTP response: {why}"))
                    .fix("Check the port, and whether the URL needs https://.")
            }
        }
    }
}

impl HttpRequest {
    pub fn new(method: &str, url: &Url) -> Self {
        let (headers, body) = Default::default();
        Self {
            method: method.to_owned(),
            url: url.clone(),
            headers,
            body,
            alone: false,
            lower_case: false,
        }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.set(name, Some(value));
        self
    }

    fn request(&self, dialer: &Dialer) -> Result<Request<Full<Bytes>>, Failure> {
        let usual = [
            ("Host", &self.url[Position::BeforeHost..Position::AfterPort]),
            ("User-Agent", concat!("mcp-conform/", env!("CARGO_PKG_VERSION"))),
            (ACCEPT_ENCODING, GZIP),
        ];
        let usual = usual.into_iter().filter(|(name, _)| self.headers.get(name).is_none());
        let own = self.headers.0.iter().map(|(name, value)| (&**name, &**value));
        let mut request = dialer.request(&self.url).method(&*self.method);
        for (name, value) in usual.chain(own) {
            request = request.header(name, header_bytes(value));
        }
        if self.body.is_empty() && self.method == "POST" {
            request = request.header("Content-Length", 0);
        }
        let unsendable = |error| {
            Failure::Unsendable(CannotTest::new(format!("a request cannot be sent: {error}")))
        };
        request.body(Full::new(self.body.clone())).map_err(unsendable)
    }

    pub async fn send<'a>(&self, dialer: &'a Dialer) -> Result<Reply<'a>, Failure> {
        // A connection is bound to one spelling of names.
        let is_pooled = !self.alone && !self.lower_case;
        let mut reused = if is_pooled { dialer.reuse() } else { None };
        loop {
            let is_fresh = reused.is_none();
            let mut sender = match reused.take() {
                Some(sender) => sender,
                None => dialer.connect(!self.lower_case).await.map_err(Failure::Unreachable)?,
            };
            let request = self.request(dialer)?;
            match async { sender.ready().await.and(sender.send_request(request).await) }.await {
                Ok(response) => {
                    return Ok(Reply::new(response, is_pooled.then_some((dialer, sender))));
                }
                Err(error) if is_fresh || error.is_parse() => {
                    return Err(Failure::Broken(chain(error)));
                }
                // A server may close an idle connection just as we use it.
                Err(_) => {}
            }
        }
    }
}

fn chain(error: hyper::Error) -> String {
    format!("{:#}", anyhow::Error::from(error))
}

pub struct Reply<'a> {
    pub head: Response,
    /// What [`Reply::peek`] has read.
    pub peeked: Vec<u8>,
    body: Incoming,
    packed: Bytes,
    unpacker: Option<Unpacker>,
    connection: Option<(&'a Dialer, Sender)>,
}

impl<'a> Reply<'a> {
    fn new(response: hyper::Response<Incoming>, connection: Option<(&'a Dialer, Sender)>) -> Self {
        let (head, body) = response.into_parts();
        let headers = head
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), header_text(value.as_bytes())));
        let head = Response { status: head.status.as_u16(), headers: Headers(headers.collect()) };
        Self {
            unpacker: head.encoding().and_then(|encoding| Unpacker::of(&encoding)),
            head,
            peeked: Vec::new(),
            body,
            packed: Bytes::new(),
            connection,
        }
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>, String> {
        loop {
            if !self.packed.is_empty()
                && let Some(unpacker) = &mut self.unpacker
            {
                let step = self.packed.split_to(self.packed.len().min(PACKED_STEP));
                let unpacked = unpacker.unpack(&step).map(Some);
                return unpacked.map_err(|error| format!("its compression is broken: {error}"));
            }
            let Some(frame) = self.body.frame().await else {
                self.connection.take().into_iter().for_each(|(dialer, sender)| dialer.keep(sender));
                return Ok(None);
            };
            match frame.map_err(chain)?.into_data() {
                Ok(bytes) if self.unpacker.is_some() => self.packed = bytes,
                Ok(bytes) => return Ok(Some(bytes.into())),
                Err(_trailers) => {}
            }
        }
    }

    /// Reads until the body is `enough` or has a length of `limit`. Returns whether it has ended.
    pub async fn peek(&mut self, limit: usize, enough: impl Fn(&[u8]) -> bool) -> bool {
        while self.peeked.len() < limit && !enough(&self.peeked) {
            let Ok(Some(bytes)) = self.chunk().await else { return true };
            self.peeked.extend(bytes);
        }
        false
    }
}
