//! Flow mods: adding, changing and deleting flows.

use std::sync::Arc;

use bitflags::bitflags;

use super::wire::{ALL_WILDCARDS, Get, NO_BUFFER, PutMessage, aligned, refuse_buffer};
use super::{Codec, CookieFilter, FlowEncoding, matching};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{Action, ErrorCode, GroupId, Match, OfPort, Reader, Result, TableId, Version, action};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowCommand {
    Add = 0,
    Modify = 1,
    ModifyStrict = 2,
    Delete = 3,
    DeleteStrict = 4,
}

impl FlowCommand {
    /// Whether only a flow with the very same match and priority is affected.
    pub fn is_strict(self) -> bool {
        !matches!(self, Self::Modify | Self::Delete)
    }

    pub fn is_delete(self) -> bool {
        matches!(self, Self::Delete | Self::DeleteStrict)
    }
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct FlowFlags: u16 {
        const SEND_FLOW_REM = 1 << 0;
        const CHECK_OVERLAP = 1 << 1;
        /// Implied by every addition before OpenFlow 1.2.
        const RESET_COUNTS = 1 << 2;
        const NO_PACKET_COUNTS = 1 << 3;
        const NO_BYTE_COUNTS = 1 << 4;
    }
}

/// The flows that a request is about. The default selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlowFilter {
    /// `None` selects every table.
    pub table: Option<TableId>,
    pub matches: Match,
    pub cookie: CookieFilter,
    /// Only flows that output to this port. Never set in an addition or a modification.
    pub out_port: Option<OfPort>,
    /// Only flows that use this group. Never set in an addition or a modification.
    pub out_group: Option<GroupId>,
}

/// A change to the flow tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlowMod {
    pub command: FlowCommand,
    pub filter: FlowFilter,
    pub priority: u16,
    /// The cookie that the flows get. `None` leaves a modified flow's own, as OpenFlow 1.3 does.
    pub cookie: Option<u64>,
    /// Whether `cookie` is only for a flow that is added, as in a modification of OpenFlow 1.1.
    pub keeps_cookies: bool,
    /// Seconds, or 0 for never.
    pub idle_timeout: u16,
    /// Seconds, or 0 for never.
    pub hard_timeout: u16,
    pub importance: u16,
    pub flags: FlowFlags,
    pub actions: Arc<[Action]>,
}

impl FlowMod {
    /// A mod that matches everything, with no actions and every default.
    pub fn new(command: FlowCommand) -> Self {
        Self {
            command,
            filter: FlowFilter::default(),
            priority: Match::DEFAULT_PRIORITY,
            cookie: (command == FlowCommand::Add).then_some(0),
            keeps_cookies: false,
            idle_timeout: 0,
            hard_timeout: 0,
            importance: 0,
            flags: FlowFlags::empty(),
            actions: Arc::default(),
        }
    }

    /// The table in which a new flow goes.
    pub fn table(&self) -> TableId {
        self.filter.table.unwrap_or(TableId(0))
    }

    /// Whether a modification that selects no flow adds one, as before OpenFlow 1.2.
    pub fn adds_if_missing(&self) -> bool {
        self.cookie.is_some() && self.filter.cookie.mask == 0
    }
}

/// In OpenFlow 1.0 a modification with this cookie leaves cookies alone.
const KEEP_COOKIE: u64 = u64::MAX;
const EMERGENCY: u16 = 1 << 2;

impl FlowCommand {
    fn from_wire(number: u16) -> Result<Self> {
        let all = [Self::Add, Self::Modify, Self::ModifyStrict, Self::Delete, Self::DeleteStrict];
        all.get(usize::from(number)).copied().ok_or_else(|| {
            ErrorCode::OFPFMFC_BAD_COMMAND.because(format!("unknown flow command {number}"))
        })
    }
}

