//! Translating a change between OpenFlow versions.
//!
//! `ovs-ofctl` speaks OpenFlow 1.0 unless told otherwise, and a switch remembers that: the flows
//! dump with `reset_counts`, `goto_table` has become `resubmit`, and so on. 1.0 has no bundles. To
//! load atomically and still leave the same flows, we work out what a switch would make of each 1.0
//! message, and say *that* in a later version, provided that nothing is lost on the way.

use std::borrow::Cow;

use vswitch_openflow::Version::{self, V10, V14};
use vswitch_openflow::message::{
    BucketPosition, Change, Codec, FlowCommand, FlowEncoding, FlowMod, GroupMod, MAX_LEN, Request,
    Xid, has_bucket_ids,
};
use vswitch_openflow::{Action, ErrorCode, Field, Match, Reader, Result, action};

/// The most that a bundle adds to a message.
const BUNDLE_OVERHEAD: usize = 24;

/// The plainest form of OpenFlow 1.0 that can say all of `changes`, or else plain `version`.
pub fn codec_for<'a>(version: Version, changes: impl Iterator<Item = &'a Change>) -> Codec {
    let mut codec = Codec::new(version);
    for change in changes.filter(|_| version == V10) {
        if let Change::Flow(flow) = change {
            codec.flow_mod_table_id |= flow.filter.table.is_some();
            let plain = || flow.filter.cookie.mask == 0 && flow.filter.matches.fits_of10();
            if codec.flow_format == FlowEncoding::Standard && !plain() {
                codec.flow_format = FlowEncoding::Nxm;
            }
        }
    }
    codec
}

/// The form in which `version` gives a change its OpenFlow 1.0 meaning. Only Nicira's flow mod can
/// modify every table, set a cookie, or add a flow that is missing.
pub fn codec_with_of10_meaning(version: Version, change: &Change) -> Codec {
    let modifies = matches!(change, Change::Flow(flow)
        if matches!(flow.command, FlowCommand::Modify | FlowCommand::ModifyStrict));
    let flow_format = if modifies { FlowEncoding::Nxm } else { FlowEncoding::Standard };
    exact(Codec { flow_format, ..Codec::new(version) }, change)
}

/// `codec`, or Nicira's flow mod if the standard one would alter the change's match.
pub fn exact(codec: Codec, change: &Change) -> Codec {
    match change {
        Change::Flow(flow @ FlowMod { filter, .. })
            if flow.importance == 0
                && filter.out_group.is_none()
                && *through_oxm(&filter.matches) != filter.matches =>
        {
            Codec { flow_format: FlowEncoding::Nxm, ..codec }
        }
        _ => codec,
    }
}

/// The value and mask that a match has for the VLAN tag.
fn vlan(matches: &Match) -> (u128, u128) {
    matches.get(Field::VlanTci.bits().expect("the tag is in the key"))
}

fn with_vlan(matches: &Match, (value, mask): (u128, u128)) -> Cow<'_, Match> {
    let mut changed = Cow::Borrowed(matches);
    if vlan(matches) != (value, mask) {
        changed.to_mut().set(Field::VlanTci.bits().expect("the tag is in the key"), value, mask);
    }
    changed
}

pub fn matches_vlan(matches: &Match) -> bool {
    vlan(matches).1 != 0
}

/// What OpenFlow 1.3 and later make of a match. They cannot mask a VLAN tag's priority at will.
pub fn through_oxm(matches: &Match) -> Cow<'_, Match> {
    if !matches_vlan(matches) {
        return Cow::Borrowed(matches);
    }
    let mut bytes = Vec::new();
    matches.encode_oxm(V14, &mut bytes);
    let received = Match::decode_oxm(&mut Reader::new(&bytes, ErrorCode::OFPBMC_BAD_LEN));
    with_vlan(matches, vlan(received.as_ref().unwrap_or(matches)))
}

/// A match in which "untagged" is spelled as OpenFlow 1.3 has it, not as 1.0 does.
pub fn with_canonical_untagged(matches: &Match) -> Cow<'_, Match> {
    if vlan(matches) == (0, 0xffff) { through_oxm(matches) } else { Cow::Borrowed(matches) }
}

/// What `version` makes of `actions`, which are in a flow with the match of `flow`.
pub fn respelled(flow: &FlowMod, actions: &[Action], version: Version) -> Option<Vec<Action>> {
    let mut bytes = Vec::new();
    action::encode_instructions(actions, version, &mut bytes);
    let mut received = action::decode_instructions(&bytes, version).ok()?;
    flow.check_actions(&mut received, V10).ok().map(|()| received)
}

