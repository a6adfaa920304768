//! The way out: gathering packets by port, and doing the work that a port cannot.

use vswitch_packet::{CannotSegment, Checksum, Packet, Pool, coalesce, key};

use super::Snapshot;
use crate::{BATCH, Batch, DpPort, DropReason, Offloads, Port, TxQueue};

const ETHERNET_HEADER_LEN: usize = 14;
const VLAN_TAG_LEN: usize = 4;
/// Enough for 64 KiB at the smallest segment size that Linux's TCP uses.
const MAX_SEGMENTS: usize = 1400;
/// Frames go so many at a time, so that segments neither pile up nor overrun a ring.
const FRAMES_PER_SEND: usize = 2 * BATCH;

/// One thread's packets that wait to be transmitted.
#[derive(Default)]
pub(crate) struct Egress {
    /// Which of a port's transmit queues they leave by.
    queue: usize,
    /// Whether some of what is waiting came out of a tunnel, which will have cut it into segments.
    pub decapsulated: bool,
    /// Indexed by [`DpPort`].
    pending: Vec<Batch>,
    touched: Vec<DpPort>,
    /// How many of those are known to have only one queue.
    without_choice: usize,
    /// The queues that hold packets that their devices had no room for.
    backlogged: Vec<(DpPort, usize)>,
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

    /// First sends what is waiting, if it would otherwise leave by the wrong queue.
    #[inline]
    pub fn choose_queue(&mut self, queue: usize, snapshot: &Snapshot, pool: &mut Pool) {
        if queue != self.queue {
            let mut ports =
                self.touched[self.without_choice..].iter().flat_map(|&it| snapshot.port(it));
            if ports.any(|port| port.transmitter.read().queues.len() > 1) {
                self.flush(snapshot, pool);
            }
            (self.queue, self.without_choice) = (queue, self.touched.len());
        }
    }

    pub fn flush(&mut self, snapshot: &Snapshot, pool: &mut Pool) {
        // A port that has just gone has no queue, like the one that stands for none.
        let port_of = |number| {
            let port = snapshot.port(number).or(snapshot.port(DpPort::NONE));
            port.expect("that port is never removed")
        };
        let mut backlogged = std::mem::take(&mut self.backlogged);
        while let Some(number) = self.touched.pop() {
            let mut pending = std::mem::take(&mut self.pending[number.index()]);
            let used = self.transmit(port_of(number), self.queue, &mut pending, pool);
            backlogged.retain(|&other| other != (number, used));
            pending.drain(..).for_each(|packet| pool.recycle(packet));
            self.pending[number.index()] = pending;
        }
        for (number, queue) in backlogged {
            self.transmit(port_of(number), queue, &mut Batch::new(), pool);
        }
        (self.waiting, self.without_choice, self.decapsulated) = (0, 0, false);
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    /// Whether the device of `port` could send at this moment.
    pub fn is_up(&self, port: &Port) -> bool {
        let transmitter = port.transmitter.read();
        let queue = self.queue.checked_rem(transmitter.queues.len());
        queue.is_some_and(|queue| transmitter.queues[queue].lock().is_up())
    }

    /// Returns the queue that `queue` has wrapped around to.
    fn transmit(
        &mut self,
        port: &Port,
        queue: usize,
        pending: &mut Batch,
        pool: &mut Pool,
    ) -> usize {
        let transmitter = port.transmitter.read();
        let Some(index) = queue.checked_rem(transmitter.queues.len()) else {
            port.drops.add(DropReason::TxFailed, pending.len() as u64);
            return 0;
        };
        let queue = &mut **transmitter.queues[index].lock();
        if pending.is_empty() {
            port.sent.add(queue.transmit(&mut [], pool, &port.drops));
        }
        self.hand_over(port, queue, transmitter.offloads, pending, pool);
        if queue.has_backlog() {
            self.backlogged.push((port.number, index));
        }
        index
    }

    fn hand_over(
        &mut self,
        port: &Port,
        queue: &mut dyn TxQueue,
        offloads: Offloads,
        pending: &mut Batch,
        pool: &mut Pool,
    ) {
        let longest = port.mtu() as usize + ETHERNET_HEADER_LEN;
        let is_ready =
            |packet: &Packet| packet.frame_len() <= longest && needs_no_lowering(packet, offloads);
        if !self.decapsulated && pending.iter().all(|packet| is_ready(packet)) {
            for instalment in pending.chunks_mut(FRAMES_PER_SEND) {
                port.sent.add(queue.transmit(instalment, pool, &port.drops));
            }
            return;
        }
        let mut packets = pending.drain(..);
        while let Some(packet) = packets.next() {
            let result = match packet.wire_len() <= longest + vlan_bytes(&packet) {
                true => lower(packet, offloads, pool, &mut self.ready),
                false => Err(DropReason::OverMtu),
            };
            result.unwrap_or_else(|reason| port.drops.add(reason, 1));
            if self.ready.len() >= FRAMES_PER_SEND || packets.len() == 0 {
                if self.decapsulated && offloads.segmentation {
                    coalesce(&mut self.ready, pool);
                }
                port.sent.add(queue.transmit(&mut self.ready, pool, &port.drops));
                self.ready.drain(..).for_each(|frame| pool.recycle(frame));
            }
        }
    }
}

/// The bytes of VLAN tags, which no MTU counts.
pub(crate) fn vlan_bytes(packet: &Packet) -> usize {
    let tagged = |tci| usize::from(packet.key.get(tci) != 0);
    let unparsed = [key::eth_type::VLAN, key::eth_type::QINQ]
        .contains(&(packet.key.get(key::ETH_TYPE) as u16));
    VLAN_TAG_LEN * (tagged(key::VLAN_TCI) + tagged(key::INNER_VLAN_TCI) + usize::from(unparsed))
}

/// Whether a port with `offloads` takes `packet` as it is.
#[inline]
fn needs_no_lowering(packet: &Packet, offloads: Offloads) -> bool {
    let is_unfinished = matches!(packet.offload.checksum, Checksum::Partial { .. });
    !must_be_cut(packet, offloads) && (offloads.checksum || !is_unfinished)
}

#[inline]
pub(crate) fn must_be_cut(packet: &Packet, offloads: Offloads) -> bool {
    let device_cuts_it = || {
        offloads.segmentation
            && packet.suits_segmentation_offload()
            && !has_too_many_segments(packet)
    };
    packet.fragment_size != 0 || packet.offload.segment_size != 0 && !device_cuts_it()
}

fn has_too_many_segments(packet: &Packet) -> bool {
    let segment_size = usize::from(packet.offload.segment_size);
    segment_size != 0 && packet.frame_len() > segment_size * MAX_SEGMENTS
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
    if !must_be_cut(&packet, offloads) {
        emit(packet);
        return Ok(());
    }
    let result = if has_too_many_segments(&packet) {
        Err(CannotSegment)
    } else if packet.fragment_size != 0 {
        packet.finish_checksum();
        packet.fragment(pool, emit)
    } else {
        packet.segment(pool, emit)
    };
    pool.recycle(packet);
    result.map_err(|CannotSegment| DropReason::BadOffload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_of_absurdly_many_segments_is_refused_before_it_is_cut() {
        let (mut pool, mut frames) = (Pool::default(), Batch::new());
        let mut packet = pool.take(60_000);
        packet.offload.segment_size = 1;
        let offloads = Offloads { checksum: true, segmentation: true };
        assert_eq!(lower(packet, offloads, &mut pool, &mut frames), Err(DropReason::BadOffload));
    }
}
