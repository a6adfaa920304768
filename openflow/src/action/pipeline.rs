//! Actions that steer the packet through the tables.

use std::fmt;

use super::{Action, code::*};
use crate::{
    OfPort, Reader, Result, TableId,
    error::ensure,
    text::{Names, Pair, Parsed, Span},
    wire::BufMut,
};

/// A table's number, where 255 stands for none.
pub fn optional_table(number: u8) -> Option<TableId> {
    Some(TableId(number)).filter(|&table| table != TableId::ALL)
}

pub fn encode_resubmit(port: OfPort, table: Option<TableId>, ct: bool, out: &mut Vec<u8>) {
    if ct { NX_RESUBMIT_CT } else { NX_RESUBMIT_TABLE }.put(out, |out| {
        out.put_u16(port.to_u16());
        out.put_u8(table.unwrap_or(TableId::ALL).0);
    });
}

pub fn decode_resubmit(code: Code, body: &mut Reader) -> Result<Action> {
    let port = port16(body)?;
    if code == NX_RESUBMIT {
        return Ok(Action::Resubmit { port, table: None, ct: false });
    }
    let table = optional_table(body.u8()?);
    ensure!(body.array()? == [0; 3], OFPBAC_BAD_ARGUMENT, "resubmit's padding is not zero");
    Ok(Action::Resubmit { port, table, ct: code == NX_RESUBMIT_CT })
}

pub fn parse_resubmit(text: Span, names: &Names) -> Parsed<Action> {
    let mut parts = text.split(',');
    let mut next = || parts.next().filter(|part| !part.is_empty());
    let port = next().map_or(Ok(OfPort::IN_PORT), |port| names.port(port))?;
    let table = next().map_or(Ok(TableId::ALL), |table| names.table(table))?;
    let ct = next().map_or(Ok(false), |flag| flag.choose("flag", &[("ct", true)]))?;
    if parts.next().is_some() || (port, table) == (OfPort::IN_PORT, TableId::ALL) {
        return Err(text.expected("resubmit([PORT],[TABLE][,ct]) with a port or a table"));
    }
    Ok(Action::Resubmit { port, table: optional_table(table.0), ct })
}

pub fn write_resubmit(
    port: OfPort,
    table: Option<TableId>,
    ct: bool,
    names: &Names,
    out: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let port = Some(port).filter(|&port| port != OfPort::IN_PORT).map(|port| names.show_port(port));
    if let (Some(port), None, false) = (&port, table, ct) {
        return write!(out, "resubmit:{port}");
    }
    out.write_str("resubmit(")?;
    port.map_or(Ok(()), |port| write!(out, "{port}"))?;
    out.write_str(",")?;
    table.map_or(Ok(()), |table| write!(out, "{}", names.show_table(table)))?;
    out.write_str(if ct { ",ct)" } else { ")" })
}

pub fn parse_conjunction(text: Span) -> Parsed<Action> {
    let [id, place] = text.arguments("conjunction(ID,CLAUSE/CLAUSES)")?;
    let (clause, clauses) =
        place.split_once("/").ok_or_else(|| place.expected("CLAUSE/CLAUSES"))?;
    let from_zero = clause.trim().number::<u8>()?.checked_sub(1);
    let clause = from_zero.ok_or_else(|| clause.error("clauses count from 1"))?;
    Ok(Action::Conjunction { id: id.number()?, clause, clauses: clauses.trim().number()? })
}

pub fn parse_fin_timeout(text: Span) -> Parsed<Action> {
    let mut timeouts = [0; 2];
    for Pair { key, value } in text.pairs() {
        timeouts[key.choose("timeout", &[("idle_timeout", 0), ("hard_timeout", 1)])?] =
            value.number()?;
    }
    Ok(Action::FinTimeout { idle: timeouts[0], hard: timeouts[1] })
}

pub fn parse_write_metadata(text: Span) -> Parsed<Action> {
    let (value, mask) = text.split_optional("/");
    Ok(Action::WriteMetadata {
        value: value.number()?,
        mask: mask.map_or(Ok(u64::MAX), Span::number)?,
    })
}
