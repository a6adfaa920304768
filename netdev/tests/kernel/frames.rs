//! Frames through ports on existing devices.

use std::fs::File;
use std::io::{Read, Write};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use etherparse::{PacketBuilder, TcpOptionElement};
use vswitch_dataplane::DropReason;
use vswitch_netdev::PortKind;
use vswitch_packet::{Checksum, Offload, VlanLimit};

use crate::sandbox::{Pod, sandbox, sh};
use crate::wiring::{Port, QUIET, VETH_KINDS, Wire, await_link, frame, frames, jumbo_mtu};

/// Runs `test` on each kind of port for a veth with `settings`, and checks that nothing is dropped.
fn on_each_kind(settings: &str, test: impl Fn(&mut Port, &Pod) + Sync) {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::with("p0", &settings.replace("JUMBO", &jumbo_mtu(kind).to_string()));
            let mut port = Port::open("p0", kind).await;
            test(&mut port, &pod);
            assert_eq!(port.drops(), [], "{kind:?}");
        });
    }
}

#[test]
fn ports_say_which_io_they_picked() {
    sandbox(async || {
        let _pods =
            [Pod::new("p0"), Pod::new("p1"), Pod::with("p2", "numrxqueues 4 numtxqueues 4")];
        sh("ip link add base type veth; ip link add p3 link base type macvlan");
        sh("ip link add p4 link base type macvlan");
        for (name, kind, method) in [
            ("p0", PortKind::System, "af_packet"),
            ("p1", PortKind::AfXdp, "afxdp (native, 1 queue)"),
            ("p2", PortKind::AfXdp, "afxdp (native, 4 queues)"),
            ("p3", PortKind::System, "af_packet"),
            ("p4", PortKind::AfXdp, "afxdp (generic, 1 queue)"),
        ] {
            assert_eq!(Port::open(name, kind).await.attachment.method, method);
        }
    });
}

#[test]
fn a_burst_leaves_whole_with_nothing_behind_it() {
    on_each_kind("", |port, pod| {
        let wire = Wire::in_pod(pod);
        for count in [1, 31, 32, 33, 200] {
            port.exchange(&wire, &frames(count, 60));
        }
        assert!(port.poll().is_empty() && !port.is_ready_within(QUIET));
    });
}

#[test]
fn buffers_are_used_many_times_over_without_loss() {
    on_each_kind("", |port, pod| {
        let wire = Wire::in_pod(pod);
        let frames: Vec<_> = (0..900).map(|n| frame(n, 1514 - n * 5 / 3)).collect();
        (0..12).for_each(|_| port.exchange(&wire, &frames));
    });
}

#[test]
fn jumbo_and_ordinary_frames_keep_their_order() {
    on_each_kind("mtu JUMBO", |port, pod| {
        let wire = Wire::in_pod(pod);
        let lengths = [9014, 60, 1792, 1793, 1920, 1921, 3840, 3841, 7680, 7681, 64]
            .map(|len| len.min(port.attachment.link.mtu as usize + 14));
        let frames: Vec<_> = (0..200).map(|n| frame(n, lengths[n % lengths.len()])).collect();
        (0..8).for_each(|_| port.exchange(&wire, &frames));
    });
}

#[test]
fn vlan_tags_arrive_as_they_were_sent() {
    on_each_kind("mtu JUMBO", |port, pod| {
        let tags: [&[u8]; 4] = [
            &[0x81, 0, 0, 0],
            &[0x81, 0, 0xb0, 5],
            &[0x88, 0xa8, 0x0f, 0xfe],
            &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 9],
        ];
        let tagged = |len, tag| [&frame(0, len)[..12], tag, &frame(0, len)[12..]].concat();
        let frames: Vec<_> =
            tags.iter().flat_map(|tag| [tagged(60, tag), tagged(3000, tag)]).collect();
        Wire::in_pod(pod).send(&frames);
        assert!(port.receive(frames.len()).iter().map(|packet| packet.bytes()).eq(&frames));
    });
}

#[test]
fn every_queue_receives_and_sends() {
    on_each_kind("numrxqueues 4 numtxqueues 4", |port, pod| {
        pod.sh(
            "ip addr add 10.0.0.1/24 dev eth0; ip neigh add 10.0.0.2 dev eth0 lladdr 2:0:0:0:0:2",
        );
        let socket = pod.enter(|| UdpSocket::bind("10.0.0.1:0").unwrap());
        for flow in 1..=200 {
            socket.send_to(b"spread by hash", ("10.0.0.2", flow)).unwrap();
        }
        assert!(port.is_ready_within(QUIET));
        let ready =
            port.readiness().filter(|fd| nix::poll::poll(&mut [fd.clone()], 100u8) == Ok(1));
        assert_eq!(ready.count(), port.io.rx.len(), "one socket of each queue has frames");
        assert_eq!(port.receive(200).len(), 200);

        let wire = Wire::in_pod(pod);
        for queue in 0..port.io.tx.len() {
            let mut packets = port.packets(&[frame(queue, 60)]);
            port.transmit(queue, &mut packets);
            assert_eq!(wire.receive(1), [frame(queue, 60)]);
        }
    });
}

