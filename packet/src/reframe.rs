//! Changes after which only extraction can say what a packet's headers are.

use crate::extensions::extension_header;
use crate::layout::{
    ETHERNET_LEN, IPV4_CHECKSUM, IPV4_LEN, IPV6_LEN, MACS_LEN, Network, TAG_LEN, read16, write,
};
use crate::{Checksum, Packet, TooLong, checksum};

const IPV4_TTL: usize = 8;
const IPV4_PROTOCOL: usize = 9;
const IPV6_NEXT_HEADER: usize = 6;
const IPV6_HOP_LIMIT: usize = 7;
const LABEL_TTL: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reframing {
    /// Puts the frame behind an Ethernet header with the same addresses, and an I-TAG or an MPLS label.
    Wrap {
        eth_type: u16,
        shim: u32,
    },
    /// Leaves what lies behind the I-TAG or the label.
    Unwrap,
    SetEthType(u16),
    SetIpProtocol(u8),
    /// To the outermost MPLS label, from the header behind it.
    CopyTtlOut,
}

impl Packet {
    /// The frame must be as it goes on the wire, since no offload could find its headers afterwards.
    pub fn reframe(&mut self, change: Reframing) -> Result<(), TooLong> {
        let (l3, network) = (self.layout.l3, self.layout.network);
        match change {
            _ if l3 == 0 => {}
            Reframing::Wrap { eth_type, shim } => {
                self.insert(0, ETHERNET_LEN + TAG_LEN)?;
                let frame = self.bytes_mut();
                frame.copy_within(ETHERNET_LEN + TAG_LEN..ETHERNET_LEN + TAG_LEN + MACS_LEN, 0);
                write::<2>(frame, MACS_LEN, eth_type);
                write::<4>(frame, ETHERNET_LEN, shim);
            }
            Reframing::Unwrap => {
                if matches!(network, Network::Mpls | Network::Pbb)
                    && self.frame_len() >= l3 + TAG_LEN + ETHERNET_LEN
                {
                    self.remove(0, l3 + TAG_LEN);
                }
            }
            Reframing::SetEthType(eth_type) => self.set_eth_type(eth_type),
            Reframing::SetIpProtocol(protocol) => self.set_ip_protocol(protocol),
            Reframing::CopyTtlOut => {
                if let Some((at, _)) = self.inner_ttl() {
                    self.bytes_mut().copy_within(at..=at, l3 + LABEL_TTL);
                }
            }
        }
        self.offload.checksum = Checksum::Unverified;
        self.extract_again();
        Ok(())
    }

    /// Copies the outermost MPLS label's time to live to the header behind it, which is not in the key.
    pub fn copy_ttl_in(&mut self) {
        let Some((at, ipv4)) = self.inner_ttl() else { return };
        let ttl = self.bytes()[self.layout.l3 + LABEL_TTL];
        match ipv4 {
            Some(header) => set_ipv4_byte(&mut self.bytes_mut()[header..], IPV4_TTL, ttl),
            None => self.bytes_mut()[at] = ttl,
        }
    }

    /// Where the header behind the outermost label has its time to live, and where that begins if it is IPv4.
    fn inner_ttl(&self) -> Option<(usize, Option<usize>)> {
        (self.layout.network == Network::Mpls).then_some(())?;
        let next = self.layout.l3 + TAG_LEN;
        let (is_bottom, inner) = (self.bytes()[next - 2] & 1 != 0, &self.bytes()[next..]);
        match (is_bottom, inner.first()? >> 4, inner.len()) {
            (false, _, TAG_LEN..) => Some((next + LABEL_TTL, None)),
            (true, 4, IPV4_LEN..) => Some((next + IPV4_TTL, Some(next))),
            (true, 6, IPV6_LEN..) => Some((next + IPV6_HOP_LIMIT, None)),
            _ => None,
        }
    }

    fn set_ip_protocol(&mut self, protocol: u8) {
        let (network, range) = (self.layout.network, self.layout.l3..self.layout.l4());
        let header = &mut self.bytes_mut()[range];
        if network == Network::Ipv4 {
            set_ipv4_byte(header, IPV4_PROTOCOL, protocol);
        } else if network == Network::Ipv6 {
            let (mut field, mut next) = (IPV6_NEXT_HEADER, IPV6_LEN);
            while let Some(extension) = extension_header(header[field], &header[next..]).flatten() {
                (field, next) = (next, next + extension.len());
            }
            header[field] = protocol;
        }
    }
}

fn set_ipv4_byte(header: &mut [u8], at: usize, value: u8) {
    let old = read16(header, at & !1);
    header[at] = value;
    let sum =
        checksum::update(read16(header, IPV4_CHECKSUM), old.into(), read16(header, at & !1).into());
    write::<2>(header, IPV4_CHECKSUM, sum);
}
