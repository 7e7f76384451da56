//! What the user is told beside the result.

use std::io::Write;

use crate::escape;

pub fn note(message: &str) {
    say(anstyle::Style::new(), "note", message);
}

pub fn complain(error: &anyhow::Error) {
    say(anstyle::AnsiColor::Red.on_default(), "error", &format!("{error:#}"));
}

fn say(style: anstyle::Style, kind: &str, message: &str) {
    let style = style.bold();
    // There is nowhere left to report that stderr is closed.
    _ = writeln!(anstream::stderr(), "{style}{kind}{style:#}: {}", escape::lines(message));
}
