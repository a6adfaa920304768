//! Flow monitors, by which a controller hears of changes to flows.
//!
//! There are three layouts: Nicira's, the ONF's extension to OpenFlow 1.3, and that of 1.4.

use bitflags::bitflags;

use super::header::{Direction, Kind, Xid};
use super::multipart::Parts;
use super::wire::{Get, PutMessage};
use super::{Codec, CookieFilter, FlowFilter, FlowStats, RemovalReason, matching};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Reader, Result, Version, action};

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MonitorFlags: u16 {
        /// The reply lists the flows that there are already.
        const INITIAL = 1 << 0;
        const ADD = 1 << 1;
        const REMOVE = 1 << 2;
        const MODIFY = 1 << 3;
        const ACTIONS = 1 << 4;
        /// The controller's own changes are told in full too.
        const OWN = 1 << 5;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitor {
    pub id: u32,
    pub flags: MonitorFlags,
    pub filter: FlowFilter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MonitorMod {
    Add(Monitor),
    Modify(Monitor),
    Delete(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowEvent {
    Initial,
    Added,
    Removed(RemovalReason),
    Modified,
}

#[derive(Clone, Debug)]
pub enum FlowUpdate<'a> {
    Full(FlowEvent, FlowStats<'a>),
    /// Stands for all that the controller's own request has changed.
    Abbreviated(Xid),
}

// The events of OpenFlow 1.4. Nicira has no `INITIAL`, so its numbers are one lower.
const INITIAL: u16 = 0;
const ADDED: u16 = 1;
const REMOVED: u16 = 2;
const MODIFIED: u16 = 3;
const ABBREVIATED: u16 = 4;
const PAUSED: u16 = 5;
const RESUMED: u16 = 6;

/// OpenFlow 1.4 means "only its own" by this flag. `ovs-ofctl` always sets it, and means [`MonitorFlags::OWN`].
const OWN_OF_OVS: u16 = 1 << 6;

impl FlowEvent {
    /// The flag by which a monitor asks for it.
    pub fn flag(self) -> MonitorFlags {
        match self {
            Self::Initial => MonitorFlags::INITIAL,
            Self::Added => MonitorFlags::ADD,
            Self::Removed(_) => MonitorFlags::REMOVE,
            Self::Modified => MonitorFlags::MODIFY,
        }
    }
}

impl MonitorMod {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let (id, mut filter) = (body.u32()?, FlowFilter::default());
        if version >= Version::V14 {
            return Self::decode_14(id, body, version);
        }
        let flags = decode_flags(body.u16()?)?;
        if version == Version::V13 {
            body.skip(2)?;
            (filter.out_port, filter.table) = (body.some_port(version)?, body.some_table()?);
            body.zeros(3, ErrorCode::NXBRC_MUST_BE_ZERO)?;
            filter.matches = matching::get_standard(body, version)?;
        } else {
            filter.out_port = body.some_port(Version::V10)?;
            let match_len = body.u16()?;
            filter.table = body.some_table()?;
            body.zeros(5, ErrorCode::NXBRC_MUST_BE_ZERO)?;
            (filter.matches, filter.cookie) = matching::get_nxm(body, match_len)?;
        }
        Ok(Self::Add(Monitor { id, flags, filter }))
    }

    fn decode_14(id: u32, body: &mut Reader, version: Version) -> Result<Self> {
        const DELETE: u8 = 2;
        let (out_port, out_group) = (body.some_port(version)?, body.some_group()?);
        let (bits, table, command) = (body.u16()?, body.some_table()?, body.u8()?);
        ensure!(command <= DELETE, OFPMOFC_BAD_COMMAND, "unknown command {command}");
        // OVS's own deletions have no match.
        if command == DELETE && body.is_empty() {
            return Ok(Self::Delete(id));
        }
        let matches = matching::get_standard(body, version)?;
        if command == DELETE {
            return Ok(Self::Delete(id));
        }
        let mut flags = decode_flags(bits & !OWN_OF_OVS)?;
        flags.set(MonitorFlags::OWN, bits & (MonitorFlags::OWN.bits() | OWN_OF_OVS) != 0);
        let filter =
            FlowFilter { table, matches, out_port, out_group, cookie: CookieFilter::default() };
        let monitor = Monitor { id, flags, filter };
        Ok(if command == 0 { Self::Add(monitor) } else { Self::Modify(monitor) })
    }
}

fn decode_flags(bits: u16) -> Result<MonitorFlags> {
    let changes = MonitorFlags::ADD | MonitorFlags::REMOVE | MonitorFlags::MODIFY;
    MonitorFlags::from_bits(bits).filter(|flags| flags.intersects(changes)).ok_or_else(|| {
        ErrorCode::OFPMOFC_BAD_FLAGS.because(format!("a monitor cannot have the flags {bits:#x}"))
    })
}

impl FlowUpdate<'_> {
    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let (event, reason) = match self {
            Self::Full(FlowEvent::Initial, _) => (INITIAL, 0),
            Self::Full(FlowEvent::Added, _) => (ADDED, 0),
            Self::Full(FlowEvent::Removed(reason), _) => (REMOVED, *reason as u8),
            Self::Full(FlowEvent::Modified, _) => (MODIFIED, 0),
            Self::Abbreviated(_) => (ABBREVIATED, 0),
        };
        out.put_sized(0, |out| {
            out.put_u16(0);
            out.put_u16(if version < Version::V14 { event.saturating_sub(1) } else { event });
            match self {
                Self::Abbreviated(xid) => out.put_u32(xid.0),
                Self::Full(_, flow) if version < Version::V14 => {
                    put_nicira(flow, reason, version, out)
                }
                Self::Full(_, flow) => put_14(flow, reason, version, out),
            }
        });
    }
}

fn put_nicira(flow: &FlowStats, reason: u8, version: Version, out: &mut Vec<u8>) {
    let numbers = [reason.into(), flow.priority, flow.idle_timeout, flow.hard_timeout];
    numbers.into_iter().for_each(|number| out.put_u16(number));
    let len_at = out.len();
    out.put_slice(&[0, 0, flow.table.0, 0]);
    out.put_u64(flow.cookie);
    if version < Version::V13 {
        matching::put_nxm(&flow.matches, CookieFilter::default(), len_at, out);
        return action::encode_list(&flow.actions, version, out);
    }
    let start = out.len();
    matching::put_standard(&flow.matches, version, out);
    out.copy_within(start + 2..start + 4, len_at);
    action::encode_instructions(&flow.actions, version, out);
}

fn put_14(flow: &FlowStats, reason: u8, version: Version, out: &mut Vec<u8>) {
    out.put_slice(&[flow.table.0, reason]);
    [flow.idle_timeout, flow.hard_timeout, flow.priority]
        .into_iter()
        .for_each(|it| out.put_u16(it));
    out.put_zeros(4);
    out.put_u64(flow.cookie);
    matching::put_standard(&flow.matches, version, out);
    action::encode_instructions(&flow.actions, version, out);
}

impl Codec {
    /// Appends the reply to a request for monitors, or with an xid of zero what they have to tell. With `more`, a
    /// later call goes on with it.
    pub fn encode_flow_updates<'a>(
        &self,
        xid: Xid,
        updates: impl IntoIterator<Item = FlowUpdate<'a>>,
        more: bool,
        out: &mut Vec<u8>,
    ) {
        let mut parts = self.monitor_parts(xid, out);
        updates.into_iter().for_each(|update| parts.entry(|out| update.encode(self.version, out)));
        parts.finish(more);
    }

    /// Appends the notice that monitors have stopped telling of every change, or that they have caught up.
    pub fn encode_monitors_paused(&self, is_paused: bool, out: &mut Vec<u8>) {
        if self.version < Version::V14 {
            let kind = if is_paused { Kind::MonitorsPaused } else { Kind::MonitorsResumed };
            let notice = self.put(kind, Direction::ToController, Xid::default(), out, |_| {});
            return notice.expect("these versions have the notices");
        }
        let mut parts = self.monitor_parts(Xid::default(), out);
        parts.entry(|out| {
            out.put_u16(8);
            out.put_u16(if is_paused { PAUSED } else { RESUMED });
            out.put_zeros(4);
        });
        parts.finish(false);
    }

    fn monitor_parts<'a>(&self, xid: Xid, out: &'a mut Vec<u8>) -> Parts<'a> {
        let wire = Kind::Monitor.wire(self.version, Direction::ToController);
        Parts::new(wire.expect("every version has monitors"), self.version, xid, out)
    }
}
