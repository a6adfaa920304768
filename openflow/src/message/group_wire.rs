//! Groups on the wire.
//!
//! There are two layouts: that of OpenFlow 1.1 to 1.4, and that of 1.5, which has bucket ids and
//! properties and which a Nicira extension also uses in 1.0.

use std::collections::HashSet;

use super::multipart::Parts;
use super::wire::{EXPERIMENTER, Get, PutMessage, aligned, for_each_property, unknown_property};
use super::{Bucket, BucketPosition, Group, GroupMod, GroupType, Selection, has_bucket_ids};
use crate::error::ensure;
use crate::field::Entry;
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Field, GroupId, OfPort, Reader, Result, Value, Version, action};

const ADD: u16 = 0;
const MODIFY: u16 = 1;
const DELETE: u16 = 2;
const INSERT_BUCKET: u16 = 3;
const REMOVE_BUCKET: u16 = 5;
const ADD_OR_MODIFY: u16 = 0x8000;

const FIRST_BUCKET: u32 = 0xffff_fffd;
const LAST_BUCKET: u32 = 0xffff_fffe;
const ALL_BUCKETS: u32 = 0xffff_ffff;

const WEIGHT: u16 = 0;
const WATCH_PORT: u16 = 1;
const WATCH_GROUP: u16 = 2;

/// Netronome's experimenter id, and the mistaken one of OVS 2.4.
const NETRONOME: [u32; 2] = [0x154d, 0x1540];
const SELECTION_METHOD: u32 = 1;
const METHOD_LEN: usize = 16;

impl GroupType {
    fn decode(body: &mut Reader) -> Result<Self> {
        let [number, _] = body.array()?;
        let all = [Self::All, Self::Select, Self::Indirect, Self::FastFailover];
        all.get(usize::from(number)).copied().ok_or_else(|| {
            ErrorCode::OFPGMFC_BAD_TYPE.because(format!("unknown group type {number}"))
        })
    }
}

impl BucketPosition {
    /// `None` is all buckets.
    fn decode(body: &mut Reader) -> Result<Option<Self>> {
        Ok(match body.u32()? {
            ALL_BUCKETS => None,
            FIRST_BUCKET => Some(Self::First),
            LAST_BUCKET => Some(Self::Last),
            id => Some(Self::Id(check_bucket_id(id)?)),
        })
    }

    fn to_wire(self) -> u32 {
        match self {
            Self::First => FIRST_BUCKET,
            Self::Last => LAST_BUCKET,
            Self::Id(id) => id,
        }
    }
}

fn check_bucket_id(id: u32) -> Result<u32> {
    ensure!(id <= Bucket::MAX_ID, OFPGMFC_BAD_BUCKET, "bucket id {id} is out of range");
    Ok(id)
}

impl Bucket {
    fn decode_all(list: &mut Reader, kind: GroupType, version: Version) -> Result<Vec<Self>> {
        let mut ids = HashSet::new();
        list.list(|list| {
            let body = &mut list.sized(0, ErrorCode::OFPGMFC_BAD_BUCKET)?;
            body.skip(2)?;
            let bucket = match has_bucket_ids(version) {
                true => Self::decode_15(body, kind, version)?,
                false => Self::decode_11(body, ids.len() as u32, version)?,
            };
            ensure!(ids.insert(bucket.id), OFPGMFC_BAD_BUCKET, "two buckets have id {}", bucket.id);
            Ok(bucket)
        })
    }

    fn decode_11(body: &mut Reader, id: u32, version: Version) -> Result<Self> {
        let (weight, watch_port, watch_group) =
            (body.u16()?, watch_port(body)?, body.some_group()?);
        body.skip(4)?;
        let actions = action::decode_list(body.rest(), version)?.into();
        Ok(Self { id, weight, watch_port, watch_group, actions })
    }

    fn decode_15(body: &mut Reader, kind: GroupType, version: Version) -> Result<Self> {
        let (actions_len, id) = (body.u16()?.into(), check_bucket_id(body.u32()?)?);
        let actions = action::decode_list(body.bytes(actions_len)?, version)?.into();
        let weight = kind.default_weight();
        let mut bucket = Self { id, weight, watch_port: None, watch_group: None, actions };
        for_each_property(body, |kind, property| {
            match kind {
                WEIGHT => bucket.weight = property.u16()?,
                WATCH_PORT => bucket.watch_port = watch_port(property)?,
                WATCH_GROUP => bucket.watch_group = property.some_group()?,
                _ => return Err(unknown_property("a bucket", kind)),
            }
            Ok(())
        })?;
        Ok(bucket)
    }

