//! The action that tracks connections.
//!
//! `ct` holds other actions. The caller, which knows every action, passes in how to read and write
//! those.

use std::fmt;

use super::{Action, Nat, code::*, pipeline::optional_table};
use crate::{
    ErrorCode, Put, Reader, Result, Subfield, TableId,
    error::ensure,
    text::{Names, Pair, Parsed, Span, call},
    wire::BufMut,
};

pub const FTP: u16 = 21;
pub const TFTP: u16 = 69;
const GATEWAYS: [(&str, u16); 2] = [("ftp", FTP), ("tftp", TFTP)];

const COMMIT: u16 = 1;
const FORCE: u16 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ct {
    pub commit: bool,
    pub force: bool,
    pub zone: Zone,
    /// Where a tracked copy of the packet goes on.
    pub table: Option<TableId>,
    /// The well-known port of an application-level gateway (21 or 69), or 0.
    pub alg: u16,
    /// [`Action::Nat`], and actions that write `ct_mark` or `ct_label`.
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    Number(u16),
    /// Sixteen bits.
    Field(Subfield),
}

impl Ct {
    pub(super) fn validate(&self) -> Result<()> {
        if let Zone::Field(src) = self.zone {
            ensure!(src.len == 16, OFPBAC_BAD_SET_LEN, "a zone has 16 bits, unlike {src}");
            ensure!(src.has_short_header(), OFPBAC_BAD_SET_TYPE, "{src} cannot be a zone");
        }
        ensure!(self.commit || !self.force, OFPBAC_BAD_ARGUMENT, "force needs commit");
        let is_bare_nat =
            |action: &Action| matches!(action, Action::Nat(nat) if **nat == Nat::default());
        let allowed = self.commit || self.actions.iter().all(is_bare_nat);
        ensure!(allowed, OFPBAC_BAD_ARGUMENT, "exec, and nat with arguments, need commit");
        Ok(())
    }

    pub(super) fn encode(
        &self,
        out: &mut Vec<u8>,
        encode_list: impl FnOnce(&[Action], &mut Vec<u8>),
    ) {
        NX_CT.put(out, |out| {
            out.put_u16(u16::from(self.commit) * COMMIT + u16::from(self.force) * FORCE);
            match self.zone {
                Zone::Number(zone) => out.put_uint(zone.into(), 6),
                Zone::Field(src) => {
                    src.encode_field(out);
                    out.put_u16(src.packed());
                }
            }
            out.put_u8(self.table.unwrap_or(TableId::ALL).0);
            out.put_zeros(3);
            out.put_u16(self.alg);
            encode_list(&self.actions, out);
        });
    }

    pub(super) fn decode(
        body: &mut Reader,
        decode_list: impl FnOnce(&[u8]) -> Result<Vec<Action>>,
    ) -> Result<Self> {
        let flags = body.u16()?;
        ensure!(flags & !(COMMIT | FORCE) == 0, OFPBAC_BAD_ARGUMENT, "unknown ct flags {flags:#x}");
        let (mut source, zone) = (body.take(4, ErrorCode::OFPBAC_BAD_LEN)?, body.u16()?);
        let zone = match source.peek() {
            [0, 0, 0, 0] => Zone::Number(zone),
            _ => Zone::Field(Subfield::decode_packed(&mut source, zone)?),
        };
        let table = optional_table(body.u8()?);
        body.skip(3)?;
        let (alg, actions) = (body.u16()?, decode_list(body.rest())?);
        Ok(Self {
            commit: flags & COMMIT != 0,
            force: flags & FORCE != 0,
            zone,
            table,
            alg,
            actions,
        })
    }

    pub(super) fn parse(
        text: Span,
        names: &Names,
        parse_action: impl Fn(Pair) -> Parsed<Action>,
        parse_list: impl Fn(Span) -> Parsed<Vec<Action>>,
    ) -> Parsed<Self> {
        const KEYS: [&str; 7] = ["commit", "force", "table", "zone", "alg", "nat", "exec"];
        let zone = Zone::Number(0);
        let mut ct =
            Self { commit: false, force: false, zone, table: None, alg: 0, actions: vec![] };
        for pair @ Pair { key, value } in text.pairs() {
            match key.to_ascii_lowercase().as_str() {
                "commit" => ct.commit = pair.flag()?,
                "force" => ct.force = pair.flag()?,
                "table" => {
                    let table = optional_table(names.table(value)?.0);
                    ct.table = Some(table.ok_or_else(|| value.expected("a table below 255"))?);
                }
                "zone" if value.starts_with(char::is_alphabetic) => {
                    ct.zone = Zone::Field(Subfield::parse(value)?)
                }
                "zone" => ct.zone = Zone::Number(value.number()?),
                "alg" => ct.alg = value.choose("gateway", &GATEWAYS)?,
                "nat" => ct.actions.push(parse_action(pair)?),
                "exec" => ct.actions.extend(parse_list(value)?),
                _ => return Err(key.unknown("argument", KEYS)),
            }
        }
        Ok(ct)
    }

    pub(super) fn write(&self, names: &Names, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        call(out, "ct", |list| {
            list.flag("commit", self.commit)?;
            list.flag("force", self.force)?;
            list.optional("table", self.table.map(|table| names.show_table(table)))?;
            match self.zone {
                Zone::Number(zone) => list.unless("zone", zone, 0)?,
                Zone::Field(src) => list.pair("zone", src)?,
            }
            let mut exec = &self.actions[..];
            if let [nat @ Action::Nat(_), rest @ ..] = exec {
                list.item(nat.display(names))?;
                exec = rest;
            }
            if !exec.is_empty() {
                list.item(fmt::from_fn(|out| {
                    call(out, "exec", |list| {
                        exec.iter().try_for_each(|action| list.item(action.display(names)))
                    })
                }))?;
            }
            match GATEWAYS.iter().find(|gateway| gateway.1 == self.alg) {
                Some((name, _)) => list.pair("alg", name),
                None => list.unless("alg", self.alg, 0),
            }
        })
    }
}
