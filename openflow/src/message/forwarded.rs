//! The requests of one controller, as others are told of them.

use super::header::{Direction, Kind, Xid};
use super::{Codec, GroupMod, MeterMod, has_bucket_ids};
use crate::Result;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forwarded {
    pub xid: Xid,
    pub request: ForwardedRequest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ForwardedRequest {
    /// `whole` is a change to single buckets, as versions without bucket ids can say it.
    Group {
        change: GroupMod,
        whole: Option<GroupMod>,
    },
    Meter(MeterMod),
}

impl Forwarded {
    /// The message that is carried inside.
    pub(super) fn encode(&self, codec: &Codec) -> Result<Vec<u8>> {
        let (version, mut message) = (codec.version, Vec::new());
        let mut put = |kind, body: &dyn Fn(&mut Vec<u8>)| {
            codec.put(kind, Direction::ToSwitch, self.xid, &mut message, body)
        };
        match &self.request {
            ForwardedRequest::Group { change, whole } => {
                let change = whole.as_ref().filter(|_| !has_bucket_ids(version)).unwrap_or(change);
                put(Kind::GroupMod, &|out| change.encode(version, out))
            }
            ForwardedRequest::Meter(change) => put(Kind::MeterMod, &|out| change.encode(out)),
        }?;
        Ok(message)
    }
}
