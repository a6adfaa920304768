use std::collections::HashSet;

use proptest::prelude::*;
use vswitch_packet::key::{self, TunnelFlags};
use vswitch_packet::tunnel::{self, BadHeader, Encapsulation, Kind};
use vswitch_packet::{Checksum, Key, Mac, Packet, Pool, TooLong, options_digest};
use vswitch_property::for_all;

use crate::frames::{self, Protocol, UDP, assert_checksums, assert_fresh, bytes, extracted};
use crate::pieces::{large, wire_frames};

/// As Open vSwitch accepts them around [`UDP`].
const GENEVE: &str = "02000000aa01 02000000bb02 0800 45000068000100004011f680c0000202c0000201
    c82217c100544328 0240655800000100 01048001aabbcc07";
const VXLAN: &str = "02000000aa01 02000000bb02 0800 45000060000100004011f688c0000202c0000201
    c82212b5004c3ca5 0800000000006400";

fn tunnel_key(is_ipv6: bool, flags: TunnelFlags) -> Key {
    let mut key = Key::ZERO;
    key.set(if is_ipv6 { key::TUN_IPV6_SRC } else { key::TUN_IPV4_SRC }, 0xc000_0201);
    key.set(if is_ipv6 { key::TUN_IPV6_DST } else { key::TUN_IPV4_DST }, 0xc000_0202);
    key.set(key::TUN_ID, 0xab_cdef);
    key.set(key::TUN_TOS, 0xba);
    key.set(key::TUN_TTL, 64);
    key.set(key::TUN_FLAGS, flags.bits().into());
    key
}

fn encapsulation(kind: Kind, tunnel: &Key, options: &[u8]) -> Encapsulation {
    Encapsulation::new(kind, kind.default_port(), Mac([2; 6]), Mac([4; 6]), tunnel, options)
}

fn unpack(datagrams: &[u8], stride: usize) -> (Vec<Packet>, u64) {
    let (mut packets, pool) = (Vec::new(), &mut Pool::default());
    let emit = |packet: Box<Packet>| packets.push(*packet);
    let bad = tunnel::unpack(Kind::Vxlan, datagrams, stride, &Key::ZERO, pool, emit);
    (packets, bad)
}

fn in_vxlan(frame: &[u8]) -> Vec<u8> {
    [&bytes("0800000000006400"), frame].concat()
}

#[test]
fn a_geneve_header_with_a_critical_option() {
    let mut options = Vec::new();
    tunnel::push_option(&mut options, 0x104, 0x80, &[0x11, 0x22, 0x33, 0x44]).unwrap();
    let outer =
        encapsulation(Kind::Geneve, &tunnel_key(false, TunnelFlags::DONT_FRAGMENT), &options);
    let mut packet = extracted(&bytes(UDP));
    packet.encapsulate(&outer).unwrap();
    packet.set(key::TP_SRC, 0);
    let headers = "040404040404 020202020202 0800 45ba0068000040004011b5c7c0000201c0000202
        000017c100540000 02406558abcdef00 0104800111223344";
    assert_eq!(hex::encode(packet.bytes()), hex::encode(bytes(&format!("{headers} {UDP}"))));
    assert_eq!(packet.key, outer.outer_key());
}

#[test]
fn decapsulation_fills_in_the_tunnel_fields() {
    for (kind, outer, id, options) in
        [(Kind::Geneve, GENEVE, 1, "01048001aabbcc07"), (Kind::Vxlan, VXLAN, 100, "")]
    {
        let mut packet = extracted(&bytes(&format!("{outer} {UDP} 00000000")));
        packet.set(key::CT_MARK, 1);
        packet.decapsulate(kind).unwrap();
        assert_eq!(
            (packet.bytes(), packet.tunnel_options()),
            (&bytes(UDP)[..], &bytes(options)[..])
        );
        let fields = [key::TUN_ID, key::TUN_IPV4_SRC, key::CT_MARK, key::TUN_OPTIONS];
        let digest = options_digest(&bytes(options)).into();
        assert_eq!(fields.map(|field| packet.key.get(field)), [id, 0xc000_0202, 0, digest]);
    }
}

