//! Receiving from one queue's AF_XDP socket.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use vswitch_dataplane::{Batch, DropReason, Drops, RxQueue};
use vswitch_packet::Pool;

use super::socket::Receiver;
use crate::device::Health;
use crate::sys;

/// The kernel's `xdp_statistics`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Statistics {
    /// Both the frames that found no chunk and those that did not fit one.
    rx_dropped: u64,
    rx_invalid: u64,
    tx_invalid: u64,
    rx_ring_full: u64,
    fill_ring_empty: u64,
    tx_ring_empty: u64,
}

impl Statistics {
    pub(super) fn of(socket: impl AsFd) -> Self {
        sys::get_option(socket, libc::SOL_XDP, libc::XDP_STATISTICS).unwrap_or_default()
    }

    pub(super) fn lost(self) -> u64 {
        self.rx_dropped + self.rx_ring_full
    }
}

pub(super) struct XdpRx {
    receiver: Receiver,
    collected: Statistics,
    _lease: Arc<dyn Health>,
}

impl XdpRx {
    pub(super) fn new(receiver: Receiver, lease: Arc<impl Health + 'static>) -> Self {
        Self { collected: Statistics::of(&receiver), receiver, _lease: lease }
    }
}

impl RxQueue for XdpRx {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, _: &Drops) {
        self.receiver.receive(pool, |mut packet| {
            // A sender on this machine, or on its hypervisor, leaves checksums to hardware, and
            // AF_XDP does not say so.
            packet.detect_partial_checksum();
            batch.push(packet);
        });
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.receiver.as_fd()]
    }

    fn collect_drops(&mut self, drops: &Drops) {
        let now = Statistics::of(&self.receiver);
        let before = std::mem::replace(&mut self.collected, now);
        let new = |counter: fn(Statistics) -> u64| counter(now).saturating_sub(counter(before));
        let dropped = new(|it| it.rx_dropped);
        let starved = new(|it| it.fill_ring_empty).min(dropped);
        drops.add(DropReason::RxOverflow, starved + new(|it| it.rx_ring_full));
        drops.add(DropReason::RxTooLong, dropped - starved);
        drops.add(DropReason::TxFailed, new(|it| it.tx_invalid));
    }
}
