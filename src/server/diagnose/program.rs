//! What can be wrong with the command itself: its program, its `#!` line, and shell syntax in it.

use std::io;
use std::path::Path;

use mcp_conform_suite::report::CannotTest;

use super::{last_capture, pattern};
use crate::server::launch::{file_start, shebang, shebang_interpreter};
use crate::server::{Language, Launch};

pub fn missing_directory(directory: &Path) -> CannotTest {
    CannotTest::new(format!("the working directory {} does not exist", directory.display()))
        .fix("Correct --cwd, or `cwd` in the file.")
}

/// Explains why the program stands for no file that can be run.
pub fn missing_program(launch: &Launch) -> CannotTest {
    let program = &launch.program;
    let directory = launch.directory();
    let file = directory.join(program);
    let is_path = program.contains(std::path::is_separator);
    if let Some(reason) = shell_syntax(launch)
        && !file.exists()
    {
        return reason;
    }
    if let Some(pasted) = program.chars().find(|c| "\u{a0}\u{3000}“”‘’".contains(*c))
        && !file.exists()
    {
        let code = u32::from(pasted);
        return CannotTest::new(format!(
            "the program `{program}` was not found; its U+{code:04X} only looks like a space or a \
             quote"
        ))
        .fix("Type the command again, with plain spaces and quotes.");
    }
    if file.is_file() {
        let start = match interpreter_for(program) {
            Some(interpreter) => format!("{interpreter} {}", shell_words::quote(program)),
            None => format!("./{program}"),
        };
        return if !is_path {
            CannotTest::new(format!("`{program}` is a file here, but not a program on PATH"))
                .fix(format!("Start it as `{start}`."))
        } else if cfg!(windows) {
            not_for_windows(&file)
        } else {
            no_run_bit(&file)
        };
    }
    if is_path && file.is_dir() {
        return CannotTest::new(format!("{program} is a directory, not a program"))
            .fix("Name the program in it, with its interpreter if it is a script.");
    }
    if program.split_once(' ').is_some_and(|(first, _)| launch.find(first).is_some()) {
        return CannotTest::new(format!("`{program}` was taken as the name of one program"))
            .fix("Give it to --cmd, which splits it, or leave out the quotes after `--`.");
    }
    if is_path {
        return no_such_file(program, &directory);
    }
    let path = launch.variable("PATH").unwrap_or_default();
    let mut on_path = std::env::split_paths(&path).map(|folder| folder.join(program));
    on_path
        .find(|file| file.is_file())
        .map_or_else(|| not_on_path(launch, program), |file| no_run_bit(&file))
}

/// Explains why the system would not run a file that exists.
pub fn refused_program(file: &Path, error: &io::Error) -> CannotTest {
    /// ENOEXEC, or ERROR_BAD_EXE_FORMAT.
    const BAD_FORMAT: i32 = if cfg!(windows) { 193 } else { 8 };
    let name = file.display();
    let start = file_start(file, 512);
    if let Some(reason) = carriage_return(file)
        && cfg!(unix)
    {
        return reason;
    }
    if error.raw_os_error() == Some(BAD_FORMAT) {
        return if start.contains(&0) {
            CannotTest::new(format!("{name} is not a program for this system and processor"))
                .fix("Build or download it for this machine.")
        } else if cfg!(windows) {
            not_for_windows(file)
        } else if start.starts_with(b"\xef\xbb\xbf#!") {
            CannotTest::new(format!("a byte order mark hides the #! line of {name}"))
                .fix("Save the file as UTF-8 without a BOM.")
        } else {
            CannotTest::new(format!(
                "{name} does not start with a #! line that names its interpreter"
            ))
            .fix(NAME_INTERPRETER)
        };
    }
    let line = shebang(file).filter(|_| cfg!(unix));
    match (error.kind(), line.as_deref().and_then(|line| line.split_whitespace().next())) {
        (io::ErrorKind::NotFound, Some(interpreter)) => {
            bad_interpreter(file, interpreter, "does not exist")
        }
        (io::ErrorKind::PermissionDenied, Some(interpreter)) => {
            bad_interpreter(file, interpreter, "may not be run")
        }
        (io::ErrorKind::NotFound, None) if cfg!(unix) => {
            CannotTest::new(format!("{name} needs a dynamic loader that this system lacks"))
                .fix("Build it on this system: a program for glibc does not run on musl.")
        }
        (io::ErrorKind::PermissionDenied, None) if cfg!(unix) => {
            CannotTest::new(format!("the system does not permit running {name}"))
                .fix("Check that its disk is not mounted noexec, and that you may enter --cwd.")
        }
        (io::ErrorKind::InvalidInput, _) => CannotTest::new(
            "an argument or variable holds a character that no program can be given",
        ),
        _ => CannotTest::new(format!("the system could not start {name}: {error}")),
    }
}

/// A `#!` line that only fails once `env` runs.
pub fn broken_script(launch: &Launch) -> Option<CannotTest> {
    if !cfg!(unix) {
        return None;
    }
    let file = launch.executable()?;
    carriage_return(&file).or_else(|| {
        let line = shebang(&file)?;
        let interpreter = shebang_interpreter(&line)?;
        let is_missing = launch.find(interpreter).is_none();
        is_missing.then(|| bad_interpreter(&file, interpreter, "is not on PATH"))
    })
}

