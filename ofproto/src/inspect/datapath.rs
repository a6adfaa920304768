//! Cache entries and datapath actions as text.

use std::collections::HashSet;
use std::net::SocketAddr;

use vswitch_conntrack::{Nat, NatRange, Request};
use vswitch_dataplane::{Action, Edit, Megaflow};
use vswitch_packet::{Key, Time, key};
use vswitch_pipeline::InterfaceKind;
use vswitch_pipeline::model::{Interface, NoSuchBridge};

use super::fields::headers;
use crate::Switch;

/// Each poll thread's cache entries, as lines of `dpctl/dump-flows`. With a `bridge`, only those for
/// the packets that come in by its ports.
pub fn megaflows(switch: &Switch, bridge: Option<&str>) -> Result<Vec<Vec<String>>, NoSuchBridge> {
    let input = |interface: &Interface| match &interface.spec.kind {
        InterfaceKind::Tunnel(tunnel) => Some(tunnel.port),
        _ => interface.device(),
    };
    let inputs_of =
        |name| switch.read(|it| Ok(it.named(name)?.ports.interfaces().filter_map(input).collect()));
    let inputs: Option<HashSet<_>> = bridge.map(inputs_of).transpose()?;
    let is_wanted = |flow: &Megaflow| inputs.as_ref().is_none_or(|it| it.contains(&flow.input));
    let lines = |flows: Vec<_>| {
        flows.into_iter().filter(is_wanted).map(|it| line(&it, switch.now())).collect()
    };
    Ok(switch.dataplane().megaflows().into_iter().map(lines).collect())
}

fn line(flow: &Megaflow, now: Time) -> String {
    // A first pass is number 0.
    let table = flow.table.map_or("0".into(), |table| format!("{:#x}", table + 1));
    let children: Vec<_> = flow.children.iter().map(|child| child + 1).collect();
    format!(
        "recirc_id({table}),in_port({}),{}, packets:{}, bytes:{}, used:{:.3}s, actions:{}",
        flow.input.0,
        headers(&flow.key, &flow.mask, &flow.key).join(","),
        flow.tally.packets,
        flow.tally.bytes,
        (now - flow.used).as_secs_f64(),
        actions(&flow.actions, &flow.key, &children),
    )
}

/// `packet` says which protocols the rewrites are of, and `children` numbers the later passes.
pub(super) fn actions(list: &[Action], packet: &Key, children: &[usize]) -> String {
    let shown: Vec<_> = list.iter().map(|one| action(one, packet, children)).collect();
    if shown.is_empty() { "drop".into() } else { shown.join(",") }
}

fn action(action: &Action, packet: &Key, children: &[usize]) -> String {
    match action {
        Action::Output(port) | Action::OutputIfUp(port) => port.0.to_string(),
        Action::Truncate(len, list) => format!("trunc({len}),{}", actions(list, packet, children)),
        Action::Edit(change) => edit(change, packet),
        Action::Conntrack(request) => ct(request),
        Action::Meter(meter) => format!("meter({})", meter.id),
        Action::Police(_) => "police".into(),
        Action::Sample(chance, _) => {
            format!("sample(sample={:.1}%,actions(userspace))", 100.0 * chance.as_fraction())
        }
        Action::Recirculate(child) => format!("recirc({:#x})", children[*child as usize]),
        Action::Clone(list) => format!("clone({})", actions(list, packet, children)),
        Action::Upcall(_) => "userspace".into(),
        Action::Encapsulate(header, list) => {
            let outer = header.outer_key();
            let mut shown = Key::ZERO;
            let ends = [
                key::ETH_SRC,
                key::ETH_DST,
                key::IPV4_SRC,
                key::IPV4_DST,
                key::IPV6_SRC,
                key::IPV6_DST,
                key::TP_DST,
            ];
            ends.into_iter()
                .filter(|&bits| outer.get(bits) != 0)
                .for_each(|bits| shown.set(bits, u128::MAX));
            let header = headers(&outer, &shown, &outer).join(",");
            format!("clone(tnl_push({header}),{})", actions(list, &outer, children))
        }
        Action::Decapsulate(_, port) => format!("tnl_pop({})", port.0),
        Action::Drop(_) => "drop".into(),
    }
}

fn edit(edit: &Edit, packet: &Key) -> String {
    match edit {
        &Edit::Set { word, value, mask } => {
            let (mut values, mut masks) = (Key::ZERO, Key::ZERO);
            (values.0[usize::from(word)], masks.0[usize::from(word)]) = (value, mask);
            format!("set({})", headers(&values, &masks, packet).join(","))
        }
        Edit::SetTunnelOptions(options) => {
            format!("set(tunnel(options={}))", hex::encode(options))
        }
        Edit::PushVlan { tpid, tci } => {
            let tpid = if *tpid == key::eth_type::VLAN {
                String::new()
            } else {
                format!("tpid={tpid:#06x},")
            };
            format!("push_vlan({tpid}vid={},pcp={})", tci & 0xfff, tci >> 13)
        }
        Edit::SetQueue(0) => "set(skb_priority(0))".into(),
        Edit::SetQueue(queue) => format!("set(skb_priority(0x1{queue:04x}))"),
        Edit::PopVlan => "pop_vlan".into(),
        Edit::PushMpls { eth_type, lse } => {
            format!("push_mpls(lse={lse:#x},eth_type={eth_type:#x})")
        }
        Edit::PopMpls { eth_type } => format!("pop_mpls(eth_type={eth_type:#x})"),
        Edit::Untrack => "ct_clear".into(),
        Edit::Select(selector) => format!("select(buckets={})", selector.buckets().len()),
        Edit::CheckLength(len) => format!("check_pkt_len(size={len})"),
    }
}

fn ct(request: &Request) -> String {
    let Request { zone, commit, force, mark, label, nat, .. } = request;
    let parts = [
        commit.then(|| "commit".into()),
        force.then(|| "force_commit".into()),
        (zone.0 != 0).then(|| format!("zone={}", zone.0)),
        (mark.mask != 0).then(|| format!("mark={:#x}/{:#x}", mark.value, mark.mask)),
        (label.mask != 0).then(|| format!("label={:#x}/{:#x}", label.value, label.mask)),
        nat.as_ref().map(|nat| match nat {
            Nat::Existing => "nat".into(),
            Nat::Source(range) => format!("nat(src{})", nat_range(range)),
            Nat::Destination(range) => format!("nat(dst{})", nat_range(range)),
        }),
    ];
    match parts.into_iter().flatten().collect::<Vec<String>>().join(",") {
        parts if parts.is_empty() => "ct".into(),
        parts => format!("ct({parts})"),
    }
}

fn nat_range(NatRange { addresses, ports, .. }: &NatRange) -> String {
    let Some((&first, &last)) = addresses.as_ref().map(|range| (range.start(), range.end())) else {
        return String::new();
    };
    let addresses = if first == last { String::new() } else { format!("{first}-") };
    match ports.as_ref().map(|range| (*range.start(), *range.end())) {
        None => format!("={addresses}{last}"),
        Some((low, high)) if low == high => format!("={addresses}{}", SocketAddr::new(last, low)),
        Some((low, high)) => format!("={addresses}{}-{high}", SocketAddr::new(last, low)),
    }
}
