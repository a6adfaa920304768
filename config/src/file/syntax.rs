//! The keys of the configuration file, in the order in which an export has them.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::keys::{Given, Key, section};
use super::values::*;
use crate::DATABASE;
use crate::keyword::{
    BondMode, FailMode, InterfaceType, LacpMode, LacpTime, PriorityTags, Protocol, QosType,
    VlanMode,
};
use crate::typo::nearest;

pub(super) type Name = Spanned<String>;
pub(super) type Ids = BTreeMap<Name, String>;
type Vlan = Number<0, 4095>;
type Amount = Number<0, { i64::MAX }>;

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

/// The keys that rows of `table` hold, but for those that name other rows.
pub(super) fn keys_of(table: &str) -> &'static [Key] {
    match table {
        DATABASE => SWITCH,
        "SSL" => SSL,
        "CT_Timeout_Policy" => ZONE,
        "Bridge" => BRIDGE,
        "Controller" => CONTROLLER,
        "Manager" => MANAGER,
        "Port" => PORT,
        "Interface" => INTERFACE,
        "QoS" => QOS,
        "Queue" => QUEUE,
        "Mirror" => MIRROR,
        "sFlow" => SFLOW,
        "NetFlow" => NETFLOW,
        "IPFIX" => IPFIX,
        _ => &[],
    }
}

pub(super) fn key_for(table: &str, setting: &str) -> Option<&'static Key> {
    keys_of(table).iter().find(|key| key.setting == setting)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(default)]
    pub switch: Switch,
    pub ssl: Option<Spanned<Ssl>>,
    #[serde(default)]
    pub zone: BTreeMap<Name, Zone>,
    #[serde(default)]
    pub bridge: BTreeMap<Name, Bridge>,
}

section! {
    Switch "a table of settings" {
        managers: Vec<Name>,
        external_ids: Ids,
    }
    SWITCH given {
        pmd_cpu_mask: CpuMask => "other_config:pmd-cpu-mask",
        pmd_sleep_max: Number<0> => "other_config:pmd-sleep-max",
        pmd_rxq_isolate: bool => "other_config:pmd-rxq-isolate",
        vhost_sock_dir: Verbatim => "other_config:vhost-sock-dir",
        vlan_limit: Number<0, 2> => "other_config:vlan-limit",
        flow_limit: Number<0> => "other_config:flow-limit",
        stats_update_interval: Number<5000> => "other_config:stats-update-interval",
        kernel_conntrack_mirror: bool => "other_config:kernel-conntrack-mirror",
        kernel_conntrack_mirror_all: bool => "other_config:kernel-conntrack-mirror-all",
        shortcut: bool => "other_config:shortcut",
        ct_zone_limits: ZoneLimits => "other_config:ct-zone-limits",
    }
    MANAGER given_to_managers {
        manager_inactivity_probe: Number<0> => "inactivity_probe",
        manager_max_backoff: Number<1000> => "max_backoff",
    }
}

section! {
    Ssl "a table of the files for TLS" {}
    SSL given {
        private_key: AbsolutePath,
        certificate: AbsolutePath,
        ca_cert: AbsolutePath,
    }
}

section! {
    Zone "a table of a zone's timeouts" {}
    ZONE given {
        tcp_syn_sent: Seconds => "timeouts:tcp_syn_sent",
        tcp_syn_recv: Seconds => "timeouts:tcp_syn_recv",
        tcp_established: Seconds => "timeouts:tcp_established",
        tcp_fin_wait: Seconds => "timeouts:tcp_fin_wait",
        tcp_close_wait: Seconds => "timeouts:tcp_close_wait",
        tcp_last_ack: Seconds => "timeouts:tcp_last_ack",
        tcp_time_wait: Seconds => "timeouts:tcp_time_wait",
        tcp_close: Seconds => "timeouts:tcp_close",
        tcp_unack: Seconds => "timeouts:tcp_unack",
        udp_first: Seconds => "timeouts:udp_first",
        udp_multiple: Seconds => "timeouts:udp_multiple",
        icmp_first: Seconds => "timeouts:icmp_first",
    }
}

