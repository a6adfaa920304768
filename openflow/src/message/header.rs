//! Framing, headers, and the table of every message's type in each version.

use std::ops::RangeInclusive;

use crate::Version::{V10, V11, V12, V13, V14, V15};
use crate::error::ensure;
use crate::ids::{NICIRA, ONF};
use crate::wire::{BufMut, Put};
use crate::{Error, ErrorCode, Reader, Result, Version};

/// The length of the longest message.
pub const MAX_LEN: usize = u16::MAX as usize;
pub(super) const HEADER_LEN: usize = 8;

const VENDOR: u8 = 4;
const VENDOR_STATS: u16 = 0xffff;
pub(super) const MORE: u16 = 1;

/// The number that ties a reply or an error to its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Xid(pub u32);

impl Xid {
    /// The xid in a message's header, or zero if it is too short to have one.
    pub fn of(message: &[u8]) -> Self {
        let bytes = message.get(4..).and_then(<[u8]>::first_chunk);
        Self(bytes.map_or(0, |&bytes| u32::from_be_bytes(bytes)))
    }
}

/// The first message in `stream`, or `None` until all of it has come.
///
/// After an error the next message cannot be found, so the connection must be closed.
pub fn frame(stream: &[u8]) -> Result<Option<&[u8]>> {
    let &[_, _, high, low, ..] = stream else { return Ok(None) };
    let len = usize::from(u16::from_be_bytes([high, low]));
    ensure!(len >= HEADER_LEN, OFPBRC_BAD_LEN, "a message of {len} bytes is shorter than a header");
    Ok(stream.get(..len))
}

/// How a header says what follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Plain(u8),
    Vendor(u32, u32),
    Stats(Direction, u16),
    VendorStats(Direction, u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    ToSwitch,
    ToController,
}

impl Direction {
    fn stats_type(self, version: Version) -> u8 {
        self as u8 + if version == V10 { 16 } else { 18 }
    }
}

/// The types of a request and of its reply. An event has only the second.
type Types = [Option<Type>; 2];

const fn plain(request: u8) -> Types {
    [Some(Type::Plain(request)), Some(Type::Plain(request + 1))]
}

const fn nicira(request: u32) -> Types {
    [Some(nx(request)), Some(nx(request + 1))]
}

const fn stats(id: u16) -> Types {
    [Some(Type::Stats(Direction::ToSwitch, id)), Some(Type::Stats(Direction::ToController, id))]
}

const fn vendor_stats(vendor: u32, id: u32) -> Types {
    let request = Type::VendorStats(Direction::ToSwitch, vendor, id);
    [Some(request), Some(Type::VendorStats(Direction::ToController, vendor, id))]
}

const fn nx_stats(id: u32) -> Types {
    vendor_stats(NICIRA, id)
}

const fn order(request: Type) -> Types {
    [Some(request), None]
}

const fn event(event: Type) -> Types {
    [None, Some(event)]
}

const fn both(either: Type) -> Types {
    [Some(either); 2]
}

const fn of(number: u8) -> Type {
    Type::Plain(number)
}

const fn nx(subtype: u32) -> Type {
    Type::Vendor(NICIRA, subtype)
}

const fn onf(subtype: u32) -> Type {
    Type::Vendor(ONF, subtype)
}

macro_rules! kinds {
    ($($kind:ident: $($versions:expr => $types:expr),+;)+) => {
        /// A request with its reply, or an event. Within a version, a kind has one layout.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kind {
            $($kind,)+
        }

        const KINDS: &[(Kind, RangeInclusive<Version>, Types)] =
            &[$($((Kind::$kind, $versions, $types),)+)+];
    };
}

