//! Packets that travel over the control channel. None is ever buffered in the switch.

use std::sync::Arc;

use super::wire::{
    Get, NO_BUFFER, PutMessage, aligned, for_each_property, refuse_buffer, unknown_property,
};
use super::{CookieFilter, matching};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{
    Action, ErrorCode, Match, OfPort, PacketInReason, Reader, Result, TableId, Version, action,
    layout,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PacketOut {
    /// A port of the switch, `LOCAL`, `CONTROLLER` or `ANY`.
    pub in_port: OfPort,
    /// The other pipeline fields, which OpenFlow 1.5 can set.
    pub metadata: Match,
    pub actions: Arc<[Action]>,
    pub packet: Vec<u8>,
}

/// A packet for the controller, or a paused one that the controller resumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PacketIn {
    pub packet: Vec<u8>,
    pub reason: PacketInReason,
    pub table: TableId,
    /// `None` when no flow sent the packet.
    pub cookie: Option<u64>,
    /// `in_port` and the other pipeline fields that are not zero.
    pub metadata: Match,
    pub userdata: Vec<u8>,
    /// The state of a paused packet, or empty. It comes back in a resume byte for byte.
    pub continuation: Vec<u8>,
}

fn with_in_port(mut metadata: Match, port: OfPort) -> Match {
    metadata.set(layout::IN_PORT, port.0.into(), u128::MAX);
    metadata
}

impl PacketOut {
    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        let buffer = body.u32()?;
        let port = if version < Version::V15 { Some(body.port(version)?) } else { None };
        let actions_len = body.u16()?.into();
        let mut metadata = Match::default();
        match version {
            Version::V10 => {}
            Version::V11 | Version::V12 | Version::V13 | Version::V14 => body.skip(6)?,
            Version::V15 => {
                body.skip(2)?;
                metadata = Match::decode_oxm_loose(body)?;
                let only = metadata.pipeline_only();
                ensure!(only, OFPBRC_PIPELINE_FIELDS_ONLY, "header fields come from the packet");
            }
        }
        let in_port = port.or(metadata.in_port()).filter(|port| {
            !port.is_reserved() || [OfPort::LOCAL, OfPort::CONTROLLER, OfPort::ANY].contains(port)
        });
        let in_port = in_port.ok_or_else(|| {
            ErrorCode::OFPBRC_BAD_PORT
                .because("a packet-out needs a port that packets can come from")
        })?;
        metadata.set(layout::IN_PORT, 0, 0);
        let actions = action::decode_list(body.bytes(actions_len)?, version)?.into();
        refuse_buffer(buffer)?;
        Ok(Self { in_port, metadata, actions, packet: body.rest().into() })
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        out.put_u32(NO_BUFFER);
        if version < Version::V15 {
            out.put_port(self.in_port, version);
        }
        let len_at = out.len();
        out.put_u16(0);
        match version {
            Version::V10 => {}
            Version::V11 | Version::V12 | Version::V13 | Version::V14 => out.put_zeros(6),
            Version::V15 => {
                out.put_zeros(2);
                let metadata = with_in_port(self.metadata.clone(), self.in_port);
                matching::put_standard(&metadata, version, out);
            }
        }
        let start = out.len();
        action::encode_list(&self.actions, version, out);
        out.patch_len(len_at, start);
        out.put_slice(&self.packet);
    }
}

const NO_COOKIE: u64 = u64::MAX;

// The properties of `NXT_PACKET_IN2` and `NXT_RESUME`.
const PACKET: u16 = 0;
const FULL_LEN: u16 = 1;
const BUFFER_ID: u16 = 2;
const TABLE_ID: u16 = 3;
const COOKIE: u16 = 4;
const REASON: u16 = 5;
const METADATA: u16 = 6;
const USERDATA: u16 = 7;
const CONTINUATION: u16 = 8;
/// The one property inside our continuations. OVS's tools skip a type that they do not know, and
/// its own length protects it from controllers that count padding in the continuation's.
const FROZEN_STATE: u16 = 0xf000;

fn decode_reason(body: &mut Reader) -> Result<PacketInReason> {
    let number = body.u8()?;
    PacketInReason::from_wire(number).ok_or_else(|| {
        ErrorCode::NXBRC_BAD_REASON.because(format!("unknown packet-in reason {number}"))
    })
}

impl PacketIn {
    /// A packet-in from table 0 with no cookie, metadata, userdata or continuation.
    pub fn new(packet: Vec<u8>, reason: PacketInReason) -> Self {
        let (table, cookie, metadata, userdata, continuation) = Default::default();
        Self { packet, reason, table, cookie, metadata, userdata, continuation }
    }

    pub(super) fn decode(body: &mut Reader, version: Version) -> Result<Self> {
        if version > Version::V11 {
            let fixed = Self::decode_fixed(body, version > Version::V12)?;
            let metadata = Match::decode_oxm_loose(body)?;
            body.skip(2)?;
            return Ok(Self { metadata, packet: body.rest().into(), ..fixed });
        }
        body.skip(if version == Version::V10 { 6 } else { 4 })?;
        let metadata = with_in_port(Match::default(), body.port(version)?);
        body.skip(if version == Version::V10 { 0 } else { 6 })?;
        let (reason, table) = (decode_reason(body)?, TableId(body.u8()?));
        Ok(Self { metadata, table, ..Self::new(body.rest().into(), reason) })
    }

