//! Why a server did not start, in plain words and with what to change.

mod modules;
mod network;
mod program;

use std::path::Path;
use std::process::ExitStatus;

use mcp_conform_suite::report::{CannotTest, Excerpt, Source};
use mcp_conform_suite::transcript::ServerExit;
use regex::Regex;

pub use self::network::{listens_on, serves_http};
pub(super) use self::program::{missing_directory, missing_program, refused_program};
use super::{Language, Launch};

/// Explains a process that ended, or with no `exit` stayed silent, before it answered.
pub fn failed_start(
    launch: &Launch,
    exit: Option<ExitStatus>,
    stdout: &[u8],
    stderr: &[u8],
) -> CannotTest {
    let (stdout, stderr) = (plain_text(stdout), plain_text(stderr));
    let output = format!("{stdout}\n{stderr}");
    let known_cause = match exit {
        Some(_) => program::broken_script(launch)
            .or_else(|| program::shell_syntax(launch))
            .or_else(|| program::store_shortcut(launch, &output))
            .or_else(|| missing_path(launch, &output))
            .or_else(|| modules::missing(launch, &output))
            .or_else(|| network::port_taken(&output))
            .or_else(|| missing_variable(launch, &output))
            .or_else(|| program::missing_in_script(launch, &output)),
        // What a running server logged on its way need not be what holds it up.
        None => serves_http(output.as_bytes()).or_else(|| program::shell_syntax(launch)),
    };
    let mut reason = match (known_cause, exit) {
        (Some(known), Some(exit)) => {
            CannotTest { cause: format!("{} (it {})", known.cause, ending(exit)), ..known }
        }
        (Some(known), None) => known,
        (None, Some(exit)) => early_exit(launch, exit, &stderr),
        (None, None) => silence(launch),
    };
    let streams = [(Source::Received, &stdout), (Source::Stderr, &stderr)];
    reason.evidence = streams.iter().filter_map(|(source, text)| tail(*source, text)).collect();
    reason
}

/// How a process ended, as in "it exited with status 1".
pub fn ending(exit: ExitStatus) -> String {
    #[cfg(unix)]
    if let Some(number) = std::os::unix::process::ExitStatusExt::signal(&exit) {
        return match nix::sys::signal::Signal::try_from(number) {
            Ok(signal) => format!("was ended by signal {number}, {signal}"),
            Err(_) => format!("was ended by signal {number}"),
        };
    }
    match exit.code().unwrap_or_default() {
        0 => ServerExit::SUCCESS.to_owned(),
        // How Windows reports a crash, which its documentation lists in hexadecimal.
        code @ ..0 => format!("exited with status {code:#X}"),
        code => format!("exited with status {code}"),
    }
}

fn early_exit(launch: &Launch, exit: ExitStatus, stderr: &str) -> CannotTest {
    let cause = format!("the server {} before it answered", ending(exit));
    let fix = if let Some(fix) = container_without_stdin(launch) {
        fix
    } else if exit.success() {
        match launch.language() {
            Some(Language::Python) => {
                "A stdio server runs until its input ends. Check that the script reaches \
                 `mcp.run()`."
            }
            Some(Language::JavaScript) => {
                "A stdio server runs until its input ends. Check that the script connects the \
                 server to its stdio transport."
            }
            _ => "A stdio server runs until its input ends. Check that this command starts one.",
        }
    } else if stderr.trim().is_empty() {
        "It wrote nothing to stderr. Run the command by hand to see how far it gets."
    } else {
        "Fix the error at the end of its stderr."
    };
    CannotTest::new(cause).fix(fix)
}

fn silence(launch: &Launch) -> CannotTest {
    let interpreter = launch.args.is_empty() && Language::of_program(&launch.program).is_some();
    CannotTest::new("the server started, but did not answer on stdout").fix(if interpreter {
        "The command names no script. Quote it whole, as in --cmd \"python server.py\"."
    } else {
        "A stdio server reads one JSON message from each line of stdin, and must end each reply \
         with a newline and flush it. If it serves HTTP, add --url; if it is slow to start, raise \
         --timeout."
    })
}