// The table is searched in order, so the frequent kinds come first.
kinds! {
    FlowMod: V10..=V15 => order(of(14));
    NxFlowMod: V10..=V15 => order(nx(13));
    BundleAdd: V13..=V13 => order(onf(2301)), V14..=V15 => order(of(34));
    BundleControl: V13..=V13 => both(onf(2300)), V14..=V15 => both(of(33));
    PacketOut: V10..=V15 => order(of(13));
    PacketIn: V10..=V15 => event(of(10));
    NxPacketIn: V10..=V15 => event(nx(17));
    NxPacketIn2: V10..=V15 => event(nx(30));
    Resume: V10..=V15 => order(nx(28));
    Barrier: V10..=V10 => plain(18), V11..=V15 => plain(20);
    Hello: V10..=V15 => both(of(0));
    Error: V10..=V15 => both(of(1));
    Echo: V10..=V15 => both(of(2));
    EchoReply: V10..=V15 => both(of(3));
    Features: V10..=V15 => plain(5);
    Config: V10..=V15 => plain(7);
    SetConfig: V10..=V15 => order(of(9));
    FlowRemoved: V10..=V15 => event(of(11));
    NxFlowRemoved: V10..=V10 => event(nx(14));
    PortStatus: V10..=V15 => event(of(12));
    GroupMod: V10..=V10 => order(nx(31)), V11..=V15 => order(of(15));
    PortMod: V10..=V10 => order(of(15)), V11..=V15 => order(of(16));
    TableMod: V11..=V15 => order(of(17));
    MeterMod: V13..=V15 => order(of(29));
    QueueConfig: V10..=V10 => plain(20), V11..=V13 => plain(22);
    Role: V12..=V15 => plain(24);
    NxRole: V10..=V15 => nicira(10);
    RoleStatus: V13..=V13 => event(onf(1911)), V14..=V15 => event(of(30));
    Async: V13..=V15 => plain(26);
    SetAsyncMasks: V13..=V13 => order(of(28)), V10..=V15 => order(nx(19));
    SetAsyncProperties: V10..=V13 => order(nx(27)), V14..=V15 => order(of(28));
    SetFlowFormat: V10..=V10 => order(nx(12));
    SetFlowModTableId: V10..=V15 => order(nx(15));
    SetPacketInFormat: V10..=V15 => order(nx(16));
    FlowAge: V10..=V15 => order(nx(18));
    SetControllerId: V10..=V15 => order(nx(20));
    TlvMod: V10..=V15 => order(nx(24));
    TlvTable: V10..=V15 => nicira(25);
    CtFlushZone: V10..=V15 => order(nx(29));
    CtFlush: V10..=V15 => order(nx(32));
    Description: V10..=V15 => stats(0);
    Flows: V10..=V15 => stats(1);
    NxFlows: V10..=V10 => nx_stats(0);
    FlowCounters: V15..=V15 => stats(17);
    Aggregate: V10..=V15 => stats(2);
    NxAggregate: V10..=V10 => nx_stats(1);
    BridgeIpfixStats: V10..=V15 => nx_stats(3);
    FlowIpfixStats: V10..=V15 => nx_stats(4);
    TableStats: V10..=V15 => stats(3);
    PortStats: V10..=V15 => stats(4);
    QueueStats: V10..=V15 => stats(5);
    GroupStats: V10..=V10 => nx_stats(7), V11..=V15 => stats(6);
    Groups: V10..=V10 => nx_stats(8), V11..=V15 => stats(7);
    GroupFeatures: V10..=V11 => nx_stats(9), V12..=V15 => stats(8);
    MeterStats: V13..=V15 => stats(9);
    Meters: V13..=V15 => stats(10);
    MeterFeatures: V13..=V15 => stats(11);
    TableFeatures: V13..=V15 => stats(12);
    PortDescs: V10..=V15 => stats(13);
    TableDescs: V14..=V15 => stats(14);
    QueueDescs: V14..=V15 => stats(15);
    Monitor: V10..=V12 => nx_stats(2), V13..=V13 => vendor_stats(ONF, 1870), V14..=V15 => stats(16);
    CancelMonitor: V10..=V12 => order(nx(21)), V13..=V13 => order(onf(1870));
    MonitorsPaused: V10..=V12 => event(nx(22)), V13..=V13 => event(onf(1871));
    MonitorsResumed: V10..=V12 => event(nx(23)), V13..=V13 => event(onf(1872));
    TableStatus: V14..=V15 => event(of(31));
    RequestForward: V10..=V12 => event(nx(132)), V13..=V13 => event(onf(2350)), V14..=V15 => event(of(32));
}

fn kinds(version: Version, direction: Direction) -> impl Iterator<Item = (Kind, Type)> {
    let current = KINDS.iter().filter(move |(_, versions, _)| versions.contains(&version));
    current.filter_map(move |(kind, _, types)| Some((*kind, types[direction as usize]?)))
}

impl Kind {
    pub(super) fn wire(self, version: Version, direction: Direction) -> Result<Type> {
        let found = kinds(version, direction).find(|&(kind, _)| kind == self);
        found.map(|(_, wire)| wire).ok_or_else(|| {
            ErrorCode::OFPBRC_BAD_TYPE.because(format!("{} has no {self:?}", version.name()))
        })
    }
}

