//! How a protected server leads a client to its resource metadata, and what that says.

use serde_json::Value;
use url::Url;

use super::{CHALLENGE, Case, names_scopes};
use crate::http::{JSON, Response, challenge, is_loopback};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::revision::Revision;
use crate::session::{HttpSession, Outcome};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

/// Judges the challenge of a 401.
pub fn challenge(case: Case, cx: &mut Context) {
    let (Some(response), Some(http)) = (case.transfer.response.get(), &case.session.http) else {
        return;
    };
    asked_scopes(case, response, cx);
    let named = challenge::named_metadata(response);
    if case.session.revision == Revision::V20250618 && named.is_none() {
        cx.fail(Row::AuthorizationChallengeNamesMetadata, unnamed(case, ""));
    }
    if named.is_some_and(|named| named.origin() != http.address.url.origin()) {
        cx.doubt(Rule::OfflineAccessAdvertised);
        cx.note_gap(
            "The challenge names resource metadata on another origin, where no request of ours goes.",
        );
    }
}

/// Judges a later 401, such as a host gets when its token has expired, by what the `first` said.
pub fn further_challenge(case: Case, first: Case, cx: &mut Context) {
    let (Some(response), Some(earlier)) =
        (case.transfer.response.get(), first.transfer.response.get())
    else {
        return;
    };
    asked_scopes(case, response, cx);
    if !names_scopes(response) {
        cx.doubt(Rule::ChallengeWithoutScope);
    }
    if let (Some(named), None) =
        (challenge::named_metadata(earlier), challenge::named_metadata(response))
    {
        if case.session.revision == Revision::V20250618 {
            cx.fail(Row::AuthorizationChallengeNamesMetadata, unnamed(case, ""));
        }
        let sought = |http: &HttpSession| challenge::metadata_paths(response, &http.address.url);
        if !case.session.http.iter().flat_map(sought).any(|path| path == named.path()) {
            cx.doubt(Row::AuthorizationMetadataDiscoverable);
        }
    }
}

pub fn asked_scopes(case: Case, response: &Response, cx: &mut Context) {
    let scopes = challenge::parameter(response, "scope");
    offline_access(case, scopes.iter().flat_map(|scopes| scopes.split_whitespace()), cx);
}

/// A 401 that does not name the metadata, with `more` to say about it.
fn unnamed(refusal: Case, more: &str) -> Violation {
    let what = match refusal.transfer.response.get().and_then(challenge::bearer) {
        Some(_) => "names no `resource_metadata`",
        None if refusal.transfer.response_header(CHALLENGE).is_some() => {
            "has no Bearer challenge that can be parsed"
        }
        None => "has no WWW-Authenticate header",
    };
    refusal.violation(Subject::Server, format!("the 401 {what}{more}"), "", CHALLENGE, "")
}

fn offline_access<'a>(case: Case, scopes: impl Iterator<Item = &'a str>, cx: &mut Context) {
    let scopes: Vec<_> = scopes.collect();
    if !scopes.is_empty() {
        cx.check(Rule::OfflineAccessAdvertised, !scopes.contains(&"offline_access"), || {
            case.server_violation("`offline_access` is among the scopes that the server asks for")
        });
    }
}

/// Judges the response from a path at which `refusal` leads a client to seek the metadata.
pub fn document(case: Case, refusal: Case, outcome: &Outcome, cx: &mut Context) {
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
    let has_bearer = challenge::bearer(challenge).is_some();
    let rows = [Row::AuthorizationFollowFramework, Row::AuthorizationMetadataDiscoverable];
    if (300..400).contains(&case.status()) {
        cx.doubt(Rule::OfflineAccessAdvertised);
        cx.note_gap("The resource metadata redirects to another origin, so it was not read.");
    } else if case.transfer.is_served() && !(is_page && named.is_none()) {
        let document: Value = serde_json::from_slice(outcome.body).unwrap_or_default();
        // A server may answer every path with something.
        if document.text("resource").is_some() {
            cx.pass(Row::AuthorizationMetadataDiscoverable);
            if refusal.status() == 401 && named.is_some_and(|it| it.origin() == server.origin()) {
                cx.pass(Row::AuthorizationChallengeNamesMetadata);
            }
            if has_bearer && document.list("authorization_servers").iter().any(is_web_url) {
                cx.pass(Row::AuthorizationFollowFramework);
            }
        }
        // The well-known path is enough for the protocol, but HTTP wants a challenge on each 401.
        if !has_bearer && refusal.status() == 401 {
            let violation = unnamed(refusal, ", so only the well-known path leads to the metadata");
            cx.fail(rows, violation.at_most(Severity::Advice));
        }
        metadata(case, refusal, challenge, server, &document, cx);
    } else if paths.last() == Some(path) && refusal.status() == 401 {
        let nowhere = || unnamed(refusal, ", and no metadata is at the well-known paths");
        match named {
            Some(named) if named.origin() != server.origin() => {}
            Some(_) => {
                let what = "the metadata that the challenge names";
                let rows = [Row::AuthorizationChallengeNamesMetadata, rows[1]];
                cx.fail(rows, case.wrong_status(Subject::Server, what, "", "200"));
            }
            None if has_bearer => cx.fail(rows, nowhere()),
            // It has a scheme of its own, which the framework's demands do not bind.
            None => cx.fail(Row::AuthorizationFollowFramework, nowhere()),
        }
    }
}

