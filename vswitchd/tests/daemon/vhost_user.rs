//! vhost-user ports, with guests that are sound and guests that are not.

use std::fs::File;
use std::os::unix::net::{UnixListener, UnixStream};

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use nix::sys::signal::Signal;

use crate::harness::{Daemon, eventually};
use crate::virtio::*;

const ADDRESSES: [[u8; 4]; 2] = [[10, 0, 0, 1], [10, 0, 0, 2]];
const TCP_HEADERS: usize = 54;

/// A guest whose front end listens, as QEMU does for a `dpdkvhostuserclient` port.
struct Machine {
    name: &'static str,
    listener: UnixListener,
    guest: Guest,
}

impl Machine {
    fn start(daemon: &Daemon, name: &'static str, guest: Guest) -> Self {
        let path = daemon.dir().join(format!("{name}.vhost"));
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let options =
            format!("type=dpdkvhostuserclient options:vhost-server-path={}", path.display());
        daemon.vsctl(&format!("add-port br0 {name} -- set interface {name} {options}"));
        let mut machine = Self { name, listener, guest };
        machine.reconnect(daemon);
        machine
    }

    fn try_attach(&mut self) -> Option<vhost::Result<()>> {
        self.listener.accept().ok().map(|(stream, _)| self.guest.attach(stream))
    }

    fn reconnect(&mut self, daemon: &Daemon) {
        eventually(|| self.try_attach().is_some_and(|attached| attached.is_ok()));
        await_link(daemon, self.name, true);
    }
}

fn await_link(daemon: &Daemon, name: &str, is_up: bool) {
    let is_down =
        || daemon.ofctl(&format!("-O OpenFlow15 dump-ports-desc br0 {name}")).contains("LINK_DOWN");
    eventually(|| is_down() != is_up);
}

/// What either sends goes to the other.
fn pair(a: Guest, b: Guest) -> Option<(Daemon, Machine, Machine)> {
    let daemon = Daemon::start()?;
    let (a, b) = (Machine::start(&daemon, "a", a), Machine::start(&daemon, "b", b));
    daemon.ofctl("add-flow br0 in_port=a,actions=b");
    daemon.ofctl("add-flow br0 in_port=b,actions=a");
    Some((daemon, a, b))
}

fn plain_pair() -> Option<(Daemon, Machine, Machine)> {
    pair(Guest::new(0, 1), Guest::new(0, 1))
}

fn tcp(payload_len: usize) -> Vec<u8> {
    let payload = Vec::from_iter((0..payload_len).map(|n| (n % 251) as u8));
    let headers = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(ADDRESSES[0], ADDRESSES[1], 64);
    let mut frame = Vec::new();
    headers.tcp(1000, 80, 1, 512).ack(1).write(&mut frame, &payload).unwrap();
    frame
}

/// A large frame whose checksum is left undone, and the header that says so.
fn offloaded(payload_len: usize) -> ([u8; HEADER_LEN], Vec<u8>) {
    let mut frame = tcp(payload_len);
    let pseudo_header = 0x0a00 + 1 + 0x0a00 + 2 + 6 + 20 + payload_len as u16;
    frame[50..52].copy_from_slice(&pseudo_header.to_be_bytes());
    let [low, high] = 1000u16.to_le_bytes();
    ([1, 1, 54, 0, low, high, 34, 0, 16, 0, 0, 0], frame)
}

#[track_caller]
fn assert_passes(from: &mut Machine, to: &mut Machine) {
    to.guest.offer_room(0, 1, 2048);
    from.guest.send(0, &tcp(100));
    assert_eq!(to.guest.receive().1, tcp(100));
}

#[track_caller]
fn await_drops(daemon: &Daemon, line: &str) {
    eventually(|| daemon.appctl("dpctl/show-drops").lines().any(|it| it == line));
}

#[test]
fn frames_pass_in_order_round_and_round_the_rings() {
    let Some((daemon, mut a, mut b)) = plain_pair() else { return };
    for round in 0..6 {
        b.guest.offer_room(0, 100, 1600);
        (0..100).for_each(|n| a.guest.send(0, &tcp(round + 14 * n)));
        (0..100).for_each(|n| assert_eq!(b.guest.receive().1, tcp(round + 14 * n)));
    }
    eventually(|| b.guest.was_interrupted(0));
    assert_passes(&mut b, &mut a);
    assert_eq!(daemon.appctl("dpctl/show-drops"), "");
    eventually(|| daemon.vsctl("get interface a status:status") == "connected");
}

