//! Sending tunnelled frames.
//!
//! The kernel can cut a train of datagrams apart, but knows nothing of what is inside them. So we
//! write each segment's tunnel and inner headers, and it gathers them with the payload straight
//! from the large frame. It refuses trains without an outer checksum, so every datagram has one,
//! whether or not the key asks for it.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::Range;

use nix::errno::Errno;
use smallvec::SmallVec;
use socket2::{MsgHdr, Socket};
use vswitch_dataplane::{DropReason, Drops, Tally, TxQueue};
use vswitch_packet::tunnel::{Kind, finish_gre_checksum};
use vswitch_packet::{Packet, Pool};

use super::control::Envelope;
use super::socket::{self, Family, Source};
use crate::handles::Handles;
use crate::sys;

/// Source ports for each family: enough to spread flows over a peer's queues and the paths to it.
const SOURCES: usize = 32;
/// The most that every kernel takes in one train.
const MAX_DATAGRAMS: usize = 64;
const MAX_TRAIN_LEN: usize = 65535 - 40 - 8;

pub(super) struct Transmitter {
    kind: Kind,
    dst_port: u16,
    /// By [`Family`].
    sources: [Vec<Source>; 2],
    /// Those of the batch that is being sent.
    headers: Vec<u8>,
    control: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Route {
    envelope: Envelope,
    source: usize,
    queue: u16,
}

struct Datagram<'a> {
    /// In [`Transmitter::headers`].
    headers: Range<usize>,
    payload: &'a [u8],
    /// The packet that it is all or part of.
    packet: &'a Packet,
}

impl Datagram<'_> {
    fn len(&self) -> usize {
        self.headers.len() + self.payload.len()
    }
}

impl Transmitter {
    pub fn new(kind: Kind, dst_port: u16) -> Self {
        let (sources, headers, control) = Default::default();
        Self { kind, dst_port, sources, headers, control }
    }

    pub fn open_sources(&mut self, family: Family, handles: &Handles) -> io::Result<()> {
        if self.kind != Kind::Gre {
            let sources = (0..SOURCES).map(|_| Source::open(family, handles));
            self.sources[family as usize] = sources.collect::<io::Result<_>>()?;
        }
        Ok(())
    }

    /// For GRE, which has no ports to spread flows by.
    pub fn use_source(&mut self, family: Family, socket: Socket) {
        self.sources[family as usize] = vec![Source::new(family, socket)];
    }

    fn send(
        &mut self,
        Route { mut envelope, source, queue }: Route,
        train: &[Datagram],
    ) -> io::Result<()> {
        let source = self.sources[envelope.family() as usize].get_mut(source);
        let source = source.ok_or(Errno::ENETUNREACH)?;
        source.set_dont_fragment(envelope.dont_fragment)?;
        if source.set_queue(queue, envelope.tos)? {
            envelope.tos = 0;
        }
        envelope.write((train.len() > 1).then(|| train[0].len() as u16), &mut self.control);
        let parts = train.iter().flat_map(|one| [&self.headers[one.headers.clone()], one.payload]);
        let parts: SmallVec<[_; 2 * MAX_DATAGRAMS]> = parts.map(IoSlice::new).collect();
        let address = SocketAddr::new(envelope.destination, self.dst_port).into();
        let message = MsgHdr::new().with_addr(&address).with_buffers(&parts);
        source.socket.sendmsg(&message.with_control(&self.control), 0).map(drop)
    }
}

impl TxQueue for Transmitter {
    fn transmit(&mut self, packets: &mut [Box<Packet>], _: &mut Pool, drops: &Drops) -> Tally {
        let whole = packets.iter_mut().filter(|packet| packet.offload.segment_size == 0);
        whole.for_each(|packet| packet.finish_checksum());
        self.headers.clear();
        let mut round = Round {
            transmitter: self,
            drops,
            route: None,
            train: SmallVec::new(),
            sent: Tally::default(),
            last_dropped: None,
        };
        for packet in &*packets {
            round.sent.count(packet);
            round.add_packet(packet).unwrap_or_else(|reason| round.count_drop(packet, reason));
        }
        round.flush();
        round.sent
    }