impl FlowFlags {
    /// The flags that a flow mod of `version` can carry.
    fn of_version(version: Version) -> Self {
        match version {
            Version::V10 | Version::V11 => Self::SEND_FLOW_REM | Self::CHECK_OVERLAP,
            Version::V12 => Self::SEND_FLOW_REM | Self::CHECK_OVERLAP | Self::RESET_COUNTS,
            Version::V13 | Version::V14 | Version::V15 => Self::all(),
        }
    }
}

/// The fields of a flow mod that are checked last, so that a message with several faults gets the
/// error that OVS gives.
struct Unchecked {
    buffer: u32,
    flags: u16,
}

impl FlowMod {
    pub(super) fn decode(body: &mut Reader, codec: &Codec) -> Result<Self> {
        aligned(body)?;
        if codec.version > Version::V10 {
            return Self::decode_11(body, codec.version);
        }
        let exact =
            body.peek().first_chunk().is_some_and(|&w| u32::from_be_bytes(w) & ALL_WILDCARDS == 0);
        let matches = matching::get_standard(body, Version::V10)?;
        let (mut flow, unchecked) = Self::decode_10(body, codec)?;
        flow.filter.matches = matches;
        if exact {
            flow.priority = u16::MAX;
        }
        flow.finish(body, unchecked, codec.version)
    }

    pub(super) fn decode_nicira(body: &mut Reader, codec: &Codec) -> Result<Self> {
        aligned(body)?;
        let (mut flow, unchecked) = Self::decode_10(body, codec)?;
        let match_len = body.u16()?;
        body.skip(6)?;
        (flow.filter.matches, flow.filter.cookie) = matching::get_nxm(body, match_len)?;
        let selects = flow.command == FlowCommand::Add && flow.filter.cookie.mask != 0;
        ensure!(!selects, NXBRC_NXM_INVALID, "an addition cannot match on a cookie");
        flow.finish(body, unchecked, codec.version)
    }

    /// The part that OpenFlow 1.0's flow mod shares with Nicira's.
    fn decode_10(body: &mut Reader, codec: &Codec) -> Result<(Self, Unchecked)> {
        let cookie = body.u64()?;
        let table = if codec.flow_mod_table_id { body.some_table()? } else { None };
        let command = if codec.flow_mod_table_id { body.u8()?.into() } else { body.u16()? };
        let mut flow = Self::new(FlowCommand::from_wire(command)?);
        let keep = cookie == KEEP_COOKIE && flow.command != FlowCommand::Add;
        flow.cookie = (!keep && !flow.command.is_delete()).then_some(cookie);
        flow.filter.table = table;
        let buffer = flow.decode_common(body, Version::V10)?;
        Ok((flow, Unchecked { buffer, flags: body.u16()? }))
    }

    fn decode_11(body: &mut Reader, version: Version) -> Result<Self> {
        let cookie = CookieFilter { value: body.u64()?, mask: body.u64()? };
        let table = body.some_table()?;
        let mut flow = Self::new(FlowCommand::from_wire(body.u8()?.into())?);
        let buffer = flow.decode_common(body, version)?;
        let (out_group, flags, importance) = (body.some_group()?, body.u16()?, body.u16()?);
        flow.filter.matches = matching::get_standard(body, version)?;
        let deletes = flow.command.is_delete();
        let may_span = deletes && version > Version::V11;
        ensure!(
            table.is_some() || may_span,
            OFPFMFC_BAD_TABLE_ID,
            "only deletions span tables, from OpenFlow 1.2 on"
        );
        flow.filter.table = table;
        flow.filter.out_group = out_group.filter(|_| deletes);
        if flow.command == FlowCommand::Add {
            flow.cookie = Some(cookie.value);
            flow.importance = if version >= Version::V14 { importance } else { 0 };
        } else if version == Version::V11 && !deletes && cookie.mask == 0 {
            (flow.cookie, flow.keeps_cookies) = (Some(cookie.value), true);
        } else {
            flow.filter.cookie = CookieFilter { value: cookie.value & cookie.mask, ..cookie };
        }
        flow.finish(body, Unchecked { buffer, flags }, version)
    }

