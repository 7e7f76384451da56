//! Fetching one document, such as a registry's list of releases.

use anyhow::{Context, Result, ensure};
use mcp_conform_suite::report::CannotTest;
use url::Url;

use super::dialer::Dialer;
use super::request::HttpRequest;
use crate::timing;

const LIMIT_MIB: usize = 64;

pub async fn download(url: &Url) -> Result<Vec<u8>> {
    let dialer = Dialer::new(url, None, false)?;
    let fetch = async {
        let mut reply =
            HttpRequest::new("GET", url).send(&dialer).await.map_err(CannotTest::from)?;
        ensure!(reply.head.status == 200, "{url} answered with status {}", reply.head.status);
        let mut body = Vec::new();
        while let Some(bytes) = reply.chunk().await.map_err(anyhow::Error::msg)? {
            body.extend(bytes);
            ensure!(body.len() <= LIMIT_MIB << 20, "{url} is over the limit of {LIMIT_MIB} MiB");
        }
        Ok(body)
    };
    tokio::time::timeout(timing::DOWNLOAD, fetch)
        .await
        .with_context(|| format!("{url} did not answer"))?
}
