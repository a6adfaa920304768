//! Transmitting through an AF_XDP socket, and accounting for every frame.
//!
//! There is no qdisc on this path, and a pod sends far faster than a NIC, so frames that find the
//! device full wait in a backlog. Nothing can be taken back out of the ring, so it gets a few frames
//! at a time, and they count as sent once the device has them.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use vswitch_dataplane::{DropReason, Drops, Tally, TxQueue};
use vswitch_packet::{Packet, Pool};

use super::socket::{Layout, Sender};
use crate::error::{During, Error};
use crate::handles::{decode_position, encode_position};
use crate::io::link_probe::LinkProbe;

/// The most chunks that the kernel joins into one frame.
const MAX_CHUNKS: usize = 17;
const ETHERNET_HEADER: usize = libc::ETH_HLEN as usize;
const MAX_FRAMES_IN_RING: usize = 64;
/// Room for the largest window that Linux's TCP sends by default.
const MAX_BACKLOG_FRAMES: usize = 4096;
const MAX_BACKLOG_BYTES: usize = 6 << 20;

pub(crate) struct XdpTx {
    sender: Sender,
    probe: LinkProbe,
    max_frame: usize,
    /// The lengths of the frames that are staged, or in the ring.
    unsent: Vec<usize>,
    backlog: VecDeque<Box<[u8]>>,
    backlog_bytes: usize,
    /// Set when the device went down with frames in the ring. They would leave whenever it is next
    /// used, so the socket is not used again.
    spoiled: Arc<AtomicBool>,
}

impl XdpTx {
    pub(super) fn new(
        sender: Sender,
        layout: Layout,
        index: u32,
        spoiled: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let max_frame = layout.capacity() * if layout.multi_buffer { MAX_CHUNKS } else { 1 };
        let (unsent, backlog, backlog_bytes) = Default::default();
        let probe = LinkProbe::open(index).during("open a socket")?;
        Ok(Self { sender, probe, max_frame, unsent, backlog, backlog_bytes, spoiled })
    }

    pub(crate) fn needs_reopening(&self) -> bool {
        self.spoiled.load(Ordering::Relaxed)
    }

    fn stage(sender: &mut Sender, unsent: &mut Vec<usize>, frame: &[u8]) -> bool {
        let staged = unsent.len() < MAX_FRAMES_IN_RING && sender.stage(frame);
        unsent.extend(staged.then_some(frame.len()));
        staged
    }

    fn hold_back(&mut self, frame: &[u8], drops: &Drops) {
        if self.backlog.len() == MAX_BACKLOG_FRAMES || self.backlog_bytes > MAX_BACKLOG_BYTES {
            return drops.add(DropReason::TxFull, 1);
        }
        self.backlog_bytes += frame.len();
        self.backlog.push_back(frame.into());
    }

    /// Sends the ring's frames, and then the backlog's, for as long as the device takes them.
    fn drain(&mut self, sent: &mut Tally, drops: &Drops) {
        while self.flush(sent, drops) && !self.backlog.is_empty() {
            let Self { sender, unsent, backlog, .. } = self;
            while let Some(frame) = backlog.pop_front_if(|it| Self::stage(sender, unsent, it)) {
                self.backlog_bytes -= frame.len();
            }
            if unsent.is_empty() {
                break;
            }
        }
    }

    /// Returns whether the ring is now empty.
    fn flush(&mut self, sent: &mut Tally, drops: &Drops) -> bool {
        let flushed = self.sender.flush();
        // The kernel says how many frames it refused, not which. As a rule it is all or none.
        let refused = self.unsent.drain(..flushed.refused.min(self.unsent.len())).count();
        if refused > 0 {
            let is_running = self.probe.is_running();
            let reason = if is_running { DropReason::TxRefused } else { DropReason::TxFailed };
            drops.add(reason, refused as u64);
        }
        match flushed.stalled {
            None => {
                sent.packets += self.unsent.len() as u64;
                sent.bytes += self.unsent.drain(..).sum::<usize>() as u64;
            }
            Some(Errno::ENETDOWN | Errno::ENXIO) => self.abandon(0, drops),
            Some(_) => {}
        }
        flushed.stalled.is_none()
    }

    /// Drops all that waits for a device that is down, and `more`.
    #[cold]
    fn abandon(&mut self, more: usize, drops: &Drops) {
        self.spoiled.fetch_or(!self.unsent.is_empty(), Ordering::Relaxed);
        let waiting = self.unsent.drain(..).count() + self.backlog.drain(..).count();
        self.backlog_bytes = 0;
        drops.add(DropReason::TxFailed, (waiting + more) as u64);
    }
}

impl TxQueue for XdpTx {
    fn transmit(&mut self, packets: &mut [Box<Packet>], _: &mut Pool, drops: &Drops) -> Tally {
        let mut sent = Tally::default();
        if self.needs_reopening() || !self.probe.is_enabled() {
            self.abandon(packets.len(), drops);
            return sent;
        }
        let mut must_wait = self.has_backlog();
        for frame in packets.iter().map(|packet| packet.bytes()) {
            match frame.len() {
                ..ETHERNET_HEADER => drops.add(DropReason::Malformed, 1),
                len if len > self.max_frame => drops.add(DropReason::OverMtu, 1),
                _ if !must_wait && Self::stage(&mut self.sender, &mut self.unsent, frame) => {}
                _ => {
                    must_wait = true;
                    self.hold_back(frame, drops);
                }
            }
        }
        self.drain(&mut sent, drops);
        sent
    }

    fn has_backlog(&self) -> bool {
        !self.unsent.is_empty() || !self.backlog.is_empty()
    }

    fn is_up(&mut self) -> bool {
        self.probe.is_running()
    }

    fn position(&mut self) -> Vec<u8> {
        encode_position(&(self.sender.position(), &self.unsent, &self.backlog))
    }

    fn seek(&mut self, position: &[u8]) -> io::Result<()> {
        let of_sender;
        (of_sender, self.unsent, self.backlog) = decode_position(position)?;
        self.sender.seek(of_sender);
        self.backlog_bytes = self.backlog.iter().map(|frame| frame.len()).sum();
        Ok(())
    }
}
