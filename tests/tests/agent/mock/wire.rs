//! OpenFlow as the agent's encoders write it.

use etherparse::PacketBuilder;

/// Joins numbers, in network order, and runs of bytes.
macro_rules! bytes {
    ($($part:expr),* $(,)?) => {
        [$($crate::mock::wire::Part::to_wire(&$part)),*].concat()
    };
}

pub trait Part {
    fn to_wire(&self) -> Vec<u8>;
}

macro_rules! numbers_are_parts {
    ($($number:ty),*) => {$(
        impl Part for $number {
            fn to_wire(&self) -> Vec<u8> {
                self.to_be_bytes().into()
            }
        }
    )*};
}
numbers_are_parts!(u8, u16, u32, u64, u128);

impl<const N: usize> Part for [u8; N] {
    fn to_wire(&self) -> Vec<u8> {
        self.into()
    }
}

impl Part for &[u8] {
    fn to_wire(&self) -> Vec<u8> {
        self.to_vec()
    }
}

impl Part for Vec<u8> {
    fn to_wire(&self) -> Vec<u8> {
        self.clone()
    }
}

pub const HELLO: u8 = 0;
pub const ERROR: u8 = 1;
pub const ECHO_REQUEST: u8 = 2;
pub const ECHO_REPLY: u8 = 3;
pub const EXPERIMENTER: u8 = 4;
pub const FEATURES_REQUEST: u8 = 5;
pub const SET_CONFIG: u8 = 9;
pub const PACKET_IN: u8 = 10;
pub const PORT_STATUS: u8 = 12;
pub const PACKET_OUT: u8 = 13;
pub const FLOW_MOD: u8 = 14;
pub const GROUP_MOD: u8 = 15;
pub const MULTIPART_REQUEST: u8 = 18;
pub const MULTIPART_REPLY: u8 = 19;
pub const METER_MOD: u8 = 29;
pub const BUNDLE_CONTROL: u8 = 33;
pub const BUNDLE_ADD: u8 = 34;

// Kinds of multipart message, and their one flag.
pub const FLOW_DESC: u16 = 1;
pub const METER_STATS: u16 = 9;
pub const TABLE_FEATURES: u16 = 12;
pub const MORE: u16 = 1;

// Nicira's messages.
pub const NICIRA: u32 = 0x2320;
pub const SET_PACKET_IN_FORMAT: u32 = 16;
pub const SET_CONTROLLER_ID: u32 = 20;
pub const TLV_TABLE_REQUEST: u32 = 25;
pub const TLV_TABLE_REPLY: u32 = 26;
pub const RESUME: u32 = 28;
pub const PACKET_IN2: u32 = 30;

// Commands for flows, groups and meters. Only flows have the strict ones.
pub const ADD: u8 = 0;
pub const MODIFY: u8 = 1;
pub const DELETE: u8 = 2;
pub const MODIFY_STRICT: u8 = 2;
pub const DELETE_FLOWS: u8 = 3;
pub const DELETE_STRICT: u8 = 4;

// Flags of meters.
pub const KBPS_BURST: u16 = 1 | 4;
pub const PKTPS_BURST: u16 = 2 | 4;

pub const TABLE: u32 = 0xffff_fff9;
pub const CONTROLLER: u32 = 0xffff_fffd;
/// Any port or group, every meter, and no buffer.
pub const ANY: u32 = u32::MAX;

/// The class and number of a field.
pub type Field = (u16, u8);

pub const IN_PORT: Field = (0x8000, 0);
pub const ETH_TYPE: Field = (0x8000, 5);
pub const IP_PROTO: Field = (0x8000, 10);
pub const IPV4_SRC: Field = (0x8000, 11);
pub const IPV4_DST: Field = (0x8000, 12);
pub const TUNNEL_ID: Field = (0x8000, 38);
pub const TUN_DST: Field = (1, 32);
pub const PKT_MARK: Field = (1, 33);
pub const CT_MARK: Field = (1, 107);
pub const CT_LABEL: Field = (1, 108);
pub const CT_NW_SRC: Field = (1, 120);
pub const CT_NW_DST: Field = (1, 121);
pub const CT_TP_DST: Field = (1, 125);

pub const fn reg(index: u8) -> Field {
    (1, index)
}

