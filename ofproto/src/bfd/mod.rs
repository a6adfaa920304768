//! Bidirectional forwarding detection: an interface is live only while its peer answers.

mod session;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;
use std::time::Duration;

use etherparse::PacketBuilder;
use vswitch_openflow::{Action, OfPort};
use vswitch_packet::{Mac, Packet, Time, key};

use self::session::Session;
use crate::Switch;
use crate::ports::Ports;
use crate::state::Part;
use crate::translate::Frozen;

pub(crate) const UDP_PORT: u16 = 3784;
/// Proves that a packet has crossed no router (RFC 5881).
const TTL: u8 = 255;
const UDP_HEADER_LEN: usize = 8;
/// How soon what a received packet has changed takes effect.
const MAX_PAUSE: Duration = Duration::from_millis(50);

/// The defaults are OVS's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BfdSpec {
    pub min_tx: Duration,
    pub min_rx: Duration,
    pub multiplier: u8,
    /// Tell the peer that what lies beyond this end is down.
    pub path_down: bool,
    /// Take only packets whose tunnel key is zero.
    pub check_tunnel_key: bool,
    /// `None` is the interface's own.
    pub source_mac: Option<Mac>,
    pub destination_mac: Mac,
    /// Take only packets that are sent to this address.
    pub expected_mac: Option<Mac>,
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
}

impl Default for BfdSpec {
    fn default() -> Self {
        Self {
            min_tx: Duration::from_millis(100),
            min_rx: Duration::from_secs(1),
            multiplier: 3,
            path_down: false,
            check_tunnel_key: false,
            source_mac: None,
            destination_mac: Mac([0x00, 0x23, 0x20, 0, 0, 1]),
            expected_mac: None,
            source: Ipv4Addr::new(169, 254, 1, 1),
            destination: Ipv4Addr::new(169, 254, 1, 0),
        }
    }
}

/// Named and worded as in `Interface.bfd_status`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BfdStatus {
    pub forwarding: bool,
    pub state: &'static str,
    pub diagnostic: &'static str,
    pub remote_state: &'static str,
    pub remote_diagnostic: &'static str,
    pub flap_count: u64,
}

/// By the name of the interface.
#[derive(Default)]
pub(crate) struct Sessions(BTreeMap<String, Session>);

impl Switch {
    /// Runs BFD on these interfaces and no others. Call it after [`Self::configure`].
    pub fn configure_bfd(&self, specs: &BTreeMap<String, BfdSpec>) {
        let mut sessions = self.bfd.lock();
        sessions.0.retain(|name, _| specs.contains_key(name));
        for (name, &spec) in specs {
            let new = || Session::new(spec, RandomState::new().hash_one(name) as u32 | 1);
            sessions.0.entry(name.clone()).or_insert_with(new).respecify(spec);
        }
        drop(sessions);
        self.publish_liveness();
    }

    /// Sends what is due and applies what has changed. Returns how soon to call again, if there is
    /// any session.
    pub fn run_bfd(&self) -> Option<Duration> {
        let now = self.now();
        let mut sessions = self.bfd.lock();
        let due = |(name, session): (&String, &mut Session)| {
            let payload = session.handle_timeout(now)?;
            Some((name.clone(), session.spec, session.source_port(), payload))
        };
        let packets: Vec<_> = sessions.0.iter_mut().filter_map(due).collect();
        let pause =
            |session: &Session| session.deadline().map_or(MAX_PAUSE, |at| MAX_PAUSE.min(at - now));
        let pause = sessions.0.values().map(pause).min();
        drop(sessions);
        for (interface, spec, port, payload) in packets {
            self.send_bfd(&interface, spec, port, &payload);
        }
        pause.inspect(|_| self.publish_liveness())
    }

    pub fn bfd_status(&self) -> BTreeMap<String, BfdStatus> {
        self.bfd.lock().0.iter().map(|(name, session)| (name.clone(), session.status())).collect()
    }

    pub(crate) fn receive_bfd(&self, interface: &str, packet: &Packet, now: Time) {
        let payload = packet.l4().get(UDP_HEADER_LEN..);
        let payload = payload.filter(|_| packet.key.get(key::IP_TTL) == TTL.into());
        let answer = self.bfd.lock().0.get_mut(interface).and_then(|session| {
            Some((session.handle_packet(payload?, now)?, session.spec, session.source_port()))
        });
        if let Some((payload, spec, port)) = answer {
            self.send_bfd(interface, spec, port, &payload);
        }
    }

    fn send_bfd(&self, interface: &str, spec: BfdSpec, source_port: u16, payload: &[u8]) {
        let state = self.state.read();
        let Some((bridge, own)) = state.interface_named(interface) else { return };
        let start =
            Frozen::performing(bridge.id, OfPort::ANY, vec![Action::output(own.spec.number)]);
        let headers = PacketBuilder::ethernet2(
            spec.source_mac.unwrap_or(own.spec.mac).0,
            spec.destination_mac.0,
        )
        .ipv4(spec.source.octets(), spec.destination.octets(), TTL)
        .udp(source_port, UDP_PORT);
        drop(state);
        let mut frame = Vec::new();
        headers.write(&mut frame, payload).expect("a control packet fits a datagram");
        self.originate(&start, &frame);
    }

    /// Gives each interface its session's settings and verdict, where they have changed.
    fn publish_liveness(&self) {
        let sessions = self.bfd.lock();
        let watch = |(name, session): (&String, &Session)| {
            (name.clone(), (session.spec, session.is_forwarding()))
        };
        let watches: BTreeMap<_, _> = sessions.0.iter().map(watch).collect();
        drop(sessions);
        let watch_of = |name: &str| watches.get(name).copied();
        let is_current =
            |ports: &Ports| ports.interfaces().all(|own| own.bfd == watch_of(&own.spec.name));
        if self.state.read().bridges.values().all(|bridge| is_current(&bridge.ports)) {
            return;
        }
        let mut failovers = Vec::new();
        for bridge in self.state.write().bridges.values_mut() {
            let ports = bridge.ports.changed(|own| own.bfd = watch_of(&own.spec.name));
            let id = bridge.id;
            failovers.extend(bridge.replace_ports(ports).into_iter().map(|port| (id, port)));
        }
        self.changed([Part::Topology]);
        failovers.into_iter().for_each(|place| self.announce_stations(place));
    }
}
