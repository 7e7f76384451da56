//! Checking the address and headers of an HTTP server. No message repeats what may be a secret.

use anyhow::{Context, Result, bail, ensure};
use hyper::header::{HeaderName, HeaderValue};
use mcp_conform_suite::secrets::looks::is_plain;
use url::{Position, Url};

use super::Endpoint;

impl Endpoint {
    pub fn at(url: &str) -> Result<Self> {
        ensure!(url.contains("://"), "the URL must start with http:// or https://");
        let url = Url::parse(url).context("the URL is not valid")?;
        if !matches!(url.scheme(), "http" | "https") {
            bail!("only http and https can be tested, not {}", url.scheme());
        }
        Ok(Self {
            url,
            headers: Vec::new(),
            ca_file: None,
            client_credentials: None,
            other_token: None,
        })
    }

    /// The URL with `…` for each part that may be private.
    pub fn without_values(&self) -> String {
        let url = &self.url;
        let login = if url.username().is_empty() && url.password().is_none() { "" } else { "…@" };
        let path =
            url.path().split('/').map(|segment| if is_plain(segment) { segment } else { "…" });
        let (host, path) = (&url[Position::BeforeHost..Position::AfterPort], Vec::from_iter(path));
        let query = if url.query().is_some() { "?…" } else { "" };
        format!("{}://{login}{host}{}{query}", url.scheme(), path.join("/"))
    }

    /// Replaces any header of the same name.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        ensure!(
            HeaderName::from_bytes(name.as_bytes()).is_ok(),
            "a header's name is empty, or has a space or another character that HTTP forbids"
        );
        ensure!(
            HeaderValue::from_bytes(value.as_bytes()).is_ok(),
            "the value of the header {name} has a line break or a control character"
        );
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.headers.push((name.to_owned(), value.to_owned()));
        Ok(())
    }
}
