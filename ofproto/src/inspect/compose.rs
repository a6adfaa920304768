//! Making up a frame that has the fields of a flow.
//!
//! Only what says which headers there are is written here. The other fields are set afterwards, by
//! the code that rewrites real packets.

use std::net::Ipv4Addr;

use etherparse::{
    IpFragOffset, IpHeaders, IpNumber, Ipv4Header, Ipv6Extensions, Ipv6FragmentHeader, Ipv6Header,
    PacketBuilder, TcpHeader,
};
use vswitch_openflow::Match;
use vswitch_packet::key::{self, VLAN_PRESENT, eth_type, ip_proto};
use vswitch_packet::{Bits, Checksum, Key, Mac, Packet, Pool, VlanLimit, neighbour};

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

/// The bytes of data that OVS gives a made-up packet.
const OVS_PAYLOAD_LEN: u8 = 64;
/// In units of 8 bytes.
const LATER_FRAGMENT_OFFSET: u16 = 100;

/// What a frame has besides the fields of its flow.
struct Filling<'a> {
    icmp_id: u16,
    /// Whether all that no field names is zero, and not as hosts send it.
    is_plain: bool,
    payload: &'a [u8],
}

/// What `fields` leave open is as in the first packet of a connection. The frame is padded to
/// `len`, and has no metadata.
pub(super) fn compose(fields: &Match, len: u16, icmp_id: u16, limit: VlanLimit) -> Box<Packet> {
    let mut packet = padded(len, |payload| {
        assemble(fields, &[], &Filling { icmp_id, is_plain: false, payload }, limit)
    });
    packet.key.set(key::IP_FRAG, fields.get(key::IP_FRAG).0);
    packet.offload.checksum = Checksum::Verified;
    packet
}

#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// What OVS gives a packet with such headers.
    Usual,
    /// Zeros, up to this length of the frame.
    Filling(u16),
    Given(&'a [u8]),
}

/// A frame with the very headers of `key`, byte for byte as OVS makes it up. The tags are 802.1Q unless `tag_types` says otherwise.
pub(super) fn compose_literally(key: &Key, tag_types: &[u16], payload: Payload) -> Box<Packet> {
    let mut fields = Match::default();
    key::HEADER_WORDS
        .for_each(|word| fields.set(Bits::new(word, 0, 64), key.0[word].into(), u128::MAX));
    let with = |payload: &[u8]| {
        assemble(
            &fields,
            tag_types,
            &Filling { icmp_id: 0, is_plain: true, payload },
            VlanLimit::Two,
        )
    };
    match payload {
        Payload::Given(bytes) => with(bytes),
        Payload::Filling(len) => padded(len, with),
        Payload::Usual if carries_data(key) => with(&Vec::from_iter(0..OVS_PAYLOAD_LEN)),
        Payload::Usual => with(&[]),
    }
}

/// The frame that `around` builds around as many zeros as make it `len` bytes long.
fn padded(len: u16, around: impl Fn(&[u8]) -> Box<Packet>) -> Box<Packet> {
    around(&vec![0; usize::from(len).saturating_sub(around(&[]).frame_len())])
}

fn carries_data(key: &Key) -> bool {
    const FIN_SYN_RST: u128 = 0x07;
    let is_ip = [eth_type::IPV4, eth_type::IPV6].contains(&(key.get(key::ETH_TYPE) as u16));
    let is_echo =
        |types: [u128; 2]| types.contains(&key.get(key::ICMP_TYPE)) && key.get(key::ICMP_CODE) == 0;
    is_ip
        && key.get(key::IP_FRAG) as u8 & key::FRAG_LATER == 0
        && match key.get(key::IP_PROTO) as u8 {
            ip_proto::TCP => key.get(key::TCP_FLAGS) & FIN_SYN_RST == 0,
            ip_proto::UDP => true,
            ip_proto::ICMP => is_echo([0, ECHO_REQUEST]),
            ip_proto::ICMPV6 => is_echo([ECHO_REQUEST_V6, ECHO_REQUEST_V6 + 1]),
            _ => false,
        }
}

fn assemble(fields: &Match, tag_types: &[u16], filling: &Filling, limit: VlanLimit) -> Box<Packet> {
    let mut packet = Pool::default().copy_in(&frame(fields, filling));
    packet.extract(limit);
    packet.set(key::ETH_SRC, SOURCE.to_bits());
    let tags = [key::VLAN_TCI, key::INNER_VLAN_TCI].map(|bits| fields.get(bits).0 as u16);
    for (depth, tci) in tags.into_iter().enumerate().rev().filter(|&(_, tci)| tci != 0) {
        let kind = tag_types.get(depth).copied().unwrap_or(eth_type::VLAN);
        packet.push_vlan(kind, tci & !VLAN_PRESENT).expect("there is room for a tag");
    }
    for term in fields.terms().iter().filter(|term| key::HEADER_WORDS.contains(&term.word.into())) {
        // The options say their own types.
        let kept = if usize::from(term.word) == key::ND_OPTION_TYPE.word() {
            key::ND_OPTION_TYPE.place(u128::MAX)[0]
        } else {
            0
        };
        packet.rewrite(term.word.into(), term.value, term.mask & !kept);
    }
    packet
}

