//! The commands for meters.

use std::io::Write;

use anyhow::Result;
use vswitch_openflow::MeterId;
use vswitch_openflow::Version::{V13, V14, V15};
use vswitch_openflow::message::{Meter, MeterMod, Request, text};

use super::connection::Connection;
use super::dump::Answer;
use super::input::parse_nameless;
use super::switch::Switch;

pub fn put(switch: &Switch, meter: &str, command: fn(Meter) -> MeterMod) -> Result<()> {
    let meter = parse_nameless(meter, text::parse_meter)?;
    connect(switch)?.order([Request::MeterMod(command(meter))])
}

pub fn delete(switch: &Switch, id: &str) -> Result<()> {
    let id = parse_nameless(id, text::parse_meter_id)?;
    connect(switch)?.order([Request::MeterMod(MeterMod::Delete(id))])
}

pub fn dump(
    switch: &Switch,
    id: &str,
    request: fn(Option<MeterId>) -> Request,
    out: &mut impl Write,
) -> Result<()> {
    let request = request(parse_nameless(id, text::parse_meter_id)?);
    Answer::get(&mut connect(switch)?, &request)?.report(switch, None, out)
}

fn connect(switch: &Switch) -> Result<Connection> {
    switch.connect_in(&[V13, V14, V15])
}
