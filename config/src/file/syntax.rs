//! The keys of the configuration file. Checks that need only one value are made here.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use toml::Spanned;
use vswitch_ovsdb::Atom;

use crate::keyword::{FailMode, InterfaceType, PriorityTags, Protocol, VlanMode};
use crate::typo::nearest;

pub(super) type Name = Spanned<String>;
pub(super) type Text = Option<Spanned<Scalar>>;
type Vlan = Number<0, 4095>;
type Count = Number<1, { u32::MAX }>;

/// A message of serde's, with the nearest key in place of its list of all that it knows.
pub(super) fn explain(message: &str) -> String {
    let unknown = message.strip_prefix("unknown field `");
    let Some((typed, known)) = unknown.and_then(|it| it.rsplit_once("`, expected ")) else {
        return message.to_owned();
    };
    match nearest(typed, known.split('`').skip(1).step_by(2)) {
        Some(key) => format!("unknown field `{typed}`; did you mean `{key}`?"),
        None => message.to_owned(),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(default)]
    pub switch: Switch,
    pub ssl: Option<Ssl>,
    #[serde(default)]
    pub bridge: BTreeMap<Name, Bridge>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of settings")]
pub(super) struct Switch {
    /// Only text: as a number, 10 could be meant as decimal or as hexadecimal.
    pub pmd_cpu_mask: Option<Spanned<String>>,
    pub pmd_sleep_max: Option<Number<0, { u32::MAX }>>,
    pub vlan_limit: Option<Number<0, 2>>,
    pub flow_limit: Option<Number<0, { u32::MAX }>>,
    pub stats_update_interval: Option<Number<5000, { u32::MAX }>>,
    pub kernel_conntrack_mirror: Option<bool>,
    pub shortcut: Option<bool>,
    pub managers: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of the files for TLS")]
pub(super) struct Ssl {
    pub private_key: Spanned<String>,
    pub certificate: Spanned<String>,
    pub ca_cert: Spanned<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a bridge's settings")]
pub(super) struct Bridge {
    pub controllers: Vec<Spanned<String>>,
    pub fail_mode: Option<FailMode>,
    pub protocols: Option<Vec<Protocol>>,
    pub datapath_id: Text,
    pub datapath_type: Option<Spanned<String>>,
    pub hwaddr: Option<Spanned<String>>,
    pub mac_aging_time: Option<Count>,
    pub mac_table_size: Option<Count>,
    pub forward_bpdu: Option<bool>,
    pub flood_vlans: Option<Vec<Vlan>>,
    pub port: BTreeMap<Name, Port>,
    pub mirror: BTreeMap<Name, Mirror>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a port's settings")]
pub(super) struct Port {
    pub r#type: Option<InterfaceType>,
    pub ofport: Option<Spanned<Number<1, 65279>>>,
    pub mtu: Option<Number<68, 65535>>,
    pub mac: Option<Spanned<String>>,
    pub tag: Option<Vlan>,
    pub trunks: Option<Vec<Vlan>>,
    pub cvlans: Option<Vec<Vlan>>,
    pub vlan_mode: Option<VlanMode>,
    pub priority_tags: Option<PriorityTags>,
    pub protected: Option<bool>,
    pub bond: Option<Vec<Name>>,
    pub bond_primary: Option<Name>,
    peer: Text,
    tx_pcap: Text,
    remote_ip: Text,
    local_ip: Text,
    key: Text,
    in_key: Text,
    out_key: Text,
    csum: Text,
    egress_pkt_mark: Text,
    dst_port: Text,
    tos: Text,
    ttl: Text,
    df_default: Text,
}

impl Port {
    /// The keys that go into `Interface.options`, where the interface's type checks them.
    pub fn options(&self) -> BTreeMap<&'static str, &Spanned<Scalar>> {
        let all = [
            ("peer", &self.peer),
            ("tx_pcap", &self.tx_pcap),
            ("remote_ip", &self.remote_ip),
            ("local_ip", &self.local_ip),
            ("key", &self.key),
            ("in_key", &self.in_key),
            ("out_key", &self.out_key),
            ("csum", &self.csum),
            ("egress_pkt_mark", &self.egress_pkt_mark),
            ("dst_port", &self.dst_port),
            ("tos", &self.tos),
            ("ttl", &self.ttl),
            ("df_default", &self.df_default),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a mirror's settings")]
pub(super) struct Mirror {
    pub select_all: Option<bool>,
    pub select_src_port: Vec<Name>,
    pub select_dst_port: Vec<Name>,
    pub select_vlan: Option<Vec<Vlan>>,
    pub output_port: Option<Name>,
    pub output_vlan: Option<Number<1, 4095>>,
    pub snaplen: Option<Number<14, 65535>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Number<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> TryFrom<toml::Value> for Number<MIN, MAX> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let expected = |found| format!("expected a number from {MIN} to {MAX}, found {found}");
        let number =
            value.as_integer().ok_or_else(|| expected(format!("a TOML {}", value.type_str())))?;
        let in_range = u32::try_from(number).ok().filter(|it| (MIN..=MAX).contains(it));
        in_range.map(Self).ok_or_else(|| expected(number.to_string()))
    }
}

impl<const MIN: u32, const MAX: u32> From<Number<MIN, MAX>> for Atom {
    fn from(number: Number<MIN, MAX>) -> Self {
        number.0.into()
    }
}

/// A value that the database holds as text, such as a key that is a number or `"flow"`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a whole number, true or false")]
pub(super) enum Scalar {
    Text(String),
    Number(u64),
    Flag(bool),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}
