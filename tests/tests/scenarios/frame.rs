//! A frame as a scenario shows it: hex, then a summary.
//!
//! Scenarios send malformed frames on purpose, so nothing here may rely on a length.

use std::net::{Ipv4Addr, Ipv6Addr};

const VLAN_TYPES: [u16; 2] = [0x8100, 0x88a8];
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const TCP: u8 = 6;
const UDP: u8 = 17;
/// VXLAN and Geneve.
const TUNNEL_PORTS: [u16; 2] = [4789, 6081];

pub fn show(frame: &[u8]) -> String {
    let mut text = hex::encode(frame);
    let (mut l3, mut words) = (14, Vec::new());
    while VLAN_TYPES.contains(&word(frame, l3 - 2)) {
        words.push(format!("vlan {}", word(frame, l3) & 0xfff));
        l3 += 4;
    }
    if let Some(ip) = Ip::read(frame, l3) {
        words.push(ip.summary());
        for offset in ip.free_fields() {
            text.replace_range(offset * 2..text.len().min(offset * 2 + 4), "xxxx");
        }
    } else {
        words.push(format!("ethertype {:#06x}", word(frame, l3 - 2)));
    }
    format!("{text}  # {}", words.join(" "))
}

struct Ip<'a> {
    frame: &'a [u8],
    l3: usize,
    l4: usize,
    is_v4: bool,
    protocol: u8,
    ttl: u8,
    /// The source, then the destination.
    addresses: &'a [u8],
}

impl<'a> Ip<'a> {
    fn read(frame: &'a [u8], l3: usize) -> Option<Self> {
        let (ethertype, ip) = (word(frame, l3 - 2), frame.get(l3..)?);
        let (length, protocol, ttl, addresses) = match (ethertype, ip.len()) {
            (IPV4, 20..) => (usize::from(ip[0] & 15) * 4, ip[9], ip[8], &ip[12..20]),
            (IPV6, 40..) => (40, ip[6], ip[7], &ip[8..40]),
            _ => return None,
        };
        let is_v4 = ethertype == IPV4;
        Some(Self { frame, l3, l4: l3 + length, is_v4, protocol, ttl, addresses })
    }

    fn is_fragment(&self) -> bool {
        self.is_v4 && word(self.frame, self.l3 + 6) & 0x3fff != 0
    }

    fn ports(&self) -> [u16; 2] {
        [word(self.frame, self.l4), word(self.frame, self.l4 + 2)]
    }

    fn is_tunnel(&self) -> bool {
        self.protocol == UDP && !self.is_fragment() && TUNNEL_PORTS.contains(&self.ports()[1])
    }

    fn summary(&self) -> String {
        let (source, destination) = self.addresses.split_at(self.addresses.len() / 2);
        let protocol = match self.protocol {
            1 => "icmp".into(),
            TCP => "tcp".into(),
            UDP => "udp".into(),
            58 => "icmp6".into(),
            other => format!("proto {other}"),
        };
        let [from, to] = self.ports();
        let detail = match self.protocol {
            _ if self.is_fragment() => " fragment".into(),
            _ if self.is_tunnel() => format!(" tunnel {to}"),
            TCP | UDP => format!(" {from} > {to}"),
            _ => String::new(),
        };
        let [source, destination] = [source, destination].map(show_address);
        format!("{source} > {destination} ttl {} {protocol}{detail}", self.ttl)
    }

    /// The offsets of the words of a tunnel header that a switch may choose: the UDP source port,
    /// the IP id and the checksums. A wrong checksum is not among them.
    fn free_fields(&self) -> Vec<usize> {
        if !self.is_tunnel() {
            return Vec::new();
        }
        let Self { frame, l3, l4, .. } = *self;
        let mut free = vec![l4];
        if self.is_v4 && checksum_holds(&frame[l3..l4]) {
            free.extend([l3 + 4, l3 + 10]);
        }
        let length = word(frame, l4 + 4).to_be_bytes();
        let summed = [self.addresses, &[0, UDP], &length, &frame[l4..]].concat();
        if word(frame, l4 + 6) != 0 && checksum_holds(&summed) {
            free.push(l4 + 6);
        }
        free
    }
}

/// The number in as many of the two bytes at `offset` as the frame has.
fn word(frame: &[u8], offset: usize) -> u16 {
    frame.iter().skip(offset).take(2).fold(0, |word, &byte| word << 8 | u16::from(byte))
}

fn checksum_holds(bytes: &[u8]) -> bool {
    let value = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    bytes.chunks(2).map(value).sum::<u64>().is_multiple_of(0xffff)
}

/// An IPv6 address is all in hex, even if it maps an IPv4 address.
fn show_address(bytes: &[u8]) -> String {
    if let Ok(v4) = <[u8; 4]>::try_from(bytes) {
        return Ipv4Addr::from(v4).to_string();
    }
    let v6 = Ipv6Addr::from(<[u8; 16]>::try_from(bytes).expect("an address is IPv4 or IPv6"));
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] => format!("::ffff:{high:x}:{low:x}"),
        _ => v6.to_string(),
    }
}
