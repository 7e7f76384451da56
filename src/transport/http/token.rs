//! The OAuth client-credentials grant.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use mcp_conform_suite::evidence::shorten;
use mcp_conform_suite::http::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, JSON, is_loopback};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::CannotTest;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::dialer::Dialer;
use super::request::HttpRequest;
use crate::server::ClientCredentials;

const LARGEST_REPLY: usize = 1 << 20;
const LONGEST_DESCRIPTION: usize = 500;

/// An access token for `server`. No error quotes a whole reply, which may hold one.
pub async fn obtain(
    client: &ClientCredentials,
    server: &Url,
    issuer: &Dialer,
    timeout: Duration,
) -> Result<String, CannotTest> {
    let failed = |why: String| CannotTest::new(format!("no token could be obtained: {why}"));
    if client.token_url.scheme() == "http" && !is_loopback(&client.token_url) {
        return Err(failed("the client's secret would travel without TLS".into())
            .fix("Use https:// in --token-url."));
    }
    let ask = async |in_body| {
        let mut reply = request(client, server, in_body).send(issuer).await?;
        reply.peek(LARGEST_REPLY, |_| false).await;
        Ok::<(u16, Value), CannotTest>((
            reply.head.status,
            serde_json::from_slice(&reply.peeked).unwrap_or_default(),
        ))
    };
    // Every issuer should take the secret in a header, but some take it only in the body. Any
    // other error than these shows that the client was recognised.
    let either_way = async {
        let mut answers = vec![ask(false).await?];
        if let (400 | 401, body) = &answers[0]
            && matches!(body.text("error"), None | Some("invalid_client" | "invalid_request"))
        {
            answers.push(ask(true).await?);
        }
        Ok::<_, CannotTest>(answers)
    };
    let answers = tokio::time::timeout(timeout, either_way).await;
    let answers =
        answers.map_err(|_| failed("the token endpoint did not answer in time".into()))?;
    let answers =
        answers.map_err(|reason| CannotTest { fix: reason.fix, ..failed(reason.cause) })?;
    if let Some(token) = answers.last().and_then(token_in) {
        return Ok(token.to_owned());
    }
    let mut told: Vec<_> = answers.iter().map(describe).collect();
    told.dedup();
    let told = told.join("; with the secret in the body, it answered ");
    Err(failed(format!("the token endpoint answered {told}")).fix(
        "Check --token-url, --client-id, --scope and the variable that --client-secret-env names. \
         If the issuer refuses the `resource` parameter, as Entra ID may, pass --resource none.",
    ))
}

fn token_in((status, body): &(u16, Value)) -> Option<&str> {
    let is_usable =
        |token: &&str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    body.text("access_token").filter(is_usable).filter(|_| (200..300).contains(status))
}

fn describe((status, body): &(u16, Value)) -> String {
    let what = match (body.member("error"), body.text("error_description")) {
        (Some(error), Some(words)) => {
            format!("the error {}: {}", error.brief(), shorten(words, LONGEST_DESCRIPTION))
        }
        (Some(error), None) => format!("the error {}", error.brief()),
        (None, _) if (200..300).contains(status) => "no usable `access_token`".to_owned(),
        (None, _) => "no OAuth error".to_owned(),
    };
    format!("HTTP {status} with {what}")
}

fn request(client: &ClientCredentials, server: &Url, in_body: bool) -> HttpRequest {
    let mut request = HttpRequest::new("POST", &client.token_url)
        .with(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .with(ACCEPT, JSON);
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials");
    // The query may hold a key that is meant for the server alone.
    let resource = client.resource.as_deref().unwrap_or(&server[..url::Position::AfterPath]);
    form.extend_pairs((resource != "none").then_some(("resource", resource)));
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
