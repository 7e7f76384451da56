//! Cuts recorded transcripts down to cases for `suite/tests/rules/`, which it prints.
//!
//!     cargo run --example minimise -- FILE RULE[,RULE…] [FILE RULE…]…
//!
//! A case is named after its file. The id of a row in place of a rule keeps that row in doubt.

mod events;
mod goal;
mod text;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use mcp_conform_suite::transcript::Transcript;

use goal::Goal;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    ensure!(
        !words.is_empty() && words.len().is_multiple_of(2),
        "usage: minimise FILE RULE[,RULE…]"
    );
    let mut failed = 0;
    for pair in words.chunks(2) {
        match case(Path::new(&pair[0]), &pair[1]) {
            Ok(case) => println!("{case}"),
            Err(error) => {
                eprintln!("{}: {error:#}", pair[0]);
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} gave no case");
    Ok(())
}

fn case(file: &Path, rules: &str) -> Result<String> {
    let transcript: Transcript = std::fs::read_to_string(file)?.parse()?;
    let mut goal = Goal::new(transcript, rules)?;
    events::drop_sessions(&mut goal);
    events::cut_into_lines(&mut goal);
    events::drop_events(&mut goal);
    events::drop_details(&mut goal);
    events::round_times(&mut goal);
    text::shorten_messages(&mut goal);
    // What a dropped member needed may now go too.
    events::drop_events(&mut goal);
    let name = file.file_stem().context("it has no name")?.display();
    let doubts =
        String::from_iter(goal.rows.iter().map(|it| format!("# doubts {}\n", it.info().id)));
    Ok(format!("=== {name} {}\n{doubts}{}", goal.rules(), goal.best))
}

/// Takes out of `items` what `holds` can do without: halves first, and at last single ones.
fn without_needless<T: Clone>(mut items: Vec<T>, mut holds: impl FnMut(&[T]) -> bool) -> Vec<T> {
    let mut size = items.len();
    while size > 0 {
        let mut end = items.len();
        while end > 0 {
            let start = end.saturating_sub(size);
            let rest = [&items[..start], &items[end..]].concat();
            if holds(&rest) {
                items = rest;
            }
            end = start;
        }
        size = if size <= 4 { usize::from(size > 1) } else { size.div_ceil(2) };
    }
    items
}
