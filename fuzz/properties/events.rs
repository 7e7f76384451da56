//! An event stream reads the same however it is cut, and as an independent parser reads it.

use mcp_conform_suite::wire::sse::{Event, Parser};
use sse_core::{SseDecoder, SseEvent};

pub fn check(data: &[u8]) {
    let [whole, singly, in_parts] = super::cuts(data).map(|chunks| {
        let (mut parser, mut events) = (Parser::default(), Vec::new());
        for mut chunk in chunks {
            events.extend(std::iter::from_fn(|| parser.read(&mut chunk)));
        }
        (events, parser.finish())
    });
    assert_eq!(whole, singly);
    assert_eq!(whole, in_parts);

    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let dispatched = |event: &Event| {
        let kind = if event.is_message() { "message".to_owned() } else { text(&event.kind) };
        Some((kind, text(event.data.as_ref()?)))
    };
    let (mut decoder, mut rest, mut theirs) = (SseDecoder::new(), data, Vec::new());
    while let Some(event) = decoder.next(&mut rest) {
        match event {
            Ok(SseEvent::Message(message)) => theirs.push((message.event.into(), message.data)),
            Ok(SseEvent::Retry(_)) => {}
            Err(_) => return,
        }
    }
    assert_eq!(whole.0.iter().filter_map(dispatched).collect::<Vec<_>>(), theirs);
}
