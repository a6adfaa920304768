//! Working out what datapath actions would hand to later passes, without running them.

use std::net::IpAddr;

use vswitch_conntrack::{Nat, Request};
use vswitch_dataplane::Action;
use vswitch_packet::key::{self, CtState, VLAN_PRESENT};
use vswitch_packet::{Key, Packet, Pool};

use crate::translate::tuple_fields;

/// Follows `actions` on a packet that may be no more than a key, and gives `next_pass` each child
/// with its packet. `verdict` stands in for connection tracking.
pub(super) fn rehearse(
    actions: &[Action],
    packet: &Packet,
    verdict: &mut dyn FnMut() -> CtState,
    next_pass: &mut dyn FnMut(usize, Box<Packet>),
) {
    let mut packet = Pool::default().duplicate(packet);
    for (index, action) in actions.iter().enumerate() {
        let key = &mut packet.key;
        match action {
            &Action::Set { word, value, mask } => {
                let word = &mut key.0[usize::from(word)];
                *word = *word & !mask | value;
            }
            Action::SetTunnelOptions(options) => packet.set_tunnel_options(options),
            Action::PushVlan { tci, .. } => {
                key.set(key::INNER_VLAN_TCI, key.get(key::VLAN_TCI));
                key.set(key::VLAN_TCI, (tci | VLAN_PRESENT).into());
            }
            Action::PopVlan => {
                key.set(key::VLAN_TCI, key.get(key::INNER_VLAN_TCI));
                key.set(key::INNER_VLAN_TCI, 0);
            }
            &Action::PushMpls { eth_type, lse } => relabel(key, eth_type, lse),
            &Action::PopMpls { eth_type } => relabel(key, eth_type, 0),
            Action::Conntrack(request)
                if matches!(actions.get(index + 1), Some(Action::Recirculate(_))) =>
            {
                track(key, request, verdict());
            }
            Action::Untrack => vswitch_conntrack::untrack(&mut packet),
            Action::Select(selector) => key.set(key::BRANCH, selector.choose(key).into()),
            &Action::CheckLength(len) => {
                let larger = Action::is_longer(&packet, len);
                packet.key.set(key::BRANCH, larger.into());
            }
            &Action::Recirculate(child) => {
                next_pass(child as usize, Pool::default().duplicate(&packet))
            }
            Action::Clone(actions) | Action::Truncate(_, actions) => {
                rehearse(actions, &packet, verdict, next_pass)
            }
            Action::Encapsulate(header, actions) => {
                let mut outer = Pool::default().take(0);
                outer.key = header.outer_key();
                rehearse(actions, &outer, verdict, next_pass);
            }
            _ => {}
        }
    }
}

fn relabel(key: &mut Key, eth_type: u16, lse: u32) {
    key.set(key::ETH_TYPE, eth_type.into());
    key.set(key::MPLS_LSE, lse.into());
}

/// Takes the packet as the first of its connection, and NAT as choosing the start of its range.
fn track(key: &mut Key, request: &Request, state: CtState) {
    let Some(tuple) = tuple_fields(key.get(key::ETH_TYPE) as u16) else {
        return key.set(key::CT_STATE, (CtState::TRACKED | CtState::INVALID).bits().into());
    };
    for (own, original) in tuple {
        key.set(original, key.get(own));
    }
    key.set(key::CT_STATE, state.bits().into());
    key.set(key::CT_ZONE, request.zone.0.into());
    key.set_masked(key::CT_MARK, request.mark.value.into(), request.mark.mask.into());
    key.set_masked(key::CT_LABEL, request.label.value, request.label.mask);

    let (range, address, port) = match &request.nat {
        Some(Nat::Source(range)) => (range, tuple[0].0, key::TP_SRC),
        Some(Nat::Destination(range)) => (range, tuple[1].0, key::TP_DST),
        Some(Nat::Existing) | None => return,
    };
    match range.addresses.as_ref().map(|addresses| *addresses.start()) {
        Some(IpAddr::V4(first)) => key.set(address, first.to_bits().into()),
        Some(IpAddr::V6(first)) => key.set(address, first.to_bits()),
        None => {}
    }
    range.ports.iter().for_each(|ports| key.set(port, (*ports.start()).into()));
}
