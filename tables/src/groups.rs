//! Groups, and what each kind of group mod makes of one.

use std::collections::HashSet;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use vswitch_dataplane::Selector;
use vswitch_openflow::message::{Bucket, BucketPosition, Group, GroupStats, Selection};
use vswitch_openflow::{Error, ErrorCode, GroupId};
use vswitch_packet::Time;

use crate::counters::Counters;

pub const MAX_GROUPS: usize = 1_000_000;
const MAX_BUCKETS: usize = 65_536;

/// A group never changes: a mod makes a new one, with new counters.
#[derive(Debug)]
pub struct GroupEntry {
    pub group: Group,
    pub created: Time,
    pub counters: Arc<Counters>,
    pub bucket_counters: Vec<Arc<Counters>>,
    /// For a select group, the choice while every bucket is live.
    pub selector: Arc<Selector>,
    /// Whether any bucket can stop being live.
    pub watches: bool,
}

impl GroupEntry {
    pub fn new(group: Group, created: Time) -> Result<Self, Error> {
        let (id, buckets) = (group.id.0, &group.buckets);
        if buckets.len() > MAX_BUCKETS {
            let detail = format!("group {id} would have more than {MAX_BUCKETS} buckets");
            return Err(ErrorCode::OFPGMFC_OUT_OF_BUCKETS.because(detail));
        }
        let mut ids = HashSet::with_capacity(buckets.len());
        if let Some(bucket) = buckets.iter().find(|bucket| !ids.insert(bucket.id)) {
            let detail = format!("group {id} already has a bucket {}", bucket.id);
            return Err(ErrorCode::OFPGMFC_BUCKET_EXISTS.because(detail));
        }
        group.check()?;
        Ok(Self {
            created,
            counters: Arc::default(),
            bucket_counters: buckets.iter().map(|_| Arc::default()).collect(),
            selector: selector(&group, 0..buckets.len()),
            watches: buckets.iter().any(Bucket::watches),
            group,
        })
    }

    pub fn with_inserted(&self, at: BucketPosition, buckets: Vec<Bucket>) -> Result<Group, Error> {
        let index = match at {
            BucketPosition::First => 0,
            BucketPosition::Last => self.group.buckets.len(),
            BucketPosition::Id(id) => self.position(id)? + 1,
        };
        let mut group = self.group.clone();
        group.buckets.splice(index..index, buckets);
        Ok(group)
    }

    pub fn with_removed(&self, at: Option<BucketPosition>) -> Result<Group, Error> {
        let len = self.group.buckets.len();
        let is_unwanted = match at {
            None => 0..len,
            Some(BucketPosition::First) => 0..len.min(1),
            Some(BucketPosition::Last) => len.saturating_sub(1)..len,
            Some(BucketPosition::Id(id)) => self.position(id).map(|index| index..index + 1)?,
        };
        let mut group = self.group.clone();
        group.buckets.drain(is_unwanted);
        Ok(group)
    }

    pub fn stats(&self, references: usize, now: Time) -> GroupStats {
        GroupStats {
            group: self.group.id,
            references: references as u32,
            counts: self.counters.counts(),
            duration: now - self.created,
            buckets: self.bucket_counters.iter().map(|counters| counters.counts()).collect(),
        }
    }

    fn position(&self, id: u32) -> Result<usize, Error> {
        self.group.buckets.iter().position(|bucket| bucket.id == id).ok_or_else(|| {
            let detail = format!("group {} has no bucket {id}", self.group.id.0);
            ErrorCode::OFPGMFC_UNKNOWN_BUCKET.because(detail)
        })
    }
}

/// A choice among the buckets at `live`.
pub fn selector(group: &Group, live: impl Iterator<Item = usize>) -> Arc<Selector> {
    let basis = match group.selection {
        Selection::DpHash { parameter } => parameter << 32,
        Selection::Default | Selection::Hash { .. } => 0,
    };
    let weighted = live.map(|index| (index as u32, group.buckets[index].weight));
    Arc::new(Selector::new(basis | u64::from(group.id.0), weighted.filter(|&(_, w)| w > 0)))
}

/// A copy shares its memory, so a transaction changes one of its own and a dump keeps one.
pub type Groups = RedBlackTreeMapSync<GroupId, Arc<GroupEntry>>;
