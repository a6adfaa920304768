//! Runs of bits within a field, as actions name them.

use std::fmt;

use vswitch_packet::Bits;

use super::{Class, Field};
use crate::{
    Reader, Result, Version,
    error::ensure,
    text::{Parsed, Span},
    wire::BufMut,
};

/// The `len` bits of a field above its lowest `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subfield {
    pub field: Field,
    pub offset: u16,
    pub len: u16,
}

impl Subfield {
    /// The part that lives in the flow, if any does. The bits above it read as zero.
    pub fn bits(self) -> Option<Bits> {
        let (bits, offset) = (self.field.bits()?, u32::from(self.offset));
        let len = bits.width().saturating_sub(offset).min(self.len.into());
        (len > 0).then(|| bits.slice(offset, len))
    }

    /// Fails unless the bits lie within the field.
    pub(crate) fn new(field: Field, offset: u16, len: u16) -> Result<Self> {
        let width = field.width();
        ensure!(
            len > 0 && offset.saturating_add(len) <= width,
            OFPBAC_BAD_SET_LEN,
            "{len} bits from bit {offset} do not lie within the {width} bits of {field}"
        );
        Ok(Self { field, offset, len })
    }

    /// Reads a field's header, for bits whose place is already known.
    pub(crate) fn decode(body: &mut Reader, offset: u16, len: u16) -> Result<Self> {
        Self::new(Field::decode_id(body)?.0, offset, len)
    }

    /// Like [`Self::decode`], with the place in the form of [`Self::packed`].
    pub(crate) fn decode_packed(body: &mut Reader, packed: u16) -> Result<Self> {
        Self::decode(body, packed >> 6, (packed & 0x3f) + 1)
    }

    /// Nicira's 16-bit form of a place of at most 64 bits.
    pub(crate) fn packed(self) -> u16 {
        self.offset << 6 | (self.len - 1)
    }

    /// Writes the field's header as Nicira's actions have it.
    pub(crate) fn encode_field(self, out: &mut Vec<u8>) {
        self.field.encode_id(Version::V10, false, out);
    }

    /// Writes the packed place, then the field's header.
    pub(crate) fn encode_packed(self, out: &mut Vec<u8>) {
        out.put_u16(self.packed());
        self.encode_field(out);
    }

    /// Whether the header takes 4 bytes, which is all that older actions have room for.
    pub(crate) fn has_short_header(self) -> bool {
        self.field.id(Version::V10).class != Class::Onf
    }

    /// `field`, `field[]`, `field[bit]` or `field[first..last]`.
    pub fn parse(text: Span) -> Parsed<Self> {
        let (name, range) = text.split_optional("[");
        let field = Field::parse(name)?;
        if field.ids().next().is_none() {
            let advice = "only for matching; use vlan_vid, vlan_pcp or vlan_tci";
            return Err(name.error(format!("{field} is {advice}")));
        }
        let Some(range) = range.filter(|range| range.text != "]") else { return Ok(field.whole()) };
        let closed = range.split_once("]").filter(|(_, rest)| rest.is_empty());
        let (range, _) = closed.ok_or_else(|| text.expected("FIELD[FIRST..LAST]"))?;
        let (first, last) = range.split_optional("..");
        let bit = |bit: Span| bit.parse::<u16>().map_err(|_| bit.expected("a bit's number"));
        let (first, last) = (bit(first)?, bit(last.unwrap_or(first))?);
        let span = last.checked_sub(first).ok_or_else(|| range.expected("the lower bit first"))?;
        range.locate(Self::new(field, first, span.saturating_add(1)))
    }
}

impl fmt::Display for Subfield {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, offset, len } = *self;
        let name = field.name_of(field.id(Version::V10));
        match len {
            _ if *self == field.whole() => write!(out, "{name}[]"),
            1 => write!(out, "{name}[{offset}]"),
            _ => write!(out, "{name}[{offset}..{}]", offset + len - 1),
        }
    }
}
