//! OpenFlow 1.1's fixed match.

use vswitch_packet::key;

use super::{Match, PRESENT, UNTAGGED};
use crate::error::ensure;
use crate::field::Entry;
use crate::wire::BufMut;
use crate::{ErrorCode, Field, Prerequisite, Reader, Result, Value};

const LEN: usize = 88;
const WILDCARDS_AT: usize = 8;
/// The VLAN id that matches any frame with a tag.
const ANY_VLAN: u128 = 0xfffe;

/// How a field of the structure is left open.
#[derive(Clone, Copy)]
enum Wildcard {
    /// By this one of the wildcard bits.
    Bit(u32),
    /// By the ones in a mask that follows it.
    Mask,
}

/// A field's place and length, and what it holds: the first of these whose prerequisite is met.
type Slot = (usize, usize, Wildcard, &'static [Field]);

const SLOTS: [Slot; 15] = {
    use Field::*;
    use Wildcard::{Bit, Mask};
    [
        (4, 4, Bit(0), &[InPortOxm]),
        (12, 6, Mask, &[EthSrc]),
        (24, 6, Mask, &[EthDst]),
        (36, 2, Bit(1), &[DlVlan]),
        (38, 1, Bit(2), &[VlanPcp]),
        (40, 2, Bit(3), &[EthType]),
        (42, 1, Bit(4), &[IpTos]),
        (43, 1, Bit(5), &[IpProto, ArpOp]),
        (44, 4, Mask, &[Ipv4Src, ArpSpa]),
        (52, 4, Mask, &[Ipv4Dst, ArpTpa]),
        (60, 2, Bit(6), &[TcpSrc, UdpSrc, SctpSrc, IcmpType]),
        (62, 2, Bit(7), &[TcpDst, UdpDst, SctpDst, IcmpCode]),
        (64, 4, Bit(8), &[MplsLabel]),
        (68, 1, Bit(9), &[MplsTc]),
        (72, 8, Mask, &[Metadata]),
    ]
};

impl Match {
    /// Writes as much of the match as the structure can hold.
    pub fn encode_of11(&self, out: &mut Vec<u8>) {
        let (mut bytes, mut wildcards) = ([0; LEN], 0u32);
        let mut put = |at: usize, len, value| {
            bytes[at..][..len].copy_from_slice(&Value::from_u128(value, len))
        };
        for (at, len, wildcard, fields) in SLOTS {
            let (value, mask) =
                self.held_field(fields).map_or((0, 0), |field| self.of11_value(field));
            put(at, len, value);
            match wildcard {
                Wildcard::Bit(bit) => wildcards |= u32::from(mask == 0) << bit,
                Wildcard::Mask => put(at + len, len, !mask),
            }
        }
        put(2, 2, LEN as u128);
        put(WILDCARDS_AT, 4, wildcards.into());
        out.put_slice(&bytes);
    }

    /// Fields whose prerequisites are not met are ignored, as OpenFlow 1.1 requires.
    pub fn decode_of11(body: &mut Reader) -> Result<Self> {
        let bytes = body.take(LEN, ErrorCode::OFPBMC_BAD_LEN)?.rest();
        let number = |at: usize, len| Value::from_bytes(&bytes[at..][..len]).to_u128();
        ensure!(number(2, 2) == LEN as u128, OFPBMC_BAD_LEN, "a standard match has {LEN} bytes");
        let mut pattern = Self::default();
        for (at, len, wildcard, fields) in SLOTS {
            let (Some(field), value) = (pattern.held_field(fields), number(at, len)) else {
                continue;
            };
            match wildcard {
                Wildcard::Mask => pattern.set_number(field, value, !number(at + len, len)),
                Wildcard::Bit(bit) if number(WILDCARDS_AT, 4) >> bit & 1 != 0 => {}
                Wildcard::Bit(_) if (field, value) == (Field::DlVlan, ANY_VLAN) => {
                    pattern.set(key::VLAN_TCI, PRESENT, PRESENT);
                }
                Wildcard::Bit(_) => {
                    Entry::exact(field, Value::from_u128(value, len)).check_value()?;
                    pattern.set_number(field, value, u128::MAX);
                }
            }
        }
        Ok(pattern)
    }

    /// Whether [`Self::encode_of11`] loses nothing.
    pub fn fits_of11(&self) -> bool {
        let mut bytes = Vec::new();
        self.encode_of11(&mut bytes);
        Self::decode_of11(&mut Reader::new(&bytes, ErrorCode::OFPBMC_BAD_LEN)).as_ref() == Ok(self)
    }

    /// The structure knows nothing of IPv6.
    fn held_field(&self, fields: &[Field]) -> Option<Field> {
        let is_of_ip = |needs| {
            matches!(
                needs,
                Prerequisite::Ip | Prerequisite::Tcp | Prerequisite::Udp | Prerequisite::Sctp
            )
        };
        let is_met =
            |needs| self.implies(needs) && (!is_of_ip(needs) || self.implies(Prerequisite::Ipv4));
        fields.iter().copied().find(|field| is_met(field.prerequisite()))
    }

    fn of11_value(&self, field: Field) -> (u128, u128) {
        let (value, mask) = field.bits().map_or((0, 0), |bits| self.get(bits));
        let (value, mask) = (value & field.own_bits(), mask & field.own_bits());
        match (field, self.get(key::VLAN_TCI).1) {
            (Field::DlVlan, tag_mask)
                if tag_mask & PRESENT != 0 && !self.implies(Prerequisite::Vlan) =>
            {
                (UNTAGGED, u128::MAX)
            }
            (Field::DlVlan, 1..) if mask == 0 => (ANY_VLAN, u128::MAX),
            _ => (value, mask),
        }
    }
}
