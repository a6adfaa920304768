//! Packet-outs, which meet the changes before them but leave only once all have been made.

use vswitch_dataplane::{DpPort, Engine};
use vswitch_openflow::Error;
use vswitch_openflow::message::PacketOut;
use vswitch_packet::Packet;
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::translate::{Outcome, Staged, translate_with};

use super::check::check_actions;
use super::{Target, Transaction};
use crate::Switch;
use crate::switch::packet_io::Injection;

/// A packet whose first pass is decided.
pub(crate) struct TranslatedPacket {
    input: DpPort,
    outcome: Outcome,
    packet: Box<Packet>,
}

impl Switch {
    /// A packet-out by itself changes nothing, and so waits for no transaction.
    pub(crate) fn packet_out(
        &self,
        bridge: BridgeId,
        target: Target,
        mut out: PacketOut,
    ) -> Result<(), Error> {
        target.find(&self.state.read(), bridge).and_then(|tables| {
            check_actions(&mut out.actions, &tables.groups, &tables.meters, &tables.flows.tlv)
        })?;
        self.inject(self.prepare_packet_out(bridge, &out)?);
        Ok(())
    }
}

impl Transaction<'_> {
    pub fn packet_out(&self, mut out: PacketOut) -> Result<TranslatedPacket, Error> {
        let Self { switch, bridge, tables, version, ref groups, .. } = *self;
        self.check_actions(&mut out.actions)?;
        let Injection { input, start, packet } = switch.prepare_packet_out(bridge, &out)?;
        let state = switch.state.read();
        let staged = Some(Staged { version, tables, groups });
        let outcome = translate_with(&state, staged, input, Some(&start), &packet, None);
        Ok(TranslatedPacket { input, outcome, packet })
    }
}

impl TranslatedPacket {
    pub fn send(self, switch: &Switch) {
        let translation = switch.accept(self.outcome, switch.now());
        Engine::new(&switch.dataplane, switch, 0).inject(self.input, translation, self.packet);
    }
}
