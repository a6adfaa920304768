//! The frames of LACP and of its marker protocol (IEEE 802.1AX).

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use vswitch_packet::Mac;

use crate::frame;

pub(super) const SLOW_PROTOCOLS: u16 = 0x8809;
const DESTINATION: Mac = Mac([0x01, 0x80, 0xc2, 0, 0, 2]);
const LEN: usize = 110;

const LACP: u8 = 1;
const MARKER: u8 = 2;
const VERSION: u8 = 1;

/// Each part starts with its type and its length.
const ACTOR: [u8; 2] = [1, 20];
const PARTNER: [u8; 2] = [2, 20];
const COLLECTOR: [u8; 2] = [3, 16];
const MARKER_REQUEST: [u8; 2] = [1, 16];
const MARKER_RESPONSE: [u8; 2] = [2, 16];

bitflags::bitflags! {
    /// Named as in `lacp/show`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Flags: u8 {
        const ACTIVITY = 0x01;
        /// The sender wants a frame every second.
        const TIMEOUT = 0x02;
        const AGGREGATION = 0x04;
        const SYNCHRONIZED = 0x08;
        const COLLECTING = 0x10;
        const DISTRIBUTING = 0x20;
        const DEFAULTED = 0x40;
        const EXPIRED = 0x80;
    }
}

/// One end of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub system_priority: u16,
    pub system: Mac,
    pub key: u16,
    pub port_priority: u16,
    pub port: u16,
    pub flags: Flags,
}

impl End {
    fn parse(part: &[u8], heading: [u8; 2]) -> Option<Self> {
        let mut body = part.strip_prefix(&heading)?;
        Some(Self {
            system_priority: body.get_u16(),
            system: Mac::from_bits(body.get_uint(6).into()),
            key: body.get_u16(),
            port_priority: body.get_u16(),
            port: body.get_u16(),
            flags: Flags::from_bits_retain(body.get_u8()),
        })
    }

    fn emit(self, heading: [u8; 2], out: &mut Vec<u8>) {
        out.put_slice(&heading);
        out.put_u16(self.system_priority);
        out.put_slice(&self.system.0);
        [self.key, self.port_priority, self.port].into_iter().for_each(|it| out.put_u16(it));
        out.put_slice(&[self.flags.bits(), 0, 0, 0]);
    }
}

pub(super) enum Pdu {
    /// `partner` is what the sender believes of the receiver.
    Lacp { actor: End, partner: End },
    /// With the frame that answers it.
    Marker(Vec<u8>),
}

impl Pdu {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let mut body = *frame::split(frame)?.1.first_chunk::<LEN>()?;
        match body[0] {
            LACP => Some(Self::Lacp {
                actor: End::parse(&body[2..], ACTOR)?,
                partner: End::parse(&body[22..], PARTNER)?,
            }),
            MARKER if body[2..4] == MARKER_REQUEST => {
                body[2..4].copy_from_slice(&MARKER_RESPONSE);
                Some(Self::Marker(frame::build(DESTINATION, SLOW_PROTOCOLS, &body)))
            }
            _ => None,
        }
    }
}

pub(super) fn lacp_frame(actor: End, partner: End) -> Vec<u8> {
    let mut body = vec![LACP, VERSION];
    actor.emit(ACTOR, &mut body);
    partner.emit(PARTNER, &mut body);
    body.put_slice(&COLLECTOR);
    body.resize(LEN, 0);
    frame::build(DESTINATION, SLOW_PROTOCOLS, &body)
}