#[test]
fn a_frame_may_lie_in_any_pieces_and_behind_an_indirect_descriptor() {
    let Some((_daemon, mut a, mut b)) = plain_pair() else { return };
    let bytes = [&[0; HEADER_LEN][..], &tcp(500)].concat();
    let pieces = [&bytes[..5], &[], &bytes[5..30], &bytes[30..]];
    let link = |(next, piece)| Descriptor { next, ..a.guest.buffer(piece, u16::from(next < 4)) };
    let chain = Vec::from_iter((1..).zip(pieces).map(link));
    let table = a.guest.buffer(&Vec::from_iter(chain.iter().flat_map(|it| it.bytes())), INDIRECT);
    b.guest.offer_room(0, 2, 2048);
    for chain in [&chain[..], &[table]] {
        a.guest.offer(1, chain);
        assert_eq!(b.guest.receive().1, tcp(500));
    }
}

#[test]
fn a_large_frame_stays_whole_in_mergeable_buffers() {
    let guests = (Guest::new(SENDS_OFFLOADED, 1), Guest::new(TAKES_OFFLOADED | MERGEABLE, 1));
    let Some((_daemon, mut a, mut b)) = pair(guests.0, guests.1) else { return };
    let (header, frame) = offloaded(30_000);
    b.guest.offer_room(0, 20, 1536);
    a.guest.send_with(0, header, &frame);
    let (got_header, got) = b.guest.receive();
    assert!(got == frame);
    assert_eq!((&got_header[..2], &got_header[4..10]), (&header[..2], &header[4..10]));
    assert_eq!(got_header[10], 20, "buffers");
}

#[test]
fn a_guest_without_offloads_gets_segments_with_their_checksums() {
    let Some((_daemon, mut a, mut b)) = pair(Guest::new(SENDS_OFFLOADED, 1), Guest::new(0, 1))
    else {
        return;
    };
    let (header, frame) = offloaded(4500);
    b.guest.offer_room(0, 5, 1536);
    a.guest.send_with(0, header, &frame);
    for payload in frame[TCP_HEADERS..].chunks(1000) {
        let (header, segment) = b.guest.receive();
        let Some(TransportSlice::Tcp(tcp)) =
            SlicedPacket::from_ethernet(&segment).unwrap().transport
        else {
            panic!("not TCP");
        };
        assert_eq!((&header[..2], tcp.payload()), (&[0, 0][..], payload));
        assert_eq!(tcp.calc_checksum_ipv4(ADDRESSES[0], ADDRESSES[1]), Ok(tcp.checksum()));
    }
}

#[test]
fn each_queue_is_received_from_and_keeps_its_order_in_a_queue_of_the_other_guest() {
    let Some((daemon, mut a, mut b)) = pair(Guest::new(0, 3), Guest::new(0, 3)) else { return };
    eventually(|| daemon.vsctl("get interface a status:num_of_vrings") == "\"6\"");
    eventually(|| daemon.vsctl("get interface b status:num_of_vrings") == "\"6\"");
    (0..3).for_each(|queue| b.guest.offer_room(queue, 10, 2048));
    (0..30).for_each(|n| a.guest.send(n % 3, &tcp(n)));
    let mut lengths = [const { Vec::new() }; 3];
    eventually(|| {
        for (queue, lengths) in lengths.iter_mut().enumerate() {
            let frames = std::iter::from_fn(|| b.guest.try_receive(queue));
            lengths.extend(frames.map(|(_, frame)| frame.len() - TCP_HEADERS));
        }
        lengths.concat().len() == 30
    });
    lengths.sort();
    assert_eq!(lengths, [0, 1, 2].map(|first| Vec::from_iter((first..30).step_by(3))));
}

#[test]
fn a_guest_that_has_no_room_loses_frames_and_holds_nobody_up() {
    let Some((daemon, mut a, mut b)) = plain_pair() else { return };
    (0..3).for_each(|_| a.guest.send(0, &tcp(10)));
    await_drops(&daemon, "b tx_full 3");
    b.guest.offer_room(0, 1, 200);
    a.guest.send(0, &tcp(1000));
    await_drops(&daemon, "b over_mtu 1");
    assert_passes(&mut a, &mut b);
}

