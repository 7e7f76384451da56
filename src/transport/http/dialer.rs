//! Connections to one origin: through a proxy if the environment names one, with TLS, and reused.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use mcp_conform_suite::http::is_loopback;
use mcp_conform_suite::report::CannotTest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls_platform_verifier::Verifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::acknowledge::Acknowledging;
use crate::server::sandbox::Sandbox;
use crate::timing;

const MOST_HEADERS: usize = 1024;

pub type Sender = SendRequest<Full<Bytes>>;

pub struct Dialer {
    origin: Url,
    proxy: Option<Intercept>,
    tls: Option<TlsConnector>,
    idle: RefCell<Vec<(Instant, Sender)>>,
    /// Once the server has run in a sandbox, no connection goes to what has its port outside.
    sandbox: RefCell<Option<Weak<Sandbox>>>,
}

impl Dialer {
    pub fn new(url: &Url, ca_file: Option<&Path>, direct: bool) -> Result<Self, CannotTest> {
        let uri =
            if direct { None } else { url.origin().ascii_serialization().parse::<Uri>().ok() };
        // A proxy on another machine cannot reach this one's loopback, and must not get its token.
        let can_reach = |proxy: &Intercept| {
            !is_loopback(url)
                || Url::parse(&proxy.uri().to_string()).is_ok_and(|at| is_loopback(&at))
        };
        let proxy = uri.and_then(|uri| Matcher::from_env().intercept(&uri)).filter(can_reach);
        if let Some(scheme) =
            proxy.as_ref().and_then(|proxy| proxy.uri().scheme_str()).filter(|s| *s != "http")
        {
            let fix =
                "Name an http:// proxy in HTTPS_PROXY or HTTP_PROXY, or add the host to NO_PROXY.";
            return Err(CannotTest::new(format!("a {scheme} proxy is not supported")).fix(fix));
        }
        let tls = (url.scheme() == "https").then(|| connector(ca_file)).transpose();
        let tls =
            tls.map_err(|error| CannotTest::new(format!("TLS cannot be set up: {error:#}")))?;
        let (idle, sandbox) = Default::default();
        Ok(Self { origin: url.clone(), proxy, tls, idle, sandbox })
    }

    pub fn lead_into(&self, sandbox: &Rc<Sandbox>) {
        self.sandbox.replace(Some(Rc::downgrade(sandbox)));
    }

    pub fn sandbox(&self) -> Option<Rc<Sandbox>> {
        self.sandbox.borrow().as_ref()?.upgrade()
    }

