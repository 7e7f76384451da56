//! Tells which connections would have led outside, and reports them.
//!
//! The network namespace refuses nearly all of them by itself. The exception is a Unix socket on
//! a read-only mount, which has to be refused here.

use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use mcp_conform_suite::touch::{Touch, TouchKind};
use nix::NixPath;
use nix::errno::Errno;
use nix::libc::{self, msghdr, seccomp_notif};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrLike, SockaddrStorage, bind, setsockopt, socket,
    sockopt,
};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// The C library asks these for names and users, and does without them.
const SYSTEM_SERVICES: [&str; 4] = ["/run/nscd", "/var/run/nscd", "/run/systemd", "/var/lib/sss"];

/// Writes to the pipe that `Sandbox::take_events` reads.
pub struct Reporter(File);

impl Reporter {
    pub fn open() -> io::Result<Self> {
        // Where nobody reads for a while, a report is lost and the server goes on.
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open("/proc/1/fd/1").map(Self)
    }

    pub fn report(&self, touch: &Touch) {
        _ = (&self.0).write(&serde_json::to_vec(touch).unwrap_or_default());
    }
}

/// The error with which the call has to fail, if any.
pub fn judge(call: &seccomp_notif, reporter: &Reporter) -> Option<Errno> {
    let address = address_of(call)?;
    let report = |kind, target| reporter.report(&Touch { kind, target });
    let Some(unix) = address.as_unix_addr() else {
        let v4 = address.as_sockaddr_in().map(|it| SocketAddr::from(*it));
        let address = v4.or_else(|| Some(SocketAddr::from(*address.as_sockaddr_in6()?)))?;
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        if !address.ip().is_loopback() && !address.ip().is_unspecified() {
            report(TouchKind::Contacted, address.to_string());
        } else if misses_local_port(call, address.port()) {
            report(TouchKind::Connected, format!("localhost:{}", address.port()));
        }
        return None;
    };
    let is_bound = |name: &Path| {
        let mut all = procfs::net::unix().into_iter().flatten();
        all.any(|socket| socket.path.is_some_and(|it| it.file_name() == name.file_name()))
    };
    if let Some(name) = unix.as_abstract() {
        let name = format!("@{}", String::from_utf8_lossy(name));
        if !is_bound(name.as_ref()) {
            report(TouchKind::Connected, name);
        }
        return None;
    }
    let path = unix.path()?;
    let seen_by_caller = PathBuf::from(format!("/proc/{}/cwd", call.pid)).join(path);
    let is_read_only = statvfs(&seen_by_caller).ok()?.flags().contains(FsFlags::ST_RDONLY);
    let is_service = SYSTEM_SERVICES.iter().any(|folder| path.starts_with(folder));
    if !is_service && (is_read_only || !is_bound(path)) {
        report(TouchKind::Connected, path.to_string_lossy().into_owned());
    }
    is_read_only.then_some(Errno::ECONNREFUSED)
}

fn address_of(call: &seccomp_notif) -> Option<SockaddrStorage> {
    let read = |base: usize, bytes: &mut [u8]| {
        let (thread, remote) =
            (Pid::from_raw(call.pid.cast_signed()), RemoteIoVec { base, len: bytes.len() });
        process_vm_readv(thread, &mut [IoSliceMut::new(bytes)], &[remote]).ok()
    };
    let arguments = call.data.args.map(|argument| argument as usize);
    let (start, length) = match call.data.nr.into() {
        libc::SYS_connect => (arguments[1], arguments[2] as u32),
        libc::SYS_sendto => (arguments[4], arguments[5] as u32),
        _ => {
            let (mut start, mut length) = ([0; size_of::<usize>()], [0; 4]);
            read(arguments[1] + offset_of!(msghdr, msg_name), &mut start)?;
            read(arguments[1] + offset_of!(msghdr, msg_namelen), &mut length)?;
            (usize::from_ne_bytes(start), u32::from_ne_bytes(length))
        }
    };
    let mut bytes = [0; size_of::<libc::sockaddr_storage>()];
    read(start, bytes.get_mut(..length as usize)?)?;
    // Many programs give the whole structure, with whatever follows the end of the path.
    let is_path = bytes[..2] == (libc::AF_UNIX as u16).to_ne_bytes() && bytes[2] != 0;
    let end = bytes[2..].iter().position(|byte| *byte == 0).filter(|_| is_path);
    let length = end.map_or(length, |end| end as u32 + 2);
    // SAFETY: it copies no more than the bytes that were read.
    unsafe { SockaddrStorage::from_raw(bytes.as_ptr().cast(), Some(length)) }
}

/// Whether the call is for a port on which nothing listens inside.
fn misses_local_port(call: &seccomp_notif, port: u16) -> bool {
    let is_stream = is_tcp(call);
    // Connecting a datagram socket sends nothing. The C library does it to rank addresses.
    if !is_stream && libc::SYS_connect == libc::c_long::from(call.data.nr) {
        return false;
    }
    // A port that cannot be bound is in use. The kernel's table would take far longer to read.
    let try_bind = |(family, ip): (AddressFamily, IpAddr)| {
        let kind = if is_stream { SockType::Stream } else { SockType::Datagram };
        let own = socket(family, kind, SockFlag::SOCK_CLOEXEC, None)?;
        setsockopt(&own, sockopt::ReuseAddr, &is_stream)?;
        bind(own.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(ip, port)))
    };
    let any = [
        (AddressFamily::Inet, Ipv4Addr::UNSPECIFIED.into()),
        (AddressFamily::Inet6, Ipv6Addr::UNSPECIFIED.into()),
    ];
    !any.into_iter().any(|address| try_bind(address) == Err(Errno::EADDRINUSE))
}

fn is_tcp(call: &seccomp_notif) -> bool {
    let (file, mut protocol) =
        (format!("/proc/{}/fd/{}", call.pid, call.data.args[0] as u32), [0u8; 32]);
    // SAFETY: both names outlive the call, which writes no more than the given length.
    _ = file.as_str().with_nix_path(|file| unsafe {
        let (name, length) = (c"system.sockprotoname".as_ptr(), protocol.len());
        libc::getxattr(file.as_ptr(), name, protocol.as_mut_ptr().cast(), length)
    });
    protocol.starts_with(b"TCP")
}
