//! What a 401 says about signing in, and where a client looks for the resource's metadata.

use http_auth::{ChallengeParser, ChallengeRef};
use url::Url;

use super::Response;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// The response's Bearer challenge, if it has one that is well-formed.
pub fn bearer(response: &Response) -> Option<ChallengeRef<'_>> {
    let headers = response.headers.0.iter();
    let mut values = headers.filter(|(header, _)| header.eq_ignore_ascii_case("WWW-Authenticate"));
    values.find_map(|(_, value)| {
        // The parser gives up at a challenge with a bare token, so it starts at each mention.
        let lower = value.to_ascii_lowercase();
        let mut challenges = lower
            .match_indices("bearer")
            .filter_map(|(start, _)| ChallengeParser::new(&value[start..]).next()?.ok());
        challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer"))
    })
}

pub fn parameter(response: &Response, name: &str) -> Option<String> {
    let mut params = bearer(response)?.params.into_iter();
    params.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then(|| value.to_unescaped()))
}

pub fn named_metadata(response: &Response) -> Option<Url> {
    Url::parse(&parameter(response, "resource_metadata")?).ok()
}

/// The paths of the server's own origin at which its metadata is sought, in order.
pub fn metadata_paths(response: &Response, server: &Url) -> Vec<String> {
    match named_metadata(response).filter(|named| named.origin() == server.origin()) {
        Some(named) => vec![named[url::Position::BeforePath..url::Position::AfterQuery].to_owned()],
        None => {
            let own = format!("{WELL_KNOWN}{}", server.path().trim_end_matches('/'));
            let mut paths = vec![own, WELL_KNOWN.to_owned()];
            paths.dedup();
            paths
        }
    }
}
