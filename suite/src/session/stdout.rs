//! Cuts stdout into messages and stray output. A reply that is wrapped in stray output is rescued,
//! so that one `print` does not also cost a time-out and every check behind it.

use std::mem::take;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Id;
use crate::json::JsonExt;
use crate::limits::{Excess, Limits};
use crate::report::{Excerpt, Source};
use crate::wire::json::{self, Json, NotJsonKind};

/// How many `{` of a stray line are tried as the start of a reply.
const RESCUE_ATTEMPTS: usize = 64;
/// The longest unfinished line that is tried as a whole message.
const EAGER_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub enum Piece {
    Message(Vec<u8>, Json),
    /// A reply that came inside stray output.
    Rescued(Vec<u8>, Json),
    /// The reply to this request came, but cannot be read.
    Garbled(Id),
    Stray(Stray),
    /// A line that begins so went past a limit. Nothing is read after it.
    Excess(Excess, Excerpt),
}

#[derive(Debug, PartialEq)]
pub struct Stray {
    pub kind: StrayKind,
    pub line: Vec<u8>,
    /// The offending part of `line`.
    pub mark: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayKind {
    Text,
    BlankLine,
    /// JSON, but not JSON-RPC.
    OtherJson,
    NotUtf8,
    ByteOrderMark,
    /// It shares its line with a message.
    Glued,
    /// A message that is not valid JSON, or that a line break cuts short.
    BrokenMessage,
    SpansLines,
    NoNewline,
}

#[derive(Default)]
pub struct StdoutReader {
    line: Vec<u8>,
    /// How much of `line` was delivered as a message before its newline came.
    delivered: usize,
    /// The lines so far of what may be a pretty-printed message.
    unfinished: Vec<u8>,
    overflowed: bool,
}

/// Tells whether a request with this id awaits its reply.
pub type Awaited<'a> = &'a dyn Fn(&Id) -> bool;

impl StdoutReader {
    /// Consumes `bytes` up to and including the first newline.
    pub fn read(
        &mut self,
        bytes: &mut &[u8],
        limits: &Limits,
        awaited: Awaited,
        out: &mut Vec<Piece>,
    ) {
        let newline = memchr::memchr(b'\n', bytes);
        let part = &bytes[..newline.unwrap_or(bytes.len())];
        *bytes = &bytes[newline.map_or(bytes.len(), |end| end + 1)..];
        if self.overflowed {
            return;
        }
        if self.line.len() + part.len() > limits.message_size {
            let start: Vec<_> = self.line.iter().chain(part).take(1024).copied().collect();
            return self.overflow(Excess::Size, &start, out);
        }
        limits.extend(&mut self.line, part);
        if newline.is_some() {
            self.end_line(limits, awaited, out);
        } else if part.ends_with(b"}") && self.line.len() - self.delivered <= EAGER_BYTES {
            self.deliver_early(limits, out);
        }
    }

    fn overflow(&mut self, excess: Excess, line: &[u8], out: &mut Vec<Piece>) {
        *self = Self { overflowed: true, ..Self::default() };
        out.push(Piece::Excess(excess, Excerpt::new(Source::Received, line)));
    }

    /// The length of the line so far.
    pub fn pending(&self) -> usize {
        self.line.len()
    }

    /// The line so far, if it may yet have become a message.
    pub fn take_unfinished(&mut self) -> Option<Excerpt> {
        let start = self.line.trim_ascii_start();
        let may_go_on = start.is_empty() || start.starts_with(b"{\"") || start == b"{";
        (may_go_on && !self.line.is_empty() && self.delivered == 0)
            .then(|| Excerpt::new(Source::Received, &take(&mut self.line)))
    }

    /// Nothing more will come. A message that was cut short is the server's fault only if it
    /// `ended_by_itself`.
    pub fn finish(&mut self, ended_by_itself: bool, out: &mut Vec<Piece>) {
        let Self { line, delivered, .. } = take(self);
        if line.is_empty() || (line.starts_with(b"{") && !ended_by_itself) {
            return;
        }
        out.push(match delivered {
            0 if line.starts_with(b"{\"") => stray(StrayKind::BrokenMessage, 0..line.len(), line),
            0 => stray(StrayKind::Text, 0..line.len(), line),
            end if end == line.len() => stray(StrayKind::NoNewline, end - 1..end, line),
            end => stray(StrayKind::Glued, end..line.len(), line),
        });
    }

