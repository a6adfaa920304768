//! Actions that put into a field what is known only when they run.

use super::{Action, code::*};
use crate::{
    Field, Put, Reader, Result, Subfield, Version,
    text::{Parsed, Span},
    wire::BufMut,
};

pub fn encode_move(src: Subfield, dst: Subfield, onf: bool, version: Version, out: &mut Vec<u8>) {
    let (code, ids) = match version {
        Version::V15 => (COPY_FIELD, version),
        Version::V13 | Version::V14 if onf => (ONF_COPY_FIELD, version),
        _ => (NX_REG_MOVE, Version::V10),
    };
    let (before, after) = move_padding(code);
    code.put(out, |out| {
        out.put_zeros(before);
        [src.len, src.offset, dst.offset].into_iter().for_each(|number| out.put_u16(number));
        out.put_zeros(after);
        src.field.encode_id(ids, false, out);
        dst.field.encode_id(ids, false, out);
    });
}

pub fn decode_move(code: Code, body: &mut Reader) -> Result<Action> {
    let (before, after) = move_padding(code);
    body.skip(before)?;
    let (len, src_offset, dst_offset) = (body.u16()?, body.u16()?, body.u16()?);
    body.skip(after)?;
    let src = Subfield::decode(body, src_offset, len)?;
    let dst = Subfield::decode(body, dst_offset, len)?;
    zero_tail(body)?;
    Ok(Action::Move { src, dst, onf: code == ONF_COPY_FIELD })
}

/// The bytes before and after the length and offsets, in which alone the three forms differ.
fn move_padding(code: Code) -> (usize, usize) {
    match code {
        COPY_FIELD => (0, 2),
        ONF_COPY_FIELD => (2, 2),
        _ => (0, 0),
    }
}

pub fn parse_move(text: Span) -> Parsed<Action> {
    let (src, dst) = text.split_arrow("SOURCE->DESTINATION")?;
    Ok(Action::Move { src: Subfield::parse(src)?, dst: Subfield::parse(dst)?, onf: false })
}

pub fn encode_stack(code: Code, bits: Subfield, out: &mut Vec<u8>) {
    code.put_fixed(out, |out| {
        out.put_u16(bits.offset);
        bits.encode_field(out);
        out.put_u16(bits.len);
    });
}

pub fn decode_stack(body: &mut Reader) -> Result<Subfield> {
    let (offset, (field, _), len) = (body.u16()?, Field::decode_id(body)?, body.u16()?);
    zero_tail(body)?;
    Subfield::new(field, offset, len)
}

pub fn encode_check_larger(len: u16, dst: Subfield, out: &mut Vec<u8>) {
    NX_CHECK_PKT_LARGER.put_fixed(out, |out| {
        out.put_u16(len);
        out.put_u16(dst.offset);
        dst.encode_field(out);
    });
}

pub fn decode_check_larger(body: &mut Reader) -> Result<Action> {
    let (len, offset) = (body.u16()?, body.u16()?);
    let dst = Subfield::decode(body, offset, 1)?;
    zero_tail(body)?;
    Ok(Action::CheckPktLarger { len, dst })
}

pub fn parse_check_larger(text: Span) -> Parsed<Action> {
    let (len, dst) = text.split_once(")->").ok_or_else(|| text.expected("(LENGTH)->FIELD[BIT]"))?;
    Ok(Action::CheckPktLarger { len: len.number()?, dst: Subfield::parse(dst)? })
}
