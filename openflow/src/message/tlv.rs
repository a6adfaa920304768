//! The table that maps Geneve options to `tun_metadata` fields.

use super::wire::{Get, aligned};
use crate::error::ensure;
use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Reader, Result};

/// How many `tun_metadata` fields there are.
pub const TLV_FIELDS: u16 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TlvMapping {
    pub class: u16,
    pub kind: u8,
    /// A multiple of 4, at most 124.
    pub len: u8,
    /// The number of the field, below [`TLV_FIELDS`].
    pub index: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TlvMod {
    Add(Vec<TlvMapping>),
    Delete(Vec<TlvMapping>),
    Clear,
}

/// The most that a Geneve header can hold.
pub(super) const OPTION_SPACE: u32 = 256;
pub(super) const MAX_OPTION_LEN: u8 = 124;

impl TlvMod {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        aligned(body)?;
        let command = body.u16()?;
        body.skip(6)?;
        match command {
            0 => body.list(TlvMapping::decode).map(Self::Add),
            1 => body.list(TlvMapping::decode).map(Self::Delete),
            2 => body.list(TlvMapping::decode).map(|_| Self::Clear),
            _ => Err(ErrorCode::NXTTMFC_BAD_COMMAND.because(format!("unknown command {command}"))),
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let (command, mappings) = match self {
            Self::Add(mappings) => (0, &mappings[..]),
            Self::Delete(mappings) => (1, &mappings[..]),
            Self::Clear => (2, &[][..]),
        };
        out.put_u16(command);
        out.put_zeros(6);
        mappings.iter().for_each(|mapping| mapping.encode(out));
    }
}

impl TlvMapping {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u16(self.class);
        out.put_slice(&[self.kind, self.len]);
        out.put_u16(self.index);
        out.put_zeros(2);
    }

    fn decode(body: &mut Reader) -> Result<Self> {
        let (class, kind, len, index) = (body.u16()?, body.u8()?, body.u8()?, body.u16()?);
        body.skip(2)?;
        let possible = len.is_multiple_of(4) && len <= MAX_OPTION_LEN;
        ensure!(possible, NXTTMFC_BAD_OPT_LEN, "no Geneve option has {len} bytes");
        ensure!(index < TLV_FIELDS, NXTTMFC_BAD_FIELD_IDX, "there is no tun_metadata{index}");
        Ok(Self { class, kind, len, index })
    }
}

pub(super) fn encode_table(mappings: &[TlvMapping], out: &mut Vec<u8>) {
    out.put_u32(OPTION_SPACE);
    out.put_u16(TLV_FIELDS);
    out.put_zeros(10);
    mappings.iter().for_each(|mapping| mapping.encode(out));
}

pub(super) fn decode_table(body: &mut Reader) -> Result<Vec<TlvMapping>> {
    body.skip(16)?;
    body.list(TlvMapping::decode)
}
