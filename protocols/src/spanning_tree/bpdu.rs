//! The frames of spanning tree (IEEE 802.1D-2004, clause 9).

use std::time::Duration;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use vswitch_packet::Mac;

use super::settings::{BridgeId, Times, Vector};
use crate::frame;

pub(super) const DESTINATION: Mac = Mac([0x01, 0x80, 0xc2, 0, 0, 0]);
/// The LLC header, and the protocol's identifier.
const PREFIX: [u8; 5] = [0x42, 0x42, 0x03, 0, 0];
const CONFIG: u8 = 0x00;
const RAPID: u8 = 0x02;
const NOTIFICATION: u8 = 0x80;
const RAPID_VERSION: u8 = 2;
/// From the flags to the last time.
const BODY_LEN: usize = 31;
const TICKS_PER_SECOND: u32 = 256;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub(super) struct Flags: u8 {
        const TOPOLOGY_CHANGE = 0x01;
        const PROPOSAL = 0x02;
        /// These two are a number: the role of the port that sends.
        const ALTERNATE = 0x04;
        const ROOT = 0x08;
        const DESIGNATED = 0x0c;
        const LEARNING = 0x10;
        const FORWARDING = 0x20;
        const AGREEMENT = 0x40;
        const ACKNOWLEDGEMENT = 0x80;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bpdu {
    Message(Message),
    /// How STP reports a change of topology towards the root.
    Notification,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Message {
    pub is_rapid: bool,
    pub flags: Flags,
    pub vector: Vector,
    pub times: Times,
}

impl Bpdu {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (len, payload) = frame::split(frame)?;
        let (&[version, kind], body) =
            payload.get(..len.into())?.strip_prefix(&PREFIX)?.split_first_chunk()?;
        match kind {
            NOTIFICATION => Some(Self::Notification),
            CONFIG => Message::parse(body, false).map(Self::Message),
            // A later version, such as MSTP's, begins in the same way.
            RAPID if version >= RAPID_VERSION => Message::parse(body, true).map(Self::Message),
            _ => None,
        }
    }

    pub fn is_rapid(&self) -> bool {
        matches!(self, Self::Message(message) if message.is_rapid)
    }

    pub fn to_frame(self) -> Vec<u8> {
        let mut out = PREFIX.to_vec();
        match self {
            Self::Notification => out.put_slice(&[0, NOTIFICATION]),
            Self::Message(message) => message.emit(&mut out),
        }
        frame::build(DESTINATION, out.len() as u16, &out)
    }
}

impl Message {
    fn parse(body: &[u8], is_rapid: bool) -> Option<Self> {
        let mut body = body.get(..BODY_LEN)?;
        let mut flags = Flags::from_bits_retain(body.get_u8());
        if !is_rapid {
            flags = flags & (Flags::TOPOLOGY_CHANGE | Flags::ACKNOWLEDGEMENT) | Flags::DESIGNATED;
        }
        let (root, cost) = (BridgeId(body.get_u64()), body.get_u32());
        let vector = Vector { root, cost, bridge: BridgeId(body.get_u64()), port: body.get_u16() };
        let mut time = || Duration::from_secs(body.get_u16().into()) / TICKS_PER_SECOND;
        let (age, max_age, hello, forward_delay) = (time(), time(), time(), time());
        // A time of 0 would have timers run without end.
        let [hello, forward_delay] =
            [hello, forward_delay].map(|it| it.max(Duration::from_secs(1)));
        let times = Times { age, max_age, hello, forward_delay };
        (is_rapid || age < max_age).then_some(Self { is_rapid, flags, vector, times })
    }

    fn emit(self, out: &mut Vec<u8>) {
        let Self { is_rapid, flags, vector, times } = self;
        out.put_slice(&if is_rapid { [RAPID_VERSION, RAPID] } else { [0, CONFIG] });
        out.put_u8(flags.bits());
        out.put_u64(vector.root.0);
        out.put_u32(vector.cost);
        out.put_u64(vector.bridge.0);
        out.put_u16(vector.port);
        for time in [times.age, times.max_age, times.hello, times.forward_delay] {
            out.put_u16((time * TICKS_PER_SECOND).as_secs().try_into().unwrap_or(u16::MAX));
        }
        // The length of a part that no version has.
        out.extend(is_rapid.then_some(0));
    }
}
