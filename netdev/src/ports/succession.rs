//! Going on from an earlier daemon.
//!
//! One that still runs gives its ports' [handles](crate::handles), and both then share every ring and map.
//! One that has gone has left programs that still forward its flows, by maps that are out of reach without
//! `CAP_SYS_ADMIN`. Those programs stay until this daemon can forward. Meanwhile its own sockets take no
//! frame from such a device, since that would be forwarded twice.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use vswitch_dataplane::shortcut::Loan;

use super::{PortKind, Ports};
use crate::bpf::{Gate, Shortcut};
use crate::error::{During, Error};
use crate::handles::{Handles, Held, Inherited};
use crate::host::Netlink;
use crate::host::tc::{Place, Program};

const ADD_FILTER: &str = "add a tc filter";

/// What a running daemon has given.
#[derive(Default)]
pub struct Inheritance {
    /// By name.
    pub ports: BTreeMap<String, Inherited>,
    pub shortcut: Option<(Inherited, Loan)>,
}

#[derive(Default)]
pub(super) struct Succession {
    inheritance: Inheritance,
    leaves_old_programs: bool,
    programs: Vec<(Place, OwnedFd)>,
    /// Each with the index of its device.
    gates: Vec<(Weak<Gate>, u32)>,
}

impl Ports {
    /// Until [`Self::start`], opening a port disturbs nothing that an earlier daemon forwards.
    pub fn succeed(&self, running: Option<Inheritance>) {
        let mut succession = self.succession.lock();
        succession.leaves_old_programs = running.is_none();
        succession.inheritance = running.unwrap_or_default();
    }

    /// Makes the ports that have been opened this daemon's alone.
    pub async fn start(&self) -> Result<(), Error> {
        let Succession { programs, gates, .. } = std::mem::take(&mut *self.succession.lock());
        let Some(shortcut) = self.shortcut_for(PortKind::System) else { return Ok(()) };
        shortcut.set_ours(true);
        let mut outcome = Ok(());
        for (place, program) in programs {
            outcome =
                outcome.and(self.set_filter(&Netlink::connect()?, place, program.as_fd()).await);
        }
        for (gate, device) in gates {
            gate.upgrade().into_iter().for_each(|gate| gate.open(&shortcut, Some(device)));
        }
        outcome
    }

    /// From now on the shortcut's flows go on when their ports are closed. Nothing may change any more.
    pub fn leave_shortcut_on(&self) {
        if let Some(shortcut) = self.shortcut_for(PortKind::System) {
            shortcut.table.leave_on();
            shortcut.set_ours(false);
        }
    }

    /// What a daemon that takes over needs, besides a loan from the table.
    pub fn held_of_shortcut(&self) -> Option<Held> {
        self.shortcut_for(PortKind::System).map(|shortcut| shortcut.held.clone())
    }

    pub(super) fn handles(&self, port: &str) -> Handles {
        Handles::new(self.succession.lock().inheritance.ports.remove(port))
    }

    pub(super) fn shortcut_handles(&self) -> (Handles, Option<Loan>) {
        let (inherited, loan) = self.succession.lock().inheritance.shortcut.take().unzip();
        (Handles::new(inherited), loan)
    }

    /// Puts one of the shortcut's programs in its place, now or at the start.
    pub(super) async fn install(
        &self,
        netlink: &Netlink,
        place: Place,
        program: BorrowedFd<'_>,
    ) -> Result<(), Error> {
        let may_wait = self.succession.lock().leaves_old_programs;
        if may_wait && netlink.filter_at(place).await.during(ADD_FILTER)?.is_some() {
            let program = program.try_clone_to_owned().during(ADD_FILTER)?;
            self.succession.lock().programs.push((place, program));
            return Ok(());
        }
        self.set_filter(netlink, place, program).await
    }

    /// Opens the gate of `device`, once the program is on the device `program_at`.
    pub(super) fn open_gate(
        &self,
        gate: &Arc<Gate>,
        shortcut: &Arc<Shortcut>,
        device: u32,
        program_at: u32,
    ) {
        let mut succession = self.succession.lock();
        match succession.programs.iter().any(|(place, _)| place.index == program_at) {
            true => succession.gates.push((Arc::downgrade(gate), device)),
            false => gate.open(shortcut, Some(device)),
        }
    }

    async fn set_filter(
        &self,
        netlink: &Netlink,
        place: Place,
        program: BorrowedFd<'_>,
    ) -> Result<(), Error> {
        netlink
            .set_filter(place, Program::Loaded(program), self.owner.class())
            .await
            .during(ADD_FILTER)
    }
}
