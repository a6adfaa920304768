//! Transmitting through a packet socket, a batch at a time.

use std::io::{self, IoSlice};

use nix::errno::Errno;
use smallvec::SmallVec;
use socket2::Socket;
use vswitch_dataplane::{Batch, DropReason, Drops, Tally, TxQueue};
use vswitch_packet::key::{PKT_MARK, eth_type};
use vswitch_packet::{Packet, Pool};

use super::SOCKET_BUFFER;
use crate::handles::Handles;
use crate::host::{Link, priority_of};
use crate::io::afxdp::{self, XdpTx};
use crate::io::link_probe::LinkProbe;
use crate::io::packet_socket::{self, set_option};
use crate::io::vnet;
use crate::sys::{self, MAX_MESSAGES, MarkMessage};

pub(super) struct PacketTx {
    socket: Socket,
    link: Link,
    probe: LinkProbe,
    is_internal: bool,
    /// The one that the socket's priority leads to, once that is known.
    queue: Option<u16>,
    /// For frames whose VLAN tags a packet socket would count against the MTU. Opened on first use.
    direct: Option<XdpTx>,
}

impl PacketTx {
    pub(super) fn open(link: &Link, is_internal: bool, handles: &Handles) -> io::Result<Self> {
        let socket =
            handles.take_or_make("sending socket", || Self::open_socket(link, is_internal))?;
        let probe = LinkProbe::open(link.index)?;
        Ok(Self { socket, link: link.clone(), probe, is_internal, queue: None, direct: None })
    }

    fn open_socket(link: &Link, is_internal: bool) -> io::Result<Socket> {
        let socket = packet_socket::open()?;
        set_option(&socket, libc::PACKET_VNET_HDR, 1)?;
        // The direct path passes the filter that silences the switch's end of an internal port.
        set_option(&socket, libc::PACKET_QDISC_BYPASS, is_internal.into())?;
        sys::enlarge_send_buffer(&socket, SOCKET_BUFFER)?;
        sys::bind_to_link(&socket, link.index, 0).map(|()| socket)
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Sends the first of `packets`, which may not be empty, and perhaps more. Returns how many.
    fn send_some(&mut self, packets: &mut [Box<Packet>]) -> nix::Result<usize> {
        let queue = packets[0].queue;
        // Without the privilege for this, frames go by the default queue.
        if self.queue.replace(queue) != Some(queue) {
            self.socket.set_priority(priority_of(queue)).ok();
        }
        let alike =
            packets.iter_mut().take(MAX_MESSAGES).take_while(|packet| packet.queue == queue);
        let messages: SmallVec<[_; MAX_MESSAGES]> =
            alike.map(|packet| self.message(packet)).collect();
        sys::send_many(&self.socket, &messages)
    }

    fn message<'a>(&self, packet: &'a mut Packet) -> (IoSlice<'a>, MarkMessage) {
        // The kernel refuses to cut a frame that is one segment already, as the last piece of a larger may be.
        if packet.offload.segment_size != 0 && packet.wire_len() == packet.frame_len() {
            packet.offload.segment_size = 0;
        }
        // Devices differ in which checksums they can finish, and the header cannot name a protocol.
        if packet.offload.segment_size == 0 {
            packet.finish_checksum();
        }
        let mark = if self.is_internal { packet.key.get(PKT_MARK) as u32 } else { 0 };
        let header: [u8; vnet::Header::LEN] = bytemuck::cast(vnet::Header::of(packet));
        (IoSlice::new(packet.behind(header)), MarkMessage::new(mark))
    }

    /// Tries another way for a packet that the kernel has refused with `errno`.
    #[cold]
    fn resend(
        &mut self,
        packet: &mut Box<Packet>,
        errno: Errno,
        pool: &mut Pool,
        drops: &Drops,
    ) -> Tally {
        let is_large = packet.offload.segment_size != 0;
        let reason = match errno {
            // Not every kernel takes every large frame, and the direct path cuts none.
            Errno::EINVAL if is_large => return self.send_in_pieces(packet, pool, drops),
            Errno::ENOBUFS if !self.probe.is_running() => DropReason::TxFailed,
            Errno::ENOBUFS if is_large && self.is_internal => {
                return self.send_in_pieces(packet, pool, drops);
            }
            Errno::EMSGSIZE if has_stacked_or_service_tag(packet.bytes()) => {
                return self.send_directly(packet, pool, drops);
            }
            errno => sys::drop_reason(errno),
        };
        drops.add(reason, 1);
        Tally::default()
    }

    fn send_in_pieces(&mut self, packet: &Packet, pool: &mut Pool, drops: &Drops) -> Tally {
        let mut pieces = Batch::new();
        if packet.segment(pool, |piece| pieces.push(piece)).is_err() {
            drops.add(DropReason::BadOffload, 1);
        }
        let sent = self.transmit(&mut pieces, pool, drops);
        pieces.into_iter().for_each(|piece| pool.recycle(piece));
        sent
    }

    fn send_directly(&mut self, packet: &mut Box<Packet>, pool: &mut Pool, drops: &Drops) -> Tally {
        if self.direct.as_ref().is_some_and(XdpTx::needs_reopening) {
            self.direct = None;
        }
        if self.direct.is_none() {
            self.direct = afxdp::open_tx_only(&self.link).ok();
        }
        let Some(direct) = &mut self.direct else {
            drops.add(DropReason::OverMtu, 1);
            return Tally::default();
        };
        direct.transmit(std::slice::from_mut(packet), pool, drops)
    }
}

/// A packet socket allows for one 802.1Q tag beyond the MTU, and for nothing else.
fn has_stacked_or_service_tag(frame: &[u8]) -> bool {
    let type_at = |at: usize| frame.get(at..)?.first_chunk().copied().map(u16::from_be_bytes);
    matches!(
        (type_at(12), type_at(16)),
        (Some(eth_type::QINQ), _) | (Some(eth_type::VLAN), Some(eth_type::VLAN | eth_type::QINQ))
    )
}

impl TxQueue for PacketTx {
    fn transmit(
        &mut self,
        mut packets: &mut [Box<Packet>],
        pool: &mut Pool,
        drops: &Drops,
    ) -> Tally {
        let (mut sent, mut resent) = (Tally::default(), Tally::default());
        if let Some(direct) = self.direct.as_mut().filter(|direct| direct.has_backlog()) {
            resent += direct.transmit(&mut [], pool, drops);
        }
        while !packets.is_empty() {
            let done = match self.send_some(packets) {
                Ok(count) => {
                    packets[..count].iter().for_each(|packet| sent.count(packet));
                    count
                }
                Err(errno) => {
                    resent += self.resend(&mut packets[0], errno, pool, drops);
                    1
                }
            };
            packets = &mut packets[done..];
        }
        // A device without a carrier has a qdisc that discards frames, and reports no failure.
        if sent.packets > 0 && !self.is_internal && !self.probe.is_running() {
            drops.add(DropReason::TxFailed, std::mem::take(&mut sent).packets);
        }
        sent += resent;
        sent
    }

    fn has_backlog(&self) -> bool {
        self.direct.as_ref().is_some_and(XdpTx::has_backlog)
    }

    fn is_up(&mut self) -> bool {
        self.probe.is_running()
    }
}
