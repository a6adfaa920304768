//! OpenFlow as the agent's decoders read it.
//!
//! Those decoders take the agent down with them. So [`assert_survivable`] sees every message of
//! every test, and what is parsed here panics wherever they would crash, loop or lose data.

use std::collections::BTreeMap;
use std::iter;

use super::wire::*;

// The properties of a packet-in.
pub const PACKET: u16 = 0;
pub const FULL_LEN: u16 = 1;
const BUFFER_ID: u16 = 2;
pub const TABLE_ID: u16 = 3;
pub const COOKIE: u16 = 4;
pub const REASON: u16 = 5;
pub const METADATA: u16 = 6;
pub const USERDATA: u16 = 7;
pub const CONTINUATION: u16 = 8;

pub type Fields = BTreeMap<Field, Vec<u8>>;

pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Cuts up a list whose items are padded to 8 bytes, and have their length at `length_at`.
pub fn items(mut list: &[u8], length_at: usize) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        (!list.is_empty()).then(|| {
            let len = number(&list[length_at..][..2]) as usize;
            assert!(len >= 4, "an item of {len} bytes");
            let item = &list[..len];
            list = &list[len.next_multiple_of(8)..];
            item
        })
    })
}

/// The type and value of each property.
pub fn properties(list: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    items(list, 2).map(|item| (number(&item[..2]) as u16, &item[4..]))
}

/// The value, without any mask, of each entry of a match.
pub fn fields(mut entries: &[u8]) -> Fields {
    let mut fields = Fields::new();
    while let [high, low, id, len, rest @ ..] = entries {
        let field = (u16::from_be_bytes([*high, *low]), id >> 1);
        assert!(is_readable(field), "the agent cannot read field {field:?}");
        let value;
        (value, entries) = rest.split_at(usize::from(*len));
        fields.insert(field, value[..value.len() >> (id & 1)].into());
    }
    fields
}

fn is_readable(field: Field) -> bool {
    matches!(
        field,
        (0x8000, 0..=39 | 42)
            | (0x8001, 0..=7)
            | (1, 0..=15 | 17..=25 | 29 | 31..=33 | 37 | 40..=47 | 105..=114 | 119..=125)
    )
}

/// The fields of the match with which `bytes` starts, and what follows it.
pub fn split_match(bytes: &[u8]) -> (Fields, &[u8]) {
    let (_, entries) = properties(bytes).next().expect("a match");
    (fields(entries), &bytes[(4 + entries.len()).next_multiple_of(8)..])
}

/// An `NXT_PACKET_IN2`.
#[derive(Debug)]
pub struct PacketIn {
    pub properties: BTreeMap<u16, Vec<u8>>,
    pub fields: Fields,
}

impl PacketIn {
    pub fn parse(message: &Message) -> Self {
        assert!(message.is_nicira(PACKET_IN2), "not a packet-in: {message:?}");
        let properties: BTreeMap<_, _> =
            properties(&message.body[8..]).map(|(kind, value)| (kind, value.to_vec())).collect();
        assert!(properties.keys().all(|&kind| kind <= CONTINUATION), "{properties:?}");
        Self { fields: fields(&properties[&METADATA]), properties }
    }

    pub fn packet(&self) -> &[u8] {
        &self.properties[&PACKET]
    }

    pub fn userdata(&self) -> &[u8] {
        &self.properties[&USERDATA]
    }

    /// The agent looks for a register only in its half of a 64-bit one.
    pub fn reg(&self, index: u8) -> u32 {
        let pair = self.fields.get(&(0x8001, index / 2));
        pair.map_or(0, |pair| number(&pair[usize::from(index % 2) * 4..][..4]) as u32)
    }

    /// Has a buffer id, a cookie and no userdata, and counts the continuation's padding.
    pub fn resume(&self) -> Message {
        let kept = |kind| property(kind, &self.properties[&kind]);
        let cookie = self.properties.get(&COOKIE).cloned().unwrap_or(vec![0; 12]);
        let body = bytes![
            kept(PACKET),
            property(COOKIE, &cookie),
            property(BUFFER_ID, &bytes![ANY]),
            kept(TABLE_ID),
            kept(REASON),
            kept(METADATA),
            action(CONTINUATION, &self.properties[&CONTINUATION]),
        ];
        Message::nicira(RESUME, &body)
    }
}

/// One flow of a dump.
pub struct FlowDesc {
    pub cookie: u64,
    pub fields: Fields,
    /// By OXS field number.
    pub statistics: BTreeMap<u8, u64>,
}

impl FlowDesc {
    pub fn parse(record: &[u8]) -> Self {
        let (fields, rest) = split_match(&record[24..]);
        let (_, mut entries) = properties(rest).next().expect("statistics");
        let mut statistics = BTreeMap::new();
        while let [0x80, 2, id, len, rest @ ..] = entries {
            let value;
            (value, entries) = rest.split_at(usize::from(*len));
            statistics.insert(id >> 1, number(value));
        }
        assert_eq!(entries, [0; 0], "statistics of another class");
        Self { cookie: number(&record[16..24]), fields, statistics }
    }
}

/// Checks a message of OpenFlow 1.5.
pub fn assert_survivable(message: &Message) {
    let body = &message.body[..];
    match message.kind {
        HELLO => assert!(properties(body).all(|(kind, _)| kind == 1), "only a version bitmap"),
        ERROR => {
            let is_experimenter = body.starts_with(&[0xff, 0xff]);
            let least = if is_experimenter { 8 + 16 } else { 4 + 8 };
            assert!(body.len() >= least, "the quote is read unchecked: {body:?}");
        }
        EXPERIMENTER => drop(PacketIn::parse(message)),
        MULTIPART_REPLY if body[..2] == bytes![TABLE_FEATURES] => {
            let mut all = items(&body[8..], 0).flat_map(|table| properties(&table[64..]));
            assert!(all.all(|(kind, _)| matches!(kind, 0..=8 | 10 | 12..=22)), "a standard type");
        }
        _ => {}
    }
}