    /// A server that forgets the newline would otherwise look like one that never answers.
    fn deliver_early(&mut self, limits: &Limits, out: &mut Vec<Piece>) {
        let rest = &self.line[self.delivered..];
        let Some(json) = parse(rest, limits).filter(|json| is_protocol(&json.value)) else {
            return;
        };
        out.push(Piece::Message(rest.to_vec(), json));
        if let end @ 1.. = self.delivered {
            out.push(stray(StrayKind::NoNewline, end - 1..end, self.line.clone()));
            self.line.drain(..end);
        }
        self.delivered = self.line.len();
    }

    fn end_line(&mut self, limits: &Limits, awaited: Awaited, out: &mut Vec<Piece>) {
        let (line, delivered) = (take(&mut self.line), take(&mut self.delivered));
        if delivered > 0 && line[delivered..].trim_ascii().is_empty() {
            return;
        }
        if let Err(excess) = limits.admit(&line) {
            return self.overflow(excess, &line, out);
        }
        let problem = match json::parse(&line) {
            Ok(json) if is_protocol(&json.value) || answers(&json.value, awaited) => {
                return out.push(Piece::Message(line, json));
            }
            Ok(_) => None,
            Err(problem) => Some(problem),
        };
        if self.join_lines(&line, limits, awaited, out) {
            return;
        }
        let rescued = rescue(&line, limits, awaited);
        let all = 0..line.trim_ascii_end().len();
        let (kind, mark) = match (problem, rescued.first()) {
            (None, _) => (StrayKind::OtherJson, all),
            _ if all.is_empty() => (StrayKind::BlankLine, all),
            _ if line.starts_with(b"\xEF\xBB\xBF") => (StrayKind::ByteOrderMark, 0..3),
            (Some(at), _) if at.kind == NotJsonKind::NotUtf8 => {
                (StrayKind::NotUtf8, at.offset..at.offset + 1)
            }
            _ if delivered > 0 => (StrayKind::Glued, delivered..all.end),
            (_, Some((span, _))) if span.start == 0 => (StrayKind::Glued, span.end..all.end),
            (_, Some((span, _))) => (StrayKind::Glued, 0..span.start),
            (Some(at), None) if line.starts_with(b"{") && ENVELOPE.is_match(&line) => {
                (StrayKind::BrokenMessage, at.offset..at.offset + 1)
            }
            _ if line.trim_ascii() == b"{" => (StrayKind::SpansLines, all),
            _ => (StrayKind::Text, all),
        };
        let garbled = rescued.is_empty().then(|| garbled_id(&line)).flatten().filter(awaited);
        let rescued =
            rescued.into_iter().map(|(span, json)| Piece::Rescued(line[span].to_vec(), json));
        let replies: Vec<_> = rescued.chain(garbled.map(Piece::Garbled)).collect();
        out.push(stray(kind, mark, line));
        out.extend(replies);
    }

