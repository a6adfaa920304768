//! The runtime that serves clients, and what keeps it responsive.
//!
//! It has one worker, on which every socket's task runs. Work that may take long goes through
//! [`blocking`], which hands the other tasks to another thread first.

use std::time::{Duration, Instant};
use std::{io, mem, thread};

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// For reading actions, which may nest deeply.
pub const STACK_SIZE: usize = 8 << 20;
/// Each client of each socket may be waiting for a lock.
const MAX_THREADS: usize = 16_384;
/// A thread that ends takes its processor time out of whatever adds up the threads', so few should.
const IDLE_THREAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long requests that are being carried out may take, once the daemon is to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Clients {
    runtime: Option<Runtime>,
    spawner: Spawner,
}

/// Starts tasks that end when [`Clients`] is dropped.
#[derive(Clone)]
pub struct Spawner {
    pub runtime: Handle,
    is_stopping: watch::Sender<bool>,
}

impl Clients {
    pub fn start() -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).max_blocking_threads(MAX_THREADS).thread_stack_size(STACK_SIZE);
        builder.thread_keep_alive(IDLE_THREAD_TIMEOUT).thread_name("clients");
        let runtime = builder.enable_all().build()?;
        let spawner =
            Spawner { runtime: runtime.handle().clone(), is_stopping: Default::default() };
        Ok(Self { runtime: Some(runtime), spawner })
    }

    pub fn spawner(&self) -> Spawner {
        self.spawner.clone()
    }
}

impl Spawner {
    pub fn spawn(&self, task: impl Future + Send + 'static) -> JoinHandle<()> {
        let mut is_stopping = self.is_stopping.subscribe();
        self.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = is_stopping.wait_for(|&it| it) => {}
                _ = task => {}
            }
        })
    }
}

impl Drop for Clients {
    /// Closes every socket, and waits until no client changes anything.
    fn drop(&mut self) {
        self.spawner.is_stopping.send_replace(true);
        let (tasks, start) = (self.spawner.runtime.metrics(), Instant::now());
        while tasks.num_alive_tasks() > 0 && start.elapsed() < SHUTDOWN_TIMEOUT {
            thread::sleep(Duration::from_micros(200));
        }
        // It lasts as long as the process. A task that came back from `blocking` to find it shut down
        // would panic.
        mem::forget(self.runtime.take());
    }
}

/// Runs `work`, which may take long, without holding up any client.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
