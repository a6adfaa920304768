//! What a connection has agreed about the forms of its messages.

use super::header::{Direction, Kind, Xid, finish};
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Reader, Result, Version};

/// How matches are written in messages about flows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FlowEncoding {
    #[default]
    Standard = 0,
    /// Nicira's. After OpenFlow 1.0 it survives only as a flow mod with 1.0's meaning.
    Nxm = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PacketInFormat {
    #[default]
    Standard = 0,
    Nxt = 1,
    /// The only one with userdata and continuations.
    Nxt2 = 2,
}

/// A request to change the forms of later messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatRequest {
    FlowFormat(FlowEncoding),
    /// Whether an OpenFlow 1.0 flow mod names its table in the top of its command.
    FlowModTableId(bool),
    PacketInFormat(PacketInFormat),
    /// Asks for ages in Nicira's flow dumps, which always have them.
    FlowAge,
}

/// Turns one connection's messages into values, and back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    pub version: Version,
    pub flow_format: FlowEncoding,
    pub flow_mod_table_id: bool,
    pub packet_in_format: PacketInFormat,
}

impl Codec {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            flow_format: FlowEncoding::Standard,
            flow_mod_table_id: version > Version::V10,
            packet_in_format: PacketInFormat::Standard,
        }
    }

    pub fn apply(&mut self, dialect: FormatRequest) {
        match dialect {
            FormatRequest::FlowFormat(format) => self.flow_format = format,
            FormatRequest::FlowModTableId(on) => {
                self.flow_mod_table_id = on || self.version > Version::V10;
            }
            FormatRequest::PacketInFormat(format) => self.packet_in_format = format,
            FormatRequest::FlowAge => {}
        }
    }

    /// Appends an empty echo request, to see whether the peer is alive.
    pub fn encode_probe(&self, xid: Xid, out: &mut Vec<u8>) {
        let probe = self.put(Kind::Echo, Direction::ToController, xid, out, |_| {});
        probe.expect("every version has an echo request");
    }

    /// Appends a whole message, or nothing if the version lacks its kind or it is too long.
    pub(super) fn put(
        &self,
        kind: Kind,
        direction: Direction,
        xid: Xid,
        out: &mut Vec<u8>,
        body: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let start = out.len();
        kind.wire(self.version, direction)?.put_header(self.version, xid, out);
        body(out);
        finish(start, out)
    }

    /// `nicira` if OpenFlow 1.0 is spoken with NXM, else `standard`.
    pub(super) fn by_flow_format(&self, standard: Kind, nicira: Kind) -> Kind {
        let nxm = self.version == Version::V10 && self.flow_format == FlowEncoding::Nxm;
        if nxm { nicira } else { standard }
    }
}

impl FormatRequest {
    pub(super) fn decode_flow_format(body: &mut Reader) -> Result<Self> {
        let formats = [FlowEncoding::Standard, FlowEncoding::Nxm];
        let number = body.u32()?;
        let format = formats.into_iter().find(|&format| format as u32 == number);
        format.map(Self::FlowFormat).ok_or_else(|| unknown_format(number))
    }

    pub(super) fn decode_packet_in_format(body: &mut Reader) -> Result<Self> {
        let formats = [PacketInFormat::Standard, PacketInFormat::Nxt, PacketInFormat::Nxt2];
        let number = body.u32()?;
        let format = formats.get(number as usize).copied();
        format.map(Self::PacketInFormat).ok_or_else(|| unknown_format(number))
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Self::FlowFormat(_) => Kind::SetFlowFormat,
            Self::FlowModTableId(_) => Kind::SetFlowModTableId,
            Self::PacketInFormat(_) => Kind::SetPacketInFormat,
            Self::FlowAge => Kind::FlowAge,
        }
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::FlowFormat(format) => out.put_u32(format as u32),
            Self::PacketInFormat(format) => out.put_u32(format as u32),
            Self::FlowModTableId(on) => {
                out.put_u8(on.into());
                out.put_zeros(7);
            }
            Self::FlowAge => {}
        }
    }
}

fn unknown_format(number: u32) -> crate::Error {
    ErrorCode::OFPBRC_EPERM.because(format!("there is no format {number}"))
}
