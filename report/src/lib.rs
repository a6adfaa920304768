//! What the daemon tells its tools, as plain data.
//!
//! These types cross the control socket as JSON, and are what `vswitchctl --json` prints. Scripts
//! rely on their names and on the stated order of their lists.

mod capture;
mod connection;
mod drops;
mod finding;
mod flow;
pub mod history;
mod overview;
mod remark;
pub mod trace;

pub use capture::{CaptureRequest, Direction};
pub use connection::{Connection, Tuple};
pub use drops::{DropSource, Drops};
pub use finding::{Finding, Severity};
pub use flow::{Flow, Location, Table};
pub use overview::*;
pub use remark::Remark;

/// The control socket's commands. An argument or a result that is not empty is JSON text.
pub mod command {
    /// Takes a [`CaptureRequest`](crate::CaptureRequest). After the reply the connection carries
    /// pcapng, which ends soon after the client shuts down its own direction.
    pub const CAPTURE: &str = "report/capture";
    /// Gives sorted [`Finding`](crate::Finding)s.
    pub const CHECK: &str = "report/check";
    /// Takes an optional zone, and gives sorted [`Connection`](crate::Connection)s.
    pub const CONNECTIONS: &str = "report/conntrack";
    /// Gives [`Drops`](crate::Drops), by port and reason.
    pub const DROPS: &str = "report/drops";
    /// Takes the number of a change, and gives the [`History`](crate::history::History) after it.
    pub const HISTORY: &str = "report/history";
    /// Gives [`Remark`](crate::Remark)s.
    pub const REMARKS: &str = "report/remarks";
    /// Gives a [`Measurement`](crate::Measurement), whose flows are measured since the connection's last.
    pub const SAMPLE: &str = "report/sample";
    /// Gives a [`Shortcut`](crate::Shortcut), or null.
    pub const SHORTCUT: &str = "report/shortcut";
    /// Takes a [`Request`](crate::trace::Request), and gives a [`Trace`](crate::trace::Trace).
    pub const TRACE: &str = "report/trace";
}
