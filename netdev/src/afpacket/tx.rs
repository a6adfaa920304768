//! Transmitting ordinary frames through AF_XDP, and the rest through a packet socket.

use std::io::{self, IoSlice};

use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{MsgHdr, Socket};
use vswitch_dataplane::{Drops, Tally, TxQueue};
use vswitch_packet::key::PKT_MARK;
use vswitch_packet::{Packet, Pool};

use super::{Role, SOCKET_BUFFER, new_socket, set_option, vnet};
use crate::afxdp::XdpTx;
use crate::host::Link;
use crate::sys::{self, MarkMessage};

pub(super) struct PacketTx {
    xdp: Option<XdpTx>,
    socket: Socket,
    role: Role,
}

impl PacketTx {
    pub(super) fn open(link: &Link, role: Role, xdp: Option<XdpTx>) -> io::Result<Self> {
        let socket = new_socket()?;
        set_option(&socket, libc::PACKET_VNET_HDR, 1)?;
        // The direct path passes the filter that silences the switch's end of an internal port.
        // It is no use elsewhere: it drops the frames that a device cannot segment.
        set_option(&socket, libc::PACKET_QDISC_BYPASS, (role == Role::Internal).into())?;
        setsockopt(&socket, sockopt::SndBufForce, &SOCKET_BUFFER)?;
        sys::bind_to_link(&socket, link.index, 0)?;
        Ok(Self { xdp, socket, role })
    }

    fn mark(&self, packet: &Packet) -> u32 {
        if self.role == Role::Internal { packet.key.get(PKT_MARK) as u32 } else { 0 }
    }

    /// How many of the first `packets` can go through AF_XDP, which carries nothing but bytes.
    fn ordinary_run(&self, packets: &[Box<Packet>]) -> usize {
        let Some(lengths) = self.xdp.as_ref().map(XdpTx::lengths) else { return 0 };
        let is_ordinary = |packet: &Packet| {
            packet.offload.segment_size == 0
                && lengths.contains(&packet.bytes().len())
                && self.mark(packet) == 0
        };
        packets.iter().take_while(|packet| is_ordinary(packet)).count()
    }

    fn send(&self, packet: &Packet, sent: &mut Tally, drops: &Drops) {
        let header = vnet::Header::of(packet);
        let parts = [bytemuck::bytes_of(&header), packet.bytes()].map(IoSlice::new);
        let mark = self.mark(packet);
        let control = MarkMessage::new(mark);
        let control = if mark == 0 { &[] } else { bytemuck::bytes_of(&control) };
        match self.socket.sendmsg(&MsgHdr::new().with_buffers(&parts).with_control(control), 0) {
            Ok(_) => sent.count(packet),
            Err(error) => {
                drops.add(sys::drop_reason(Errno::from_raw(error.raw_os_error().unwrap_or(0))), 1);
            }
        }
    }
}

impl TxQueue for PacketTx {
    fn transmit(&mut self, mut packets: &mut [Box<Packet>], _: &mut Pool, drops: &Drops) -> Tally {
        let mut sent = Tally::default();
        loop {
            // Each run leaves the ring before the next frame is sent, so nothing overtakes.
            let (ordinary, rest) = packets.split_at_mut(self.ordinary_run(packets));
            if let Some(xdp) = &mut self.xdp {
                let frames = ordinary.iter_mut().map(|packet| {
                    packet.finish_checksum();
                    packet.bytes()
                });
                xdp.send(frames, &mut sent, drops);
            }
            let Some((packet, rest)) = rest.split_first_mut() else { return sent };
            self.send(packet, &mut sent, drops);
            packets = rest;
        }
    }
}
