//! A running server, with every process that it starts.

use std::net::SocketAddr;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::report::CannotTest;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use super::sandbox::Sandbox;
use super::tree::Tree;
use super::{Launch, diagnose};

/// In time-outs, how much of a server's wait for a processor is made up for. One that spins is
/// starved too, and has to be given up some time.
pub const MOST_EXTENSIONS: u32 = 2;

/// Dropping it ends the whole tree. So does our own end, however it comes.
pub struct Process {
    tree: Tree,
    pub sandbox: Option<Rc<Sandbox>>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Process {
    pub fn spawn(launch: &Launch) -> Result<(Self, Pipes), CannotTest> {
        Self::spawn_in(launch, None)
    }

    pub fn spawn_in(
        launch: &Launch,
        sandbox: Option<Rc<Sandbox>>,
    ) -> Result<(Self, Pipes), CannotTest> {
        let directory = launch.directory();
        if !directory.is_dir() {
            return Err(diagnose::missing_directory(&directory));
        }
        let program = launch.executable().ok_or_else(|| diagnose::missing_program(launch))?;
        let mut command =
            sandbox.as_ref().map_or_else(|| Command::new(&program), |it| it.command(&program));
        if !launch.inherit_env {
            command.env_clear();
        }
        command.args(&launch.args).envs(&launch.env).current_dir(directory);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (tree, pipes) =
            Tree::spawn(command).map_err(|error| diagnose::refused_program(&program, &error))?;
        Ok((Self { tree, sandbox }, pipes))
    }

    /// Waits for the direct child alone. Cancel-safe, and may be called again after the exit.
    pub async fn wait(&mut self) -> ExitStatus {
        // Waiting fails only where SIGCHLD is ignored, and then the child is gone with its status.
        self.tree.wait().await.unwrap_or_default()
    }

    /// Sends SIGTERM to the tree. Windows has no such request, so there it is [`Self::kill`].
    pub fn terminate(&mut self) {
        self.tree.terminate();
    }

    pub fn kill(&mut self) {
        self.tree.kill();
    }

    /// Whether any process of the tree still runs. Ask once the child has exited.
    pub fn has_survivors(&self) -> bool {
        self.tree.is_alive()
    }

    /// How long the tree's threads have waited for a processor in all. Only Linux tells.
    pub fn cpu_wait(&self) -> Duration {
        cfg_select! {
            target_os = "linux" => self.tree.cpu_wait(),
            _ => Duration::ZERO,
        }
    }

    /// Where the processes of the tree listen for TCP. Only Linux tells.
    pub fn listening(&self) -> Vec<SocketAddr> {
        cfg_select! {
            target_os = "linux" => self.tree.listening(),
            _ => Vec::new(),
        }
    }

    /// The lowest of those ports.
    pub fn listening_port(&self) -> Option<u16> {
        self.listening().iter().map(SocketAddr::port).min()
    }
}

impl Pipes {
    pub(super) fn new(
        stdin: Option<ChildStdin>,
        stdout: Option<ChildStdout>,
        stderr: Option<ChildStderr>,
    ) -> Self {
        let all = stdin.zip(stdout).zip(stderr);
        let ((stdin, stdout), stderr) = all.expect("the command asks for three pipes");
        Self { stdin, stdout, stderr }
    }
}
