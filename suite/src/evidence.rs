//! Cutting the part that matters out of the traffic.

use std::fmt::Write;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Bytes kept of a line that has no mark, of a mark, and on each side of one.
const PLAIN: usize = 400;
const MARK: usize = 160;
const MARGIN: usize = 120;

/// A piece of the traffic. `…` stands where it was cut, and `\xNN` for a byte that is not UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub source: Source,
    pub text: String,
    /// The offending part, as byte offsets into `text`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<Range<usize>>,
    /// What is wrong with the marked part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Sent,
    Received,
    Stderr,
}

/// `text`, cut to `limit` characters with `…`.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl Excerpt {
    pub fn new(source: Source, bytes: &[u8]) -> Self {
        let text = window(bytes, 0..PLAIN, &mut []);
        Self { source, text, mark: None, label: None }
    }

    /// The surroundings of `mark`, a range of `bytes`.
    pub fn marked(source: Source, bytes: &[u8], mark: Range<usize>, label: &str) -> Self {
        let mut ends = [mark.start, mark.end.min(mark.start + MARK)];
        let after = if ends[1] < mark.end { 0 } else { MARGIN };
        let text = window(bytes, ends[0].saturating_sub(MARGIN)..ends[1] + after, &mut ends);
        let label = (!label.is_empty()).then(|| label.to_owned());
        Self { source, text, mark: Some(ends[0]..ends[1]), label }
    }

    /// The last lines of a server's stderr, oldest first.
    pub fn stderr_end(stderr: &[u8], lines: usize) -> Vec<Self> {
        let filled = stderr.rsplit(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
        let last: Vec<_> = filled.filter(|line| !line.is_empty()).take(lines).collect();
        last.into_iter().rev().map(|line| Self::new(Source::Stderr, line)).collect()
    }
}

/// The text of `range`, widened to whole characters. Turns `offsets` into offsets of that text.
fn window(bytes: &[u8], range: Range<usize>, offsets: &mut [usize]) -> String {
    let boundary = |offset: usize| {
        let offset = offset.min(bytes.len());
        let continues = |byte: &&u8| **byte & 0xC0 == 0x80;
        let step = bytes[offset..].iter().take(3).take_while(continues).count();
        let in_character = offset > 0 && !bytes[offset - 1].is_ascii();
        if in_character { offset + step } else { offset }
    };
    let (mut start, end) = (boundary(range.start), boundary(range.end));
    let mut text = String::from(if start > 0 { "…" } else { "" });
    for offset in offsets {
        let cut = boundary(*offset).clamp(start, end);
        push_readable(&mut text, &bytes[start..cut]);
        (*offset, start) = (text.len(), cut);
    }
    push_readable(&mut text, &bytes[start..end]);
    text + if end < bytes.len() { "…" } else { "" }
}

fn push_readable(text: &mut String, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_survives_cutting_and_escaping() {
        let bytes =
            ["笔".repeat(500).as_bytes(), b"\xFF bad", "记".repeat(500).as_bytes()].concat();
        let excerpt = Excerpt::marked(Source::Received, &bytes, 1500..1505, "here");
        assert_eq!(&excerpt.text[excerpt.mark.unwrap()], "\\xFF bad");
        assert!(excerpt.text.starts_with("…笔") && excerpt.text.ends_with("记…"));
    }

    #[test]
    fn a_mark_past_the_end_is_empty() {
        assert_eq!(Excerpt::marked(Source::Sent, b"ab", 5..9, "").mark, Some(2..2));
    }
}
