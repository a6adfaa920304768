//! System calls for which the libraries have no safe form, and the meaning of their failures.
#![expect(unsafe_code)]

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{mem, ptr, thread};

use bytemuck::{Pod, Zeroable};
use libc::{c_int, socklen_t};
use nix::errno::Errno;
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use vswitch_dataplane::DropReason;

/// Lets a task wait for a socket.
pub(crate) fn register(socket: Socket, interest: Interest) -> io::Result<AsyncFd<Socket>> {
    // SAFETY: a `Socket` owns its descriptor, and this crate never replaces a registered one.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

/// Sets a socket option whose value holds no pointers.
pub(crate) fn set_option<T: Pod>(
    socket: impl AsFd,
    level: c_int,
    name: c_int,
    value: T,
) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as socklen_t);
    // SAFETY: the kernel reads at most `len` bytes of `value`.
    Errno::result(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len) })?;
    Ok(())
}

pub(crate) fn get_option<T: Pod>(socket: impl AsFd, level: c_int, name: c_int) -> io::Result<T> {
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as socklen_t);
    let mut value = T::zeroed();
    // SAFETY: the kernel writes at most `len` bytes, and any bytes make a valid `T`.
    Errno::result(unsafe { libc::getsockopt(fd, level, name, (&raw mut value).cast(), &mut len) })?;
    Ok(value)
}

/// Binds a packet socket to a device. With `protocol` 0 it receives nothing.
pub(crate) fn bind_to_link(socket: impl AsFd, index: u32, protocol: u16) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: protocol.to_be(),
        sll_ifindex: index as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&address) as socklen_t);
    // SAFETY: the kernel reads `len` bytes of `address`.
    Errno::result(unsafe { libc::bind(fd, (&raw const address).cast(), len) })?;
    Ok(())
}

/// The control message that carries a packet's mark, to or from the kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct MarkMessage {
    len: usize,
    level: c_int,
    kind: c_int,
    mark: u32,
    padding: u32,
}

impl MarkMessage {
    pub(crate) fn new(mark: u32) -> Self {
        let len = mem::offset_of!(Self, padding);
        Self { len, level: libc::SOL_SOCKET, kind: libc::SO_MARK, mark, padding: 0 }
    }
}

/// Takes a datagram without waiting, and returns its full length and its mark. The mark is 0
/// unless the socket has `SO_RCVMARK`.
pub(crate) fn receive(socket: impl AsFd, parts: &mut [IoSliceMut]) -> nix::Result<(usize, u32)> {
    let mut control = MarkMessage::zeroed();
    // SAFETY: zeros make a header with no address, data or control messages.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = parts.as_mut_ptr().cast();
    header.msg_iovlen = parts.len() as _;
    header.msg_control = ptr::from_mut(&mut control).cast();
    header.msg_controllen = size_of::<MarkMessage>() as _;
    let (fd, flags) = (socket.as_fd().as_raw_fd(), libc::MSG_DONTWAIT | libc::MSG_TRUNC);
    // SAFETY: `IoSliceMut` is laid out as `iovec`, and `header` points only to memory that we
    // hold exclusively, with its true lengths.
    let len = Errno::result(unsafe { libc::recvmsg(fd, &mut header, flags) })?;
    Ok((len as usize, if control.kind == libc::SO_MARK { control.mark } else { 0 }))
}

/// What it means for a frame that sending it failed with `errno`.
pub(crate) fn drop_reason(errno: Errno) -> DropReason {
    match errno {
        Errno::EAGAIN => DropReason::TxFull,
        Errno::EMSGSIZE => DropReason::OverMtu,
        Errno::EINVAL => DropReason::Malformed,
        _ => DropReason::TxFailed,
    }
}

/// Repeats `attempt` while it finds something busy, for about `patience`. The kernel frees some
/// things a moment after their owner has closed them.
pub(crate) fn retry_while_busy<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    const PAUSE: Duration = Duration::from_millis(5);
    for _ in 0..patience.as_millis() / PAUSE.as_millis() {
        match attempt() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EADDRINUSE)) => {
                thread::sleep(PAUSE);
            }
            result => return result,
        }
    }
    attempt()
}
