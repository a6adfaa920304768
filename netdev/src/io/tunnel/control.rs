//! Control messages, in which the outer headers pass between the key and the kernel (`cmsg(3)`).

use std::net::IpAddr;

use libc::{SOL_IP, SOL_IPV6, SOL_SOCKET, SOL_UDP, c_int};
use nix::sys::socket::{ControlMessageOwned, SockaddrStorage};
use vswitch_packet::Key;
use vswitch_packet::key::{self, TunnelFlags};

use super::socket::Family;
use crate::sys;

/// nix cannot send a mark, so messages are written here. Each has its length in a word, then its level and type, and is padded to whole words.
const WORD: usize = size_of::<usize>();
const HEADER_LEN: usize = size_of::<libc::cmsghdr>();

/// What the datagrams of one call have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Envelope {
    pub destination: IpAddr,
    /// Of the same family; 0 leaves it to the route.
    source: u128,
    pub tos: u8,
    ttl: u8,
    pub mark: u32,
    pub dont_fragment: bool,
}

impl Envelope {
    /// `None` if the key has no tunnel destination.
    pub fn of(key: &Key) -> Option<Self> {
        let (destination, source) = match (key.get(key::TUN_IPV6_DST), key.get(key::TUN_IPV4_DST)) {
            (0, 0) => return None,
            (0, ipv4) => ((ipv4 as u32).to_be_bytes().into(), key::TUN_IPV4_SRC),
            (ipv6, _) => (ipv6.to_be_bytes().into(), key::TUN_IPV6_SRC),
        };
        let flags = TunnelFlags::from_bits_retain(key.get(key::TUN_FLAGS) as u16);
        Some(Self {
            destination,
            source: key.get(source),
            tos: key.get(key::TUN_TOS) as u8,
            ttl: key.get(key::TUN_TTL) as u8,
            mark: key.get(key::PKT_MARK) as u32,
            dont_fragment: flags.contains(TunnelFlags::DONT_FRAGMENT),
        })
    }

    pub fn family(&self) -> Family {
        if self.destination.is_ipv4() { Family::Ipv4 } else { Family::Ipv6 }
    }

    /// Replaces `control` with the messages for a datagram, or for a train of them.
    pub fn write(&self, stride: Option<u16>, control: &mut Vec<u8>) {
        control.clear();
        let (level, tos, ttl) = match self.family() {
            Family::Ipv4 => {
                let info = [[0; 4], (self.source as u32).to_be_bytes(), [0; 4]];
                append(control, SOL_IP, libc::IP_PKTINFO, info.as_flattened());
                (SOL_IP, libc::IP_TOS, libc::IP_TTL)
            }
            Family::Ipv6 => {
                let mut info = [0; size_of::<libc::in6_pktinfo>()];
                info[..16].copy_from_slice(&self.source.to_be_bytes());
                append(control, SOL_IPV6, libc::IPV6_PKTINFO, &info);
                (SOL_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT)
            }
        };
        // The kernel refuses a TTL of 0, and wants a privilege for any mark.
        let numbers = [
            (level, tos, self.tos.into()),
            (level, ttl, self.ttl.into()),
            (SOL_SOCKET, libc::SO_MARK, self.mark),
        ];
        for (level, kind, value) in numbers.into_iter().filter(|&(.., value)| value != 0) {
            append(control, level, kind, &value.to_ne_bytes());
        }
        if let Some(stride) = stride {
            append(control, SOL_UDP, libc::UDP_SEGMENT, &stride.to_ne_bytes());
        }
    }
}

fn append(control: &mut Vec<u8>, level: c_int, kind: c_int, data: &[u8]) {
    control.extend((HEADER_LEN + data.len()).to_ne_bytes());
    control.extend([level, kind].map(c_int::to_ne_bytes).as_flattened());
    control.extend(data);
    control.resize(control.len().next_multiple_of(WORD), 0);
}

/// What the kernel says about the bytes of one read.
#[derive(Default)]
pub(super) struct Arrival {
    /// The tunnel's addresses, TOS and TTL, and the mark.
    pub outer: Key,
    /// The size of the datagrams, if there are several.
    pub stride: Option<usize>,
    /// How many the socket has had no room for since it was opened, if any.
    pub overflows: Option<u32>,
}

impl Arrival {
    pub fn read(
        sender: Option<SockaddrStorage>,
        messages: impl Iterator<Item = ControlMessageOwned>,
    ) -> Self {
        let mut arrival = Self::default();
        if let Some(ipv4) = sender.as_ref().and_then(SockaddrStorage::as_sockaddr_in) {
            arrival.outer.set(key::TUN_IPV4_SRC, ipv4.ip().to_bits().into());
        } else if let Some(ipv6) = sender.as_ref().and_then(SockaddrStorage::as_sockaddr_in6) {
            arrival.outer.set(key::TUN_IPV6_SRC, ipv6.ip().to_bits());
        }
        messages.for_each(|message| arrival.add(message));
        arrival
    }

    fn add(&mut self, message: ControlMessageOwned) {
        use ControlMessageOwned::*;
        let outer = &mut self.outer;
        match message {
            Ipv4PacketInfo(info) => {
                outer.set(key::TUN_IPV4_DST, u32::from_be(info.ipi_addr.s_addr).into())
            }
            Ipv6PacketInfo(info) => {
                outer.set(key::TUN_IPV6_DST, u128::from_be_bytes(info.ipi6_addr.s6_addr))
            }
            Ipv4Tos(tos) => outer.set(key::TUN_TOS, tos.into()),
            Ipv6TClass(tos) => outer.set(key::TUN_TOS, (tos as u8).into()),
            Ipv4Ttl(ttl) | Ipv6HopLimit(ttl) => outer.set(key::TUN_TTL, (ttl as u8).into()),
            RxqOvfl(overflows) => self.overflows = Some(overflows),
            UdpGroSegments(stride) => self.stride = Some(stride as usize),
            other => sys::mark_of(&other)
                .into_iter()
                .for_each(|mark| outer.set(key::PKT_MARK, mark.into())),
        }
    }
}
