//! Receiving tunnelled frames from the kernel's own tunnel device.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use vswitch_dataplane::shortcut::Entrance;
use vswitch_dataplane::{BATCH, Batch, DropReason, Drops, RxQueue};
use vswitch_packet::Pool;
use vswitch_packet::key::{PKT_MARK, TUN_GBP};
use vswitch_packet::tunnel::Kind;
use vswitch_packet::undescribed::{self, Pieces};

use crate::bpf::{Arrival, Arrivals};
use crate::handles::{decode_position, encode_position};
use crate::io::link_probe::LinkProbe;

pub(super) struct DeviceReceiver {
    kind: Kind,
    arrivals: Arrivals,
    device: LinkProbe,
    taken: u64,
    has_more: bool,
}

impl DeviceReceiver {
    pub fn new(kind: Kind, arrivals: Arrivals, device: LinkProbe) -> Self {
        Self { kind, arrivals, device, taken: 0, has_more: false }
    }
}

impl RxQueue for DeviceReceiver {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, drops: &Drops) {
        self.arrivals.gate.set_done(self.taken);
        self.has_more = (0..BATCH).all(|_| {
            let read =
                self.arrivals.next(|arrival, frame| unpack(self.kind, arrival, frame, pool, batch));
            read.and_then(Result::err).into_iter().for_each(|reason| drops.add(reason, 1));
            self.taken += u64::from(read.is_some());
            read.is_some()
        });
    }

    fn has_backlog(&self) -> bool {
        self.has_more
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.arrivals.as_fd()]
    }

    fn entrance(&self) -> Option<Entrance> {
        self.arrivals.gate.entrance()
    }

    fn collect_drops(&mut self, drops: &Drops) {
        drops.add(DropReason::RxOverflow, self.arrivals.gate.take_lost());
    }

    fn position(&mut self) -> Vec<u8> {
        encode_position(&self.taken)
    }

    fn seek(&mut self, position: &[u8]) -> io::Result<()> {
        self.arrivals.gate.forget_losses();
        decode_position(position).map(|taken| self.taken = taken)
    }
}

/// A device that is down leaves its UDP port free, as a closed socket does.
impl Drop for DeviceReceiver {
    fn drop(&mut self) {
        if self.arrivals.gate.close() {
            self.device.set_down();
        }
    }
}

fn unpack(
    kind: Kind,
    arrival: &Arrival,
    frame: Option<&[u8]>,
    pool: &mut Pool,
    batch: &mut Batch,
) -> Result<(), DropReason> {
    let frame =
        frame.filter(|frame| frame.len() <= Pool::MAX_FRAME).ok_or(DropReason::RxTooLong)?;
    let mut packet = pool.copy_in(frame);
    if arrival.tag != [0; 4] {
        packet.restore_vlan_tag(arrival.tag).map_err(|_| DropReason::RxTooLong)?;
    }
    packet.key.set(PKT_MARK, arrival.mark.into());
    // A VXLAN device reports the group policy in the place of options.
    let (options, policy) = match (kind, arrival.options()) {
        (Kind::Geneve, options) => (options, None),
        (_, policy) => (&[][..], policy.first_chunk().copied().map(u32::from_ne_bytes)),
    };
    arrival.tunnel.describe(&mut packet, options);
    packet.key.set(TUN_GBP, policy.unwrap_or(0).into());
    if arrival.gso_size == 0 {
        packet.detect_partial_checksum();
        batch.push(packet);
        return Ok(());
    }
    let pieces = Pieces::Segments(arrival.gso_size as u16);
    undescribed::restore(packet, pieces, pool, |it| batch.push(it))
        .map_err(|_| DropReason::BadOffload)
}
