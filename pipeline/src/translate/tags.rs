//! VLAN tags and MPLS labels.

use vswitch_dataplane::{Action as DpAction, Edit};
use vswitch_openflow::Prerequisite;
use vswitch_packet::Key;
use vswitch_packet::key::{self, VLAN_PRESENT, eth_type};

use super::fork::Until;
use super::{Halt, ResumeAt, Step, Translator};

const DEFAULT_MPLS_TTL: u128 = 64;
const BOTTOM_OF_STACK: u32 = 0x100;
const IPV6_EXPLICIT_NULL: u128 = 2;

impl Translator<'_, '_> {
    /// The bits of the outer tag in `mask`; zero if there is none.
    pub(super) fn tag(&mut self, mask: u16) -> u16 {
        let tci = self.flow.read_masked(key::VLAN_TCI, (mask | VLAN_PRESENT).into()) as u16;
        if tci & VLAN_PRESENT == 0 { 0 } else { tci & mask }
    }

    /// Sets bits of the outer tag. An untagged packet gains one if `push`.
    pub(super) fn modify_tag(&mut self, value: u16, mask: u16, push: bool) {
        if push || self.holds(Prerequisite::Vlan) {
            self.write_tci(value | VLAN_PRESENT, mask | VLAN_PRESENT);
        }
    }

    /// The bit that says whether there is a tag is writable too, and then pushes or pops one.
    pub(super) fn write_tci(&mut self, value: u16, mask: u16) {
        let was_tagged = self.holds(Prerequisite::Vlan);
        let is_tagged =
            if mask & VLAN_PRESENT == 0 { was_tagged } else { value & VLAN_PRESENT != 0 };
        match (was_tagged, is_tagged) {
            (true, true) => self.flow.write_masked(key::VLAN_TCI, value.into(), mask.into()),
            // What is not a tag is kept, in case a later write makes it one.
            (true, false) => {
                let kept = self.flow.read_masked(key::VLAN_TCI, (!mask).into()) as u16;
                self.pop_vlan();
                if !self.holds(Prerequisite::Vlan) {
                    self.flow.assume(key::VLAN_TCI, (kept | value & mask).into());
                }
            }
            (false, false) => self.flow.assume_masked(key::VLAN_TCI, value.into(), mask.into()),
            (false, true) => {
                let kept = self.flow.read_masked(key::VLAN_TCI, (!mask).into()) as u16;
                self.push_vlan(eth_type::VLAN, kept | value & mask);
            }
        }
    }

    pub(super) fn push_vlan(&mut self, tpid: u16, tci: u16) {
        let outer = self.tag(u16::MAX);
        self.emit(DpAction::Edit(Edit::PushVlan { tpid, tci }));
        self.flow.assume(key::INNER_VLAN_TCI, outer.into());
        self.flow.assume(key::VLAN_TCI, (tci | VLAN_PRESENT).into());
    }

    pub(super) fn pop_vlan(&mut self) {
        if self.holds(Prerequisite::Vlan) {
            let inner = self.flow.read(key::INNER_VLAN_TCI);
            self.emit(DpAction::Edit(Edit::PopVlan));
            self.flow.assume(key::VLAN_TCI, inner);
            self.flow.assume(key::INNER_VLAN_TCI, 0);
        }
    }

    /// The entry for a first label, which takes what it can from the IP header.
    pub(super) fn bottom_label(&mut self) -> u32 {
        let (mut pushed, is_ip) = (Key::ZERO, self.holds(Prerequisite::Ip));
        let mut from_ip = |bits| if is_ip { self.flow.read(bits) } else { 0 };
        let (dscp, ttl) = (from_ip(key::IP_DSCP), from_ip(key::IP_TTL));
        pushed.set(key::MPLS_TC, dscp);
        pushed.set(key::MPLS_TTL, if ttl == 0 { DEFAULT_MPLS_TTL } else { ttl });
        pushed.set(key::MPLS_BOS, 1);
        if self.holds(Prerequisite::Ipv6) {
            pushed.set(key::MPLS_LABEL, IPV6_EXPLICIT_NULL);
        }
        pushed.get(key::MPLS_LSE) as u32
    }

    /// A further entry copies the one below it.
    pub(super) fn push_mpls(&mut self, new_type: u16) {
        let lse = match self.holds(Prerequisite::Mpls) {
            true => self.flow.read(key::MPLS_LSE) as u32 & !BOTTOM_OF_STACK,
            false => self.bottom_label(),
        };
        self.emit(DpAction::Edit(Edit::PushMpls { eth_type: new_type, lse }));
        self.flow.assume(key::ETH_TYPE, new_type.into());
        self.flow.assume(key::MPLS_LSE, lse.into());
        self.flow.assume_words(key::IP_PROTO.word()..key::WORDS, &Key::ZERO);
    }

    /// The key does not know what is under the label, so the rest needs another pass.
    pub(super) fn pop_mpls(&mut self, eth_type: u16) -> Step {
        if !self.holds(Prerequisite::Mpls) {
            return Ok(());
        }
        self.emit(DpAction::Edit(Edit::PopMpls { eth_type }));
        Err(Halt::freeze(Until::NextPass(ResumeAt::Nothing)))
    }
}