fn frame(fields: &Match, filling: &Filling) -> Vec<u8> {
    let kind = fields.get(key::ETH_TYPE).0 as u16;
    let mut frame = match kind {
        eth_type::IPV4 | eth_type::IPV6 => return ip(fields, kind, filling),
        eth_type::ARP | eth_type::RARP => {
            neighbour::arp_request(Mac::default(), Ipv4Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED)
        }
        // One label, at the bottom of its stack.
        eth_type::MPLS | eth_type::MPLS_MULTICAST => [&[0; 16][..], &[1, TTL]].concat(),
        eth_type::PBB => vec![0; 14 + TAG_LEN + 14],
        _ => vec![0; 14],
    };
    frame[12..14].copy_from_slice(&kind.to_be_bytes());
    frame.extend(filling.payload);
    frame
}

fn ip_headers(is_ipv4: bool, fragment: u8, filling: &Filling) -> IpHeaders {
    let (more_fragments, is_later) = (fragment != 0, fragment & key::FRAG_LATER != 0);
    let fragment_offset =
        IpFragOffset::try_new(u16::from(is_later) * LATER_FRAGMENT_OFFSET).expect("it has 13 bits");
    if is_ipv4 {
        let dont_fragment = !filling.is_plain;
        let header = Ipv4Header {
            time_to_live: TTL,
            dont_fragment,
            more_fragments,
            fragment_offset,
            ..Ipv4Header::default()
        };
        return IpHeaders::Ipv4(header, Default::default());
    }
    let fragment =
        more_fragments.then(|| Ipv6FragmentHeader::new(IpNumber(0), fragment_offset, true, 0));
    IpHeaders::Ipv6(
        Ipv6Header { hop_limit: TTL, ..Ipv6Header::default() },
        Ipv6Extensions { fragment, ..Ipv6Extensions::default() },
    )
}

fn ip(fields: &Match, kind: u16, filling: &Filling) -> Vec<u8> {
    let given = |bits: Bits, usual| match fields.get(bits) {
        (_, 0) => usual,
        (value, _) => value,
    };
    let (is_ipv4, &Filling { icmp_id, is_plain, payload }) = (kind == eth_type::IPV4, filling);
    let fragment = if is_plain { given(key::IP_FRAG, 0) as u8 } else { 0 };
    let ip = PacketBuilder::ethernet2([0; 6], [0; 6]).ip(ip_headers(is_ipv4, fragment, filling));
    let (mut frame, [high, low]) = (Vec::new(), icmp_id.to_be_bytes());
    let written = match given(key::IP_PROTO, FOR_EXPERIMENTS.into()) as u8 {
        // The builder panics on this number, unless it is given the header that it stands for.
        HOP_BY_HOP if !is_ipv4 => {
            let written = ip.write(&mut frame, IpNumber(FOR_EXPERIMENTS), payload);
            written.inspect(|()| frame[NEXT_HEADER_AT] = HOP_BY_HOP)
        }
        protocol if fragment & key::FRAG_LATER != 0 => {
            ip.write(&mut frame, IpNumber(protocol), payload)
        }
        ip_proto::TCP => {
            let window_size = if is_plain { 0 } else { u16::MAX };
            ip.tcp_header(TcpHeader { window_size, ..tcp(given(key::TCP_FLAGS, SYN)) })
                .write(&mut frame, payload)
        }
        ip_proto::UDP => ip.udp(0, 0).write(&mut frame, payload),
        ip_proto::ICMP if is_ipv4 => {
            let kind = given(key::ICMP_TYPE, ECHO_REQUEST) as u8;
            ip.icmpv4_raw(kind, 0, [high, low, 0, 0]).write(&mut frame, payload)
        }
        ip_proto::ICMPV6 if !is_ipv4 => {
            let kind = given(key::ICMP_TYPE, ECHO_REQUEST_V6) as u8;
            // A target, and the option that holds a link-layer address.
            let discovery = |option, address| {
                let has_option = !is_plain || given(address, 0) != 0;
                let option = [option, 1, 0, 0, 0, 0, 0, 0];
                [&[0; 16][..], if has_option { &option } else { &[] }].concat()
            };
            let body = match kind {
                NEIGHBOUR_SOLICIT => discovery(1, key::ARP_SHA),
                NEIGHBOUR_ADVERT => discovery(2, key::ARP_THA),
                _ => payload.into(),
            };
            ip.icmpv6_raw(kind, 0, [high, low, 0, 0]).write(&mut frame, &body)
        }
        // Of the other protocols, only SCTP and IGMP have fields that a flow can name.
        other => {
            let header_len = if other == ip_proto::SCTP || other == ip_proto::IGMP || !is_plain {
                SCTP_HEADER_LEN
            } else {
                0
            };
            ip.write(&mut frame, IpNumber(other), &[&vec![0; header_len], payload].concat())
        }
    };
    written.expect("a frame of 16 bits of length fits in an IP packet");
    frame
}

fn tcp(flags: u128) -> TcpHeader {
    let mut tcp = TcpHeader::default();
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
