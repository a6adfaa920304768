//! What a connection keeps for the FTP and TFTP helpers.

use vswitch_packet::key::ip_proto;

use super::Stream;
use crate::Helper;
use crate::tuple::{Direction, Tuple};

#[derive(Clone, Debug)]
pub enum Role {
    Control(Box<Control>),
    /// With the original tuple of the control connection.
    Related(Box<Tuple>),
}

#[derive(Clone, Debug)]
pub struct Control {
    pub helper: Helper,
    /// The key of its one expectation, which the next replaces.
    pub expected: Option<Tuple>,
    /// By direction. TFTP leaves them empty.
    pub streams: [Stream; 2],
}

impl Role {
    /// `None` if the helper is for another protocol.
    pub fn control(helper: Helper, protocol: u8) -> Option<Self> {
        let wanted = match helper {
            Helper::Ftp => ip_proto::TCP,
            Helper::Tftp => ip_proto::UDP,
        };
        let control = Control { helper, expected: None, streams: Default::default() };
        (protocol == wanted).then(|| Self::Control(Box::new(control)))
    }
}

impl Control {
    /// What an acknowledgement that travels in `direction` means to its receiver.
    pub fn acknowledged(&self, ack: u32, direction: Direction) -> u32 {
        self.streams[direction.opposite() as usize].as_sent(ack)
    }
}
