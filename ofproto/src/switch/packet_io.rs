//! Packets that enter or leave other than by a port: those of controllers, and the switch's own.

use std::ops::Range;

use vswitch_dataplane::{DpPort, DropReason, Engine, SlowPath};
use vswitch_openflow::message::{PacketIn, PacketOut};
use vswitch_openflow::{Error, ErrorCode, Field, Match, OfPort, Prerequisite, Value, layout};
use vswitch_packet::key::{self, eth_type};
use vswitch_packet::{Packet, ParseStatus, Pool, Time};
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::Bridge;
use vswitch_pipeline::translate::{Continuation, PacketInPlan, Pipeline, assemble, pipeline_of};
use vswitch_tables::pattern::Flow;
use vswitch_tables::tlv::TlvTable;

use crate::Switch;

/// A controller's packet that has been checked, and can no longer fail.
pub(crate) struct Injection {
    pub input: DpPort,
    pub start: Continuation,
    pub packet: Box<Packet>,
}

impl Switch {
    pub(crate) fn prepare_packet_out(
        &self,
        id: BridgeId,
        out: &PacketOut,
    ) -> Result<Injection, Error> {
        let bridge = self.bridge(id)?;
        let start = Continuation::performing(id, out.in_port, out.actions.to_vec());
        self.prepare(&bridge, start, &out.metadata, &out.packet)
    }

    pub(crate) fn prepare_resume(
        &self,
        id: BridgeId,
        paused: &PacketIn,
    ) -> Result<Injection, Error> {
        let bridge = self.bridge(id)?;
        let start = Continuation::decode(&paused.continuation, id, bridge.tables.id)?;
        self.prepare(&bridge, start, &paused.metadata, &paused.packet)
    }

    pub(crate) fn inject(&self, Injection { input, start, packet }: Injection) {
        self.forward(input, &start, packet);
    }

    /// Takes an extracted packet to its end on this thread, without the cache.
    pub(crate) fn forward(&self, input: DpPort, start: &Continuation, packet: Box<Packet>) {
        let translation = self.translate(input, Some(start), &packet, self.now());
        Engine::new(&self.dataplane, self, 0).inject(input, translation, packet);
    }

    /// Sends a frame that the switch itself has made.
    pub(crate) fn originate(&self, start: &Continuation, frame: &[u8]) {
        self.forward(DpPort::NONE, start, self.extracted(frame));
    }

    pub(super) fn extracted(&self, frame: &[u8]) -> Box<Packet> {
        let mut packet = Pool::default().copy_in(frame);
        packet.extract(self.dataplane.vlan_limit());
        packet
    }

    pub(crate) fn packet_in(
        &self,
        plan: &PacketInPlan,
        packet: &Packet,
        now: Time,
    ) -> Result<(), DropReason> {
        let Ok(bridge) = self.bridge(plan.bridge) else { return Ok(()) };
        let tlv = &bridge.tables.flows.tlv;
        let packet_in = PacketIn {
            packet: packet.bytes().into(),
            reason: plan.reason,
            table: plan.table,
            cookie: plan.cookie,
            metadata: metadata(&assemble(packet, &plan.pipeline, tlv), tlv),
            userdata: plan.userdata.clone(),
            continuation: plan.continuation.clone(),
        };
        let missed = bridge
            .listeners
            .post_packet(packet_in, plan.controller_id, |limit| limit.admit(packet, now));
        if missed { Err(DropReason::ControllerBusy) } else { Ok(()) }
    }

    fn prepare(
        &self,
        bridge: &Bridge,
        mut start: Continuation,
        metadata: &Match,
        frame: &[u8],
    ) -> Result<Injection, Error> {
        let mut packet = Pool::default().copy_in(frame);
        if packet.extract(self.dataplane.vlan_limit()) == ParseStatus::Runt {
            return Err(ErrorCode::OFPBRC_BAD_PACKET.because("the packet has no Ethernet header"));
        }
        let words = 0..key::HEADER_WORDS.start;
        let in_port = apply_fields(
            metadata,
            words,
            &bridge.tables.flows.tlv,
            &mut packet,
            &mut start.pipeline,
        )?;
        let interface = bridge.ports.interface(in_port);
        let input = interface.and_then(|own| own.device()).unwrap_or(DpPort::NONE);
        Ok(Injection { input, start, packet })
    }
}

/// Gives a packet and its pipeline state the values in `fields`, as far as they lie outside the
/// key or in its `words`. Returns the input port.
pub(crate) fn apply_fields(
    fields: &Match,
    words: Range<usize>,
    tlv: &TlvTable,
    packet: &mut Packet,
    pipeline: &mut Pipeline,
) -> Result<OfPort, Error> {
    let mut fields = fields.clone();
    tlv.fit(&mut fields)?;
    let mut flow = assemble(packet, pipeline, tlv);
    for (word, term) in fields.terms().iter().map(|term| (usize::from(term.word), term)) {
        if words.contains(&word) || word >= key::WORDS {
            flow.0[word] = flow.0[word] & !term.mask | term.value;
        }
    }
    for option in fields.tunnel_options() {
        let field = tlv.field(option.index).expect("the fields fit the table");
        field.set(&mut flow, &option.value, &option.mask);
    }
    packet.key.0.copy_from_slice(&flow.0[..key::WORDS]);
    packet.set_tunnel_options(&tlv.encode(&flow));
    *pipeline = pipeline_of(&flow.0);
    Ok(OfPort(flow.get(layout::IN_PORT) as u32))
}

/// The fields that a packet-in carries beside the packet: those that are set, as in OVS.
///
/// Unlike OVS we leave out `tun_flags`. Antrea's decoder crashes on it, and any host that can reach
/// the tunnel could set it. The price is that a resumed packet has lost its OAM flag.
fn metadata(flow: &Flow, tlv: &TlvTable) -> Match {
    use Field::*;
    let mut matches = Match::default();
    let value = |field: Field| field.bits().map_or(0, |bits| flow.get(bits));
    let if_set = [
        TunId,
        TunSrc,
        TunDst,
        TunIpv6Src,
        TunIpv6Dst,
        TunGbpId,
        TunGbpFlags,
        Metadata,
        PktMark,
        CtZone,
        CtMark,
        CtLabel,
    ];
    let if_set = if_set.into_iter().chain((0..layout::REGS).map(Reg));
    let mut fields: Vec<_> = if_set.filter(|&field| value(field) != 0).chain([InPortOxm]).collect();
    if value(CtState) != 0 {
        // The type says which family the original addresses are of.
        fields.extend([CtState, EthType]);
    }
    if Prerequisite::Connection.holds(&mut |bits| flow.get(bits)) && value(CtNwProto) != 0 {
        let is_ipv4 = value(EthType) == eth_type::IPV4.into();
        fields.extend(if is_ipv4 { [CtNwSrc, CtNwDst] } else { [CtIpv6Src, CtIpv6Dst] });
        fields.extend([CtNwProto, CtTpSrc, CtTpDst]);
    }
    fields.into_iter().for_each(|field| matches.set_number(field, value(field), u128::MAX));
    for (mapping, value) in tlv.present(flow) {
        matches.set_field(TunMetadata(mapping.index as u8), &value, &Value::ones(value.len()));
    }
    tlv.fit(&mut matches).expect("the options come from the table");
    matches
}
