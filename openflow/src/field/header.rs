//! The NXM or OXM header that names a field on the wire.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{Class, Field};
use crate::{ErrorCode, Reader, Result, Version, error::ensure, ids::ONF, wire::BufMut};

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
}
