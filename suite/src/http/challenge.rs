//! What a 401 says about signing in, and where a client looks for the resource's metadata.

use http_auth::ChallengeParser;
use url::Url;

use super::Response;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// A parameter of the response's Bearer challenge.
pub fn parameter(response: &Response, name: &str) -> Option<String> {
    let headers = response.headers.0.iter();
    let challenges = headers.filter(|(header, _)| header.eq_ignore_ascii_case("WWW-Authenticate"));
    challenges
        .flat_map(|(_, value)| ChallengeParser::new(value).map_while(Result::ok))
        .filter(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer"))
        .flat_map(|challenge| challenge.params)
        .find_map(|(key, value)| key.eq_ignore_ascii_case(name).then(|| value.to_unescaped()))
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