/// A message without its version, length and transaction id.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub kind: u8,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(kind: u8, body: Vec<u8>) -> Self {
        Self { kind, body }
    }

    pub fn nicira(subtype: u32, body: &[u8]) -> Self {
        Self::new(EXPERIMENTER, bytes![NICIRA, subtype, body])
    }

    pub fn multipart(kind: u16, flags: u16, body: &[u8]) -> Self {
        Self::new(MULTIPART_REQUEST, bytes![kind, flags, 0u32, body])
    }

    pub fn is_nicira(&self, subtype: u32) -> bool {
        self.kind == EXPERIMENTER && self.body.starts_with(&bytes![NICIRA, subtype])
    }

    pub fn encode(&self, version: u8, xid: u32) -> Vec<u8> {
        let len = u16::try_from(8 + self.body.len()).expect("the message fits");
        bytes![version, self.kind, len, xid, self.body]
    }
}

pub fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// A match or a property: its length leaves the padding out.
pub fn property(kind: u16, value: &[u8]) -> Vec<u8> {
    padded(bytes![kind, 4 + value.len() as u16, value])
}

/// An action or an instruction: its length counts the padding.
pub fn action(kind: u16, body: &[u8]) -> Vec<u8> {
    padded(bytes![kind, (4 + body.len() as u16).next_multiple_of(8), body])
}

pub fn nicira_action(subtype: u16, body: &[u8]) -> Vec<u8> {
    action(0xffff, &bytes![NICIRA, subtype, body])
}

pub fn output(port: u32) -> Vec<u8> {
    action(0, &bytes![port, u16::MAX])
}

pub fn set_field(entry: &[u8]) -> Vec<u8> {
    action(25, entry)
}

pub fn resubmit(table: u8) -> Vec<u8> {
    nicira_action(14, &bytes![0xfff8u16, table])
}

pub fn header((class, number): Field, has_mask: bool, len: usize) -> Vec<u8> {
    bytes![class, number << 1 | u8::from(has_mask), len as u8]
}

pub fn exact(field: Field, value: impl Part) -> Vec<u8> {
    bytes![header(field, false, value.to_wire().len()), value]
}

pub fn masked<T: Part>(field: Field, value: T, mask: T) -> Vec<u8> {
    bytes![header(field, true, 2 * value.to_wire().len()), value, mask]
}

/// A change at priority 200 of table 0.
pub fn flow_mod(command: u8, entries: &[u8], actions: &[u8]) -> Message {
    let head = bytes![[0; 16], 0u8, command, 0u32, 200u16, ANY, ANY, ANY, 0u32];
    let apply = if actions.is_empty() { vec![] } else { action(4, &bytes![0u32, actions]) };
    Message::new(FLOW_MOD, bytes![head, property(1, entries), apply])
}

/// Deletes by cookie, in every table.
pub fn delete_flows(cookie: u64, mask: u64) -> Message {
    let head = bytes![cookie, mask, u8::MAX, DELETE_FLOWS, 0u32, 0u16, ANY, ANY, ANY, 0u32];
    Message::new(FLOW_MOD, bytes![head, property(1, &[])])
}

/// A meter with one band, which drops.
pub fn meter_mod(command: u8, id: u32, flags: u16, rate: u32, burst: u32) -> Message {
    let band = action(1, &bytes![rate, burst]);
    Message::new(METER_MOD, bytes![0u8, command, flags, id, band])
}

pub fn delete_meter(id: u32) -> Message {
    Message::new(METER_MOD, bytes![0u8, DELETE, 0u16, id])
}

/// In the layout of OpenFlow 1.5.
pub fn packet_out(in_port: u32, actions: &[u8], frame: &[u8]) -> Message {
    let matches = property(1, &exact(IN_PORT, in_port));
    Message::new(PACKET_OUT, bytes![ANY, actions.len() as u16, 0u16, matches, actions, frame])
}

/// A datagram from 10.0.0.1 to port 53 of 10.0.0.2.
pub fn udp_frame(source_port: u16, payload: &[u8]) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let udp = ethernet.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).udp(source_port, 53);
    let mut frame = Vec::new();
    udp.write(&mut frame, payload).unwrap();
    frame
}