#[test]
fn bad_headers_are_refused() {
    let (geneve, vxlan) = (GENEVE.replace("4328", "0000"), VXLAN.replace("3ca5", "0000"));
    let decapsulate =
        |kind, outer: &str| extracted(&bytes(&format!("{outer} {UDP}"))).decapsulate(kind);
    assert_eq!(
        (decapsulate(Kind::Geneve, &geneve), decapsulate(Kind::Vxlan, &vxlan)),
        (Ok(()), Ok(()))
    );
    let damage = [
        ("f680", "f681"),
        ("00540000", "00544329"),
        ("00540000", "00550000"),
        ("02406558", "42406558"),
        ("02406558", "3f406558"),
        ("02406558", "02400800"),
        ("01048001", "01048002"),
    ];
    for (right, wrong) in damage {
        assert_eq!(
            decapsulate(Kind::Geneve, &geneve.replace(right, wrong)),
            Err(BadHeader),
            "{wrong}"
        );
    }
    assert_eq!(decapsulate(Kind::Vxlan, &vxlan.replace(" 08000000", " 00000000")), Err(BadHeader));
    assert_eq!(decapsulate(Kind::Vxlan, &vxlan.replace(" 08000000", " ffffffff")), Ok(()));
}

#[test]
fn what_goes_in_comes_out() {
    for_all(300, (frames::short(), any::<[bool; 2]>()), |(frame, [is_geneve, is_ipv6])| {
        let (kind, options, oam) = match is_geneve {
            true => (Kind::Geneve, bytes("ffff0101aabbccdd"), TunnelFlags::OAM),
            false => (Kind::Vxlan, Vec::new(), TunnelFlags::empty()),
        };
        let mut tunnel = tunnel_key(is_ipv6, oam | TunnelFlags::CHECKSUM);
        tunnel.set(key::TUN_OPTIONS, options_digest(&options).into());
        let mut packet = frames::partial(&frame);
        packet.encapsulate(&encapsulation(kind, &tunnel, &options)).unwrap();
        assert_checksums(packet.bytes());
        assert_fresh(&packet);

        let mut packet = extracted(packet.bytes());
        packet.decapsulate(kind).unwrap();
        assert_eq!((packet.bytes(), packet.tunnel_options()), (&frame[..], &options[..]));
        assert_eq!(packet.key.0[key::TUNNEL_WORDS], tunnel.0[key::TUNNEL_WORDS]);
        assert_fresh(&packet);
    });
}

#[test]
fn an_inner_checksum_that_linux_left_unfinished_is_recognised() {
    let inner = frames::partial(&bytes(UDP));
    let told = Checksum::Partial { start: 50 + 34, offset: 6 };
    let unsummed = VXLAN.replace("3ca5", "0000");
    for (outer, state) in
        [(VXLAN, told), (VXLAN, Checksum::Unverified), (&unsummed, Checksum::Unverified)]
    {
        let mut packet = extracted(&[&bytes(outer), inner.bytes()].concat());
        packet.offload.checksum = state;
        packet.decapsulate(Kind::Vxlan).unwrap();
        packet.finish_checksum();
        assert_eq!(packet.bytes(), bytes(UDP));
    }
}

#[test]
fn options_are_padded_and_bounded() {
    let mut wire = Vec::new();
    tunnel::push_option(&mut wire, 1, 2, &[3]).unwrap();
    assert_eq!(tunnel::push_option(&mut wire, 4, 5, &[6; 125]), Err(TooLong));
    tunnel::push_option(&mut wire, 4, 5, &[6; 124]).unwrap();
    assert_eq!(tunnel::push_option(&mut wire, 7, 8, &[9; 116]), Err(TooLong));
    assert!(tunnel::options(&wire).eq([(1, 2, &[3, 0, 0, 0][..]), (4, 5, &[6; 124])]));
}

#[test]
fn the_flow_hash_spreads_flows_and_keeps_each_together() {
    let hash_with = |field, value| {
        let mut packet = extracted(&bytes(UDP));
        packet.set(field, value);
        packet.flow_hash()
    };
    for field in [key::TP_SRC, key::TP_DST, key::IPV4_SRC, key::IPV4_DST] {
        let buckets: HashSet<_> = (0..256).map(|value| hash_with(field, value) % 32).collect();
        assert_eq!(buckets.len(), 32);
    }
    assert_eq!(hash_with(key::IP_TTL, 1), hash_with(key::ETH_SRC, 2));
}

#[test]
fn a_train_of_datagrams_is_joined_around_a_bad_one() {
    for_all(10, frames::of(Protocol::Tcp, 4500), |frame| {
        let frames = wire_frames(&large(&frame, 1000));
        let mut datagrams: Vec<_> = frames.iter().map(|frame| in_vxlan(frame)).collect();
        datagrams[2][0] = 0;
        let (packets, bad) = unpack(&datagrams.concat(), datagrams[0].len());
        assert_eq!((packets.len(), bad), (2, 1));
        assert_eq!(wire_frames(&packets[0]), frames[..2]);
        assert_eq!(wire_frames(&packets[1]), frames[3..]);
    });
}

