//! How a field is named: by an NXM or OXM header on the wire, and by words in text.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::Field;
use crate::{
    ErrorCode, Reader, Result, Version,
    error::ensure,
    text::{Parsed, Span},
    wire::{BufMut, ONF},
};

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

impl Class {
    const fn prefix(self) -> &'static str {
        match self {
            Self::NxmOf => "NXM_OF_",
            Self::NxmNx => "NXM_NX_",
            Self::Basic | Self::PacketRegs => "OXM_OF_",
            Self::Onf => "ONFOXM_ET_",
        }
    }
}

/// What precedes a value on the wire.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub class: u16,
    pub number: u8,
    pub masked: bool,
    /// Of the value, and of the mask if there is one.
    pub len: usize,
    /// Zero outside the experimenter class.
    pub experimenter: u32,
}

static BY_ID: LazyLock<HashMap<(u16, u8), Field>> = LazyLock::new(|| {
    let ids = |field: Field| field.ids().map(move |id| ((id.class as u16, id.number), field));
    Field::all().flat_map(ids).collect()
});

static BY_NAME: LazyLock<HashMap<String, Field>> = LazyLock::new(|| {
    let names = |field: Field| {
        let id_names = field.ids().map(move |id| field.name_of(id).to_ascii_lowercase());
        field.names().chain(id_names).map(move |name| (name, field))
    };
    Field::all().flat_map(names).collect()
});

impl Header {
    pub fn new(class: Class, number: u8, masked: bool, len: usize) -> Self {
        let experimenter = if class == Class::Onf { ONF } else { 0 };
        Self { class: class as u16, number, masked, len, experimenter }
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        let extra = if self.experimenter == 0 { 0 } else { 4 };
        out.put_u16(self.class);
        out.put_u8(self.number << 1 | u8::from(self.masked));
        out.put_u8((extra + self.payload_len()) as u8);
        if self.experimenter != 0 {
            out.put_u32(self.experimenter);
        }
    }

    pub fn decode(body: &mut Reader) -> Result<Self> {
        let (class, number, mut len) = (body.u16()?, body.u8()?, usize::from(body.u8()?));
        let (masked, mut experimenter) = (number & 1 != 0, 0);
        if class == Class::Onf as u16 {
            ensure!(len >= 4, OFPBMC_BAD_LEN, "an experimenter's field lacks the experimenter");
            (experimenter, len) = (body.u32()?, len - 4);
        }
        ensure!(!masked || len % 2 == 0, OFPBMC_BAD_LEN, "a value and its mask differ in length");
        Ok(Self { class, number: number >> 1, masked, len: len >> u8::from(masked), experimenter })
    }

    pub fn payload_len(self) -> usize {
        self.len << u8::from(self.masked)
    }

    pub fn is(self, class: Class, number: u8, len: usize) -> bool {
        (self.class, self.number, self.len) == (class as u16, number, len)
    }

    pub fn field(self) -> Result<Field> {
        let Self { class, number, len, .. } = self;
        let known_owner = class != Class::Onf as u16 || self.experimenter == ONF;
        let field = BY_ID.get(&(class, number)).filter(|field| {
            known_owner && (len == field.bytes() || field.is_option() && len < field.bytes())
        });
        field.copied().ok_or_else(|| {
            let detail = format!("field {number} of class {class:#06x}, {len} bytes long");
            ErrorCode::OFPBMC_BAD_FIELD.because(detail + ", is not supported")
        })
    }
}

impl Field {
    /// Whether this is a Geneve option, whose length varies.
    pub const fn is_option(self) -> bool {
        matches!(self, Self::TunMetadata(_))
    }

    /// The name, then its aliases.
    pub fn names(self) -> impl Iterator<Item = String> {
        self.info().names.iter().map(move |name| self.numbered(name))
    }

    /// A field by any of its names or those of its ids, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        BY_NAME.get(&name.to_ascii_lowercase()).copied()
    }

    pub fn parse(name: Span) -> Parsed<Self> {
        Self::from_name(&name).ok_or_else(|| {
            let id_names = |field: Self| field.ids().map(move |id| field.name_of(id));
            name.unknown(
                "field",
                Self::all().flat_map(|field| field.names().chain(id_names(field))),
            )
        })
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

    /// The name of one of the field's ids, such as `NXM_NX_REG0`.
    pub fn name_of(self, id: Id) -> String {
        id.class.prefix().to_owned() + &self.numbered(id.name)
    }

    /// Writes a header that no value follows.
    pub fn encode_id(self, version: Version, masked: bool, out: &mut Vec<u8>) {
        let id = self.id(version);
        Header::new(id.class, id.number, masked, self.bytes()).encode(out);
    }

    /// The inverse of [`Self::encode_id`].
    pub fn decode_id(body: &mut Reader) -> Result<(Self, bool)> {
        let header = Header::decode(body)?;
        Ok((header.field()?, header.masked))
    }

    fn numbered(self, name: &str) -> String {
        self.index().map_or_else(|| name.into(), |index| format!("{name}{index}"))
    }
}
