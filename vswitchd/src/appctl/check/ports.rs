//! Ports that do not work, or not as fast as they could.

use std::collections::BTreeMap;

use vswitch_ovsdb::{Database, Row};
use vswitch_report::Finding;
use vswitch_report::Severity::{Error, Note, Warning};

/// How many ports with the same fault are named.
const MAX_NAMED: usize = 5;

pub fn findings(db: &Database) -> Vec<Finding> {
    let mut all = Vec::from_iter(db.rows("Bridge").filter_map(of_bridge));
    for port in db.rows("Port") {
        all.extend(db.follow(port, "interfaces").flat_map(|it| of_interface(it, port)));
    }
    all.extend(without_shortcut(db));
    all
}

fn of_bridge(bridge: &Row) -> Option<Finding> {
    let remedy = format!("Remove the cause, or the bridge: vswitchctl del-br {}", bridge.name());
    let problem = bridge.get("status").get("error")?;
    Some(Finding::new(Error, format!("bridge {}", bridge.name()), problem, remedy))
}

fn of_interface(row: &Row, port: &Row) -> Vec<Finding> {
    let mut all = Vec::new();
    let mut add = |severity, problem: &str, remedy: &str| {
        all.push(Finding::new(severity, format!("interface {}", row.name()), problem, remedy));
    };
    if let Some(error) = row.get("error").as_str() {
        let removal = format!("vswitchctl del-port {}", port.name());
        add(Error, error, &format!("It opens once the cause is gone. To remove it: {removal}"));
    }
    if let Some(warning) = row.get("status").get("warning") {
        let remedy = match row.get("type").as_str() {
            Some("afxdp") => {
                "Do as it says, or give the port the default type, which needs no XDP."
            }
            _ => "Do as it says. The port works meanwhile, but not at its best.",
        };
        add(Warning, warning, remedy);
    }
    let is_device = matches!(row.get("type").as_str(), Some("" | "system" | "afxdp"));
    if is_device && row.get("link_state").as_str() == Some("down") {
        let severity = if port.get("interfaces").len() > 1 { Warning } else { Note };
        match row.get("admin_state").as_str() {
            Some("down") => {
                add(severity, "it is down", &format!("Run: ip link set {} up", row.name()))
            }
            _ => {
                add(severity, "it has no carrier", "Check its cable, or the other end of the veth.")
            }
        }
    }
    if row.get("lacp_current").as_bool() == Some(false) {
        add(Warning, "it hears no LACP partner", "Turn LACP on in the switch at the other end.");
    }
    if row.get("bfd_status").get("forwarding") == Some("false") {
        add(Warning, "its BFD session is down", "See `ovs-appctl bfd/show`, and check the peer.");
    }
    all
}

/// A kernel that lacks something gives all ports the same reason.
fn without_shortcut(db: &Database) -> impl Iterator<Item = Finding> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    for row in db.rows("Interface") {
        if let Some(reason) =
            row.get("status").get("shortcut").and_then(|it| it.strip_prefix("off: "))
        {
            ports.entry(reason).or_default().push(row.name());
        }
    }
    ports.into_iter().map(|(reason, mut names)| {
        names.sort_unstable();
        let more = names.split_off(names.len().min(MAX_NAMED)).len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        Finding::new(
            Warning,
            format!("interface {}{more}", names.join(", ")),
            format!("the kernel cannot forward its flows, so they take the slower way through the daemon: {reason}"),
            "The shortcut needs Linux 6.1, CAP_BPF, and the modules ifb, nft_fwd_netdev, cls_bpf, vxlan and geneve.",
        )
    })
}
