//! Bidirectional forwarding detection over UDP (RFC 5881): a link is live only while its peer answers.

mod session;
mod settings;

use std::hash::{BuildHasher, RandomState};

use etherparse::PacketBuilder;
use vswitch_packet::key::{self, eth_type, ip_proto};
use vswitch_packet::{Bits, Packet, Time};

use self::session::Session;
pub use self::settings::{BfdSpec, BfdStatus};
use crate::{LinkProtocol, Settings, Status};

const UDP_PORT: u16 = 3784;
/// Proves that a packet has crossed no router.
const TTL: u8 = 255;
const UDP_HEADER_LEN: usize = 8;

pub(crate) struct Bfd(Session);

impl Bfd {
    pub(crate) fn new(spec: BfdSpec) -> Self {
        let discriminator = RandomState::new().hash_one(()) as u32 | 1;
        Self(Session::new(spec, discriminator))
    }

    fn frame(&self, payload: &[u8]) -> Vec<u8> {
        let (spec, mut frame) = (&self.0.spec, Vec::new());
        PacketBuilder::ethernet2(spec.source_mac.unwrap_or_default().0, spec.destination_mac.0)
            .ipv4(spec.source.octets(), spec.destination.octets(), TTL)
            .udp(self.0.source_port(), UDP_PORT)
            .write(&mut frame, payload)
            .expect("a control packet fits a datagram");
        frame
    }
}

impl LinkProtocol for Bfd {
    fn reconfigure(&mut self, settings: &Settings) {
        let &Settings::Bfd(spec) = settings;
        self.0.respecify(spec);
    }

    fn filter(&self) -> Vec<(Bits, u128)> {
        let mut fields = vec![
            (key::ETH_TYPE, eth_type::IPV4.into()),
            (key::IP_PROTO, ip_proto::UDP.into()),
            (key::TP_DST, UDP_PORT.into()),
        ];
        fields.extend(self.0.spec.expected_mac.map(|mac| (key::ETH_DST, mac.to_bits())));
        fields.extend(self.0.spec.check_tunnel_key.then_some((key::TUN_ID, 0)));
        fields
    }

    fn handle_frame(&mut self, frame: &Packet, now: Time) -> Option<Vec<u8>> {
        let payload = frame.l4().get(UDP_HEADER_LEN..);
        let payload = payload.filter(|_| frame.key.get(key::IP_TTL) == TTL.into())?;
        self.0.handle_packet(payload, now).map(|answer| self.frame(&answer))
    }

    fn handle_timeout(&mut self, now: Time) -> Option<Vec<u8>> {
        self.0.handle_timeout(now).map(|payload| self.frame(&payload))
    }

    fn deadline(&self) -> Option<Time> {
        self.0.deadline()
    }

    fn status(&self) -> Status {
        Status::Bfd(self.0.status())
    }

    fn save(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.0).expect("a session fits in memory")
    }

    fn restore(&mut self, saved: &[u8]) -> bool {
        let Ok(saved) = postcard::from_bytes(saved) else { return false };
        let spec = self.0.spec;
        self.0 = saved;
        self.0.spec = spec;
        true
    }
}