    /// Gathers a pretty-printed message. Its first line was reported, so the others are absorbed.
    fn join_lines(
        &mut self,
        line: &[u8],
        limits: &Limits,
        awaited: Awaited,
        out: &mut Vec<Piece>,
    ) -> bool {
        let continues = matches!(line.first(), Some(b' ' | b'\t' | b'"' | b'}'));
        if self.unfinished.is_empty() || !continues || self.unfinished.len() > limits.message_size {
            self.unfinished = if line.trim_ascii() == b"{" { line.to_vec() } else { Vec::new() };
            return false;
        }
        self.unfinished.extend_from_slice(line);
        if line.starts_with(b"}") {
            let whole = take(&mut self.unfinished);
            let json = parse(&whole, limits)
                .filter(|json| is_protocol(&json.value) || answers(&json.value, awaited));
            out.extend(json.map(|json| Piece::Rescued(whole, json)));
        }
        true
    }
}

fn parse(text: &[u8], limits: &Limits) -> Option<Json> {
    limits.admit(text).ok().and_then(|()| json::parse(text).ok())
}

fn stray(kind: StrayKind, mark: Range<usize>, line: Vec<u8>) -> Piece {
    Piece::Stray(Stray { kind, line, mark })
}

/// Whether JSON is meant as a message or a batch, however faulty, and not as a line of a log.
fn is_protocol(value: &Value) -> bool {
    match value {
        Value::Array(members) => !members.is_empty() && members.iter().all(is_protocol),
        _ => {
            value.member("jsonrpc").is_some()
                || value.text("method").is_some_and(|method| method.starts_with("notifications/"))
        }
    }
}

fn answers(value: &Value, awaited: Awaited) -> bool {
    (value.member("result").is_some() || value.member("error").is_some())
        && Id::of(value.field("id")).is_some_and(|id| awaited(&id))
}

/// The awaited replies inside a line that is not one message.
fn rescue(line: &[u8], limits: &Limits, awaited: Awaited) -> Vec<(Range<usize>, Json)> {
    let mut found: Vec<(Range<usize>, Json)> = Vec::new();
    if !ENVELOPE.is_match(line) {
        return found;
    }
    // Each attempt may read to the end of the line.
    let attempts = (limits.message_size / line.len()).clamp(2, RESCUE_ATTEMPTS);
    for start in memchr::memchr_iter(b'{', line).take(attempts) {
        if found.last().is_some_and(|(span, _)| start < span.end) {
            continue;
        }
        let mut values =
            serde_json::Deserializer::from_slice(&line[start..]).into_iter::<IgnoredAny>();
        if let Some(Ok(_)) = values.next() {
            let span = start..start + values.byte_offset();
            let json = parse(String::from_utf8_lossy(&line[span.clone()]).as_bytes(), limits);
            found
                .extend(json.filter(|json| answers(&json.value, awaited)).map(|json| (span, json)));
        }
    }
    found
}

static ENVELOPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)["']jsonrpc["']\s*:"#).expect("a valid pattern"));

/// The id of a line that was meant as a reply.
fn garbled_id(line: &[u8]) -> Option<Id> {
    static ID: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)["']id["']\s*:\s*(-?\d+|"[^"]*")"#).expect("a valid pattern")
    });
    let is_request = memchr::memmem::find(line, b"method").is_some();
    if !line.starts_with(b"{") || is_request || !ENVELOPE.is_match(line) {
        return None;
    }
    Id::of(&serde_json::from_slice(&ID.captures(line)?[1]).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;

    fn read(chunks: &[&[u8]]) -> Vec<String> {
        let (mut stdout, mut pieces) = (StdoutReader::default(), Vec::new());
        let limits = Limits { message_size: 200, ..Limits::default() };
        for mut chunk in chunks.iter().copied() {
            while !chunk.is_empty() {
                stdout.read(&mut chunk, &limits, &|id| *id == Id::Integer(1), &mut pieces);
            }
        }
        stdout.finish(true, &mut pieces);
        let name = |piece: &Piece| match piece {
            Piece::Stray(Stray { kind, line, mark }) => {
                format!("{kind:?} {}", line[mark.start..mark.end.min(line.len())].escape_ascii())
            }
            other => format!("{other:?}").split('(').next().unwrap().to_owned(),
        };
        pieces.iter().map(name).collect()
    }

    fn read_text(text: &str) -> Vec<String> {
        read(&[text.replace("REPLY", REPLY).as_bytes()])
    }

    #[test]
    fn a_message_is_whole_however_it_is_cut() {
        let line = format!("{REPLY}\r\n");
        for cut in 0..line.len() {
            assert_eq!(read(&[&line.as_bytes()[..cut], &line.as_bytes()[cut..]]), ["Message"]);
        }
    }

    #[test]
    fn stray_output_is_named_and_marked() {
        assert_eq!(read_text("ready\nREPLY\n"), ["Text ready", "Message"]);
        assert_eq!(read_text("\n"), ["BlankLine "]);
        assert_eq!(read_text("[1]\n"), ["OtherJson [1]"]);
        assert_eq!(read_text("bye"), ["Text bye"]);
        assert_eq!(read_text("REPLY"), ["Message", "NoNewline }"]);
        assert_eq!(read_text(&"x".repeat(201)), ["Excess"]);
    }

    #[test]
    fn a_reply_is_rescued_from_stray_output() {
        assert_eq!(read_text("{ a REPLY\n"), ["Glued { a ", "Rescued"]);
        assert_eq!(read_text("REPLYok\n"), ["Glued ok", "Rescued"]);
        assert_eq!(read_text("\u{FEFF}REPLY\n"), ["ByteOrderMark \\xef\\xbb\\xbf", "Rescued"]);
        assert_eq!(read_text("{\n \"id\": 1,\n \"result\": {}\n}\n"), ["SpansLines {", "Rescued"]);
        let latin = b"{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"a\":\"\xE9\"}}\n";
        assert_eq!(read(&[latin]), ["NotUtf8 \\xe9", "Rescued"]);
        let nan = "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":NaN}\n";
        assert_eq!(read_text(nan), ["BrokenMessage N", "Garbled"]);
    }
}
