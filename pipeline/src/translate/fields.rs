//! Reading and writing fields as actions name them.

use vswitch_openflow::action::SetField;
use vswitch_openflow::{Field, OfPort, Prerequisite, Subfield, Value, layout};
use vswitch_packet::Bits;

use super::{Halt, Limit, Step, Translator};

/// Each takes at least 8 bytes, so a full stack is past OVS's limit of 64 kB.
const MAX_STACK_ENTRIES: usize = 8192;

impl Translator<'_, '_> {
    pub(super) fn holds(&mut self, prerequisite: Prerequisite) -> bool {
        prerequisite.holds(&mut |bits| self.flow.read(bits))
    }

    pub(super) fn read_subfield(&mut self, src: Subfield) -> Value {
        let (offset, len) = (usize::from(src.offset), usize::from(src.len));
        if let Field::TunMetadata(index) = src.field {
            let option = self.at.bridge.tables.flows.tlv.field(index);
            let whole = option.map(|option| self.flow.read_option(option));
            return whole.unwrap_or_default().extract(offset, len);
        }
        let own = src.field.own_bits() >> offset;
        let value = src.bits().map_or(0, |bits| self.flow.read_masked(bits, own));
        Value::from_u128(value, len.div_ceil(8))
    }

    pub(super) fn write_subfield(&mut self, dst: Subfield, value: &Value) {
        if let Field::TunMetadata(_) = dst.field {
            let set = SetField::load(dst, value);
            return self.write_field(set.field, &set.value, &set.mask);
        }
        let mask = u128::MAX >> (128 - dst.len);
        self.write_number(dst.field, (value.to_u128() & mask) << dst.offset, mask << dst.offset);
    }

    /// Does nothing if the packet lacks the field.
    pub(super) fn write_field(&mut self, field: Field, value: &Value, mask: &Value) {
        let Field::TunMetadata(index) = field else {
            return self.write_number(field, value.to_u128(), mask.to_u128());
        };
        if let Some(option) = self.at.bridge.tables.flows.tlv.field(index) {
            self.flow.write_option(option, value, mask);
        }
    }

    pub(super) fn delete_field(&mut self, field: Field) {
        if let Some(option) =
            field.index().and_then(|index| self.at.bridge.tables.flows.tlv.field(index))
        {
            self.flow.delete_option(option);
        }
    }

    pub(super) fn copy(&mut self, src: Subfield, dst: Subfield) {
        if self.holds(src.field.prerequisite()) && self.holds(dst.field.prerequisite()) {
            let value = self.read_subfield(src);
            self.write_subfield(dst, &value);
        }
    }

    pub(super) fn push(&mut self, src: Subfield) -> Step {
        if self.stack.len() >= MAX_STACK_ENTRIES {
            return Err(Halt::Limit(Limit::STACK));
        }
        let value = self.read_subfield(src);
        self.stack.push(value);
        Ok(())
    }

    pub(super) fn pop(&mut self, dst: Subfield) {
        if let Some(value) = self.stack.pop() {
            self.write_subfield(dst, &value);
        }
    }

    pub(super) fn set_transport_port(&mut self, which: Bits, port: u16) {
        let transports = [Prerequisite::Tcp, Prerequisite::Udp, Prerequisite::Sctp];
        if transports.into_iter().any(|transport| self.holds(transport)) {
            self.flow.write(which, port.into());
        }
    }

    fn write_number(&mut self, field: Field, value: u128, mask: u128) {
        let Some(bits) = field.bits().filter(|_| self.holds(field.prerequisite())) else { return };
        let (short, short_mask) = (value as u16, (mask & bits.ones()) as u16);
        match field {
            Field::InPort => {
                let number = self.flow.in_port().to_u16() & !short_mask | short & short_mask;
                self.flow.write(layout::IN_PORT, OfPort::from_u16(number).0.into());
            }
            Field::VlanTci | Field::VlanVid => self.write_tci(short, short_mask),
            Field::DlVlan if short == u16::MAX => self.write_tci(0, u16::MAX),
            Field::DlVlan => self.modify_tag(short, short_mask, true),
            Field::VlanPcp | Field::DlVlanPcp => {
                self.modify_tag(short << 13, short_mask << 13, true)
            }
            _ => self.flow.write_masked(bits, value, mask & field.own_bits()),
        }
    }
}