    pub(super) fn decode_nxt(body: &mut Reader) -> Result<Self> {
        let (fixed, match_len) = (Self::decode_fixed(body, true)?, body.u16()?);
        body.skip(6)?;
        let metadata = Match::decode_nxm_loose(matching::nxm_entries(body, match_len)?)?;
        body.skip(2)?;
        Ok(Self { metadata, packet: body.rest().into(), ..fixed })
    }

    fn decode_fixed(body: &mut Reader, has_cookie: bool) -> Result<Self> {
        body.skip(6)?;
        let (reason, table) = (decode_reason(body)?, TableId(body.u8()?));
        let cookie =
            has_cookie.then(|| body.u64()).transpose()?.filter(|&cookie| cookie != NO_COOKIE);
        Ok(Self { table, cookie, ..Self::new(Vec::new(), reason) })
    }

    pub(super) fn decode_properties(body: &mut Reader) -> Result<Self> {
        aligned(body)?;
        let (mut this, mut full_len) = (Self::new(Vec::new(), PacketInReason::NoMatch), 0);
        for_each_property(body, |kind, property| {
            match kind {
                PACKET => this.packet = property.rest().into(),
                FULL_LEN => full_len = property.u32()? as usize,
                BUFFER_ID => {}
                TABLE_ID => this.table = TableId(property.u8()?),
                COOKIE => this.cookie = property.skip(4).and_then(|()| property.u64()).map(Some)?,
                REASON => this.reason = decode_reason(property)?,
                METADATA => this.metadata = Match::decode_nxm_loose(property.rest())?,
                USERDATA => this.userdata = property.rest().into(),
                CONTINUATION => this.continuation = decode_continuation(property)?,
                _ => return Err(unknown_property("a packet-in", kind)),
            }
            Ok(())
        })?;
        ensure!(!this.packet.is_empty(), OFPBRC_BAD_LEN, "the packet is missing");
        let consistent = full_len == 0 || full_len >= this.packet.len();
        ensure!(consistent, OFPBRC_BAD_LEN, "the packet is longer than its full length");
        Ok(this)
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let (len, port) = (self.packet.len() as u16, self.metadata.in_port());
        match version {
            Version::V10 => {
                out.put_u32(NO_BUFFER);
                out.put_u16(len);
                out.put_port(port, version);
                out.put_slice(&[self.reason.wire(version), 0]);
            }
            Version::V11 => {
                out.put_u32(NO_BUFFER);
                // The logical port, and the physical one.
                (0..2).for_each(|_| out.put_port(port, version));
                out.put_u16(len);
                out.put_slice(&[self.reason.wire(version), self.table.0]);
            }
            _ => {
                self.encode_fixed(version, version > Version::V12, out);
                matching::put_standard(&self.metadata, version, out);
                out.put_zeros(2);
            }
        }
        out.put_slice(&self.packet);
    }

    pub(super) fn encode_nxt(&self, version: Version, out: &mut Vec<u8>) {
        self.encode_fixed(version, true, out);
        let len_at = out.len();
        out.put_zeros(8);
        matching::put_nxm(&self.metadata, CookieFilter::default(), len_at, out);
        out.put_zeros(2);
        out.put_slice(&self.packet);
    }

    fn encode_fixed(&self, version: Version, has_cookie: bool, out: &mut Vec<u8>) {
        out.put_u32(NO_BUFFER);
        out.put_u16(self.packet.len() as u16);
        out.put_slice(&[self.reason.wire(version), self.table.0]);
        if has_cookie {
            out.put_u64(self.cookie.unwrap_or(NO_COOKIE));
        }
    }

    pub(super) fn encode_properties(&self, version: Version, out: &mut Vec<u8>) {
        out.put_property(PACKET, |out| out.put_slice(&self.packet));
        out.put_property(TABLE_ID, |out| out.put_u8(self.table.0));
        if let Some(cookie) = self.cookie {
            out.put_property(COOKIE, |out| {
                out.put_zeros(4);
                out.put_u64(cookie);
            });
        }
        out.put_property(REASON, |out| out.put_u8(self.reason.wire(version)));
        out.put_property(METADATA, |out| self.metadata.encode_entries(version, out));
        if !self.continuation.is_empty() {
            out.put_property(CONTINUATION, |out| {
                out.put_zeros(4);
                out.put_property(FROZEN_STATE, |out| out.put_slice(&self.continuation));
            });
        }
        if !self.userdata.is_empty() {
            out.put_property(USERDATA, |out| out.put_slice(&self.userdata));
        }
    }
}

fn decode_continuation(nested: &mut Reader) -> Result<Vec<u8>> {
    nested.skip(4)?;
    let mut state = Vec::new();
    for_each_property(nested, |kind, property| {
        ensure!(kind == FROZEN_STATE, NXR_STALE, "the continuation is another switch's");
        state = property.rest().into();
        Ok(())
    })?;
    Ok(state)
}
