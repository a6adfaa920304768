//! Applying a connection's translation to a packet's bytes and key.

use vswitch_packet::key::{self, ip_proto};
use vswitch_packet::{Packet, checksum};

use crate::icmp;
use crate::ip::IPV4_CHECKSUM;
use crate::packet_info::{Kind, PacketInfo};
use crate::quote::Quote;
use crate::tuple::{Tuple, has_ports};

/// Rewrites the packet from the tuple in `info` to the tuple `to`.
#[inline]
pub fn translate(packet: &mut Packet, info: &PacketInfo, to: &Tuple) {
    let from = &info.tuple;
    if from.is_icmp() || info.kind == Kind::IcmpError {
        translate_icmp(packet, info, to);
    } else if (from.src_port(), from.dst_port()) != (to.src_port(), to.dst_port()) {
        let ([src, _], [dst, _]) =
            (key::TP_SRC.place(to.src_port().into()), key::TP_DST.place(to.dst_port().into()));
        packet.rewrite(key::TP_SRC.word(), src | dst, u64::MAX << 32);
    }
    // An error from a router keeps its source, unless the far end's address is being hidden.
    if from.src != to.src {
        match to.ipv6() {
            true => packet.set(key::IPV6_SRC, to.src.get()),
            false => packet.set(key::IPV4_SRC, to.src.get()),
        }
    }
    if from.dst != to.dst {
        match to.ipv6() {
            true => packet.set(key::IPV6_DST, to.dst.get()),
            false => packet.set(key::IPV4_DST, to.dst.get()),
        }
    }
}

/// Changes what the key does not have: a query's id, or the packet that an error quotes.
#[inline(never)]
fn translate_icmp(packet: &mut Packet, info: &PacketInfo, to: &Tuple) {
    packet.finish_checksum();
    let message = packet.l4_mut();
    if info.kind != Kind::IcmpError {
        let change = overwrite(message, icmp::ID, &to.src_port().to_be_bytes());
        change.update(message, icmp::CHECKSUM);
        return checksum::fix_zero_icmp_checksum(message);
    }
    let body = &mut message[icmp::HEADER_LEN..];
    let old = checksum::sum(body);
    if let Some(quote) = Quote::parse(info.tuple, body) {
        translate_quote(body, &quote, &to.reversed());
    }
    Change { old, new: checksum::sum(body) }.update(message, icmp::CHECKSUM);
}

fn translate_quote(quoted: &mut [u8], quote: &Quote, to: &Tuple) {
    let (header, transport) = quoted.split_at_mut(quote.transport);
    let (at, len) = if to.ipv6() { (8, 16) } else { (12, 4) };
    let addresses = overwrite(header, at, &to.src.get().to_be_bytes()[16 - len..])
        + overwrite(header, at + len, &to.dst.get().to_be_bytes()[16 - len..]);
    if !to.ipv6() {
        addresses.update(header, IPV4_CHECKSUM);
    }
    let (src_port, dst_port) = (to.src_port().to_be_bytes(), to.dst_port().to_be_bytes());
    let (change, at) = if to.is_icmp() {
        let id = overwrite(transport, icmp::ID, &src_port);
        (if to.ipv6() { id + addresses } else { id }, icmp::CHECKSUM)
    } else if has_ports(to.protocol()) {
        let change = addresses + overwrite(transport, 0, [src_port, dst_port].as_flattened());
        match to.protocol() {
            ip_proto::TCP => (change, 16),
            ip_proto::UDP => return update_udp(change, transport),
            // SCTP's CRC cannot be updated without the rest of the packet.
            _ => return,
        }
    } else {
        return;
    };
    change.update(transport, at);
}

/// Zero means that there is no checksum, so it neither changes nor comes about.
fn update_udp(change: Change, header: &mut [u8]) {
    const CHECKSUM: std::ops::Range<usize> = 6..8;
    if header.get(CHECKSUM).is_some_and(|field| field != [0, 0]) {
        change.update(header, CHECKSUM.start);
        if header[CHECKSUM] == [0, 0] {
            header[CHECKSUM].fill(0xff);
        }
    }
}

/// The sums of some bytes before and after they were overwritten.
#[derive(Clone, Copy)]
struct Change {
    old: u64,
    new: u64,
}

impl Change {
    /// Updates the checksum at `at`, unless the quote ends before it.
    fn update(self, bytes: &mut [u8], at: usize) {
        if let Some(field) = bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
            *field = checksum::update(u16::from_be_bytes(*field), self.old, self.new).to_be_bytes();
        }
    }
}

impl std::ops::Add for Change {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { old: self.old + other.old, new: self.new + other.new }
    }
}

fn overwrite(bytes: &mut [u8], at: usize, new: &[u8]) -> Change {
    let field = &mut bytes[at..at + new.len()];
    let change = Change { old: checksum::sum(field), new: checksum::sum(new) };
    field.copy_from_slice(new);
    change
}
