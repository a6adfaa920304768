//! The runtime that serves clients, and what keeps it responsive.
//!
//! It has one worker, on which every socket's task runs. Work that may take long goes through
//! [`blocking`], which hands the other tasks to another thread first.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

/// For a thread that may translate packets, and so needs as much as a poll thread.
pub const STACK_SIZE: usize = 64 << 20;
/// Each client of each socket may be waiting for a lock.
const MAX_THREADS: usize = 16_384;
/// How long requests that are being carried out may take, once the daemon is to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Clients(Option<Runtime>);

impl Clients {
    pub fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).max_blocking_threads(MAX_THREADS).thread_stack_size(STACK_SIZE);
        Ok(Self(Some(builder.thread_name("clients").enable_all().build()?)))
    }

    pub fn handle(&self) -> &Handle {
        self.0.as_ref().expect("only dropping stops it").handle()
    }
}

impl Drop for Clients {
    /// Closes every socket, and waits until no client changes anything.
    fn drop(&mut self) {
        let runtime = self.0.take();
        // Tokio lets no async task wait for this, but it has nothing else to do.
        std::thread::scope(|scope| {
            scope.spawn(|| runtime.map(|it| it.shutdown_timeout(SHUTDOWN_TIMEOUT)));
        });
    }
}

/// Runs `work`, which may take long, without holding up any client.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
