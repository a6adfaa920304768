//! The FTP and TFTP helpers.
//!
//! One end of a *control* connection says where it listens. The helper then expects a connection
//! from the other end to that place, and to no other host. That connection is *related*: it
//! inherits the mark and label, and is translated so that each end sees the addresses it knows.
//!
//! Under NAT, the FTP helper changes packets, so it acts in the one `ct` that translates them.
//! Otherwise a helper may see a packet several times, to the same effect.

mod ftp;
mod splice;

use std::net::SocketAddr;

use vswitch_packet::Packet;

use crate::entry::{Control, Entry, Role, Side};
use crate::expectation::{Expectation, Expectations};
use crate::packed::PackedU128;
use crate::packet_info::{Kind, PacketInfo};
use crate::tcp::{self, Segment, TcpState};
use crate::tick::Tick;
use crate::tuple::{Direction, Tuple};
use crate::{CommitError, Conntrack};

/// In seconds, as in Linux.
const EXPECTATION_TIMEOUT: u32 = 300;
/// How many ports are tried, if another host behind the same address has announced the same one.
const MAX_PORTS: usize = 128;

/// What an expected connection inherits from its control connection.
pub struct Parent {
    /// The original tuple of the control connection.
    pub tuple: Tuple,
    pub mark: u32,
    pub label: PackedU128,
    pub translation: Option<(Tuple, Side)>,
}

/// A packet of a control connection.
struct ControlPacket<'a> {
    expectations: &'a Expectations,
    tuples: [Tuple; 2],
    direction: Direction,
    now: Tick,
}

impl Conntrack {
    /// The control connection that expects the connection which `first` opens, if any does.
    #[inline]
    pub(crate) fn expecting_parent(&self, first: &Tuple, now: Tick) -> Option<Parent> {
        let Expectation { parent, target, .. } = self.table.expectations.find(first, now)?;
        let (control, _) = self.table.find(&parent, now)?;
        let target = target.with_ports(first.src_port(), target.dst_port());
        let keeps_destination = (target.dst, target.dst_port()) == (first.dst, first.dst_port());
        let side = if keeps_destination { Side::Source } else { Side::Destination };
        let translation = (target != *first).then_some((target, side));
        Some(Parent { tuple: parent, mark: control.mark, label: control.label, translation })
    }

    /// Runs the connection's helper, if it has one. A TCP segment must not be translated yet.
    #[cold]
    pub(crate) fn run_helper(
        &self,
        entry: &mut Entry,
        packet: &mut Packet,
        info: &PacketInfo,
        direction: Direction,
        now: Tick,
    ) -> Result<(), CommitError> {
        let expectations = &self.table.expectations;
        let control_packet = ControlPacket { expectations, tuples: entry.tuples, direction, now };
        let is_opening = entry.tcp.peer(direction).state == TcpState::SynSent;
        let Some(Role::Control(control)) = entry.role_mut() else { return Ok(()) };
        match info.kind {
            // The ends may be starting again on the same ports, with new numbers.
            Kind::Tcp(tcp::Kind::SynAck) if is_opening => control.streams = Default::default(),
            Kind::Tcp(tcp::Kind::Syn | tcp::Kind::SynAck) | Kind::IcmpReply | Kind::IcmpError => {}
            Kind::Tcp(kind) => {
                control_packet.read_ftp(control, &Segment::new(kind, packet.l4()))?;
                let (own, other) = direction.split(&mut control.streams);
                splice::apply(packet, kind, info.tuple.ipv6(), own, other)?;
            }
            Kind::Datagram => control_packet.read_tftp(control, packet.l4())?,
        }
        Ok(())
    }
}

impl ControlPacket<'_> {
    /// The packet's tuple as its sender knows it.
    fn sent(&self) -> Tuple {
        self.tuples[self.direction as usize]
    }

    /// The tuple of an answer, as the receiver knows it.
    fn answer(&self) -> Tuple {
        self.tuples[self.direction.opposite() as usize]
    }

    fn read_ftp(&self, control: &mut Control, segment: &Segment) -> Result<(), CommitError> {
        let (seq, payload, index) = (segment.seq(), segment.payload(), self.direction as usize);
        let [sender, _] = self.sent().ends();
        let found = control.streams[index].new_lines(seq, payload).find_map(|(start, line)| {
            Some((start, ftp::Announcement::parse(line, self.direction, sender.ip())?))
        });
        if let Some((start, announcement)) = found {
            let port = announcement.port;
            let may_change_port = self.sent().reversed() != self.answer();
            let others = (port..=u16::MAX).skip(1).chain(1024..port);
            let tries = if may_change_port { MAX_PORTS } else { 0 };
            let ports = std::iter::once(port).chain(others.take(tries));
            let [_, public] = self.answer().ends();
            let public = SocketAddr::new(public.ip(), self.add_expectation(control, port, ports)?);
            if public != SocketAddr::new(sender.ip(), port) {
                let at = start.wrapping_add(announcement.span.start as u32);
                control.streams[index].edit(at, announcement.span.len(), announcement.text(public));
            }
        }
        control.streams[index].advance(seq, payload);
        Ok(())
    }

    /// The server answers a read or write request from a port of its own choice.
    fn read_tftp(&self, control: &mut Control, datagram: &[u8]) -> Result<(), CommitError> {
        if self.direction == Direction::Original && matches!(datagram.get(8..10), Some([0, 1 | 2]))
        {
            self.add_expectation(control, self.sent().src_port(), [self.answer().dst_port()])?;
        }
        Ok(())
    }

    /// Expects the receiver to reach the sender's `port` through the first of `ports` that is free.
    fn add_expectation(
        &self,
        control: &mut Control,
        port: u16,
        ports: impl IntoIterator<Item = u16>,
    ) -> Result<u16, CommitError> {
        let expectation = Expectation {
            parent: self.tuples[Direction::Original as usize],
            target: self.sent().reversed().with_ports(0, port),
            expires: self.now.plus_seconds(EXPECTATION_TIMEOUT),
        };
        if let Some(key) = control.expected.take() {
            self.expectations.withdraw(&key, &expectation.parent);
        }
        let keys = ports.into_iter().map(|port| self.answer().with_ports(0, port));
        control.expected = self.expectations.add(keys, expectation, self.now);
        control.expected.map(|key| key.dst_port()).ok_or(CommitError::NatExhausted)
    }
}
