//! Making up a frame that has the fields of a flow.
//!
//! Only what says which headers there are is written here. The other fields are set afterwards, by
//! the code that rewrites real packets.

use std::net::Ipv4Addr;

use etherparse::{IpNumber, PacketBuilder, TcpHeader};
use vswitch_openflow::Match;
use vswitch_packet::key::{self, VLAN_PRESENT, eth_type, ip_proto};
use vswitch_packet::{Bits, Checksum, Mac, Packet, Pool, VlanLimit, neighbour};

/// Unlike the destination, or a learning bridge would find both on the input port.
const SOURCE: Mac = Mac([2, 0, 0, 0, 0, 0]);
const TTL: u8 = 64;
const HOP_BY_HOP: u8 = 0;
const FOR_EXPERIMENTS: u8 = 253;
const NEXT_HEADER_AT: usize = 20;
const SYN: u128 = 2;
const ECHO_REQUEST: u128 = 8;
const ECHO_REQUEST_V6: u128 = 128;
const NEIGHBOUR_SOLICIT: u8 = 135;
const NEIGHBOUR_ADVERT: u8 = 136;
const SCTP_HEADER_LEN: usize = 12;
const TAG_LEN: usize = 4;

/// What `fields` leave open is as in the first packet of a connection. The frame is padded to
/// `len`, and has no metadata.
pub(super) fn compose(fields: &Match, len: u16, icmp_id: u16, limit: VlanLimit) -> Box<Packet> {
    let tci = fields.get(key::VLAN_TCI).0 as u16;
    let bare = frame(fields, icmp_id, 0).len() + if tci == 0 { 0 } else { TAG_LEN };
    let padding = usize::from(len).saturating_sub(bare);
    let mut packet = Pool::default().copy_in(&frame(fields, icmp_id, padding));
    packet.extract(limit);
    packet.set(key::ETH_SRC, SOURCE.to_bits());
    if tci != 0 {
        packet.push_vlan(eth_type::VLAN, tci & !VLAN_PRESENT).expect("there is room for a tag");
    }
    for term in fields.terms().iter().filter(|term| key::HEADER_WORDS.contains(&term.word.into())) {
        packet.rewrite(term.word.into(), term.value, term.mask);
    }
    packet.key.set(key::IP_FRAG, fields.get(key::IP_FRAG).0);
    packet.offload.checksum = Checksum::Verified;
    packet
}

fn frame(fields: &Match, icmp_id: u16, padding: usize) -> Vec<u8> {
    let kind = fields.get(key::ETH_TYPE).0 as u16;
    let mut frame = match kind {
        eth_type::IPV4 | eth_type::IPV6 => return ip(fields, kind, icmp_id, padding),
        eth_type::ARP | eth_type::RARP => {
            neighbour::arp_request(Mac::default(), Ipv4Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED)
        }
        // One label, at the bottom of its stack.
        eth_type::MPLS | eth_type::MPLS_MULTICAST => [&[0; 16][..], &[1, TTL]].concat(),
        _ => vec![0; 14],
    };
    frame[12..14].copy_from_slice(&kind.to_be_bytes());
    frame.resize(frame.len() + padding, 0);
    frame
}

