//! Event streams, read as the WHATWG standard says. Bytes are not decoded, and what a browser
//! would drop in silence is kept, since that is where a server's faults show.

pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// The fields between two blank lines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// Empty where the event has no `event` field.
    pub kind: Vec<u8>,
    pub data: Option<Vec<u8>>,
    /// The event's own `id`, and not one that it inherits.
    pub id: Option<Vec<u8>>,
    /// In milliseconds.
    pub retry: Option<u64>,
    /// The first line that is neither a comment nor a known field.
    pub stray: Option<Vec<u8>>,
}

impl Event {
    /// Whether a client hands it to its listener for messages.
    pub fn is_message(&self) -> bool {
        self.kind.is_empty() || self.kind == b"message"
    }
}

#[derive(Debug, Default)]
pub struct Parser {
    line: Vec<u8>,
    event: Event,
    after_return: bool,
    past_first_line: bool,
}

impl Parser {
    /// Consumes `bytes` up to the end of the next event, or all of them.
    pub fn read(&mut self, bytes: &mut &[u8]) -> Option<Event> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_return) && first == b'\n' {
                *bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                self.line.extend_from_slice(std::mem::take(bytes));
                break;
            };
            self.line.extend_from_slice(&bytes[..end]);
            self.after_return = bytes[end] == b'\r';
            *bytes = &bytes[end + 1..];
            if self.end_line() && self.event != Event::default() {
                return Some(std::mem::take(&mut self.event));
            }
        }
        None
    }

    /// The event that the end of the stream cut off, which a client discards.
    pub fn finish(&mut self) -> Event {
        self.end_line();
        std::mem::take(&mut self.event)
    }

    /// Returns whether the line was blank.
    fn end_line(&mut self) -> bool {
        let mut line = std::mem::take(&mut self.line);
        if !std::mem::replace(&mut self.past_first_line, true) && line.starts_with(BOM) {
            line.drain(..BOM.len());
        }
        if line.is_empty() {
            return true;
        }
        let colon = memchr::memchr(b':', &line).unwrap_or(line.len());
        let value = line.get(colon + 1..).unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        let event = &mut self.event;
        match (&line[..colon], &mut event.data) {
            (b"", _) => {}
            (b"data", Some(data)) => {
                data.push(b'\n');
                data.extend_from_slice(value);
            }
            (b"data", None) => {
                line.drain(..line.len() - value.len());
                event.data = Some(line);
            }
            (b"event", _) => event.kind = value.to_vec(),
            (b"id", _) if value.contains(&0) => {}
            (b"id", _) => event.id = Some(value.to_vec()),
            (b"retry", _) => event.retry = digits(value).or(event.retry),
            _ => event.stray = event.stray.take().or(Some(line)),
        }
        false
    }
}

fn digits(value: &[u8]) -> Option<u64> {
    str::from_utf8(value).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Event>, Event) {
        let (mut parser, mut events) = (Parser::default(), Vec::new());
        for mut chunk in chunks {
            events.extend(std::iter::from_fn(|| parser.read(&mut chunk)));
        }
        (events, parser.finish())
    }

    fn data(bytes: &[u8]) -> Event {
        Event { data: Some(bytes.to_vec()), ..Event::default() }
    }

    #[test]
    fn a_stream_reads_the_same_wherever_it_is_cut() {
        let stream = b"\xEF\xBB\xBFdata:a\r\ndata\rdata:  b\xFF\n\r\n: note\n\n\
            id: 7\nid: \0\nretry: 5\nretry: +6\nevent: x\n{\"a\":1}\r\rdata: cut";
        let fields = Event {
            kind: b"x".into(),
            data: None,
            id: Some(b"7".into()),
            retry: Some(5),
            stray: Some(b"{\"a\":1}".into()),
        };
        let expected = (vec![data(b"a\n\n b\xFF"), fields], data(b"cut"));
        for size in 1..=stream.len() {
            assert_eq!(events(stream.chunks(size)), expected, "chunks of {size}");
        }
    }

    #[test]
    fn only_the_first_byte_order_mark_is_skipped() {
        let (events, _) = events([b"data:\n\n\xEF\xBB\xBFdata: b\n\n".as_slice()]);
        assert_eq!(events[0], data(b""));
        assert!(events[1].data.is_none() && events[1].stray.is_some());
    }
}
