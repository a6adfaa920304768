//! The Open_vSwitch schema, whole, so that a host can move between OVS and this switch.

use std::path::Path;
use std::time::Instant;

use vswitch_ovsdb::schema::{
    AtomicType, BaseType, Column, ColumnType, Reference, Table, UNLIMITED, map, optional, scalar,
    set,
};
use vswitch_ovsdb::{Database, Datum, Row, Schema, Server, Transaction};

use crate::keyword::{
    BondMode, ControllerType, FailMode, LacpMode, OverflowPolicy, Protocol, VlanMode,
};

/// The name of the database, and of the table whose one row leads to everything else.
pub const DATABASE: &str = "Open_vSwitch";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    File(#[from] vswitch_ovsdb::FileError),
    #[error("cannot initialise the database: {0}")]
    Initialise(#[from] vswitch_ovsdb::Error),
}

/// Opens or creates the switch's database, and gives it its root row and `db_version`.
pub fn open_database(path: &Path, now: Instant) -> Result<Server, OpenError> {
    let mut server = Server::open(path, schema())?;
    prepare_database(&mut server, now)?;
    Ok(server)
}

/// Gives the database its root row, with the schema's version.
pub fn prepare_database(server: &mut Server, now: Instant) -> Result<(), OpenError> {
    let values = [("db_version", Datum::set(&server.database().schema().version))];
    let mut transaction = Transaction::default();
    match root(server.database()) {
        Some(root) => transaction.update(root, values),
        None => drop(transaction.insert(DATABASE, values)),
    }
    server.transact(&transaction, now)?;
    Ok(())
}

/// The row of the `Open_vSwitch` table. A client can delete it, and everything with it.
pub fn root(db: &Database) -> Option<&Row> {
    db.rows(DATABASE).next()
}

/// Declares a table whose columns are `name, name: type;`, with `external_ids` added.
macro_rules! table {
    ($table:ident { $($($column:ident),+: $kind:expr $(=> $mark:ident)?;)+ }) => {{
        let mut columns = vec![Column::new("external_ids", strings())];
        $(for name in [$(stringify!($column)),+] {
            columns.push(Column::new(name.trim_start_matches("r#"), $kind)$(.$mark())?);
        })+
        Table::new(stringify!($table), columns)
    }};
}

pub fn schema() -> Schema {
    let tables = [
        vec![open_vswitch(), bridge(), port(), interface()],
        bridge_parts(),
        connections(),
        samplers(),
        conntrack(),
    ];
    Schema::new(DATABASE, "8.3.1", tables.concat())
}

fn open_vswitch() -> Table {
    table!(Open_vSwitch {
        bridges: set(strong("Bridge"));
        datapaths: map(STRING, strong("Datapath"));
        manager_options: set(strong("Manager"));
        ssl: optional(strong("SSL"));
        next_cfg, cur_cfg: scalar(INTEGER);
        ovs_version, db_version, system_type, system_version, dpdk_version: optional(STRING);
        datapath_types, iface_types: set(STRING);
        dpdk_initialized: scalar(BOOLEAN);
        other_config: strings();
        statistics: strings() => ephemeral;
    })
    .root()
    .max_rows(1)
}

fn bridge() -> Table {
    table!(Bridge {
        name: scalar(STRING) => immutable;
        datapath_type, datapath_version: scalar(STRING);
        ports: set(strong("Port"));
        mirrors: set(strong("Mirror"));
        controller: set(strong("Controller"));
        flow_tables: map(range(0, 254), strong("Flow_Table"));
        netflow: optional(strong("NetFlow"));
        sflow: optional(strong("sFlow"));
        ipfix: optional(strong("IPFIX"));
        auto_attach: optional(strong("AutoAttach"));
        protocols: set(one_of(Protocol::WORDS));
        fail_mode: optional(one_of(FailMode::WORDS));
        flood_vlans: vlans();
        stp_enable, rstp_enable, mcast_snooping_enable: scalar(BOOLEAN);
        other_config: strings();
        datapath_id: optional(STRING) => ephemeral;
        status, rstp_status: strings() => ephemeral;
    })
    .unique(&["name"])
}

fn port() -> Table {
    table!(Port {
        name: scalar(STRING) => immutable;
        interfaces: set(strong("Interface")).sized(1, UNLIMITED);
        tag: optional(vlan());
        trunks, cvlans: vlans();
        vlan_mode: optional(one_of(VlanMode::WORDS));
        qos: optional(strong("QoS"));
        bond_mode: optional(one_of(BondMode::WORDS));
        lacp: optional(one_of(LacpMode::WORDS));
        bond_updelay, bond_downdelay: scalar(INTEGER);
        mac, bond_active_slave: optional(STRING);
        bond_fake_iface, fake_bridge, protected: scalar(BOOLEAN);
        other_config: strings();
        status, rstp_status: strings() => ephemeral;
        statistics, rstp_statistics: counters() => ephemeral;
    })
    .unique(&["name"])
}

fn interface() -> Table {
    table!(Interface {
        name: scalar(STRING) => immutable;
        r#type: scalar(STRING);
        options, other_config, bfd, lldp: strings();
        mac, error: optional(STRING);
        ofport, cfm_mpid, cfm_flap_count: optional(INTEGER);
        ofport_request: optional(range(1, 65279));
        mtu_request: optional(at_least(1));
        ingress_policing_rate, ingress_policing_burst: scalar(at_least(0));
        ingress_policing_kpkts_rate, ingress_policing_kpkts_burst: scalar(at_least(0));
        mac_in_use: optional(STRING) => ephemeral;
        ifindex: optional(u32_from(0)) => ephemeral;
        admin_state, link_state, cfm_remote_opstate: optional(one_of(&["up", "down"])) => ephemeral;
        link_resets, link_speed, mtu: optional(INTEGER) => ephemeral;
        duplex: optional(one_of(&["half", "full"])) => ephemeral;
        cfm_fault, lacp_current: optional(BOOLEAN) => ephemeral;
        cfm_fault_status: set(STRING) => ephemeral;
        cfm_remote_mpids: set(INTEGER) => ephemeral;
        cfm_health: optional(range(0, 100)) => ephemeral;
        status, bfd_status: strings() => ephemeral;
        statistics: counters() => ephemeral;
    })
    .unique(&["name"])
}

fn bridge_parts() -> Vec<Table> {
    // The one table without `external_ids`.
    let auto_attach = vec![
        Column::new("system_name", scalar(STRING)),
        Column::new("system_description", scalar(STRING)),
        Column::new("mappings", map(range(0, 0xff_ffff), vlan())),
    ];
    vec![
        Table::new("AutoAttach", auto_attach),
        table!(Flow_Table {
            name: optional(STRING);
            flow_limit: optional(at_least(0));
            overflow_policy: optional(one_of(OverflowPolicy::WORDS));
            groups: set(STRING);
            prefixes: set(STRING).sized(0, 3);
        }),
        table!(Mirror {
            name: scalar(STRING);
            select_all: scalar(BOOLEAN);
            select_src_port, select_dst_port: set(weak("Port"));
            select_vlan: vlans();
            output_port: optional(weak("Port"));
            output_vlan: optional(range(1, 4095));
            snaplen: optional(range(14, 65535));
            statistics: counters() => ephemeral;
        }),
        table!(QoS {
            r#type: scalar(STRING);
            queues: map(u32_from(0), strong("Queue"));
            other_config: strings();
        })
        .root(),
        table!(Queue {
            dscp: optional(range(0, 63));
            other_config: strings();
        })
        .root(),
    ]
}

fn connections() -> Vec<Table> {
    let manager = table!(Manager {
        target: scalar(STRING);
        max_backoff: optional(at_least(1000));
        inactivity_probe: optional(INTEGER);
        connection_mode: optional(one_of(&["in-band", "out-of-band"]));
        other_config: strings();
        is_connected: scalar(BOOLEAN) => ephemeral;
        status: strings() => ephemeral;
    });
    let controller = table!(Controller {
        r#type: optional(one_of(ControllerType::WORDS));
        local_ip, local_netmask, local_gateway: optional(STRING);
        enable_async_messages: optional(BOOLEAN);
        controller_queue_size: optional(range(1, 512));
        controller_rate_limit: optional(at_least(100));
        controller_burst_limit: optional(at_least(25));
        role: optional(one_of(&["other", "master", "slave"])) => ephemeral;
    });
    let ssl = table!(SSL {
        private_key, certificate, ca_cert: scalar(STRING);
        bootstrap_ca_cert: scalar(BOOLEAN);
    });
    vec![controller.widened_by(&manager), manager.unique(&["target"]), ssl.max_rows(1)]
}

fn samplers() -> Vec<Table> {
    vec![
        table!(NetFlow {
            targets: set(STRING).sized(1, UNLIMITED);
            engine_type, engine_id: optional(range(0, 255));
            add_id_to_interface: scalar(BOOLEAN);
            active_timeout: scalar(at_least(-1));
        }),
        table!(sFlow {
            targets: set(STRING).sized(1, UNLIMITED);
            sampling, polling, header: optional(INTEGER);
            agent: optional(STRING);
        }),
        table!(IPFIX {
            targets: set(STRING);
            sampling: optional(u32_from(1));
            obs_domain_id, obs_point_id, cache_max_flows: optional(u32_from(0));
            cache_active_timeout: optional(range(0, 4200));
            other_config: strings();
        }),
        table!(Flow_Sample_Collector_Set {
            id: scalar(u32_from(0));
            bridge: scalar(strong("Bridge"));
            ipfix: optional(strong("IPFIX"));
        })
        .root()
        .unique(&["id", "bridge"]),
    ]
}

fn conntrack() -> Vec<Table> {
    let states = "tcp_syn_sent tcp_syn_recv tcp_established tcp_fin_wait tcp_close_wait \
        tcp_last_ack tcp_time_wait tcp_close tcp_syn_sent2 tcp_retransmit tcp_unack \
        udp_first udp_single udp_multiple icmp_first icmp_reply";
    let states: Vec<_> = states.split(' ').collect();
    vec![
        table!(Datapath {
            datapath_version: scalar(STRING);
            ct_zones: map(range(0, 65535), strong("CT_Zone"));
            capabilities: strings();
        }),
        table!(CT_Zone { timeout_policy: optional(strong("CT_Timeout_Policy")); }),
        table!(CT_Timeout_Policy { timeouts: map(one_of(&states), u32_from(0)); }),
    ]
}

const INTEGER: BaseType = BaseType::new(AtomicType::Integer);
const BOOLEAN: BaseType = BaseType::new(AtomicType::Boolean);
const STRING: BaseType = BaseType::new(AtomicType::String);

fn at_least(min: i64) -> BaseType {
    BaseType { min: Some(min.into()), ..INTEGER }
}

fn range(min: i64, max: i64) -> BaseType {
    BaseType { max: Some(max.into()), ..at_least(min) }
}

fn u32_from(min: i64) -> BaseType {
    range(min, u32::MAX.into())
}

fn vlan() -> BaseType {
    range(0, 4095)
}

fn one_of(words: &[&str]) -> BaseType {
    BaseType { choices: Some(Datum::set(words.iter().copied())), ..STRING }
}

fn strong(table: &str) -> BaseType {
    reference(Reference { table: table.to_owned(), weak: false })
}

fn weak(table: &str) -> BaseType {
    reference(Reference { table: table.to_owned(), weak: true })
}

fn reference(reference: Reference) -> BaseType {
    BaseType { reference: Some(reference), ..BaseType::new(AtomicType::Uuid) }
}

fn strings() -> ColumnType {
    map(STRING, STRING)
}

fn counters() -> ColumnType {
    map(STRING, INTEGER)
}

fn vlans() -> ColumnType {
    set(vlan()).sized(0, 4096)
}