    fn longest_frame(&mut self, packet: &Packet) -> Option<usize> {
        let (envelope, options) = (Envelope::of(&packet.key)?, packet.tunnel_options());
        // The kernel's VXLAN device would take options for a group policy.
        (self.kind == Kind::Geneve || options.is_empty()).then_some(())?;
        self.headers.clear();
        self.kind.append_header(&packet.key, options, &mut self.headers);
        let destination = SocketAddr::new(envelope.destination, self.dst_port);
        socket::longest_payload(destination, envelope.mark).ok()?.checked_sub(self.headers.len())
    }
}

/// One batch on its way out.
struct Round<'a> {
    transmitter: &'a mut Transmitter,
    drops: &'a Drops,
    route: Option<Route>,
    /// Datagrams for that route, all of one size but for the last, which may be shorter.
    train: SmallVec<[Datagram<'a>; MAX_DATAGRAMS]>,
    sent: Tally,
    last_dropped: Option<&'a Packet>,
}

impl<'a> Round<'a> {
    fn add_packet(&mut self, packet: &'a Packet) -> Result<(), DropReason> {
        let is_gre = self.transmitter.kind == Kind::Gre;
        let source = if is_gre { 0 } else { packet.flow_hash() as usize % SOURCES };
        let route = Envelope::of(&packet.key).map(|envelope| Route {
            envelope,
            source,
            queue: packet.queue,
        });
        if route != self.route {
            self.flush();
            self.route = route;
        }
        route.ok_or(DropReason::NoRoute)?;
        if packet.offload.segment_size == 0 {
            self.add_datagram(packet, |_| {}, packet.bytes());
            return Ok(());
        }
        let Ok(segments) = packet.segments() else {
            // Drops are counted in the order of their packets.
            self.flush();
            return Err(DropReason::Malformed);
        };
        for segment in segments {
            self.add_datagram(packet, |headers| segment.append_headers(headers), segment.payload);
        }
        Ok(())
    }

    fn add_datagram(
        &mut self,
        packet: &'a Packet,
        append_inner_headers: impl Fn(&mut Vec<u8>),
        payload: &'a [u8],
    ) {
        let Transmitter { kind, headers, .. } = self.transmitter;
        let start = headers.len();
        kind.append_header(&packet.key, packet.tunnel_options(), headers);
        append_inner_headers(headers);
        if *kind == Kind::Gre {
            finish_gre_checksum(&mut headers[start..], payload);
        }
        let datagram = Datagram { headers: start..headers.len(), payload, packet };
        if !self.has_room_for(datagram.len()) {
            self.flush();
        }
        self.train.push(datagram);
    }

    fn has_room_for(&self, len: usize) -> bool {
        let (Some(first), Some(last)) = (self.train.first(), self.train.last()) else {
            return true;
        };
        self.transmitter.kind != Kind::Gre
            && last.len() == first.len()
            && len <= first.len()
            && self.train.len() < MAX_DATAGRAMS
            && self.train.len() * first.len() + len <= MAX_TRAIN_LEN
    }

    fn flush(&mut self) {
        let Some(route) = self.route.filter(|_| !self.train.is_empty()) else { return };
        // A train is refused if its datagrams need fragmenting or IPsec. One by one they may go,
        // and if not, each is counted with its own reason.
        if self.train.len() == 1 || self.transmitter.send(route, &self.train).is_err() {
            for index in 0..self.train.len() {
                if let Err(error) = self.transmitter.send(route, &self.train[index..=index]) {
                    self.count_drop(self.train[index].packet, drop_reason(error));
                }
            }
        }
        self.train.clear();
    }

    /// A packet counts as dropped, once, if any of its datagrams is.
    fn count_drop(&mut self, packet: &'a Packet, reason: DropReason) {
        if !self.last_dropped.replace(packet).is_some_and(|last| std::ptr::eq(last, packet)) {
            self.drops.add(reason, 1);
            self.sent.packets -= 1;
            self.sent.bytes -= packet.bytes().len() as u64;
        }
    }
}

fn drop_reason(error: io::Error) -> DropReason {
    match Errno::try_from(error).unwrap_or(Errno::UnknownErrno) {
        Errno::ENETUNREACH | Errno::EHOSTUNREACH => DropReason::NoRoute,
        errno => sys::drop_reason(errno),
    }
}
