//! Internal ports: the switch's interfaces to the host.

use std::net::UdpSocket;
use std::path::Path;

use socket2::SockRef;
use vswitch_dataplane::DropReason;
use vswitch_netdev::{Error, PortKind, Ports, host};
use vswitch_packet::Mac;
use vswitch_packet::key::PKT_MARK;

use crate::sandbox::{Pod, sandbox, sh};
use crate::wiring::{DEADLINE, INTERNAL, Port, QUIET, Wire, await_link, frame, frames, ports};

const MAC: Mac = Mac([2, 0, 0, 0, 0, 9]);

async fn open_and_raise() -> Port {
    let port = Port::open("gw0", PortKind::Internal { mac: Some(MAC) }).await;
    host::set_mtu(port.attachment.link.index, 9000).await.unwrap();
    host::set_up(port.attachment.link.index, true).await.unwrap();
    await_link("gw0");
    port
}

#[test]
fn marks_come_from_the_host_without_changing_frames() {
    sandbox(async || {
        let (mut port, wire) = (open_and_raise().await, Wire::on("gw0"));
        for (mark, len) in [(0x8000_0000, 14), (0, 60), (u32::MAX, 9014), (7, 42)] {
            wire.0.set_mark(mark).unwrap();
            wire.send(&[frame(0, len)]);
            let packet = &port.receive(1)[0];
            assert_eq!((packet.key.get(PKT_MARK), packet.bytes()), (mark.into(), &*frame(0, len)));
        }
        port.exchange(&wire, &frames(200, 100));
        assert_eq!(port.drops(), []);
    });
}

#[test]
fn marks_reach_the_host() {
    sandbox(async || {
        const MARK: u32 = 0x8000_0021;
        let mut port = open_and_raise().await;
        // The port plays a mirror: with a datagram's addresses swapped, its checksums still hold.
        sh(&format!("ip addr add 10.0.0.1/24 dev gw0; ip neigh add 10.0.0.2 dev gw0 lladdr {MAC}"));
        let socket = UdpSocket::bind("10.0.0.1:53").unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let load_mark = (libc::SKF_AD_OFF + libc::SKF_AD_MARK) as u32;
        let only_marked = [
            (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, load_mark),
            (libc::BPF_JMP | libc::BPF_JEQ, 1, MARK),
            (libc::BPF_RET, 0, u32::MAX),
            (libc::BPF_RET, 0, 0),
        ];
        let filter =
            only_marked.map(|(op, skip, k)| socket2::SockFilter::new(op as u16, 0, skip, k));
        SockRef::from(&socket).attach_filter(&filter).unwrap();

        for (text, mark) in [("unmarked", 0), ("mistaken", 1), ("marked", MARK)] {
            socket.send_to(text.as_bytes(), "10.0.0.2:53").unwrap();
            let mut packets = port.receive(1);
            packets[0].bytes_mut()[26..34].rotate_left(4);
            packets[0].key.set(PKT_MARK, mark.into());
            assert_eq!(port.transmit(0, &mut packets).packets, 1);
        }
        let mut text = [0; 16];
        let len = socket.recv(&mut text).unwrap();
        assert_eq!(&text[..len], b"marked");
    });
}

#[test]
fn the_interface_lasts_until_it_is_released() {
    sandbox(async || {
        let link = open_and_raise().await.attachment.link;
        assert_eq!((&*link.name, link.mac, link.up), ("gw0", MAC, false));
        sh("ip addr add 10.0.0.1/24 dev gw0");

        let mut port = Port::open("gw0", INTERNAL).await;
        let again = &port.attachment.link;
        assert_eq!((again.index, again.mac, again.mtu, again.up), (link.index, MAC, 9000, true));
        assert!(sh("ip addr show gw0").contains("10.0.0.1/24"));
        port.exchange(&Wire::on("gw0"), &frames(3, 60));
        drop(port);

        assert_eq!(ports().unreleased().await.unwrap(), ["gw0"]);
        ports().release("gw0").await.unwrap();
        assert_eq!(sh("ip link show type veth"), "");
    });
}

#[test]
fn the_interface_may_move_to_another_namespace() {
    sandbox(async || {
        drop(Port::open("gw0", INTERNAL).await);
        let pod = Pod::unplugged();
        sh(&format!("ip link set gw0 netns {}", pod.path()));
        pod.sh("ip link set gw0 name eth0; ip link set eth0 up");
        pod.enter(|| await_link("eth0"));
        Port::open("gw0", INTERNAL).await.exchange(&Wire::in_pod(&pod), &frames(3, 60));
        ports().release("gw0").await.unwrap();
        assert_eq!(pod.sh("ip link show type veth"), "");
    });
}

#[test]
fn an_unrelated_device_is_neither_taken_nor_deleted() {
    sandbox(async || {
        let _pod = Pod::new("p0");
        drop(Port::open("gw0", INTERNAL).await);
        let other = Ports::new(Path::new("/run/other"));
        for name in ["p0", "gw0"] {
            assert!(matches!(other.open(name, INTERNAL).await, Err(Error::NameTaken)));
            other.release(name).await.unwrap();
            sh(&format!("ip link show {name}"));
        }
    });
}

#[test]
fn a_refused_setting_leaves_no_device() {
    sandbox(async || {
        let kind = PortKind::Internal { mac: Some(Mac::BROADCAST) };
        let error = ports().open("gw0", kind).await.err().unwrap();
        assert!(error.to_string().starts_with("cannot give the device that"), "{error}");
        assert_eq!(sh("ip link show type veth"), "");
    });
}

#[test]
fn frames_for_an_interface_that_is_down_are_counted_and_gone() {
    sandbox(async || {
        let mut port = Port::open("gw0", INTERNAL).await;
        let mut packets = port.packets(&frames(100, 60));
        packets[50].key.set(PKT_MARK, 1);
        assert_eq!(port.transmit(0, &mut packets).packets, 0);
        assert_eq!(port.drops(), [(DropReason::TxFailed, 100)]);
        sh("ip link set gw0 up");
        await_link("gw0");
        port.exchange(&Wire::on("gw0"), &frames(2, 70));
    });
}

#[test]
fn the_switch_end_sends_nothing_of_its_own() {
    sandbox(async || {
        sh("echo 0 > /proc/sys/net/ipv6/conf/default/disable_ipv6");
        let _port = open_and_raise().await;
        let switch_end = sh("ip -o link show gw0 | sed 's/.*@\\([^:]*\\):.*/\\1/'");
        // The stack's frames fail to leave, which is the point.
        let _ = Wire::on(switch_end.trim()).0.send(&frame(0, 60));
        std::thread::sleep(QUIET);
        assert!(sh("ip -s -j link show gw0").contains(r#""rx":{"bytes":0,"#));
    });
}
