//! Descendants that left the process group, found through `/proc`.
//!
//! We adopt orphans, so every descendant stays below us. An inherited variable tells which server
//! an orphan came from; one that dropped the variable is ended with the last server.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpgrp};
use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, Task};
use tokio::process::Command;

use crate::timing;

const MARK_VARIABLE: &str = "MCP_CONFORM_PROCESS";

/// Our own process group, and those of the children that came with us from an `exec`. What runs in
/// them is no server's.
static FOREIGN_GROUPS: LazyLock<Vec<Pid>> = LazyLock::new(|| {
    descendants(|_| true).iter().map(|member| member.group).chain([getpgrp()]).collect()
});

fn living_trees() -> MutexGuard<'static, usize> {
    static COUNT: Mutex<usize> = Mutex::new(0);
    COUNT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct ProcessTree {
    /// The value of `MARK_VARIABLE` in the environment of the members.
    mark: String,
}

struct Member {
    pid: Pid,
    group: Pid,
    is_zombie: bool,
}

impl ProcessTree {
    pub fn create(command: &mut Command) -> Self {
        LazyLock::force(&FOREIGN_GROUPS);
        _ = set_child_subreaper(true);
        *living_trees() += 1;
        let mark = format!("{:016x}", RandomState::new().hash_one(Pid::this()));
        command.env(MARK_VARIABLE, &mark);
        Self { mark }
    }

    /// `NAME=value`, as it stands in the environment of the members.
    pub fn mark(&self) -> String {
        format!("{MARK_VARIABLE}={}", self.mark)
    }

    pub fn signal_outside_group(&self, group: Pid, signal: Signal) {
        for member in self.members(group).iter().filter(|member| member.group != group) {
            _ = kill(member.pid, signal);
        }
    }

    pub fn is_alive(&self, group: Pid) -> bool {
        self.members(group).iter().any(|member| !member.is_zombie)
    }

    /// Kills the members. Dropping the last tree also waits until all are gone, so that their
    /// ports and locks are free again.
    pub fn end(&self, group: Pid) {
        end_all(group, timing::EXIT_AFTER_SIGKILL_BESIDE_OTHERS, || self.members(group));
    }

    pub fn cpu_wait(&self, group: Pid) -> Duration {
        let threads = self.members(group).into_iter().flat_map(|member| threads(member.pid));
        threads
            .flat_map(|thread| thread.schedstat())
            .map(|it| Duration::from_nanos(it.run_delay))
            .sum()
    }

    pub fn listening(&self, group: Pid) -> Vec<SocketAddr> {
        let members = self.members(group);
        let members =
            Vec::from_iter(members.iter().flat_map(|member| Process::new(member.pid.as_raw())));
        let sockets: HashSet<u64> = (members.iter())
            .flat_map(Process::fd)
            .flatten()
            .filter_map(|file| match file.ok()?.target {
                FDTarget::Socket(inode) => Some(inode),
                _ => None,
            })
            .collect();
        // Reading the tables takes the kernel tens of milliseconds.
        if sockets.is_empty() {
            return Vec::new();
        }
        // A sandbox has tables of its own.
        let tables = members
            .iter()
            .rev()
            .find_map(|it| Some([it.tcp().ok()?, it.tcp6().unwrap_or_default()]));
        (tables.into_iter().flatten().flatten())
            .filter(|row| row.state == TcpState::Listen && sockets.contains(&row.inode))
            .map(|row| row.local_address)
            .collect()
    }

    fn members(&self, group: Pid) -> Vec<Member> {
        descendants(|child| child.pid == group || child.group == group || self.has_marked(child))
    }

    fn has_marked(&self, member: &Member) -> bool {
        let environment = Process::new(member.pid.as_raw()).and_then(|process| process.environ());
        environment
            .is_ok_and(|all| all.get(OsStr::new(MARK_VARIABLE)).is_some_and(|it| *it == *self.mark))
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let mut living = living_trees();
        *living -= 1;
        // A container's first process adopts everyone's orphans, and takes all with it anyway.
        if *living == 0 && Pid::this().as_raw() != 1 {
            end_all(Pid::this(), timing::EXIT_AFTER_SIGKILL, || {
                descendants(|child| !FOREIGN_GROUPS.contains(&child.group))
            });
        }
    }
}

/// Kills and reaps until none of `members` runs, or all were killed and `patience` is over.
/// Reaping `awaited` is left to its owner.
fn end_all(awaited: Pid, patience: Duration, members: impl Fn() -> Vec<Member>) {
    let (started, mut killed) = (Instant::now(), HashSet::new());
    loop {
        let mut members = members();
        members.retain(|member| member.pid != awaited || !member.is_zombie);
        let has_new = members.iter().any(|member| !killed.contains(&member.pid));
        if members.is_empty()
            || started.elapsed() > if has_new { timing::EXIT_AFTER_SIGKILL } else { patience }
        {
            return;
        }
        for member in members {
            killed.insert(member.pid);
            _ = kill(member.pid, Signal::SIGKILL);
            if member.pid != awaited {
                _ = waitpid(member.pid, Some(WaitPidFlag::WNOHANG));
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The chosen ones of our own children, and everything below them.
fn descendants(choose: impl Fn(&Member) -> bool) -> Vec<Member> {
    let mut members: Vec<_> = children(Pid::this()).filter(choose).collect();
    let mut visited = 0;
    while let Some(parent) = members.get(visited).map(|member| member.pid) {
        members.extend(children(parent));
        visited += 1;
    }
    members
}

fn children(parent: Pid) -> impl Iterator<Item = Member> {
    let pids = threads(parent).flat_map(|thread| thread.children()).flatten();
    pids.filter_map(|pid| {
        let stat = Process::new(pid.cast_signed()).ok()?.stat().ok()?;
        let [pid, group] = [stat.pid, stat.pgrp].map(Pid::from_raw);
        Some(Member { pid, group, is_zombie: stat.state == 'Z' })
    })
}

/// None, of a process that is gone.
fn threads(pid: Pid) -> impl Iterator<Item = Task> {
    Process::new(pid.as_raw()).and_then(|process| process.tasks()).into_iter().flatten().flatten()
}
