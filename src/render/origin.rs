//! The place in the user's repository to attach a finding to.
//!
//! A finding is about behaviour and has no line of its own, but code scanning refuses a result
//! without one. The best guess is where the server's file names the subject.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path};

use mcp_conform_suite::kind::Kind;
use mcp_conform_suite::report::{Finding, Report};
use mcp_conform_suite::subject::Subject;

const STAND_INS: [&str; 6] =
    ["mcp-conform.toml", "pyproject.toml", "package.json", "Cargo.toml", "go.mod", "README.md"];
/// Folders of things that are installed or built, and so are not in the repository.
const UNTRACKED: [&str; 6] = ["node_modules", ".venv", "venv", "target", "dist", "build"];
const LARGEST_FILE: u64 = 1 << 20;

pub struct Origin {
    /// Relative to the working directory, with `/` between its parts.
    pub file: String,
    /// For each tool or prompt that a word of the file may name, by the text of its subject: the
    /// line that is likeliest to define it.
    lines: HashMap<String, usize>,
}

impl Origin {
    pub fn of(report: &Report) -> Self {
        let words = shell_words::split(&report.run.target).unwrap_or_default();
        if let Some((file, text)) = words.iter().find_map(|word| source_file(word)) {
            return Self { file, lines: index(&text) };
        }
        let file = STAND_INS.into_iter().find(|file| Path::new(file).is_file());
        Self { file: file.unwrap_or(STAND_INS[0]).to_owned(), lines: HashMap::new() }
    }

    pub fn line(&self, finding: &Finding) -> usize {
        self.lines.get(finding.own_subject()).copied().unwrap_or(1)
    }
}

fn source_file(word: &str) -> Option<(String, String)> {
    let path = std::path::absolute(word).ok()?;
    let relative = path.strip_prefix(std::env::current_dir().ok()?).ok()?;
    let name = |part| match part {
        Component::Normal(name) => name.to_str().filter(|name| !UNTRACKED.contains(name)),
        _ => None,
    };
    let names: Vec<_> = relative.components().map(name).collect::<Option<_>>()?;
    fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_FILE)?;
    Some((names.join("/"), fs::read_to_string(&path).ok()?))
}

/// Prefers a definition to a string that holds just the word, and that to any other mention.
fn index(text: &str) -> HashMap<String, usize> {
    let is_border = |character: char| !character.is_alphanumeric() && !"_-".contains(character);
    let mut best = HashMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut previous = "";
        for piece in line.split_inclusive(is_border) {
            let word = piece.trim_end_matches(is_border);
            let rank = match previous {
                "def " | "fn " | "func " | "function " => 0,
                _ if previous.ends_with(['"', '\'']) && piece.ends_with(['"', '\'']) => 1,
                _ => 2,
            };
            let known = best.entry(word).or_insert((rank, number));
            *known = (rank, number).min(*known);
            previous = piece;
        }
    }
    let subjects = |(word, (_, number))| {
        [Kind::Tools, Kind::Prompts].map(|kind| (Subject::item(kind, word).to_string(), number))
    };
    best.into_iter().flat_map(subjects).collect()
}