section! {
    Bridge "a table of a bridge's settings" {
        controllers: Vec<Name>,
        port: BTreeMap<Name, Port>,
        mirror: BTreeMap<Name, Mirror>,
        sflow: Option<Sflow>,
        netflow: Option<Netflow>,
        ipfix: Option<Ipfix>,
        external_ids: Ids,
        flows: Option<Name>,
    }
    BRIDGE given {
        fail_mode: FailMode,
        protocols: Vec<Protocol>,
        datapath_id: DatapathId => "other_config:datapath-id",
        datapath_type: DatapathType,
        hwaddr: Address => "other_config:hwaddr",
        mac_aging_time: Number<1> => "other_config:mac-aging-time",
        mac_table_size: Number<1> => "other_config:mac-table-size",
        forward_bpdu: bool => "other_config:forward-bpdu",
        flood_vlans: Vec<Vlan>,
        stp_enable: bool,
        stp_system_id: SystemId => "other_config:stp-system-id",
        stp_priority: Number<0, 65535> => "other_config:stp-priority",
        stp_hello_time: Number<1, 10> => "other_config:stp-hello-time",
        stp_max_age: Number<6, 40> => "other_config:stp-max-age",
        stp_forward_delay: Number<4, 30> => "other_config:stp-forward-delay",
        rstp_enable: bool,
        rstp_address: SystemId => "other_config:rstp-address",
        rstp_priority: Number<0, 61440> => "other_config:rstp-priority",
        rstp_max_age: Number<6, 40> => "other_config:rstp-max-age",
        rstp_forward_delay: Number<4, 30> => "other_config:rstp-forward-delay",
        rstp_transmit_hold_count: Number<1, 10> => "other_config:rstp-transmit-hold-count",
        rstp_force_protocol_version: Number<0, 2> => "other_config:rstp-force-protocol-version",
        mcast_snooping_enable: bool,
        mcast_snooping_aging_time: Number<1> => "other_config:mcast-snooping-aging-time",
        mcast_snooping_table_size: Number<1> => "other_config:mcast-snooping-table-size",
        mcast_snooping_disable_flood_unregistered: bool => "other_config:mcast-snooping-disable-flood-unregistered",
    }
    CONTROLLER given_to_controllers {
        controller_inactivity_probe: Number<0> => "inactivity_probe",
        controller_max_backoff: Number<1000> => "max_backoff",
    }
}

