//! What the data plane can do, under the names by which controllers ask OVS.

use Support::{No, UpTo, Yes};

pub struct Feature {
    /// The key in `Datapath.capabilities`.
    pub capability: &'static str,
    /// The line in `dpif/show-dp-features`.
    pub title: &'static str,
    pub support: Support,
}

#[derive(Clone, Copy)]
pub enum Support {
    No,
    Yes,
    UpTo(u8),
}

impl Support {
    pub fn in_database(self) -> String {
        self.spelled("false", "true")
    }

    pub fn in_appctl(self) -> String {
        self.spelled("No", "Yes")
    }

    fn spelled(self, no: &str, yes: &str) -> String {
        match self {
            No => no.to_owned(),
            Yes => yes.to_owned(),
            UpTo(limit) => limit.to_string(),
        }
    }
}

const fn feature(capability: &'static str, title: &'static str, support: Support) -> Feature {
    Feature { capability, title, support }
}

/// The number of VLAN headers is not here, because it is a setting.
pub const FEATURES: &[Feature] = &[
    feature("masked_set_action", "Masked set action", Yes),
    feature("tnl_push_pop", "Tunnel push pop", Yes),
    feature("ufid", "Ufid", No),
    feature("trunc", "Truncate action", Yes),
    feature("clone", "Clone action", Yes),
    feature("ct_eventmask", "Conntrack eventmask", No),
    feature("ct_clear", "Conntrack clear", Yes),
    feature("ct_flush", "Conntrack flush", Yes),
    feature("max_hash_alg", "Max dp_hash algorithm", UpTo(1)),
    feature("check_pkt_len", "Check pkt length action", Yes),
    feature("ct_timeout", "Conntrack timeout policy", Yes),
    feature("explicit_drop_action", "Explicit Drop action", Yes),
    feature("lb_output_action", "Optimized Balance TCP mode", No),
    feature("ct_zero_snat", "Conntrack all-zero IP SNAT", Yes),
    feature("recirc", "Recirc", Yes),
    feature("ct_state", "CT state", Yes),
    feature("ct_zone", "CT zone", Yes),
    feature("ct_mark", "CT mark", Yes),
    feature("ct_label", "CT label", Yes),
    feature("ct_state_nat", "CT state NAT", Yes),
    feature("ct_orig_tuple", "CT orig tuple", Yes),
    feature("ct_orig_tuple6", "CT orig tuple for IPv6", Yes),
];
