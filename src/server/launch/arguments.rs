//! The words of a command line, any of which may be a key.

use std::path::{Path, PathBuf};

use mcp_conform_suite::secrets::looks::{
    is_password, is_path, is_plain, is_random, is_unusual, is_words, names_secret, names_setting,
};

use super::Launch;

/// Programs whose first operand names the package to run.
const LAUNCHERS: [&str; 4] = ["npx", "pnpx", "bunx", "uvx"];
/// Subcommands whose first operand names what to run, as in `uv run notes-server`.
const RUNNING: [&str; 3] = ["run", "exec", "dlx"];

pub struct Argument<'a> {
    /// The start of the word that is no part of its value, such as `--key=`.
    pub start: &'a str,
    pub value: &'a str,
    /// The option or variable that it is given for.
    pub name: Option<&'a str>,
    /// What stands for it where it is left out.
    pub variable: String,
    /// The file or folder that it names.
    pub path: Option<PathBuf>,
    /// It is known to be no secret: an option, a program, a file or the package to run.
    pub is_harmless: bool,
    /// It comes after the server's own file, so it is for the server and not for what starts it.
    pub is_for_server: bool,
    /// It is the value of no option.
    may_be_subcommand: bool,
}

impl Argument<'_> {
    /// Whether a report may repeat it. What is not known to be harmless is left out.
    pub fn may_be_stored(&self) -> bool {
        let is_ordinary = match self.name {
            Some(name) if is_password(name, self.value) => false,
            Some(name) if names_setting(name) => true,
            _ if self.may_be_subcommand => {
                !is_unusual(self.value) && self.value.split(['-', ':']).all(is_plain)
            }
            _ => is_plain(self.value),
        };
        self.is_harmless || is_ordinary
    }
}

impl Launch {
    pub fn arguments(&self) -> Vec<Argument<'_>> {
        let program = Path::new(&self.program).file_stem().unwrap_or_default();
        let mut awaits_package = LAUNCHERS.iter().any(|launcher| program == *launcher);
        let (mut folders, mut is_for_server) = (vec![self.directory()], false);
        let (mut all, mut option) = (Vec::new(), None);
        for (position, word) in self.words().enumerate() {
            let is_script = option == Some("-c") && word.contains(' ');
            let (start, value) = if is_script { ("", word) } else { split(word) };
            let earlier = std::mem::replace(&mut option, Some(start).filter(|_| value.is_empty()));
            let label = if start.is_empty() { earlier.unwrap_or_default() } else { start };
            let mut places = folders.iter().map(|folder| folder.join(value));
            let path = places.find(|path| !value.is_empty() && path.exists());
            let is_operand = position > 0 && start.is_empty();
            let may_be_subcommand = is_operand && label.is_empty();
            let is_run = !is_for_server && all.last().is_some_and(is_running) && is_words(value);
            let is_package = is_operand
                && (label == "-m" && !is_for_server || awaits_package || is_run)
                && !value.contains("://")
                && !is_random(value)
                && !names_secret(label);
            let name = Some(label.trim_matches(['-', '='])).filter(|name| name.len() > 1);
            let is_local = match name {
                // A password may be the name of a folder by chance, and may have a dot.
                Some(name) if is_password(name, value) => {
                    is_path(value) && is_file_name(value)
                        || value.contains('.') && path.as_ref().is_some_and(|it| it.is_file())
                }
                _ => path.is_some() || is_file_name(value),
            };
            // A shell's `KEY=value`, or a whole command line, may stand in the place of the program.
            let is_harmless = position == 0 && !word.contains(['=', ' '])
                || value.is_empty()
                || is_local
                || is_package
                || is_words(value) && self.variable(value).is_some()
                || may_be_subcommand && !is_for_server && self.find(value).is_some();
            let variable = format!("ARG_{position}");
            folders.extend(path.clone().filter(|path| path.is_dir()));
            let is_server =
                is_package || is_operand && path.as_ref().is_some_and(|it| it.is_file());
            all.push(Argument {
                start,
                value,
                name,
                variable,
                path,
                is_harmless,
                is_for_server,
                may_be_subcommand,
            });
            awaits_package &= !is_operand;
            is_for_server |= is_server;
        }
        all
    }

    /// The command line with `…` for each value that may be private.
    pub fn without_values(&self) -> String {
        let word = |it: &Argument| match it.may_be_stored() {
            true => shell_words::quote(&format!("{}{}", it.start, it.value)).into_owned(),
            false => format!("{}…", it.start),
        };
        self.arguments().iter().map(word).collect::<Vec<_>>().join(" ")
    }
}

fn is_running(argument: &Argument) -> bool {
    argument.may_be_subcommand && RUNNING.contains(&argument.value)
}

/// An option or a name, and its value: `--key`, `--key=value`, `-kvalue`, `KEY=value` or `value`.
fn split(word: &str) -> (&str, &str) {
    let is_name = |text: &str| {
        is_words(text)
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    word.split_at(match word.split_once('=') {
        // Base64 ends in such signs.
        Some((name, value)) if is_name(name) && !value.trim_matches('=').is_empty() => {
            name.len() + 1
        }
        _ if word.starts_with('-')
            && is_name(word)
            && (word.starts_with("--")
                || !word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())) =>
        {
            word.len()
        }
        _ if word.starts_with('-') => word.ceil_char_boundary(2),
        _ => 0,
    })
}

/// Such as that of a file which the server has yet to create.
fn is_file_name(value: &str) -> bool {
    let ending = value.rsplit_once('.').map(|(_, ending)| ending);
    let is_local = !value.contains([':', '@', '=', ' ', '?']);
    is_local && (is_path(value) || ending.is_some_and(is_plain)) && !is_random(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_be_harmless_is_repeated() {
        for (line, stored) in [
            ("uv run Cargo.toml --port 8000 -v", "uv run Cargo.toml --port 8000 -v"),
            ("npx -y @acme/notes@1.2 swordfish", "npx -y @acme/notes@1.2 …"),
            ("python -m notes_server -k hunter2", "python -m notes_server -k …"),
            (
                "s --transport streamable-http --db new.sqlite",
                "s --transport streamable-http --db new.sqlite",
            ),
            ("uv run weather-forecasts start-server", "uv run weather-forecasts start-server"),
            ("s correct-horse-battery -k open-sesame", "s … -k …"),
            ("s --password pw --db-pass src --token a.b", "s --password … --db-pass … --token …"),
            ("s --ask-password Cargo.toml", "s --ask-password Cargo.toml"),
            ("KEY=swordfish s", "KEY=… s"),
            ("'s -k swordfish'", "…"),
            ("s -pHunter2 --key=swordfish A=swordfish", "s -p… --key=… A=…"),
            ("s postgres://me:pw@db/app.main c2VjcmV0== 'a b'", "s … … …"),
        ] {
            assert_eq!(Launch::parse(line).unwrap().without_values(), stored);
        }
    }
}