    fn encode(&self, kind: GroupType, version: Version, out: &mut Vec<u8>) {
        out.put_sized(0, |out| {
            out.put_u16(0);
            if has_bucket_ids(version) {
                return self.encode_15(kind, version, out);
            }
            out.put_u16(self.weight);
            out.put_port(self.watch_port, version);
            out.put_some_group(self.watch_group);
            out.put_zeros(4);
            action::encode_list(&self.actions, version, out);
        });
    }

    fn encode_15(&self, kind: GroupType, version: Version, out: &mut Vec<u8>) {
        let len_at = out.len();
        out.put_u16(0);
        out.put_u32(self.id);
        let start = out.len();
        action::encode_list(&self.actions, version, out);
        out.patch_len(len_at, start);
        if kind == GroupType::Select || self.weight != 0 {
            out.put_padded(WEIGHT, |out| out.put_u16(self.weight));
        }
        if let Some(port) = self.watch_port {
            out.put_property(WATCH_PORT, |out| out.put_u32(port.0));
        }
        if let Some(group) = self.watch_group {
            out.put_property(WATCH_GROUP, |out| out.put_u32(group.0));
        }
    }
}

/// It has 32 bits even in OpenFlow 1.0.
fn watch_port(body: &mut Reader) -> Result<Option<OfPort>> {
    body.some_port(Version::V15).map_err(|error| match error.code {
        ErrorCode::OFPBAC_BAD_OUT_PORT => ErrorCode::OFPGMFC_BAD_WATCH.because(error.detail),
        _ => error,
    })
}

/// An entry whose value is the mask under which its field is hashed.
fn hashed_field(body: &mut Reader) -> Result<(Field, u128)> {
    Entry::decode(body).map(|entry| (entry.field, entry.value.to_u128()))
}

impl Selection {
    fn decode(properties: &mut Reader) -> Result<Self> {
        let mut selection = Self::Default;
        for_each_property(properties, |kind, property| {
            let known = kind == EXPERIMENTER
                && NETRONOME.contains(&property.u32()?)
                && property.u32()? == SELECTION_METHOD;
            if !known {
                return Err(unknown_property("a group", kind));
            }
            property.skip(4)?;
            let (method, parameter) = (property.text(METHOD_LEN)?, property.u64()?);
            selection = Self::new(&method, parameter, property.list(hashed_field)?)?;
            Ok(())
        })?;
        Ok(selection)
    }

    fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let Some((method, parameter, fields)) = self.parts() else { return };
        out.put_property(EXPERIMENTER, |out| {
            out.put_u32(NETRONOME[0]);
            out.put_u32(SELECTION_METHOD);
            out.put_zeros(4);
            out.put_text(method, METHOD_LEN);
            out.put_u64(parameter);
            for &(field, mask) in fields {
                Entry::exact(field, Value::from_u128(mask, field.bytes())).encode(version, out);
            }
        });
    }
}

impl Group {
    /// One entry of a dump.
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let entry = &mut body.sized(0, ErrorCode::OFPBRC_BAD_LEN)?;
        entry.skip(2)?;
        Ok(Self::decode_body(entry, version, |entry| entry.skip(4).map(|()| None))?.0)
    }

    /// What a mod and a dump share. Only a mod has a position, which `position` reads.
    fn decode_body(
        body: &mut Reader,
        version: Version,
        position: impl FnOnce(&mut Reader) -> Result<Option<BucketPosition>>,
    ) -> Result<(Self, Option<BucketPosition>)> {
        let (kind, id) = (GroupType::decode(body)?, GroupId(body.u32()?));
        let (mut buckets_len, mut at) = (body.len(), None);
        if has_bucket_ids(version) {
            buckets_len = body.u16()?.into();
            body.skip(2)?;
            at = position(body)?;
        }
        let list = &mut body.take(buckets_len, ErrorCode::OFPBRC_BAD_LEN)?;
        let buckets = Bucket::decode_all(list, kind, version)?;
        Ok((Self { id, kind, buckets, selection: Selection::decode(body)? }, at))
    }

    pub(super) fn encode(&self, version: Version, parts: &mut Parts) {
        let bucket = |bucket: &Bucket, out: &mut Vec<u8>| bucket.encode(self.kind, version, out);
        parts.entry_with_list(&self.buckets, bucket, |buckets, out| {
            let head = Head { first: 0, kind: self.kind, id: self.id, position: 0 };
            out.put_sized(0, |out| head.encode(buckets, &self.selection, version, out));
        });
    }
}

