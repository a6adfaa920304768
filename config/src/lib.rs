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

pub use file::{ConfigFile, Difference, Export, FileError, Plan, Preview};
pub use keyword::{
    BondMode, QosType, ControllerType, FailMode, InterfaceType, OverflowPolicy, PriorityTags, Protocol, VlanMode,
};
pub use rundir::RunDir;
pub use schema::{DATABASE, OpenError, open_database, prepare_database, root, schema};
pub use state::{
    Absence, Bond, Discipline, DummyOptions, FlowExport, Ipfix, Lacp, LacpMember, Limit, Netflow, Policing, Qos, Queue, Sflow, Snooping, SpanningTree, Stream, TreePort, Zone, Bfd, Bridge, Config, Controller, Datapath, FlowTable, Inheritable, Interface, InterfaceKind,
    Manager, Mirror, Port, PortCache, RateLimit, Ssl, Tunnel, TunnelField, is_setting,
};
pub use value::{Mac, check_bridge_name, parse_controller_target};
