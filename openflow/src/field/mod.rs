//! Fields: what is known of each, and their forms on the wire and in text.

mod prerequisite;
mod table;

use std::fmt;

pub use prerequisite::Prerequisite;
pub use table::Field;
use vswitch_packet::Bits;

use crate::Version;

/// A row of the table of fields.
#[derive(Debug)]
pub struct Info {
    /// The name, then its aliases. A family's members add their index.
    pub names: &'static [&'static str],
    pub bytes: u8,
    /// How many low bits a [`Subfield`] can address.
    pub width: u16,
    pub format: Format,
    pub masking: Masking,
    pub access: Access,
    pub prerequisite: Prerequisite,
    /// From oldest to newest. A family's members add their index to the number and the name.
    pub ids: &'static [Id],
    pub doc: &'static str,
}

/// How a value is written in text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Decimal,
    Hex,
    Mac,
    Ipv4,
    Ipv6,
    Port,
    Frag,
    CtState,
    TcpFlags,
    TunnelFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Masking {
    Exact,
    Bitwise,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Ro,
    Rw,
}

/// One of a field's NXM or OXM identities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id {
    pub class: Class,
    pub number: u8,
    /// What follows the class's prefix.
    pub name: &'static str,
    /// The first version that prefers this id.
    pub since: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    NxmOf = 0x0000,
    NxmNx = 0x0001,
    Basic = 0x8000,
    PacketRegs = 0x8001,
    /// The experimenter class, with the Open Networking Foundation's id.
    Onf = 0xffff,
}

impl Field {
    /// The length of a value in bytes.
    pub const fn bytes(self) -> usize {
        self.info().bytes as usize
    }

    pub const fn width(self) -> u16 {
        self.info().width
    }

    pub const fn prerequisite(self) -> Prerequisite {
        self.info().prerequisite
    }

    pub fn is_maskable(self) -> bool {
        self.info().masking == Masking::Bitwise
    }

    pub fn is_writable(self) -> bool {
        self.info().access == Access::Rw
    }

    /// The part of [`Self::bits`] that belongs to the field: all, but for `nw_tos`'s ECN bits.
    pub fn own_bits(self) -> u128 {
        match self {
            Self::IpTos => 0xfc,
            _ => self.bits().map_or(u128::MAX, Bits::ones),
        }
    }

    pub const fn whole(self) -> Subfield {
        Subfield { field: self, offset: 0, len: self.width() }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.info().names[0])?;
        self.index().map_or(Ok(()), |index| write!(out, "{index}"))
    }
}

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
}
