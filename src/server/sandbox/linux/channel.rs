//! The keeper's replies: a number with a file descriptor, or why there is none.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

pub fn send(socket: &UnixStream, reply: anyhow::Result<(i32, OwnedFd)>) -> io::Result<()> {
    let (text, files) = match &reply {
        Ok((number, file)) => (number.to_string(), vec![file.as_raw_fd()]),
        Err(error) => (format!("{error:#}"), Vec::new()),
    };
    let (text, rights) = ([IoSlice::new(text.as_bytes())], [ControlMessage::ScmRights(&files)]);
    sendmsg::<()>(socket.as_raw_fd(), &text, &rights, MsgFlags::empty(), None)?;
    Ok(())
}

pub fn receive(socket: &UnixStream) -> io::Result<(i32, OwnedFd)> {
    let (mut text, mut space) = ([0; 1024], nix::cmsg_space!(RawFd));
    let (mut parts, flags) = ([IoSliceMut::new(&mut text)], MsgFlags::MSG_CMSG_CLOEXEC);
    let message = loop {
        // With a time-out on the socket, a signal interrupts the call whatever its handler says.
        match recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), flags) {
            Err(nix::Error::EINTR) => {}
            Err(nix::Error::EAGAIN) => return Err(io::ErrorKind::TimedOut.into()),
            outcome => break outcome?,
        }
    };
    let file = message.cmsgs()?.find_map(|part| match part {
        // SAFETY: the kernel has just opened it for us.
        ControlMessageOwned::ScmRights(files) => {
            Some(unsafe { OwnedFd::from_raw_fd(*files.first()?) })
        }
        _ => None,
    });
    let length = message.bytes;
    let text = String::from_utf8_lossy(&text[..length]);
    text.parse().ok().zip(file).ok_or_else(|| io::Error::other(text))
}
