//! Which poll threads there may be, and which of them may serve a queue.

use std::time::Duration;

use crate::Placement;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadConfig {
    /// There must be at least one.
    pub threads: Vec<ThreadSpec>,
    /// Whether a thread is used only while the load needs it. Otherwise all are, from the start.
    pub on_demand: bool,
    /// Whether a thread that a queue is pinned to serves no queue that is not.
    pub isolates: bool,
    /// The most cache entries that one thread keeps; 0 turns the cache off.
    pub flow_limit: usize,
}

impl Default for ThreadConfig {
    fn default() -> Self {
        let threads = vec![ThreadSpec::default()];
        Self { threads, on_demand: true, isolates: true, flow_limit: 200_000 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadSpec {
    /// The processors that it runs on. With none, it runs on any.
    pub cpus: Vec<usize>,
    pub numa_node: Option<u32>,
    /// How long it may sleep while it has queues. With zero it keeps polling.
    pub longest_sleep: Option<Duration>,
}

impl ThreadConfig {
    /// The processor that is the thread's own.
    pub(super) fn cpu(&self, thread: usize) -> Option<usize> {
        self.threads[thread].cpus.first().copied().filter(|_| !self.on_demand)
    }

    /// The thread that the queue with this number is pinned to.
    pub(super) fn pinned_thread(&self, placement: &Placement, number: usize) -> Option<usize> {
        let &(_, cpu) = placement.pins.iter().find(|pin| pin.0 == number)?;
        (0..self.threads.len()).find(|&thread| self.cpu(thread) == Some(cpu))
    }

    /// The threads that may serve a queue. A wish that would leave none is passed over.
    pub(super) fn allowed_threads(
        &self,
        placement: &Placement,
        number: usize,
        isolated: &[usize],
    ) -> Vec<usize> {
        let mut allowed = Vec::from_iter(0..self.threads.len());
        let mut prefer = |suits: &dyn Fn(usize) -> bool| {
            if allowed.iter().any(|&thread| suits(thread)) {
                allowed.retain(|&thread| suits(thread));
            }
        };
        let pinned = self.pinned_thread(placement, number);
        prefer(&|thread| Some(thread) == pinned);
        prefer(&|thread| !isolated.contains(&thread));
        prefer(&|thread| {
            placement.numa_node.is_some() && self.threads[thread].numa_node == placement.numa_node
        });
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_comes_before_isolation_and_that_before_the_numa_node() {
        let spec = |cpu: usize| ThreadSpec {
            cpus: vec![10 + cpu],
            numa_node: Some(cpu as u32 / 2),
            longest_sleep: None,
        };
        let threads = (0..4).map(spec).collect();
        let config = ThreadConfig { threads, on_demand: false, ..ThreadConfig::default() };
        let nic = Placement { pins: vec![(0, 10), (1, 99)], numa_node: Some(1), queues: None };
        assert_eq!(config.allowed_threads(&nic, 0, &[0]), [0]);
        assert_eq!(config.allowed_threads(&nic, 1, &[0]), [2, 3]);
        assert_eq!(config.allowed_threads(&nic, 1, &[0, 2, 3]), [1]);
        assert_eq!(config.allowed_threads(&nic, 1, &[0, 1, 2, 3]), [2, 3]);
        assert_eq!(config.allowed_threads(&Placement::default(), 0, &[1]), [0, 2, 3]);
    }
}
