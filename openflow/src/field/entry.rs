//! A field with a value and a mask, and its form on the wire.

use super::{Field, Header, Subfield};
use crate::{OfPort, Reader, Result, Value, Version, error::ensure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub field: Field,
    /// As long as the field, or as a `tun_metadata` field's option; within `mask`.
    pub value: Value,
    pub mask: Value,
}

impl Entry {
    pub fn exact(field: Field, value: Value) -> Self {
        Self { field, mask: Value::ones(value.len()), value }
    }

    pub(crate) fn number(field: Field, value: u128) -> Self {
        Self::exact(field, Value::from_u128(value, field.bytes()))
    }

    /// The low bits of `bits` in the place of `part`, with a mask that covers only `part`.
    pub(crate) fn partial(part: Subfield, bits: &Value) -> Self {
        let [value, mask] = [bits, &Value::ones(part.field.bytes())].map(|bits| {
            let mut placed = Value::zeros(part.field.bytes());
            placed.insert(part.offset.into(), part.len.into(), bits);
            placed
        });
        Self { field: part.field, value, mask }
    }

    pub fn is_exact(&self) -> bool {
        self.mask.is_ones() && !self.mask.is_empty()
    }

    pub fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let (id, masked) = (self.field.id(version), !self.is_exact());
        // An option of unknown length must not look longer than it may be.
        let len = match self.value.len() {
            Value::MAX_LEN => if masked { &self.mask } else { &self.value }.width().div_ceil(8),
            len => len,
        };
        Header::new(id.class, id.number, masked, len).encode(out);
        out.extend_from_slice(&self.value.resized(len));
        if masked {
            out.extend_from_slice(&self.mask.resized(len));
        }
    }

    pub fn decode(body: &mut Reader) -> Result<Self> {
        let header = Header::decode(body)?;
        Self::from_payload(header, body.bytes(header.payload_len())?)
    }

    pub(crate) fn from_payload(header: Header, payload: &[u8]) -> Result<Self> {
        let field = header.field()?;
        let (value, mask) = payload.split_at(header.len);
        let [value, mask] =
            [value, mask].map(|part| Value::from_bytes(part).resized(field.bytes()));
        if !header.masked {
            return Ok(Self::exact(field, value));
        }
        ensure!(
            value.masked(&mask) == value,
            OFPBMC_BAD_WILDCARDS,
            "{field} value {value} has bits outside its mask {mask}"
        );
        Ok(Self { field, value, mask })
    }

    /// Fails if the field cannot be matched with this mask.
    pub(crate) fn check_mask(&self) -> Result<()> {
        let valid = self.field.is_maskable() || self.mask.is_ones() || self.mask.is_zero();
        ensure!(valid, OFPBMC_BAD_MASK, "{} takes no mask", self.field);
        Ok(())
    }

    /// Fails if the field cannot hold this value.
    pub(crate) fn check_value(&self) -> Result<()> {
        let Self { field, value, .. } = self;
        let number = value.to_u128();
        let valid = match field {
            Field::InPortOxm | Field::ActsetOutput => OfPort::from_u32(number as u32).is_some(),
            Field::DlVlan if number == 0xffff => true,
            _ => number & !field.own_bits() == 0,
        };
        ensure!(valid, OFPBMC_BAD_VALUE, "{value} is not a valid value for {field}");
        Ok(())
    }
}
