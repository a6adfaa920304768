//! Bonds in `NORMAL`: what their members let in, and by which of them a frame leaves.

use std::sync::Arc;

use vswitch_dataplane::{Action as DpAction, DropReason, Edit};
use vswitch_openflow::{OfPort, Prerequisite};
use vswitch_packet::{Mac, key};

use super::{Continuation, ResumeAt, Step, Translator, Upcall};
use crate::BondMode;
use crate::model::{Balance, Port};

const ARP_REQUEST: u128 = 1;
const ARP_REPLY: u128 = 2;

impl Translator<'_, '_> {
    /// Whether a frame of `vlan` may come in by this member of `port`.
    pub(super) fn bond_admits(&mut self, port: &Port, member: OfPort, vlan: u16) -> bool {
        let is_active = port.active == Some(member);
        match port.mode {
            // The partner knows that the links are one.
            _ if port.is_aggregated => self.interface(member).is_some_and(|it| it.is_enabled()),
            BondMode::ActiveBackup | BondMode::BalanceTcp => is_active,
            BondMode::BalanceSlb => {
                let is_flooded = Mac::from_bits(self.flow.read(key::ETH_DST)).is_multicast();
                (is_active || !is_flooded || port.spec.bond.all_members_active)
                    && !self.is_reflection(port, vlan)
            }
        }
    }

    /// The switch beyond an SLB bond floods our own frames back to the other members. Only a gratuitous ARP
    /// shows that a station has moved there, unless it has just sent one from here.
    fn is_reflection(&mut self, bond: &Port, vlan: u16) -> bool {
        let source = Mac::from_bits(self.flow.read(key::ETH_SRC));
        let elsewhere = self.locate((vlan, source)).filter(|at| at.port != bond.id());
        elsewhere.is_some_and(|at| at.has_just_announced || !self.is_gratuitous_arp())
    }

    /// Has a gratuitous ARP from `input` noted, if a bond may reflect it.
    pub(super) fn note_announcement(&mut self, input: &Port, vlan: u16) {
        let reflects = |port: &Port| port.mode == BondMode::BalanceSlb && !port.is_aggregated;
        if !input.is_bond()
            && self.is_arp_broadcast()
            && self.all_ports().ports().any(reflects)
            && self.is_gratuitous_arp()
        {
            let source = Mac::from_bits(self.flow.read(key::ETH_SRC));
            self.upcall(Upcall::Announcement(self.at.bridge.id, (vlan, source)));
        }
    }

    fn is_arp_broadcast(&mut self) -> bool {
        self.holds(Prerequisite::Arp) && self.flow.read(key::ETH_DST) == Mac::BROADCAST.to_bits()
    }

    fn is_gratuitous_arp(&mut self) -> bool {
        self.is_arp_broadcast()
            && match self.flow.read(key::IP_PROTO) {
                ARP_REQUEST => self.flow.read(key::IPV4_SRC) == self.flow.read(key::IPV4_DST),
                operation => operation == ARP_REPLY,
            }
    }

    /// Output to the interface of `port` that a frame with the tag `vid` belongs on.
    pub(super) fn output_to_port(&mut self, port: &Port, vid: u16) -> Step {
        match (port.mode, &port.balance) {
            // The data plane hashes the connection, so that one megaflow serves many.
            (BondMode::BalanceTcp, Some(balance)) if !self.is_mirroring => {
                self.emit(DpAction::Edit(Edit::Select(Arc::clone(&balance.selector))));
                let next = self.continuation(ResumeAt::BondMember(port.id()), Vec::new());
                self.start_pass(Continuation { stack: Vec::new(), action_set: Vec::new(), ..next });
                Ok(())
            }
            (BondMode::BalanceTcp | BondMode::BalanceSlb, Some(_)) => {
                let source = Mac::from_bits(self.flow.read(key::ETH_SRC));
                self.output_to_bucket(port, Balance::bucket_of(source, vid, port.spec.bond.basis))
            }
            _ => self.output_to_bucket(port, 0),
        }
    }

    /// Goes on after the data plane has hashed the connection.
    pub(super) fn output_to_chosen_member(&mut self, bond: OfPort) -> Step {
        let bucket = self.flow.read(key::BRANCH) as u8;
        match self.port_of(bond) {
            Some(port) => self.output_to_bucket(port, bucket),
            None => self.drop_because(DropReason::PortBlocked),
        }
    }

    fn output_to_bucket(&mut self, port: &Port, bucket: u8) -> Step {
        let Some(member) = port.member_for(bucket) else {
            return self.drop_because(DropReason::PortBlocked);
        };
        port.balance.iter().for_each(|balance| self.credit(balance.counters(bucket)));
        self.output_to(member)
    }
}
