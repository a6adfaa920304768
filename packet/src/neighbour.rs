//! The frames that ask for a neighbour's Ethernet address, or announce our own.

use std::net::{Ipv4Addr, Ipv6Addr};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, Icmpv6Packet, Icmpv6Repr, IpProtocol,
    Ipv6Packet, Ipv6Repr, NdiscRepr,
};

use crate::Mac;
use crate::key::eth_type;

/// A broadcast from `mac` and `source` that asks who has `target`.
pub fn arp_request(mac: Mac, source: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let arp = ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Request,
        source_hardware_addr: EthernetAddress(mac.0),
        source_protocol_addr: source,
        target_hardware_addr: EthernetAddress([0; 6]),
        target_protocol_addr: target,
    };
    ethernet(Mac::BROADCAST, mac, 0, eth_type::ARP, &arp_bytes(arp))
}

/// The same for IPv6, sent to the solicited-node group of `target` (RFC 4861, section 4.3).
pub fn solicitation(mac: Mac, source: Ipv6Addr, target: Ipv6Addr) -> Vec<u8> {
    let [.., a, b, c] = target.octets();
    let group = Ipv6Addr::from([0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c]);
    let lladdr = Some(EthernetAddress(mac.0).into());
    let icmp = Icmpv6Repr::Ndisc(NdiscRepr::NeighborSolicit { target_addr: target, lladdr });
    let ip = Ipv6Repr {
        src_addr: source,
        dst_addr: group,
        next_header: IpProtocol::Icmpv6,
        payload_len: icmp.buffer_len(),
        hop_limit: 255,
    };

    let mut bytes = vec![0; ip.buffer_len() + ip.payload_len];
    let mut packet = Ipv6Packet::new_unchecked(&mut bytes);
    ip.emit(&mut packet);
    let mut message = Icmpv6Packet::new_unchecked(packet.payload_mut());
    icmp.emit(&source, &group, &mut message, &ChecksumCapabilities::default());
    ethernet(Mac([0x33, 0x33, 0xff, a, b, c]), mac, 0, eth_type::IPV6, &bytes)
}

/// A RARP broadcast (RFC 903) from which other switches learn where `mac` is. It is tagged unless
/// `vid` is 0.
pub fn reverse_arp(mac: Mac, vid: u16) -> Vec<u8> {
    const REVERSE_REQUEST: u16 = 3;
    let arp = ArpRepr::EthernetIpv4 {
        operation: REVERSE_REQUEST.into(),
        source_hardware_addr: EthernetAddress(mac.0),
        source_protocol_addr: Ipv4Addr::UNSPECIFIED,
        target_hardware_addr: EthernetAddress(mac.0),
        target_protocol_addr: Ipv4Addr::UNSPECIFIED,
    };
    ethernet(Mac::BROADCAST, mac, vid, eth_type::RARP, &arp_bytes(arp))
}

fn arp_bytes(arp: ArpRepr) -> Vec<u8> {
    let mut bytes = vec![0; arp.buffer_len()];
    arp.emit(&mut ArpPacket::new_unchecked(&mut bytes));
    bytes
}

/// Written here because smoltcp has no VLAN tags. A `vid` of 0 means no tag.
fn ethernet(destination: Mac, source: Mac, vid: u16, kind: u16, payload: &[u8]) -> Vec<u8> {
    let tag = [eth_type::VLAN, vid].map(u16::to_be_bytes);
    let tag = if vid == 0 { &[] } else { tag.as_flattened() };
    [&destination.0[..], &source.0, tag, &kind.to_be_bytes(), payload].concat()
}
