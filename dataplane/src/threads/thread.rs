//! Starting and stopping one poll thread.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use super::config::ThreadConfig;
use super::poll::{Command, Mailbox, PollLoop, Source};
use super::stopwatch::Stopwatch;
use crate::{Engine, SharedState, SlowPath};

/// So much that a poll thread never has to [grow it](crate::descend). Untouched pages are free.
const STACK_SIZE: usize = 64 << 20;

pub(super) struct Thread {
    pub mailbox: Mailbox,
    /// Its rounds that had packets.
    pub busy: Stopwatch,
    handle: JoinHandle<Vec<Source>>,
}

impl Thread {
    pub fn start<S: SlowPath>(
        shared: &Arc<SharedState>,
        slow_path: &Arc<S>,
        config: &ThreadConfig,
        index: usize,
    ) -> io::Result<Self> {
        let (spec, flow_limit) = (config.threads[index].clone(), config.flow_limit);
        let busy = Stopwatch::default();
        let (poll_loop, mailbox) = PollLoop::new(spec.longest_sleep, busy.clone())?;
        let (shared, slow_path) = (Arc::clone(shared), Arc::clone(slow_path));
        let builder = thread::Builder::new().name(format!("poll{index}"));
        let handle = builder.stack_size(STACK_SIZE).spawn(move || {
            if let Some(Err(cause)) = (!spec.cpus.is_empty()).then(|| pin(&spec.cpus)) {
                tracing::warn!("cannot run on CPUs {:?}, so running on any: {cause}", spec.cpus);
            }
            poll_loop.run(Engine::new(&shared, &*slow_path, flow_limit))
        })?;
        Ok(Self { mailbox, busy, handle })
    }

    /// Returns its queues.
    pub fn stop(self) -> Vec<Source> {
        self.mailbox.send(Command::Stop);
        self.handle.join().expect("poll threads do not panic")
    }
}

fn pin(cpus: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    sched_setaffinity(Pid::from_raw(0), &set)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_processor_is_an_error() {
        assert!(pin(&[CpuSet::count()]).is_err());
    }
}
