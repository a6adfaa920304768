//! Bundles: changes that take effect together.

use bitflags::bitflags;

use super::header::{Direction, Header, Kind, Xid, frame};
use super::wire::aligned;
use super::{Codec, FlowMod, GroupMod, PacketOut, PortMod};
use crate::error::ensure;
use crate::wire::BufMut;
use crate::{ErrorCode, Reader, Result};

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct BundleFlags: u16 {
        const ATOMIC = 1 << 0;
        const ORDERED = 1 << 1;
    }
}

/// Numbered as requests; a reply's number is one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BundleCommand {
    Open = 0,
    Close = 2,
    Commit = 4,
    Discard = 6,
}

/// A request, and unchanged also its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BundleControl {
    pub bundle: u32,
    pub command: BundleCommand,
    pub flags: BundleFlags,
}

/// A request that may stand alone or in a bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Flow(FlowMod),
    Group(GroupMod),
    Port(PortMod),
    PacketOut(PacketOut),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BundleAdd {
    pub bundle: u32,
    pub flags: BundleFlags,
    pub change: Change,
}

impl BundleControl {
    /// `offset` is 0 for a request and 1 for a reply.
    pub(super) fn decode(body: &mut Reader, offset: u16) -> Result<Self> {
        use BundleCommand::{Close, Commit, Discard, Open};
        aligned(body)?;
        let (bundle, number, flags) = (body.u32()?, body.u16()?, decode_flags(body)?);
        let command =
            [Open, Close, Commit, Discard].into_iter().find(|&c| c as u16 + offset == number);
        let command = command.ok_or_else(|| {
            ErrorCode::OFPBFC_BAD_TYPE.because(format!("unexpected bundle control type {number}"))
        })?;
        // The only standard property is a scheduled time, and its flag is refused.
        body.rest();
        Ok(Self { bundle, command, flags })
    }

    pub(super) fn encode(&self, offset: u16, out: &mut Vec<u8>) {
        out.put_u32(self.bundle);
        out.put_u16(self.command as u16 + offset);
        out.put_u16(self.flags.bits());
    }
}

fn decode_flags(body: &mut Reader) -> Result<BundleFlags> {
    let bits = body.u16()?;
    BundleFlags::from_bits(bits).ok_or_else(|| {
        ErrorCode::OFPBFC_BAD_FLAGS.because(format!("bundle flags {bits:#x} are not supported"))
    })
}

impl Change {
    /// `None` if a message of this kind is not a change.
    pub(super) fn decode(kind: Kind, body: &mut Reader, codec: &Codec) -> Option<Result<Self>> {
        Some(match kind {
            Kind::FlowMod => FlowMod::decode(body, codec).map(Self::Flow),
            Kind::NxFlowMod => FlowMod::decode_nicira(body, codec).map(Self::Flow),
            Kind::GroupMod => GroupMod::decode(body, codec.version).map(Self::Group),
            Kind::PortMod => PortMod::decode(body, codec.version).map(Self::Port),
            Kind::PacketOut => PacketOut::decode(body, codec.version).map(Self::PacketOut),
            _ => return None,
        })
    }
}

impl BundleAdd {
    pub(super) fn decode(body: &mut Reader, codec: &Codec, xid: Xid) -> Result<Self> {
        let bundle = body.u32()?;
        body.skip(2)?;
        let flags = decode_flags(body)?;
        let inner = frame(body.rest()).ok().flatten().ok_or_else(|| {
            ErrorCode::OFPBFC_MSG_BAD_LEN.because("the bundled message is cut short")
        })?;
        ensure!(inner[0] == codec.version.wire(), OFPBFC_BAD_VERSION, "the versions differ");
        ensure!(Xid::of(inner) == xid, OFPBFC_MSG_BAD_XID, "the bundled message has another xid");

        let unsupported =
            || ErrorCode::OFPBFC_MSG_UNSUP.because("a bundle cannot hold this message");
        let (header, mut body) =
            Header::decode(inner, codec.version, Direction::ToSwitch).map_err(|_| unsupported())?;
        let change = Change::decode(header.kind, &mut body, codec).ok_or_else(unsupported)??;
        body.finish()?;
        Ok(Self { bundle, flags, change })
    }
}
