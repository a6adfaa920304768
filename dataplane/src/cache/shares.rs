//! How much of the cache each input port holds.
//!
//! The limit counts units of size, not entries: an entry takes one for each 3 KiB that it needs. Nearly all
//! take one, but a flood to a thousand ports is a long list, and traffic decides how many there are.

use crate::{Action, Dependency, DpPort};

const UNIT: usize = 3072;
/// Estimates of what is private to the slow path, or scattered: an entry with its pattern and
/// slots, a table with its continuation, and what is credited for an action or a dependency.
const ENTRY: usize = 640;
const CHILD: usize = 768;
const CREDIT: usize = 16;

/// The units that an entry takes.
pub(super) fn size_units(
    actions: &[Action],
    children: usize,
    dependencies: usize,
    record: usize,
) -> usize {
    let dependencies = dependencies * (size_of::<Dependency>() + CREDIT);
    (ENTRY + bytes(actions) + children * CHILD + dependencies + record).div_ceil(UNIT)
}

fn bytes(actions: &[Action]) -> usize {
    let beyond = |action: &Action| match action {
        Action::Clone(inner) | Action::Truncate(_, inner) => bytes(inner),
        Action::Encapsulate(header, inner) => size_of_val(&**header) + bytes(inner),
        Action::Conntrack(request) => size_of_val(&**request),
        Action::Edit(edit) => CREDIT + edit.heap_size(),
        Action::Upcall(_) => CHILD,
        Action::Output(_)
        | Action::OutputIfUp(_)
        | Action::Meter(_)
        | Action::Police(_)
        | Action::Sample(..)
        | Action::Recirculate(_)
        | Action::Decapsulate(..)
        | Action::Drop(_) => CREDIT,
    };
    size_of_val(actions) + actions.iter().map(beyond).sum::<usize>()
}

#[derive(Default)]
pub(super) struct Shares {
    /// Indexed by [`DpPort`].
    by_port: Vec<usize>,
    total: usize,
}

impl Shares {
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn take(&mut self, port: DpPort, size_units: usize) {
        self.by_port.resize(self.by_port.len().max(port.index() + 1), 0);
        self.by_port[port.index()] += size_units;
        self.total += size_units;
    }

    pub fn give_back(&mut self, port: DpPort, size_units: usize) {
        self.by_port[port.index()] -= size_units;
        self.total -= size_units;
    }

    /// The port that holds the most; among equals, `asking`.
    pub fn largest_holder(&self, asking: DpPort) -> Option<DpPort> {
        let ports = (0..self.by_port.len() as u32).map(DpPort);
        ports.max_by_key(|&port| (self.by_port[port.index()], port == asking))
    }
}