    /// Reads from the idle timeout to the output port, and returns the buffer id.
    fn decode_common(&mut self, body: &mut Reader, version: Version) -> Result<u32> {
        (self.idle_timeout, self.hard_timeout) = (body.u16()?, body.u16()?);
        self.priority = body.u16()?;
        let buffer = body.u32()?;
        self.filter.out_port = body.some_port(version)?.filter(|_| self.command.is_delete());
        Ok(buffer)
    }

    fn finish(mut self, body: &mut Reader, unchecked: Unchecked, version: Version) -> Result<Self> {
        let mut actions = action::decode_instructions(body.rest(), version)?;
        self.set_flags(unchecked.flags, version)?;
        if self.command == FlowCommand::Add {
            self.filter.table = Some(self.table());
        }
        self.check_actions(&mut actions, version)?;
        if !self.command.is_delete() {
            refuse_buffer(unchecked.buffer)?;
            self.actions = actions.into();
        }
        Ok(self)
    }

    /// Checks `actions` against this mod's match and table, as a switch speaking `version` does.
    pub fn check_actions(&self, actions: &mut [Action], version: Version) -> Result<()> {
        let FlowFilter { table, matches, .. } = &self.filter;
        action::check(actions, matches, table.unwrap_or(TableId::ALL), version)
    }

    /// Fails if `version` has no way to say this.
    pub fn check_version(&self, version: Version) -> Result<()> {
        let known = FlowFlags::of_version(version).contains(self.flags);
        ensure!(known, OFPFMFC_BAD_FLAGS, "flags about counters need OpenFlow13");
        let by_group = self.filter.out_group.is_some();
        ensure!(
            !by_group || version > Version::V10,
            OFPFMFC_UNSUPPORTED,
            "out_group needs OpenFlow13"
        );
        // In OpenFlow 1.0, NXM can say any match.
        let fits = version != Version::V11 || self.filter.matches.fits_of11();
        ensure!(fits, OFPBMC_BAD_FIELD, "the match needs OpenFlow13");
        ensure!(
            action::least_version(&self.actions) <= version,
            OFPFMFC_UNSUPPORTED,
            "an action needs OpenFlow13"
        );
        self.check_actions(&mut self.actions.to_vec(), version)
    }

    fn set_flags(&mut self, bits: u16, version: Version) -> Result<()> {
        let emergency = if version == Version::V10 { bits & EMERGENCY } else { 0 };
        let unknown = bits & !(FlowFlags::of_version(version).bits() | emergency);
        ensure!(unknown == 0, OFPFMFC_BAD_FLAGS, "unknown flow flags {unknown:#x}");
        let permanent = self.idle_timeout == 0 && self.hard_timeout == 0;
        ensure!(
            emergency == 0 || permanent,
            OFPFMFC_BAD_EMERG_TIMEOUT,
            "an emergency flow expires"
        );
        ensure!(emergency == 0, OFPFMFC_TABLE_FULL, "there is no emergency table");
        self.flags = FlowFlags::from_bits_truncate(bits);
        if version < Version::V12 && self.command == FlowCommand::Add {
            self.flags |= FlowFlags::RESET_COUNTS;
        }
        Ok(())
    }

