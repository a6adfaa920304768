//! Actions that send the packet somewhere.

use crate::{MeterId, OfPort, PacketInReason};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Controller {
    pub max_len: u16,
    /// Only connections with this controller id get the packet.
    pub id: u16,
    pub reason: PacketInReason,
    pub userdata: Vec<u8>,
    /// Stop the pipeline here, until the controller resumes it.
    pub pause: bool,
    pub meter: Option<MeterId>,
}

impl Default for Controller {
    fn default() -> Self {
        let reason = PacketInReason::Action;
        Self { max_len: u16::MAX, id: 0, reason, userdata: Vec::new(), pause: false, meter: None }
    }
}

/// Sends some packets to an IPFIX collector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    /// Out of 65535.
    pub probability: u16,
    pub collector_set: u32,
    pub obs_domain: u32,
    pub obs_point: u32,
    /// [`OfPort::ANY`] if there is none.
    pub port: OfPort,
    pub direction: SampleDirection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SampleDirection {
    Default,
    Ingress,
    Egress,
}
