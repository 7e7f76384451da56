//! Stops each system call that names a socket's address or renames something, until the supervisor has seen it.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc::{self, seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter};

use super::renames;

pub struct Listener(OwnedFd);

/// Holds for this thread and all that it starts from now on.
pub fn install() -> nix::Result<Listener> {
    const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    const EQUALS: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    let step = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(LOAD, offset as u32, 0, 0);
    let low_half = |argument: usize| {
        let start = std::mem::offset_of!(seccomp_data, args) + 8 * argument;
        load(start + if cfg!(target_endian = "big") { 4 } else { 0 })
    };
    let unless = |value: libc::c_long, skipped| step(EQUALS, value as u32, 0, skipped);
    let answer = |action: u32| step(libc::BPF_RET | libc::BPF_K, action, 0, 0);
    let (allow, stop) = (answer(libc::SECCOMP_RET_ALLOW), answer(libc::SECCOMP_RET_USER_NOTIF));
    let fail = |errno: Errno| answer(libc::SECCOMP_RET_ERRNO | errno as u32);
    let mut program = [
        &[load(std::mem::offset_of!(seccomp_data, nr))][..],
        &[unless(libc::SYS_connect, 1), stop],
        &[unless(libc::SYS_sendmsg, 1), stop],
        &[unless(libc::SYS_sendmmsg, 1), stop],
        &renames::CALLS.iter().flat_map(|(call, _)| [unless(*call, 1), stop]).collect::<Vec<_>>(),
        // A plain `send` is this call with an address of no length.
        &[unless(libc::SYS_sendto, 4), low_half(5), unless(0, 1), allow, stop],
        // A ring could connect unseen. Programs that use one do without it.
        &[unless(libc::SYS_io_uring_setup, 1), fail(Errno::ENOSYS)],
        // No namespace holds the sockets that lead to a virtual machine's host.
        &[unless(libc::SYS_socket, 3), low_half(0), unless(libc::AF_VSOCK.into(), 1)],
        &[fail(Errno::EAFNOSUPPORT), allow],
    ]
    .concat();
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // Without the second flag, some kernels slow down whatever runs under a filter.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the program outlives the call, and the descriptor that this gives is new.
    unsafe {
        let made = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
        Ok(Listener(OwnedFd::from_raw_fd(Errno::result(made)? as RawFd)))
    }
}

impl Listener {
    /// Waits for a call, which then fails with the error that `judge` gives, or else goes ahead.
    pub fn answer_next(&self, judge: impl Fn(&seccomp_notif) -> Option<Errno>) {
        let listener = self.0.as_raw_fd();
        // SAFETY: the kernel wants all zeros, which are a valid value, and fills them in.
        let call = unsafe {
            let mut call: seccomp_notif = std::mem::zeroed();
            if libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) != 0 {
                return;
            }
            call
        };
        let (error, flags) = match judge(&call) {
            Some(errno) => (-(errno as i32), 0),
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let answer = seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: it only reads the answer. It fails if the caller has since been interrupted.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}
