//! The frames that ask for a neighbour's Ethernet address.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::extract::{ARP_FOR_IPV4, ND_SOLICITATION};
use crate::key::{eth_type, ip_proto};
use crate::layout::write;
use crate::{Mac, checksum};

/// A broadcast from `mac` and `source` that asks who has `target`.
pub fn arp_request(mac: Mac, source: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    const REQUEST: [u8; 2] = [0, 1];
    let ethernet = [&Mac::BROADCAST.0[..], &mac.0, &eth_type::ARP.to_be_bytes()].concat();
    let (source, target) = (source.octets(), target.octets());
    [&ethernet[..], &ARP_FOR_IPV4, &REQUEST, &mac.0, &source, &[0; 6], &target].concat()
}

/// The same for IPv6, sent to the solicited-node group of `target` (RFC 4861, section 4.3).
pub fn solicitation(mac: Mac, source: Ipv6Addr, target: Ipv6Addr) -> Vec<u8> {
    const SOURCE_ADDRESS_OPTION: [u8; 2] = [1, 1];
    let (source, target) = (source.octets(), target.octets());
    let [.., a, b, c] = target;
    let group = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c];

    let mut message =
        [&[ND_SOLICITATION][..], &[0; 7], &target, &SOURCE_ADDRESS_OPTION, &mac.0].concat();
    let pseudo_header = checksum::pseudo_header(&source, &group, ip_proto::ICMPV6, message.len());
    let sum = pseudo_header + checksum::sum(&message);
    write::<2>(&mut message, 2, !checksum::fold(sum));

    let ethernet =
        [&[0x33, 0x33, 0xff, a, b, c][..], &mac.0, &eth_type::IPV6.to_be_bytes()].concat();
    let ip = [0x60, 0, 0, 0, 0, message.len() as u8, ip_proto::ICMPV6, 255];
    [&ethernet[..], &ip, &source, &group, &message].concat()
}
