//! What a port asks of the threads that receive from it.

use std::num::NonZeroUsize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// How many queues it counts as having. Further ones share their numbers and their threads.
    pub queues: Option<NonZeroUsize>,
    /// Numbers of queues, each with the processor that is to serve it.
    pub pins: Vec<(usize, usize)>,
    pub numa_node: Option<u32>,
}

impl Placement {
    /// The number that the device's queue with this index goes by.
    pub(crate) fn number(&self, index: usize) -> usize {
        self.queues.map_or(index, |queues| index % queues)
    }
}
