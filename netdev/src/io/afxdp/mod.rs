//! AF_XDP ports: a socket on every queue of a device.

mod ring;
mod rx;
mod socket;
mod tx;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use socket2::Socket;
use vswitch_dataplane::PortIo;

use self::rx::XdpRx;
use self::socket::{Layout, Receiver};
pub(crate) use self::tx::XdpTx;
use super::packet_socket;
use crate::bpf::Redirect;
use crate::device::{Claim, Health, Opened};
use crate::error::{During, Error};
use crate::handles::Handles;
use crate::host::ethtool::{self, Features, Queues, Rings};
use crate::host::{Link, LinkKind};
use crate::sys;

const KIB: u32 = 1024;
/// What a frame has beyond its MTU: an Ethernet header and two VLAN tags.
const LINK_HEADERS: u32 = 22;
/// The most chunks that a queue gets each way, however long the driver's rings are.
const MAX_CHUNKS: u32 = 8192;
/// The kernel frees a closed socket's queue from a work queue, after several RCU grace periods.
const QUEUE_RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const NATIVE_LINK: &str = "native XDP program";
const GENERIC_LINK: &str = "generic XDP program";

/// `turn_off` turns offloads off. That can reset a NIC, so it is called only once no other program
/// is in the way.
pub(crate) fn open(
    link: &Link,
    claim: Claim,
    turn_off: impl FnOnce(Features) -> Result<(), Error>,
    handles: &Handles,
) -> Result<Opened, Error> {
    let queues = ethtool::queues(&link.name);
    let layout = layout(link.mtu, queues.rx, ethtool::rings(&link.name).unwrap_or_default());
    if !has_multi_buffer()? && layout.multi_buffer {
        return Err(Error::MtuTooLargeForXdp { mtu: link.mtu, most: largest_mtu(layout) });
    }
    let promiscuity = link.filters_addresses().then(|| promiscuity(link)).transpose()?;
    let mut program = (!handles.are_inherited()).then(Redirect::load).transpose()?;
    let (attached, native) = match &program {
        Some(program) => attach(program, link, turn_off)?,
        None => inherit_program(handles).during("take over the XDP program")?,
    };
    handles.hold(if native.is_ok() { NATIVE_LINK } else { GENERIC_LINK }, &attached);

    let (mut io, mut receivers, spoiled) = (PortIo::default(), Vec::new(), Arc::default());
    for queue in 0..queues.rx {
        let (receiver, sender) = socket::bind(
            (link.index, queue),
            layout,
            native.is_ok(),
            QUEUE_RELEASE_TIMEOUT,
            handles,
        )?;
        program.iter_mut().try_for_each(|program| program.steer(queue, receiver.as_fd()))?;
        receivers.push(receiver);
        if queue < queues.tx {
            io.tx.push(Box::new(XdpTx::new(sender, layout, link.index, Arc::clone(&spoiled))?));
        }
    }
    let method = describe(&receivers, native.is_ok());
    let sockets = receivers.iter().map(|receiver| receiver.as_fd().try_clone_to_owned());
    let lease = Arc::new(Lease {
        max_mtu: if layout.multi_buffer { u32::MAX } else { largest_mtu(layout) },
        queues,
        is_native: native.is_ok(),
        spoiled,
        sockets: sockets.collect::<io::Result<_>>().during("open an AF_XDP socket")?,
        _program: attached,
        _promiscuity: promiscuity,
        _claim: claim,
    });
    for receiver in receivers {
        io.rx.push(Box::new(XdpRx::new(receiver, Arc::clone(&lease))));
    }
    let shortcoming = native.err().map(|cause| explain_generic_mode(link, &cause));
    Ok(Opened { io, method, shortcoming, health: Some(Arc::downgrade(&lease) as _), gate: None })
}

/// Also returns the driver's refusal, if the program runs in generic mode.
fn attach(
    program: &Redirect,
    link: &Link,
    turn_off: impl FnOnce(Features) -> Result<(), Error>,
) -> Result<(OwnedFd, io::Result<()>), Error> {
    let native = program.attach_native(link.index)?;
    // A driver that runs the program joins no frames. One that has refused may do so for LRO.
    turn_off(if native.is_ok() { Features::TAG_STRIPPING } else { Features::all() })?;
    let active = ethtool::active_features(&link.name).unwrap_or_default();
    if link.kind == LinkKind::Nic && active.intersects(Features::TAG_STRIPPING) {
        return Err(Error::StripsTags);
    }
    match if native.is_ok() { native } else { program.attach_native(link.index)? } {
        Ok(attached) => Ok((attached, Ok(()))),
        Err(refusal) => Ok((program.attach_generic(link.index)?, Err(refusal))),
    }
}

fn inherit_program(handles: &Handles) -> io::Result<(OwnedFd, io::Result<()>)> {
    let (name, native) = match handles.lack(NATIVE_LINK) {
        true => (GENERIC_LINK, Err(io::Error::other("to an earlier daemon"))),
        false => (NATIVE_LINK, Ok(())),
    };
    Ok((handles.take(name)?.expect("the port is inherited"), native))
}