impl Type {
    /// Writes a header whose length and multipart flags are still zero.
    pub(super) fn put_header(self, version: Version, xid: Xid, out: &mut Vec<u8>) {
        out.put_u8(version.wire());
        out.put_u8(match self {
            Self::Plain(number) => number,
            Self::Vendor(..) => VENDOR,
            Self::Stats(direction, _) | Self::VendorStats(direction, ..) => {
                direction.stats_type(version)
            }
        });
        out.put_u16(0);
        out.put_u32(xid.0);
        match self {
            Self::Plain(_) => {}
            Self::Vendor(vendor, subtype) => {
                out.put_u32(vendor);
                out.put_u32(subtype);
            }
            Self::Stats(_, id) => {
                out.put_u16(id);
                out.put_zeros(if version == V10 { 2 } else { 6 });
            }
            Self::VendorStats(_, vendor, subtype) => {
                out.put_u16(VENDOR_STATS);
                out.put_zeros(if version == V10 { 2 } else { 6 });
                out.put_u32(vendor);
                out.put_u32(subtype);
                out.put_zeros(if version == V10 { 4 } else { 0 });
            }
        }
    }

    fn unknown(self) -> Error {
        let (code, what) = match self {
            Self::Plain(number) => (ErrorCode::OFPBRC_BAD_TYPE, format!("message {number}")),
            Self::Stats(_, id) => (ErrorCode::OFPBRC_BAD_STAT, format!("multipart type {id}")),
            Self::Vendor(vendor, subtype) | Self::VendorStats(_, vendor, subtype) => {
                let code = match vendor {
                    NICIRA | ONF => ErrorCode::OFPBRC_BAD_SUBTYPE,
                    _ => ErrorCode::OFPBRC_BAD_VENDOR,
                };
                (code, format!("subtype {subtype} of experimenter {vendor:#x}"))
            }
        };
        code.because(format!("{what} is not supported"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub kind: Kind,
    pub xid: Xid,
    /// It is a part of a multipart message, and not the last.
    pub more: bool,
}

impl Header {
    /// The header of a whole message, and its body.
    pub(super) fn decode(
        message: &[u8],
        version: Version,
        direction: Direction,
    ) -> Result<(Self, Reader<'_>)> {
        let mut body = Reader::new(message, ErrorCode::OFPBRC_BAD_LEN);
        let (spoken, number, len, xid) = (body.u8()?, body.u8()?, body.u16()?, Xid(body.u32()?));
        ensure!(usize::from(len) == message.len(), OFPBRC_BAD_LEN, "the length {len} is wrong");
        // Hellos, errors and echoes are the same in all versions.
        ensure!(
            spoken == version.wire() || number < VENDOR,
            OFPBRC_BAD_VERSION,
            "a message has version {spoken}, but {} was agreed",
            version.name()
        );
        let mut more = false;
        let wire = if number == VENDOR {
            Type::Vendor(body.u32()?, body.u32()?)
        } else if number == direction.stats_type(version) {
            let id = body.u16()?;
            more = body.u16()? & MORE != 0;
            Self::decode_stats_type(&mut body, id, version, direction)?
        } else {
            Type::Plain(number)
        };
        let found = kinds(version, direction).find(|&(_, known)| known == wire);
        let (kind, _) = found.ok_or_else(|| wire.unknown())?;
        Ok((Self { kind, xid, more }, body))
    }

    fn decode_stats_type(
        body: &mut Reader,
        id: u16,
        version: Version,
        direction: Direction,
    ) -> Result<Type> {
        body.skip(if version == V10 { 0 } else { 4 })?;
        if id != VENDOR_STATS {
            return Ok(Type::Stats(direction, id));
        }
        let (vendor, subtype) = (body.u32()?, body.u32()?);
        body.skip(if version == V10 && vendor == NICIRA { 4 } else { 0 })?;
        Ok(Type::VendorStats(direction, vendor, subtype))
    }
}

/// Writes the length of the message that began at `start`, or removes it if it is too long.
pub(super) fn finish(start: usize, out: &mut Vec<u8>) -> Result<()> {
    let len = out.len() - start;
    if len > MAX_LEN {
        out.truncate(start);
        let detail = format!("it takes {len} bytes, and an OpenFlow message holds {MAX_LEN}");
        return Err(ErrorCode::OFPBRC_BAD_LEN.because(detail));
    }
    out.patch_len(start + 2, start);
    Ok(())
}
