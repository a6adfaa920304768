//! The way out: gathering packets by port, and doing the work that a port cannot.

use vswitch_packet::{Packet, Pool, coalesce, key};

use crate::dataplane::Snapshot;
use crate::{BATCH, Batch, DpPort, DropReason, Offloads, Port};

const ETHERNET_HEADER_LEN: usize = 14;
const VLAN_TAG_LEN: usize = 4;

/// One thread's packets that wait to be transmitted.
#[derive(Default)]
pub(crate) struct Egress {
    /// Which of a port's transmit queues this thread prefers.
    pub queue: usize,
    /// Whether some of what is waiting came out of a tunnel, which will have cut it into segments.
    pub decapsulated: bool,
    /// Indexed by [`DpPort`].
    pending: Vec<Batch>,
    touched: Vec<DpPort>,
    ready: Batch,
    waiting: usize,
}

impl Egress {
    /// Returns whether so much is waiting that it should be flushed now.
    #[inline]
    pub fn push(&mut self, port: DpPort, packet: Box<Packet>) -> bool {
        if self.pending.len() <= port.index() {
            self.pending.resize_with(port.index() + 1, Batch::new);
        }
        let pending = &mut self.pending[port.index()];
        if pending.is_empty() {
            self.touched.push(port);
        }
        pending.push(packet);
        self.waiting += 1;
        self.waiting >= 8 * BATCH
    }

    pub fn flush(&mut self, snapshot: &Snapshot, pool: &mut Pool) {
        while let Some(number) = self.touched.pop() {
            if let Some(port) = snapshot.port(number) {
                self.transmit(port, pool);
            }
            let leftovers = self.pending[number.index()].drain(..);
            leftovers.chain(self.ready.drain(..)).for_each(|packet| pool.recycle(packet));
        }
        (self.waiting, self.decapsulated) = (0, false);
    }

    fn transmit(&mut self, port: &Port, pool: &mut Pool) {
        let pending = &mut self.pending[port.number.index()];
        let transmitter = port.transmitter.read();
        if transmitter.queues.is_empty() {
            return port.drops.add(DropReason::TxFailed, pending.len() as u64);
        }
        let longest = port.mtu() as usize + ETHERNET_HEADER_LEN;
        for packet in pending.drain(..) {
            let result = match packet.wire_len() <= longest + vlan_bytes(&packet) {
                true => lower(packet, transmitter.offloads, pool, &mut self.ready),
                false => Err(DropReason::OverMtu),
            };
            result.unwrap_or_else(|reason| port.drops.add(reason, 1));
        }
        if self.decapsulated && transmitter.offloads.segmentation {
            coalesce(&mut self.ready, pool);
        }
        let queue = &transmitter.queues[self.queue % transmitter.queues.len()];
        port.sent.add(queue.lock().transmit(&mut self.ready, pool, &port.drops));
    }
}

/// The bytes of VLAN tags, which no MTU counts.
pub(crate) fn vlan_bytes(packet: &Packet) -> usize {
    let tagged = |tci| usize::from(packet.key.get(tci) != 0);
    let unparsed = [key::eth_type::VLAN, key::eth_type::QINQ]
        .contains(&(packet.key.get(key::ETH_TYPE) as u16));
    VLAN_TAG_LEN * (tagged(key::VLAN_TCI) + tagged(key::INNER_VLAN_TCI) + usize::from(unparsed))
}

/// Turns `packet` into frames that need no more than `offloads`.
#[inline]
pub(crate) fn lower(
    mut packet: Box<Packet>,
    offloads: Offloads,
    pool: &mut Pool,
    frames: &mut Batch,
) -> Result<(), DropReason> {
    let mut emit = |mut frame: Box<Packet>| {
        if !offloads.checksum {
            frame.finish_checksum();
        }
        frames.push(frame);
    };
    let result = if packet.fragment_size != 0 {
        packet.finish_checksum();
        packet.fragment(pool, emit).map_err(|_| DropReason::Malformed)
    } else if packet.offload.segment_size != 0 && !offloads.segmentation {
        packet.segment(pool, emit).map_err(|_| DropReason::Malformed)
    } else {
        emit(packet);
        return Ok(());
    };
    pool.recycle(packet);
    result
}