#[test]
fn broken_chains_are_given_back_and_counted() {
    let Some((daemon, mut a, mut b)) = plain_pair() else { return };
    let sound = a.guest.buffer(&[&[0; HEADER_LEN][..], &tcp(0)].concat(), 0);
    let nested = Descriptor { flags: INDIRECT, len: 16, ..sound };
    let broken = [
        Descriptor { address: MEMORY_LEN - 10, ..sound },
        Descriptor { address: u64::MAX - 10, ..sound },
        Descriptor { len: u32::MAX, ..sound },
        Descriptor { len: 4, ..sound },
        Descriptor { flags: WRITE, ..sound },
        Descriptor { flags: NEXT, len: 0, next: 0, ..sound },
        Descriptor { flags: INDIRECT, len: 0, ..sound },
        a.guest.buffer(&nested.bytes(), INDIRECT),
        a.guest.buffer(&Descriptor { flags: NEXT, next: 9, ..sound }.bytes(), INDIRECT),
    ];
    broken.iter().for_each(|&descriptor| a.guest.offer(1, &[descriptor]));
    await_drops(&daemon, &format!("a malformed {}", broken.len()));
    broken.iter().for_each(|_| eventually(|| a.guest.take_used(1).is_some()));

    a.guest.offer(0, &[Descriptor { address: MEMORY_LEN, flags: WRITE, ..sound }]);
    b.guest.send(0, &tcp(0));
    await_drops(&daemon, "a tx_refused 1");
    eventually(|| a.guest.take_used(0) == Some(Vec::new()));
    assert_passes(&mut a, &mut b);
    assert_passes(&mut b, &mut a);
}

#[test]
fn memory_that_is_taken_away_stops_only_its_own_port() {
    let Some((daemon, mut a, mut b)) = plain_pair() else { return };
    b.guest.file.set_len(0).unwrap();
    (0..2).for_each(|_| a.guest.send(0, &tcp(0)));
    eventually(|| daemon.appctl("dpctl/show-drops").starts_with("b tx_"));
    b.guest = Guest::new(0, 1);
    await_link(&daemon, "b", false);
    b.reconnect(&daemon);
    assert_passes(&mut a, &mut b);
}

#[test]
fn memory_that_could_fault_or_block_is_refused_with_the_reason() {
    let Some((daemon, _a, mut b)) = plain_pair() else { return };
    let short = Guest::new(0, 1);
    short.file.set_len(4096).unwrap();
    let mut device = Guest::new(0, 1);
    device.file = File::open("/proc/self/stat").unwrap();
    for (guest, reason) in [(short, "ends beyond its file"), (device, "must be a memfd")] {
        b.guest = guest;
        eventually(|| {
            assert!(b.try_attach().is_none_or(|attached| attached.is_err()));
            daemon.vsctl("--if-exists get interface b status:warning").contains(reason)
        });
    }
}

#[test]
fn a_guest_goes_on_after_a_restart_a_crash_and_a_take_over() {
    let Some((mut daemon, mut a, mut b)) = plain_pair() else { return };
    let crash = |daemon: &mut Daemon| {
        daemon.kill(Signal::SIGKILL);
        daemon.resume();
    };
    for replace in [Daemon::restart, crash, Daemon::take_over] {
        assert_passes(&mut a, &mut b);
        replace(&mut daemon);
        // It waits in the ring until there is a switch again.
        a.guest.send(0, &tcp(7));
        b.guest.offer_room(0, 1, 2048);
        b.reconnect(&daemon);
        a.reconnect(&daemon);
        assert_eq!(b.guest.receive().1, tcp(7));
    }
}

#[test]
fn the_server_kind_listens_in_its_folder_for_as_long_as_the_port_exists() {
    let Some(mut daemon) = Daemon::start() else { return };
    let path = daemon.dir().join("guests/a");
    std::fs::create_dir(path.parent().unwrap()).unwrap();
    daemon.vsctl("set open . other_config:vhost-sock-dir=guests");
    daemon.vsctl("add-port br0 a -- set interface a type=dpdkvhostuser");
    daemon.ofctl("add-flow br0 in_port=a,actions=in_port");
    let mut guest = Guest::new(0, 1);
    for _ in 0..2 {
        await_link(&daemon, "a", false);
        eventually(|| UnixStream::connect(&path).is_ok_and(|it| guest.attach(it).is_ok()));
        await_link(&daemon, "a", true);
        guest.offer_room(0, 1, 2048);
        guest.send(0, &tcp(1));
        assert_eq!(guest.receive().1, tcp(1));
        daemon.take_over();
        guest.detach();
    }
    daemon.vsctl("del-port a");
    eventually(|| !path.exists());
}
