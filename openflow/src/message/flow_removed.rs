//! The notice that a flow is gone.

use std::time::Duration;

use super::oxs::Oxs;
use super::wire::{Get, PutMessage};
use super::{CookieFilter, Counts, matching};
use crate::wire::BufMut;
use crate::{ErrorCode, Match, Reader, Result, TableId, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovalReason {
    IdleTimeout = 0,
    HardTimeout = 1,
    Delete = 2,
    GroupDelete = 3,
    MeterDelete = 4,
    Eviction = 5,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlowRemoved {
    pub reason: RemovalReason,
    pub table: TableId,
    pub priority: u16,
    pub matches: Match,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub duration: Duration,
    pub counts: Counts,
}

impl RemovalReason {
    /// The reason as a controller that speaks `version` knows it.
    pub(super) fn in_version(self, version: Version) -> Self {
        match self {
            Self::GroupDelete if version < Version::V13 => Self::Delete,
            Self::MeterDelete if version < Version::V14 => Self::Delete,
            reason => reason,
        }
    }

    fn decode(body: &mut Reader) -> Result<Self> {
        use RemovalReason::*;
        let number = body.u8()?;
        let all = [IdleTimeout, HardTimeout, Delete, GroupDelete, MeterDelete, Eviction];
        all.get(usize::from(number)).copied().ok_or_else(|| {
            ErrorCode::NXBRC_BAD_REASON.because(format!("unknown removal reason {number}"))
        })
    }
}

// Until OpenFlow 1.5 every form has the same fixed part, but for what it makes of the table and the
// hard timeout, which were padding at first.
impl FlowRemoved {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        match version {
            Version::V10 => {
                let matches = matching::get_standard(body, version)?;
                Ok(Self {
                    matches,
                    table: TableId::ALL,
                    hard_timeout: 0,
                    ..Self::decode_fixed(body)?
                })
            }
            Version::V11 | Version::V12 | Version::V13 | Version::V14 => {
                let fixed = Self::decode_fixed(body)?;
                Ok(Self { matches: matching::get_standard(body, version)?, ..fixed })
            }
            Version::V15 => Self::decode_15(body),
        }
    }

    pub(super) fn decode_nicira(body: &mut Reader) -> Result<Self> {
        let fixed = Self::decode_fixed(body)?;
        let (matches, _) = matching::get_nxm(body, fixed.hard_timeout)?;
        Ok(Self {
            matches,
            table: TableId(fixed.table.0.wrapping_sub(1)),
            hard_timeout: 0,
            ..fixed
        })
    }

    fn decode_fixed(body: &mut Reader) -> Result<Self> {
        Ok(Self {
            cookie: body.u64()?,
            priority: body.u16()?,
            reason: RemovalReason::decode(body)?,
            table: TableId(body.u8()?),
            duration: body.duration()?,
            idle_timeout: body.u16()?,
            hard_timeout: body.u16()?,
            counts: body.counts()?,
            matches: Match::default(),
        })
    }

    fn decode_15(body: &mut Reader) -> Result<Self> {
        let flow = Self {
            table: TableId(body.u8()?),
            reason: RemovalReason::decode(body)?,
            priority: body.u16()?,
            idle_timeout: body.u16()?,
            hard_timeout: body.u16()?,
            cookie: body.u64()?,
            matches: matching::get_standard(body, Version::V15)?,
            duration: Duration::ZERO,
            counts: Counts::default(),
        };
        let Oxs { duration, counts, .. } = Oxs::decode(body)?;
        Ok(Self { duration: duration.unwrap_or_default(), counts, ..flow })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        match version {
            Version::V10 => {
                matching::put_standard(&self.matches, version, out);
                self.encode_fixed(version, 0, 0, out);
            }
            Version::V11 | Version::V12 | Version::V13 | Version::V14 => {
                self.encode_fixed(version, self.table.0, self.hard_timeout, out);
                matching::put_standard(&self.matches, version, out);
            }
            Version::V15 => {
                out.put_slice(&[self.table.0, self.reason as u8]);
                out.put_u16(self.priority);
                out.put_u16(self.idle_timeout);
                out.put_u16(self.hard_timeout);
                out.put_u64(self.cookie);
                matching::put_standard(&self.matches, version, out);
                Oxs { duration: Some(self.duration), counts: self.counts, ..Oxs::default() }
                    .encode(out);
            }
        }
    }

    pub(super) fn encode_nicira(&self, out: &mut Vec<u8>) {
        const MATCH_LEN_AT: usize = 22;
        let len_at = out.len() + MATCH_LEN_AT;
        self.encode_fixed(Version::V10, self.table.0.wrapping_add(1), 0, out);
        matching::put_nxm(&self.matches, CookieFilter::default(), len_at, out);
    }

    fn encode_fixed(&self, version: Version, table: u8, hard_timeout: u16, out: &mut Vec<u8>) {
        out.put_u64(self.cookie);
        out.put_u16(self.priority);
        out.put_slice(&[self.reason.in_version(version) as u8, table]);
        out.put_duration(self.duration);
        out.put_u16(self.idle_timeout);
        out.put_u16(hard_timeout);
        out.put_counts(self.counts);
    }
}
