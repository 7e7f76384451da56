//! The helper through which a server goes into a sandbox. To us it stands for the server, and
//! ends as that does. Its child inside starts the server, adopts its orphans and watches its sockets.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, exit};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns};
use nix::sys::prctl::{set_child_subreaper, set_dumpable};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use super::{renames, seccomp, sockets};

pub const NAME: &str = "mcp-conform-enter";
pub const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWIPC);

/// With these, root could undo the sandbox: NET_ADMIN, SYS_PTRACE, SYS_ADMIN, SYS_RESOURCE and MKNOD.
const WITHHELD_CAPABILITIES: [libc::c_ulong; 5] = [12, 19, 21, 24, 27];
/// As a shell has it.
const CANNOT_RUN: i32 = 126;

/// `words` are the id of the sandbox's first process, its limit on processes, and the command.
pub fn main(words: impl Iterator<Item = OsString>) -> ! {
    // Signals are for the server, which gets them by itself.
    _ = SigSet::all().thread_block();
    match enter(words) {
        Ok(status) => end_like(status),
        Err(error) => {
            eprintln!("mcp-conform cannot start it in the sandbox: {error:#}");
            exit(CANNOT_RUN)
        }
    }
}

fn enter(mut words: impl Iterator<Item = OsString>) -> Result<ExitStatus> {
    let mut number = || words.next()?.to_str()?.parse::<u32>().ok();
    let (init, processes) = number().zip(number()).context("wrong usage")?;
    let mut command = Command::new(words.next().context("wrong usage")?);
    command.args(words).current_dir(std::env::current_dir()?);
    // SAFETY: these take plain numbers, and the descriptor that the second gives is new.
    let init = unsafe {
        // A descriptor that we inherited would lead outside.
        let flags = libc::CLOSE_RANGE_CLOEXEC;
        Errno::result(libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, flags))?;
        OwnedFd::from_raw_fd(Errno::result(libc::syscall(libc::SYS_pidfd_open, init, 0))? as RawFd)
    };
    setns(init, NAMESPACES).context("cannot enter it")?;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NPROC)?;
    setrlimit(Resource::RLIMIT_NPROC, soft.min(processes.into()), hard.min(processes.into()))?;
    let (mut ended, tell_ended) = io::pipe()?;
    // SAFETY: there is no other thread.
    if let ForkResult::Child = unsafe { fork() }? {
        return supervise(command, tell_ended);
    }
    drop(tell_ended);
    leave_pipes()?;
    let mut told = [0; 5];
    if ended.read_exact(&mut told).is_err() {
        return Ok(ExitStatus::from_raw(libc::SIGKILL));
    }
    let [status @ .., has_orphans] = told;
    // Our child must not be taken for a process that the server has left behind.
    if has_orphans == 0 {
        _ = nix::sys::wait::wait();
    }
    Ok(ExitStatus::from_raw(i32::from_ne_bytes(status)))
}

/// Stays for as long as the server or anything that it started does.
fn supervise(mut command: Command, mut tell_ended: PipeWriter) -> Result<ExitStatus> {
    set_child_subreaper(true)?;
    for capability in WITHHELD_CAPABILITIES {
        // SAFETY: it takes plain numbers.
        Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) })?;
    }
    watch().context("cannot watch its sockets")?;
    // In a session of its own it has no terminal, and a signal to its group stays inside.
    let detach = || Ok(setsid().and(SigSet::empty().thread_set_mask())?);
    // SAFETY: both calls are safe between a fork and an exec.
    let server = unsafe { command.pre_exec(detach) }.spawn()?.id().cast_signed();
    leave_pipes()?;
    let mut status = 0;
    // SAFETY: it only writes `status`.
    while let child @ 1.. = unsafe { libc::wait(&mut status) } {
        if child == server {
            let look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
            let has_orphans = waitid(Id::All, look).is_ok();
            _ = tell_ended.write_all(&[&status.to_ne_bytes()[..], &[has_orphans.into()]].concat());
        }
    }
    exit(0)
}

fn watch() -> Result<()> {
    let reporter = sockets::Reporter::open()?;
    let judge = move |call: &libc::seccomp_notif| {
        let rename =
            renames::CALLS.iter().find(|(number, _)| *number == libc::c_long::from(call.data.nr));
        let Some((_, has_descriptor)) = rename else { return sockets::judge(call, &reporter) };
        _ = renames::prepare(call, *has_descriptor);
        None
    };
    // The thread comes first, so that its own calls do not have to wait for it.
    let (installed, listener) = std::sync::mpsc::channel::<seccomp::Listener>();
    std::thread::Builder::new().spawn(move || {
        let Ok(listener) = listener.recv() else { return };
        loop {
            listener.answer_next(&judge);
        }
    })?;
    Ok(installed.send(seccomp::install()?)?)
}

/// When the server closes one of its pipes, no helper may hold it open.
fn leave_pipes() -> Result<()> {
    let null = std::fs::File::open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?)
}

fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        _ = set_dumpable(false);
        // SAFETY: they take plain numbers.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        _ = SigSet::empty().thread_set_mask();
    }
    exit(status.code().unwrap_or(CANNOT_RUN))
}
