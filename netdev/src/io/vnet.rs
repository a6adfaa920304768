//! The virtio-net header, in which the switch and the kernel or a guest exchange a frame's offload state.

use bytemuck::{Pod, Zeroable};
use vswitch_packet::key::{ETH_TYPE, IP_PROTO, TCP_FLAGS, eth_type, ip_proto};
use vswitch_packet::{Checksum, Offload, Packet};

const NEEDS_CHECKSUM: u8 = 1;
const CHECKSUM_VALID: u8 = 2;

const GSO_NONE: u8 = 0;
const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_UDP: u8 = 5;
/// Only the first segment may keep the TCP flag CWR.
const GSO_ECN: u8 = 0x80;
const TCP_CWR: u16 = 0x80;

/// How much of a large frame the kernel should keep in one piece: enough for the usual headers.
const LINEAR_BYTES: usize = 128;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    flags: u8,
    gso_type: u8,
    header_len: u16,
    gso_size: u16,
    checksum_start: u16,
    checksum_offset: u16,
}

impl Header {
    pub(super) const LEN: usize = size_of::<Self>();

    /// The header for `packet`, whose key must be current.
    pub(super) fn of(packet: &Packet) -> Self {
        let header_len = packet.bytes().len().min(LINEAR_BYTES) as u16;
        let mut header = Self { header_len, ..Self::default() };
        if let Checksum::Partial { start, offset } = packet.offload.checksum {
            header.flags = NEEDS_CHECKSUM;
            (header.checksum_start, header.checksum_offset) = (start, offset);
        }
        if packet.offload.segment_size != 0 {
            (header.gso_type, header.gso_size) = (gso_type(packet), packet.offload.segment_size);
        }
        header
    }

    pub(super) fn offload(self) -> Offload {
        let checksum = if self.flags & NEEDS_CHECKSUM != 0 {
            Checksum::Partial { start: self.checksum_start, offset: self.checksum_offset }
        } else if self.flags & CHECKSUM_VALID != 0 {
            Checksum::Verified
        } else {
            Checksum::Unverified
        };
        Offload {
            checksum,
            segment_size: if self.gso_type == GSO_NONE { 0 } else { self.gso_size },
        }
    }
}

fn gso_type(packet: &Packet) -> u8 {
    let key = &packet.key;
    if key.get(IP_PROTO) as u8 == ip_proto::UDP {
        return GSO_UDP;
    }
    let tcp = if key.get(ETH_TYPE) as u16 == eth_type::IPV6 { GSO_TCP_V6 } else { GSO_TCP_V4 };
    if key.get(TCP_FLAGS) as u16 & TCP_CWR != 0 { tcp | GSO_ECN } else { tcp }
}
