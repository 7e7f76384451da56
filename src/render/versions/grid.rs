//! A table whose first row is its head and whose first column names the rows.

use unicode_width::UnicodeWidthStr;

use crate::escape;
use crate::render::markdown;
use crate::render::text::Page;
use crate::render::text::page::{BAD, BOLD, CAUTION, DIM, PLAIN};

const GUTTER: usize = 2;
/// With less room for each version, the rows are listed instead.
const NARROWEST: usize = 11;

pub fn markdown(rows: &[Vec<String>]) -> String {
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().map(|cell| markdown::cell(cell)).collect();
        format!("| {} |", cells.join(" | "))
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.insert(1, format!("|{}", " --- |".repeat(rows[0].len())));
    lines.join("\n")
}

pub fn text(page: &mut Page, rows: &[Vec<String>]) {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| escape::line(cell)).collect()).collect();
    let Some(widths) = widths(&rows, page.width()) else { return list(page, &rows) };
    for (number, row) in rows.iter().enumerate() {
        let wrapped: Vec<_> =
            row.iter().zip(&widths).map(|(cell, &width)| wrap(cell, width)).collect();
        for line in 0..wrapped.iter().map(Vec::len).max().unwrap_or(0) {
            let padded = wrapped.iter().zip(&widths).map(|(lines, width)| {
                let part = lines.get(line).map_or("", String::as_str);
                format!("{part}{}", " ".repeat((width + GUTTER).saturating_sub(part.width())))
            });
            let padded: Vec<_> = padded.collect();
            let styles = row.iter().map(|cell| if number == 0 { BOLD } else { style(cell) });
            page.line(&styles.zip(padded.iter().map(String::as_str)).collect::<Vec<_>>());
        }
    }
}

/// The widest columns give way until the table fits.
fn widths(rows: &[Vec<String>], room: usize) -> Option<Vec<usize>> {
    let widest = |at: usize| rows.iter().map(|row| row[at].width()).max().unwrap_or(0).min(room);
    let mut widths: Vec<_> = (0..rows[0].len()).map(widest).collect();
    while widths.iter().map(|width| width + GUTTER).sum::<usize>() > room + GUTTER {
        // The names of the rows keep twice the room.
        let claim = |at: usize| if at == 0 { widths[0] / 2 } else { widths[at] };
        let at =
            (0..widths.len()).max_by_key(|&at| claim(at)).filter(|&at| claim(at) > NARROWEST)?;
        widths[at] -= 1;
    }
    Some(widths)
}

/// Further lines are indented, so that they do not read as a row of their own.
fn wrap(cell: &str, width: usize) -> Vec<String> {
    let options = textwrap::Options::new(width.max(1)).subsequent_indent(" ");
    textwrap::wrap(cell, options).into_iter().map(Into::into).collect()
}

/// Each row by itself, with neighbours that agree on one line.
fn list(page: &mut Page, rows: &[Vec<String>]) {
    for row in &rows[1..] {
        page.line(&[(BOLD, &row[0])]);
        let cells: Vec<_> = rows[0].iter().zip(row).skip(1).collect();
        for run in cells.chunk_by(|(_, one), (_, other)| one == other) {
            let versions = match run {
                [(first, _), .., (last, _)] => format!("  {first} to {last}: "),
                _ => format!("  {}: ", run[0].0),
            };
            if !run[0].1.is_empty() {
                page.paragraph(&[(DIM, &versions)], run[0].1);
            }
        }
    }
}

fn style(cell: &str) -> anstyle::Style {
    match cell {
        "error" | "fail" => BAD,
        _ if cell.contains("(breaking)") => BAD,
        "warning" => CAUTION,
        "not found" | "not spoken" | "?" => DIM,
        _ => PLAIN,
    }
}
