//! Passing descriptors to another process.
#![expect(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// The kernel's limit for one message.
const BATCH: usize = 253;

pub fn send_descriptors(socket: &UnixStream, descriptors: &[RawFd]) -> io::Result<()> {
    for batch in descriptors.chunks(BATCH) {
        let (byte, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(batch)]);
        sendmsg::<()>(socket.as_raw_fd(), &byte, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    }
    Ok(())
}

pub fn receive_descriptors(socket: &UnixStream, count: usize) -> io::Result<Vec<OwnedFd>> {
    let (mut all, mut control) = (Vec::new(), nix::cmsg_space!([RawFd; BATCH]));
    while all.len() < count {
        let (mut byte, flags) = ([0], MsgFlags::MSG_CMSG_CLOEXEC);
        let mut parts = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
        let too_many = |_| io::Error::other("this process may not open so many files");
        let Some(ControlMessageOwned::ScmRights(batch)) = message.cmsgs().map_err(too_many)?.next()
        else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        // SAFETY: the kernel has just opened these for this process, and nothing else knows of them.
        all.extend(batch.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
    }
    Ok(all)
}
