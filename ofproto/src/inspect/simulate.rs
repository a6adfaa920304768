//! Working out what datapath actions would hand to later passes, without running them.

use std::net::IpAddr;

use vswitch_conntrack::{Nat, Request};
use vswitch_dataplane::Action;
use vswitch_packet::key::{self, CtState};
use vswitch_packet::{Packet, Pool};
use vswitch_pipeline::translate::tuple_fields;

/// Follows `actions` on a packet that may be no more than a key, and gives `next_pass` each child
/// with its packet. `verdict` stands in for connection tracking.
pub(super) fn follow(
    actions: &[Action],
    packet: &Packet,
    verdict: &mut dyn FnMut() -> CtState,
    next_pass: &mut dyn FnMut(usize, Box<Packet>),
) {
    let mut packet = Pool::default().duplicate(packet);
    for (index, action) in actions.iter().enumerate() {
        match action {
            Action::Edit(edit) if packet.frame_len() == 0 => edit.edit_key(&mut packet),
            Action::Edit(edit) if edit.edit_packet(&mut packet).is_err() => return,
            Action::Edit(_) => {}
            Action::Conntrack(request)
                if matches!(actions.get(index + 1), Some(Action::Recirculate(_))) =>
            {
                track(&mut packet, request, verdict());
            }
            &Action::Recirculate(child) => {
                next_pass(child as usize, Pool::default().duplicate(&packet))
            }
            Action::Clone(actions) | Action::Truncate(_, actions) => {
                follow(actions, &packet, verdict, next_pass)
            }
            Action::Encapsulate(header, actions) => {
                let mut outer = Pool::default().take(0);
                outer.key = header.outer_key();
                follow(actions, &outer, verdict, next_pass);
            }
            // No later pass that can be foreseen depends on these.
            Action::Conntrack(_)
            | Action::Output(_)
            | Action::OutputIfUp(_)
            | Action::Meter(_)
            | Action::Police(_)
            | Action::Sample(..)
            | Action::Upcall(_)
            | Action::Decapsulate(..)
            | Action::Drop(_) => {}
        }
    }
}

/// Takes the packet as the first of its connection, and NAT as choosing the start of its range.
fn track(packet: &mut Packet, request: &Request, state: CtState) {
    let key = &mut packet.key;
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
    let first_address = range.addresses.as_ref().map(|addresses| match addresses.start() {
        IpAddr::V4(first) => (address, first.to_bits().into()),
        IpAddr::V6(first) => (address, first.to_bits()),
    });
    for (field, value) in first_address
        .into_iter()
        .chain(range.ports.iter().map(|ports| (port, (*ports.start()).into())))
    {
        // Into the bytes if there are any, and into the key in any case.
        packet.set(field, value);
        packet.key.set(field, value);
    }
}

/// What is left of `actions` if the packet goes nowhere but to controllers and the connection tracker.
pub(super) fn without_outputs(actions: Vec<Action>) -> Vec<Action> {
    let kept = |action| match action {
        Action::Clone(inner) => Some(Action::Clone(without_outputs(inner))),
        Action::Edit(_) | Action::Conntrack(_) | Action::Meter(_) | Action::Upcall(_) => {
            Some(action)
        }
        Action::Output(_)
        | Action::OutputIfUp(_)
        | Action::Truncate(..)
        | Action::Police(_)
        | Action::Sample(..)
        | Action::Recirculate(_)
        | Action::Encapsulate(..)
        | Action::Decapsulate(..)
        | Action::Drop(_) => None,
    };
    actions.into_iter().filter_map(kept).collect()
}