section! {
    Port "a table of a port's settings" {
        bond: Option<Vec<Name>>,
        qos: Option<Qos>,
        external_ids: Ids,
        interface_external_ids: Ids,
    }
    INTERFACE given_to_interfaces {
        r#type: InterfaceType,
        ofport: Number<1, 65279> => "ofport_request",
        mtu: Number<68, 65535> => "mtu_request",
        mac: Address,
        peer: Verbatim => "options:peer",
        n_rxq: Number<1, 1024> => "options:n_rxq",
        pmd_rxq_affinity: Verbatim => "other_config:pmd-rxq-affinity",
        vhost_server_path: Verbatim => "options:vhost-server-path",
        tx_pcap: Verbatim => "options:tx_pcap",
        remote_ip: Scalar => "options:remote_ip",
        local_ip: Scalar => "options:local_ip",
        key: Scalar => "options:key",
        in_key: Scalar => "options:in_key",
        out_key: Scalar => "options:out_key",
        csum: Scalar => "options:csum",
        egress_pkt_mark: Scalar => "options:egress_pkt_mark",
        dst_port: Scalar => "options:dst_port",
        tos: Scalar => "options:tos",
        ttl: Scalar => "options:ttl",
        df_default: Scalar => "options:df_default",
        exts: Scalar => "options:exts",
        ingress_policing_rate: Amount,
        ingress_policing_burst: Amount,
        ingress_policing_kpkts_rate: Amount,
        ingress_policing_kpkts_burst: Amount,
    }
    PORT given {
        bond_primary: String => "other_config:bond-primary",
        bond_mode: BondMode,
        bond_updelay: Number<0>,
        bond_downdelay: Number<0>,
        bond_hash_basis: Number<0> => "other_config:bond-hash-basis",
        bond_rebalance_interval: Number<0> => "other_config:bond-rebalance-interval",
        all_members_active: bool => "other_config:all-members-active",
        lacp: LacpMode,
        lacp_time: LacpTime => "other_config:lacp-time",
        lacp_fallback_ab: bool => "other_config:lacp-fallback-ab",
        lacp_system_id: SystemId => "other_config:lacp-system-id",
        lacp_system_priority: Number<1, 65535> => "other_config:lacp-system-priority",
        vlan_mode: VlanMode,
        tag: Vlan,
        trunks: Vec<Vlan>,
        cvlans: Vec<Vlan>,
        priority_tags: PriorityTags => "other_config:priority-tags",
        protected: bool,
        stp_enable: bool => "other_config:stp-enable",
        stp_port_num: Number<1, 255> => "other_config:stp-port-num",
        stp_port_priority: Number<0, 255> => "other_config:stp-port-priority",
        stp_path_cost: Number<0, 65535> => "other_config:stp-path-cost",
        rstp_enable: bool => "other_config:rstp-enable",
        rstp_port_num: Number<1, 4095> => "other_config:rstp-port-num",
        rstp_port_priority: Number<0, 240> => "other_config:rstp-port-priority",
        rstp_path_cost: Number<1, 200_000_000> => "other_config:rstp-path-cost",
        rstp_port_admin_edge: bool => "other_config:rstp-port-admin-edge",
        rstp_port_auto_edge: bool => "other_config:rstp-port-auto-edge",
        mcast_snooping_flood: bool => "other_config:mcast-snooping-flood",
        mcast_snooping_flood_reports: bool => "other_config:mcast-snooping-flood-reports",
    }
}

section! {
    Qos "a table of a port's QoS" {
        queue: BTreeMap<Name, Queue>,
    }
    QOS given {
        r#type: QosType,
        max_rate: Amount => "other_config:max-rate",
        cir: Amount => "other_config:cir",
        cbs: Amount => "other_config:cbs",
    }
}

section! {
    Queue "a table of a queue's settings" {}
    QUEUE given {
        min_rate: Amount => "other_config:min-rate",
        max_rate: Amount => "other_config:max-rate",
        burst: Amount => "other_config:burst",
        priority: Number<0> => "other_config:priority",
        dscp: Number<0, 63>,
    }
}

section! {
    Mirror "a table of a mirror's settings" {
        select_src_port: Vec<Name>,
        select_dst_port: Vec<Name>,
        output_port: Option<Name>,
    }
    MIRROR given {
        select_all: bool,
        select_vlan: Vec<Vlan>,
        output_vlan: Number<1, 4095>,
        snaplen: Number<14, 65535>,
    }
}

section! {
    Sflow "a table of sFlow's settings" {}
    SFLOW given {
        targets: Vec<Collector>,
        sampling: Number<0>,
        polling: Number<0>,
        header: Number<0, 65535>,
        agent: String,
    }
}

section! {
    Netflow "a table of NetFlow's settings" {}
    NETFLOW given {
        targets: Vec<CollectorWithPort>,
        engine_type: Number<0, 255>,
        engine_id: Number<0, 255>,
        add_id_to_interface: bool,
        active_timeout: Number<-1, { i32::MAX as i64 }>,
    }
}

section! {
    Ipfix "a table of IPFIX's settings" {}
    IPFIX given {
        targets: Vec<Collector>,
        sampling: Number<1>,
        obs_domain_id: Number<0>,
        obs_point_id: Number<0>,
        cache_active_timeout: Number<0, 4200>,
        cache_max_flows: Number<0>,
        enable_input_sampling: bool => "other_config:enable-input-sampling",
        enable_output_sampling: bool => "other_config:enable-output-sampling",
        enable_tunnel_sampling: bool => "other_config:enable-tunnel-sampling",
        virtual_obs_id: String => "other_config:virtual_obs_id",
    }
}
