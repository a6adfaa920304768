//! What the switch says about flows: dumps and totals.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::oxs::Oxs;
use super::wire::{Get, PutMessage};
use super::{CookieFilter, Counts, FlowFlags, matching};
use crate::wire::{BufMut, Put};
use crate::{Action, ErrorCode, Match, Reader, Result, TableId, Version, action};

/// One flow in a dump. The match can be borrowed, so that a dump copies nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlowStats<'a> {
    pub table: TableId,
    pub priority: u16,
    pub matches: Cow<'a, Match>,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub importance: u16,
    pub flags: FlowFlags,
    /// Since the flow was added.
    pub duration: Duration,
    /// Seconds since the last hit. `None` in a decoded form that does not carry it.
    pub idle_age: Option<u32>,
    /// Seconds since the last modification. `None` in a decoded form that does not carry it.
    pub hard_age: Option<u32>,
    pub counts: Counts,
    pub actions: Arc<[Action]>,
}

/// Totals over the flows that a filter selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aggregate {
    pub counts: Counts,
    pub flows: u32,
}

/// The reason in OpenFlow 1.5's short form of a flow's statistics: it was asked for.
const STATS_REQUEST: u8 = 0;

impl FlowStats<'_> {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let entry = &mut body.sized(0, ErrorCode::OFPBRC_BAD_LEN)?;
        entry.skip(if version == Version::V15 { 4 } else { 2 })?;
        let mut flow = Self::in_table(entry)?;
        if version == Version::V10 {
            flow.matches = Cow::Owned(matching::get_standard(entry, version)?);
        }
        if version < Version::V15 {
            flow.duration = entry.duration()?;
        }
        flow.decode_settings(entry)?;
        let (flags, importance) = (entry.u16()?, entry.u16()?);
        flow.flags = FlowFlags::from_bits_truncate(if version >= Version::V13 { flags } else { 0 });
        flow.importance = if version >= Version::V14 { importance } else { 0 };
        entry.skip(if version < Version::V15 { 2 } else { 0 })?;
        flow.cookie = entry.u64()?;
        if version < Version::V15 {
            flow.counts = entry.counts()?;
        }
        if version > Version::V10 {
            flow.matches = Cow::Owned(matching::get_standard(entry, version)?);
        }
        if version == Version::V15 {
            let Oxs { duration, idle_age, counts, .. } = Oxs::decode(entry)?;
            (flow.duration, flow.idle_age, flow.counts) =
                (duration.unwrap_or_default(), idle_age, counts);
        }
        flow.actions = action::decode_instructions(entry.rest(), version)?.into();
        Ok(flow)
    }

    pub(super) fn decode_nicira(body: &mut Reader) -> Result<Self> {
        let entry = &mut body.sized(0, ErrorCode::OFPBRC_BAD_LEN)?;
        entry.skip(2)?;
        let mut flow = Self::in_table(entry)?;
        flow.duration = entry.duration()?;
        flow.decode_settings(entry)?;
        let match_len = entry.u16()?;
        let mut age = || Ok(u32::from(entry.u16()?).checked_sub(1));
        (flow.idle_age, flow.hard_age) = (age()?, age()?);
        (flow.cookie, flow.counts) = (entry.u64()?, entry.counts()?);
        flow.matches = Cow::Owned(matching::get_nxm(entry, match_len)?.0);
        flow.actions = action::decode_instructions(entry.rest(), Version::V10)?.into();
        Ok(flow)
    }

    fn in_table(entry: &mut Reader) -> Result<Self> {
        let [table, _] = entry.array()?;
        Ok(Self { table: TableId(table), ..Self::default() })
    }

    fn decode_settings(&mut self, entry: &mut Reader) -> Result<()> {
        self.priority = entry.u16()?;
        (self.idle_timeout, self.hard_timeout) = (entry.u16()?, entry.u16()?);
        Ok(())
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.put_sized(0, |out| {
            match version {
                Version::V10 => self.encode_10(out),
                Version::V11 | Version::V12 | Version::V13 | Version::V14 => {
                    self.encode_11(version, out)
                }
                Version::V15 => self.encode_15(out),
            }
            action::encode_instructions(&self.actions, version, out);
        });
    }

    fn encode_10(&self, out: &mut Vec<u8>) {
        out.put_slice(&[0, 0, self.table.0, 0]);
        matching::put_standard(&self.matches, Version::V10, out);
        out.put_duration(self.duration);
        self.encode_settings(out);
        out.put_zeros(6);
        out.put_u64(self.cookie);
        out.put_counts(self.counts);
    }

    fn encode_11(&self, version: Version, out: &mut Vec<u8>) {
        out.put_slice(&[0, 0, self.table.0, 0]);
        out.put_duration(self.duration);
        self.encode_settings(out);
        out.put_u16(if version >= Version::V13 { self.flags.bits() } else { 0 });
        out.put_u16(if version >= Version::V14 { self.importance } else { 0 });
        out.put_zeros(2);
        out.put_u64(self.cookie);
        out.put_counts(self.counts);
        matching::put_standard(&self.matches, version, out);
    }

    fn encode_15(&self, out: &mut Vec<u8>) {
        out.put_slice(&[0, 0, 0, 0, self.table.0, 0]);
        self.encode_settings(out);
        out.put_u16(self.flags.bits());
        out.put_u16(self.importance);
        out.put_u64(self.cookie);
        self.encode_match_and_stats(out);
    }

    /// OpenFlow 1.5's short form, without instructions.
    pub(super) fn encode_counters(&self, out: &mut Vec<u8>) {
        out.put_sized(0, |out| {
            out.put_slice(&[0, 0, 0, 0, self.table.0, STATS_REQUEST]);
            out.put_u16(self.priority);
            self.encode_match_and_stats(out);
        });
    }

    pub(super) fn encode_nicira(&self, out: &mut Vec<u8>) {
        out.put_sized(0, |out| {
            out.put_slice(&[0, 0, self.table.0, 0]);
            out.put_duration(self.duration);
            self.encode_settings(out);
            let len_at = out.len();
            out.put_u16(0);
            // Zero means unknown, so an age is sent as one more.
            for age in [self.idle_age, self.hard_age] {
                out.put_u16(age.map_or(0, |age| age.min(0xfffe) as u16 + 1));
            }
            out.put_u64(self.cookie);
            out.put_counts(self.counts);
            matching::put_nxm(&self.matches, CookieFilter::default(), len_at, out);
            action::encode_instructions(&self.actions, Version::V10, out);
        });
    }

    fn encode_settings(&self, out: &mut Vec<u8>) {
        out.put_u16(self.priority);
        out.put_u16(self.idle_timeout);
        out.put_u16(self.hard_timeout);
    }

    fn encode_match_and_stats(&self, out: &mut Vec<u8>) {
        matching::put_standard(&self.matches, Version::V15, out);
        let Self { duration, idle_age, counts, .. } = *self;
        Oxs { duration: Some(duration), idle_age, counts, flows: None }.encode(out);
    }
}

impl Aggregate {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        if version < Version::V15 {
            return Ok(Self { counts: body.counts()?, flows: body.u32()? });
        }
        let Oxs { counts, flows, .. } = Oxs::decode(body)?;
        Ok(Self { counts, flows: flows.unwrap_or(0) })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        if version == Version::V15 {
            return Oxs { counts: self.counts, flows: Some(self.flows), ..Oxs::default() }
                .encode(out);
        }
        out.put_counts(self.counts);
        out.put_u32(self.flows);
        out.put_zeros(4);
    }
}
