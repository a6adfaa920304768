//! Bidirectional forwarding detection over UDP (RFC 5881): a link is live only while its peer answers.

mod control;
mod session;
mod settings;
mod traffic;

use std::hash::{BuildHasher, RandomState};

use etherparse::{IpDscp, IpHeaders, Ipv4Header, PacketBuilder};
use vswitch_packet::key::{self, eth_type, ip_proto};
use vswitch_packet::{Bits, Packet, Time};

use self::session::Session;
pub use self::settings::{Details, End, Spec, Status};
use crate::{Command, Effects, LinkProtocol, Settings};

const UDP_PORT: u16 = 3784;
/// Proves that a packet has crossed no router.
const TTL: u8 = 255;
const UDP_HEADER_LEN: usize = 8;

pub(crate) struct Bfd {
    link: String,
    session: Session,
}

impl Bfd {
    pub(crate) fn new(link: &str, spec: Spec) -> Self {
        let discriminator = RandomState::new().hash_one(()) as u32 | 1;
        Self { link: link.to_owned(), session: Session::new(spec, discriminator) }
    }

    fn frame(&self, payload: &[u8]) -> Vec<u8> {
        let (spec, mut frame) = (&self.session.spec, Vec::new());
        let ip = Ipv4Header {
            dscp: IpDscp::CS6,
            time_to_live: TTL,
            source: spec.source.octets(),
            destination: spec.destination.octets(),
            ..Ipv4Header::default()
        };
        PacketBuilder::ethernet2(spec.source_mac.unwrap_or_default().0, spec.destination_mac.0)
            .ip(IpHeaders::Ipv4(ip, Default::default()))
            .udp(self.session.source_port(), UDP_PORT)
            .write(&mut frame, payload)
            .expect("a control packet fits a datagram");
        frame
    }

    /// Runs `act`, and notes whether that has changed the status.
    fn watching<T>(&mut self, effects: &mut Effects, act: impl FnOnce(&mut Session) -> T) -> T {
        let news = |session: &Session| Status { details: Details::default(), ..session.status() };
        let (before, result) = (news(&self.session), act(&mut self.session));
        effects.has_news |= news(&self.session) != before;
        result
    }
}

impl LinkProtocol for Bfd {
    fn reconfigure(&mut self, settings: &Settings, now: Time, effects: &mut Effects) {
        let &Settings::Bfd(spec) = settings else { return };
        self.watching(effects, |session| session.respecify(spec, now));
    }

    fn filter(&self) -> Option<Vec<(Bits, u128)>> {
        let mut fields = vec![
            (key::ETH_TYPE, eth_type::IPV4.into()),
            (key::IP_PROTO, ip_proto::UDP.into()),
            (key::TP_DST, UDP_PORT.into()),
        ];
        // Hosts behind a tunnel may run sessions of their own through it.
        let address = Some(self.session.spec.source).filter(|&own| own != Spec::default().source);
        fields.extend(address.map(|own| (key::IPV4_DST, own.to_bits().into())));
        fields.extend(self.session.spec.expected_mac.map(|mac| (key::ETH_DST, mac.to_bits())));
        fields.extend(self.session.spec.check_tunnel_key.then_some((key::TUN_ID, 0)));
        Some(fields)
    }

    fn handle_frame(
        &mut self,
        _: &str,
        frame: &Packet,
        now: Time,
        effects: &mut Effects,
    ) -> Option<Vec<u8>> {
        let payload = frame.l4().get(UDP_HEADER_LEN..);
        let payload = payload.filter(|_| frame.key.get(key::IP_TTL) == TTL.into())?;
        let answer = self.watching(effects, |session| session.handle_packet(payload, now));
        answer.map(|answer| self.frame(&answer))
    }

    fn handle_timeout(&mut self, now: Time, effects: &mut Effects) {
        let payload = self.watching(effects, |session| session.handle_timeout(now));
        effects.frames.extend(payload.map(|payload| (self.link.clone(), self.frame(&payload))));
    }

    fn handle_command(&mut self, command: Command, now: Time, effects: &mut Effects) {
        if let Command::ForceForwarding(forced) = command {
            self.watching(effects, |session| session.force(forced, now));
        }
    }

    fn watches_traffic(&self) -> bool {
        self.session.spec.trusts_traffic || self.session.spec.idle_min_rx.is_some()
    }

    fn note_received(&mut self, packets: u64, now: Time, effects: &mut Effects) {
        self.watching(effects, |session| session.note_received(packets, now));
    }

    fn is_oam(&self) -> bool {
        self.session.spec.is_oam
    }

    fn deadline(&self) -> Option<Time> {
        self.session.deadline()
    }

    fn status(&self) -> crate::Status {
        crate::Status::Bfd(self.session.status())
    }

    fn save(&self, _: Time) -> Vec<u8> {
        crate::save(&self.session)
    }

    fn restore(&mut self, saved: &[u8], _: Time, effects: &mut Effects) -> bool {
        let Ok(mut saved) = postcard::from_bytes::<Session>(saved) else { return false };
        saved.spec = self.session.spec;
        self.watching(effects, |session| *session = saved);
        true
    }
}
