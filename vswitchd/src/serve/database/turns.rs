//! The thread on which the database's clients take turns. A transaction may be long and waits for the
//! disk. With one thread for all, each also reuses the memory that the last has freed.

use std::{io, thread};

use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use crate::threads::STACK_SIZE;

/// Each client has at most one turn in the queue, and then its leaving.
pub struct Turns(Sender<Box<dyn FnOnce() + Send>>);

impl Turns {
    pub fn start() -> io::Result<Self> {
        let (queue, turns) = crossbeam_channel::unbounded::<Box<dyn FnOnce() + Send>>();
        let thread = thread::Builder::new().name("database".into()).stack_size(STACK_SIZE);
        thread.spawn(move || turns.into_iter().for_each(|turn| turn()))?;
        Ok(Self(queue))
    }

    /// `turn` runs whether or not its result is awaited.
    pub fn take<T: Send + 'static>(
        &self,
        turn: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, result) = oneshot::channel();
        let turn = Box::new(|| drop(sender.send(turn())));
        self.0.send(turn).expect("the thread lasts as long as its queue");
        result
    }

    pub fn are_waiting(&self) -> bool {
        !self.0.is_empty()
    }
}
