//! The OAuth client-credentials grant.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use mcp_conform_suite::http::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, JSON, is_loopback};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::CannotTest;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::dialer::Dialer;
use super::request::HttpRequest;
use crate::server::ClientCredentials;

const LARGEST_REPLY: usize = 1 << 20;

/// An access token for `resource`. No error quotes a successful reply, which may hold one.
pub async fn obtain(
    client: &ClientCredentials,
    resource: &Url,
    issuer: &Dialer,
    timeout: Duration,
) -> Result<String, CannotTest> {
    let failed = |why: String| CannotTest::new(format!("no token could be obtained: {why}"));
    if client.token_url.scheme() == "http" && !is_loopback(&client.token_url) {
        return Err(failed("the client's secret would travel without TLS".into())
            .fix("Use https:// in --token-url."));
    }
    let ask = async |in_body| {
        let mut reply = request(client, resource, in_body).send(issuer).await?;
        reply.peek(LARGEST_REPLY, |_| false).await;
        Ok::<(u16, Value), CannotTest>((
            reply.head.status,
            serde_json::from_slice(&reply.peeked).unwrap_or_default(),
        ))
    };
    // Every issuer should take the secret in a header, but some take it only in the body.
    let either_way = async {
        match ask(false).await? {
            (400 | 401, _) => ask(true).await,
            answer => Ok(answer),
        }
    };
    let answer = tokio::time::timeout(timeout, either_way).await;
    let answer = answer.map_err(|_| failed("the token endpoint did not answer in time".into()))?;
    let (status, body) =
        answer.map_err(|reason| CannotTest { fix: reason.fix, ..failed(reason.cause) })?;
    let is_usable =
        |token: &&str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let why = match (status, body.text("access_token").filter(is_usable)) {
        (200..300, Some(token)) => return Ok(token.to_owned()),
        (200..300, None) => "no usable `access_token`".to_owned(),
        _ => body
            .member("error")
            .map_or("no OAuth error".to_owned(), |error| format!("the error {}", error.brief())),
    };
    Err(failed(format!("the token endpoint answered HTTP {status} with {why}")).fix(
        "Check --token-url, --client-id, --scope and the variable that --client-secret-env names.",
    ))
}

fn request(client: &ClientCredentials, resource: &Url, in_body: bool) -> HttpRequest {
    let mut request = HttpRequest::new("POST", &client.token_url)
        .with(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .with(ACCEPT, JSON);
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials");
    // The query may hold a key that is meant for the server alone.
    form.append_pair("resource", &resource[..url::Position::AfterPath]);
    form.extend_pairs(client.scope.iter().map(|scope| ("scope", scope)));
    if in_body {
        form.append_pair("client_id", &client.client_id)
            .append_pair("client_secret", &client.client_secret);
    } else {
        let encode =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let login = format!("{}:{}", encode(&client.client_id), encode(&client.client_secret));
        request = request.with(AUTHORIZATION, &format!("Basic {}", BASE64_STANDARD.encode(login)));
    }
    HttpRequest { body: form.finish().into(), ..request }
}
