//! A protected server's side of authorization: its refusals, its challenge and its metadata.

use std::rc::Rc;

use serde_json::Value;
use url::Url;

use super::http::Case;
use crate::http::{AUTHORIZATION, Response, challenge, is_loopback};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::revision::Revision;
use crate::session::{Deviation, HttpObservation, Observation, Outcome, Purpose, Sent};
use crate::subject::Subject;
use crate::verdict::Context;

const CHALLENGE: &str = "WWW-Authenticate";

#[derive(Default)]
pub struct Authorization {
    /// A request without a token that was refused, which shows that the server is protected.
    refusal: Option<Rc<Sent>>,
}

impl Authorization {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let Some((case, HttpObservation::Outcome(outcome))) = Case::of(observation, cx) else {
            return;
        };
        let Observation::Http(sent, _) = *observation else { return };
        let (status, served) = (case.status(), case.is_granted(outcome));
        let is_protected = self.refusal.is_some();
        match &case.transfer.deviation {
            _ if status == 0 || outcome.session_denied => {}
            Some(Deviation::NoToken) if !served && !is_protected => {
                self.refusal = Some(sent.clone());
                missing_token(case, cx);
            }
            Some(Deviation::NoToken) if served && is_protected => {
                let message = format!(
                    "a {} without a token was served, though the first request needs one",
                    case.transfer.method()
                );
                cx.fail(
                    Rule::InvalidTokenAccepted,
                    case.violation(Subject::Server, message, "", "HTTP", "expected 401"),
                );
            }
            Some(Deviation::OtherToken) if is_protected => other_token(case, served, cx),
            None if case.transfer.purpose == Purpose::Document => {
                if let Some(refusal) =
                    self.refusal.as_ref().and_then(|sent| Case::new(sent, cx.session))
                {
                    document(case, refusal, outcome, cx);
                }
            }
            _ => {}
        }
    }
}

fn missing_token(case: Case, cx: &mut Context) {
    let (Some(response), Some(http)) = (case.transfer.response.get(), &case.session.http) else {
        return;
    };
    cx.mark_applicable("authorization");
    // Unless a token has got us in, it may be a firewall that refuses, or anything else.
    let worst = if case.session.is_open() { Severity::Error } else { Severity::Warning };
    let challenges = cx.check(Rule::MissingTokenStatus, case.status() == 401, || {
        case.wrong_status(Subject::Server, "a request without a token", "", "401").at_most(worst)
    });
    if !challenges {
        return;
    }
    if challenge::bearer(response).is_none() {
        let message = match response.headers.get(CHALLENGE) {
            Some(_) => "the 401 has no Bearer challenge that can be parsed",
            None => "the 401 has no WWW-Authenticate header",
        };
        return cx.fail(
            Rule::ResourceMetadataUndiscoverable,
            case.violation(Subject::Server, message, "", CHALLENGE, ""),
        );
    }
    offline_access(
        case,
        challenge::parameter(response, "scope").iter().flat_map(|scopes| scopes.split(' ')),
        cx,
    );
    match challenge::named_metadata(response) {
        Some(named) if named.origin() != http.address.url.origin() => {
            cx.pass(Rule::ResourceMetadataUndiscoverable);
            cx.note_gap(
                "The challenge names resource metadata on another origin, where no \
             request of ours goes.",
            );
        }
        None if case.session.revision == Revision::V20250618 => {
            let violation = case.violation(
                Subject::Server,
                "the 401 names no `resource_metadata`",
                "",
                CHALLENGE,
                "",
            );
            cx.fail(Rule::ResourceMetadataUndiscoverable, violation);
        }
        _ => {}
    }
}

fn other_token(case: Case, served: bool, cx: &mut Context) {
    let violation = |expected| {
        case.wrong_status(
            Subject::Server,
            "a request with a made-up token",
            AUTHORIZATION,
            expected,
        )
    };
    if !cx.check(Rule::InvalidTokenAccepted, !served, || violation("401"))
        || cx.has_failed(Rule::MissingTokenStatus)
    {
        return;
    }
    let token = case
        .transfer
        .request
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.strip_prefix("Bearer "));
    let is_malformed = token.is_none_or(|token| token.contains(' '));
    if case.transfer.purpose == Purpose::Message {
        cx.check(
            Rule::InvalidTokenStatus,
            case.status() == 401 || (is_malformed && case.status() == 400),
            || violation("401"),
        );
    }
}