    pub(super) fn encode(&self, codec: &Codec, out: &mut Vec<u8>) {
        let version = codec.version;
        if version == Version::V10 {
            matching::put_standard(&self.filter.matches, version, out);
            self.encode_10(codec, out);
            return action::encode_instructions(&self.actions, version, out);
        }
        let may_add = version == Version::V11 && self.adds_if_missing();
        let adds = may_add || self.command == FlowCommand::Add;
        out.put_u64(if adds { self.cookie.unwrap_or(0) } else { self.filter.cookie.value });
        out.put_u64(self.filter.cookie.mask);
        out.put_some_table(if self.command.is_delete() && version > Version::V11 {
            self.filter.table
        } else {
            Some(self.table())
        });
        out.put_u8(self.command as u8);
        self.encode_common(version, out);
        out.put_some_group(self.filter.out_group);
        out.put_u16((self.flags & FlowFlags::of_version(version)).bits());
        out.put_u16(if version >= Version::V14 { self.importance } else { 0 });
        matching::put_standard(&self.filter.matches, version, out);
        action::encode_instructions(&self.actions, version, out);
    }

    pub(super) fn encode_nicira(&self, codec: &Codec, out: &mut Vec<u8>) {
        self.encode_10(codec, out);
        let len_at = out.len();
        out.put_zeros(8);
        matching::put_nxm(&self.filter.matches, self.filter.cookie, len_at, out);
        action::encode_instructions(&self.actions, codec.version, out);
    }

    fn encode_10(&self, codec: &Codec, out: &mut Vec<u8>) {
        out.put_u64(self.cookie.unwrap_or(KEEP_COOKIE));
        out.put_some_table(if codec.flow_mod_table_id {
            self.filter.table
        } else {
            Some(TableId(0))
        });
        out.put_u8(self.command as u8);
        self.encode_common(Version::V10, out);
        out.put_u16((self.flags & FlowFlags::of_version(codec.version)).bits());
    }

    fn encode_common(&self, version: Version, out: &mut Vec<u8>) {
        out.put_u16(self.idle_timeout);
        out.put_u16(self.hard_timeout);
        out.put_u16(self.priority);
        out.put_u32(NO_BUFFER);
        out.put_port(self.filter.out_port, version);
    }
}

// A filter on its own is a request for a dump or for totals.
impl FlowFilter {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        if version == Version::V10 {
            let (matches, table) = (matching::get_standard(body, version)?, body.some_table()?);
            body.skip(1)?;
            return Ok(Self {
                matches,
                table,
                out_port: body.some_port(version)?,
                ..Self::default()
            });
        }
        aligned(body)?;
        let table = body.some_table()?;
        body.skip(3)?;
        let (out_port, out_group) = (body.some_port(version)?, body.some_group()?);
        body.skip(4)?;
        let cookie = CookieFilter { value: body.u64()?, mask: body.u64()? };
        Ok(Self {
            table,
            matches: matching::get_standard(body, version)?,
            cookie,
            out_port,
            out_group,
        })
    }

    pub(super) fn decode_nicira(body: &mut Reader) -> Result<Self> {
        aligned(body)?;
        let (out_port, match_len) = (body.some_port(Version::V10)?, body.u16()?);
        let table = body.some_table()?;
        body.skip(3)?;
        let (matches, cookie) = matching::get_nxm(body, match_len)?;
        Ok(Self { table, matches, cookie, out_port, out_group: None })
    }

    pub(super) fn encode(&self, codec: &Codec, out: &mut Vec<u8>) {
        let version = codec.version;
        if version > Version::V10 {
            out.put_some_table(self.table);
            out.put_zeros(3);
            out.put_port(self.out_port, version);
            out.put_some_group(self.out_group);
            out.put_zeros(4);
            out.put_u64(self.cookie.value);
            out.put_u64(self.cookie.mask);
            matching::put_standard(&self.matches, version, out);
        } else if codec.flow_format == FlowEncoding::Nxm {
            out.put_port(self.out_port, version);
            let len_at = out.len();
            out.put_u16(0);
            out.put_some_table(self.table);
            out.put_zeros(3);
            matching::put_nxm(&self.matches, self.cookie, len_at, out);
        } else {
            matching::put_standard(&self.matches, version, out);
            out.put_some_table(self.table);
            out.put_u8(0);
            out.put_port(self.out_port, version);
        }
    }
}
