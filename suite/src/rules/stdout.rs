//! Stdout carries protocol messages and nothing else.

use crate::evidence::shorten;
use crate::judge::{Context, Fault};
use crate::ledger::Rule;
use crate::report::{Excerpt, Source};
use crate::session::{Seen, Stray, StrayKind};

pub fn watch(seen: &Seen, cx: &mut Context) {
    match seen {
        Seen::Received(_) => cx.pass(Rule::StdoutNotProtocol),
        Seen::Stray(stray) => cx.fail(Rule::StdoutNotProtocol, fault(stray, cx)),
        _ => {}
    }
}

fn fault(stray: &Stray, cx: &Context) -> Fault {
    let session = cx.session;
    let request = session.in_flight().find(|sent| sent.is_awaited()).or(session.history.back());
    let request = request.filter(|_| session.is_open() && !session.input_closed);
    let subject = match request {
        Some(request) => request.subject(session),
        None if session.is_open() => "shutdown".to_owned(),
        None => "start-up".to_owned(),
    };
    let marked = stray.line.get(stray.mark.clone()).unwrap_or_default();
    let text = shorten(&String::from_utf8_lossy(&marked[..marked.len().min(400)]), 60);
    let (message, label) = match stray.kind {
        StrayKind::Text => (format!("`{text}` was written to stdout"), "not a protocol message"),
        StrayKind::OtherJson => {
            (format!("`{text}` was written to stdout"), "JSON, but not JSON-RPC")
        }
        StrayKind::Glued => {
            (format!("`{text}` shares a line with a message"), "spoils the message")
        }
        StrayKind::BlankLine => ("an empty line was written to stdout".into(), "empty"),
        StrayKind::NotUtf8 => ("stdout is not UTF-8".into(), "not UTF-8"),
        StrayKind::ByteOrderMark => ("a line starts with a byte order mark".into(), "not JSON"),
        StrayKind::BrokenMessage => ("a message is not valid JSON".into(), "the JSON breaks here"),
        StrayKind::SpansLines => ("JSON is spread over several lines".into(), "the line ends here"),
        StrayKind::NoNewline => {
            ("a message is not followed by a newline".into(), "no newline after this")
        }
    };
    Fault::new(subject, message)
        .showing(request.map(|request| request.message.excerpt()))
        .showing([Excerpt::marked(Source::Received, &stray.line, stray.mark.clone(), label)])
}
