//! The head with which a message is sent.

use mcp_conform_suite::http::{Headers, Overrides, Request};
use mcp_conform_suite::session::{Purpose, Session};
use serde_json::Value;

use super::HttpServer;

/// The head that a host would give `message`, changed by `overrides`.
pub fn build(
    message: &Value,
    overrides: &Overrides,
    session: &Session,
    server: &HttpServer,
) -> Request {
    let overridden = |mut headers: Headers| {
        for (name, value) in &overrides.headers {
            // `fetch` trims a value before it sends it, so no server meets a padded one.
            headers.set(name, value.as_deref().map(|value| value.trim_matches([' ', '\t'])));
        }
        headers
    };
    let mut head = Request {
        method: overrides.method.clone().unwrap_or_else(|| "POST".into()),
        path: overrides.path.clone(),
        headers: overridden(Headers::default()),
        given: Vec::new(),
        // A connection is bound to one spelling of all names.
        lower_case: server.lower_case.get()
            || overrides.headers.keys().any(|name| *name == name.to_lowercase()),
    };
    head.headers = overridden(session.proper_headers(Purpose::of(&head), message));
    if head.path.is_none() {
        let is_free = |name: &&String| !overrides.sets(name) && head.headers.get(name).is_none();
        head.given = server.address.given.iter().filter(is_free).cloned().collect();
    }
    head
}
