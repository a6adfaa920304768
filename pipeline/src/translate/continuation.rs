//! A translation that has stopped, to go on in a later pass or after a controller's resume.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use vswitch_openflow::wire::BufMut;
use vswitch_openflow::{
    Action, Error, ErrorCode, GroupId, OfPort, PacketInReason, Reader, Subfield, TableId, Value,
    action,
};
use vswitch_tables::TablesId;
use vswitch_tables::groups::GroupEntry;

use super::flow::{Pipeline, fresh_pipeline};
use crate::BridgeId;

/// All that translation needs besides the packet. Equal states share a table of the cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Continuation {
    pub bridge: BridgeId,
    /// The tables in which the packet has begun, if it has.
    pub tables: Option<TablesId>,
    pub pipeline: Pipeline,
    pub stack: Vec<Value>,
    pub action_set: Vec<Action>,
    /// A bit for each mirror that has had the packet.
    pub mirrored: u32,
    pub resume_at: ResumeAt,
    /// What is left of each action list that was running, innermost first.
    pub frames: Vec<Frame>,
}

/// What to do before the frames.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ResumeAt {
    Nothing,
    /// Nothing, but the frames are a packet-out's.
    PacketOut,
    /// Come in by the input port; there are no frames.
    Arrival,
    /// The same, for a packet that has passed the port's policers.
    Admission,
    Table(TableId),
    /// Run the bucket that the data plane chose.
    Bucket(ChosenFrom),
    /// Store the data plane's answer to `check_pkt_larger`.
    Length(Subfield),
    /// Leave by the member of this bond that has the bucket which the data plane chose.
    BondMember(OfPort),
    /// Leave by this interface, as a frame of its link protocol.
    Link(OfPort),
}

/// The very group among whose buckets the data plane chose. A packet that is between its two passes
/// when the group is changed or deleted still takes the bucket that was meant.
#[derive(Clone, Debug)]
pub struct ChosenFrom(pub(super) Arc<GroupEntry>);

impl ChosenFrom {
    pub fn id(&self) -> GroupId {
        self.0.group.id
    }
}

impl PartialEq for ChosenFrom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ChosenFrom {}

impl Hash for ChosenFrom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub table: TableId,
    pub cookie: Option<u64>,
    pub in_bucket: bool,
    pub actions: Vec<Action>,
}

impl Frame {
    pub(super) fn outside_flows(table: TableId, actions: Vec<Action>) -> Self {
        Self { table, cookie: None, in_bucket: false, actions }
    }
}

impl Continuation {
    /// The state of a packet that comes in by `in_port`, and starts with `resume_at`.
    pub fn arriving(bridge: BridgeId, in_port: OfPort, resume_at: ResumeAt) -> Self {
        let (stack, action_set, frames) = Default::default();
        let pipeline = fresh_pipeline(in_port);
        Self { bridge, tables: None, pipeline, stack, action_set, mirrored: 0, resume_at, frames }
    }

    /// The state of a packet that is to undergo `actions`.
    pub fn performing(bridge: BridgeId, in_port: OfPort, actions: Vec<Action>) -> Self {
        let frames = vec![Frame::outside_flows(TableId(0), actions)];
        Self { frames, ..Self::arriving(bridge, in_port, ResumeAt::PacketOut) }
    }

    /// The reason that an output to the controller gives, at the start of the pass.
    pub(super) fn reason(&self) -> PacketInReason {
        match self.resume_at {
            ResumeAt::PacketOut => PacketInReason::PacketOut,
            _ => PacketInReason::Action,
        }
    }

    /// The state as it travels in a packet-in. It leaves out the pipeline fields, which travel in the open
    /// where the controller may change them, and says where it ends, since some controllers pad it.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u32(self.bridge.0);
        out.put_u64(self.tables.map_or(u64::MAX, |id| id.0));
        out.put_u32(self.mirrored);
        out.put_u32(self.stack.len() as u32);
        for value in &self.stack {
            put_sized(&mut out, |out| out.put_slice(value));
        }
        put_sized(&mut out, |out| action::encode_stored(&self.action_set, out));
        out.put_u32(self.frames.len() as u32);
        for frame in &self.frames {
            out.put_slice(&[frame.table.0, frame.in_bucket.into()]);
            out.put_u64(frame.cookie.unwrap_or(u64::MAX));
            put_sized(&mut out, |out| action::encode_stored(&frame.actions, out));
        }
        out
    }

    pub fn decode(bytes: &[u8], bridge: BridgeId, tables: TablesId) -> Result<Self, Error> {
        let input = &mut Reader::new(bytes, ErrorCode::OFPBPC_BAD_LEN);
        if input.u32()? != bridge.0 {
            return Err(ErrorCode::NXR_STALE.because("the packet was paused by another bridge"));
        }
        if input.u64()? != tables.0 {
            return Err(ErrorCode::NXR_STALE.because("the tables have been replaced since"));
        }
        let mut continuation = Self::arriving(bridge, OfPort::ANY, ResumeAt::Nothing);
        continuation.tables = Some(tables);
        continuation.mirrored = input.u32()?;
        for _ in 0..input.u32()? {
            continuation.stack.push(Value::from_bytes(sized(input)?));
        }
        continuation.action_set = action::decode_stored(sized(input)?)?;
        for _ in 0..input.u32()? {
            let (table, in_bucket, cookie) = (TableId(input.u8()?), input.u8()? != 0, input.u64()?);
            let actions = action::decode_stored(sized(input)?)?;
            continuation.frames.push(Frame {
                table,
                cookie: (cookie != u64::MAX).then_some(cookie),
                in_bucket,
                actions,
            });
        }
        Ok(continuation)
    }
}

fn put_sized(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    let mut body = Vec::new();
    put(&mut body);
    out.put_u32(body.len() as u32);
    out.put_slice(&body);
}

fn sized<'a>(input: &mut Reader<'a>) -> Result<&'a [u8], Error> {
    let len = input.u32()?;
    input.bytes(len as usize)
}
