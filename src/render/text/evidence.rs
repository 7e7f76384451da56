//! Excerpts of the traffic, behind a gutter, with the offending part underlined.

use anstyle::Style;
use mcp_conform_suite::report::Excerpt;
use unicode_width::UnicodeWidthStr;

use super::page::{FRAME, PLAIN, Page};
use crate::escape::{self, MarkedLine};

/// The gutter is as wide as its longest label, `received`.
pub const GUTTER: &str = "         | ";
/// About how many rows one long line may take.
const ROWS: usize = 3;

pub fn write(page: &mut Page, evidence: &[Excerpt], style: Style) {
    if evidence.is_empty() {
        return;
    }
    page.line(&[(FRAME, GUTTER)]);
    for excerpt in evidence {
        write_excerpt(page, excerpt, style, ROWS);
    }
    page.line(&[(FRAME, GUTTER)]);
}

/// Only the marked place, on one row.
pub fn write_briefly(page: &mut Page, evidence: &[Excerpt], style: Style) {
    let on_one_line = |excerpt: &&Excerpt| excerpt.mark.is_some() && !excerpt.text.contains('\n');
    if let Some(excerpt) = evidence.iter().find(on_one_line) {
        write_excerpt(page, excerpt, style, 1);
    }
}

fn write_excerpt(page: &mut Page, excerpt: &Excerpt, style: Style, rows_per_line: usize) {
    let width = page.width() - GUTTER.len() - 1;
    let rows: Vec<_> =
        escape::excerpt(excerpt).iter().flat_map(|line| fold(line, width, rows_per_line)).collect();
    let last_marked = rows.iter().rposition(|row| row.marked.is_some());
    let mut label = excerpt.label.as_deref();
    let mut gutter = format!("{:>8} | ", excerpt.source.to_string());
    for (index, row) in rows.iter().enumerate() {
        let marked = row.marked.as_deref().unwrap_or_default();
        page.line(&[(FRAME, &gutter), (PLAIN, &row.before), (style, marked), (PLAIN, &row.after)]);
        GUTTER.clone_into(&mut gutter);
        if row.marked.is_none() {
            continue;
        }
        let (indent, carets) = (" ".repeat(row.before.width()), "^".repeat(marked.width().max(1)));
        let label = label.take_if(|_| Some(index) == last_marked).unwrap_or_default();
        let mut underline = |text: &str| page.line(&[(FRAME, GUTTER), (style, text)]);
        if indent.len() + carets.len() + label.width() < width {
            underline(&format!("{indent}{carets} {label}"));
        } else if label.width() < indent.len() {
            underline(&format!("{}{label} {carets}", &indent[label.width() + 1..]));
        } else {
            underline(&format!("{indent}{carets}"));
            if !label.is_empty() {
                underline(label);
            }
        }
    }
    if let Some(label) = label {
        page.line(&[(FRAME, GUTTER), (style, label)]);
    }
}

/// Breaks a line into rows of `width` columns. A line too long for that keeps what is near its mark.
fn fold(line: &MarkedLine, width: usize, rows: usize) -> Vec<MarkedLine> {
    let room = (width - 1) * rows;
    let Some(marked) = &line.marked else {
        let text = head(&line.before, room);
        let rows = chunks(&text, width, width).into_iter();
        return rows
            .map(|row| MarkedLine { before: row.into(), ..MarkedLine::default() })
            .collect();
    };
    let longest_mark = room * 2 / 3;
    // Behind a mark that is cut short, the rest of the line would mislead.
    let after = if marked.width() > longest_mark { "" } else { &line.after };
    let marked = head(marked, longest_mark);
    let around = room.saturating_sub(marked.width());
    let before = tail(&line.before, around - after.width().min(around / 3));
    let after = head(after, around.saturating_sub(before.width()));

    let mut rows: Vec<MarkedLine> = Vec::new();
    for (part, text) in [before, marked, after].iter().enumerate() {
        let used = rows.last().map_or(0, |row| {
            row.before.width() + row.marked.as_deref().map_or(0, str::width) + row.after.width()
        });
        for (index, chunk) in chunks(text, width.saturating_sub(used), width).iter().enumerate() {
            if index > 0 || rows.is_empty() {
                rows.push(MarkedLine::default());
            }
            let Some(row) = rows.last_mut() else { continue };
            match part {
                0 => row.before = (*chunk).into(),
                1 if chunk.is_empty() && !text.is_empty() => {}
                1 => row.marked = Some((*chunk).into()),
                _ => row.after = (*chunk).into(),
            }
        }
    }
    rows
}

/// Pieces of at most `width` columns, after one of at most `first`. Where it can, a piece ends
/// between two members or words.
fn chunks(mut text: &str, first: usize, width: usize) -> Vec<&str> {
    let (mut pieces, mut room) = (Vec::new(), first);
    loop {
        let fits = fitting(text.chars(), room);
        if fits == text.len() {
            pieces.push(text);
            return pieces;
        }
        let seam = text[..fits].rfind([',', ' ']).map_or(0, |at| at + 1);
        let (piece, rest) =
            text.split_at(if text[seam..fits].width() < width / 3 { seam } else { fits });
        pieces.push(piece);
        (text, room) = (rest, width);
    }
}

/// The length in bytes of as many characters as fit into `columns`.
fn fitting(characters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fits = |character: &char| {
        used += unicode_width::UnicodeWidthChar::width(*character).unwrap_or(0);
        used <= columns
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}

fn head(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    format!("{}…", &text[..fitting(text.chars(), columns.saturating_sub(1))])
}

fn tail(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    format!("…{}", &text[text.len() - fitting(text.chars().rev(), columns.saturating_sub(1))..])
}
