//! A process group, and a watchdog that ends it if we die without running destructors.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

#[cfg(target_os = "linux")]
use super::linux::ProcessTree;
use crate::server::process::Pipes;

pub struct Tree {
    child: Child,
    group: Pid,
    watchdog: Option<std::process::Child>,
    #[cfg(target_os = "linux")]
    members: ProcessTree,
}

impl Tree {
    pub fn spawn(mut command: Command) -> io::Result<(Self, Pipes)> {
        #[cfg(target_os = "linux")]
        let members = ProcessTree::create(&mut command);
        let mut child = command.process_group(0).spawn()?;
        let pipes = Pipes::new(child.stdin.take(), child.stdout.take(), child.stderr.take());
        let group = Pid::from_raw(child.id().expect("it has not been awaited").cast_signed());
        let mark = cfg_select! {
            target_os = "linux" => &members.mark(),
            _ => "",
        };
        let tree = Self {
            child,
            group,
            // An image without a shell loses only this last defence.
            watchdog: watch(group, mark).ok(),
            #[cfg(target_os = "linux")]
            members,
        };
        Ok((tree, pipes))
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub fn terminate(&mut self) {
        self.signal(Signal::SIGTERM);
    }

    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
    }

    fn signal(&self, signal: Signal) {
        #[cfg(target_os = "linux")]
        self.members.signal_outside_group(self.group, signal);
        _ = killpg(self.group, signal);
    }

    pub fn is_alive(&self) -> bool {
        cfg_select! {
            target_os = "linux" => self.members.is_alive(self.group),
            _ => killpg(self.group, None).is_ok(),
        }
    }

    #[cfg(target_os = "linux")]
    pub fn cpu_wait(&self) -> std::time::Duration {
        self.members.cpu_wait(self.group)
    }

    #[cfg(target_os = "linux")]
    pub fn listening(&self) -> Vec<std::net::SocketAddr> {
        self.members.listening(self.group)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.kill();
        if let Some(watchdog) = &mut self.watchdog {
            _ = watchdog.kill();
            _ = watchdog.wait();
        }
        #[cfg(target_os = "linux")]
        self.members.end(self.group);
        _ = self.child.try_wait();
    }
}

/// Starts a shell that waits for its stdin to close, which the kernel does when we die. It then
/// kills the group, and on Linux whatever else has `mark` in its environment.
fn watch(group: Pid, mark: &str) -> io::Result<std::process::Child> {
    const SCRIPT: &str = r#"read -r _; kill -s KILL -- "-$1"; [ -n "$2" ] &&
for file in $(grep -lszxF "$2" /proc/[0-9]*/environ); do
    file=${file#/proc/}; kill -s KILL "${file%/*}"
done"#;
    std::process::Command::new("/bin/sh")
        .args(["-c", SCRIPT, "mcp-conform-watchdog", &group.to_string(), mark])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // A signal for our own group must not reach it.
        .process_group(0)
        .spawn()
}