#[test]
fn a_train_has_the_packets_that_its_segments_would_be_and_comes_apart_again() {
    let cases = (frames::of(Protocol::Tcp, 3000..64_000), 200..1450u16, any::<[bool; 2]>());
    for_all(30, cases, |(frame, size, [is_geneve, is_ipv6])| {
        let kind = if is_geneve { Kind::Geneve } else { Kind::Vxlan };
        let tunnel = tunnel_key(is_ipv6, TunnelFlags::CHECKSUM | TunnelFlags::DONT_FRAGMENT);
        let (outer, packet) = (encapsulation(kind, &tunnel, &[]), large(&frame, size));
        let (pool, mut inner) = (&mut Pool::default(), Vec::new());
        let wrap = |segment: &Vec<u8>| {
            let mut segment = extracted(segment);
            segment.encapsulate(&outer).unwrap();
            segment.bytes().to_vec()
        };
        // Segmentation counts the identification up, which means nothing if a packet is never fragmented.
        let without_id = |mut frame: Vec<u8>| {
            assert_checksums(&frame);
            [18, 19, 24, 25].into_iter().filter(|_| !is_ipv6).for_each(|at| frame[at] = 0);
            frame
        };
        let trains = packet.encapsulate_in_trains(&outer, pool).unwrap();
        let sent = trains.iter().flat_map(|train| wire_frames(train));
        assert!(sent.map(without_id).eq(wire_frames(&packet).iter().map(wrap).map(without_id)));

        for train in &trains {
            assert!(wire_frames(train).len() <= 64);
            assert_eq!(train.decapsulate_train(kind, pool, |it| inner.push(it)), Some(0));
        }
        let cut = |it: &Packet| match it.offload.segment_size {
            0 => vec![it.bytes().to_vec()],
            _ => wire_frames(it),
        };
        assert!(inner.iter().flat_map(|it| cut(it)).eq(wire_frames(&packet)));
        assert!(inner.iter().all(|it| it.key.get(key::TUN_ID) == tunnel.get(key::TUN_ID)));
    });
}

#[test]
fn an_unsegmented_inner_frame_gets_a_segment_size() {
    let cases = (frames::of(Protocol::Tcp, 30_000), frames::of(Protocol::Udp, 3000));
    for_all(10, cases, |(tcp, udp)| {
        let tcp = in_vxlan(frames::partial(&tcp).bytes());
        let (packets, _) = unpack(&tcp, tcp.len());
        assert_eq!(packets[0].wire_len(), packets[0].l3_offset().unwrap() + 1280);
        wire_frames(&packets[0]).iter().for_each(|frame| assert_checksums(frame));

        let udp = large(&udp, 1000);
        let (packets, _) = unpack(&in_vxlan(udp.bytes()), 1000);
        assert_eq!(wire_frames(&packets[0]), wire_frames(&udp));
    });
}

#[test]
fn a_large_frame_is_cut_inside_the_tunnel_of_another() {
    let cases = (frames::tcp_or_udp(3000), any::<[bool; 3]>());
    for_all(200, cases, |(frame, [is_geneve, is_ipv6, has_checksum])| {
        let (kind, options) = match is_geneve {
            true => (Kind::Geneve, &[1, 2, 3, 1, 4, 5, 6, 7][..]),
            false => (Kind::Vxlan, &[][..]),
        };
        let mut outer = Key::ZERO;
        outer.set(if is_ipv6 { key::TUN_IPV6_DST } else { key::TUN_IPV4_DST }, 9);
        outer.set(key::TUN_FLAGS, (u16::from(has_checksum) * TunnelFlags::CHECKSUM.bits()).into());
        let header = Encapsulation::new(kind, 7, Mac::BROADCAST, Mac::BROADCAST, &outer, options);

        let mut inner = frames::partial(&frame);
        let Checksum::Partial { start, offset } = inner.offload.checksum else { unreachable!() };
        let mut large = extracted(inner.bytes());
        large.encapsulate(&header).unwrap();
        let start = start + header.overhead() as u16;
        large.offload.checksum = Checksum::Partial { start, offset };
        (large.offload.segment_size, inner.offload.segment_size) = (1400, 1400);
        assert_eq!(large.wire_len(), header.overhead() + inner.wire_len());

        let [outer, inner] = [large, inner].map(|whole| {
            let mut pieces = Vec::new();
            whole.segment(&mut Pool::default(), |piece| pieces.push(piece)).unwrap();
            pieces.iter_mut().for_each(|piece| piece.finish_checksum());
            pieces
        });
        assert_eq!((outer.len(), inner.len()), (3, 3));
        for (outer, inner) in outer.iter().zip(inner) {
            frames::assert_fresh(outer);
            let mut received = extracted(outer.bytes());
            assert_eq!(received.l4()[6..8] != [0, 0], has_checksum);
            received.decapsulate(kind).unwrap();
            assert_eq!(received.bytes(), inner.bytes());
        }
    });
}
