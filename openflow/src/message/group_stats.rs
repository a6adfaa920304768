//! What the switch says about groups.

use std::time::Duration;

use super::Counts;
use super::multipart::Parts;
use super::table_features::action_types;
use super::wire::{Get, PutMessage};
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, GroupId, Reader, Result, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupStats {
    pub group: GroupId,
    /// How many flows use the group.
    pub references: u32,
    pub counts: Counts,
    pub duration: Duration,
    pub buckets: Vec<Counts>,
}

impl GroupStats {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let entry = &mut body.sized(0, ErrorCode::OFPBRC_BAD_LEN)?;
        entry.skip(4)?;
        let (group, references) = (GroupId(entry.u32()?), entry.u32()?);
        entry.skip(4)?;
        let counts = entry.counts()?;
        let duration = if has_duration(version) { entry.duration()? } else { Duration::ZERO };
        Ok(Self { group, references, counts, duration, buckets: entry.list(Get::counts)? })
    }

    pub(super) fn encode(&self, version: Version, parts: &mut Parts) {
        let wrap = |buckets: &[u8], out: &mut Vec<u8>| {
            out.put_sized(0, |out| {
                out.put_zeros(4);
                out.put_u32(self.group.0);
                out.put_u32(self.references);
                out.put_zeros(4);
                out.put_counts(self.counts);
                if has_duration(version) {
                    out.put_duration(self.duration);
                }
                out.put_slice(buckets);
            });
        };
        parts.entry_with_list(&self.buckets, |&counts, out| out.put_counts(counts), wrap);
    }
}

fn has_duration(version: Version) -> bool {
    !matches!(version, Version::V11 | Version::V12)
}

const GROUP_TYPES: usize = 4;
/// Weights, liveness in select groups, and chaining.
const CAPABILITIES: u32 = 0x7;

pub(super) fn encode_features(version: Version, out: &mut Vec<u8>) {
    out.put_u32((1 << GROUP_TYPES) - 1);
    out.put_u32(CAPABILITIES);
    for each_type in [GroupId::MAX.0, action_types(version)] {
        (0..GROUP_TYPES).for_each(|_| out.put_u32(each_type));
    }
}
