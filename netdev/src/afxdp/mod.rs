//! AF_XDP ports: a socket on every queue of a device.

mod program;
mod socket;
mod tx;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use socket2::{Domain, Socket, Type};
use vswitch_dataplane::{Batch, DropReason, Drops, PortIo, RxQueue};
use vswitch_packet::Pool;
use xsk_rs::socket::XdpStatistics;

use self::program::Program;
use self::socket::{Layout, Receiver};
pub(crate) use self::tx::XdpTx;
use crate::claim::Claim;
use crate::error::Error;
use crate::host::{Link, LinkKind};
use crate::ports::Opened;
use crate::{afpacket, ethtool};

const KIB: u32 = 1024;
/// What a frame has beyond its MTU: an Ethernet header and two VLAN tags.
const LINK_HEADERS: u32 = 22;
const TX_ONLY: Layout =
    Layout { chunk_size: 2 * KIB, rx_chunks: 1, tx_chunks: 256, multi_buffer: false };
/// The largest MTU whose frames fit a small chunk.
const ORDINARY_MTU: u32 = TX_ONLY.capacity() as u32 - LINK_HEADERS;

pub(crate) fn is_available() -> bool {
    let socket = Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None);
    socket.err().and_then(|error| error.raw_os_error()) != Some(libc::EAFNOSUPPORT)
}

pub(crate) fn open(link: &Link, claim: Claim) -> Result<Opened, Error> {
    if !is_available() {
        return Err(Error::NoAfXdp);
    }
    let queues = ethtool::queues(&link.name);
    let layout = layout(link.mtu, queues.rx);
    let promiscuity = link.filters_addresses().then(|| afpacket::promiscuity(link)).transpose()?;
    let mut program = Program::attach(link.index)?;
    let mut io = PortIo::default();
    let mut receivers = Vec::new();
    for queue in 0..queues.rx {
        let (receiver, sender) = socket::bind(&link.name, queue, layout, program.native)?;
        program.steer(queue, receiver.as_fd())?;
        receivers.push(receiver);
        if queue < queues.tx {
            io.tx.push(Box::new(XdpTx::new(sender, layout)));
        }
    }
    if link.kind == LinkKind::Nic
        && let Err(error) = ethtool::keep_vlan_tags(&link.name)
    {
        tracing::warn!("{}: VLAN tags will be lost, as rxvlan stays on: {error}", link.name);
    }
    let method = describe(&receivers, &program);
    let lease = Arc::new(Lease { _program: program, _promiscuity: promiscuity, _claim: claim });
    for receiver in receivers {
        io.rx.push(Box::new(XdpRx {
            receiver,
            partial_checksums: link.kind != LinkKind::Nic,
            collected: XdpStatistics::default(),
            _lease: Arc::clone(&lease),
        }));
    }
    let suits: fn(&Link) -> bool =
        if layout.multi_buffer { |_| true } else { |link| link.mtu <= ORDINARY_MTU };
    Ok(Opened { io, method, suits })
}

/// A transmitter for ordinary frames, which needs no program on the device.
pub(crate) fn open_tx_only(link: &Link) -> Result<XdpTx, Error> {
    let (_, sender) = socket::bind(&link.name, 0, TX_ONLY, false)?;
    Ok(XdpTx::new(sender, TX_ONLY))
}

/// Shares about 5 MiB among the queues, down to the least that absorbs a burst.
fn layout(mtu: u32, queues: u32) -> Layout {
    let multi_buffer = mtu > ORDINARY_MTU;
    let chunk_size = if multi_buffer { 4 * KIB } else { 2 * KIB };
    let rx_bytes = (4096 * KIB / queues.next_power_of_two()).max(512 * KIB);
    let tx_bytes = (rx_bytes / 4).max(256 * KIB);
    let (rx_chunks, tx_chunks) = (rx_bytes / chunk_size, tx_bytes / chunk_size);
    Layout { chunk_size, rx_chunks, tx_chunks, multi_buffer }
}

fn describe(receivers: &[Receiver], program: &Program) -> String {
    let mode = match (receivers.iter().all(Receiver::is_zero_copy), program.native) {
        (true, _) => "zero-copy",
        (false, true) => "native",
        (false, false) => "generic",
    };
    match receivers.len() {
        1 => format!("afxdp ({mode}, 1 queue)"),
        queues => format!("afxdp ({mode}, {queues} queues)"),
    }
}

/// What the port holds of its device until its last receive queue is dropped.
struct Lease {
    _program: Program,
    _promiscuity: Option<Socket>,
    _claim: Claim,
}

struct XdpRx {
    receiver: Receiver,
    /// A sender on this machine leaves checksums to hardware, and AF_XDP does not say so.
    partial_checksums: bool,
    collected: XdpStatistics,
    _lease: Arc<Lease>,
}

impl RxQueue for XdpRx {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, _: &Drops) {
        self.receiver.receive(pool, |mut packet| {
            if self.partial_checksums {
                packet.detect_partial_checksum();
            }
            batch.push(packet);
        });
    }

    fn readiness(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }

    fn collect_drops(&mut self, drops: &Drops) {
        let Ok(now) = self.receiver.statistics() else { return };
        let new = |counter: fn(&XdpStatistics) -> u64| counter(&now) - counter(&self.collected);
        // One counter has both the frames that found no chunk and those that did not fit one.
        let dropped = new(XdpStatistics::rx_dropped);
        let starved = new(XdpStatistics::rx_fill_ring_empty_descs).min(dropped);
        drops.add(DropReason::RxOverflow, starved + new(XdpStatistics::rx_ring_full));
        drops.add(DropReason::RxTooLong, dropped - starved);
        drops.add(DropReason::TxFailed, new(XdpStatistics::tx_invalid_descs));
        self.collected = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn up_to_eight_queues_take_at_most_six_mebibytes() {
        for (mtu, queues) in [1500, 9000].into_iter().flat_map(|mtu| (1..=8).map(move |n| (mtu, n)))
        {
            let layout = layout(mtu, queues);
            let bytes = queues * (layout.rx_chunks + layout.tx_chunks) * layout.chunk_size;
            assert!(bytes <= 6 << 20, "{bytes} bytes for {queues} queues at MTU {mtu}");
        }
    }
}
