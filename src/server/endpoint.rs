//! Checking the address and headers of an HTTP server. No message repeats what may be a secret.

use anyhow::{Context, Result, bail, ensure};
use hyper::header::{HeaderName, HeaderValue};
use url::Url;

use super::Endpoint;

impl Endpoint {
    pub fn at(url: &str) -> Result<Self> {
        ensure!(url.contains("://"), "the URL must start with http:// or https://");
        let url = Url::parse(url).context("the URL is not valid")?;
        if !matches!(url.scheme(), "http" | "https") {
            bail!("only http and https can be tested, not {}", url.scheme());
        }
        Ok(Self { url, headers: Vec::new(), ca_file: None, client_credentials: None })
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
