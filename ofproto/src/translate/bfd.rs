//! Taking BFD control packets aside before the pipeline.

use vswitch_openflow::Prerequisite;
use vswitch_packet::key;

use super::{Translator, Upcall};
use crate::bfd::UDP_PORT;

impl Translator<'_, '_> {
    /// Returns whether the packet is for the session of the port that it came by.
    pub(super) fn divert_bfd(&mut self) -> bool {
        let Some(interface) = self.at.bridge.ports.interface(self.flow.in_port()) else {
            return false;
        };
        let is_control = interface.bfd.is_some_and(|(spec, _)| {
            self.holds(Prerequisite::Ipv4)
                && self.holds(Prerequisite::Udp)
                && self.flow.read(key::TP_DST) == UDP_PORT.into()
                && spec.expected_mac.is_none_or(|mac| self.flow.read(key::ETH_DST) == mac.to_bits())
                && (!spec.check_tunnel_key || self.flow.read(key::TUN_ID) == 0)
        });
        if is_control {
            self.upcall(Upcall::Bfd(interface.spec.name.clone()));
            self.delivered = true;
        }
        is_control
    }
}
