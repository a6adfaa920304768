//! Geneve, VXLAN and GRE headers, their options and BFD, from both underlays and through a switch.
//!
//! Each part of an input is a frame for the uplink, or what one read from a socket gives.

use vswitch_dataplane::Batch;
use vswitch_packet::key::{self, TunnelFlags};
use vswitch_packet::tunnel::{self, Encapsulation, Kind};
use vswitch_packet::{Key, Mac, Packet, Pool};
use vswitch_rig::tunnels::{GENEVE, GRE, UPLINK, VXLAN};

use crate::frames::{self, Cut, ENDS, PLAIN, extracted};
use crate::input::{self, Choices};
use crate::scenarios;
use crate::testbed::Testbed;

const FLOWS: &str = "priority=2,tun_metadata2=7,actions=move:tun_metadata2[0..31]->reg0,output:2
    priority=1,actions=1,controller,move:tun_src->tun_dst,move:tun_ipv6_src->tun_ipv6_dst,in_port";
const FROM_SOCKET: u8 = 1;
const IS_VXLAN: u8 = 2;
const IS_GRE: u8 = 8;
const UDP_LEN: usize = 8;

pub fn run(input: &[u8]) {
    let testbed = Testbed::populated();
    testbed.flows(FLOWS).expect("sound flows");
    let engine = &mut testbed.engine();
    for mut part in input::parts(input).map(Choices) {
        let [from_socket, is_vxlan, has_checksums, is_gre] = part.flags();
        let (kind, port) = match (is_gre, is_vxlan) {
            (true, _) => (Kind::Gre, GRE),
            (_, true) => (Kind::Vxlan, VXLAN),
            _ => (Kind::Geneve, GENEVE),
        };
        if from_socket {
            let packets = read_socket(kind, part.byte().into(), has_checksums, part.0);
            packets.iter().for_each(|packet| assert_round_trip(kind, packet));
            testbed.deliver(engine, port, packets);
        } else {
            testbed.deliver(engine, UPLINK, vec![frames::receive(part)]);
        }
        testbed.switch.run_link_protocols();
    }
    testbed.dump();
}

fn read_socket(kind: Kind, stride: usize, has_checksums: bool, bytes: &[u8]) -> Batch {
    let mut bytes = bytes.to_vec();
    let datagrams = bytes.chunks_mut(if stride == 0 { usize::MAX } else { stride });
    for datagram in datagrams.filter(|_| has_checksums) {
        let options_len = if kind == Kind::Geneve { usize::from(datagram[0]) * 4 } else { 0 };
        frames::mend_checksums(datagram.get_mut(8 + options_len..).unwrap_or_default());
    }
    let (pool, mut packets) = (&mut Pool::default(), Vec::new());
    tunnel::unpack(kind, &bytes, stride, &outer(), pool, |packet| packets.push(packet));
    packets
}

fn outer() -> Key {
    let mut key = Key::ZERO;
    key.set(key::TUN_IPV4_SRC, u32::from_be_bytes([198, 51, 100, 2]).into());
    key.set(key::TUN_IPV4_DST, u32::from_be_bytes([198, 51, 100, 1]).into());
    key.set(key::TUN_FLAGS, TunnelFlags::CHECKSUM.bits().into());
    key
}

/// A header that was accepted can be sent on, and then says the same.
fn assert_round_trip(kind: Kind, received: &Packet) {
    let (mac, options) = (Mac::BROADCAST, received.tunnel_options());
    let (mut packet, mut tunnel) = (extracted(received.bytes()), received.key);
    tunnel.set_masked(key::TUN_FLAGS, u128::MAX, TunnelFlags::KEY.bits().into());
    if packet.encapsulate(&Encapsulation::new(kind, 1, mac, mac, &tunnel, options)).is_ok() {
        let mut packet = extracted(packet.bytes());
        assert_eq!(packet.decapsulate(kind), Ok(()));
        assert_eq!((packet.bytes(), packet.tunnel_options()), (received.bytes(), options));
        packet.key.set_masked(key::TUN_FLAGS, u128::MAX, TunnelFlags::CHECKSUM.bits().into());
        assert_eq!(packet.key, received.key);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for frame in scenarios::frames() {
        let packet = extracted(&frame);
        let is_for = |kind: Kind| packet.key.get(key::TP_DST) == kind.default_port().into();
        if frame.starts_with(&[2, 0, 0, 0, 0xaa, 1]) {
            seeds.push([&[0][..], &PLAIN, &frame].concat());
        }
        for (kind, flag) in [(Kind::Geneve, 0), (Kind::Vxlan, IS_VXLAN)] {
            let datagram = packet.l4().get(UDP_LEN..).filter(|_| is_for(kind));
            seeds.extend(datagram.map(|datagram| [&[FROM_SOCKET | flag, 0], datagram].concat()));
        }
    }
    seeds.extend(ENDS.map(train));
    seeds.extend(
        [TunnelFlags::empty(), TunnelFlags::KEY | TunnelFlags::CHECKSUM]
            .into_iter()
            .flat_map(in_gre),
    );
    seeds.push(input::join(&[0x40, 0x80, 0xc0].map(bfd)));
    seeds
}

fn in_geneve(frame: &[u8]) -> Vec<u8> {
    let mut datagram = Vec::new();
    Kind::Geneve.append_header(&outer(), &[], &mut datagram);
    [&datagram, frame].concat()
}

/// A frame as the uplink has it, and as a raw socket does.
fn in_gre(flags: TunnelFlags) -> [Vec<u8>; 2] {
    let (mut tunnel, mut packet) =
        (outer(), extracted(&frames::tcp(ENDS[0], ".", [1, 1], &[7; 20])));
    tunnel.set(key::TUN_IPV4_DST, u32::from_be_bytes([192, 0, 2, 1]).into());
    tunnel.set(key::TUN_FLAGS, flags.bits().into());
    let header =
        Encapsulation::new(Kind::Gre, 0, Mac([2; 6]), Mac([2, 0, 0, 0, 0xaa, 1]), &tunnel, &[]);
    packet.encapsulate(&header).expect("it is short");
    [
        [&[0][..], &PLAIN, packet.bytes()].concat(),
        [&[FROM_SOCKET | IS_GRE, 0], packet.l4()].concat(),
    ]
}

/// Consecutive segments, as `UDP_GRO` hands them over.
fn train(ends: [&str; 2]) -> Vec<u8> {
    let mut whole = extracted(&frames::tcp(ends, ".", [1, 1], &[7; 20]));
    whole.offload.segment_size = 8;
    let segments = frames::pieces(&whole, Cut::Segments);
    let datagrams: Vec<_> = segments.iter().map(|segment| in_geneve(segment.bytes())).collect();
    [vec![FROM_SOCKET, datagrams[0].len() as u8], datagrams.concat()].concat()
}

fn bfd(state: u8) -> Vec<u8> {
    let frame = format!(
        "002320000001 020000000001 0800 45000034 00000000 ff110000 a9fe0101 a9fe0100 \
         c0000ec8 00200000 20{state:02x}0318 00000007 00000000 000186a0 000186a0 00000000"
    );
    let mut frame = hex::decode(frame.replace(' ', "")).expect("hex");
    frames::mend_checksums(&mut frame);
    [vec![FROM_SOCKET, 0], in_geneve(&frame)].concat()
}
