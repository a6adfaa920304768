//! Where the database keeps each key of the file, and how the file spells what is kept there.

use serde_json::Value;
use vswitch_ovsdb::{Atom, Datum};

use crate::{DATABASE, value};

pub(super) struct Key {
    pub name: &'static str,
    /// A `column`, or `column:key` for a key of a map.
    pub setting: &'static str,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    /// Just as the database has it.
    Plain,
    List,
    /// Text in which letter case means nothing.
    Word,
    /// Text that stands for a number or a flag, or else is a word.
    Scalar,
    DatapathId,
}

use Form::*;

macro_rules! keys {
    ($($name:literal: $form:ident $(in $setting:literal)?,)+) => {
        &[$(Key { name: $name, setting: [$($setting,)? $name][0], form: $form }),+]
    };
}

const SWITCH: &[Key] = keys! {
    "pmd_cpu_mask": Word in "other_config:pmd-cpu-mask",
    "pmd_sleep_max": Scalar in "other_config:pmd-sleep-max",
    "vlan_limit": Scalar in "other_config:vlan-limit",
    "flow_limit": Scalar in "other_config:flow-limit",
    "stats_update_interval": Scalar in "other_config:stats-update-interval",
    "kernel_conntrack_mirror": Scalar in "other_config:kernel-conntrack-mirror",
    "shortcut": Scalar in "other_config:shortcut",
};

const SSL: &[Key] = keys! {
    "private_key": Plain,
    "certificate": Plain,
    "ca_cert": Plain,
};

const BRIDGE: &[Key] = keys! {
    "fail_mode": Plain,
    "protocols": List,
    "datapath_id": DatapathId in "other_config:datapath-id",
    "datapath_type": Plain,
    "hwaddr": Word in "other_config:hwaddr",
    "mac_aging_time": Scalar in "other_config:mac-aging-time",
    "mac_table_size": Scalar in "other_config:mac-table-size",
    "forward_bpdu": Scalar in "other_config:forward-bpdu",
    "flood_vlans": List,
};

const PORT: &[Key] = keys! {
    "bond_primary": Plain in "other_config:bond-primary",
    "vlan_mode": Plain,
    "tag": Plain,
    "trunks": List,
    "cvlans": List,
    "priority_tags": Word in "other_config:priority-tags",
    "protected": Plain,
};

const INTERFACE: &[Key] = keys! {
    "type": Word,
    "ofport": Plain in "ofport_request",
    "mtu": Plain in "mtu_request",
    "mac": Word,
    "peer": Plain in "options:peer",
    "tx_pcap": Plain in "options:tx_pcap",
    "remote_ip": Word in "options:remote_ip",
    "local_ip": Word in "options:local_ip",
    "key": Scalar in "options:key",
    "in_key": Scalar in "options:in_key",
    "out_key": Scalar in "options:out_key",
    "csum": Scalar in "options:csum",
    "egress_pkt_mark": Scalar in "options:egress_pkt_mark",
    "dst_port": Scalar in "options:dst_port",
    "tos": Scalar in "options:tos",
    "ttl": Scalar in "options:ttl",
    "df_default": Scalar in "options:df_default",
};

const MIRROR: &[Key] = keys! {
    "select_all": Plain,
    "select_vlan": List,
    "output_vlan": Plain,
    "snaplen": Plain,
};

/// The keys that rows of `table` hold, but for those that name other rows.
pub(super) fn of(table: &str) -> &'static [Key] {
    match table {
        DATABASE => SWITCH,
        "SSL" => SSL,
        "Bridge" => BRIDGE,
        "Port" => PORT,
        "Interface" => INTERFACE,
        "Mirror" => MIRROR,
        _ => &[],
    }
}

pub(super) fn find(table: &str, setting: &str) -> Option<&'static Key> {
    of(table).iter().find(|key| key.setting == setting)
}

impl Key {
    /// What a row holds for this key. `column` reads the row.
    pub fn stored<'a>(&self, column: impl Fn(&str) -> Option<&'a Datum>) -> Option<Datum> {
        match self.setting.split_once(':') {
            Some((map, key)) => column(map)?.get(key).map(Datum::from),
            None => column(self.setting).cloned(),
        }
    }

    /// The canonical form of `stored` in a file, or `None` for a column that is not set.
    pub fn spell(&self, stored: &Datum) -> Option<Value> {
        let atom = stored.keys().next()?;
        let word = || atom.as_str().unwrap_or_default().to_ascii_lowercase();
        Some(match self.form {
            _ if atom.as_str() == Some("") || atom.as_bool() == Some(false) => return None,
            Plain => plain(atom),
            List => stored.keys().map(plain).collect(),
            Word => word().into(),
            Scalar => scalar(word()),
            DatapathId => value::datapath_id(&word())
                .map_or_else(|_| word(), |id| format!("{id:016x}"))
                .into(),
        })
    }
}

fn plain(atom: &Atom) -> Value {
    serde_json::json!(atom)
}

fn scalar(word: String) -> Value {
    let number = value::number(&word, 0, u32::MAX).map(Value::from);
    number.or_else(|_| value::boolean(&word).map(Value::from)).unwrap_or_else(|_| word.into())
}
