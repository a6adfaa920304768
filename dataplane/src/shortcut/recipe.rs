//! What a slot does to the packets of its flow.

use bytemuck::{Pod, Zeroable};
use vswitch_packet::key::ip_proto;
use vswitch_packet::{Key, Packet, checksum};

use super::headers::{Flow, Headers, TCP_FLAGS_SHIFT, TOS_SHIFT, TTL_SHIFT, Tunnel};

/// FIN, SYN, RST and ACK. Segments with any but the last are for conntrack and `fin_timeout` to see.
const TCP_CONTROL: u64 = 0x17 << TCP_FLAGS_SHIFT;
const TCP_ACK: u64 = 0x10 << TCP_FLAGS_SHIFT;

/// How the kernel sends a frame out of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The index of the device.
    pub device: u32,
    pub way: Way,
    pub mtu: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Way {
    /// Through the device, as the host would send it.
    Plain,
    /// The same with a copy, which tells whether the device's qdisc has taken it.
    Checked,
    /// With its mark, past the filter that keeps the host from sending there.
    Internal,
    /// With its mark and outer headers.
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Recipe {
    pub before: Flow,
    pub(super) after: Flow,
    /// A packet must have these details, where the mask says so. The change is by exclusive or.
    details: u64,
    details_mask: u64,
    pub(super) details_change: u64,
    mark_before: u32,
    pub(super) mark_after: u32,
    pub(super) device: u32,
    /// The greatest [`Headers::wire_len`] that qualifies.
    pub longest: u32,
    /// What the rewrite adds to the sums of the IPv4 header, the pseudo-header and the ports.
    pub(super) sum_changes: [[u8; 2]; 3],
    way: u8,
    changes: u8,
    /// With [`Way::Tunnel`] the one that packets go into, and otherwise any that they must come from.
    tunnel: Tunnel,
}

impl Recipe {
    const NEW_MACS: u8 = 1;
    const NEW_IP: u8 = 2;
    const NEW_TAG: u8 = 4;

    /// Repeats what made `result` of a packet with the headers `before`. `mask` has the bits of the key
    /// that were read or written on the way.
    pub fn new(
        before: &Headers,
        result: &Packet,
        mask: &Key,
        exit: Exit,
        longest: usize,
    ) -> Option<Self> {
        let after = Headers::of_inner(result)?;
        let (old, new) = (before.flow, after.flow);
        let is_tcp = old.protocol == ip_proto::TCP;
        if is_tcp && before.details & TCP_CONTROL != TCP_ACK
            || !old.has_ports() && old.ports != new.ports
        {
            return None;
        }
        let (tunnel, mark_after) = match exit.way {
            Way::Tunnel if before.tunnel != Tunnel::default() => return None,
            Way::Tunnel => (Tunnel::leaving(result)?, after.mark),
            Way::Internal => (before.tunnel, after.mark),
            Way::Plain | Way::Checked => (before.tunnel, 0),
        };
        let details_change = before.details ^ after.details;
        let has_new_ip =
            (old.addresses, old.ports, 0) != (new.addresses, new.ports, details_change);
        Some(Self {
            before: old,
            after: Flow { queue: result.queue, ..new },
            details: before.details,
            details_mask: Headers::details_of(mask) | if is_tcp { TCP_CONTROL } else { 0 },
            details_change,
            mark_before: before.mark,
            mark_after,
            device: exit.device,
            longest: longest.try_into().unwrap_or(u32::MAX),
            sum_changes: sum_changes(before, &after),
            way: exit.way as u8,
            changes: (u8::from(old.macs != new.macs) * Self::NEW_MACS)
                | (u8::from(has_new_ip) * Self::NEW_IP)
                | (u8::from(old.tag != new.tag) * Self::NEW_TAG),
            tunnel,
        })
    }

    /// The headers of a packet that it is for.
    pub fn witness(&self) -> Headers {
        let tunnel = if self.way == Way::Tunnel as u8 { Tunnel::default() } else { self.tunnel };
        let Self { before: flow, details, mark_before: mark, .. } = *self;
        Headers { flow, details, mark, tunnel, wire_len: 0 }
    }

    /// The bytes of the tag that its packets leave with.
    pub fn tag_len_after(&self) -> usize {
        self.after.tag_len()
    }

    /// Whether `newer` takes every packet that this does, and does the same to it.
    pub fn is_implied_by(&self, newer: &Self) -> bool {
        let (details_mask, longest) = (self.details_mask, self.longest);
        newer.details_mask & !details_mask == 0
            && newer.longest >= longest
            && *self == Self { details_mask, longest, ..*newer }
    }

    /// Whether it takes a packet of its flow that has these headers.
    pub fn admits(&self, headers: &Headers) -> bool {
        (headers.details ^ self.details) & self.details_mask == 0
            && (headers.mark, headers.tunnel) == (self.mark_before, self.witness().tunnel)
            && headers.wire_len <= self.longest as usize
    }
}

fn sum_changes(before: &Headers, after: &Headers) -> [[u8; 2]; 3] {
    let sums = |Headers { flow, details, .. }: &Headers| {
        let addresses = checksum::sum(&flow.addresses);
        let control = (details >> TTL_SHIFT & 0xff) << 8 | details >> TOS_SHIFT & 0xff;
        let header = if flow.is_ipv6 == 0 { addresses + control } else { 0 };
        let pseudo_header = if flow.protocol == ip_proto::ICMP { 0 } else { addresses };
        [header, pseudo_header, checksum::sum(&flow.ports)].map(checksum::fold)
    };
    let (old, new) = (sums(before), sums(after));
    let mut changes = std::array::from_fn(|index| match (old[index], new[index]) {
        (old, new) if old == new => 0,
        (old, new) => checksum::fold(u64::from(!old) + u64::from(new)),
    });
    // The kernel takes 0 to mean that the ports stay. This is the other zero.
    if changes[2] == 0 && before.flow.ports != after.flow.ports {
        changes[2] = u16::MAX;
    }
    changes.map(u16::to_be_bytes)
}