/// A program that a wrapper script could not find.
pub fn missing_in_script(launch: &Launch, output: &str) -> Option<CannotTest> {
    let complaint = r"(?m)([\w.+-]+): (?:command )?not found\r?$|^env: .?([\w.+-]+).?: No such file|'([\w.+-]+)' is not recognized as an internal";
    let program = last_capture(complaint, output)?;
    launch.find(program).is_none().then(|| not_on_path(launch, program))
}

/// Windows has a `python` and a `python3` on PATH that only point to its store.
pub fn store_shortcut(launch: &Launch, output: &str) -> Option<CannotTest> {
    output.contains("Python was not found; run without arguments").then(|| {
        CannotTest::new(format!("`{}` leads to the Microsoft Store, not to Python", launch.program))
            .fix(r"Name the interpreter that has the SDK, as in .venv\Scripts\python.exe, or `py`.")
    })
}

pub fn shell_syntax(launch: &Launch) -> Option<CannotTest> {
    let program = launch.program.as_str();
    let operator = pattern(r"^(&&?|\|\|?|;|[12&]?>.*|<)$");
    let expansion = pattern(r"^(~|\$(env:)?\{?[A-Za-z_]\w*\}?|%[A-Za-z_]\w*%)([/\\]|$)");
    let (word, fix) = if pattern(r"^[A-Za-z_]\w*=").is_match(program) {
        let name = program.split('=').next()?;
        (format!("{name}=…"), format!("Set the variable with --env {name}=VALUE."))
    } else if program == "cd" {
        (program.into(), "Choose the directory with --cwd.".into())
    } else if program == "source" || program == "." {
        (program.into(), "Name the environment's own interpreter, as in .venv/bin/python.".into())
    } else if let Some(word) = launch.words().find(|word| operator.is_match(word)) {
        (word.into(), "Leave it out, or run a shell yourself: -- sh -c 'COMMAND'.".into())
    } else {
        let word = launch.words().find(|word| expansion.is_match(word))?;
        (word.into(), "Write it out in full.".into())
    };
    let cause = format!("`{word}` is shell syntax, but the command is run without a shell");
    Some(CannotTest::new(cause).fix(fix))
}

pub fn no_such_file(path: &str, directory: &Path) -> CannotTest {
    if Path::new(path).is_absolute() {
        return CannotTest::new(format!("{path} does not exist")).fix("Correct the path.");
    }
    CannotTest::new(format!(
        "{path} does not exist in the working directory {}",
        directory.display()
    ))
    .fix(
        "Give its absolute path, or choose the directory with --cwd. A host starts a server \
             in a directory of its own choice, so prefer absolute paths in its file.",
    )
}

const NAME_INTERPRETER: &str = "Put the interpreter in the command, as in `python server.py`.";

fn interpreter_for(script: &str) -> Option<&'static str> {
    match Language::of_source(script)? {
        Language::Python => Some("python"),
        Language::JavaScript => Some("node"),
        Language::Ruby => Some("ruby"),
        Language::Php => Some("php"),
        Language::Shell => Some("sh"),
        _ => None,
    }
}

fn not_for_windows(script: &Path) -> CannotTest {
    CannotTest::new(format!("Windows cannot run {} by itself", script.display()))
        .fix(NAME_INTERPRETER)
}

fn no_run_bit(file: &Path) -> CannotTest {
    let file = file.components().collect::<std::path::PathBuf>();
    let name = file.to_string_lossy();
    CannotTest::new(format!("{name} is not executable: it lacks the run permission")).fix(format!(
        "Run `chmod +x {}`, or put its interpreter in the command.",
        shell_words::quote(&name)
    ))
}

fn not_on_path(launch: &Launch, program: &str) -> CannotTest {
    let advice = match program {
        "python" if launch.find("python3").is_some() => "Use `python3`, which is there",
        "python" | "python3" if launch.find("py").is_some() => "Use `py`, which is there",
        "node" | "npx" | "npm" => "Install Node.js, or give the program's absolute path",
        "uv" | "uvx" => "Install uv, or give the program's absolute path",
        _ => "Install it, or give its absolute path",
    };
    CannotTest::new(format!("the program `{program}` was not found on PATH")).fix(format!(
        "{advice}. Desktop hosts don't inherit your shell's PATH, so an absolute path is safest \
         in their files."
    ))
}

fn carriage_return(file: &Path) -> Option<CannotTest> {
    shebang(file).filter(|line| line.ends_with('\r'))?;
    let cause = format!("the #! line of {} ends in a Windows line ending (CRLF)", file.display());
    Some(CannotTest::new(cause).fix("Save the file with LF line endings."))
}

fn bad_interpreter(file: &Path, interpreter: &str, violation: &str) -> CannotTest {
    let file = file.display();
    CannotTest::new(format!(
        "the #! line of {file} names the interpreter {interpreter}, which {violation}"
    ))
    .fix("Correct that line. If a virtual environment was moved, create it anew.")
}
