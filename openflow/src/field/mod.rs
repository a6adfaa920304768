//! Fields: what is known of each, and their forms on the wire and in text.

mod entry;
mod header;
mod id;
mod name;
mod prerequisite;
mod subfield;
mod table;
mod text;

use std::fmt;

pub use entry::Entry;
pub(crate) use header::Header;
pub use id::{Class, Id};
pub use prerequisite::Prerequisite;
pub use subfield::Subfield;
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
    /// It says what the next header is, so only OpenFlow's own `set_field` may change it.
    SetOnly,
    Rw,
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

    /// Whether `set_field` can change it.
    pub fn is_settable(self) -> bool {
        self.info().access != Access::Ro
    }

    /// Whether this is a Geneve option, whose length varies.
    pub const fn is_option(self) -> bool {
        matches!(self, Self::TunMetadata(_))
    }

    /// From oldest to newest. Only OpenFlow 1.0's two VLAN fields have none.
    pub fn ids(self) -> impl DoubleEndedIterator<Item = Id> {
        let index = self.index().unwrap_or(0);
        self.info().ids.iter().map(move |id| Id { number: id.number + index, ..*id })
    }

    /// The id that `version` prefers; in OpenFlow 1.0 that is the NXM one, if there is one.
    pub fn id(self, version: Version) -> Id {
        let field = match self {
            Self::DlVlan => Self::VlanVid,
            Self::DlVlanPcp => Self::VlanPcp,
            field => field,
        };
        let preferred = field.ids().rfind(|id| id.since <= version);
        preferred.or_else(|| field.ids().next()).expect("every other field has an id")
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
