//! Ports: one interface or a bond of several, with their VLANs.

use vswitch_ovsdb::{Database, Row, Uuid};

use super::{Bond, Claimed, Interface, Qos, Reader, SpanningTree, TreePort};
use crate::keyword::{PriorityTags, VlanMode};
use crate::value::{self, Mac};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub uuid: Uuid,
    pub name: String,
    /// By default a port with a `tag` is an access port, and any other a trunk.
    pub vlan_mode: VlanMode,
    pub tag: Option<u16>,
    /// Empty allows every VLAN.
    pub trunks: Vec<u16>,
    pub cvlans: Vec<u16>,
    /// The TPID of the service tag that a `dot1q-tunnel` port adds.
    pub qinq_ethtype: u16,
    pub priority_tags: PriorityTags,
    pub protected: bool,
    /// It is deleted when the host has booted.
    pub transient: bool,
    /// What the port counts as when the bridge chooses its own address.
    pub mac: Option<Mac>,
    pub bond: Bond,
    pub stp: TreePort,
    pub rstp: TreePort,
    /// Whether a bridge that snoops sends it all multicast, and all reports of listeners.
    pub gets_multicast: bool,
    pub gets_reports: bool,
    pub qos: Option<Qos>,
    /// In order of name. More than one make a bond.
    pub interfaces: Vec<Interface>,
    pub unsupported: Vec<String>,
}

const TPID_8021AD: u16 = 0x88a8;
const TPID_8021Q: u16 = 0x8100;

impl Port {
    /// Its settings for the kind of tree that the bridge runs.
    pub fn in_tree(&self, tree: &SpanningTree) -> TreePort {
        if tree.is_rapid { self.rstp } else { self.stp }
    }

    /// The local port of a bridge that has no rows for it. It has the nil UUID.
    pub fn local(bridge: &str) -> Self {
        let (uuid, tag, trunks, cvlans, mac, bond, stp, rstp, qos, unsupported) =
            Default::default();
        Self {
            uuid,
            name: bridge.to_owned(),
            vlan_mode: VlanMode::Trunk,
            tag,
            trunks,
            cvlans,
            qinq_ethtype: TPID_8021AD,
            priority_tags: PriorityTags::Never,
            protected: false,
            transient: false,
            mac,
            bond,
            stp: TreePort { takes_part: false, ..stp },
            rstp: TreePort { takes_part: false, ..rstp },
            gets_multicast: false,
            gets_reports: false,
            qos,
            interfaces: vec![Interface::local(bridge)],
            unsupported,
        }
    }

    pub(super) fn read(db: &Database, port: &Row, claimed: &mut Claimed) -> Self {
        let mut row = Reader::new(db, port);
        let tag = row.number("tag");
        let default_mode = if tag.is_some() { VlanMode::Access } else { VlanMode::Trunk };
        let interfaces = claimed.take(&mut row, "interfaces");
        let members: Vec<_> = interfaces.iter().map(|it| it.name()).collect();
        let vlan_mode = row.keyword("vlan_mode").unwrap_or(default_mode);
        for column in unused_by(vlan_mode).iter().filter(|column| !port.get(column).is_empty()) {
            row.report(format!("{column} is not used, since the port's VLAN mode is {vlan_mode}"));
        }
        Self {
            uuid: port.uuid(),
            name: row.text("name"),
            vlan_mode,
            tag,
            trunks: row.numbers("trunks"),
            cvlans: row.numbers("cvlans"),
            qinq_ethtype: row.other("qinq-ethtype", parse_tpid).unwrap_or(TPID_8021AD),
            priority_tags: row
                .other("priority-tags", parse_priority_tags)
                .unwrap_or(PriorityTags::Never),
            protected: row.flag("protected"),
            transient: row.other_flag("transient"),
            mac: row.mac("mac"),
            bond: Bond::read(&mut row, &members),
            stp: TreePort::read_stp(&mut row),
            rstp: TreePort::read_rstp(&mut row),
            gets_multicast: row.other_flag("mcast-snooping-flood"),
            gets_reports: row.other_flag("mcast-snooping-flood-reports"),
            qos: row.children("qos").next().map(|qos| Qos::read(db, qos, &mut row)),
            interfaces: interfaces.into_iter().map(|it| Interface::read(db, it)).collect(),
            unsupported: row.finish(),
        }
    }
}

fn unused_by(mode: VlanMode) -> &'static [&'static str] {
    match mode {
        VlanMode::Trunk => &["tag", "cvlans"],
        VlanMode::Access => &["trunks", "cvlans"],
        VlanMode::NativeTagged | VlanMode::NativeUntagged => &["cvlans"],
        VlanMode::Dot1qTunnel => &["trunks"],
    }
}

fn parse_tpid(text: &str) -> Result<u16, String> {
    match text.to_ascii_lowercase().as_str() {
        "802.1ad" => Ok(TPID_8021AD),
        "802.1q" => Ok(TPID_8021Q),
        _ => Err("expected 802.1ad or 802.1q".to_owned()),
    }
}

/// The setting was once a boolean, and OVS still reads it as one.
fn parse_priority_tags(text: &str) -> Result<PriorityTags, String> {
    match value::boolean(text) {
        Ok(true) => Ok(PriorityTags::IfNonzero),
        Ok(false) => Ok(PriorityTags::Never),
        Err(_) => text.parse(),
    }
}
