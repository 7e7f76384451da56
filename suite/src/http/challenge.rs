//! What a 401 says about signing in, and where a client looks for the resource's metadata.

use http_auth::ChallengeParser;
use url::Url;

use super::Response;

const SCHEME: &str = "bearer";
const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// The parameters of the response's Bearer challenge, if it has one that is well-formed.
pub fn bearer(response: &Response) -> Option<Vec<(String, String)>> {
    let headers = response.headers.0.iter();
    let mut values = headers.filter(|(header, _)| header.eq_ignore_ascii_case("WWW-Authenticate"));
    values.find_map(|(_, value)| {
        // The parser gives up at a challenge with a bare token, so it starts at each mention.
        let lower = value.to_ascii_lowercase();
        lower.match_indices(SCHEME).find_map(|(start, _)| {
            // It also wants a single space after the scheme, where HTTP allows several.
            let rest = &value[start + SCHEME.len()..];
            let rest = rest.strip_prefix(' ').map_or(rest.into(), |it| format!(" {}", it.trim()));
            let text = format!("{SCHEME}{rest}");
            let challenge = ChallengeParser::new(&text).next()?.ok()?;
            let params = challenge.params.iter();
            let params =
                params.map(|(key, value)| (key.to_ascii_lowercase(), value.to_unescaped()));
            (challenge.scheme == SCHEME).then(|| params.collect())
        })
    })
}

pub fn parameter(response: &Response, name: &str) -> Option<String> {
    bearer(response)?.into_iter().find_map(|(key, value)| (key == name).then_some(value))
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
