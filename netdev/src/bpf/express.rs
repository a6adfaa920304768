//! Running the shortcut's program on a veth itself, which saves its frames the way to the relay.
//!
//! That takes no qdisc since Linux 6.6. But the kernel lets go of one such program at a time, and waits
//! for every processor to pause each time, so only a few veths get it.

use std::sync::{Arc, Weak};

use aya::programs::tc::TcAttachOptions;
use aya::programs::{LinkOrder, SchedClassifier, TcAttachType};

use super::shortcut::CARRY;
use super::{Gate, Shortcut};

#[derive(Clone)]
pub(crate) struct Express {
    /// Holds the program's link, so that closing the port removes it.
    gate: Weak<Gate>,
    shortcut: Arc<Shortcut>,
}

impl Express {
    pub(crate) fn new(gate: &Arc<Gate>, shortcut: Arc<Shortcut>) -> Self {
        Self { gate: Arc::downgrade(gate), shortcut }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.gate.upgrade().is_some_and(|gate| gate.express.lock().is_some())
    }

    pub(crate) fn has_place(&self) -> bool {
        self.shortcut.express_places.available_permits() > 0
    }

    /// Does nothing if there is no place, or if the kernel cannot. It may block.
    pub(crate) fn turn_on(&self, device: &str) -> Option<()> {
        let place = Arc::clone(&self.shortcut.express_places).try_acquire_owned().ok()?;
        let (gate, mut object) = (self.gate.upgrade()?, self.shortcut.object.lock());
        let program: &mut SchedClassifier = super::program(&mut object, CARRY);
        let first = TcAttachOptions::TcxOrder(LinkOrder::first());
        let id = program.attach_with_options(device, TcAttachType::Ingress, first).ok()?;
        *gate.express.lock() = Some((program.take_link(id).ok()?, place));
        Some(())
    }

    /// It may block.
    pub(crate) fn turn_off(&self) {
        drop(self.gate.upgrade().and_then(|gate| gate.express.lock().take()));
    }
}