/// What a switch would make of `change`.
pub fn as_received(codec: &Codec, change: &Change) -> Result<Change> {
    match codec.decode_request(&encode(codec, change)?)? {
        (_, Request::Change(received)) => Ok(received),
        (_, other) => unreachable!("a change was decoded as {other:?}"),
    }
}

/// Whether `change`, sent in `version`, would act and dump as it does when sent in OpenFlow 1.0.
pub fn survives(change: &Change, version: Version) -> bool {
    let survives =
        |actions: &[Action], encode: Encode, received: &dyn Fn(&[u8]) -> Result<Vec<_>>| {
            let bytes = |actions: &[Action], version| {
                let mut out = Vec::new();
                encode(actions, version, &mut out);
                out
            };
            received(&bytes(actions, version)).is_ok_and(|received| {
                // One that became several, as `mod_vlan_vid` can, may dump alike but act otherwise.
                let as_many = || action::walk(&received).count() == action::walk(actions).count();
                let dumps_alike = |version| bytes(&received, version) == bytes(actions, version);
                received == actions || as_many() && Version::ALL.into_iter().all(dumps_alike)
            })
        };
    match change {
        Change::Flow(flow) => survives(&flow.actions, action::encode_instructions, &|bytes| {
            let mut actions = action::decode_instructions(bytes, version)?;
            flow.check_actions(&mut actions, version).map(|()| actions)
        }),
        Change::Group(group) => {
            let decode = |bytes: &[u8]| action::decode_list(bytes, version);
            let mut buckets = group.buckets().iter();
            group.check_version(version).is_ok()
                && lost_detail(change, version).is_none()
                && buckets.all(|bucket| survives(&bucket.actions, action::encode_list, &decode))
        }
        Change::Port(_) | Change::PacketOut(_) => false,
    }
}

type Encode = fn(&[Action], Version, &mut Vec<u8>);

/// Fails if `version` cannot say `change`.
pub fn check(change: &Change, version: Version) -> Result<()> {
    match change {
        Change::Flow(flow) => flow.check_version(version),
        Change::Group(group) => group.check_version(version),
        Change::Port(_) | Change::PacketOut(_) => Ok(()),
    }
}

/// A detail of `change` that `version` has no room for, and that `ovs-ofctl` drops in silence.
pub fn lost_detail(change: &Change, version: Version) -> Option<&'static str> {
    match change {
        Change::Flow(flow) if flow.importance != 0 && version < V14 => Some("importance"),
        Change::Flow(flow) if flow.command != FlowCommand::Add && version > V10 => {
            flow.cookie.is_some_and(|cookie| cookie != 0).then_some("a modified flow's new cookie")
        }
        Change::Group(group) if !has_bucket_ids(version) => {
            let in_order = group.buckets().iter().zip(0..).all(|(bucket, id)| bucket.id == id);
            (!in_order).then_some("bucket ids")
        }
        _ => None,
    }
}

/// `change` itself, or for a group too large for a message, a smaller one and then insertions.
pub fn fit(mut change: Change, codec: &Codec) -> Vec<Change> {
    let splittable = matches!(change, Change::Group(_)) && has_bucket_ids(codec.version);
    let fits = |change| encode(codec, change).is_ok_and(|m| m.len() <= MAX_LEN - BUNDLE_OVERHEAD);
    if splittable
        && !fits(&change)
        && let Change::Group(group) = &mut change
        && let Some(rest) = split_off_half(group)
    {
        return [fit(change, codec), fit(Change::Group(rest), codec)].concat();
    }
    vec![change]
}

/// Leaves `change` with half of its buckets, and returns the insertion that must follow it.
fn split_off_half(change: &mut GroupMod) -> Option<GroupMod> {
    let (group, at, buckets) = match change {
        GroupMod::Add(group) | GroupMod::Modify(group) | GroupMod::AddOrModify(group) => {
            (group.id, BucketPosition::Last, &mut group.buckets)
        }
        GroupMod::InsertBuckets { group, at, buckets } => (*group, *at, buckets),
        GroupMod::Delete(_) | GroupMod::RemoveBuckets { .. } => return None,
    };
    let half = Some(buckets.len() / 2).filter(|&half| half > 0)?;
    let buckets = match at {
        BucketPosition::First | BucketPosition::Id(_) => buckets.drain(..half).collect(),
        BucketPosition::Last => buckets.split_off(half),
    };
    Some(GroupMod::InsertBuckets { group, at, buckets })
}

fn encode(codec: &Codec, change: &Change) -> Result<Vec<u8>> {
    let mut message = Vec::new();
    codec.encode_change(Xid::default(), change, &mut message).map(|()| message)
}
