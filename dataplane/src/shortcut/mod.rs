//! The shortcut: a table of exact flows, which the kernel forwards without the daemon.
//!
//! It has no logic of its own. A slot only repeats what the engine would do to the flow's packets,
//! and [`crate::promotion`] decides which flows get one. The table is memory that both sides have
//! mapped, so no change to it takes a system call. `netdev/bpf/shortcut` is the kernel's side, and
//! [`Model`] is the same in Rust.

mod headers;
mod model;
mod recipe;
mod table;

pub use self::headers::{Headers, Tunnel};
pub use self::model::Model;
pub(crate) use self::recipe::Recipe;
pub use self::recipe::{Exit, Way};
pub(crate) use self::table::{Counts, Lease};
pub use self::table::{Entrance, Loan, Memory, Table};
