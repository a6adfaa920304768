//! Packet-outs, which meet the changes before them but leave only once all have been made.

use vswitch_dataplane::{DpPort, Engine};
use vswitch_openflow::Error;
use vswitch_openflow::message::PacketOut;
use vswitch_packet::Packet;

use super::Transaction;
use crate::Switch;
use crate::packet_io::Injection;
use crate::translate::{Outcome, Staged, translate_with};

/// A packet whose first pass is decided.
pub(crate) struct Departure {
    input: DpPort,
    outcome: Outcome,
    packet: Box<Packet>,
}

impl Transaction<'_> {
    pub fn packet_out(&self, mut out: PacketOut) -> Result<Departure, Error> {
        let Self { switch, bridge, version, ref groups, .. } = *self;
        self.check_actions(&mut out.actions)?;
        let Injection { input, start, packet } = switch.prepare_packet_out(bridge, &out)?;
        let (state, neighbours) = (switch.state.read(), switch.neighbours.read());
        let staged = Some(Staged { version, bridge, groups });
        let outcome =
            translate_with((&state, &neighbours), staged, input, Some(&start), &packet, None);
        Ok(Departure { input, outcome, packet })
    }
}

impl Departure {
    pub fn send(self, switch: &Switch) {
        let translation = switch.accept(self.outcome, switch.now());
        Engine::new(&switch.dataplane, switch, 0).inject(self.input, translation, self.packet);
    }
}
