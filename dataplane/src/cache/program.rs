//! What an entry does to its packets.

use vswitch_conntrack::Zone;

use super::TableId;
use crate::{Action, DpPort, SlowPath};

/// The part of an entry that a packet holds on to while it runs, even if the entry is evicted.
pub(crate) struct Program<S: SlowPath> {
    pub input: DpPort,
    pub actions: Vec<Action>,
    pub children: Box<[TableId]>,
    pub first_zone: Option<Zone>,
    pub ending: Ending,
    pub record: S::Record,
}

/// Where a list's last action takes the packet itself, rather than a copy.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    /// How many actions come before.
    pub after: usize,
    pub destination: Destination,
}

#[derive(Clone, Copy)]
pub(crate) enum Destination {
    Port(DpPort),
    Table(TableId),
    Nowhere,
}

impl Ending {
    pub fn of(actions: &[Action], children: &[TableId]) -> Self {
        let destination = match actions.last() {
            Some(&Action::Output(port)) => Destination::Port(port),
            Some(&Action::Recirculate(child)) => Destination::Table(children[child as usize]),
            // Any other action is done with the packet when it returns.
            Some(_) | None => {
                return Self { after: actions.len(), destination: Destination::Nowhere };
            }
        };
        Self { after: actions.len() - 1, destination }
    }
}