fn container_without_stdin(launch: &Launch) -> Option<&'static str> {
    let is_interactive = |argument: &String| match argument.strip_prefix('-') {
        Some(long) if long.starts_with('-') => long.starts_with("-interactive"),
        Some(short) => short.contains('i'),
        None => false,
    };
    let program = Path::new(&launch.program).file_stem()?;
    let runs = (program == "docker" || program == "podman") && launch.args.first()? == "run";
    (runs && !launch.args.iter().any(is_interactive))
        .then_some("Add -i after `run`: without it the container's stdin is closed.")
}

/// An argument that names no file, and that the program complained of.
fn missing_path(launch: &Launch, output: &str) -> Option<CannotTest> {
    let complaint = pattern(
        "(?im)^.*(no such file|can't open|cannot open|could not open|cannot find|not found|\
         unable to access|does not exist|ENOENT).*$",
    );
    let complaints: Vec<_> = complaint.find_iter(output).map(|line| line.as_str()).collect();
    let directory = launch.directory();
    let path = launch.args.iter().find(|argument| {
        let is_path = Language::of_source(argument).is_some() || argument.contains(['/', '\\']);
        let name = argument.trim_start_matches(['.', '/', '\\']);
        is_path
            && !argument.starts_with(['-', '@'])
            && !argument.contains("://")
            && !directory.join(argument).exists()
            && complaints.iter().any(|line| line.contains(name))
    })?;
    Some(program::no_such_file(path, &directory))
}

fn missing_variable(launch: &Launch, output: &str) -> Option<CannotTest> {
    let complaint = pattern(
        "(?im)^.*(KeyError|environment|env var|not set|unset|unbound|required|missing|must be set|\
         not defined|not provided|please set|环境变量|未设置).*$",
    );
    let variable =
        pattern(r"(?-u)\b([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)\b|KeyError: '([A-Z][A-Z0-9]{2,})'");
    let lines: Vec<_> = complaint.find_iter(output).collect();
    let name = (lines.iter().rev().take(3))
        .flat_map(|line| variable.captures_iter(line.as_str()))
        .filter_map(|found| found.iter().skip(1).flatten().next().map(|name| name.as_str()))
        .filter(|name| !name.starts_with("ERR_") && !name.ends_with("_NOT_FOUND"))
        .find(|name| launch.variable(name).is_none_or(|value| value.is_empty()))?;
    let fix = if launch.inherit_env {
        format!("Export it, or pass --env {name}=VALUE.")
    } else {
        "Add it to the entry's \"env\": this host does not pass on the shell's variables.".into()
    };
    Some(
        CannotTest::new(format!("the server asks for the variable {name}, which is not set"))
            .fix(fix),
    )
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a valid constant")
}

/// The first group that `source` captures in its last match.
pub(super) fn last_capture<'a>(source: &str, text: &'a str) -> Option<&'a str> {
    let found = pattern(source).captures_iter(text).last()?;
    found.iter().skip(1).flatten().next().map(|group| group.as_str())
}

/// Output without its colours.
fn plain_text(output: &[u8]) -> String {
    anstream::adapter::strip_str(&String::from_utf8_lossy(output)).to_string()
}

fn tail(source: Source, text: &str) -> Option<Excerpt> {
    const LINES: usize = 12;
    const LINE_BYTES: usize = 400;
    // Node puts its stack after the message, where it would push the message out.
    let is_frame = |line: &str| line.trim_start().starts_with("at ") && line.contains("node:");
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !is_frame(line));
    let mut lines: Vec<String> = (lines.rev().take(LINES + 1))
        .map(|line| match line.floor_char_boundary(LINE_BYTES) {
            end if end < line.len() => format!("{}…", &line[..end]),
            _ => line.trim_end().to_owned(),
        })
        .collect();
    if let Some(beyond) = lines.get_mut(LINES) {
        *beyond = "…".into();
    }
    lines.reverse();
    (!lines.is_empty()).then(|| Excerpt { source, text: lines.join("\n"), mark: None, label: None })
}
