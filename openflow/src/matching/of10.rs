//! OpenFlow 1.0's fixed match of twelve fields.

use vswitch_packet::{Bits, key};

use super::{Match, PRESENT, UNTAGGED};
use crate::{ErrorCode, Field, Prerequisite, Reader, Result, Value, wire::BufMut};

const LEN: usize = 40;

/// One field of the structure.
struct Slot {
    at: usize,
    bytes: usize,
    /// Its place among the wildcards: one bit, or for an address six that count ignored bits.
    wildcard: u32,
    /// What it holds: the first of these whose prerequisite is met.
    fields: &'static [Field],
}

const fn slot(at: usize, bytes: usize, wildcard: u32, fields: &'static [Field]) -> Slot {
    Slot { at, bytes, wildcard, fields }
}

const SLOTS: [Slot; 12] = {
    use Field::*;
    [
        slot(4, 2, 0, &[InPort]),
        slot(6, 6, 2, &[EthSrc]),
        slot(12, 6, 3, &[EthDst]),
        // Before the VLAN id, so that "untagged" overrides a priority.
        slot(20, 1, 20, &[DlVlanPcp]),
        slot(18, 2, 1, &[DlVlan]),
        slot(22, 2, 4, &[EthType]),
        slot(24, 1, 21, &[IpTos]),
        slot(25, 1, 5, &[IpProto, ArpOp]),
        slot(28, 4, 8, &[Ipv4Src, ArpSpa]),
        slot(32, 4, 14, &[Ipv4Dst, ArpTpa]),
        slot(36, 2, 6, &[TcpSrc, UdpSrc, SctpSrc, IcmpType, Icmpv6Type]),
        slot(38, 2, 7, &[TcpDst, UdpDst, SctpDst, IcmpCode, Icmpv6Code]),
    ]
};

impl Slot {
    fn is_address(&self) -> bool {
        self.bytes == 4
    }

    fn field(&self, pattern: &Match) -> Option<(Field, Bits)> {
        let field = *self.fields.iter().find(|field| pattern.implies(field.prerequisite()))?;
        Some((field, field.bits()?))
    }

    fn get(&self, pattern: &Match) -> (u128, u128) {
        let Some((field, bits)) = self.field(pattern) else { return (0, 0) };
        let untagged =
            pattern.get(key::VLAN_TCI).1 & PRESENT != 0 && !pattern.implies(Prerequisite::Vlan);
        let (value, mask) = pattern.get(bits);
        match field {
            Field::DlVlan if untagged => (UNTAGGED, u128::MAX),
            Field::DlVlanPcp if untagged => (0, u128::MAX),
            _ => (value & field.own_bits(), mask & field.own_bits()),
        }
    }
}

impl Match {
    /// Writes as much of the match as the structure can hold.
    pub fn encode_of10(&self, out: &mut Vec<u8>) {
        let (mut bytes, mut wildcards) = ([0; LEN], 0);
        for slot in &SLOTS {
            let (value, mask) = slot.get(self);
            let ignored =
                if slot.is_address() { (mask as u32).trailing_zeros() } else { (mask == 0).into() };
            wildcards |= ignored << slot.wildcard;
            bytes[slot.at..][..slot.bytes].copy_from_slice(&Value::from_u128(value, slot.bytes));
        }
        out.put_u32(wildcards);
        out.put_slice(&bytes[4..]);
    }

    /// Fields whose prerequisites are not met are ignored, as OpenFlow 1.0 requires.
    pub fn decode_of10(body: &mut Reader) -> Result<Self> {
        let bytes: [u8; LEN] = body.array()?;
        let wildcards = Value::from_bytes(&bytes[..4]).to_u128() as u32;
        let mut pattern = Self::default();
        for slot in &SLOTS {
            let mask = match wildcards >> slot.wildcard {
                ignored if slot.is_address() => u32::MAX.unbounded_shl(ignored & 0x3f).into(),
                ignored if ignored & 1 != 0 => 0,
                _ => u128::MAX,
            };
            if let Some((field, _)) = slot.field(&pattern) {
                let value = Value::from_bytes(&bytes[slot.at..][..slot.bytes]);
                pattern.set_number(field, value.to_u128(), mask);
            }
        }
        Ok(pattern)
    }

    /// Whether [`Self::encode_of10`] loses nothing, to a switch for which IP means IPv4.
    pub fn fits_of10(&self) -> bool {
        let of_ipv6 = |bits| self.implies(Prerequisite::Ipv6) && self.get(bits).1 != 0;
        if of_ipv6(key::IP_PROTO) || of_ipv6(key::IP_TOS) {
            return false;
        }
        let mut bytes = Vec::new();
        self.encode_of10(&mut bytes);
        Self::decode_of10(&mut Reader::new(&bytes, ErrorCode::OFPBMC_BAD_LEN)).as_ref() == Ok(self)
    }
}
