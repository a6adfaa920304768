//! Actions that set a field to a constant.

use std::fmt;

use vswitch_packet::key::VLAN_PRESENT;

use super::{
    Action,
    code::{Code::*, *},
};
use crate::{
    Error, ErrorCode, Field, Reader, Result, Subfield, Value, Version,
    error::ensure,
    field::Entry,
    text::{Commas, Names, Parsed, Span},
    wire::BufMut,
};

/// Sets the bits of `field` that are in `mask`, if the packet meets the field's prerequisite.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SetField {
    pub field: Field,
    /// As long as the field (or, once fitted, its option), and within `mask`.
    pub value: Value,
    pub mask: Value,
    pub spelling: Spelling,
}

/// Which of the actions that set a field was used. It makes no difference to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spelling {
    SetField,
    Load,
    /// Nicira's form of `set_field` with a mask.
    Load2,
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
        let Entry { field, value, mask } = Entry::partial(dst, bits);
        Self { field, value, mask, spelling: Spelling::Load }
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

/// The actions that set one field: keyword, field, code in OpenFlow 1.0 and code after it.
const DEDICATED: [(&str, Field, Option<Code>, Option<Code>); 13] = [
    ("mod_dl_src", Field::EthSrc, Some(Of10(4)), Some(Of(3))),
    ("mod_dl_dst", Field::EthDst, Some(Of10(5)), Some(Of(4))),
    ("mod_nw_src", Field::Ipv4Src, Some(Of10(6)), Some(Of(5))),
    ("mod_nw_dst", Field::Ipv4Dst, Some(Of10(7)), Some(Of(6))),
    ("mod_nw_tos", Field::IpTos, Some(Of10(8)), Some(Of(7))),
    ("mod_nw_ecn", Field::IpEcn, None, Some(Of(8))),
    ("mod_nw_ttl", Field::IpTtl, None, Some(Of(23))),
    ("set_nw_ttl", Field::IpTtl, None, Some(Of(23))),
    ("set_mpls_label", Field::MplsLabel, Some(Nx(30)), Some(Of(13))),
    ("set_mpls_tc", Field::MplsTc, Some(Nx(31)), Some(Of(14))),
    ("set_mpls_ttl", Field::MplsTtl, Some(Nx(25)), Some(Of(15))),
    ("set_tunnel", Field::TunId, Some(NX_SET_TUNNEL), None),
    ("set_tunnel64", Field::TunId, Some(NX_SET_TUNNEL64), None),
];

pub fn dedicated_names() -> impl Iterator<Item = &'static str> {
    DEDICATED.into_iter().map(|row| row.0)
}

impl SetField {
    fn from_entry(Entry { field, value, mask }: Entry, spelling: Spelling) -> Self {
        Self { field, value, mask, spelling }
    }

    fn entry(&self) -> Entry {
        Entry { field: self.field, value: self.value.clone(), mask: self.mask.clone() }
    }

    /// `wide`: it was `set_tunnel64`, as it must be for an id above 32 bits.
    fn dedicated(field: Field, value: u128, wide: bool) -> Self {
        let wide = wide || field == Field::TunId && value > u32::MAX.into();
        let spelling = if wide { Spelling::SetTunnel64 } else { Spelling::Dedicated };
        Self { spelling, ..Self::new(field, value) }
    }

    /// The row of [`DEDICATED`] for the field.
    fn row(&self) -> Option<(&'static str, Field, Option<Code>, Option<Code>)> {
        let wide = self.spelling == Spelling::SetTunnel64;
        DEDICATED.into_iter().filter(|row| row.1 == self.field).nth(wide.into())
    }

    /// The runs of at most 64 bits that `load` actions would write, with their values.
    fn loads(&self) -> impl Iterator<Item = (Subfield, Value)> {
        let (width, mut next) = (self.field.width(), 0);
        std::iter::from_fn(move || {
            let offset = (next..width).find(|&bit| self.mask.bit(bit.into()))?;
            let len = (offset..width).take(64).take_while(|&bit| self.mask.bit(bit.into())).count();
            next = offset + len as u16;
            let dst = Subfield { field: self.field, offset, len: len as u16 };
            Some((dst, self.value.extract(offset.into(), len)))
        })
    }

