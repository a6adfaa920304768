//! System calls for which the libraries have no safe form, and the meaning of their failures.
#![expect(unsafe_code)]

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{mem, ptr, thread};

use bytemuck::{Pod, Zeroable};
use libc::{c_int, socklen_t};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, setsockopt, sockopt};
use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use vswitch_dataplane::DropReason;

/// The most messages that [`send_many`] sends in one call.
pub(crate) const MAX_MESSAGES: usize = 64;

/// Lets a task wait for a socket.
pub(crate) fn register(socket: Socket, interest: Interest) -> io::Result<AsyncFd<Socket>> {
    // SAFETY: a `Socket` owns its descriptor, and this crate never replaces a registered one.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

/// Runs `work`, which may block, on a thread of the runtime's.
pub(crate) async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("work on a device does not panic")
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

/// Going past the host's limit takes a privilege that a container may lack, which then gets the limit.
pub(crate) fn enlarge_receive_buffer(socket: &impl AsFd, bytes: usize) -> io::Result<()> {
    setsockopt(socket, sockopt::RcvBufForce, &bytes)
        .or_else(|_| SockRef::from(socket).set_recv_buffer_size(bytes))
}

pub(crate) fn enlarge_send_buffer(socket: &impl AsFd, bytes: usize) -> io::Result<()> {
    setsockopt(socket, sockopt::SndBufForce, &bytes)
        .or_else(|_| SockRef::from(socket).set_send_buffer_size(bytes))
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

pub(crate) fn bind_to_queue(
    socket: impl AsFd,
    index: u32,
    queue: u32,
    flags: u16,
) -> nix::Result<()> {
    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        sxdp_flags: flags,
        sxdp_ifindex: index,
        sxdp_queue_id: queue,
        sxdp_shared_umem_fd: 0,
    };
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&address) as socklen_t);
    // SAFETY: the kernel reads `len` bytes of `address`.
    Errno::result(unsafe { libc::bind(fd, (&raw const address).cast(), len) }).map(drop)
}

/// Attaches an XDP program for as long as the result is open. aya would not give that out.
pub(crate) fn link_xdp(program: BorrowedFd, index: u32, mode: u32) -> io::Result<OwnedFd> {
    const LINK_CREATE: c_int = 28;
    const XDP: u32 = 37;
    let request = [program.as_raw_fd().cast_unsigned(), index, XDP, mode];
    // SAFETY: the kernel reads the four words, and returns a new descriptor that nothing else owns.
    unsafe {
        let link =
            libc::syscall(libc::SYS_bpf, LINK_CREATE, &raw const request, size_of_val(&request));
        Ok(OwnedFd::from_raw_fd(Errno::result(link)? as c_int))
    }
}

/// The `IFF_` flags of a device in the socket's namespace. The kernel answers without a lock.
pub(crate) fn link_flags(socket: impl AsFd, index: u32) -> nix::Result<c_int> {
    let request = name_and_flags(&socket, index)?;
    // SAFETY: that has filled in this member.
    Ok(unsafe { request.ifr_ifru.ifru_flags }.into())
}

/// For where nothing can be awaited.
pub(crate) fn set_link_down(socket: impl AsFd, index: u32) -> nix::Result<()> {
    let mut request = name_and_flags(&socket, index)?;
    // SAFETY: that has filled in this member. The command reads one `ifreq`, and follows no pointer in it.
    Errno::result(unsafe {
        request.ifr_ifru.ifru_flags &= !(libc::IFF_UP as libc::c_short);
        libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    })?;
    Ok(())
}

fn name_and_flags(socket: impl AsFd, index: u32) -> nix::Result<libc::ifreq> {
    let fd = socket.as_fd().as_raw_fd();
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_ifindex: index as c_int },
    };
    for command in [libc::SIOCGIFNAME, libc::SIOCGIFFLAGS] {
        // SAFETY: both commands read and write one `ifreq`, and follow no pointer in it.
        Errno::result(unsafe { libc::ioctl(fd, command as _, &mut request) })?;
    }
    Ok(request)
}

/// Makes the descriptor `map` stand for the BPF map `other` from now on.
pub(crate) fn repoint(map: BorrowedFd, other: BorrowedFd) -> io::Result<()> {
    // SAFETY: `map` stays open throughout, and its owner still closes it. No memory depends on what it
    // stands for, since a mapping holds its own reference.
    Errno::result(unsafe { libc::dup3(other.as_raw_fd(), map.as_raw_fd(), libc::O_CLOEXEC) })?;
    Ok(())
}

/// The control message that carries a packet's mark to the kernel.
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

/// The mark of a received packet, if that is what `message` tells.
pub(crate) fn mark_of(message: &ControlMessageOwned) -> Option<u32> {
    let ControlMessageOwned::Unknown(it) = message else { return None };
    let is_mark =
        (it.cmsg_header.cmsg_level, it.cmsg_header.cmsg_type) == (libc::SOL_SOCKET, libc::SO_MARK);
    it.data_bytes.first_chunk().filter(|_| is_mark).copied().map(u32::from_ne_bytes)
}

/// Sends some of `messages`, each with its mark unless that is 0, and returns how many. It fails
/// only if the first does.
pub(crate) fn send_many(
    socket: impl AsFd,
    messages: &[(IoSlice, MarkMessage)],
) -> nix::Result<usize> {
    let header = |(bytes, control): &(IoSlice, MarkMessage)| {
        // SAFETY: zeros make a header with no address, data or control messages.
        let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
        header.msg_hdr.msg_iov = ptr::from_ref(bytes).cast_mut().cast();
        header.msg_hdr.msg_iovlen = 1;
        if control.mark != 0 {
            header.msg_hdr.msg_control = ptr::from_ref(control).cast_mut().cast();
            header.msg_hdr.msg_controllen = size_of::<MarkMessage>() as _;
        }
        header
    };
    let mut headers: smallvec::SmallVec<[_; MAX_MESSAGES]> = messages.iter().map(header).collect();
    let (fd, count) = (socket.as_fd().as_raw_fd(), headers.len() as _);
    // SAFETY: `IoSlice` is laid out as `iovec`. The kernel only reads what the headers point to,
    // which `messages` keeps alive.
    Errno::result(unsafe { libc::sendmmsg(fd, headers.as_mut_ptr(), count, 0) }).map(|n| n as usize)
}

/// What it means for a frame that sending it failed with `errno`.
pub(crate) fn drop_reason(errno: Errno) -> DropReason {
    match errno {
        Errno::EAGAIN => DropReason::TxFull,
        Errno::ENETDOWN | Errno::ENXIO | Errno::ENODEV => DropReason::TxFailed,
        Errno::EMSGSIZE => DropReason::OverMtu,
        Errno::EINVAL => DropReason::Malformed,
        _ => DropReason::TxRefused,
    }
}

/// Repeats `attempt` while it finds something busy, for about `timeout`. The kernel frees some
/// things a moment after their owner has closed them.
pub(crate) fn retry_while_busy<T>(
    timeout: Duration,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    const PAUSE: Duration = Duration::from_millis(5);
    for _ in 0..timeout.as_millis() / PAUSE.as_millis() {
        match attempt() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EADDRINUSE)) => {
                thread::sleep(PAUSE);
            }
            result => return result,
        }
    }
    attempt()
}
