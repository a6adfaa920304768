//! Port mirrors. Each gets a packet once, where it first selects it.

use std::collections::BTreeSet;

use vswitch_openflow::OfPort;
use vswitch_packet::{Mac, key};

use super::normal::{Membership, is_reserved};
use super::{Step, Translator};
use crate::{MirrorOutput, MirrorSpec};

impl Translator<'_, '_> {
    pub(super) fn mirror_arrival(&mut self) -> Step {
        self.mirror(self.flow.in_port(), |mirror| &mirror.select_from)
    }

    pub(super) fn mirror_departure(&mut self, interface: OfPort) -> Step {
        self.mirror(interface, |mirror| &mirror.select_to)
    }

    fn mirror(
        &mut self,
        interface: OfPort,
        selected: fn(&MirrorSpec) -> &BTreeSet<String>,
    ) -> Step {
        let bridge = self.at.bridge;
        for (index, (mirror, counters)) in
            bridge.spec.mirrors.iter().zip(&bridge.mirrored).enumerate()
        {
            let Some(port) = self.port_of(interface) else { break };
            let selects = mirror.select_all || selected(mirror).contains(&port.spec.name);
            if !selects || self.mirrored >> index & 1 != 0 || bridge.is_mirror_output(port) {
                continue;
            }
            let Some(member) = self.membership(&port.spec.vlans) else { break };
            if mirror.select_vlans.is_empty() || mirror.select_vlans.contains(&member.vlan) {
                self.mirrored |= 1 << index;
                self.credit(counters);
                // A mirror's copy does not keep the packet from counting as dropped.
                let before = (self.delivered, self.drop_candidate, self.is_mirroring);
                self.is_mirroring = true;
                self.truncating(mirror.snap_len, |this| {
                    this.output_to_mirror(&mirror.output, member)
                })?;
                (self.delivered, self.drop_candidate, self.is_mirroring) = before;
            }
        }
        Ok(())
    }

    fn output_to_mirror(&mut self, output: &MirrorOutput, member: Membership) -> Step {
        match *output {
            MirrorOutput::Port(ref name) => {
                let mut ports = self.all_ports().ports().filter(|port| port.spec.name == *name);
                ports.try_for_each(|port| self.output_in_vlan(port, member))
            }
            MirrorOutput::Vlan(vlan) => {
                if vlan == member.vlan || is_reserved(Mac::from_bits(self.flow.read(key::ETH_DST)))
                {
                    return Ok(());
                }
                self.ports_in(vlan)
                    .try_for_each(|port| self.output_in_vlan(port, Membership { vlan, ..member }))
            }
        }
    }
}
