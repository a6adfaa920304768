//! The switch's schema and desired state.
//!
//! The database is the one source of truth. [`Config`] is what its rows ask of the switch, and a
//! [`ConfigFile`] reaches the switch only by becoming a transaction.

mod file;
mod keyword;
mod rundir;
mod schema;
mod state;
mod typo;
mod value;

pub use file::{BridgeFlows, ConfigFile, Difference, Export, FileError, Plan, Preview};
pub use keyword::{
    BondMode, ControllerType, FailMode, InterfaceType, OverflowPolicy, PriorityTags, Protocol,
    QosType, VlanMode,
};
pub use rundir::RunDir;
pub use schema::{DATABASE, OpenError, open_database, prepare_database, root, schema};
pub use state::{
    Absence, Bfd, Bond, Bridge, Config, Controller, Datapath, Discipline, DummyOptions, FlowExport,
    FlowTable, Inheritable, Interface, InterfaceKind, Ipfix, Lacp, LacpMember, Limit, Manager,
    Mirror, Netflow, Policing, Port, PortCache, Qos, Queue, RateLimit, Sflow, SleepLimits,
    Snooping, SpanningTree, Ssl, Stream, TreePort, Tunnel, TunnelField, Zone, is_setting,
};
pub use value::{Mac, check_bridge_name, parse_controller_target, parse_zone_limit};
