//! Descendants that left the process group, found through `/proc`.
//!
//! We adopt orphans, so every descendant stays below us. An inherited variable tells which server
//! an orphan came from; one that dropped the variable is ended with the last server.

use std::collections::HashSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpgrp};
use tokio::process::Command;

const MARK_VARIABLE: &str = "MCP_CONFORM_PROCESS";
/// A process that is stuck in the kernel outlasts SIGKILL, and must not hold us.
const PATIENCE: Duration = Duration::from_secs(2);

/// Our own process group, and those of the children that came with us from an `exec`. What runs in
/// them is no server's.
static FOREIGN_GROUPS: LazyLock<Vec<Pid>> = LazyLock::new(|| {
    descendants(|_| true).iter().map(|member| member.group).chain([getpgrp()]).collect()
});

fn living_families() -> MutexGuard<'static, usize> {
    static COUNT: Mutex<usize> = Mutex::new(0);
    COUNT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct ProcessTree {
    /// `NAME=value`, as it stands in the environment of the members.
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
        *living_families() += 1;
        let value = format!("{:016x}", RandomState::new().hash_one(Pid::this()));
        command.env(MARK_VARIABLE, &value);
        Self { mark: format!("{MARK_VARIABLE}={value}") }
    }

    pub fn mark(&self) -> &str {
        &self.mark
    }

    pub fn signal_strays(&self, group: Pid, signal: Signal) {
        for stray in self.members(group).iter().filter(|member| member.group != group) {
            _ = kill(stray.pid, signal);
        }
    }

    pub fn is_alive(&self, group: Pid) -> bool {
        self.members(group).iter().any(|member| !member.is_zombie)
    }

    /// Returns once the members are gone, so that their ports and locks are free again.
    pub fn end(&self, group: Pid) {
        end_all(group, || self.members(group));
    }

    /// The second figure of `schedstat` is the time on a run queue, in nanoseconds.
    pub fn cpu_wait(&self, group: Pid) -> Duration {
        let members = self.members(group);
        let threads =
            members.iter().flat_map(|member| fs::read_dir(format!("/proc/{}/task", member.pid)));
        let waits = threads.flatten().filter_map(|thread| {
            let figures = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            figures.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
        });
        waits.sum()
    }

    pub fn listening_port(&self, group: Pid) -> Option<u16> {
        let sockets: HashSet<String> = (self.members(group).iter())
            .flat_map(|member| fs::read_dir(format!("/proc/{}/fd", member.pid)))
            .flatten()
            .filter_map(|entry| {
                let link = fs::read_link(entry.ok()?.path()).ok()?;
                Some(link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
            })
            .collect();
        // Reading the tables takes the kernel tens of milliseconds.
        if sockets.is_empty() {
            return None;
        }
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
        let rows = tables.iter().flatten().flat_map(|table| table.lines());
        rows.filter_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
            // State 0A is LISTEN.
            [_, local, _, "0A", _, _, _, _, _, inode, ..] if sockets.contains(inode) => {
                u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()
            }
            _ => None,
        })
        .min()
    }

    fn members(&self, group: Pid) -> Vec<Member> {
        descendants(|child| {
            let is_marked = |environment: Vec<u8>| {
                environment.split(|&byte| byte == 0).any(|entry| entry == self.mark.as_bytes())
            };
            child.pid == group
                || child.group == group
                || fs::read(format!("/proc/{}/environ", child.pid)).is_ok_and(is_marked)
        })
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let mut living = living_families();
        *living -= 1;
        // A container's first process adopts everyone's orphans, and takes all with it anyway.
        if *living == 0 && Pid::this().as_raw() != 1 {
            end_all(Pid::this(), || descendants(|child| !FOREIGN_GROUPS.contains(&child.group)));
        }
    }
}

/// Kills and reaps until none of `members` runs. Reaping `awaited` is left to its owner.
fn end_all(awaited: Pid, members: impl Fn() -> Vec<Member>) {
    let started = Instant::now();
    loop {
        let mut members = members();
        members.retain(|member| member.pid != awaited || !member.is_zombie);
        if members.is_empty() || started.elapsed() > PATIENCE {
            return;
        }
        for member in members {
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
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    threads
        .flat_map(|thread| fs::read_to_string(thread.path().join("children")))
        .flat_map(|list| list.split_whitespace().filter_map(Member::read).collect::<Vec<_>>())
}

impl Member {
    fn read(pid: &str) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name before it is in parentheses, and may hold any character.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let (state, group) = (fields.next()?, fields.nth(1)?);
        Some(Self {
            pid: Pid::from_raw(pid.parse().ok()?),
            group: Pid::from_raw(group.parse().ok()?),
            is_zombie: state == "Z",
        })
    }
}
