//! A server that wants a port, where stdio was expected.

use std::sync::LazyLock;

use mcp_conform_suite::report::{CannotTest, Source};
use regex::Regex;

use super::{last_capture, pattern, plain_text, tail};

/// Recognises the start-up message of an HTTP server in the output of one that has not answered.
pub fn serves_http(output: &[u8]) -> Option<CannotTest> {
    static ANNOUNCEMENT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?im-u)^(?u:.*?)\b(?:listening|running|serving|started|available)\b(?u:.*?)(?:(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]| ):|\bport:? )(\d{2,5})\b(/[\w/-]*)?(?u:.*)$",
        )
    });
    let text = plain_text(output);
    let lowercase = text.to_ascii_lowercase();
    if lowercase.contains("stdio") {
        return None;
    }
    let found = ANNOUNCEMENT.captures_iter(&text).find(|found| !names_side_port(&found[0]))?;
    let usual_path = if lowercase.contains("/sse") { "/sse" } else { "/mcp" };
    let path = found.get(2).map(|path| path.as_str()).filter(|&path| path != "/");
    let reason = serves(found[1].parse().ok()?, path.unwrap_or(usual_path));
    Some(CannotTest { evidence: Vec::from_iter(tail(Source::Stderr, &found[0])), ..reason })
}

/// For a silent server that listens on `port`, unless its output gives another reason for that.
pub fn listens_on(port: u16, output: &[u8]) -> Option<CannotTest> {
    let text = plain_text(output).to_ascii_lowercase();
    (!text.contains("stdio") && !names_side_port(&text)).then(|| serves(port, "/mcp"))
}

/// A stdio server may open a port on the side, and be slow to answer all the same.
fn names_side_port(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let uses = ["dashboard", "metrics", "debugger", "callback", "oauth", "health", "ws://"];
    uses.iter().any(|side| text.contains(side))
}

fn serves(port: u16, path: &str) -> CannotTest {
    CannotTest::new(format!("the server serves HTTP on port {port}, and does not answer on stdio"))
        .fix(format!(
            "Add --url http://127.0.0.1:{port}{path} to test it over HTTP, or start it with its \
             stdio transport."
        ))
}

pub(super) fn port_taken(output: &str) -> Option<CannotTest> {
    let taken = "(?i)address (already )?in use|EADDRINUSE|only one usage of each socket address|\
                 port \\d+ (is|was) (already )?in use";
    pattern(taken).find(output)?;
    let port = last_capture(
        r"(?i)bind on address \('[^']*', (\d+)|(?:EADDRINUSE|listen tcp).*:(\d{2,5})\b|\bport:? (\d+)",
        output,
    );
    let cause = match port {
        Some(port) => format!("the server wants to serve HTTP, and port {port} is already in use"),
        None => "the server wants to serve HTTP, and its port is already in use".into(),
    };
    Some(CannotTest::new(cause).fix(format!(
        "Stop the program that has the port, or choose another. If that program is this server, \
         test it with --url http://127.0.0.1:{}/mcp and no command.",
        port.unwrap_or("PORT")
    )))
}
