//! A server as a child process, spoken to over its pipes.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::session::Outgoing;
use mcp_conform_suite::transcript::{Event, ServerExit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::server::process::Process;
use crate::server::sandbox::Sandbox;
use crate::server::{Launch, diagnose};
use crate::timing;

const READ_SIZE: usize = 64 << 10;
/// Of its output, how much is kept to explain a server that does not start.
const GREETING_KEPT: usize = 16 << 10;

pub struct Stdio {
    launch: Launch,
    process: Process,
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    unwritten: BytesMut,
    /// The lengths of the parts of `unwritten` after which there is a pause.
    parts: VecDeque<usize>,
    paused_until: Instant,
    closing_input: bool,
    closed_pipe: Option<&'static str>,
    exit: Option<ExitStatus>,
    /// When to stop waiting for the other signs that the server is gone.
    gone_by: Option<Instant>,
    greeting: Vec<u8>,
}

impl Stdio {
    pub fn launch(launch: &Launch, sandbox: Option<Rc<Sandbox>>) -> Result<Self, CannotTest> {
        let (process, pipes) = Process::spawn_in(launch, sandbox)?;
        Ok(Self {
            launch: launch.clone(),
            process,
            stdin: Some(pipes.stdin),
            stdout: Some(pipes.stdout),
            stderr: Some(pipes.stderr),
            unwritten: BytesMut::new(),
            parts: VecDeque::new(),
            paused_until: Instant::now(),
            closing_input: false,
            closed_pipe: None,
            exit: None,
            gone_by: None,
            greeting: Vec::new(),
        })
    }

    pub fn send(&mut self, outgoing: &Outgoing) {
        for cut in outgoing.split.iter().filter(|cut| **cut <= outgoing.bytes.len()) {
            let before: usize = self.parts.iter().sum();
            let part = (self.unwritten.len() + cut).saturating_sub(before);
            self.parts.extend((part > 0).then_some(part));
        }
        // With room to spare, its newline and a ping behind it do not have a huge line copied.
        self.unwritten.reserve(outgoing.bytes.len() / 64 * 65);
        self.unwritten.extend_from_slice(&outgoing.bytes);
        self.unwritten.extend_from_slice(b"\n");
    }

    /// Closes stdin as soon as all that is queued has been written.
    pub fn close_input(&mut self) {
        self.closing_input = true;
    }

    pub async fn next(&mut self) -> Event {
        loop {
            if self.closing_input && self.unwritten.is_empty() {
                self.stdin = None;
            }
            if self.exit.is_some() && self.stdout.is_none() && self.stderr.is_none() {
                return self.gone().await;
            }
            let part =
                &self.unwritten[..self.parts.front().copied().unwrap_or(self.unwritten.len())];
            let write = async {
                if self.paused_until > Instant::now() {
                    sleep_until(self.paused_until).await;
                }
                self.stdin.as_mut()?.write(part).await.ok()
            };
            tokio::select! {
                written = write, if !part.is_empty() => self.advance(written),
                bytes = read(&mut self.stdout) => match bytes {
                    Some(bytes) => {
                        self.greeting.extend(bytes.iter().take(GREETING_KEPT - self.greeting.len()));
                        return Event::Stdout(bytes);
                    }
                    None => self.closed("stdout"),
                },
                bytes = read(&mut self.stderr) => if let Some(bytes) = bytes {
                    return Event::Stderr(bytes);
                },
                exit = self.process.wait(), if self.exit.is_none() => {
                    (self.exit, self.gone_by) = (Some(exit), Some(Instant::now() + timing::READ_AFTER_EXIT));
                }
                () = sleep_until(self.gone_by.unwrap_or(self.paused_until)), if self.gone_by.is_some() => {
                    return self.gone().await;
                }
            }
        }
    }

    fn advance(&mut self, written: Option<usize>) {
        let Some(written) = written else {
            self.unwritten.clear();
            self.parts.clear();
            return self.closed("stdin");
        };
        self.unwritten.advance(written);
        if let Some(part) = self.parts.front_mut() {
            *part -= written;
            if *part == 0 {
                self.parts.pop_front();
                self.paused_until = Instant::now() + timing::SPLIT_PAUSE;
            }
        }
    }

    fn closed(&mut self, pipe: &'static str) {
        // Once its input has ended, a server may close its pipes well before it exits.
        if !self.closing_input {
            self.closed_pipe.get_or_insert(pipe);
            self.gone_by.get_or_insert(Instant::now() + timing::EXIT_AFTER_CLOSED_PIPE);
        }
    }

    async fn gone(&mut self) -> Event {
        let Some(exit) = self.exit else {
            return Event::Gone(ServerExit::Closed(self.closed_pipe.unwrap_or("stdout").into()));
        };
        // Helpers of the server need a moment to notice that it has left.
        let patience = Instant::now() + timing::READ_AFTER_EXIT;
        while self.closing_input && self.process.has_survivors() && Instant::now() < patience {
            sleep(Duration::from_millis(10)).await;
        }
        let survivors = self.process.has_survivors();
        Event::Gone(ServerExit::Exited { status: diagnose::ending(exit), survivors })
    }

    /// Asks the process tree to end, and gives up on it shortly after.
    pub fn terminate(&mut self) {
        self.process.terminate();
        self.gone_by = Some(Instant::now() + timing::KILL_AFTER_SIGTERM);
    }

    /// Ends the process tree, with a moment for it to save its data.
    pub async fn stop(&mut self) {
        if self.exit.is_none() {
            self.stdin = None;
            self.process.terminate();
            self.exit = timeout(timing::KILL_AFTER_SIGTERM, self.process.wait()).await.ok();
        }
        self.process.kill();
    }

    pub fn sandbox(&self) -> Option<Rc<Sandbox>> {
        self.process.sandbox.clone()
    }

    pub fn cpu_wait(&self) -> Duration {
        self.process.cpu_wait()
    }

    /// Why a server that has answered nothing cannot be tested.
    pub fn explain(&self, stderr: &[u8]) -> CannotTest {
        diagnose::failed_start(&self.launch, self.exit, &self.greeting, stderr)
    }

    /// The signs, if any, that a silent server is waiting for HTTP and not for us.
    pub fn serves_http(&self, stderr: &[u8]) -> Option<CannotTest> {
        let output = [&self.greeting, b"\n".as_slice(), stderr].concat();
        let said = diagnose::serves_http(&output);
        said.or_else(|| diagnose::listens_on(self.process.listening_port()?, &output))
    }
}

/// The next bytes of a pipe. At its end the pipe is dropped, and later reads never finish.
async fn read(pipe: &mut Option<impl AsyncRead + Unpin>) -> Option<Vec<u8>> {
    let Some(open) = pipe else { return std::future::pending().await };
    let mut bytes = Vec::with_capacity(READ_SIZE);
    if matches!(open.read_buf(&mut bytes).await, Ok(1..)) {
        return Some(bytes);
    }
    *pipe = None;
    None
}
