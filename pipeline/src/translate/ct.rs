//! The `ct` action.

use vswitch_conntrack::{Helper, Masked, Nat, NatRange, Request, Zone};
use vswitch_dataplane::Action as DpAction;
use vswitch_openflow::action::{self, Ct, NatFlags};
use vswitch_openflow::{Action, Field};
use vswitch_packet::Bits;
use vswitch_packet::key::{self, eth_type};

use super::{ResumeAt, Translator};
use crate::model::Cause;

impl Translator<'_, '_> {
    /// With a table, a tracked copy goes on there. The packet itself goes on untracked.
    pub(super) fn ct(&mut self, ct: &Ct) {
        let zone = match ct.zone {
            action::Zone::Number(zone) => zone,
            action::Zone::Field(src) => self.read_subfield(src).to_u128() as u16,
        };
        let (zone, commit, force) = (Zone(zone), ct.commit, ct.force);
        let helper = helper(ct.alg);
        let mut request = Request { zone, commit, force, helper, ..Request::default() };
        ct.actions.iter().for_each(|action| self.add_to_request(action, &mut request));
        self.emit(DpAction::Conntrack(Box::new(request)));
        if commit {
            self.add_drop_site(Cause::Commit(zone));
        }
        if let Some(table) = ct.table {
            self.flow.keep_connection();
            self.recirculate(ResumeAt::Table(table), Vec::new());
        }
        self.flow.forget_connection();
    }

    pub(super) fn untrack(&mut self) {
        self.flow.forget_connection();
        self.flow.commit_untracked(&mut self.actions);
    }

    fn add_to_request(&mut self, action: &Action, request: &mut Request) {
        let (field, value, mask) = match *action {
            Action::Nat(ref nat) => return request.nat = Some(translation(nat)),
            Action::SetField(ref set) => (set.field, set.value.to_u128(), set.mask.to_u128()),
            Action::Move { src, dst, .. }
                if matches!(dst.field, Field::CtMark | Field::CtLabel) =>
            {
                let value = self.read_subfield(src).to_u128();
                (dst.field, value << dst.offset, u128::MAX >> (128 - dst.len) << dst.offset)
            }
            _ => return,
        };
        // Later actions of the same `exec` read what earlier ones wrote.
        match field {
            Field::CtMark => {
                let Masked { value: old, mask: old_mask } = request.mark;
                let (value, mask) = (value as u32, mask as u32);
                request.mark = Masked { value: old & !mask | value, mask: old_mask | mask };
                self.flow.assume_masked(key::CT_MARK, value.into(), mask.into());
            }
            Field::CtLabel => {
                let Masked { value: old, mask: old_mask } = request.label;
                request.label = Masked { value: old & !mask | value, mask: old_mask | mask };
                self.flow.assume_masked(key::CT_LABEL, value, mask);
            }
            _ => {}
        }
    }
}

/// The source, destination, protocol and ports of an IP packet, each with the field that holds the
/// same of its connection's first packet.
pub fn tuple_fields(eth_type: u16) -> Option<[(Bits, Bits); 5]> {
    let [source, destination] = match eth_type {
        eth_type::IPV4 => [(key::IPV4_SRC, key::CT_IPV4_SRC), (key::IPV4_DST, key::CT_IPV4_DST)],
        eth_type::IPV6 => [(key::IPV6_SRC, key::CT_IPV6_SRC), (key::IPV6_DST, key::CT_IPV6_DST)],
        _ => return None,
    };
    let protocol = (key::IP_PROTO, key::CT_PROTO);
    Some([
        source,
        destination,
        protocol,
        (key::TP_SRC, key::CT_TP_SRC),
        (key::TP_DST, key::CT_TP_DST),
    ])
}

/// The helper for the service on a well-known port.
pub fn helper(alg: u16) -> Option<Helper> {
    match alg {
        21 => Some(Helper::Ftp),
        69 => Some(Helper::Tftp),
        _ => None,
    }
}

fn translation(nat: &action::Nat) -> Nat {
    let range = NatRange {
        addresses: nat.addresses.map(|(first, last)| first..=last),
        ports: nat.ports.map(|(first, last)| first..=last),
        persistent: nat.flags.contains(NatFlags::PERSISTENT),
        random: nat.flags.contains(NatFlags::RANDOM),
    };
    match nat.flags {
        flags if flags.contains(NatFlags::SRC) => Nat::Source(range),
        flags if flags.contains(NatFlags::DST) => Nat::Destination(range),
        _ => Nat::Existing,
    }
}
