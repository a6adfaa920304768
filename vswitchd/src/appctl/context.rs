//! What a command may see of the daemon, and what it may ask of it.

use std::sync::Arc;
use std::time::Duration;

use vswitch_ofproto::Switch;

use crate::coverage::Coverage;
use crate::host::routes::HostNetwork;
use crate::process::logging::Log;
use crate::reconcile::Reconciler;
use crate::serve::database::SharedDatabase;

pub struct Context<'a> {
    pub switch: &'a Arc<Switch>,
    pub database: &'a SharedDatabase,
    pub reconciler: &'a Reconciler,
    pub host: &'a mut HostNetwork,
    pub coverage: &'a mut Coverage,
    pub log: &'a mut Log,
    pub enable_dummy: bool,
    pub followup: Option<Followup>,
}

/// What the daemon does after a command, before the client has its reply.
#[derive(Clone, Copy)]
pub enum Followup {
    Reconcile,
    /// Moves the clock, and runs the timers after each step.
    Warp {
        total: Duration,
        step: Duration,
    },
    Exit(Exit),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    /// Save the state, and leave the devices ready for the next start.
    Plain,
    /// Give the devices back to the host.
    Cleanup,
}
