//! Requests and responses as evidence, and as a `curl` line. The user's headers and the session
//! id stand in both as variables.

use super::{Purpose, Transfer};
use crate::evidence::shorten;
use crate::http::{CONTENT_ENCODING, CONTENT_TYPE, Response, SESSION_ID};
use crate::names::starts_in_any_case;
use crate::report::{Excerpt, Source, TransportKind};
use crate::secrets::Secrets;
use crate::session::{Sent, Session};

const SESSION_VARIABLE: &str = "MCP_SESSION_ID";
const ENDPOINT_VARIABLE: &str = "MCP_ENDPOINT";
const VALUE_SHOWN: usize = 200;
/// A longer body has no place in a command line.
const BODY_SHOWN: usize = 4096;
/// Of a response's body, which may be a stream of comments.
const LINES_SHOWN: usize = 10;
/// The headers of a response that tell of the protocol, and are the same from run to run.
const TELLING: [&str; 8] = [
    CONTENT_TYPE,
    CONTENT_ENCODING,
    SESSION_ID,
    "WWW-Authenticate",
    "Location",
    "Allow",
    "Retry-After",
    "X-Accel-Buffering",
];

/// A header's value, or the variable that stands for it.
enum Shown<'a> {
    Text(&'a str),
    Variable(String),
}

fn variable(name: &str) -> String {
    let word = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if word.starts_with(|c: char| c.is_ascii_digit()) { format!("_{word}") } else { word }
}

fn request_headers(transfer: &Transfer) -> Vec<(&str, Shown<'_>)> {
    let own = transfer.request.headers.0.iter().map(|(name, value)| {
        if name == SESSION_ID && !transfer.overrides.sets(name) {
            (&**name, Shown::Variable(SESSION_VARIABLE.into()))
        } else {
            (&**name, Shown::Text(value))
        }
    });
    let given = transfer.request.given.iter();
    own.chain(given.map(|name| (&**name, Shown::Variable(variable(name))))).collect()
}

/// The lines of a head, with the one that starts with `marked` marked.
fn head(source: Source, lines: &[String], marked: &str, label: &str) -> Excerpt {
    let (mut text, mut mark) = (String::new(), None);
    for line in lines {
        if !text.is_empty() {
            text.push('\n');
        }
        if starts_in_any_case(line, marked) && !marked.is_empty() {
            mark.get_or_insert(text.len()..text.len() + line.len());
        }
        text.push_str(line);
    }
    Excerpt { source, text, mark, label: (!label.is_empty()).then(|| label.to_owned()) }
}

impl Response {
    /// `marked` is the name of a header, or `HTTP` for the status.
    pub fn excerpt(&self, marked: &str, label: &str) -> Excerpt {
        let telling = TELLING.iter().filter_map(|&name| {
            let value = self.headers.get(name)?;
            Some(if name == SESSION_ID && marked != SESSION_ID {
                format!("{name}: ${SESSION_VARIABLE}")
            } else {
                format!("{name}: {}", shorten(value, VALUE_SHOWN))
            })
        });
        let lines: Vec<_> = [format!("HTTP {}", self.status)].into_iter().chain(telling).collect();
        head(Source::Received, &lines, marked, label)
    }
}

impl Sent {
    fn goes_to_endpoint(&self, session: &Session) -> bool {
        session.config.transport == TransportKind::Sse
            && self.http.as_ref().is_some_and(|transfer| transfer.purpose == Purpose::Message)
    }

    /// The head and body of the request, with the header `marked` marked.
    pub fn request_excerpts(&self, session: &Session, marked: &str) -> Vec<Excerpt> {
        let mut excerpts = Vec::new();
        if let (Some(transfer), Some(http)) = (&self.http, &session.http) {
            let target = if self.goes_to_endpoint(session) {
                format!("${ENDPOINT_VARIABLE}")
            } else {
                transfer.request.url(&http.address.url).path().to_owned()
            };
            let mut lines = vec![format!("{} {target}", transfer.method())];
            lines.extend(request_headers(transfer).into_iter().map(|(name, value)| match value {
                Shown::Text(text) => format!("{name}: {}", shorten(text, VALUE_SHOWN)),
                Shown::Variable(variable) => format!("{name}: ${variable}"),
            }));
            excerpts.push(head(Source::Sent, &lines, marked, ""));
        }
        excerpts.extend((!self.is_bodiless()).then(|| self.message.excerpt()));
        excerpts
    }
}

