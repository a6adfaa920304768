//! Reading frames, of any size and offload state, from a packet socket's queue.

use std::io::{self, IoSliceMut};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recv, recvmsg};
use socket2::Socket;
use vswitch_dataplane::{Batch, DropReason};
use vswitch_packet::key::PKT_MARK;
use vswitch_packet::undescribed::{self, Pieces};
use vswitch_packet::{Checksum, Offload, Packet, Pool, oversize};

use super::SOCKET_BUFFER;
use crate::bpf::steering::Note;
use crate::handles::Handles;
use crate::io::packet_socket::{self, set_option};
use crate::io::vnet;
use crate::sys;

/// Twice the most that Linux puts in one frame.
const MAX_OVERSIZE_LEN: usize = 1 << 20;
/// Room for the control messages about one frame.
const CONTROL_LEN: usize = 64;

pub(super) struct Queue {
    pub socket: Socket,
    /// Holds a frame that no packet can.
    oversize: Vec<u8>,
}

/// What the kernel says about a frame.
#[derive(Default)]
struct Details {
    /// `None` if the kernel has no words for the frame's offloads.
    offload: Option<Offload>,
    stripped_tag: Option<[u8; 4]>,
    mark: u32,
    checksum_is_right: bool,
}

impl Queue {
    pub(super) fn open(handles: &Handles) -> io::Result<Self> {
        let socket = handles.take_or_make("packet queue", || {
            let socket = packet_socket::open()?;
            set_option(&socket, libc::PACKET_VNET_HDR, 1)?;
            set_option(&socket, libc::PACKET_AUXDATA, 1)?;
            sys::enlarge_receive_buffer(&socket, SOCKET_BUFFER).map(|()| socket)
        })?;
        Ok(Self { socket, oversize: Vec::new() })
    }

    /// Appends the packets that the next frame makes, and returns its length. `note_of` is asked
    /// once for each frame that is taken. `None` means that the queue is empty.
    pub(super) fn read(
        &mut self,
        pool: &mut Pool,
        batch: &mut Batch,
        note_of: impl FnOnce(&[u8]) -> Option<Note>,
    ) -> Option<Result<usize, DropReason>> {
        // The kernel discards a frame that it fails to describe, unless that was only a look.
        match self.next_len() {
            Ok(len) => Some(self.take(len - vnet::Header::LEN, true, pool, batch, note_of)),
            Err(Errno::EINVAL) => {
                set_option(&self.socket, libc::PACKET_VNET_HDR, 0).ok()?;
                let taken = self.next_len().map(|len| self.take(len, false, pool, batch, note_of));
                set_option(&self.socket, libc::PACKET_VNET_HDR, 1).ok()?;
                taken.ok()
            }
            Err(_) => None,
        }
    }

    fn next_len(&self) -> nix::Result<usize> {
        let (mut header, flags) =
            ([0; vnet::Header::LEN], MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC);
        past_link_errors(|| recv(self.socket.as_raw_fd(), &mut header, flags))
    }

    fn take(
        &mut self,
        len: usize,
        has_header: bool,
        pool: &mut Pool,
        batch: &mut Batch,
        note_of: impl FnOnce(&[u8]) -> Option<Note>,
    ) -> Result<usize, DropReason> {
        let mut packet = pool.take(len);
        let frame = if len > Pool::MAX_FRAME {
            self.oversize.resize(len.min(MAX_OVERSIZE_LEN), 0);
            &mut self.oversize[..]
        } else {
            packet.bytes_mut()
        };
        let details = receive(&self.socket, frame, has_header);
        let (note, details) = (note_of(frame), details?);
        let first = batch.len();
        let was_split = len > oversize::MAX_LEN
            && details.offload.is_some_and(|offload| {
                oversize::split(frame, offload, pool, |piece| batch.push(piece)).is_ok()
            });
        match (details.offload, note) {
            _ if was_split => pool.recycle(packet),
            _ if len > Pool::MAX_FRAME => return Err(DropReason::RxTooLong),
            (Some(offload), _) => {
                packet.offload = offload;
                batch.push(packet);
            }
            (None, Some(note)) => {
                if details.checksum_is_right {
                    packet.offload.checksum = Checksum::Verified;
                }
                undescribed::restore(packet, pieces(&note), pool, |piece| batch.push(piece))
                    .map_err(|_| DropReason::BadOffload)?;
            }
            (None, None) => return Err(DropReason::BadOffload),
        }
        let mark = note.map_or(details.mark, |note| note.mark);
        for packet in &mut batch[first..] {
            packet.key.set(PKT_MARK, mark.into());
            restore_tag(packet, details.stripped_tag);
        }
        Ok(len)
    }
}

