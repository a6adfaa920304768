//! Telling whoever forwards a connection's packets unseen that it must stop.

use std::sync::Weak;

use super::Entry;
use crate::packed::PackedU128;
use crate::tcp::TcpState;
use crate::tuple::{Direction, Tuple};

/// Relies on a connection's staying as it is.
pub trait Watcher: Send + Sync {
    /// Called once, with the connection locked, when it has changed or gone.
    fn connection_changed(&self);
}

/// All of a connection that decides what becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub tuples: [Tuple; 2],
    label: PackedU128,
    mark: u32,
    tcp: ([TcpState; 2], Option<Direction>),
    replied: bool,
    has_role: bool,
}

#[derive(Debug, Default)]
pub struct Watch(Option<Box<Watched>>);

#[derive(Debug)]
struct Watched {
    standing: Standing,
    watchers: Vec<Weak<dyn Watcher>>,
}

/// Nobody watches a copy, such as that of a dry run.
impl Clone for Watch {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.watchers.iter().filter_map(Weak::upgrade).for_each(|it| it.connection_changed());
    }
}

impl Entry {
    pub fn standing(&self) -> Standing {
        let Self { tuples, label, mark, tcp, replied, .. } = *self;
        let (tcp, has_role) = ((tcp.states, tcp.stray_syn), self.role().is_some());
        Standing { tuples, label, mark, tcp, replied, has_role }
    }

    pub fn add_watcher(&mut self, watcher: Weak<dyn Watcher>) {
        let standing = self.standing();
        let Watch(watch) = &mut self.extra.get_or_insert_default().watch;
        let watched = watch.get_or_insert_with(|| Box::new(Watched { standing, watchers: vec![] }));
        watched.watchers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&watcher));
        watched.watchers.push(watcher);
    }

    /// Frees what was kept for watchers that no longer exist.
    pub fn forget_gone_watchers(&mut self) {
        let Some(extra) = &mut self.extra else { return };
        extra.watch.0.take_if(|watched| watched.watchers.iter().all(|it| it.strong_count() == 0));
        if extra.watch.0.is_none() && extra.windows.is_none() && extra.role.is_none() {
            self.extra = None;
        }
    }

    /// Must follow whatever may have changed the connection. Dropping it tells the watchers too.
    #[inline(always)]
    pub fn tell_watchers_of_change(&mut self) {
        if self.extra.is_some() {
            self.end_outdated_watch();
        }
    }

    #[cold]
    fn end_outdated_watch(&mut self) {
        let standing = self.standing();
        if let Some(extra) = &mut self.extra {
            extra.watch.0.take_if(|watched| watched.standing != standing);
        }
    }
}
