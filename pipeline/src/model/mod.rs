//! The bridges as data.

mod balance;
mod bridge;
mod directory;
mod drop_sites;
mod flow_changes;
mod listeners;
mod mac_table;
mod mailbox;
mod multicast_table;
mod neighbours;
mod policers;
mod port_changes;
mod ports;
mod routing;
mod state;
mod taps;

pub use self::balance::Balance;
pub use self::bridge::{Bridge, Incoming, Leftovers, Readiness};
pub use self::directory::{Directory, PortRef};
pub use self::drop_sites::{Cause, DropEntry, DropLog, DropSite, FlowLocation};
pub use self::flow_changes::{FlowChange, FlowChanges, Milestone};
pub use self::listeners::Listeners;
pub use self::mac_table::{Fact, Location, MacTable, Station, StationKey, Turnover};
pub use self::mailbox::{Closed, Mail, Mailbox, Subscription};
pub use self::multicast_table::{Attendance, Audience, MulticastTable};
pub use self::neighbours::{Neighbour, NeighbourKey, Neighbours};
pub use self::policers::Policers;
pub use self::port_changes::PortChanges;
pub use self::ports::{Interface, Port, Ports};
pub use self::routing::{Address, Route, Routing, RoutingTable};
pub use self::state::{NoSuchBridge, Part, State, deleted};
pub use self::taps::{Captured, Tap};
