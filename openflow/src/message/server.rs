//! The switch's end of a connection: requests in; replies, errors and events out.

use std::borrow::Borrow;

use super::header::Direction::{ToController, ToSwitch};
use super::header::{Header, Kind, Xid};
use super::multipart::Parts;
use super::wire::{Get, put_padded_port};
use super::*;
use crate::wire::BufMut;
use crate::{ErrorCode, Reader, Result, Version};

/// Where a reply goes, and in which of its forms the request was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyTo {
    pub xid: Xid,
    kind: Kind,
}

impl Codec {
    /// Decodes one whole message, as [`frame`] finds it. Answer a failure with
    /// [`Self::encode_error`]; the connection can go on.
    pub fn decode_request(&self, message: &[u8]) -> Result<(ReplyTo, Request)> {
        let (header, mut body) = Header::decode(message, self.version, ToSwitch)?;
        let request = self.decode_request_body(header, &mut body)?;
        body.finish()?;
        Ok((ReplyTo { xid: header.xid, kind: header.kind }, request))
    }

    fn decode_request_body(&self, header: Header, body: &mut Reader) -> Result<Request> {
        let version = self.version;
        Ok(match header.kind {
            Kind::Hello => body.skip(body.len()).map(|()| Request::Hello)?,
            Kind::Error => Request::Error(ErrorMessage::decode(body, version)?),
            Kind::Echo => Request::Echo(body.rest().into()),
            Kind::EchoReply => Request::EchoReply(body.rest().into()),
            Kind::Barrier => Request::Barrier,

            Kind::SetFlowFormat => Request::SetDialect(FormatRequest::decode_flow_format(body)?),
            Kind::SetPacketInFormat => {
                Request::SetDialect(FormatRequest::decode_packet_in_format(body)?)
            }
            Kind::SetFlowModTableId => {
                Request::SetDialect(FormatRequest::FlowModTableId(body.array::<8>()?[0] != 0))
            }
            Kind::FlowAge => Request::SetDialect(FormatRequest::FlowAge),
            Kind::SetConfig => Request::SetConfig(SwitchConfig::decode(body, version)?),
            Kind::SetControllerId => Request::SetControllerId(padded_id(body)?),
            Kind::SetAsyncMasks => Request::SetAsync(AsyncUpdate::decode_masks(body, version)?),
            Kind::SetAsyncProperties => Request::SetAsync(AsyncUpdate::decode(body, version)?),
            Kind::Role => Request::Role(RoleRequest::decode(body)?),
            Kind::NxRole => Request::Role(RoleRequest::decode_nicira(body)?),

            Kind::BundleControl => Request::BundleControl(BundleControl::decode(body, 0)?),
            Kind::BundleAdd => Request::BundleAdd(BundleAdd::decode(body, self, header.xid)?),
            Kind::MeterMod => Request::MeterMod(MeterMod::decode(body)?),
            Kind::TableMod => Request::TableMod(TableMod::decode(body, version)?),
            Kind::TlvMod => Request::TlvMod(TlvMod::decode(body)?),
            Kind::CtFlush => Request::CtFlush(CtFlush::decode(body)?),
            Kind::CtFlushZone => {
                Request::CtFlush(CtFlush { zone: Some(padded_id(body)?), ..CtFlush::default() })
            }
            Kind::Resume => Request::Resume(PacketIn::decode_properties(body)?),
            Kind::Monitor => {
                let changes = body.list(|body| MonitorMod::decode(body, version))?;
                Request::Monitor { changes, more: header.more }
            }
            Kind::CancelMonitor => Request::CancelMonitor(body.u32()?),
            kind => match Change::decode(kind, body, self) {
                Some(change) => Request::Change(change?),
                None => self.decode_query(header, body)?,
            },
        })
    }

