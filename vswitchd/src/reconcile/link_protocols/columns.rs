//! The link protocols' statuses, as the database shows them. A protocol that does not run leaves its own empty.

use vswitch_ovsdb::Datum;
use vswitch_packet::Time;
use vswitch_protocols::bfd;
use vswitch_protocols::bond::{Freshness, MemberStatus};
use vswitch_protocols::spanning_tree::{BridgeId, PortStatus, Status as Tree, Version};

type Values = Vec<(&'static str, Datum)>;
type StatusMap = Vec<(&'static str, String)>;

pub fn of_interface(bfd: Option<&bfd::Status>, member: Option<&MemberStatus>) -> Values {
    let lacp_current = member.and_then(|it| it.lacp).map(|it| it.freshness == Freshness::Current);
    vec![
        ("bfd_status", Datum::map(bfd.into_iter().flat_map(describe_bfd))),
        ("lacp_current", Datum::set(lacp_current)),
    ]
}

/// STP shares `status` with what is in `status` already.
pub fn of_bridge(tree: Option<&Tree>, mut status: StatusMap) -> Values {
    let mut rstp_status = StatusMap::new();
    match tree {
        Some(Tree { bridge, root, .. }) if bridge.version == Version::Stp => status.extend([
            ("stp_bridge_id", stp_id(bridge.id)),
            ("stp_designated_root", stp_id(root.root)),
            ("stp_root_path_cost", root.cost.to_string()),
        ]),
        Some(tree @ Tree { bridge, root, .. }) => rstp_status.extend([
            ("rstp_bridge_id", rstp_id(bridge.id)),
            ("rstp_root_id", rstp_id(root.root)),
            ("rstp_root_path_cost", root.cost.to_string()),
            ("rstp_designated_id", rstp_id(root.bridge)),
            ("rstp_designated_port_id", format!("{:04x}", root.port)),
            ("rstp_bridge_port_id", format!("{:04x}", tree.root_port().map_or(0, |it| it.spec.id))),
        ]),
        None => {}
    }
    vec![("status", Datum::map(status)), ("rstp_status", Datum::map(rstp_status))]
}

pub fn of_port(part: Option<(&Tree, &PortStatus)>, mut status: StatusMap, now: Time) -> Values {
    let (mut rstp_status, mut counts, mut rstp_counts) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((tree, port @ PortStatus { spec, designated, history, .. })) = part {
        let (role, state) = tree.words_for(port);
        if tree.bridge.version == Version::Stp {
            status.extend([
                ("stp_port_id", spec.id.to_string()),
                ("stp_role", role.to_owned()),
                ("stp_state", state.to_owned()),
                ("stp_sec_in_state", (now - history.changed).as_secs().to_string()),
            ]);
            counts = vec![
                ("stp_tx_count", history.sent),
                ("stp_rx_count", history.received),
                ("stp_error_count", history.bad),
            ];
        } else {
            rstp_status = vec![
                ("rstp_port_id", format!("{:04x}", spec.id)),
                ("rstp_port_role", role.to_owned()),
                ("rstp_port_state", state.to_owned()),
                ("rstp_designated_bridge_id", rstp_id(designated.bridge)),
                ("rstp_designated_port_id", format!("{:04x}", designated.port)),
                ("rstp_designated_path_cost", designated.cost.to_string()),
            ];
            rstp_counts = vec![
                ("rstp_tx_count", history.sent),
                ("rstp_rx_count", history.received),
                ("rstp_error_count", history.bad),
                ("rstp_uptime", (now - history.added).as_secs()),
            ];
        }
    }
    let counters = |counts: Vec<(&str, u64)>| {
        Datum::map(counts.into_iter().map(|(name, it)| (name, it as i64)))
    };
    vec![
        ("status", Datum::map(status)),
        ("statistics", counters(counts)),
        ("rstp_status", Datum::map(rstp_status)),
        ("rstp_statistics", counters(rstp_counts)),
    ]
}

pub fn stp_id(id: BridgeId) -> String {
    format!("{:04x}.{:012x}", id.priority(), id.address().to_bits())
}

/// RSTP has only four bits of priority, and gives the other twelve to the system.
fn rstp_id(id: BridgeId) -> String {
    format!(
        "{:x}.{:03x}.{:012x}",
        id.priority() >> 12,
        id.priority() & 0xfff,
        id.address().to_bits()
    )
}

fn describe_bfd(status: &bfd::Status) -> [(&'static str, String); 6] {
    [
        ("state", status.state.to_owned()),
        ("forwarding", status.forwarding.to_string()),
        ("diagnostic", status.diagnostic.to_owned()),
        ("remote_state", status.remote_state.to_owned()),
        ("remote_diagnostic", status.remote_diagnostic.to_owned()),
        ("flap_count", status.flap_count.to_string()),
    ]
}
