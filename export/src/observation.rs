//! What is known of a packet besides its bytes.

use vswitch_packet::tunnel::Kind;

/// An interface of a bridge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// Its number in OpenFlow 1.0.
    pub port: u16,
    /// The host's number for its device, or 0.
    pub ifindex: u32,
    pub name: String,
    pub tunnel: Option<Kind>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Output {
    #[default]
    Dropped,
    /// That is decided in a later pass.
    Unknown,
    One(Link),
    Several(u32),
}

/// A packet's way through a bridge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Passage {
    pub input: Link,
    pub output: Output,
    /// The VLAN tag that it last left with, or 0.
    pub output_tci: u16,
}

impl Passage {
    pub fn add_output(&mut self, link: Link, tci: u16) {
        self.output_tci = tci;
        self.output = match self.output {
            Output::Dropped | Output::Unknown => Output::One(link),
            Output::One(_) => Output::Several(2),
            Output::Several(count) => Output::Several(count + 1),
        };
    }
}

impl Link {
    /// As much of its name as a record has room for.
    pub(crate) fn short_name(&self) -> &[u8] {
        const MAX_LEN: usize = 64;
        &self.name.as_bytes()[..self.name.floor_char_boundary(MAX_LEN)]
    }
}
