//! Running a package manager to its end.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use mcp_conform_suite::evidence::shorten;
use mcp_conform_suite::report::{CannotTest, Excerpt, Source};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::server::Launch;
use crate::server::process::Process;

/// Enough for a first build of a large Rust server.
const PATIENCE: Duration = Duration::from_secs(60 * 60);
const LINES_SHOWN: usize = 12;
const LONGEST_CAUSE: usize = 300;

/// A command that ends with its whole tree when we do.
#[derive(Clone)]
pub struct Command(Launch);

impl Command {
    pub fn new(program: impl AsRef<OsStr>, folder: &Path) -> Self {
        let (args, env, cwd) = (Vec::new(), Default::default(), Some(folder.to_owned()));
        Self(Launch { program: text(program), args, env, inherit_env: true, cwd })
            .env("NO_COLOR", "1")
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args.extend(args.into_iter().map(text));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env.insert(name.to_owned(), text(value));
        self
    }

    /// Its stdout. A failure is an [`CannotTest`] with what it said.
    pub async fn run(&self) -> Result<String> {
        let name = match &self.0.args[..] {
            [option, module, ..] if option == "-m" => module.clone(),
            _ => Path::new(&self.0.program).file_stem().map(text).unwrap_or_default(),
        };
        let (mut process, pipes) = Process::spawn(&self.0)?;
        drop(pipes.stdin);
        let exit = async {
            let status = process.wait().await;
            // A daemon that it started would keep the pipes open.
            process.kill();
            status
        };
        let all = async { tokio::join!(exit, read(pipes.stdout), read(pipes.stderr)) };
        let (status, stdout, stderr) = (tokio::time::timeout(PATIENCE, all).await.ok())
            .with_context(|| format!("{name} did not finish within an hour"))?;
        if status.success() {
            return Ok(stdout);
        }
        let said = if stderr.trim().is_empty() { &stdout } else { &stderr };
        Err(failure(&name, said).into())
    }
}

pub fn text(word: impl AsRef<OsStr>) -> String {
    word.as_ref().to_string_lossy().into_owned()
}

/// The moment as of which a release's dependencies are chosen. Packages that are released together
/// reach the registry one by one, so it is a day later.
pub fn cutoff(released: &str) -> Option<String> {
    let released = humantime::parse_rfc3339_weak(released).ok()?;
    let cutoff = SystemTime::now().min(released + Duration::from_secs(24 * 60 * 60));
    Some(humantime::format_rfc3339_seconds(cutoff).to_string())
}

async fn read(mut pipe: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    _ = (&mut pipe).take(64 << 20).read_to_end(&mut bytes).await;
    _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The cause is the first error that says something; the evidence is what stands around it.
fn failure(name: &str, said: &str) -> CannotTest {
    let lines: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let is_error = |line: &&str| {
        let line = line.to_lowercase();
        (line.contains("error") || line.contains('×'))
            && !["npm error code", "warning", "ignored the following", "compiling ", "download"]
                .iter()
                .any(|noise| line.contains(noise))
    };
    let first = lines.iter().position(is_error).unwrap_or(lines.len().saturating_sub(1));
    let shown = &lines[first..lines.len().min(first + LINES_SHOWN)];
    // uv gives its reason on the indented lines that follow.
    let continued = shown.iter().skip(1).take_while(|line| name == "uv" && line.starts_with(' '));
    let words = shown.first().into_iter().chain(continued).flat_map(|line| line.split_whitespace());
    let cause = format!("{name} failed: {}", words.collect::<Vec<_>>().join(" "));
    let cause = shorten(&cause, LONGEST_CAUSE);
    let excerpt = |line: &&str| Excerpt {
        source: Source::Stderr,
        text: (*line).to_owned(),
        mark: None,
        label: None,
    };
    CannotTest { cause, evidence: shown.iter().map(excerpt).collect(), fix: None }
}
