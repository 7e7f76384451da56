//! Stdout carries protocol messages and nothing else.
//!
//! Buffers and timers part a print from its cause, so the subject that is given here is a first
//! guess. Each print is also noted, for the investigation that finds the real one.

use std::collections::HashSet;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use crate::evidence::shorten;
use crate::ledger::Row;
use crate::report::{Excerpt, Source};
use crate::script::History;
use crate::session::{Message, Observation, Stray, StrayKind};
use crate::subject::Subject;
use crate::verdict::{Context, Phase, Print, Violation};

/// How many prints are noted of a session, between two of our messages, and with their history.
const NOTED: usize = 4096;
const NOTED_IN_A_ROW: usize = 256;
const WITH_HISTORY: usize = 24;

#[derive(Default)]
pub struct Stdout {
    /// The first words, with their subjects, that have a history.
    known: HashSet<(String, Subject)>,
    /// A message has held text outside ASCII, and so has shown its encoding.
    shown_encoding: bool,
}

impl Stdout {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Received(message) => {
                cx.pass([Row::StdioStdoutOnlyMessages, Row::StdioOneLinePerMessage]);
                if !self.shown_encoding && shows_encoding(message) {
                    self.shown_encoding = true;
                    cx.pass(Row::StdioUtf8);
                }
            }
            Observation::Stray(stray) => match of_the_writer(stray) {
                Some((message, label, fix)) => {
                    let violation = Violation::of_server(message).showing([excerpt(stray, label)]);
                    let violation = match stray.kind {
                        StrayKind::NotUtf8 => violation.also_breaking(Row::StdioUtf8),
                        _ => violation,
                    };
                    cx.fail(Row::StdioStdoutOnlyMessages, violation.fix(fix));
                }
                None => self.note(stray, cx),
            },
            Observation::Ended => {
                let session = cx.session;
                if let Some(last) = cx.prints().last_mut() {
                    last.violation.history = Some(History::of(session, usize::MAX));
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, stray: &Stray, cx: &mut Context) {
        let session = cx.session;
        let opened = session.opening.as_ref().map(|opening| opening.reply.at);
        let request = session.in_flight().find(|sent| sent.is_awaited()).or(session.history.back());
        let (phase, subject) = match request {
            _ if opened.is_none() => (Phase::Starting, Subject::StartUp),
            Some(request) if !session.input_closed => (Phase::Running, request.subject(session)),
            _ => (Phase::Closing, Subject::Shutdown),
        };
        let marked = stray.line.get(stray.mark.clone()).unwrap_or_default();
        let text = String::from_utf8_lossy(&marked[..marked.len().min(400)]);
        let shown = shorten(&session.config.secrets.mask(&text), 60);
        let (message, label, fix) = describe(stray, &shown);
        let shape = match stray.kind {
            StrayKind::BrokenMessage | StrayKind::SpansLines => message.clone(),
            _ => shape(&text),
        };
        let violation =
            Violation { fix: fix.map(str::to_owned), ..Violation::new(subject, message) };
        let mut violation = violation.showing([excerpt(stray, label)]);
        violation.rows = vec![Row::StdioStdoutOnlyMessages];
        violation.further_rows.extend(match stray.kind {
            StrayKind::SpansLines => Some(Row::StdioOneLinePerMessage),
            StrayKind::BrokenMessage => Some(Row::JsonrpcEnvelope),
            _ => None,
        });
        cx.fail(Row::StdioStdoutOnlyMessages, violation.clone());
        match stray.kind {
            // A line break in a string ends the line in the middle of a message.
            StrayKind::BrokenMessage => cx.doubt(Row::StdioOneLinePerMessage),
            StrayKind::NotUtf8 => cx.doubt(Row::StdioUtf8),
            _ => {}
        }

        let (sent, after) = (session.next_serial, session.now - opened.unwrap_or(session.now));
        let mut print = Print { shape, phase, sent, after, is_text: fix.is_none(), violation };
        let prints = cx.prints();
        let in_a_row = prints.iter().rev().take_while(|p| (p.sent, p.phase) == (sent, phase));
        let is_repeat = |other: &Print| other.shape == print.shape;
        let (repeats, others): (Vec<_>, Vec<_>) = in_a_row.partition(|other| is_repeat(other));
        if prints.len() < NOTED && repeats.len() < 3 && others.len() < NOTED_IN_A_ROW {
            let identity = (print.first_word().to_owned(), print.violation.subject.clone());
            if self.known.len() < WITH_HISTORY && self.known.insert(identity) {
                print.violation.history = Some(History::of(session, usize::MAX));
            }
            prints.push(print);
        }
    }
}

/// Whether it holds text outside ASCII, plain or escaped.
pub fn shows_encoding(message: &Message) -> bool {
    static ESCAPED: LazyLock<Regex> = LazyLock::new(|| {
        let outside_ascii =
            r"(?i-u)\\u([1-9a-f][0-9a-f]{3}|0[1-9a-f][0-9a-f]{2}|00[89a-f][0-9a-f])";
        Regex::new(outside_ascii).expect("a valid pattern")
    });
    !message.bytes.is_ascii() || ESCAPED.is_match(&message.bytes)
}

fn shape(text: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let words = text.split_inclusive(|c| !is_word(c));
    let fixed = words.flat_map(|word| {
        if word.contains(|c: char| c.is_ascii_digit()) {
            ["#", word.trim_start_matches(is_word)]
        } else {
            ["", word]
        }
    });
    fixed.collect()
}

fn excerpt(stray: &Stray, label: &str) -> Excerpt {
    Excerpt::marked(Source::Received, &stray.line, stray.mark.clone(), label)
}

/// The message, label and fix for a bug in the code that writes every message, whichever
/// request happens to show it.
fn of_the_writer(stray: &Stray) -> Option<(&'static str, &'static str, &'static str)> {
    let holds_message = |bytes: &[u8]| memmem::find(bytes, b"\"jsonrpc\"").is_some();
    let marked = stray.line.get(stray.mark.clone()).unwrap_or_default();
    let no_newline = (
        "a message is not followed by a newline",
        "a newline is missing here",
        "Write `\\n` after each message, and flush.",
    );
    match stray.kind {
        StrayKind::NoNewline => Some(no_newline),
        StrayKind::Glued if marked.starts_with(b"{") && holds_message(marked) => Some(no_newline),
        StrayKind::NotUtf8 if stray.line.starts_with(b"{\"") && holds_message(&stray.line) => {
            Some((
                "a message is not UTF-8",
                "not UTF-8",
                "Encode messages as UTF-8 whatever the locale is: set the encoding of stdout, or \
                 write bytes to it.",
            ))
        }
        StrayKind::ByteOrderMark => Some((
            "a line starts with a byte order mark",
            "not JSON",
            "Write UTF-8 without a byte order mark: `utf-8` for `utf-8-sig` in Python, \
             `new UTF8Encoding(false)` in .NET.",
        )),
        StrayKind::Text if stray.line.starts_with(b"Content-Length:") => Some((
            "messages have a `Content-Length` header",
            "not a protocol message",
            "Leave the header out: each message is one line, and a newline ends it.",
        )),
        _ => None,
    }
}

/// The message, the label and, where logging to stderr would not help, the fix.
fn describe(stray: &Stray, text: &str) -> (String, &'static str, Option<&'static str>) {
    let written = format!("`{text}` was written to stdout");
    match stray.kind {
        StrayKind::OtherJson => (written, "JSON, but not JSON-RPC", None),
        StrayKind::Glued => {
            (format!("`{text}` shares a line with a message"), "spoils the message", None)
        }
        StrayKind::NotUtf8 => {
            ("text that is not UTF-8 was written to stdout".into(), "not UTF-8", None)
        }
        StrayKind::BlankLine => (
            "an empty line was written to stdout".into(),
            "empty",
            Some("End each message with exactly one newline, and print nothing else to stdout."),
        ),
        StrayKind::BrokenMessage => (
            "a message is not valid JSON".into(),
            "the JSON breaks here",
            Some(
                "Write each message whole, from one thread at a time, with a JSON serialiser that \
                 refuses `NaN` and `Infinity`.",
            ),
        ),
        StrayKind::SpansLines => (
            "JSON is spread over several lines".into(),
            "the line ends here",
            Some(
                "Serialise messages without indentation (no `indent=` for `json.dumps`, no third \
                 argument for `JSON.stringify`). If this is a log entry, write it to stderr.",
            ),
        ),
        _ => (written, "not a protocol message", None),
    }
}
