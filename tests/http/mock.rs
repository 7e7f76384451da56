//! What stands between the product and the fixture: a relay that records, answers or decrypts.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, copy_bidirectional, split,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn authority(url: &str) -> String {
    url.split('/').nth(2).unwrap().to_owned()
}

pub fn response(status: &str, headers: &str, body: &str) -> Option<String> {
    Some(format!(
        "HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    ))
}

/// Gives the response to a request, or `None` to pass it on.
type Answer = dyn Fn(&str) -> Option<String> + Send + Sync;

pub struct Relay {
    pub address: SocketAddr,
    /// Each piece that a client wrote, with its time.
    pub written: Arc<Mutex<Vec<(Instant, String)>>>,
}

impl Relay {
    pub fn to(url: &str, answer: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self::start(authority(url), None, Arc::new(answer))
    }

    pub fn answering(answer: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self::start(String::new(), None, Arc::new(answer))
    }

    /// With the certificate of its private authority, as PEM.
    pub fn with_tls(url: &str) -> (Self, String) {
        let mut params = rcgen::CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "A private authority");
        let issuer =
            rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let own = rcgen::CertificateParams::new(["127.0.0.1".into()])
            .unwrap()
            .signed_by(&key, &issuer)
            .unwrap();
        #[expect(deprecated, reason = "it takes the one provider that the product is built with")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(vec![own.into()], key.into()).unwrap();
        (
            Self::start(authority(url), Some(Arc::new(config).into()), Arc::new(|_| None)),
            issuer.pem(),
        )
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    pub fn text(&self) -> String {
        self.written.lock().unwrap().iter().map(|(_, piece)| piece.to_lowercase()).collect()
    }

    fn start(upstream: String, tls: Option<TlsAcceptor>, answer: Arc<Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), written: Arc::default() };
        let written = relay.written.clone();
        let answer: Arc<Answer> = Arc::new(move |piece| {
            written.lock().unwrap().push((Instant::now(), piece.to_owned()));
            answer(piece)
        });
        let accept = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                client.set_nodelay(true).unwrap();
                let (upstream, tls, answer) = (upstream.clone(), tls.clone(), answer.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(client).await?, &upstream, &*answer).await,
                        None => serve(client, &upstream, &*answer).await,
                    }
                });
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        std::thread::spawn(move || runtime.block_on(accept));
        relay
    }
}

async fn serve(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    upstream: &str,
    answer: &Answer,
) -> std::io::Result<()> {
    let mut piece = vec![0; 1 << 16];
    let mut length = client.read(&mut piece).await?;
    if let Some(response) = answer(&String::from_utf8_lossy(&piece[..length])) {
        return client.write_all(response.as_bytes()).await;
    }
    let mut server = TcpStream::connect(upstream).await?;
    server.set_nodelay(true)?;
    if piece.starts_with(b"CONNECT ") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return copy_bidirectional(&mut client, &mut server).await.map(drop);
    }
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (split(client), server.split());
    let requests = async {
        while length > 0 {
            to_server.write_all(&piece[..length]).await?;
            length = from_client.read(&mut piece).await?;
            if let Some(response) = answer(&String::from_utf8_lossy(&piece[..length])) {
                return Ok(response);
            }
        }
        Ok::<_, std::io::Error>(String::new())
    };
    let last = tokio::select! {
        response = requests => response?,
        _ = copy(&mut from_server, &mut to_client) => String::new(),
    };
    to_client.write_all(last.as_bytes()).await?;
    to_client.shutdown().await
}