fn ip(fields: &Match, kind: u16, icmp_id: u16, padding: usize) -> Vec<u8> {
    let given = |bits: Bits, usual| match fields.get(bits) {
        (_, 0) => usual,
        (value, _) => value,
    };
    let (ethernet, is_ipv4) = (PacketBuilder::ethernet2([0; 6], [0; 6]), kind == eth_type::IPV4);
    let ip = match is_ipv4 {
        true => ethernet.ipv4([0; 4], [0; 4], TTL),
        false => ethernet.ipv6([0; 16], [0; 16], TTL),
    };
    let (mut frame, zeros) = (Vec::new(), |least: usize| vec![0; least + padding]);
    let [high, low] = icmp_id.to_be_bytes();
    let written = match given(key::IP_PROTO, FOR_EXPERIMENTS.into()) as u8 {
        ip_proto::TCP => {
            ip.tcp_header(tcp(given(key::TCP_FLAGS, SYN))).write(&mut frame, &zeros(0))
        }
        ip_proto::UDP => ip.udp(0, 0).write(&mut frame, &zeros(0)),
        ip_proto::ICMP if is_ipv4 => {
            let kind = given(key::ICMP_TYPE, ECHO_REQUEST) as u8;
            ip.icmpv4_raw(kind, 0, [high, low, 0, 0]).write(&mut frame, &zeros(0))
        }
        ip_proto::ICMPV6 if !is_ipv4 => {
            let kind = given(key::ICMP_TYPE, ECHO_REQUEST_V6) as u8;
            // A target, and the option that holds a link-layer address.
            let discovery = |option| [&[0; 16][..], &[option, 1], &[0; 6]].concat();
            let body = match kind {
                NEIGHBOUR_SOLICIT => discovery(1),
                NEIGHBOUR_ADVERT => discovery(2),
                _ => zeros(0),
            };
            ip.icmpv6_raw(kind, 0, [high, low, 0, 0]).write(&mut frame, &body)
        }
        // The builder panics on this number, unless it is given the header that it stands for.
        HOP_BY_HOP if !is_ipv4 => {
            let written = ip.write(&mut frame, IpNumber(FOR_EXPERIMENTS), &zeros(0));
            written.inspect(|()| frame[NEXT_HEADER_AT] = HOP_BY_HOP)
        }
        // Of the other protocols, only SCTP has fields that a flow can name.
        other => ip.write(&mut frame, IpNumber(other), &zeros(SCTP_HEADER_LEN)),
    };
    written.expect("a frame of 16 bits of length fits in an IP packet");
    frame
}

fn tcp(flags: u128) -> TcpHeader {
    let mut tcp = TcpHeader::new(0, 0, 0, u16::MAX);
    [tcp.fin, tcp.syn, tcp.rst, tcp.psh, tcp.ack, tcp.urg, tcp.ece, tcp.cwr, tcp.ns] =
        std::array::from_fn(|bit| flags >> bit & 1 != 0);
    tcp
}

#[cfg(test)]
mod tests {
    use vswitch_openflow::Names;

    use super::*;

    #[test]
    fn the_frame_has_every_header_field_of_the_flow_and_right_checksums() {
        for text in [
            "dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02,dl_type=0x88cc",
            "tcp,dl_vlan=7,dl_vlan_pcp=3,nw_src=10.0.0.1,nw_tos=16,tp_dst=80,tcp_flags=ack|fin",
            "udp6,ipv6_src=fd00::1,ipv6_dst=fd00::2,ipv6_label=5,nw_ttl=1,tp_src=53",
            "icmp,nw_dst=10.0.0.2,icmp_type=3,icmp_code=4",
            "icmp6,icmp_type=135,nd_target=fd00::9,nd_sll=02:00:00:00:00:01",
            "arp,arp_op=2,arp_spa=10.0.0.1,arp_tha=02:00:00:00:00:02",
            "mpls,mpls_label=9,mpls_bos=1",
            "ip,nw_proto=47,nw_dst=10.0.0.2",
            "ipv6,ipv6_dst=fd00::2",
        ] {
            let fields = Match::parse(text, &Names::default()).unwrap();
            for len in [0, u16::MAX] {
                let composed = compose(&fields, len, 0, VlanLimit::One);
                let mut packet = Pool::default().copy_in(composed.bytes());
                packet.extract(VlanLimit::One);
                assert_eq!(packet.key, composed.key, "{text}");
                assert!(packet.verify_checksum(), "{text}");
                for term in fields.terms() {
                    assert_eq!(
                        packet.key.0[usize::from(term.word)] & term.mask,
                        term.value,
                        "{text}"
                    );
                }
            }
        }
    }

    #[test]
    fn every_protocol_can_be_made() {
        for (family, protocol) in (0..=255).flat_map(|it| [("ip", it), ("ipv6", it)]) {
            let fields = Match::parse(&*format!("{family},nw_proto={protocol}"), &Names::default());
            assert_eq!(compose(&fields.unwrap(), 100, 0, VlanLimit::One).bytes().len(), 100);
        }
    }

    #[test]
    fn a_length_counts_the_tag() {
        let fields = Match::parse("udp,dl_vlan=7", &Names::default()).unwrap();
        assert_eq!(compose(&fields, 1518, 0, VlanLimit::One).bytes().len(), 1518);
    }
}