fn offline_access<'a>(case: Case, scopes: impl Iterator<Item = &'a str>, cx: &mut Context) {
    let scopes: Vec<_> = scopes.collect();
    if !scopes.is_empty() {
        cx.check(Rule::OfflineAccessAdvertised, !scopes.contains(&"offline_access"), || {
            case.server_violation("`offline_access` is among the scopes that the server asks for")
        });
    }
}

fn document(case: Case, refusal: Case, outcome: &Outcome, cx: &mut Context) {
    let (Some(challenge), Some(http)) = (refusal.transfer.response.get(), &case.session.http)
    else {
        return;
    };
    let server = &http.address.url;
    let paths = challenge::metadata_paths(challenge, server);
    let Some(path) = case.transfer.overrides.path.as_ref().filter(|path| paths.contains(path))
    else {
        return;
    };
    let named = challenge::named_metadata(challenge);
    let is_page = case
        .transfer
        .response
        .get()
        .is_some_and(|response| response.headers.is_of_type("text/html"));
    if (300..400).contains(&case.status()) {
        cx.note_gap("The resource metadata redirects, so it was not read.");
    } else if case.transfer.is_served() && !(is_page && named.is_none()) {
        cx.pass(Rule::ResourceMetadataUndiscoverable);
        metadata(case, refusal, challenge, server, outcome.body, cx);
    } else if paths.last() == Some(path)
        && named.as_ref().is_none_or(|named| named.origin() == server.origin())
        && refusal.status() == 401
    {
        let violation = match named {
            Some(_) => case.wrong_status(
                Subject::Server,
                "the metadata that the challenge names",
                "",
                "200",
            ),
            None => refusal.violation(
                Subject::Server,
                "the 401 names no `resource_metadata`, and none is at the well-known paths",
                "",
                CHALLENGE,
                "",
            ),
        };
        cx.fail(Rule::ResourceMetadataUndiscoverable, violation);
    }
}

fn metadata(
    case: Case,
    refusal: Case,
    challenge: &Response,
    server: &Url,
    body: &[u8],
    cx: &mut Context,
) {
    let document: Value = serde_json::from_slice(body).unwrap_or_default();
    let violation = |message: String| case.server_violation(message);
    let listed = document.list("authorization_servers");
    let issuers: Vec<_> =
        listed.iter().filter_map(|issuer| Url::parse(issuer.as_str()?).ok()).collect();
    let problem = match document.text("resource").map(Url::parse) {
        _ if !document.is_object() => {
            Some(violation("the resource metadata is not a JSON object".into()))
        }
        None | Some(Err(_)) => {
            Some(violation("the resource metadata has no URL in `resource`".into()))
        }
        _ if listed.is_empty() => {
            Some(violation("the resource metadata lists no `authorization_servers`".into()))
        }
        _ if issuers.len() < listed.len() => {
            Some(violation("an entry of `authorization_servers` is not a URL".into()))
        }
        Some(Ok(resource)) if !covers(&resource, server) => {
            let violation = violation(format!(
                "the resource metadata describes {resource}, which is not the URL that was tested"
            ));
            // The server may know itself by its public name, and have been reached by another.
            let is_public_name = resource.origin() != server.origin()
                && (is_loopback(&resource) && resource.port() == server.port()
                    || challenge::named_metadata(challenge)
                        .is_some_and(|named| named.origin() == resource.origin()));
            Some(if is_public_name { violation.at_most(Severity::Warning) } else { violation })
        }
        Some(Ok(_)) => None,
    };
    cx.judge(Rule::ResourceMetadataInvalid, problem);
    for issuer in &issuers {
        cx.check(
            Rule::AuthorizationWithoutHttps,
            issuer.scheme() == "https" || is_loopback(issuer),
            || violation(format!("the authorization server {issuer} has no TLS")),
        );
    }
    let scopes = document.list("scopes_supported");
    offline_access(case, scopes.iter().filter_map(Value::as_str), cx);
    if !scopes.is_empty() && refusal.status() == 401 && challenge::bearer(challenge).is_some() {
        cx.check(
            Rule::ChallengeWithoutScope,
            challenge::parameter(challenge, "scope").is_some(),
            || {
                refusal.violation(
                    Subject::Server,
                    "the server has scopes, and its challenge names none",
                    "",
                    CHALLENGE,
                    "",
                )
            },
        );
    }
}

/// Whether `resource` is the server's URL, or a part of its origin that holds it.
fn covers(resource: &Url, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    resource.origin() == server.origin()
        && resource.fragment().is_none()
        && folder(server).starts_with(&folder(resource))
}
