//! Actions that send the packet to a port.

use super::{Action, code::*};
use crate::{
    Field, OfPort, Put, Reader, Result, Subfield, Version,
    error::ensure,
    text::{Names, Pair, Parsed, Span},
    wire::BufMut,
};

/// Checks that a packet can be sent to `port`.
pub fn check_port(port: OfPort) -> Result<()> {
    let valid = !port.is_reserved() || (OfPort::IN_PORT..=OfPort::LOCAL).contains(&port);
    ensure!(valid, OFPBAC_BAD_OUT_PORT, "cannot output to {}", Names::default().show_port(port));
    Ok(())
}

/// Checks that `port` stands for one device.
pub fn check_single_port(port: OfPort) -> Result<()> {
    let valid = !port.is_reserved() || [OfPort::IN_PORT, OfPort::LOCAL].contains(&port);
    ensure!(valid, OFPBAC_BAD_OUT_PORT, "{} is not one port", Names::default().show_port(port));
    Ok(())
}

pub fn encode(port: OfPort, max_len: u16, version: Version, out: &mut Vec<u8>) {
    OF10_OUTPUT.or(OUTPUT, version).put(out, |out| {
        out.put_uint(port.0.into(), if version == Version::V10 { 2 } else { 4 });
        out.put_u16(max_len);
    });
}

pub fn decode(body: &mut Reader) -> Result<Action> {
    Ok(Action::Output { port: OfPort(body.u32()?), max_len: body.u16()? })
}

/// A port, a subfield, or `port=PORT,max_len=BYTES`.
pub fn parse(text: Span, names: &Names) -> Parsed<Action> {
    let port = names.port(text);
    if port.is_err() && text.contains('=') {
        return parse_truncated(text, names);
    }
    if port.is_err() && (text.contains('[') || Field::from_name(&text).is_some()) {
        return Ok(Action::OutputField { src: Subfield::parse(text)?, max_len: u16::MAX });
    }
    port.map(Action::output)
}

fn parse_truncated(text: Span, names: &Names) -> Parsed<Action> {
    let (mut port, mut max_len) = (None, None);
    for Pair { key, value } in text.pairs() {
        match key.to_ascii_lowercase().as_str() {
            "port" => port = Some(names.port(value)?),
            "max_len" => max_len = Some(value.number()?),
            _ => return Err(key.unknown("argument", ["port", "max_len"])),
        }
    }
    let (port, max_len) = port.zip(max_len).ok_or_else(|| text.expected("a port and a max_len"))?;
    Ok(Action::OutputTruncated { port, max_len })
}

pub fn encode_by_field(src: Subfield, max_len: u16, out: &mut Vec<u8>) {
    if src.has_short_header() {
        return NX_OUTPUT_REG.put_fixed(out, |out| {
            src.encode_packed(out);
            out.put_u16(max_len);
        });
    }
    NX_OUTPUT_REG2.put_fixed(out, |out| {
        out.put_u16(src.packed());
        out.put_u16(max_len);
        src.encode_field(out);
    });
}

pub fn decode_by_field(code: Code, body: &mut Reader) -> Result<Action> {
    let place = body.u16()?;
    let action = if code == NX_OUTPUT_REG {
        Action::OutputField { src: Subfield::decode_packed(body, place)?, max_len: body.u16()? }
    } else {
        Action::OutputField { max_len: body.u16()?, src: Subfield::decode_packed(body, place)? }
    };
    zero_tail(body).map(|()| action)
}

/// Only OpenFlow 1.0 has this action.
pub fn encode_enqueue(port: OfPort, queue: u32, out: &mut Vec<u8>) {
    OF10_ENQUEUE.put(out, |out| {
        out.put_u16(port.to_u16());
        out.put_zeros(6);
        out.put_u32(queue);
    });
}

pub fn decode_enqueue(body: &mut Reader) -> Result<Action> {
    let port = port16(body)?;
    body.skip(6)?;
    Ok(Action::Enqueue { port, queue: body.u32()? })
}

/// `PORT:QUEUE` or `PORT,QUEUE`.
pub fn parse_enqueue(text: Span, names: &Names) -> Parsed<Action> {
    let at = text.rfind([':', ',']).ok_or_else(|| text.expected("PORT:QUEUE"))?;
    let (port, queue) = (text.slice(..at).trim(), text.slice(at + 1..).trim());
    Ok(Action::Enqueue { port: names.port(port)?, queue: queue.number()? })
}
