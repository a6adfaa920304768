//! The settings of OVS that this switch does not act on, by what their absence costs.
//!
//! One whose absence would make forwarding wrong or unsafe is not here. It is an error of its interface, which
//! then does not open.

/// Settings of one table, as `column` or `column:key`, with spaces between them.
type Settings = (&'static str, &'static str);

/// Each loses a service, which the text names.
const LOST: &[(Settings, &str)] = &[
    (("Bridge", "auto_attach"), "there is no Auto Attach"),
    (("Bridge", "other_config:in-band-queue"), IN_BAND),
    (("Controller", "connection_mode local_ip local_netmask local_gateway"), IN_BAND),
    (("Manager", "connection_mode"), IN_BAND),
    (("Controller", "other_config:dscp"), UNMARKED),
    (("Manager", "other_config:dscp"), UNMARKED),
    (("Interface", "cfm_mpid"), "there is no CFM, so a dead path stays in use; use BFD"),
    (("Interface", "lldp:enable"), "there is no LLDP"),
    (("Interface", "options:dpdk-vf-mac"), "there are no ports of type dpdk"),
    (("Open_vSwitch", "other_config:hw-offload"), "no flow is offloaded to hardware"),
    (("Open_vSwitch", "other_config:private_key other_config:certificate"), NO_IPSEC),
    (("Open_vSwitch", "other_config:ca_cert other_config:ipsec_skb_mark"), NO_IPSEC),
    (("Port", "bond_fake_iface"), "the host has no interface of the bond's name"),
    (("Port", "other_config:rstp-admin-p2p-mac"), "every link counts as point-to-point"),
    (("SSL", "bootstrap_ca_cert"), "the file in ca_cert must exist"),
];

const IN_BAND: &str = "there is no in-band control, so the bridge's own flows must let it pass";
const UNMARKED: &str = "control traffic is not marked";
const NO_IPSEC: &str = "there is no IPsec";

/// Tuning of what the switch does in another way, and details of a service whose loss is reported by itself.
const HARMLESS: &[Settings] = &[
    (
        "Bridge",
        "other_config:controller-queue-size other_config:disable-in-band other_config:dp-sn \
         other_config:rstp-ageing-time",
    ),
    ("Controller", "controller_queue_size"),
    ("Flow_Table", "prefixes"),
    (
        "Interface",
        "options:dpdk-devargs options:dpdk-lsc-interrupt options:flow-ctrl-autoneg \
         options:erspan_dir options:erspan_hwid options:erspan_idx options:erspan_ver options:payload_type \
         options:n_rxq_desc options:n_txq_desc options:rx-flow-ctrl options:tx-flow-ctrl \
         options:tx-retries-max options:use-need-wakeup options:xdp-mode \
         other_config:cfm_ccm_pcp other_config:cfm_ccm_vlan other_config:cfm_demand \
         other_config:cfm_extended other_config:cfm_interval other_config:cfm_opstate \
         other_config:emc-enable other_config:tx-steering",
    ),
    (
        "Open_vSwitch",
        "other_config:dpdk-alloc-mem other_config:dpdk-extra other_config:dpdk-hugepage-dir \
         other_config:dpdk-init other_config:dpdk-lcore-mask other_config:dpdk-socket-limit other_config:dpdk-socket-mem \
         other_config:emc-insert-inv-prob other_config:enable-statistics other_config:max-idle \
         other_config:max-revalidator other_config:min-revalidate-pps other_config:n-handler-threads \
         other_config:n-offload-threads other_config:n-revalidator-threads \
         other_config:offload-rebalance other_config:per-port-memory other_config:pmd-auto-lb \
         other_config:pmd-auto-lb-improvement-threshold other_config:pmd-auto-lb-load-threshold \
         other_config:pmd-auto-lb-rebal-interval \
         other_config:pmd-perf-metrics other_config:pmd-rxq-assign \
         other_config:shared-mempool-config other_config:smc-enable other_config:tc-policy \
         other_config:tx-flush-interval other_config:userspace-tso-enable \
         other_config:vhost-iommu-support other_config:vhost-postcopy-support",
    ),
    (
        "Port",
        "other_config:bond-detect-mode other_config:bond-miimon-interval other_config:lb-output-action",
    ),
    (
        "QoS",
        "other_config:ebs other_config:eir other_config:latency other_config:limit other_config:loss \
         other_config:perturb other_config:quantum",
    ),
];

/// Values that ask for what the switch does anyway.
const IN_EFFECT: &[&str] = &[
    "connection_mode=out-of-band",
    "lldp:enable=false",
    "other_config:hw-offload=false",
    "other_config:rstp-admin-p2p-mac=1",
];

/// What it costs that the switch does not act on a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    Harmless,
    Loses(&'static str),
}

impl Absence {
    /// `None` if the switch acts on the setting, or if OVS has no such setting either.
    pub fn of(table: &str, setting: &str, value: &str) -> Option<Self> {
        let (_, absence) = all(table).find(|&(name, _)| name == setting)?;
        let whole = format!("{setting}={value}");
        let is_in_effect = IN_EFFECT.iter().any(|it| it.eq_ignore_ascii_case(&whole));
        Some(if is_in_effect { Self::Harmless } else { absence })
    }
}

pub(super) fn all(table: &str) -> impl Iterator<Item = (&'static str, Absence)> {
    let lost = LOST.iter().map(|&(settings, service)| (settings, Absence::Loses(service)));
    let lists = lost.chain(HARMLESS.iter().map(|&settings| (settings, Absence::Harmless)));
    let lists = lists.filter(move |((own, _), _)| *own == table);
    lists.flat_map(|((_, names), absence)| names.split_whitespace().map(move |it| (it, absence)))
}
