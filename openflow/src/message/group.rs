//! Groups and the mods that change them.

use std::sync::Arc;

use crate::error::ensure;
use crate::{Action, ErrorCode, Field, GroupId, OfPort, Result, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupType {
    All = 0,
    Select = 1,
    Indirect = 2,
    FastFailover = 3,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// Unique within a group. Before OpenFlow 1.5 buckets are numbered in order from 0.
    pub id: u32,
    pub weight: u16,
    pub watch_port: Option<OfPort>,
    pub watch_group: Option<GroupId>,
    pub actions: Arc<[Action]>,
}

/// How a select group chooses a bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Selection {
    #[default]
    Default,
    /// Hash these fields, each under its mask, or the usual ones if none is listed.
    Hash { basis: u64, fields: Vec<(Field, u128)> },
    /// The parameter's high half is the algorithm (1 is symmetric), its low half the basis.
    DpHash { parameter: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: GroupId,
    pub kind: GroupType,
    pub selection: Selection,
    pub buckets: Vec<Bucket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BucketPosition {
    First,
    Last,
    Id(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupMod {
    Add(Group),
    Modify(Group),
    AddOrModify(Group),
    /// `None` deletes every group.
    Delete(Option<GroupId>),
    /// Inserts at the front, at the back, or after the bucket with an id.
    InsertBuckets {
        group: GroupId,
        at: BucketPosition,
        buckets: Vec<Bucket>,
    },
    /// Removes one bucket, or with `None` all of them.
    RemoveBuckets {
        group: GroupId,
        at: Option<BucketPosition>,
    },
}

/// Whether `version` carries bucket ids and selection methods: 1.5 does, and 1.0 through Nicira.
pub fn has_bucket_ids(version: Version) -> bool {
    matches!(version, Version::V10 | Version::V15)
}

impl GroupType {
    /// The weight of a bucket that names none.
    pub fn default_weight(self) -> u16 {
        (self == Self::Select).into()
    }
}

impl Bucket {
    pub const MAX_ID: u32 = 0xffff_ff00;
}

/// The mask that hashes all of a field.
pub(super) fn whole_mask(field: Field) -> u128 {
    u128::MAX >> 128usize.saturating_sub(field.bytes() * 8)
}

/// A method's name, its parameter and its fields.
type SelectionParts<'a> = (&'static str, u64, &'a [(Field, u128)]);

impl Selection {
    pub(super) fn new(
        method: &str,
        parameter: u64,
        mut fields: Vec<(Field, u128)>,
    ) -> Result<Self> {
        for &(field, mask) in &fields {
            ensure!(field.bits().is_some(), OFPBMC_BAD_FIELD, "{field} cannot be hashed");
            let whole = mask == whole_mask(field);
            ensure!(whole || field.is_maskable(), OFPBMC_BAD_MASK, "{field} takes no mask");
        }
        fields.sort_unstable();
        if let Some(pair) = fields.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(
                ErrorCode::OFPBMC_DUP_FIELD.because(format!("{} is hashed twice", pair[0].0))
            );
        }
        if method == "hash" {
            return Ok(Self::Hash { basis: parameter, fields });
        }
        ensure!(fields.is_empty(), OFPBPC_BAD_VALUE, "fields need selection_method=hash");
        ensure!(
            method == "dp_hash",
            OFPBPC_BAD_VALUE,
            "the selection method must be hash or dp_hash"
        );
        Ok(Self::DpHash { parameter })
    }

    pub(super) fn parts(&self) -> Option<SelectionParts<'_>> {
        match self {
            Self::Default => None,
            Self::Hash { basis, fields } => Some(("hash", *basis, fields)),
            Self::DpHash { parameter } => Some(("dp_hash", *parameter, &[])),
        }
    }
}

impl Bucket {
    /// One that does not is always live.
    pub fn watches(&self) -> bool {
        self.watch_port.is_some() || self.watch_group.is_some()
    }
}

impl Group {
    /// Checks a group that is given whole. As in OVS, a fast-failover bucket that watches nothing can only be inserted.
    pub(super) fn check_new(&self) -> Result<()> {
        let is_watching =
            self.kind != GroupType::FastFailover || self.buckets.iter().all(Bucket::watches);
        self.check()?;
        ensure!(
            is_watching,
            OFPGMFC_INVALID_GROUP,
            "a fast-failover bucket needs watch_port or watch_group"
        );
        Ok(())
    }

    /// Checks that the buckets suit the type. After inserting or removing buckets the switch must.
    pub fn check(&self) -> Result<()> {
        let Self { id, kind, selection, buckets } = self;
        ensure!(*id <= GroupId::MAX, OFPGMFC_INVALID_GROUP, "group id {} is out of range", id.0);
        let selects = *kind == GroupType::Select;
        let method_fits = selects || *selection == Selection::Default;
        ensure!(method_fits, OFPBPC_BAD_VALUE, "only a select group has a selection method");
        let count_fits = *kind != GroupType::Indirect || buckets.len() == 1;
        ensure!(count_fits, OFPGMFC_INVALID_GROUP, "an indirect group has exactly one bucket");
        for bucket in buckets {
            let weight_fits = selects || bucket.weight == 0;
            ensure!(weight_fits, OFPGMFC_INVALID_GROUP, "only a select group has weights");
            let may_watch = selects || *kind == GroupType::FastFailover;
            ensure!(
                may_watch || !bucket.watches(),
                OFPGMFC_WATCH_UNSUPPORTED,
                "only select and fast-failover buckets can watch"
            );
        }
        Ok(())
    }
}

impl GroupMod {
    /// The group that changes; `None` if all are deleted.
    pub fn group(&self) -> Option<GroupId> {
        match self {
            Self::Add(group) | Self::Modify(group) | Self::AddOrModify(group) => Some(group.id),
            Self::Delete(group) => *group,
            Self::InsertBuckets { group, .. } | Self::RemoveBuckets { group, .. } => Some(*group),
        }
    }

    /// The buckets that the mod brings.
    pub fn buckets(&self) -> &[Bucket] {
        match self {
            Self::Add(group) | Self::Modify(group) | Self::AddOrModify(group) => &group.buckets,
            Self::InsertBuckets { buckets, .. } => buckets,
            Self::Delete(_) | Self::RemoveBuckets { .. } => &[],
        }
    }
}
