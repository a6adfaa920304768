//! The commands for the map of Geneve options.

use std::io::Write;

use anyhow::Result;
use vswitch_openflow::message::{Request, TlvMapping, TlvMod, text};

use super::dump::Answer;
use super::input::parse_nameless;
use super::switch::Switch;

/// Without a `map` it clears the table.
pub fn change(
    switch: &Switch,
    map: Option<&str>,
    command: fn(Vec<TlvMapping>) -> TlvMod,
) -> Result<()> {
    let mappings = map.map(|map| parse_nameless(map, text::parse_tlv_map)).transpose()?;
    switch.connect()?.order([Request::TlvMod(mappings.map_or(TlvMod::Clear, command))])
}

pub fn dump(switch: &Switch, out: &mut impl Write) -> Result<()> {
    Answer::get(&mut switch.connect()?, &Request::TlvTable)?.report(switch, None, out)
}