    /// The host and port of the proxy, if there is one on the way.
    pub fn proxy(&self) -> Option<String> {
        let uri = self.proxy.as_ref()?.uri();
        Some(format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(80)))
    }

    /// The origin's host and port.
    pub fn authority(&self) -> String {
        let port = self.origin.port_or_known_default().unwrap_or_default();
        format!("{}:{port}", self.origin.host_str().unwrap_or_default())
    }

    /// A request for a path of the origin. Whatever else `url` names, it goes nowhere else.
    pub fn request(&self, url: &Url) -> hyper::http::request::Builder {
        let path = &url[Position::BeforePath..Position::AfterQuery];
        match &self.proxy {
            Some(proxy) if self.tls.is_none() => {
                to_proxy(proxy, &format!("{}{path}", self.origin.origin().ascii_serialization()))
            }
            _ => Request::builder().uri(path),
        }
    }

    pub fn reuse(&self) -> Option<Sender> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(since, sender)| {
            since.elapsed() < timing::IDLE_CONNECTION && !sender.is_closed()
        });
        Some(idle.pop()?.1)
    }

    pub fn keep(&self, sender: Sender) {
        self.idle.borrow_mut().push((Instant::now(), sender));
    }

    /// The first hop alone, which tells whether anything listens there.
    pub async fn open_socket(&self) -> io::Result<TcpStream> {
        let stream = if self.sandbox.borrow().is_some() {
            self.connect_inside().await?
        } else {
            TcpStream::connect(self.proxy().unwrap_or_else(|| self.authority())).await?
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    async fn connect_inside(&self) -> io::Result<TcpStream> {
        for address in lookup_host(self.authority()).await? {
            if let Some(sandbox) = self.sandbox()
                && let Ok(stream) = sandbox.connect(address).await
            {
                return Ok(stream);
            }
        }
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    pub async fn connect(&self, title_case: bool) -> Result<Sender, CannotTest> {
        let stream =
            Acknowledging(self.open_socket().await.map_err(|error| self.unreachable(&error))?);
        let connected = match (&self.tls, &self.proxy) {
            (None, _) => speak(stream, title_case).await,
            (Some(tls), None) => self.speak_securely(tls, stream, title_case).await,
            (Some(tls), Some(proxy)) => {
                let tunnel =
                    self.tunnel(proxy, stream).await.map_err(|error| self.unreachable(&error))?;
                self.speak_securely(tls, tunnel, title_case).await
            }
        };
        connected.map_err(|error| self.insecure(&error))
    }

    async fn speak_securely(
        &self,
        tls: &TlsConnector,
        stream: impl Stream,
        title_case: bool,
    ) -> io::Result<Sender> {
        let host = self.origin.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        speak(tls.connect(name, stream).await?, title_case).await
    }

    async fn tunnel(
        &self,
        proxy: &Intercept,
        stream: Acknowledging,
    ) -> io::Result<impl Stream + use<>> {
        let request =
            to_proxy(proxy, &self.authority()).method("CONNECT").header(HOST, self.authority());
        let request = request.body(Full::default()).map_err(io::Error::other)?;
        let response =
            speak(stream, true).await?.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("it answered {}", response.status())));
        }
        Ok(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?))
    }

    fn unreachable(&self, error: &io::Error) -> CannotTest {
        let authority = self.authority();
        match (self.proxy(), error.kind()) {
            (Some(proxy), _) => CannotTest::new(format!(
                "the proxy {proxy} gives no connection to {authority}: {error}"
            ))
            .fix("Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY, or add the host to NO_PROXY."),
            (None, io::ErrorKind::ConnectionRefused) => CannotTest::new(format!(
                "nothing listens on {authority}: the connection was refused"
            ))
            .fix(
                "Start the server, or check the port. With --cmd beside --url it \
                     is started for you.",
            ),
            (None, _) => CannotTest::new(format!("{authority} cannot be reached: {error}"))
                .fix("Check the host's name and your network. Behind a proxy, set HTTPS_PROXY."),
        }
    }

    fn insecure(&self, error: &io::Error) -> CannotTest {
        let authority = self.authority();
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(why)) => {
                CannotTest::new(format!("the certificate of {authority} is not trusted: {why}"))
                    .fix(
                        "If a private authority signed it, pass that authority's certificate with \
                     --ca-file. It must also be in date, name this host, and not itself be \
                     marked as an authority.",
                    )
            }
            _ => CannotTest::new(format!("the TLS handshake with {authority} failed: {error}"))
                .fix("If the server has no TLS, use http:// in the URL."),
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

async fn speak(stream: impl Stream, title_case: bool) -> io::Result<Sender> {
    // As lenient as `fetch`, which most hosts use.
    let handshake = Builder::new()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .max_headers(MOST_HEADERS)
        .title_case_headers(title_case)
        .handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

fn to_proxy(proxy: &Intercept, target: &str) -> hyper::http::request::Builder {
    let request = Request::builder().uri(target);
    proxy
        .basic_auth()
        .into_iter()
        .fold(request, |request, login| request.header(PROXY_AUTHORIZATION, login))
}

fn connector(ca_file: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let mut roots = Vec::new();
    if let Some(path) = ca_file {
        roots = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
        anyhow::ensure!(!roots.is_empty(), "{} holds no certificate in PEM form", path.display());
    }
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds on every target"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier::new_with_extra_roots(roots, provider.clone())?;
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?;
    // rustls calls every verifier but its own dangerous. This one asks the system's store.
    let config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
