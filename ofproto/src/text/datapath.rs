//! Datapath actions as text.

use std::net::SocketAddr;

use vswitch_conntrack::{Nat, NatRange, Request};
use vswitch_dataplane::{Action, Dataplane, DpPort, Edit};
use vswitch_packet::{Key, Packet, Pool, Reframing, key};

use super::fields::headers;

pub struct Printer<'a> {
    /// Where ports have their names, if those are to be shown.
    pub names: Option<&'a Dataplane>,
    /// The numbers of the later passes.
    pub children: &'a [usize],
}

impl Printer<'_> {
    pub fn port(&self, port: DpPort) -> String {
        let named = self.names.and_then(|dataplane| dataplane.port(port));
        named.map_or_else(|| port.0.to_string(), |port| port.name.escape_debug().to_string())
    }

    /// `key` is that of a packet that the actions are for.
    pub fn actions(&self, list: &[Action], key: &Key) -> String {
        let mut packet = Pool::default().take(0);
        packet.key = *key;
        let is_rewrite =
            |it: &Action| matches!(it, Action::Edit(Edit::Set { .. } | Edit::SetTunnelOptions(_)));
        let mut shown = Vec::new();
        for run in list.chunk_by(|one, next| is_rewrite(one) && is_rewrite(next)) {
            match is_rewrite(&run[0]) {
                true => shown.extend(rewrites(run, &mut packet)),
                false => shown.extend(self.action(&run[0], &mut packet)),
            }
        }
        if shown.is_empty() { "drop".into() } else { shown.join(",") }
    }

    fn action(&self, action: &Action, packet: &mut Packet) -> Option<String> {
        let inner = |list| self.actions(list, &packet.key);
        Some(match action {
            &Action::Output(port) | &Action::OutputIfUp(port) => self.port(port),
            Action::Truncate(Action::WHOLE, list) => inner(list),
            Action::Truncate(len, list) => format!("trunc({len}),{}", inner(list)),
            Action::Edit(Edit::Untrack) if packet.key.get(key::CT_STATE) == 0 => return None,
            Action::Edit(change) => {
                change.edit_key(packet);
                edit(change)?
            }
            Action::Conntrack(request) => {
                packet.key.set(key::CT_STATE, key::CtState::TRACKED.bits().into());
                ct(request)
            }
            Action::Meter(meter) => format!("meter({})", meter.id),
            Action::Police(_) => "police".into(),
            Action::Sample(chance, _) => {
                format!("sample(sample={:.1}%,actions(userspace))", 100.0 * chance.as_fraction())
            }
            Action::Recirculate(child) => format!("recirc({:#x})", self.children[*child as usize]),
            Action::Clone(list) => match inner(list) {
                // Nothing is left that the copy would keep from the original.
                outputs if !outputs.contains(['(', '_']) => outputs,
                list => format!("clone({list})"),
            },
            Action::Upcall(_) => "userspace".into(),
            Action::Encapsulate(header, list) => {
                let (outer, mut shown) = (header.outer_key(), Key::ZERO);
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
                format!(
                    "clone(tnl_push({}),{})",
                    headers(&outer, &shown, &outer).join(","),
                    self.actions(list, &outer)
                )
            }
            &Action::Decapsulate(_, port) => format!("tnl_pop({})", self.port(port)),
            Action::Drop(_) => "drop".into(),
        })
    }
}

/// A `set` for each header that a run of rewrites writes to. A tunnel is shown whole, and only if it changes.
fn rewrites(run: &[Action], packet: &mut Packet) -> Vec<String> {
    let (before, mut written, mut options) = (packet.key, Key::ZERO, None);
    for edit in
        run.iter().filter_map(|it| if let Action::Edit(edit) = it { Some(edit) } else { None })
    {
        edit.edit_key(packet);
        match edit {
            &Edit::Set { word, mask, .. } => written.0[usize::from(word)] |= mask,
            Edit::SetTunnelOptions(bytes) => {
                options = Some(bytes).filter(|bytes| !bytes.is_empty())
            }
            _ => {}
        }
    }
    let (after, mut shown) = (packet.key, Vec::new());
    written.0[key::TUNNEL_WORDS].fill(0);
    if after.0[key::TUNNEL_WORDS] != before.0[key::TUNNEL_WORDS] {
        let fields = [
            key::TUN_ID,
            key::TUN_IPV4_SRC,
            key::TUN_IPV4_DST,
            key::TUN_IPV6_SRC,
            key::TUN_IPV6_DST,
        ];
        let set = fields
            .into_iter()
            .chain([key::TUN_TOS, key::TUN_TTL, key::TUN_GBP, key::TUN_FLAGS])
            .filter(|&bits| after.get(bits) != 0);
        set.for_each(|bits| written.set(bits, u128::MAX));
        shown.extend(
            written.0[key::TUNNEL_WORDS].iter().all(|&word| word == 0).then(|| "tunnel()".into()),
        );
    }
    shown.extend(headers(&after, &written, &after));
    shown.extend(options.map(|options| format!("tunnel(options={})", hex::encode(options))));
    shown.into_iter().map(|header| format!("set({header})")).collect()
}

/// `None` for those that [`rewrites`] shows.
fn edit(edit: &Edit) -> Option<String> {
    Some(match edit {
        Edit::Set { .. } | Edit::SetTunnelOptions(_) => return None,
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
        &Edit::PushMpls { eth_type, lse } => format!("push_mpls({})", label(lse, eth_type)),
        Edit::PopMpls { eth_type } => format!("pop_mpls(eth_type={eth_type:#x})"),
        Edit::CopyTtlIn => "copy_ttl_in".into(),
        &Edit::Reframe(change) => match change {
            Reframing::Wrap { eth_type: key::eth_type::PBB, shim } => {
                format!("push_pbb(itag={shim:#x})")
            }
            Reframing::Wrap { eth_type, shim } => {
                format!("add_mpls({}),push_eth", label(shim, eth_type))
            }
            Reframing::Unwrap => "unwrap".into(),
            Reframing::SetEthType(kind) => format!("set(eth_type({kind:#06x}))"),
            Reframing::SetIpProtocol(protocol) => format!("set(ip(proto={protocol}))"),
            Reframing::CopyTtlOut => "copy_ttl_out".into(),
        },
        Edit::Untrack => "ct_clear".into(),
        Edit::Select(selector) => format!("select(buckets={})", selector.buckets().len()),
        Edit::CheckLength(len) => format!("check_pkt_len(size={len})"),
    })
}

fn label(lse: u32, eth_type: u16) -> String {
    format!(
        "label={},tc={},ttl={},bos={},eth_type={eth_type:#x}",
        lse >> 12,
        lse >> 9 & 7,
        lse & 0xff,
        lse >> 8 & 1
    )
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
