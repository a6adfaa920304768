//! The controller's end of a connection, as far as tools and tests need it.

use super::header::Direction::{ToController, ToSwitch};
use super::header::{Header, Kind, Xid, finish};
use super::wire::{Get, put_padded_port};
use super::*;
use crate::wire::{BufMut, Put};
use crate::{Error, ErrorCode, Reader, Result, Version};

impl Codec {
    /// Appends a request, or fails and appends nothing if it cannot be said in one message.
    pub fn encode_request(&self, xid: Xid, request: &Request, out: &mut Vec<u8>) -> Result<()> {
        let version = self.version;
        let mut put = |kind, body: &dyn Fn(&mut Vec<u8>)| self.put(kind, ToSwitch, xid, out, body);
        let group = |group: &Option<GroupId>| padded(group.unwrap_or(GroupId::ALL).0);
        let meter = |meter: &Option<MeterId>| padded(meter.unwrap_or(MeterId::ALL).0);
        match request {
            Request::Echo(payload) => put(Kind::Echo, &|out| out.put_slice(payload)),
            Request::EchoReply(payload) => put(Kind::EchoReply, &|out| out.put_slice(payload)),
            Request::Barrier => put(Kind::Barrier, &|_| {}),
            Request::SetDialect(dialect) => put(dialect.kind(), &|out| dialect.encode(out)),
            Request::SetConfig(config) => put(Kind::SetConfig, &|out| config.encode(version, out)),
            Request::SetControllerId(id) => {
                put(Kind::SetControllerId, &|out| out.put_u64((*id).into()))
            }
            Request::Role(role) => put(Kind::Role, &|out| role.encode(out)),
            Request::BundleControl(control) => {
                put(Kind::BundleControl, &|out| control.encode(0, out))
            }
            Request::MeterMod(change) => put(Kind::MeterMod, &|out| change.encode(out)),
            Request::TlvMod(change) => put(Kind::TlvMod, &|out| change.encode(out)),
            Request::Resume(paused) => {
                put(Kind::Resume, &|out| paused.encode_properties(version, out))
            }

            Request::Features => put(Kind::Features, &|_| {}),
            Request::Config => put(Kind::Config, &|_| {}),
            Request::Description => put(Kind::Description, &|_| {}),
            Request::TableStats => put(Kind::TableStats, &|_| {}),
            Request::TableFeatures(request) if request.tables.is_empty() => {
                put(Kind::TableFeatures, &|_| {})
            }
            Request::Flows(filter) => {
                put(self.by_flow_format(Kind::Flows, Kind::NxFlows), &|out| {
                    filter.encode(self, out);
                })
            }
            Request::Aggregate(filter) => {
                let kind = self.by_flow_format(Kind::Aggregate, Kind::NxAggregate);
                put(kind, &|out| filter.encode(self, out))
            }
            Request::PortDescs(_) if version < Version::V15 => put(Kind::PortDescs, &|_| {}),
            Request::PortDescs(port) => {
                put(Kind::PortDescs, &|o| put_padded_port(*port, version, o))
            }
            Request::PortStats(port) => {
                put(Kind::PortStats, &|o| put_padded_port(*port, version, o))
            }
            Request::Groups(_) if !has_bucket_ids(version) => put(Kind::Groups, &|_| {}),
            Request::Groups(id) => put(Kind::Groups, &group(id)),
            Request::GroupStats(id) => put(Kind::GroupStats, &group(id)),
            Request::MeterStats(id) => put(Kind::MeterStats, &meter(id)),
            Request::Meters(id) => put(Kind::Meters, &meter(id)),
            Request::MeterFeatures => put(Kind::MeterFeatures, &|_| {}),
            Request::TlvTable => put(Kind::TlvTable, &|_| {}),

            Request::Change(change) => self.encode_change(xid, change, out),
            Request::BundleAdd(add) => {
                self.encode_bundled(xid, add.bundle, add.flags, &add.change, out)
            }
            _ => Err(not_for_clients(request)),
        }
    }

    /// [`Self::encode_request`] for a borrowed change.
    pub fn encode_change(&self, xid: Xid, change: &Change, out: &mut Vec<u8>) -> Result<()> {
        let version = self.version;
        let mut put = |kind, body: &dyn Fn(&mut Vec<u8>)| self.put(kind, ToSwitch, xid, out, body);
        match change {
            Change::Flow(flow) if self.flow_format == FlowEncoding::Nxm => {
                put(Kind::NxFlowMod, &|out| flow.encode_nicira(self, out))
            }
            Change::Flow(flow) => put(Kind::FlowMod, &|out| flow.encode(self, out)),
            Change::Group(group) => {
                group.check_version(version)?;
                put(Kind::GroupMod, &|out| group.encode(version, out))
            }
            Change::Port(port) => put(Kind::PortMod, &|out| port.encode(version, out)),
            Change::PacketOut(packet) => put(Kind::PacketOut, &|out| packet.encode(version, out)),
        }
    }