    fn decode_query(&self, header: Header, body: &mut Reader) -> Result<Request> {
        let version = self.version;
        Ok(match header.kind {
            Kind::Features => Request::Features,
            Kind::Config => Request::Config,
            Kind::Async => Request::Async,
            Kind::Description => Request::Description,
            Kind::Flows | Kind::FlowCounters => Request::Flows(FlowFilter::decode(body, version)?),
            Kind::NxFlows => Request::Flows(FlowFilter::decode_nicira(body)?),
            Kind::Aggregate => Request::Aggregate(FlowFilter::decode(body, version)?),
            Kind::NxAggregate => Request::Aggregate(FlowFilter::decode_nicira(body)?),
            Kind::TableStats => Request::TableStats,
            Kind::TableDescs => Request::TableDescs,
            Kind::TableFeatures => {
                Request::TableFeatures(TableFeaturesRequest::decode(body, version, header.more)?)
            }
            Kind::PortDescs if version < Version::V15 => Request::PortDescs(None),
            Kind::PortDescs => Request::PortDescs(padded_port(body, version, 8)?),
            Kind::PortStats => Request::PortStats(padded_port(body, version, 8)?),
            Kind::Groups if !has_bucket_ids(version) => Request::Groups(None),
            Kind::Groups => Request::Groups(id_unless_all(body, GroupId::ALL.0)?.map(GroupId)),
            Kind::GroupStats => {
                Request::GroupStats(id_unless_all(body, GroupId::ALL.0)?.map(GroupId))
            }
            Kind::GroupFeatures => Request::GroupFeatures,
            Kind::Meters => Request::Meters(id_unless_all(body, MeterId::ALL.0)?.map(MeterId)),
            Kind::MeterStats => {
                Request::MeterStats(id_unless_all(body, MeterId::ALL.0)?.map(MeterId))
            }
            Kind::MeterFeatures => Request::MeterFeatures,
            Kind::TlvTable => Request::TlvTable,
            Kind::BridgeIpfixStats => Request::IpfixStats { of_bridge: true },
            Kind::FlowIpfixStats => Request::IpfixStats { of_bridge: false },
            Kind::QueueConfig => {
                let len = if version == Version::V10 { 4 } else { 8 };
                Request::Queues { port: padded_port(body, version, len)?, queue: None }
            }
            Kind::QueueStats | Kind::QueueDescs => Request::Queues {
                // OpenFlow 1.0 says `ALL` where later versions say `ANY`.
                port: padded_port(body, version, 4)?.filter(|&port| port != OfPort::ALL),
                queue: Some(body.u32()?).filter(|&queue| queue != u32::MAX),
            },
            kind => {
                return Err(ErrorCode::OFPBRC_BAD_TYPE.because(format!("{kind:?} is no request")));
            }
        })
    }

    /// Appends an error that quotes `request`, the message that failed, or at least its header.
    pub fn encode_error(&self, code: ErrorCode, request: &[u8], out: &mut Vec<u8>) {
        // A request in the wrong version is answered in that version, which its sender can read.
        let version = request.first().and_then(|&number| Version::from_wire(number));
        let codec = version.map_or(*self, Self::new);
        ErrorMessage::put(&codec, code, Xid::of(request), request, out);
    }

    /// Appends the reply to the request that `to` came with, in as many messages as it takes.
    ///
    /// A group whose buckets outgrow a message is repeated with the rest of them. A single flow or
    /// bucket that outgrows a message is left out, as OVS does, and the result counts those.
    pub fn encode_reply(&self, to: ReplyTo, reply: &Reply, out: &mut Vec<u8>) -> usize {
        let version = self.version;
        match reply {
            Reply::Echo(payload) => {
                let to = ReplyTo { kind: Kind::EchoReply, ..to };
                self.single(to, out, |out| out.put_slice(payload))
            }
            Reply::Barrier => self.single(to, out, |_| {}),
            Reply::Role(status) if to.kind == Kind::NxRole => {
                self.single(to, out, |out| status.encode_nicira(out))
            }
            Reply::Role(status) => self.single(to, out, |out| status.encode(out)),
            Reply::BundleControl(control) => self.single(to, out, |out| control.encode(1, out)),
            Reply::Features(features) => self.single(to, out, |out| features.encode(version, out)),
            Reply::Config(config) => self.single(to, out, |out| config.encode(version, out)),
            Reply::Async(config) => self.single(to, out, |out| config.encode(version, out)),
            Reply::Description(description) => self.single(to, out, |out| description.encode(out)),
            Reply::Aggregate(totals) => self.single(to, out, |out| totals.encode(version, out)),
            Reply::GroupFeatures => {
                self.single(to, out, |out| group_stats::encode_features(version, out))
            }
            Reply::MeterFeatures(features) => self.single(to, out, |out| features.encode(out)),
            Reply::TlvTable(table) => self.single(to, out, |out| tlv::encode_table(table, out)),
            Reply::Queues { port, queues } if to.kind == Kind::QueueConfig => {
                self.single(to, out, |out| {
                    put_padded_port(*port, version, out);
                    queues.iter().for_each(|queue| queue.encode(to.kind, version, out));
                })
            }

            Reply::Queues { queues, .. } => self.list(
                to,
                queues,
                |queue, version, out| queue.encode(to.kind, version, out),
                out,
            ),
            Reply::IpfixStats(all) => self.list(to, all, |it, _, out| it.encode(out), out),
            Reply::Flows(flows) => self.encode_flows(to, flows, false, out),
            Reply::TableStats(tables) => self.list(to, tables, TableStats::encode, out),
            Reply::TableDescs(tables) => self.list(to, tables, |t, _, out| t.encode(out), out),
            Reply::TableFeatures(tables) => self.list(to, tables, TableFeatures::encode, out),
            Reply::PortStats(ports) => self.list(to, ports, PortStats::encode, out),
            Reply::PortDescs(ports) => self.list(to, ports, PortDesc::encode, out),
            Reply::MeterStats(meters) => self.list(to, meters, |m, _, out| m.encode(out), out),
            Reply::Meters(meters) => self.list(to, meters, |m, _, out| m.encode(out), out),
            Reply::GroupStats(groups) => {
                let mut parts = self.parts(to, out);
                groups.iter().for_each(|group| group.encode(version, &mut parts));
                parts.finish(false)
            }
            Reply::Groups(groups) => {
                let mut parts = self.parts(to, out);
                groups.iter().for_each(|group| group.encode(version, &mut parts));
                parts.finish(false)
            }
        }
    }

