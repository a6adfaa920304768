//! Taking the frames of link protocols aside before the pipeline.

use super::{Note, Translator, Upcall};
use crate::port_gate::FrameFilter;

impl Translator<'_, '_> {
    /// Returns whether the packet is for a link protocol of the port that it came by.
    pub(super) fn divert_control(&mut self) -> bool {
        let Some(interface) = self.input_interface() else {
            return false;
        };
        let mut fits = |filter: &FrameFilter| {
            filter.fields.iter().all(|&(bits, value)| self.flow.read(bits) == value)
        };
        let Some(filter) = interface.control_filters.iter().find(|&it| fits(it)) else {
            return false;
        };
        self.note(Note::Diverted(filter.name));
        self.upcall(Upcall::Control(filter.session, interface.spec.name.clone()));
        self.delivered = true;
        true
    }
}