    /// [`Self::encode_request`] for adding a borrowed change to a bundle.
    pub fn encode_bundled(
        &self,
        xid: Xid,
        bundle: u32,
        flags: BundleFlags,
        change: &Change,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        Kind::BundleAdd.wire(self.version, ToSwitch)?.put_header(self.version, xid, out);
        out.put_u32(bundle);
        out.put_u32(flags.bits().into());
        self.encode_change(xid, change, out).inspect_err(|_| out.truncate(start))?;
        finish(start, out)
    }

    /// Decodes one whole message from a switch. [`Xid::of`] says what it answers.
    pub fn decode_from_switch(&self, message: &[u8]) -> Result<FromSwitch> {
        let version = self.version;
        let (Header { kind, more, .. }, mut body) = Header::decode(message, version, ToController)?;
        let body = &mut body;
        let event = match kind {
            Kind::Error => return ErrorMessage::decode(body, version).map(FromSwitch::Error),
            Kind::Echo => return Ok(FromSwitch::Echo(body.rest().into())),
            Kind::PacketIn => Event::PacketIn(PacketIn::decode(body, version)?),
            Kind::NxPacketIn => Event::PacketIn(PacketIn::decode_nxt(body)?),
            Kind::NxPacketIn2 => Event::PacketIn(PacketIn::decode_properties(body)?),
            Kind::FlowRemoved => Event::FlowRemoved(FlowRemoved::decode(body, version)?),
            Kind::NxFlowRemoved => Event::FlowRemoved(FlowRemoved::decode_nicira(body)?),
            Kind::PortStatus => Event::PortStatus(PortStatus::decode(body, version)?),
            Kind::RoleStatus => Event::RoleStatus(RoleStatus::decode(body)?),
            _ => return Ok(FromSwitch::Reply { reply: decode_reply(kind, body, version)?, more }),
        };
        Ok(FromSwitch::Event(event))
    }
}

fn decode_reply(kind: Kind, body: &mut Reader, version: Version) -> Result<Reply> {
    Ok(match kind {
        Kind::EchoReply => Reply::Echo(body.rest().into()),
        Kind::Barrier => Reply::Barrier,
        Kind::Role => Reply::Role(RoleStatus::decode(body)?),
        Kind::BundleControl => Reply::BundleControl(BundleControl::decode(body, 1)?),
        Kind::Features => Reply::Features(Features::decode(body, version)?),
        Kind::Config => Reply::Config(SwitchConfig::decode(body, version)?),
        Kind::Description => Reply::Description(Description::decode(body)?),
        Kind::Flows => Reply::Flows(body.list(|body| FlowStats::decode(body, version))?),
        Kind::NxFlows => Reply::Flows(body.list(FlowStats::decode_nicira)?),
        Kind::Aggregate | Kind::NxAggregate => Reply::Aggregate(Aggregate::decode(body, version)?),
        Kind::TableStats => Reply::TableStats(body.list(|b| TableStats::decode(b, version))?),
        Kind::TableFeatures => Reply::TableFeatures(body.list(TableFeatures::decode)?),
        Kind::PortStats => Reply::PortStats(body.list(|body| PortStats::decode(body, version))?),
        Kind::PortDescs => Reply::PortDescs(body.list(|body| PortDesc::decode(body, version))?),
        Kind::Groups => Reply::Groups(body.list(|body| Group::decode(body, version))?),
        Kind::GroupStats => Reply::GroupStats(body.list(|body| GroupStats::decode(body, version))?),
        Kind::MeterStats => Reply::MeterStats(body.list(MeterStats::decode)?),
        Kind::Meters => Reply::Meters(body.list(Meter::decode_description)?),
        Kind::MeterFeatures => Reply::MeterFeatures(MeterFeatures::decode(body)?),
        Kind::TlvTable => Reply::TlvTable(tlv::decode_table(body)?),
        _ => return Err(not_for_clients(&kind)),
    })
}

fn padded(id: u32) -> impl Fn(&mut Vec<u8>) {
    move |out| {
        out.put_u32(id);
        out.put_zeros(4);
    }
}

fn not_for_clients(message: &dyn std::fmt::Debug) -> Error {
    ErrorCode::OFPBRC_BAD_TYPE.because(format!("{message:?} is supported only at the switch's end"))
}