/// Only a virtual machine leaves a frame's pieces uncounted. The kernel can describe all that it
/// takes from one, but for a datagram that is to be fragmented.
fn pieces(note: &Note) -> Pieces {
    let size = note.gso_size as u16;
    if note.gso_segs == 0 { Pieces::Fragments(size) } else { Pieces::Segments(size) }
}

#[inline]
pub(super) fn restore_tag(packet: &mut Packet, tag: Option<[u8; 4]>) {
    if let Some(tag) = tag {
        // Only a frame that is longer than any IP packet has no room, and it is cut short anyway.
        packet.restore_vlan_tag(tag).unwrap_or_else(|_| packet.truncate(0));
    }
}

/// The outer VLAN tag, which the kernel takes out of every frame that has one.
#[inline]
pub(super) fn stripped_tag(status: u32, tpid: u16, tci: u16) -> Option<[u8; 4]> {
    let tag = u32::from(tpid) << 16 | u32::from(tci);
    (status & libc::TP_STATUS_VLAN_VALID != 0).then(|| tag.to_be_bytes())
}

/// Takes the next frame, which should fill `frame`.
fn receive(socket: &Socket, frame: &mut [u8], has_header: bool) -> Result<Details, DropReason> {
    let (mut header, mut control) = (vnet::Header::default(), [0; CONTROL_LEN]);
    let header_bytes = if has_header { bytemuck::bytes_of_mut(&mut header) } else { &mut [] };
    let mut parts = [header_bytes, frame].map(IoSliceMut::new);
    let mut details = Details::default();
    let flags = past_link_errors(|| {
        let (fd, control) = (socket.as_raw_fd(), Some(&mut control[..]));
        let message = recvmsg::<()>(fd, &mut parts, control, MsgFlags::empty())?;
        message.cmsgs()?.for_each(|control| details.add(control));
        Ok(message.flags)
    });
    if flags.map_err(|_| DropReason::Malformed)?.contains(MsgFlags::MSG_TRUNC) {
        return Err(DropReason::RxTooLong);
    }
    Ok(Details { offload: has_header.then(|| header.offload()), ..details })
}

impl Details {
    fn add(&mut self, message: ControlMessageOwned) {
        self.mark = sys::mark_of(&message).unwrap_or(self.mark);
        let ControlMessageOwned::Unknown(message) = message else { return };
        let (header, data) = (message.cmsg_header, &message.data_bytes[..]);
        // A `tpacket_auxdata`, which starts with the status and ends with the tag.
        if let (libc::SOL_PACKET, libc::PACKET_AUXDATA, &[a, b, c, d, .., e, f, g, h]) =
            (header.cmsg_level, header.cmsg_type, data)
        {
            let status = u32::from_ne_bytes([a, b, c, d]);
            let [tci, tpid] = [[e, f], [g, h]].map(u16::from_ne_bytes);
            self.stripped_tag = stripped_tag(status, tpid, tci);
            self.checksum_is_right = status & libc::TP_STATUS_CSUM_VALID != 0;
        }
    }
}

/// A socket reports that its link went down before it gives the frames that came earlier.
fn past_link_errors<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::ENETDOWN) => {}
            result => return result,
        }
    }
}