fn metadata(
    case: Case,
    refusal: Case,
    challenge: &Response,
    server: &Url,
    document: &Value,
    cx: &mut Context,
) {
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
        Some(Ok(resource)) if !covers(&resource, server) => {
            let violation = violation(format!(
                "the resource metadata describes {resource}, which is not the URL that was tested"
            ));
            // The server may know itself by its public name, and have been reached by another.
            let is_public_name = resource.origin() != server.origin()
                && (is_loopback(&resource) && resource.port() == server.port()
                    || challenge::named_metadata(challenge)
                        .map_or(is_loopback(server), |named| named.origin() == resource.origin()));
            Some(if is_public_name { violation.breaking_no_row() } else { violation })
        }
        Some(Ok(_)) => None,
    };
    cx.judge(Row::AuthorizationResourceMetadata, problem);
    if !is_to_the_letter(case, document, server) {
        cx.doubt(Row::AuthorizationResourceMetadata);
    }
    if !listed.iter().all(is_web_url) {
        cx.doubt(Row::AuthorizationListsAuthorizationServer);
        cx.doubt(Row::AuthorizationHttps);
    }
    if document.is_object() {
        let is_sound = !listed.is_empty() && issuers.len() == listed.len();
        cx.check(Row::AuthorizationListsAuthorizationServer, is_sound, || match listed {
            [] => violation("the resource metadata lists no `authorization_servers`".into()),
            _ => violation("an entry of `authorization_servers` is not a URL".into()),
        });
    }
    for issuer in &issuers {
        // One on this machine is there for development, and says nothing of the real one.
        if issuer.scheme() != "https" && is_loopback(issuer) {
            cx.doubt(Rule::AuthorizationWithoutHttps);
            continue;
        }
        cx.check(Rule::AuthorizationWithoutHttps, issuer.scheme() == "https", || {
            violation(format!("the authorization server {issuer} has no TLS"))
        });
    }
    let scopes = document.list("scopes_supported");
    offline_access(
        case,
        scopes.iter().filter_map(Value::as_str).flat_map(str::split_whitespace),
        cx,
    );
    if !scopes.is_empty() && refusal.status() == 401 && challenge::bearer(challenge).is_some() {
        cx.check(Rule::ChallengeWithoutScope, names_scopes(challenge), || {
            refusal.violation(
                Subject::Server,
                "the server has scopes, and its challenge names none",
                "",
                CHALLENGE,
                "",
            )
        });
    }
}

fn is_web_url(value: &Value) -> bool {
    let url = value.as_str().and_then(|text| Url::parse(text).ok());
    url.is_some_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// Whether it also keeps to those demands of RFC 9728 that hosts do not insist on.
fn is_to_the_letter(case: Case, document: &Value, server: &Url) -> bool {
    let is_texts = |list: &Value| {
        list.as_array().is_some_and(|it| !it.is_empty() && it.iter().all(Value::is_string))
    };
    let lists = ["authorization_servers", "scopes_supported", "bearer_methods_supported"];
    case.status() == 200
        && case.transfer.response.get().is_some_and(|it| it.headers.is_of_type(JSON))
        && document.text("resource").and_then(|it| Url::parse(it).ok()).as_ref() == Some(server)
        && lists.into_iter().filter_map(|key| document.member(key)).all(is_texts)
}

/// Whether `resource` is the server's URL, or a part of its origin that holds it.
fn covers(resource: &Url, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    resource.origin() == server.origin()
        && resource.fragment().is_none()
        && folder(server).starts_with(&folder(resource))
}