/// The fixed part of a mod or of an entry in a dump.
struct Head {
    /// The command, or the entry's length.
    first: u16,
    kind: GroupType,
    id: GroupId,
    position: u32,
}

impl Head {
    fn encode(&self, buckets: &[u8], selection: &Selection, version: Version, out: &mut Vec<u8>) {
        out.put_u16(self.first);
        out.put_slice(&[self.kind as u8, 0]);
        out.put_u32(self.id.0);
        if !has_bucket_ids(version) {
            return out.put_slice(buckets);
        }
        out.put_u16(buckets.len() as u16);
        out.put_zeros(2);
        out.put_u32(self.position);
        out.put_slice(buckets);
        selection.encode(version, out);
    }
}

impl GroupMod {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        aligned(body)?;
        let command = body.u16()?;
        let (group, at) = Group::decode_body(body, version, BucketPosition::decode)?;
        let edits = matches!(command, INSERT_BUCKET | REMOVE_BUCKET) && has_bucket_ids(version);
        ensure!(edits || at.is_none(), OFPGMFC_BAD_BUCKET, "this command takes no bucket id");
        let whole = matches!(command, ADD | MODIFY | ADD_OR_MODIFY);
        let plain = group.selection == Selection::Default;
        ensure!(
            whole || edits || command == DELETE,
            OFPGMFC_BAD_COMMAND,
            "unknown command {command}"
        );
        ensure!(whole || plain, OFPBPC_BAD_VALUE, "this command takes no selection method");
        match command {
            ADD => group.check_new().map(|()| Self::Add(group)),
            MODIFY => group.check_new().map(|()| Self::Modify(group)),
            ADD_OR_MODIFY => group.check_new().map(|()| Self::AddOrModify(group)),
            DELETE => {
                let empty = group.buckets.is_empty() || has_bucket_ids(version);
                ensure!(empty, OFPGMFC_INVALID_GROUP, "a deletion takes no buckets");
                Ok(Self::Delete(Some(group.id).filter(|&id| id != GroupId::ALL)))
            }
            INSERT_BUCKET => {
                let at = at.ok_or_else(|| {
                    ErrorCode::OFPGMFC_BAD_BUCKET.because("an insertion needs a position")
                })?;
                Ok(Self::InsertBuckets { group: group.id, at, buckets: group.buckets })
            }
            _ => {
                ensure!(group.buckets.is_empty(), OFPGMFC_BAD_BUCKET, "a removal takes no buckets");
                Ok(Self::RemoveBuckets { group: group.id, at })
            }
        }
    }

    /// Fails if `version` has no way to say this.
    pub fn check_version(&self, version: Version) -> Result<()> {
        let simple = match self {
            Self::Add(group) | Self::Modify(group) | Self::AddOrModify(group) => {
                group.selection == Selection::Default
            }
            Self::Delete(_) => true,
            Self::InsertBuckets { .. } | Self::RemoveBuckets { .. } => false,
        };
        ensure!(
            simple || has_bucket_ids(version),
            OFPGMFC_BAD_COMMAND,
            "selection methods and changes to single buckets need OpenFlow10 or OpenFlow15"
        );
        let sayable = self.buckets().iter().all(|it| action::least_version(&it.actions) <= version);
        ensure!(sayable, OFPGMFC_BAD_BUCKET, "an action needs OpenFlow13");
        Ok(())
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let (first, at) = match self {
            Self::Add(_) => (ADD, None),
            Self::Modify(_) => (MODIFY, None),
            Self::AddOrModify(_) => (ADD_OR_MODIFY, None),
            Self::Delete(_) => (DELETE, None),
            Self::InsertBuckets { at, .. } => (INSERT_BUCKET, Some(*at)),
            Self::RemoveBuckets { at, .. } => (REMOVE_BUCKET, *at),
        };
        let (kind, selection) = match self {
            Self::Add(group) | Self::Modify(group) | Self::AddOrModify(group) => {
                (group.kind, &group.selection)
            }
            // Of all types, only this one lets OVS accept both weights and watches.
            Self::InsertBuckets { .. } => (GroupType::Select, &Selection::Default),
            _ => (GroupType::All, &Selection::Default),
        };
        let mut buckets = Vec::new();
        self.buckets().iter().for_each(|bucket| bucket.encode(kind, version, &mut buckets));
        let position = at.map_or(ALL_BUCKETS, BucketPosition::to_wire);
        let head = Head { first, kind, id: self.group().unwrap_or(GroupId::ALL), position };
        head.encode(&buckets, selection, version, out);
    }
}
