//! The one place that makes a server's text safe to show.
//!
//! What a terminal, a CI runner or an XML parser would act on becomes a visible escape such as
//! `\x1b`. Formats with markup of their own escape that afterwards.

use std::fmt::Write;

use mcp_conform_suite::report::Excerpt;

/// `text` as one line that is safe anywhere in the output, even at the start of a line.
pub fn line(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    // GitHub's runner skips white space before it looks for the `::` of a workflow command.
    let start = text.len() - text.trim_start().len();
    for (at, character) in text.char_indices() {
        if (at == start && text[at..].starts_with("::")) || is_active(text, at, character) {
            push_escape(&mut safe, character);
        } else {
            safe.push(character);
        }
    }
    safe
}

/// As [`line`], but line breaks stay.
pub fn lines(text: &str) -> String {
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// The same JSON document, with nothing in its strings that a terminal or a runner would act on.
pub fn json(document: String) -> String {
    let mut safe = String::new();
    let mut copied = 0;
    for (at, character) in document.char_indices() {
        if character != '\n' && is_active(&document, at, character) {
            safe.push_str(&document[copied..at]);
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
            copied = at + character.len_utf8();
        }
    }
    if copied == 0 { document } else { safe + &document[copied..] }
}

/// One line of an excerpt, safe to show behind a label.
#[derive(Debug, Default, PartialEq)]
pub struct MarkedLine {
    pub before: String,
    /// Empty where the mark points at something that is missing.
    pub marked: Option<String>,
    pub after: String,
}

/// The lines of an excerpt. Escaping changes offsets, so the mark is carried along with it.
pub fn excerpt(excerpt: &Excerpt) -> Vec<MarkedLine> {
    let text = excerpt.text.as_str();
    let mark = excerpt.mark.clone().unwrap_or(usize::MAX..usize::MAX);
    let (mut lines, mut current) = (Vec::new(), MarkedLine::default());
    let only_space_is_marked = text.get(mark.clone()).is_some_and(|part| part.trim().is_empty());
    let mut placed = excerpt.mark.is_none();
    for (at, character) in text.char_indices() {
        let inside = mark.contains(&at);
        if inside || (!placed && at >= mark.start) {
            current.marked.get_or_insert_default();
            placed = true;
        }
        let part = match &mut current.marked {
            None => &mut current.before,
            Some(marked) if inside => marked,
            Some(_) => &mut current.after,
        };
        let ends_line = character == '\n' || text[at..].starts_with("\r\n");
        if !is_active(text, at, character) {
            part.push(character);
        } else if !ends_line || (inside && only_space_is_marked) {
            push_escape(part, character);
        }
        if character == '\n' && at + 1 < text.len() {
            lines.push(std::mem::take(&mut current));
        }
    }
    if !placed {
        current.marked = Some(String::new());
    }
    lines.push(current);
    lines
}

fn is_active(text: &str, at: usize, character: char) -> bool {
    match character {
        // GitHub, Azure Pipelines and TeamCity obey `##[`, `##vso[` and `##teamcity[` mid-line too.
        '#' => {
            let after_name =
                || text[at + 1..].trim_start_matches(|c: char| c.is_ascii_alphabetic());
            text[..at].ends_with('#') && after_name().starts_with('[')
        }
        ' '..='~' => false,
        // Controls of direction, separators of lines, and characters that show as nothing.
        '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' => true,
        '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}' => true,
        // XML has no way to write these two.
        '\u{fffe}' | '\u{ffff}' => true,
        _ => character.is_control(),
    }
}

fn push_escape(safe: &mut String, character: char) {
    let _ = match character {
        '\n' | '\r' | '\t' => write!(safe, "{}", character.escape_default()),
        '\0'..='\x7f' => write!(safe, "\\x{:02x}", u32::from(character)),
        _ => write!(safe, "{}", character.escape_unicode()),
    };
}
