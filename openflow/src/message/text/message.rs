//! Messages on one line, for a log. What `ovs-ofctl` has no syntax for is shown as its fields.

use std::fmt::{self, Display, Formatter};

use super::meter::show_id;
use crate::message::{Change, Event, GroupMod, MeterMod, Request};
use crate::text::Names;
use crate::{Version, action};

impl Display for Request {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Change(change) => change.fmt(out),
            Self::BundleAdd(add) => write!(out, "for bundle {}: {}", add.bundle, add.change),
            Self::MeterMod(MeterMod::Add(meter)) => write!(out, "meter mod: add {meter}"),
            Self::MeterMod(MeterMod::Modify(meter)) => write!(out, "meter mod: modify {meter}"),
            Self::MeterMod(MeterMod::Delete(Some(id))) => {
                write!(out, "meter mod: delete meter={}", show_id(*id))
            }
            Self::Flows(filter) => write!(out, "flow dump: {}", filter.display(&Names::default())),
            Self::Error(error) => write!(out, "error: {error}"),
            Self::Resume(paused) => write!(out, "resume: {}", hex::encode(&paused.packet)),
            other => write!(out, "{other:?}"),
        }
    }
}

impl Display for Change {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let names = &Names::default();
        let (command, group) = match self {
            Self::Flow(flow) => {
                return write!(out, "flow mod: {} {}", flow.command.name(), flow.display(names));
            }
            Self::PacketOut(sent) => {
                write!(out, "packet-out: in_port={} ", names.show_port(sent.in_port))?;
                write!(out, "actions={} ", action::display(&sent.actions, names))?;
                return write!(out, "packet={}", hex::encode(&sent.packet));
            }
            Self::Port(port) => return write!(out, "{port:?}"),
            Self::Group(GroupMod::Add(group)) => ("add", group),
            Self::Group(GroupMod::Modify(group)) => ("modify", group),
            Self::Group(GroupMod::AddOrModify(group)) => ("add_or_mod", group),
            Self::Group(other) => return write!(out, "group mod: {other:?}"),
        };
        write!(out, "group mod: {command} {}", group.display(names, Version::V15))
    }
}

impl Display for Event {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let names = &Names::default();
        match self {
            Self::PacketIn(it) => {
                write!(out, "packet-in: reason={:?} table={} ", it.reason, it.table.0)?;
                write!(out, "{} packet={}", it.metadata.display(names), hex::encode(&it.packet))
            }
            Self::FlowRemoved(it) => {
                let matches = it.matches.display_with_priority(it.priority, names);
                write!(out, "flow removed: reason={:?} table={} {matches}", it.reason, it.table.0)
            }
            other => write!(out, "{other:?}"),
        }
    }
}
