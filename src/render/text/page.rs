//! Lines of styled text. Everything that is put on a page is escaped on the way.

use std::fmt::Write;
use std::io;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use mcp_conform_suite::report::Severity;
use unicode_width::UnicodeWidthStr;

use crate::escape;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const FRAME: Style = AnsiColor::BrightBlue.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const CAUTION: Style = AnsiColor::Yellow.on_default().bold();
pub const CODE: Style = AnsiColor::Cyan.on_default();

/// The width of files and logs.
const FIXED_WIDTH: usize = 100;

pub fn severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Error => BAD,
        Severity::Warning => CAUTION,
        Severity::Advice => CODE.bold(),
    }
}

pub struct Page {
    text: String,
    width: usize,
    coloured: bool,
}

impl Page {
    pub fn for_file() -> Self {
        Self { text: String::new(), width: FIXED_WIDTH, coloured: false }
    }

    pub fn for_stdout() -> Self {
        let columns = terminal_size::terminal_size_of(io::stdout());
        let width = columns.map_or(FIXED_WIDTH, |(width, _)| usize::from(width.0).clamp(40, 120));
        let coloured = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { text: String::new(), width, coloured }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// One line, however long: a headline to search for, or a command to copy.
    pub fn line(&mut self, spans: &[(Style, &str)]) {
        let start = self.text.len();
        for (style, text) in spans {
            if self.coloured {
                let _ = write!(self.text, "{style}{}{style:#}", escape::line(text));
            } else {
                self.text.push_str(text);
            }
        }
        if !self.coloured {
            // Escaped as a whole, since two harmless spans can add up to a workflow command.
            let whole = self.text.split_off(start);
            self.text.push_str(escape::line(&whole).trim_end_matches(' '));
        }
        self.text.push('\n');
    }

    /// `text` behind `lead`, wrapped so that it stays in its column.
    pub fn paragraph(&mut self, lead: &[(Style, &str)], text: &str) {
        let indent = " ".repeat(lead.iter().map(|(_, text)| text.width()).sum());
        let options = textwrap::Options::new(self.width.saturating_sub(indent.len()).max(20))
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            // Chinese has no spaces to break at; a long URL must stay whole to be of use.
            .break_words(!text.is_ascii() && !text.contains("://"));
        let mut lead = lead.to_vec();
        for row in textwrap::wrap(&escape::lines(text), options) {
            self.line(&[&lead[..], &[(PLAIN, &row)]].concat());
            lead = vec![(PLAIN, &indent)];
        }
    }

    /// An empty line, unless the page is empty or ends in one.
    pub fn note_gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}