    /// [`Self::encode_reply`] for flows as they come. With `more`, a later call goes on with the
    /// same reply, so that a long dump can be written a slice at a time.
    pub fn encode_flows<'a>(
        &self,
        to: ReplyTo,
        flows: impl IntoIterator<Item = impl Borrow<FlowStats<'a>>>,
        more: bool,
        out: &mut Vec<u8>,
    ) -> usize {
        let mut parts = self.parts(to, out);
        for flow in flows {
            parts.entry(|out| match to.kind {
                Kind::NxFlows => flow.borrow().encode_nicira(out),
                Kind::FlowCounters => flow.borrow().encode_counters(out),
                _ => flow.borrow().encode(self.version, out),
            });
        }
        parts.finish(more)
    }

    /// Appends an event, or fails and appends nothing if it cannot be told in one message.
    pub fn encode_event(&self, event: &Event, out: &mut Vec<u8>) -> Result<()> {
        let version = self.version;
        let mut put = |kind, body: &dyn Fn(&mut Vec<u8>)| {
            self.put(kind, ToController, Xid::default(), out, body)
        };
        match event {
            Event::PacketIn(packet_in) => match self.packet_in_format {
                PacketInFormat::Standard => put(Kind::PacketIn, &|o| packet_in.encode(version, o)),
                PacketInFormat::Nxt => put(Kind::NxPacketIn, &|o| packet_in.encode_nxt(version, o)),
                PacketInFormat::Nxt2 => {
                    put(Kind::NxPacketIn2, &|out| packet_in.encode_properties(version, out))
                }
            },
            Event::FlowRemoved(flow) => {
                match self.by_flow_format(Kind::FlowRemoved, Kind::NxFlowRemoved) {
                    Kind::FlowRemoved => put(Kind::FlowRemoved, &|out| flow.encode(version, out)),
                    nicira => put(nicira, &|out| flow.encode_nicira(out)),
                }
            }
            Event::PortStatus(status) => put(Kind::PortStatus, &|out| status.encode(version, out)),
            Event::RoleStatus(status) => put(Kind::RoleStatus, &|out| status.encode(out)),
            Event::TableStatus(status) => put(Kind::TableStatus, &|out| status.encode(out)),
            Event::Forwarded(request) => {
                let inner = request.encode(self)?;
                put(Kind::RequestForward, &|out| out.put_slice(&inner))
            }
        }
    }

    fn single(&self, to: ReplyTo, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) -> usize {
        self.put(to.kind, ToController, to.xid, out, body).is_err().into()
    }

    fn parts<'a>(&self, to: ReplyTo, out: &'a mut Vec<u8>) -> Parts<'a> {
        let wire = to.kind.wire(self.version, ToController);
        Parts::new(wire.expect("the request is one that has a reply"), self.version, to.xid, out)
    }

    fn list<T>(
        &self,
        to: ReplyTo,
        entries: &[T],
        encode: impl Fn(&T, Version, &mut Vec<u8>),
        out: &mut Vec<u8>,
    ) -> usize {
        let mut parts = self.parts(to, out);
        entries.iter().for_each(|entry| parts.entry(|out| encode(entry, self.version, out)));
        parts.finish(false)
    }
}

/// Six zeros, then a 16-bit number.
fn padded_id(body: &mut Reader) -> Result<u16> {
    body.zeros(6, ErrorCode::NXBRC_MUST_BE_ZERO)?;
    body.u16()
}

/// A port at the start of `len` bytes.
fn padded_port(body: &mut Reader, version: Version, len: usize) -> Result<Option<OfPort>> {
    body.take(len, ErrorCode::OFPBRC_BAD_LEN)?.some_port(version)
}

/// A padded 32-bit number, unless it is the one that means `all`.
fn id_unless_all(body: &mut Reader, all: u32) -> Result<Option<u32>> {
    let id = body.u32()?;
    body.skip(4)?;
    Ok((id != all).then_some(id))
}
