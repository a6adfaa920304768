//! A tracker with a clock, and the requests that tests make of it.

use std::time::Duration;

use vswitch_conntrack::{Conntrack, Nat, NatRange, Request, Zone};
use vswitch_packet::key::{self, CtState};
use vswitch_packet::{Packet, Pool, Time, VlanLimit};

pub const CLIENT: &str = "10.0.0.1:4000";
pub const SERVER: &str = "10.0.0.2:80";

#[derive(Default)]
pub struct Tracker {
    pub ct: Conntrack,
    pub now: Time,
}

impl Tracker {
    /// Runs the requests of one pipeline on a frame.
    pub fn run(&self, frame: &[u8], requests: &[Request]) -> Box<Packet> {
        let mut packet = packet(frame);
        for request in requests {
            self.ct.guess_connection(self.ct.prefetch_bucket(&packet, request.zone));
            self.ct.execute(&mut packet, request, self.now).unwrap();
        }
        packet
    }

    pub fn track(&self, frame: &[u8]) -> String {
        state(&self.run(frame, &[Request::default()]))
    }

    /// Tracks and then commits, as a firewall does.
    pub fn commit(&self, frame: &[u8]) -> String {
        state(&self.run(frame, &[Request::default(), commit(0)]))
    }

    /// Checks what `requests` turn `frame` into, in bytes, key and state.
    #[track_caller]
    pub fn expect(&self, frame: &[u8], requests: &[Request], out: &[u8], out_state: &str) {
        let result = self.run(frame, requests);
        assert_eq!(state(&result), out_state);
        assert_eq!(result.bytes(), out);
        assert_eq!(result.key.0[key::HEADER_WORDS], packet(out).key.0[key::HEADER_WORDS]);
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    pub fn dump(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            self.ct.dump(None, self.now).iter().map(|c| c.to_string()).collect();
        lines.sort();
        lines
    }
}

pub fn packet(frame: &[u8]) -> Box<Packet> {
    let mut packet = Pool::default().copy_in(frame);
    packet.extract(VlanLimit::One);
    packet
}

/// The flags of a tracked packet, such as `est|rpl`.
pub fn state(packet: &Packet) -> String {
    let state = packet.key.get(key::CT_STATE) as u8;
    assert!(CtState::from_bits_retain(state).contains(CtState::TRACKED));
    let names = ["new", "est", "rel", "rpl", "inv", "", "snat", "dnat"].into_iter().enumerate();
    let set = names.filter(|(bit, name)| state & 1 << bit != 0 && !name.is_empty());
    set.map(|(_, name)| name).collect::<Vec<_>>().join("|")
}

pub fn commit(zone: u16) -> Request {
    Request { zone: Zone(zone), commit: true, ..Request::default() }
}

pub fn nat(zone: u16) -> Request {
    Request { zone: Zone(zone), nat: Some(Nat::Existing), ..Request::default() }
}

pub fn snat(zone: u16, range: NatRange) -> Request {
    Request { nat: Some(Nat::Source(range)), ..commit(zone) }
}

pub fn dnat(zone: u16, range: NatRange) -> Request {
    Request { nat: Some(Nat::Destination(range)), ..commit(zone) }
}

/// One address, with or without a port.
pub fn to(target: &str) -> NatRange {
    let (address, port) = match target.parse::<std::net::SocketAddr>() {
        Ok(endpoint) => (endpoint.ip(), Some(endpoint.port())),
        Err(_) => (target.parse().unwrap(), None),
    };
    let ports = port.map(|port| port..=port);
    NatRange { addresses: Some(address..=address), ports, ..NatRange::default() }
}
