//! AF_PACKET ports, which work on any Ethernet device, and leave its offloads on.
//!
//! A virtio-net header in front of each frame carries its offload state, so 64 KiB of TCP crosses
//! the switch as one frame, copied once in and once out. Frames pass the device's qdisc, and tcpdump
//! sees them.

mod queue;
mod ring;
mod rx;
mod tx;

use std::io;
use std::sync::Arc;

use vswitch_dataplane::{Offloads, PortIo, RxQueue};

use self::rx::{Method, Tap};
use self::tx::PacketTx;
use super::packet_socket;
use crate::bpf::steering::Steering;
use crate::bpf::{Selection, Shortcut};
use crate::device::{Claim, Opened};
use crate::error::{During, Error};
use crate::handles::Handles;
use crate::host::Link;

const ACTION: &str = "open a packet socket";

/// Room for a full TCP window of large frames. The kernel doubles it, and uses only what it needs.
const SOCKET_BUFFER: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role<'a> {
    /// Somebody else's device.
    Existing,
    /// The same, with tc filters on its way in. Its frames are taken as they leave these ifb devices.
    Filtered(&'a [u32]),
    /// The switch's end of an internal port, where frames carry marks.
    Internal,
}

/// Fails if the kernel would refuse a port's filters for their use of `shortcut`.
pub(crate) fn try_filters(shortcut: &Shortcut) -> io::Result<()> {
    let socket = packet_socket::open()?;
    Steering::attach([&socket; 2], Selection::default(), Some(shortcut), &Handles::default())
        .map(drop)
}

/// With `shortcut`, which is not for [`Role::Filtered`], the result has a gate to open.
pub(crate) fn open(
    link: &Link,
    claim: Claim,
    role: Role,
    shortcut: Option<&Shortcut>,
    handles: &Handles,
) -> Result<Opened, Error> {
    let selection = Selection { wants_marks: role == Role::Internal, ..Selection::default() };
    let taps = match role {
        Role::Existing | Role::Internal => vec![Tap { index: link.index, selection }],
        Role::Filtered(shapers) => {
            let selection = Selection { only_from: Some(link.index), ..selection };
            shapers.iter().map(|&index| Tap { index, selection }).collect()
        }
    };
    let (claim, mut shortcoming, mut gate) = (Arc::new(claim), None, None);
    let mut rx: Vec<Box<dyn RxQueue>> = Vec::new();
    for tap in taps {
        let (queue, method) =
            rx::open(tap, Arc::clone(&claim), shortcut, handles).during(ACTION)?;
        rx.push(queue);
        match method {
            Method::Steered(own) => gate = shortcut.and(Some(own)),
            Method::Queued(cause) => {
                shortcoming = Some(format!(
                    "small frames are slow, and large ones may be lost, since no BPF filter can be \
                     loaded: {cause}; grant CAP_BPF"
                ));
            }
        }
    }
    let tx = PacketTx::open(link, role == Role::Internal, handles).during(ACTION)?;
    if link.filters_addresses() && !handles.are_inherited() {
        packet_socket::hold_promiscuous(tx.socket(), link.index)
            .during("make the device promiscuous")?;
    }
    let method = match (role, &shortcoming) {
        (Role::Filtered(_), _) => "af_packet (behind tc)",
        (_, Some(_)) => "af_packet (no ring)",
        (_, None) => "af_packet",
    };
    let offloads = Offloads { checksum: true, segmentation: true };
    let io = PortIo { rx, tx: vec![Box::new(tx)], offloads };
    Ok(Opened { io, method: method.into(), shortcoming, health: None, gate })
}
