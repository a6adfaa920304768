//! The only ways in which translation looks at ports, so that it depends on just those that it uses.

use vswitch_openflow::OfPort;

use super::Translator;
use crate::model::{Bridge, Interface, Part, Port, Ports};

impl<'a> Translator<'a, '_> {
    pub(super) fn interface(&mut self, number: OfPort) -> Option<&'a Interface> {
        self.depend_on(Part::Interface(self.at.bridge.id, number));
        self.at.bridge.ports.interface(number)
    }

    pub(super) fn input_interface(&mut self) -> Option<&'a Interface> {
        self.interface(self.flow.in_port())
    }

    pub(super) fn port_of(&mut self, interface: OfPort) -> Option<&'a Port> {
        self.depend_on(Part::Interface(self.at.bridge.id, interface));
        self.at.bridge.ports.port_of(interface)
    }

    pub(super) fn all_ports(&mut self) -> &'a Ports {
        self.depend_on(Part::Ports(self.at.bridge.id));
        &self.at.bridge.ports
    }

    /// In any bridge.
    pub(super) fn interface_named(&mut self, name: &str) -> Option<(&'a Bridge, &'a Interface)> {
        self.depend_on(Part::Name(name));
        self.state.interface_named(name)
    }
}