impl Transfer {
    /// The head of the response and the start of its body.
    pub fn response_excerpts(&self, marked: &str, label: &str) -> Vec<Excerpt> {
        let head = self.response.get().map(|response| response.excerpt(marked, label));
        let body = self.body();
        let body = Some(body.trim_ascii()).filter(|body| !body.is_empty());
        let start = |body: &[u8]| match memchr::memchr_iter(b'\n', body).nth(LINES_SHOWN - 1) {
            Some(end) => Excerpt::new(Source::Received, &[&body[..end], "…".as_bytes()].concat()),
            None => Excerpt::new(Source::Received, body),
        };
        head.into_iter().chain(body.map(start)).collect()
    }
}

/// A command for a POSIX shell that makes the request again.
pub fn curl(sent: &Sent, session: &Session) -> Option<String> {
    let (transfer, address) = (sent.http.as_ref()?, &session.http.as_ref()?.address);
    let word = |text: &str| shell_word(text, &session.config.secrets);
    let mut line = String::from("curl -isN");
    if !["GET", "POST"].contains(&transfer.method()) {
        line += &format!(" -X {}", word(transfer.method()));
    }
    if sent.goes_to_endpoint(session) {
        line += &format!(" \"${ENDPOINT_VARIABLE}\"");
    } else {
        line += &format!(" {}", word(transfer.request.url(&address.url).as_str()));
    }
    for (name, value) in request_headers(transfer) {
        let header = match value {
            Shown::Text("") => word(&format!("{name};")),
            Shown::Text(text) => word(&format!("{name}: {}", shorten(text, BODY_SHOWN))),
            Shown::Variable(variable) => format!("{}\"${variable}\"", word(&format!("{name}: "))),
        };
        line += &format!(" -H {header}");
    }
    let body = &sent.message.bytes;
    let printable = |text: &&str| !text.chars().any(|c| c.is_control() || is_invisible(c));
    Some(match str::from_utf8(body).ok().filter(printable) {
        _ if sent.is_bodiless() => line,
        _ if body.len() > BODY_SHOWN => {
            format!("{line} --data-binary @message.json # {} bytes: see --reproducers", body.len())
        }
        Some(text) => format!("{line} --data-raw {}", word(text)),
        None => format!("printf %b {} | {line} --data-binary @-", word(&octal(body))),
    })
}

/// Characters that a report shows as escapes, so that a copied command would differ.
fn is_invisible(c: char) -> bool {
    matches!(u32::from(c), 0x200B..=0x200F | 0x2028..=0x202E | 0x2060..=0x2069 | 0xFEFF)
}

fn octal(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, &byte| {
        match byte {
            b' '..=b'~' if byte != b'\\' => text.push(byte.into()),
            _ => text += &format!("\\0{byte:03o}"),
        }
        text
    })
}

/// One word in which nothing expands but the variables that stand for secrets.
fn shell_word(text: &str, secrets: &Secrets) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let (mut word, mut copied) = (String::new(), 0);
    for (name, place) in secrets.places(text) {
        word += &format!("{}\"${}\"", quoted(&text[copied..place.start]), variable(name));
        copied = place.end;
    }
    word + &quoted(&text[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_expands_only_secrets() {
        let secrets = Secrets::new([("api-key".into(), "k3y-0f-8-chars".into())], []);
        let word = shell_word("it's $(x) k3y-0f-8-chars`y`", &secrets);
        assert_eq!(word, r#"'it'\''s $(x) '"$API_KEY"'`y`'"#);
        assert_eq!(octal(b"a\\\xFF\n"), r"a\0134\0377\0012");
    }
}
