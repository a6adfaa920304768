//! What a switch needs from the program around it.

use vswitch_dataplane::Tally;

#[derive(Clone, Copy, Debug)]
pub struct QueueCounts {
    pub queue: u32,
    pub sent: Tally,
    pub dropped: u64,
}

/// The defaults suit a program that does one thing at a time. No method but [`Self::spawn`] and
/// [`Self::run_blocking`] may call back into the switch.
pub trait Host: Send + Sync + 'static {
    /// A controller wants an interface up or down.
    fn set_admin_state(&self, _interface: &str, _up: bool) {}

    /// The status of a link protocol has changed.
    fn link_status_changed(&self) {}

    /// Asks the host about the queues of a device, in order of number.
    fn queue_counts(&self, _ifindex: u32) -> Vec<QueueCounts> {
        Vec::new()
    }

    /// Runs `work`, which may take long. Whatever else this thread has to do must move to another.
    fn run_blocking(&self, work: &mut dyn FnMut()) {
        work();
    }

    /// Runs `job` soon, on a thread that nobody is waiting for.
    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }
}

impl Host for () {}
