//! Reading a command line, and what it refers to on this machine.

mod arguments;
pub(super) mod env_file;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Launch;

impl Launch {
    /// A command that runs in our own directory and environment.
    pub fn from_words(words: Vec<String>) -> Result<Self> {
        let mut words = words.into_iter();
        let Some(program) = words.next().filter(|program| !program.is_empty()) else {
            bail!("the command is empty");
        };
        let args = words.collect();
        Ok(Self { program, args, env: BTreeMap::new(), inherit_env: true, cwd: None })
    }

    /// Splits `line` as a shell would, except that on Windows a backslash is part of a path.
    pub fn parse(line: &str) -> Result<Self> {
        let words =
            if cfg!(windows) { split_for_windows(line) } else { shell_words::split(line).ok() };
        Self::from_words(words.context("the command has a quote that is never closed")?)
    }

    /// A command line that [`Self::parse`] splits into `words` again.
    pub fn join(words: &[String]) -> String {
        if cfg!(windows) { join_for_windows(words) } else { shell_words::join(words) }
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.program).chain(&self.args).map(String::as_str)
    }

    /// The absolute directory in which it runs.
    pub fn directory(&self) -> PathBuf {
        let directory = self.cwd.as_deref().unwrap_or(Path::new("."));
        std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned())
    }

    /// The value that the server sees for a variable.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        match self.env.iter().find(|(key, _)| is_same_variable(key, name)) {
            Some((_, value)) => Some(value.into()),
            None if self.inherit_env => std::env::var_os(name),
            None => None,
        }
    }

    /// Gives a variable its value, or takes it out of `env`, however it is spelt there.
    pub fn set_variable(&mut self, name: &str, value: Option<String>) {
        self.env.retain(|key, _| !is_same_variable(key, name));
        self.env.extend(value.map(|value| (name.to_owned(), value)));
    }

    /// The file that `program` stands for.
    pub fn executable(&self) -> Option<PathBuf> {
        self.find(&self.program)
    }

    /// Looks for a program as the server would: on its PATH, or from its directory.
    pub(super) fn find(&self, program: &str) -> Option<PathBuf> {
        let directory = self.directory();
        let path = self.variable("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).map(|folder| directory.join(folder));
        // Windows looks in the working directory first.
        let folders = cfg!(windows).then(|| directory.clone()).into_iter().chain(folders);
        which::which_in(program, std::env::join_paths(folders).ok(), &directory).ok()
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(self.words()))
    }
}

fn is_same_variable(one: &str, other: &str) -> bool {
    one == other || cfg!(windows) && one.eq_ignore_ascii_case(other)
}

/// The first `limit` bytes of a regular file, or none if it cannot be read.
pub(super) fn file_start(path: &Path, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    }
    bytes
}

/// What follows `#!` on a script's first line, with its carriage return if it has one.
pub(super) fn shebang(script: &Path) -> Option<String> {
    let start = file_start(script, 512);
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into_owned())
}

/// The program that a `#!` line names, looking through `env` and its options.
pub(super) fn shebang_interpreter(line: &str) -> Option<&str> {
    let is_env = |word: &str| word.ends_with("/env") || word.starts_with('-') || word.contains('=');
    line.split_whitespace().find(|word| !is_env(word))
}

fn split_for_windows(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some('"'), '"') if characters.next_if_eq(&'"').is_some() => {
                word.get_or_insert_default().push('"');
            }
            (Some(open), _) if character == open => quote = None,
            // An apostrophe inside a word is part of it, as in `C:\Users\O'Neil`.
            (None, '"' | '\'') if character == '"' || word.is_none() => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

fn join_for_windows(words: &[String]) -> String {
    let is_special = |character: char| character.is_whitespace() || "\"'".contains(character);
    let quote = |word: &String| {
        if word.is_empty() || word.contains(is_special) {
            format!("\"{}\"", word.replace('"', "\"\""))
        } else {
            word.clone()
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_paths_keep_their_backslashes() {
        let words = split_for_windows(r#""C:\Program Files\py.exe" \\nas\O'Neil\s.py "" 'a b'"#);
        assert_eq!(words.unwrap(), [r"C:\Program Files\py.exe", r"\\nas\O'Neil\s.py", "", "a b"]);
        assert_eq!(split_for_windows(r#"py "C:\open"#), None);
    }

    #[test]
    fn any_words_survive_being_joined_for_windows() {
        let parts = ["", "a", " ", "\t", "\"", "'", "\\"];
        for (first, second) in parts.iter().flat_map(|a| parts.map(|b| (a, b))) {
            let words = parts.map(|third| format!("{first}{second}{third}"));
            let line = join_for_windows(&words);
            assert_eq!(split_for_windows(&line).unwrap(), words, "{line}");
        }
    }
}
