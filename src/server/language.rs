//! The language that a server is written in, so that a fix can be given in it.

use std::path::Path;

use memchr::memmem;

use super::Launch;
use super::launch::{file_start, shebang, shebang_interpreter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
    Rust,
    Go,
    Java,
    CSharp,
    Ruby,
    Php,
    Shell,
}

use Language::*;

impl Language {
    /// How to log to stderr, as a sentence.
    pub fn stderr_fix(self) -> &'static str {
        match self {
            Python => {
                "Use `print(..., file=sys.stderr)`, or the `logging` module, which writes to stderr."
            }
            JavaScript => {
                "Use `console.error(...)`: `console.log`, `console.info` and `console.debug` write \
                 to stdout."
            }
            Rust => {
                "Use `eprintln!` for `println!`, and give `tracing_subscriber::fmt()` \
                 `.with_writer(std::io::stderr)`."
            }
            Go => "Use `log.Println(...)` or `fmt.Fprintln(os.Stderr, ...)` for `fmt.Println`.",
            Java => {
                "Use `System.err.println(...)`, and point the logger's console appender at \
                 `System.err`."
            }
            CSharp => {
                "Use `Console.Error.WriteLine(...)`, and set the console logger's \
                 `LogToStandardErrorThreshold` to `LogLevel.Trace`."
            }
            Ruby => "Use `warn` or `$stderr.puts` for `puts`, and `Logger.new($stderr)`.",
            Php => "Use `fwrite(STDERR, ...)` for `echo`, and set `display_errors=stderr`.",
            Shell => "Add `>&2` to each command that prints.",
        }
    }

    pub(super) fn of_program(program: &str) -> Option<Self> {
        let name = Path::new(program).file_stem()?.to_str()?.to_ascii_lowercase();
        Some(match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" | "pythonw" | "py" | "pypy" | "uv" | "uvx" | "pipx" | "poetry" | "pdm"
            | "pipenv" | "fastmcp" => Python,
            "node" | "nodejs" | "npx" | "npm" | "pnpm" | "yarn" | "bun" | "bunx" | "deno"
            | "tsx" | "ts-node" => JavaScript,
            "cargo" => Rust,
            "go" => Go,
            "java" | "mvn" | "mvnw" | "gradle" | "gradlew" | "jbang" => Java,
            "dotnet" | "dnx" => CSharp,
            "ruby" | "bundle" => Ruby,
            "php" => Php,
            "sh" | "bash" | "dash" | "zsh" => Shell,
            _ => return None,
        })
    }

    pub(super) fn of_source(file: &str) -> Option<Self> {
        Some(match Path::new(file).extension()?.to_str()? {
            "py" | "pyz" => Python,
            "js" | "mjs" | "cjs" | "ts" | "mts" | "cts" => JavaScript,
            "go" => Go,
            "jar" | "java" => Java,
            "cs" | "csproj" => CSharp,
            "rb" => Ruby,
            "php" | "phar" => Php,
            "sh" => Shell,
            _ => return None,
        })
    }

    fn of_executable(path: &Path) -> Option<Self> {
        const MARKS: [(&[u8], Language); 6] = [
            (b"\xff Go buildinf:", Go),
            (b"_MEIPASS", Python),
            (b"NODE_OPTIONS", JavaScript),
            (b"DOTNET_", CSharp),
            (b"/rustc/", Rust),
            (b"RUST_BACKTRACE", Rust),
        ];
        if let Some(line) = shebang(path) {
            return Self::of_program(shebang_interpreter(&line)?);
        }
        let bytes = file_start(path, 32 << 20);
        let found = MARKS.iter().find(|(mark, _)| memmem::find(&bytes, mark).is_some());
        found.map(|&(_, language)| language)
    }
}

impl Launch {
    pub fn language(&self) -> Option<Language> {
        let named = |word| Language::of_program(word).or_else(|| Language::of_source(word));
        // A shell, `env` or `cmd /c` is mostly a wrapper: what it runs says more.
        let wrapped = || {
            let words = self.args.iter().flat_map(|argument| argument.split_whitespace());
            words.filter_map(named).find(|&language| language != Shell)
        };
        let own = match Path::new(&self.program).file_stem()?.to_str()? {
            "env" | "cmd" | "docker" | "podman" | "timeout" | "nice" | "conda" | "wsl" => None,
            _ => Language::of_source(&self.program)
                .or_else(|| Language::of_program(&self.program))
                .or_else(|| Language::of_executable(&self.executable()?)),
        };
        match own {
            None | Some(Shell) => wrapped().or(own),
            _ => own,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_names_the_language() {
        for (command, language) in [
            (".venv/bin/python3.12 -m notes", Some(Python)),
            ("uv run server", Some(Python)),
            ("npx -y some-server tool.py", Some(JavaScript)),
            ("sh -c 'cd x && node index'", Some(JavaScript)),
            ("env A=1 java -jar s.jar", Some(Java)),
            ("bash run.sh", Some(Shell)),
            ("docker run -i image", None),
        ] {
            assert_eq!(Launch::parse(command).unwrap().language(), language, "{command}");
        }
    }

    #[test]
    fn the_file_names_the_language() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("server");
        for (content, language) in [
            (&b"#!/usr/bin/env -S ruby -w\n"[..], Some(Ruby)),
            (b"\x7fELF..\xff Go buildinf:..", Some(Go)),
            (b"\x7fELF../rustc/1234/library", Some(Rust)),
            (b"\x7fELF", None),
        ] {
            std::fs::write(&path, content).unwrap();
            assert_eq!(Language::of_executable(&path), language);
        }
    }
}
