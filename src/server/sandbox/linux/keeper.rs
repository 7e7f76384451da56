//! The helper that makes the namespaces. Its child is their first process, so everything inside
//! ends when that does, which is as soon as our end of its stdin closes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::exit;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getegid, geteuid};
use procfs::KernelVersion;

use super::enter::NAMESPACES;
use super::layout::Layout;
use super::{channel, dns, mounts};

pub const NAME: &str = "mcp-conform-sandbox";

/// The kernel gives no id below this when it has come round.
const RESERVED_IDS: usize = 300;
/// Ids begin after this, so that no small number which a tool is given names the server itself.
const LAST_ID: usize = 1_300;

pub fn main() -> ! {
    // A signal for the whole process group must leave the sandbox until the server has been stopped.
    _ = SigSet::all().thread_block();
    let Ok(control) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        exit(1)
    };
    if let Err(error) = keep(&control) {
        _ = channel::send(&control, Err(error));
    }
    exit(0)
}

fn keep(control: &UnixStream) -> Result<()> {
    let mut line = String::new();
    BufReader::new(control).read_line(&mut line)?;
    let layout: Layout = serde_json::from_str(&line)?;
    // Before that, the limit on processes would count all of the user's.
    ensure!(KernelVersion::current()? >= KernelVersion::new(5, 14, 0), "it needs Linux 5.14");
    let (mut mapped, mut tell_mapped) = io::pipe()?;
    let flags = libc::c_long::from(NAMESPACES.bits() | libc::SIGCHLD);
    // SAFETY: with no stack of its own this is a fork, and there is no other thread.
    let child = Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) });
    let child = i32::try_from(child.context("user namespaces are refused")?)?;
    if child == 0 {
        drop(tell_mapped);
        set_pdeathsig(Signal::SIGKILL)?;
        let mut id = [0; 4];
        if mapped.read_exact(&mut id).is_err() {
            exit(1);
        }
        return init(control, &layout, i32::from_ne_bytes(id));
    }
    map_ids(child).context("user namespaces are refused")?;
    tell_mapped.write_all(&child.to_ne_bytes())?;
    waitpid(Pid::from_raw(child), None)?;
    Ok(())
}

/// Each id stands for itself. An ordinary user may map only their own.
fn map_ids(child: i32) -> io::Result<()> {
    let write = |file: &str, text: &str| std::fs::write(format!("/proc/{child}/{file}"), text);
    let map_all = |file: &str| {
        let ranges = std::fs::read_to_string(format!("/proc/self/{file}"))?;
        let same = |range: &str| match Vec::from_iter(range.split_whitespace())[..] {
            [first, _, count] => format!("{first} {first} {count}\n"),
            _ => String::new(),
        };
        write(file, &ranges.lines().map(same).collect::<String>())
    };
    if geteuid().is_root() {
        return map_all("uid_map").and(map_all("gid_map"));
    }
    write("uid_map", &format!("{0} {0} 1", geteuid()))?;
    write("setgroups", "deny")?;
    write("gid_map", &format!("{0} {0} 1", getegid()))
}

/// `id` is that of this process, as it is seen from outside.
fn init(control: &UnixStream, layout: &Layout, id: i32) -> Result<()> {
    let layer = mounts::build(layout)?;
    limit_ids(layout.processes);
    mounts::finish()?;
    raise_loopback().context("cannot set up the network")?;
    dns::refuse_all().context("cannot set up the network")?;
    // SAFETY: no handler is installed. Orphans are then reaped by the kernel.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    channel::send(control, Ok((id, layer)))?;
    let (mut requests, mut is_ipv6) = (control, [0]);
    while requests.read_exact(&mut is_ipv6).is_ok() {
        let family = if is_ipv6 == [0] { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let made = socket(family, SockType::Stream, SockFlag::SOCK_NONBLOCK, None);
        channel::send(control, made.map(|socket| (0, socket)).map_err(Into::into))?;
    }
    Ok(())
}

/// The number of ids bounds the processes of root, whom no resource limit does.
fn limit_ids(processes: usize) {
    let set = |name, value: usize| {
        _ = std::fs::write(format!("/proc/sys/kernel/{name}"), value.to_string())
    };
    // In an older kernel this setting is the whole machine's.
    if KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(6, 14, 0)) {
        set("pid_max", RESERVED_IDS + processes);
    }
    set("ns_last_pid", LAST_ID);
}

fn raise_loopback() -> nix::Result<()> {
    let any: OwnedFd = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::empty(), None)?;
    // SAFETY: all zeros are a valid `ifreq`, and the call only reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        Errno::result(libc::ioctl(any.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}
