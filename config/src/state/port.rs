//! Ports: one interface or a bond of several, with their VLANs.

use vswitch_ovsdb::{Database, Row, Uuid};

use super::{Claimed, Interface, Reader};
use crate::keyword::{PriorityTags, VlanMode};
use crate::value;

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
    /// The member that a bond prefers. Every bond is active-backup.
    pub bond_primary: Option<String>,
    /// In order of name. More than one make a bond.
    pub interfaces: Vec<Interface>,
    pub unsupported: Vec<String>,
}

const TPID_8021AD: u16 = 0x88a8;
const TPID_8021Q: u16 = 0x8100;

impl Port {
    pub(super) fn read(db: &Database, port: &Row, claimed: &mut Claimed) -> Self {
        let mut row = Reader::new(db, port);
        let tag = row.number("tag");
        let default_mode = if tag.is_some() { VlanMode::Access } else { VlanMode::Trunk };
        let interfaces = claimed.take(&mut row, "interfaces");
        Self {
            uuid: port.uuid(),
            name: row.text("name"),
            vlan_mode: row.keyword("vlan_mode").unwrap_or(default_mode),
            tag,
            trunks: row.numbers("trunks"),
            cvlans: row.numbers("cvlans"),
            qinq_ethtype: row.other("qinq-ethtype", parse_tpid).unwrap_or(TPID_8021AD),
            priority_tags: row
                .other("priority-tags", parse_priority_tags)
                .unwrap_or(PriorityTags::Never),
            protected: row.flag("protected"),
            bond_primary: row.other_text("bond-primary"),
            interfaces: interfaces.into_iter().map(|it| Interface::read(db, it)).collect(),
            unsupported: row.finish(),
        }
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
