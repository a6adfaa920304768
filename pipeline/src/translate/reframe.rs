//! Actions that wrap or unwrap a whole frame, or change what its headers are. Most end the pass.

use vswitch_dataplane::DropReason;
use vswitch_openflow::action::{PacketType, SetField};
use vswitch_openflow::{Field, Prerequisite, layout};
use vswitch_packet::Reframing;
use vswitch_packet::key::{self, eth_type};

use super::fork::Until;
use super::{Halt, Step, Translator};

impl Translator<'_, '_> {
    /// The new I-TAG has the priority of the VLAN tag, and the service of any I-TAG below it.
    pub(super) fn push_pbb(&mut self) -> Step {
        let priority = u32::from(self.tag(7 << 13)) << 16;
        let service = if self.holds(Prerequisite::Pbb) { self.flow.read(key::PBB_ISID) } else { 0 };
        reframe(Reframing::Wrap { eth_type: eth_type::PBB, shim: priority | service as u32 })
    }

    pub(super) fn pop_pbb(&mut self) -> Step {
        self.reframe_if(Prerequisite::Pbb, Reframing::Unwrap)
    }

    pub(super) fn copy_ttl_out(&mut self) -> Step {
        self.reframe_if(Prerequisite::Mpls, Reframing::CopyTtlOut)
    }

    /// For a `set_field` of the Ethernet type or the IP protocol.
    pub(super) fn retype(&mut self, set: &SetField) -> Step {
        match (set.field, set.value.to_u128()) {
            (Field::EthType, value) => reframe(Reframing::SetEthType(value as u16)),
            (_, value) => self.reframe_if(Prerequisite::Ip, Reframing::SetIpProtocol(value as u8)),
        }
    }

    pub(super) fn encap(&mut self, header: PacketType) -> Step {
        match (header.eth_type(), self.lacks_ethernet()) {
            (None, true) => {
                self.flow.write(layout::LACKS_ETHERNET, 0);
                self.clear_addresses();
                Ok(())
            }
            (None, false) => self.refuse_packet_type(),
            (Some(eth_type), true) => {
                self.push_mpls(eth_type);
                Ok(())
            }
            (Some(eth_type), false) => {
                self.flow.write(layout::LACKS_ETHERNET, 1);
                reframe(Reframing::Wrap { eth_type, shim: self.bottom_label() })
            }
        }
    }

    pub(super) fn decap(&mut self, inner: PacketType) -> Step {
        if !self.lacks_ethernet() {
            if self.holds(Prerequisite::Vlan) {
                return self.refuse_packet_type();
            }
            self.flow.write(layout::LACKS_ETHERNET, 1);
            self.clear_addresses();
            return Ok(());
        }
        match (self.holds(Prerequisite::Mpls), inner.eth_type()) {
            (true, Some(eth_type)) => self.pop_mpls(eth_type),
            (true, None) if inner == PacketType::ETHERNET => {
                self.flow.write(layout::LACKS_ETHERNET, 0);
                reframe(Reframing::Unwrap)
            }
            _ => self.refuse_packet_type(),
        }
    }

    pub(super) fn lacks_ethernet(&mut self) -> bool {
        self.flow.read(layout::LACKS_ETHERNET) != 0
    }

    fn clear_addresses(&mut self) {
        [key::ETH_SRC, key::ETH_DST].into_iter().for_each(|address| self.flow.write(address, 0));
    }

    fn reframe_if(&mut self, header: Prerequisite, change: Reframing) -> Step {
        if self.holds(header) { reframe(change) } else { Ok(()) }
    }

    fn refuse_packet_type(&mut self) -> Step {
        self.drop_because(DropReason::PacketType).and(Err(Halt::Exit))
    }
}

fn reframe(change: Reframing) -> Step {
    Err(Halt::freeze(Until::Reframed(change)))
}
