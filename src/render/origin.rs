//! The place in the user's repository to attach a finding to.
//!
//! A finding is about behaviour and has no line of its own, but code scanning refuses a result
//! without one. The best guess is where the server's file names the subject.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use mcp_conform_suite::kind::Kind;
use mcp_conform_suite::report::{Finding, Report};
use mcp_conform_suite::subject::Subject;

use crate::repository;

const STAND_INS: [&str; 6] =
    ["mcp-conform.toml", "pyproject.toml", "package.json", "Cargo.toml", "go.mod", "README.md"];
/// Folders of things that are installed or built, and so are not in the repository.
const UNTRACKED: [&str; 6] = ["node_modules", ".venv", "venv", "target", "dist", "build"];
const LARGEST_FILE: u64 = 1 << 20;

pub struct Origin {
    /// From the root of the repository, with `/` between its parts.
    pub file: String,
    /// For each tool or prompt that a word of the file may name, by the text of its subject: the
    /// line that is likeliest to define it.
    lines: HashMap<String, usize>,
}

impl Origin {
    pub fn of(report: &Report) -> Self {
        let ours = repository::root();
        let directory = report.run.directory.as_ref().map_or(".".into(), |it| ours.join(it));
        let directory = repository::resolved(&directory);
        let root = repository::root_of(&ours).or(repository::root_of(&directory)).unwrap_or(ours);
        let words = shell_words::split(&report.run.target).unwrap_or_default();
        // A command may change its own directory, as `uv --directory` does.
        let mut folders = vec![directory.clone()];
        folders.extend(words.iter().map(|word| directory.join(word)).filter(|path| path.is_dir()));
        let mut paths = words.iter().flat_map(|word| folders.iter().map(move |it| it.join(word)));
        if let Some((file, text)) = paths.find_map(|path| source_file(&path, &root)) {
            return Self { file, lines: index(&text) };
        }
        let here = repository::resolved(Path::new("."));
        let folders = directory.ancestors().chain(here.ancestors());
        let paths = folders.flat_map(|folder| STAND_INS.map(|name| folder.join(name)));
        let file = paths.filter(|it| it.is_file()).find_map(|it| repository::relative(&it, &root));
        Self { file: file.unwrap_or(STAND_INS[0].to_owned()), lines: HashMap::new() }
    }

    pub fn line(&self, finding: &Finding) -> usize {
        self.lines.get(finding.own_subject()).copied().unwrap_or(1)
    }
}

fn source_file(path: &Path, root: &Path) -> Option<(String, String)> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_FILE)?;
    let file = repository::relative(path, root)?;
    let is_tracked = !file.split('/').any(|name| UNTRACKED.contains(&name));
    Some((is_tracked.then_some(file)?, fs::read_to_string(path).ok()?))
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