/// A transmitter for a few frames, which needs no program on the device. It never waits.
pub(crate) fn open_tx_only(link: &Link) -> Result<XdpTx, Error> {
    let multi_buffer = has_multi_buffer()?;
    let layout = Layout { chunk_size: 4 * KIB, rx_chunks: 1, tx_chunks: 64, multi_buffer };
    let (_, sender) =
        socket::bind((link.index, 0), layout, false, Duration::ZERO, &Handles::default())?;
    XdpTx::new(sender, layout, link.index, Arc::default())
}

/// Whether a frame may span chunks, as it may from Linux 6.6 on.
fn has_multi_buffer() -> Result<bool, Error> {
    match socket::new_socket() {
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Err(Error::NoAfXdp),
        socket => {
            // The kernel checks the flags before it looks for the device.
            let socket = socket.during("open an AF_XDP socket")?;
            Ok(sys::bind_to_queue(socket, 0, 0, libc::XDP_USE_SG) != Err(Errno::EINVAL))
        }
    }
}

fn promiscuity(link: &Link) -> Result<Socket, Error> {
    let hold = |socket| packet_socket::hold_promiscuous(&socket, link.index).map(|()| socket);
    packet_socket::open().and_then(hold).during("make the device promiscuous")
}

/// The largest MTU whose frames fit one chunk.
fn largest_mtu(layout: Layout) -> u32 {
    layout.capacity() as u32 - LINK_HEADERS
}

/// Shares about 5 MiB among the queues, down to the least that absorbs a burst. A zero-copy driver
/// fills its own rings with our chunks, so a queue has as many again as they hold.
fn layout(mtu: u32, queues: u32, driver: Rings) -> Layout {
    let small = Layout { chunk_size: 2 * KIB, rx_chunks: 0, tx_chunks: 0, multi_buffer: false };
    let chunk_size = if mtu > largest_mtu(small) { 4 * KIB } else { small.chunk_size };
    let rx_bytes = (4096 * KIB / queues.next_power_of_two()).max(512 * KIB);
    let tx_bytes = (rx_bytes / 4).max(256 * KIB);
    let chunks = |bytes: u32, ring: u32| {
        (bytes / chunk_size).max(2 * ring.min(MAX_CHUNKS / 2)).next_power_of_two()
    };
    Layout {
        chunk_size,
        rx_chunks: chunks(rx_bytes, driver.rx),
        tx_chunks: chunks(tx_bytes, driver.tx),
        multi_buffer: mtu > largest_mtu(Layout { chunk_size, ..small }),
    }
}

fn describe(receivers: &[Receiver], is_native: bool) -> String {
    let mode = match (receivers.iter().all(Receiver::is_zero_copy), is_native) {
        (true, _) => "zero-copy",
        (false, true) => "native",
        (false, false) => "generic",
    };
    match receivers.len() {
        1 => format!("afxdp ({mode}, 1 queue)"),
        queues => format!("afxdp ({mode}, {queues} queues)"),
    }
}

/// The kernel gives only a number for a driver's refusal.
fn explain_generic_mode(link: &Link, cause: &io::Error) -> String {
    let hint = match link.kind {
        LinkKind::Veth => {
            "the peer's large frames are lost; give it no more queues than this end, or a smaller MTU"
        }
        _ => "the driver has no XDP, or none at this MTU or number of queues",
    };
    format!("XDP runs in the slow generic mode, since native mode was refused ({cause}): {hint}")
}

/// What the port holds of its device until its last receive queue is dropped.
struct Lease {
    max_mtu: u32,
    queues: Queues,
    is_native: bool,
    spoiled: Arc<AtomicBool>,
    sockets: Vec<OwnedFd>,
    _program: OwnedFd,
    _promiscuity: Option<Socket>,
    _claim: Claim,
}

impl Health for Lease {
    fn suits(&self, link: &Link) -> bool {
        link.mtu <= self.max_mtu && !self.spoiled.load(Ordering::Relaxed)
    }

    fn has_every_queue(&self, link: &Link) -> bool {
        ethtool::queues(&link.name) == self.queues
    }

    fn counted_drops(&self) -> u64 {
        // In generic mode the driver is done with a frame before a socket can refuse it.
        let sockets = self.sockets.iter().filter(|_| self.is_native);
        sockets.map(|socket| rx::Statistics::of(socket).lost()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn up_to_eight_queues_of_a_veth_take_at_most_six_mebibytes() {
        for (mtu, queues) in [1500, 9000].into_iter().flat_map(|mtu| (1..=8).map(move |n| (mtu, n)))
        {
            let layout = layout(mtu, queues, Rings::default());
            let bytes = queues * (layout.rx_chunks + layout.tx_chunks) * layout.chunk_size;
            assert!(bytes <= 6 << 20, "{bytes} bytes for {queues} queues at MTU {mtu}");
        }
    }

    #[test]
    fn each_queue_can_fill_the_drivers_rings_twice() {
        let layout = layout(1500, 64, Rings { rx: 2048, tx: 500 });
        assert_eq!((layout.rx_chunks, layout.tx_chunks), (4096, 1024));
    }

    #[test]
    fn only_frames_beyond_a_page_span_chunks() {
        let shape = |mtu| layout(mtu, 1, Rings::default());
        let shapes = [1770, 1771, 3818, 3819].map(shape).map(|it| (it.chunk_size, it.multi_buffer));
        assert_eq!(shapes, [(2048, false), (4096, false), (4096, false), (4096, true)]);
    }
}