    pub(super) fn validate(&self) -> Result<()> {
        let (value, mask) = (self.value.to_u128(), self.mask.to_u128());
        match self.spelling {
            Spelling::SetField => {
                let untags =
                    self.field == Field::VlanVid && mask & !value & u128::from(VLAN_PRESENT) != 0;
                ensure!(!untags, OFPBAC_BAD_SET_ARGUMENT, "vlan_vid must be the id plus 4096");
                let wide_port = self.field == Field::InPortOxm;
                ensure!(!wide_port, OFPBAC_BAD_SET_ARGUMENT, "set in_port, not in_port_oxm");
            }
            Spelling::Dedicated => {
                let fits = self.entry().check_value().is_ok();
                ensure!(fits, OFPBAC_BAD_ARGUMENT, "{value} is not valid for {}", self.field);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn encode(&self, version: Version, out: &mut Vec<u8>) {
        let loaded = matches!(self.spelling, Spelling::Load | Spelling::Load2);
        let whole = self.mask.is_ones() || self.field.own_bits() & !self.mask.to_u128() == 0;
        if version < Version::V12 && whole && !loaded {
            return if version == Version::V10 {
                self.encode_of10(out)
            } else {
                self.encode_of11(out)
            };
        }
        if version < Version::V15 && (loaded || !self.mask.is_ones()) {
            return self.encode_loads(out);
        }
        let entry = match (self.spelling, self.field, self.row()) {
            (Spelling::Dedicated, Field::IpTtl | Field::MplsTtl, Some((.., Some(code)))) => {
                return code.put_value(out, &self.value);
            }
            (Spelling::Dedicated, Field::IpTos, _) => {
                Entry::number(Field::IpDscp, self.value.to_u128() >> 2)
            }
            // Only `load` may name the 32-bit port.
            (_, Field::InPortOxm, _) if self.mask.is_ones() => {
                Entry::number(Field::InPort, self.value.to_u128())
            }
            _ => self.entry(),
        };
        SET_FIELD.put(out, |out| entry.encode(version, out));
    }

    fn encode_loads(&self, out: &mut Vec<u8>) {
        if self.spelling == Spelling::Load2 || self.field.is_option() {
            return NX_REG_LOAD2.put(out, |out| self.entry().encode(Version::V10, out));
        }
        for (dst, bits) in self.loads() {
            NX_REG_LOAD.put(out, |out| {
                dst.encode_packed(out);
                out.put_slice(&bits.resized(8));
            });
        }
    }

    /// Sets a whole field, with a standard action if OpenFlow 1.0 has one.
    fn encode_of10(&self, out: &mut Vec<u8>) {
        let number = self.value.to_u128() as u16;
        let vid =
            |out: &mut Vec<u8>| OF10_SET_VLAN_VID.put_value(out, &(number & 0xfff).to_be_bytes());
        match (self.field, self.row().and_then(|row| row.2)) {
            (Field::VlanTci, _) if number & VLAN_PRESENT == 0 => {
                OF10_STRIP_VLAN.put_value(out, &[])
            }
            (Field::VlanTci, _) => {
                vid(out);
                OF10_SET_VLAN_PCP.put_value(out, &[(number >> 13) as u8]);
            }
            (Field::VlanVid, _) => vid(out),
            (Field::VlanPcp, _) => OF10_SET_VLAN_PCP.put_value(out, &self.value),
            (Field::IpDscp, _) => Self::new(Field::IpTos, (number << 2).into()).encode_of10(out),
            (Field::TcpSrc | Field::UdpSrc, _) => OF10_SET_TP_SRC.put_value(out, &self.value),
            (Field::TcpDst | Field::UdpDst, _) => OF10_SET_TP_DST.put_value(out, &self.value),
            (_, Some(code)) if matches!(code, Of10(_)) || self.spelling != Spelling::SetField => {
                code.put_value(out, &self.value.resized(value_len(code, self.field)));
            }
            _ => self.encode_loads(out),
        }
    }

    /// The same for OpenFlow 1.1.
    fn encode_of11(&self, out: &mut Vec<u8>) {
        let number = self.value.to_u128() as u16;
        let is_dedicated = self.spelling != Spelling::SetField;
        match (self.field, self.row().and_then(|row| row.3.or(row.2))) {
            (Field::VlanVid, _) => SET_VLAN_VID.put_value(out, &(number & 0xfff).to_be_bytes()),
            (Field::VlanPcp, _) => SET_VLAN_PCP.put_value(out, &self.value),
            (Field::IpDscp, _) => Self::new(Field::IpTos, (number << 2).into()).encode_of11(out),
            (Field::TcpSrc | Field::UdpSrc, _) => SET_TP_SRC.put_value(out, &self.value),
            (Field::TcpDst | Field::UdpDst, _) => SET_TP_DST.put_value(out, &self.value),
            (_, Some(code)) if matches!(code, Of(3..=8)) || is_dedicated => {
                code.put_value(out, &self.value.resized(value_len(code, self.field)));
            }
            _ => self.encode_loads(out),
        }
    }

    pub(super) fn decode_entry(code: Code, version: Version, body: &mut Reader) -> Result<Self> {
        let entry = Entry::decode(body).map_err(as_action_error)?;
        entry.check_value().map_err(as_action_error)?;
        body.zeros(body.len(), ErrorCode::OFPBAC_BAD_SET_ARGUMENT)?;
        if code == NX_REG_LOAD2 {
            return Ok(Self::from_entry(entry, Spelling::Load2));
        }
        let allowed = entry.is_exact() || version >= Version::V15;
        ensure!(allowed, OFPBAC_BAD_SET_MASK, "set_field takes a mask only from OpenFlow 1.5 on");
        Ok(Self::from_entry(entry, Spelling::SetField))
    }

    pub(super) fn decode_load(body: &mut Reader) -> Result<Self> {
        let place = body.u16()?;
        let (dst, bits) =
            (Subfield::decode_packed(body, place)?, Value::from_bytes(body.bytes(8)?));
        ensure!(bits.width() <= dst.len.into(), OFPBAC_BAD_ARGUMENT, "{bits} does not fit {dst}");
        Ok(Self::load(dst, &bits))
    }

    /// Decodes an action of [`DEDICATED`]. It is tried last, so any other code is unsupported.
    pub(super) fn decode_dedicated(code: Code, body: &mut Reader) -> Result<Self> {
        let row = DEDICATED.into_iter().find(|row| [row.2, row.3].contains(&Some(code)));
        let (_, field, ..) = row.ok_or_else(|| code.unsupported())?;
        let value = code.value(body, value_len(code, field))?;
        Ok(Self::dedicated(field, value.to_u128(), code == NX_SET_TUNNEL64))
    }

    pub(super) fn parse(text: Span, names: &Names) -> Parsed<Self> {
        let (value, name) = text.split_arrow("VALUE->FIELD")?;
        let dst = Subfield::parse(name)?;
        if dst != dst.field.whole() {
            return Err(name.error("set_field takes a whole field; give a mask, or use load"));
        }
        Ok(Self::from_entry(dst.field.parse_with_any_mask(value, names)?, Spelling::SetField))
    }

    pub(super) fn parse_load(text: Span) -> Parsed<Self> {
        let (value, dst) = text.split_arrow("VALUE->FIELD[FIRST..LAST]")?;
        let dst = Subfield::parse(dst)?;
        Ok(Self::load(dst, &Value::parse(value, dst.len.into())?))
    }

    /// `None` if `key` is not the keyword of such an action.
    pub(super) fn parse_dedicated(key: Span, text: Span, names: &Names) -> Option<Parsed<Self>> {
        let (_, field, code, _) = DEDICATED.into_iter().find(|row| key.is(row.0))?;
        Some(field.parse_value(text, names).and_then(|entry| {
            let set = Self::dedicated(field, entry.value.to_u128(), code == Some(NX_SET_TUNNEL64));
            if entry.is_exact() { Ok(set) } else { Err(text.expected("a value without a mask")) }
        }))
    }

    pub(super) fn write(&self, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = self.entry();
        let value = entry.display(names);
        match (self.spelling, self.row()) {
            (Spelling::Load, _) => {
                let list = &mut Commas::new(out);
                self.loads()
                    .try_for_each(|(dst, bits)| list.item(format_args!("load:{bits}->{dst}")))
            }
            (Spelling::Dedicated | Spelling::SetTunnel64, Some((name, ..))) => {
                if name.contains("mpls") {
                    write!(out, "{name}({value})")
                } else {
                    write!(out, "{name}:{value}")
                }
            }
            _ => write!(out, "set_field:{value}->{}", self.field),
        }
    }
}

fn value_len(code: Code, field: Field) -> usize {
    if code == NX_SET_TUNNEL { 4 } else { field.bytes() }
}

/// An entry is read alike in matches and in `set_field`, but its faults have different codes.
fn as_action_error(error: Error) -> Error {
    let code = match error.code {
        ErrorCode::OFPBMC_BAD_FIELD => ErrorCode::OFPBAC_BAD_SET_TYPE,
        ErrorCode::OFPBMC_BAD_LEN => ErrorCode::OFPBAC_BAD_SET_LEN,
        ErrorCode::OFPBMC_BAD_VALUE => ErrorCode::OFPBAC_BAD_SET_ARGUMENT,
        code => code,
    };
    Error { code, ..error }
}
