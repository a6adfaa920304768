//! Actions that set a field to a constant.

use super::Action;
use crate::{Field, Subfield, Value};

/// Sets the bits of `field` that are in `mask`, if the packet meets the field's prerequisite.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SetField {
    pub field: Field,
    /// As long as the field, and within `mask`.
    pub value: Value,
    pub mask: Value,
    pub spelling: Spelling,
}

/// Which of the actions that set a field was used. It makes no difference to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spelling {
    SetField,
    Load,
    /// The action that sets just this field, such as `mod_dl_src` or `set_tunnel`.
    Dedicated,
    SetTunnel64,
}

impl SetField {
    /// `set_field` of a whole field.
    pub fn new(field: Field, value: u128) -> Self {
        let (value, mask) = (Value::from_u128(value, field.bytes()), Value::ones(field.bytes()));
        Self { field, value, mask, spelling: Spelling::SetField }
    }

    /// `load` of the low bits of `bits`.
    pub fn load(dst: Subfield, bits: &Value) -> Self {
        let [value, mask] = [bits, &Value::ones(dst.field.bytes())].map(|bits| {
            let mut placed = Value::zeros(dst.field.bytes());
            placed.insert(dst.offset.into(), dst.len.into(), bits);
            placed
        });
        Self { field: dst.field, value, mask, spelling: Spelling::Load }
    }

    /// The field up to the highest bit that is written. An unmasked `tun_metadata` has the length
    /// of its option, which only the switch knows, so there it is the highest bit that is set.
    pub(super) fn destination(&self) -> Subfield {
        let unsized_option = self.field.bits().is_none() && self.mask.is_ones();
        let written = if unsized_option { &self.value } else { &self.mask };
        let len = (written.width() as u16).clamp(1, self.field.width());
        Subfield { field: self.field, offset: 0, len }
    }
}

impl From<SetField> for Action {
    fn from(set: SetField) -> Self {
        Self::SetField(Box::new(set))
    }
}