#[test]
fn frames_that_find_no_room_are_counted() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::new("p0");
            let (mut port, wire) = (Port::open("p0", kind).await, Wire::in_pod(&pod));
            wire.send(&frames(3000, 60));
            let mut received = 0;
            while port.is_ready_within(QUIET) {
                received += port.poll().len() as u64;
            }
            assert_eq!(port.drops(), [(DropReason::RxOverflow, 3000 - received)], "{kind:?}");
            port.exchange(&wire, &frames(10, 60));
        });
    }
}

#[test]
fn frames_that_cannot_be_sent_are_counted() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::new("p0");
            let (mut port, wire) = (Port::open("p0", kind).await, Wire::in_pod(&pod));
            let sent = port.send(&[vec![], frame(0, 5), frame(1, 60), frame(2, 4000)]);
            assert_eq!((sent.packets, wire.receive(1)), (1, vec![frame(1, 60)]));
            assert_eq!(port.drops(), [(DropReason::Malformed, 2), (DropReason::OverMtu, 1)]);
        });
    }
}

/// Makes the tap device `name`, and returns the end that a virtual machine would hold.
#[expect(unsafe_code)]
fn tap(name: &str, flags: libc::c_int) -> File {
    let file = File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI | flags) as u16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: `request` is as large as the structure that the kernel reads and writes.
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) }, 0);
    file
}

#[test]
fn a_virtual_machine_tap_carries_frames() {
    sandbox(async || {
        let mut guest = tap("vm0", 0);
        sh("ip link set vm0 mtu 9000 up");
        await_link("vm0");
        let mut port = Port::open("vm0", PortKind::System).await;
        assert_eq!(port.attachment.method, "af_packet");
        for frame in [frame(0, 60), frame(1, 9000)] {
            guest.write_all(&frame).unwrap();
            let mut packets = port.receive(1);
            assert_eq!(port.transmit(0, &mut packets).packets, 1);
            let mut echo = vec![0; 10_000];
            let len = guest.read(&mut echo).unwrap();
            assert_eq!(echo[..len], frame);
        }
    });
}

#[test]
fn a_datagram_that_a_virtual_machine_left_whole_is_fragmented_later() {
    sandbox(async || {
        let mut guest = tap("vm0", libc::IFF_VNET_HDR);
        sh("ip link set vm0 up");
        let mut port = Port::open("vm0", PortKind::System).await;
        let mut datagram = Vec::new();
        etherparse::PacketBuilder::ethernet2([2; 6], [4; 6])
            .ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64)
            .udp(1000, 53)
            .write(&mut datagram, &frame(0, 5000))
            .unwrap();
        // A virtio-net header: the checksum is to be done, and the datagram cut at 1480 bytes.
        let header = [[1, 3], [42, 0], 1480u16.to_le_bytes(), [34, 0], [6, 0]].concat();
        guest.write_all(&[header, datagram.clone()].concat()).unwrap();
        guest.write_all(&[vec![0; 10], frame(1, 60)].concat()).unwrap();

        let packets = port.receive(2);
        assert!(packets[0].bytes() == datagram && packets[1].bytes() == frame(1, 60));
        assert_eq!(packets[0].fragment_size, 1500);
    });
}

#[test]
fn a_large_frame_of_just_one_segment_is_sent() {
    sandbox(async || {
        let (pod, mut frame) = (Pod::new("p0"), Vec::new());
        let (mut port, wire) = (Port::open("p0", PortKind::System).await, Wire::in_pod(&pod));
        await_link("p0");
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 64);
        let tcp = ip.tcp(1, 2, 3, 4).options(&[TcpOptionElement::Timestamp(5, 6)]).unwrap();
        tcp.write(&mut frame, &[7; 1000]).unwrap();
        let mut packets = port.packets(std::slice::from_ref(&frame));
        packets[0].extract(VlanLimit::One);
        let checksum = Checksum::Partial { start: 54, offset: 16 };
        packets[0].offload = Offload { checksum, segment_size: 1000 };
        assert_eq!((port.transmit(0, &mut packets).packets, port.drops()), (1, vec![]));
        assert_eq!(wire.receive(1)[0].len(), frame.len());
    });
}
