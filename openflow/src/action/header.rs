//! Changes to headers that `set_field` cannot say in every case.

use vswitch_packet::key::{VLAN_PRESENT, eth_type};

use super::{Action, SetField, code::*};
use crate::{
    ErrorCode, Field, Put, Reader, Result, Version,
    text::{Parsed, Span},
    wire::BufMut,
};

pub fn encode_port(
    code: Code,
    port: u16,
    field: Option<Field>,
    version: Version,
    out: &mut Vec<u8>,
) {
    match field {
        Some(field) if version > Version::V11 => {
            SetField::new(field, port.into()).encode(version, out)
        }
        _ => code.put_value(out, &port.to_be_bytes()),
    }
}

pub fn encode_vid(vid: u16, push: bool, version: Version, out: &mut Vec<u8>) {
    encode_tag(SetField::new(Field::VlanVid, (vid | VLAN_PRESENT).into()), push, version, out);
}

pub fn encode_pcp(pcp: u8, push: bool, version: Version, out: &mut Vec<u8>) {
    encode_tag(SetField::new(Field::VlanPcp, pcp.into()), push, version, out);
}

/// After OpenFlow 1.0, a tag must be pushed before it is set.
fn encode_tag(set: SetField, push: bool, version: Version, out: &mut Vec<u8>) {
    if push && version > Version::V10 {
        PUSH_VLAN.put_value(out, &eth_type::VLAN.to_be_bytes());
    }
    set.encode(version, out);
}

pub fn parse_vid(text: Span, push: bool) -> Parsed<Action> {
    Ok(Action::ModVlanVid { vid: text.number()?, push, tagged: false })
}

pub fn parse_pcp(text: Span, push: bool) -> Parsed<Action> {
    Ok(Action::ModVlanPcp { pcp: text.number()?, push, tagged: false })
}

pub fn parse_push_pbb(text: Span) -> Parsed<Action> {
    let is_pbb = text.is_empty() || text.number::<u16>()? == eth_type::PBB;
    is_pbb.then_some(Action::PushPbb).ok_or_else(|| text.expected("0x88e7"))
}

pub fn encode_dec_ttl(ids: &[u16], version: Version, out: &mut Vec<u8>) {
    if ids.is_empty() {
        return NX_DEC_TTL.or(DEC_NW_TTL, version).put_value(out, &[]);
    }
    NX_DEC_TTL_IDS.put(out, |out| {
        out.put_u16(ids.len() as u16);
        out.put_zeros(4);
        ids.iter().for_each(|&id| out.put_u16(id));
    });
}

pub fn decode_dec_ttl(body: &mut Reader) -> Result<Action> {
    let count = body.u16()?;
    body.zeros(4, ErrorCode::NXBRC_MUST_BE_ZERO)?;
    (0..count).map(|_| body.u16()).collect::<Result<_>>().map(Action::DecTtl)
}

pub fn parse_dec_ttl(text: Span) -> Parsed<Action> {
    let ids = text.split(',').filter(|id| !id.is_empty()).map(Span::number);
    ids.collect::<Parsed<_>>().map(Action::DecTtl)
}
