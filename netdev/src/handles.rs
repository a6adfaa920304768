//! The descriptors by which a port's frames come and go, which a process that takes over is given.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use parking_lot::Mutex;

/// Changes whenever two releases could not share a port: with the handles' names and order, the layout
/// of a BPF map, or what a queue's position holds.
pub const IO_VERSION: u32 = 1;

/// Each with a name that says what it is.
pub type Inherited = Vec<(String, OwnedFd)>;
/// The same, for as long as their port stays open.
pub type Held = Vec<(String, RawFd)>;

/// Goes through the opening of one port. Where that is inherited, it makes nothing that has a handle.
#[derive(Clone, Default)]
pub(crate) struct Handles {
    inherited: Option<Arc<Mutex<Inherited>>>,
    held: Arc<Mutex<Held>>,
}

impl Handles {
    pub fn new(inherited: Option<Inherited>) -> Self {
        Self { inherited: inherited.map(|it| Arc::new(Mutex::new(it))), held: Arc::default() }
    }

    pub fn are_inherited(&self) -> bool {
        self.inherited.is_some()
    }

    /// Whether the port is inherited, and without such a handle.
    pub fn lack(&self, name: &str) -> bool {
        self.inherited.as_ref().is_some_and(|all| all.lock().iter().all(|(own, _)| own != name))
    }

    /// `None` unless the port is inherited.
    pub fn take(&self, name: &str) -> io::Result<Option<OwnedFd>> {
        let Some(mut all) = self.inherited.as_ref().map(|it| it.lock()) else { return Ok(None) };
        let place = all.iter().position(|(own, _)| own == name);
        let lacking = || io::Error::other(format!("the running daemon has no {name} for it"));
        Ok(Some(all.remove(place.ok_or_else(lacking)?).1))
    }

    /// The port must keep `handle` open.
    pub fn hold(&self, name: &str, handle: impl AsFd) {
        self.held.lock().push((name.to_owned(), handle.as_fd().as_raw_fd()));
    }

    pub fn take_or_make<T: From<OwnedFd> + AsFd>(
        &self,
        name: &str,
        make: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let handle = self.take(name)?.map_or_else(make, |fd| Ok(fd.into()))?;
        self.hold(name, &handle);
        Ok(handle)
    }

    /// If `work` fails, the handles that it held have been closed.
    pub fn attempt<T, E>(&self, work: impl FnOnce(&Self) -> Result<T, E>) -> Result<T, E> {
        let before = self.held.lock().len();
        work(self).inspect_err(|_| self.held.lock().truncate(before))
    }

    /// Fails if frames could be waiting where nobody will look.
    pub fn finish(&self) -> io::Result<Held> {
        match self.inherited.as_ref().and_then(|all| all.lock().pop()) {
            Some((name, _)) => Err(io::Error::other(format!("its {name} would be left unused"))),
            None => Ok(std::mem::take(&mut *self.held.lock())),
        }
    }
}

pub(crate) fn encode_position(position: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(position).expect("a position fits in memory")
}

pub(crate) fn decode_position<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(io::Error::other)
}
