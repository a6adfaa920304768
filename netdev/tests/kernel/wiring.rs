//! The two ends of a test: a port as the data plane drives it, and a raw socket on its wire.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{bind, setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use vswitch_dataplane::{Batch, DropReason, Drops, PortIo, Tally};
use vswitch_netdev::{Attachment, PortKind, Ports};
use vswitch_packet::{Packet, Pool, VlanLimit};

pub use crate::sandbox::DEADLINE;
use crate::sandbox::Pod;

/// How long to wait for what must not happen.
pub const QUIET: Duration = Duration::from_millis(100);

pub const VETH_KINDS: [PortKind; 2] = [PortKind::AfXdp, PortKind::System];
pub const INTERNAL: PortKind = PortKind::Internal { mac: None };

/// The MTU for tests of jumbo frames. Before Linux 6.6 a frame must fit one page for AF_XDP.
pub fn jumbo_mtu(kind: PortKind) -> usize {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split('.').take(2).map(|it| it.parse().unwrap()).collect();
    if kind == PortKind::AfXdp && version < vec![6, 6] { 3400 } else { 9000 }
}

pub fn ports() -> Ports {
    Ports::new(Path::new("/run/switch"))
}

/// A broadcast frame of an experimental type, whose every byte depends on `number`.
pub fn frame(number: usize, len: usize) -> Vec<u8> {
    let header = [[0xff; 6], [2, 0, 0, 0, 0, 1]].concat().into_iter().chain([0x88, 0xb5]);
    let body = (number as u32).to_be_bytes().into_iter().chain((number..).map(|n| (n % 251) as u8));
    header.chain(body).take(len).collect()
}

pub fn frames(count: usize, len: usize) -> Vec<Vec<u8>> {
    (0..count).map(|number| frame(number, len)).collect()
}

pub struct Port {
    pub io: PortIo,
    pub attachment: Attachment,
    drops: Drops,
    pool: Pool,
    _ports: Ports,
}

impl Port {
    pub async fn open(name: &str, kind: PortKind) -> Self {
        let ports = ports();
        let (io, attachment) = ports.open(name, kind).await.unwrap();
        Self { io, attachment, drops: Drops::default(), pool: Pool::default(), _ports: ports }
    }

    pub fn readiness(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.io
            .rx
            .iter()
            .flat_map(|queue| queue.readiness())
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
    }

    pub fn is_ready_within(&self, time: Duration) -> bool {
        poll(&mut self.readiness().collect::<Vec<_>>(), time.as_millis() as u16).unwrap() > 0
    }

    /// Takes one batch from each queue.
    pub fn poll(&mut self) -> Batch {
        let mut batch = Batch::new();
        for queue in &mut self.io.rx {
            queue.receive(&mut self.pool, &mut batch, &self.drops);
        }
        for packet in &mut batch {
            packet.extract(VlanLimit::Two);
        }
        batch
    }

    /// Takes `count` packets, polling only when the port says that it is ready.
    #[track_caller]
    pub fn receive(&mut self, count: usize) -> Batch {
        let (mut batch, start) = (Batch::new(), Instant::now());
        while batch.len() < count {
            let ready = self.is_ready_within(DEADLINE) && start.elapsed() < DEADLINE;
            assert!(ready, "got {} of {count} frames; dropped {:?}", batch.len(), self.drops());
            batch.extend(self.poll());
        }
        batch
    }

    pub fn transmit(&mut self, queue: usize, packets: &mut [Box<Packet>]) -> Tally {
        self.io.tx[queue].transmit(packets, &mut self.pool, &self.drops)
    }

    pub fn packets(&mut self, frames: &[Vec<u8>]) -> Batch {
        frames.iter().map(|frame| self.pool.copy_in(frame)).collect()
    }

    pub fn send(&mut self, frames: &[Vec<u8>]) -> Tally {
        let mut packets = self.packets(frames);
        self.transmit(0, &mut packets)
    }

    pub fn drops(&mut self) -> Vec<(DropReason, u64)> {
        self.io.rx.iter_mut().for_each(|queue| queue.collect_drops(&self.drops));
        self.drops.iter().collect()
    }

    /// Checks that `frames` pass each way, whole and in order.
    #[track_caller]
    pub fn exchange(&mut self, wire: &Wire, frames: &[Vec<u8>]) {
        wire.send(frames);
        let received = self.receive(frames.len());
        assert!(received.iter().map(|packet| packet.bytes()).eq(frames), "received wrongly");
        let bytes = frames.iter().map(|frame| frame.len() as u64).sum();
        assert_eq!(self.send(frames), Tally { packets: frames.len() as u64, bytes });
        assert!(wire.receive(frames.len()) == frames, "sent wrongly");
    }
}

pub struct Wire(pub Socket);

impl Wire {
    pub fn in_pod(pod: &Pod) -> Self {
        pod.enter(|| Self::on("eth0"))
    }

    /// Sees all that the device receives.
    pub fn on(device: &str) -> Self {
        let protocol = i32::from((libc::ETH_P_ALL as u16).to_be());
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(protocol.into())).unwrap();
        let address = nix::ifaddrs::getifaddrs()
            .unwrap()
            .filter(|interface| interface.interface_name == device)
            .find_map(|interface| interface.address?.as_link_addr().copied());
        bind(socket.as_raw_fd(), &address.unwrap()).unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20)).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(socket)
    }

    pub fn send(&self, frames: &[Vec<u8>]) {
        for frame in frames {
            self.0.send(frame).unwrap();
        }
    }

    pub fn receive(&self, count: usize) -> Vec<Vec<u8>> {
        let mut buffer = vec![0; Pool::MAX_FRAME];
        let mut next = || {
            let len = (&self.0).read(&mut buffer).unwrap();
            buffer[..len].to_vec()
        };
        (0..count).map(|_| next()).collect()
    }
}

/// Waits for a link that was brought up to carry frames, which takes the kernel a moment.
pub fn await_link(device: &str) {
    await_state(device, "state UP\\|LOWER_UP.*state UNKNOWN");
}

pub fn await_state(device: &str, pattern: &str) {
    let has_state = format!("ip link show {device} | grep -q '{pattern}'");
    crate::sandbox::sh(&format!("timeout 10 sh -c \"until {has_state}; do sleep 0.01; done\""));
}
