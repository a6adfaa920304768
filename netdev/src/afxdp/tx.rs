//! Transmitting through an AF_XDP socket, and accounting for every frame.

use std::ops::RangeInclusive;

use nix::errno::Errno;
use vswitch_dataplane::{DropReason, Drops, Tally, TxQueue};
use vswitch_packet::{Packet, Pool};

use super::socket::Sender;
use crate::sys::drop_reason;

/// The most chunks that the kernel joins into one frame.
const MAX_CHUNKS: usize = 17;
const ETHERNET_HEADER: usize = libc::ETH_HLEN as usize;

pub(crate) struct XdpTx {
    sender: Sender,
    max_frame: usize,
    /// The lengths of the frames that are staged.
    staged: Vec<usize>,
}

impl XdpTx {
    pub(super) fn new(sender: Sender, layout: super::Layout) -> Self {
        let max_frame = layout.capacity() * if layout.multi_buffer { MAX_CHUNKS } else { 1 };
        Self { sender, max_frame, staged: Vec::new() }
    }

    /// The lengths of the frames that can be sent.
    pub(crate) fn lengths(&self) -> RangeInclusive<usize> {
        ETHERNET_HEADER..=self.max_frame
    }

    /// Sends `frames`, whose lengths must be allowed, and drains the ring.
    pub(crate) fn send<'a>(
        &mut self,
        frames: impl Iterator<Item = &'a [u8]>,
        sent: &mut Tally,
        drops: &Drops,
    ) {
        // Nothing can be taken back out of the ring, so a device that is down is given no more.
        let mut stalled = if self.sender.is_stalled() { self.flush(sent, drops) } else { None };
        for frame in frames {
            let mut staged = stalled.is_none() && self.sender.stage(frame);
            if !staged && stalled.is_none() {
                stalled = self.flush(sent, drops);
                staged = stalled.is_none() && self.sender.stage(frame);
            }
            if staged {
                self.staged.push(frame.len());
            } else {
                drops.add(stalled.map_or(DropReason::TxFull, drop_reason), 1);
            }
        }
        if !self.staged.is_empty() {
            self.flush(sent, drops);
        }
    }

    fn flush(&mut self, sent: &mut Tally, drops: &Drops) -> Option<Errno> {
        let flushed = self.sender.flush();
        // The kernel says how many frames it refused, not which. As a rule it is all or none.
        let refused = flushed.refused.min(self.staged.len());
        if refused > 0 {
            drops.add(DropReason::TxFailed, refused as u64);
        }
        for len in self.staged.drain(..).skip(refused) {
            sent.packets += 1;
            sent.bytes += len as u64;
        }
        flushed.stalled
    }
}

impl TxQueue for XdpTx {
    fn transmit(&mut self, packets: &mut [Box<Packet>], _: &mut Pool, drops: &Drops) -> Tally {
        let mut sent = Tally::default();
        let max_frame = self.max_frame;
        let frames = packets.iter().map(|packet| packet.bytes()).filter(|frame| {
            match frame.len() {
                ..ETHERNET_HEADER => drops.add(DropReason::Malformed, 1),
                len if len > max_frame => drops.add(DropReason::OverMtu, 1),
                _ => return true,
            }
            false
        });
        self.send(frames, &mut sent, drops);
        sent
    }
}
